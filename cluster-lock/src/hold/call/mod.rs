//! One call's way through a lock: [`Admission`], then [`Tenure`], then [`Release`].
//!
//! Each of them cleans up when it is dropped, so a call can be cancelled at any await.

mod admission;
pub(crate) mod chain;
mod ending;
mod fence;
mod hold;
mod plan;
mod release;
mod tenure;

pub(crate) use admission::Admission;
pub(crate) use plan::{Form, Plan};
pub(crate) use release::Release;
pub(crate) use tenure::Tenure;
