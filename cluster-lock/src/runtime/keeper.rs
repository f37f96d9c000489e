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

/// The runtime of this thread, or the keeper's if there is none.
pub(crate) fn current_runtime() -> Handle {
    Handle::try_current().unwrap_or_else(|_| keeper().clone())
}

fn start() -> std::io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("cluster-lock".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}
