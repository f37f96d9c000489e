//! The thread that keeps the leases.
//!
//! Renewals, retries and the clean-up of dropped calls run here, so they go on while the
//! caller's runtime is blocked, idle or gone. With no timer set, the thread is parked.

use std::sync::mpsc;
use std::{io, thread};

use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle};

/// The keeper's runtime. A call that needs it has been through [`try_keeper`] first.
pub(crate) fn keeper() -> &'static Handle {
    try_keeper().expect("the call has started the keeper")
}

/// Starts the keeper on first use. If the system has no thread or descriptor to spare, this says
/// so, and the next use tries again.
pub(super) fn try_keeper() -> Result<&'static Handle, String> {
    static KEEPER: OnceCell<Handle> = OnceCell::new();
    let started = KEEPER.get_or_try_init(|| start("cluster-lock"));
    started.map_err(|error| format!("the thread of cluster-lock cannot be started: {error}"))
}

/// Starts a runtime on a thread of its own. That thread builds it, since a caller that failed to
/// spawn the thread could not drop one.
pub(super) fn start(name: &str) -> io::Result<Handle> {
    let (sender, started) = mpsc::channel();
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            _ = sender.send(Ok(runtime.handle().clone()));
            runtime.block_on(std::future::pending())
        }
        Err(error) => _ = sender.send(Err(error)),
    };
    thread::Builder::new().name(name.into()).spawn(run)?;
    started.recv().map_err(io::Error::other)?
}
