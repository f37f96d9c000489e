//! What is stored, and the Lua scripts that change it. Nothing here does any I/O.

pub mod call;
mod job;
mod keys;
pub mod lock;
pub mod marker;
pub mod rate;
pub mod source;

pub use job::{Job, Receipt};
pub use keys::Keys;
