//! PostgreSQL: a row for each ticket, and a log for each quota.
//!
//! A client has three [`connection`]s, all on the keeper. [`locks`] sends batches of requests on
//! tickets over one, [`quotas`] and [`admin`] share another, and the [`subscriber`] hears wake-ups
//! and sweeps on the third. Each request is one call of a procedure in `sql/`, which commits before
//! it answers. So nothing depends on a session, and a pooler can stand in between.
//!
//! Each module imports only from those that are declared above it.

mod address;
mod keys;

mod fault;

mod dial;

mod connection;

mod quota_log;
mod quotas;
mod subscriber;

mod locks;

mod admin;

use std::sync::Arc;

pub(super) use address::Address;
pub use connection::SCHEMA;
use once_cell::sync::OnceCell;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use self::connection::Connection;
use self::keys::Keys;
use self::locks::Locks;
use self::quotas::Quotas;
use self::subscriber::Subscriber;
use super::batcher::{Batcher, Execute};
use super::{
    Answer, Ask, Backend, Capabilities, Confirmation, Exit, Rate, Renewal, Reply, Resource, Setup,
    Spending, Ticket, Usage,
};
use crate::runtime::keeper;

pub(super) fn open(address: Address, setup: Setup) -> Box<dyn Backend> {
    let keys = Keys::new(&setup.prefix);
    Box::new(Postgres { address: address.into(), keys, setup, tasks: OnceCell::new() })
}

struct Postgres {
    address: Arc<Address>,
    keys: Keys,
    setup: Setup,
    /// Started by the first request. They end when this is dropped.
    tasks: OnceCell<Tasks>,
}

struct Tasks {
    locks: Arc<Batcher<Locks>>,
    quotas: UnboundedSender<quotas::Job>,
    /// The connection of the quotas, on which no commit waits for a disk or a standby.
    console: Arc<Connection>,
    subscriber: Arc<Subscriber>,
}

impl Postgres {
    fn tasks(&self) -> &Tasks {
        self.tasks.get_or_init(|| {
            let locks = Arc::new(Connection::new(&self.address));
            let console = Arc::new(locks.sibling(|_| {}));
            let (keys, listener) = (self.keys.clone(), self.setup.listener.clone());
            let subscriber = Arc::new(Subscriber::start(locks.clone(), keys, listener));
            Tasks {
                locks: start(Locks::new(locks, subscriber.clone())),
                quotas: start_in_order(Quotas(console.clone())),
                console,
                subscriber,
            }
        })
    }
}

fn start<E: Execute>(executor: E) -> Arc<Batcher<E>> {
    let (batcher, task) = Batcher::start(executor);
    keeper().spawn(task);
    batcher
}

/// Submits every job from the keeper. A batch that a caller's thread sent could overtake the
/// keeper's, and of the calls that a task makes together the later would then get the quota.
fn start_in_order<E: Execute>(executor: E) -> UnboundedSender<E::Job> {
    let (batcher, (sender, mut jobs)) = (start(executor), unbounded_channel());
    keeper().spawn(async move {
        while let Some(job) = jobs.recv().await {
            batcher.submit(job);
        }
    });
    sender
}

impl Backend for Postgres {
    fn capabilities(&self) -> Capabilities {
        Capabilities::VOLATILE
    }

    fn acquire(&self, ticket: Arc<Ticket>, ask: Ask, reply: Reply<Answer>) {
        self.tasks().locks.submit(locks::acquire(&self.keys, &ticket, ask, reply));
    }

    fn renew(&self, ticket: Arc<Ticket>, renewal: Renewal, reply: Reply<Option<Confirmation>>) {
        self.tasks().locks.submit(locks::renew(&self.keys, &ticket, renewal, reply));
    }

    fn release(&self, ticket: Arc<Ticket>, exit: Exit, reply: Reply<bool>) {
        self.tasks().locks.submit(locks::release(&self.keys, &ticket, exit, reply));
    }

    fn fence(&self, ticket: Arc<Ticket>, floor: u64, reply: Reply<Option<u64>>) {
        self.tasks().locks.submit(locks::fence(&self.keys, &ticket, floor, reply));
    }

    fn spend(&self, resource: &Resource, rate: &Rate, calls: u32, reply: Reply<Spending>) {
        _ = self.tasks().quotas.send(quotas::spend(&self.keys, resource, rate, calls, reply));
    }

    fn refund(&self, resource: &Resource, rate: &Rate, units: u32, reply: Reply<Usage>) {
        _ = self.tasks().quotas.send(quotas::refund(&self.keys, resource, rate, units, reply));
    }
}
