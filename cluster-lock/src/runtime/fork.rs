//! Noticing that this process is a forked child.
//!
//! A child has its parent's queues, tokens and sockets, but not the keeper thread. It would take
//! the parent's leases for its own, and nothing would renew them.

use std::sync::LazyLock;

use crate::Error;

/// Whether this process was forked after the first call of this function.
#[inline]
pub(crate) fn is_forked() -> bool {
    static FIRST_USE: LazyLock<forkguard::Guard> = LazyLock::new(forkguard::new);
    FIRST_USE.clone().detected_fork()
}

/// Every call begins with this.
#[inline]
pub(crate) fn refuse_forked() -> Result<(), Error> {
    const CAUSE: &str = "this process was forked after its parent had used cluster-lock, so it \
                         shares the parent's tokens and connections; fork before the first call, \
                         or exec in the child";
    if is_forked() { Err(Error::config("process", CAUSE)) } else { Ok(()) }
}
