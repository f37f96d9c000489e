//! What an operator asks: listing, inspecting, revoking and checking.

mod diagnose;
mod list;

use super::topology::Topology;
use crate::backend::{
    Admin, Cursor, Diagnosis, Holding, LockStatus, Page, Pattern, Reply, Resource,
};
use crate::runtime::keeper;

impl Admin for Topology {
    fn scan(&self, pattern: &Pattern, cursor: Option<Cursor>, reply: Reply<Page>) {
        let (this, pattern) = (self.clone(), pattern.clone());
        keeper().spawn(async move { reply.send(list::scan(&this, &pattern, cursor).await) });
    }

    fn inspect(&self, resource: &Resource, reply: Reply<Option<LockStatus>>) {
        list::look(self, list::INSPECT_ANY, resource.clone(), reply);
    }

    fn revoke(&self, resource: &Resource, reply: Reply<Vec<Holding>>) {
        let holders = |status: Option<LockStatus>| status.map(|it| it.holders).unwrap_or_default();
        let reply = Reply::new(move |status| reply.send(status.map(holders)));
        list::look(self, list::REVOKE, resource.clone(), reply);
    }

    fn diagnose(&self, reply: Reply<Diagnosis>) {
        let this = self.clone();
        keeper().spawn(async move { reply.send(diagnose::diagnose(&this).await) });
    }
}
