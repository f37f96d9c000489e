//! The attributes of the `cluster-lock` crate.
