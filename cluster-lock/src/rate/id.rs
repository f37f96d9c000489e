//! Finding the other callers of one rate limit.

use std::sync::Arc;

use tokio::runtime;

use crate::backend::{Rate, Resource};
use crate::hold::Engine;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LimitId {
    /// Its address, which no other has while a caller keeps it alive.
    engine: usize,
    runtime: runtime::Id,
    pub resource: Resource,
    pub rate: Rate,
}

impl LimitId {
    pub fn new(engine: &Arc<Engine>, runtime: runtime::Id, resource: Resource, rate: Rate) -> Self {
        Self { engine: Arc::as_ptr(engine).addr(), runtime, resource, rate }
    }
}
