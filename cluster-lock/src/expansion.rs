//! What the attributes expand to. None of it is public API.

pub use crate::key::Key;
