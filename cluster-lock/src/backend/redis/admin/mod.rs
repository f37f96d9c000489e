//! What an operator asks: listing, inspecting, revoking and checking.

mod diagnose;
mod list;

use futures_util::{FutureExt, TryFutureExt};

use super::topology::Topology;
use crate::backend::{
    Admin, Cursor, Diagnosis, Holding, LockStatus, Outcome, Page, Pattern, Resource,
};

impl Admin for Topology {
    fn scan(&self, pattern: Pattern, cursor: Option<Cursor>) -> Outcome<'_, Page> {
        list::scan(self, pattern, cursor).boxed()
    }

    fn inspect(&self, resource: Resource) -> Outcome<'_, Option<LockStatus>> {
        list::look(self, list::INSPECT_ANY, resource).boxed()
    }

    fn revoke(&self, resource: Resource) -> Outcome<'_, Vec<Holding>> {
        let holders = |status: Option<LockStatus>| status.map(|it| it.holders).unwrap_or_default();
        list::look(self, list::REVOKE, resource).map_ok(holders).boxed()
    }

    fn diagnose(&self) -> Outcome<'_, Diagnosis> {
        diagnose::diagnose(self).boxed()
    }
}
