//! Settings, as people write them in code and in the environment.

mod builder;
mod count;
mod policy;
mod time;

pub use builder::ClientBuilder;
pub use count::Count;
pub(crate) use count::count;
pub use policy::{OnLost, OnUnavailable};
pub use time::Time;
pub(crate) use time::{lease, positive, span, timeout};
