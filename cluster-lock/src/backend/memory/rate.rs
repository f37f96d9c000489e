//! Rate limits in this process.

use crate::backend::{Rate, Resource, Verdict};

#[derive(Default)]
pub(super) struct Quotas {}

impl Quotas {
    pub fn spend(&self, _resource: &Resource, _rate: &Rate) -> Verdict {
        Verdict {}
    }
}
