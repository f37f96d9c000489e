//! One call's way through a lock: [`Admission`], then [`HoldGuard`], then [`Releasing`].
//!
//! Each of them cleans up when it is dropped, so a call can be cancelled at any await.

mod admission;
pub(crate) mod chain;
mod done;
mod ending;
mod fence;
mod guard;
mod hold;
mod plan;
mod release;

pub(crate) use admission::Admission;
pub(crate) use done::mark_innermost_done;
pub(crate) use guard::HoldGuard;
pub(crate) use plan::{Form, Plan};
pub(crate) use release::Releasing;
