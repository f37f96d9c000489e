//! Redis and Valkey.
//!
//! A request becomes a job: one key and one order for a [`script`]. The [`topology`] picks the
//! [`primary`] that owns the key, and a [`connection`] sends the waiting jobs there as one batch.
//! [`recovery`] and [`replication`] decide, without any I/O, whether a success can be trusted.
//!
//! Each module imports only from those that are declared above it.

mod fault;
mod lacks;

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

pub(super) use address::Address;

use self::primary::Context;
use self::script::{lock, rate};
use self::topology::Topology;
use super::{
    Answer, Ask, Backend, Capabilities, Confirmation, Exit, Rate, Renewal, Reply, Resource, Setup,
    Spending, Ticket, Usage,
};

pub(super) fn open(address: Address, setup: Setup) -> Box<dyn Backend> {
    Box::new(Topology::new(Context::new(address, setup)))
}

impl Backend for Topology {
    fn capabilities(&self) -> Capabilities {
        Capabilities::VOLATILE
    }

    fn acquire(&self, ticket: Arc<Ticket>, ask: Ask, reply: Reply<Answer>) {
        self.submit(lock::acquire(ticket, ask, reply));
    }

    fn renew(&self, ticket: Arc<Ticket>, renewal: Renewal, reply: Reply<Option<Confirmation>>) {
        self.submit(lock::renew(ticket, renewal, reply));
    }

    fn release(&self, ticket: Arc<Ticket>, exit: Exit, reply: Reply<bool>) {
        self.submit(lock::release(ticket, exit, reply));
    }

    fn fence(&self, ticket: Arc<Ticket>, floor: u64, reply: Reply<Option<u64>>) {
        self.submit(lock::fence(ticket, floor, reply));
    }

    fn spend(&self, resource: &Resource, rate: &Rate, calls: u32, reply: Reply<Spending>) {
        self.submit(rate::spend(resource, rate, calls, reply));
    }

    fn refund(&self, resource: &Resource, rate: &Rate, units: u32, reply: Reply<Usage>) {
        self.submit(rate::refund(resource, rate, units, reply));
    }
}
