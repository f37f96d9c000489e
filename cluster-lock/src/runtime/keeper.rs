//! The one thread that this crate owns.
//!
//! Renewals, retries and the clean-up of dropped calls run here, so they go on while the
//! caller's runtime is blocked, idle or gone. With no timer set, the thread is parked.

use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle};

/// The keeper's runtime, started on first use.
pub(crate) fn keeper() -> &'static Handle {
    static KEEPER: OnceCell<Handle> = OnceCell::new();
    KEEPER.get_or_init(|| start().expect("the system refused the keeper thread"))
}

fn start() -> std::io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("cluster-lock".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Runs `work` so that whatever it sends to a backend travels by the keeper's connection.
pub(crate) fn on_keeper(work: impl FnOnce() + Send + 'static) {
    // No runtime can be entered from the destructor of a thread-local.
    if Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed()) {
        keeper().spawn(async { work() });
    } else {
        let _entered = keeper().enter();
        work();
    }
}
