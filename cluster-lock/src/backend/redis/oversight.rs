//! Listing, inspecting and revoking, and checking how the server is set up.

use super::Redis;
use crate::backend::{
    Cursor, Diagnosis, Fault, FaultKind, Holding, LockStatus, Oversight, Page, Pattern, Reply,
    Resource,
};

fn missing() -> Fault {
    Fault::new(FaultKind::Down, "not built yet")
}

impl Oversight for Redis {
    fn scan(&self, _: &Pattern, _: Option<Cursor>, reply: Reply<Page>) {
        reply.send(Err(missing()));
    }

    fn inspect(&self, _: &Resource, reply: Reply<Option<LockStatus>>) {
        reply.send(Err(missing()));
    }

    fn revoke(&self, _: &Resource, reply: Reply<Vec<Holding>>) {
        reply.send(Err(missing()));
    }

    fn diagnose(&self, reply: Reply<Diagnosis>) {
        reply.send(Err(missing()));
    }
}
