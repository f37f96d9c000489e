//! Handing work to another thread.

use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::keeper;

/// Does `work` in a task of the keeper's.
pub(crate) fn defer(work: impl FnOnce() + Send + 'static) {
    #[cfg(test)]
    if super::simulated::process().is_some() {
        return super::simulated::defer(Box::new(work));
    }
    keeper().spawn(async { work() });
}

/// Does `work` on the keeper: at once if this is the keeper, or else in a task.
pub(crate) fn on_keeper(work: impl FnOnce() + Send + 'static) {
    if Handle::try_current().is_ok_and(|current| current.id() == keeper().id()) {
        work();
    } else {
        defer(work);
    }
}

/// Does `report`, which may block in a log subscriber, on a thread that no call depends on.
///
/// Reports are made in order, by one thread that ends when it is idle. If they pile up because the
/// subscriber is stuck, the newest are dropped.
pub(crate) fn report_aside(report: impl FnOnce() + Send + 'static) {
    const MOST: usize = 16_384;
    type Report = Box<dyn FnOnce() + Send>;
    /// `Some` while a thread is working through it.
    static BACKLOG: Mutex<Option<Vec<Report>>> = Mutex::new(None);

    fn take() -> Option<Vec<Report>> {
        let mut backlog = BACKLOG.lock();
        backlog.take_if(|reports| reports.is_empty());
        backlog.as_mut().map(std::mem::take)
    }

    let mut backlog = BACKLOG.lock();
    let has_thread = backlog.is_some();
    let reports = backlog.get_or_insert_default();
    if reports.len() < MOST {
        reports.push(Box::new(report));
    }
    drop(backlog);
    if !has_thread {
        keeper().spawn_blocking(|| {
            for report in std::iter::from_fn(take).flatten() {
                _ = catch_unwind(AssertUnwindSafe(report));
            }
        });
    }
}
