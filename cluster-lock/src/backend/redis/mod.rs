//! Redis and Valkey.
//!
//! A request becomes a job: one key and one order for a [`script`]. The [`topology`] picks the
//! [`primary`] that owns the key, and a [`connection`] sends the waiting jobs there as one batch.
//! [`recovery`] and [`replication`] decide, without any I/O, whether a success can be trusted.
//!
//! Each module imports only from those that are declared above it.

mod fault;

mod recovery;
mod replication;

mod dial;
mod script;

mod address;
mod locator;

mod primary;

mod connection;

mod topology;

mod admin;

use std::sync::Arc;
use std::time::Duration;

pub(super) use address::Address;

use self::primary::Context;
use self::script::{lock, rate};
use self::topology::Topology;
use super::{
    Answer, Ask, Backend, Confirmation, Cursor, Diagnosis, Exit, Holding, LockStatus, Name,
    Oversight, Page, Pattern, Rate, Reply, Resource, Setup, Spending, Ticket,
};
use crate::runtime::keeper;

pub(super) struct Redis(Topology);

impl Redis {
    pub fn new(address: Address, setup: Setup) -> Self {
        Self(Topology::new(Context::new(address, setup)))
    }
}

impl Backend for Redis {
    fn confirmation_window(&self) -> Duration {
        recovery::WINDOW
    }

    fn acquire(&self, ticket: Arc<Ticket>, ask: Ask, reply: Reply<Answer>) {
        self.0.submit(lock::acquire(ticket, ask, reply));
    }

    fn renew(
        &self,
        ticket: Arc<Ticket>,
        successor: Option<Name>,
        reply: Reply<Option<Confirmation>>,
    ) {
        self.0.submit(lock::renew(ticket, successor, reply));
    }

    fn release(&self, ticket: Arc<Ticket>, exit: Exit, reply: Reply<bool>) {
        self.0.submit(lock::release(ticket, exit, reply));
    }

    fn fence(&self, ticket: Arc<Ticket>, floor: u64, reply: Reply<Option<u64>>) {
        self.0.submit(lock::fence(ticket, floor, reply));
    }

    fn spend(&self, resource: &Resource, rate: &Rate, calls: u32, reply: Reply<Spending>) {
        self.0.submit(rate::spend(resource, rate, calls, reply));
    }
}

impl Oversight for Redis {
    fn scan(&self, pattern: &Pattern, cursor: Option<Cursor>, reply: Reply<Page>) {
        let (topology, pattern) = (self.0.clone(), pattern.clone());
        keeper().spawn(async move { reply.send(admin::scan(&topology, &pattern, cursor).await) });
    }

    fn inspect(&self, resource: &Resource, reply: Reply<Option<LockStatus>>) {
        self.0.submit(admin::inspect(resource, reply));
    }

    fn revoke(&self, resource: &Resource, reply: Reply<Vec<Holding>>) {
        self.0.submit(admin::revoke(resource, reply));
    }

    fn diagnose(&self, reply: Reply<Diagnosis>) {
        let topology = self.0.clone();
        keeper().spawn(async move { reply.send(admin::diagnose(&topology).await) });
    }
}
