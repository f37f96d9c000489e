//! Work that wakes many tasks, one after another.
//!
//! Each wake-up rouses an idle worker of the runtime. If that worker shares a core with the waker,
//! it pushes the waker aside, runs the one task that it finds and goes back to sleep: two switches
//! of thread for each task. So the first thing that it finds is the rest of the work.

use std::sync::Arc;

use parking_lot::Mutex;

/// So few are not worth a task.
const FEW: usize = 4;

/// Calls `each` for every item, here or on another worker of the current runtime.
pub(crate) fn fan_out<T: Send + 'static>(items: Vec<T>, each: impl Fn(T) + Send + Sync + 'static) {
    if items.len() <= FEW {
        return items.into_iter().for_each(each);
    }
    let shared = Arc::new((Mutex::new(items.into_iter()), each));
    let drain = move || {
        let (items, each) = &*shared;
        std::iter::from_fn(|| items.lock().next()).for_each(each);
    };
    let help = drain.clone();
    tokio::spawn(async move { help() });
    drain();
}
