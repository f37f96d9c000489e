//! Redis and Valkey.
//!
//! A request becomes a [`job::Job`]: one key and one order for a [`script`]. The
//! [`topology::Topology`] picks the primary that owns the key. Each runtime has a [`lane::Lane`] to
//! that primary, whose [`courier::Courier`] sends the jobs that are waiting as one script call over
//! a [`link::Link`], and hears of hand-overs in an [`inbox::Inbox`]. What all lanes know about a
//! primary, such as that it has just been replaced, is in its [`server::Server`].

mod address;
mod backlog;
mod courier;
mod diagnosis;
mod dialer;
mod fault;
mod inbox;
mod job;
mod lane;
mod layout;
mod link;
mod lock;
mod node;
mod oversight;
mod rate;
mod script;
mod server;
mod topology;

use std::sync::{Arc, Once, Weak};
use std::time::Duration;

pub(super) use address::Address;

use self::job::Job;
use self::layout::Layout;
use self::topology::Topology;
use super::{
    Answer, Ask, Backend, Confirmation, Exit, Listener, Name, Rate, Reply, Resource, Setup,
    Spending, Ticket,
};

const SETTLING: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub(super) struct Redis {
    context: Arc<Context>,
    topology: Topology,
}

/// What is the same for every server of one client.
struct Context {
    address: Address,
    layout: Layout,
    listener: Weak<dyn Listener>,
    eviction_warning: Once,
}

impl Redis {
    pub fn new(address: Address, setup: Setup) -> Self {
        let context = Arc::new(Context {
            address,
            layout: Layout::new(&setup.prefix),
            listener: setup.listener,
            eviction_warning: Once::new(),
        });
        Self { topology: Topology::new(&context), context }
    }

    fn layout(&self) -> &Layout {
        &self.context.layout
    }

    fn submit(&self, job: Job) {
        self.topology.submit(job);
    }
}

impl Backend for Redis {
    fn confirmation_window(&self) -> Duration {
        Duration::from_secs(2)
    }

    fn acquire(&self, ticket: Arc<Ticket>, ask: Ask, reply: Reply<Answer>) {
        self.submit(lock::acquire(ticket, ask, reply));
    }

    fn renew(
        &self,
        ticket: Arc<Ticket>,
        successor: Option<Name>,
        reply: Reply<Option<Confirmation>>,
    ) {
        self.submit(lock::renew(ticket, successor, reply));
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
}
