//! A runtime for the bodies of callers that have none.
//!
//! A body may block its thread, and on the keeper that would hold up every renewal.

use once_cell::sync::OnceCell;
use tokio::runtime::Handle;

use super::keeper::{keeper, start};

/// The runtime of this thread, or else the spare one, which is started on first use.
///
/// The keeper stands in only while the system has no thread or descriptor to give.
pub(crate) fn current_runtime() -> Handle {
    static SPARE: OnceCell<Handle> = OnceCell::new();
    Handle::try_current().unwrap_or_else(|_| {
        SPARE.get_or_try_init(|| start("cluster-lock-spare")).unwrap_or_else(|_| keeper()).clone()
    })
}
