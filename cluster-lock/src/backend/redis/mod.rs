//! Redis and Valkey.
//!
//! A request becomes a [`job::Job`]: one key and two arguments for a script. Each runtime has a
//! [`lane::Lane`], which sends the jobs that are waiting as one script call over its
//! [`link::Link`], and an [`inbox::Inbox`] where it hears of hand-overs.

mod address;
mod diagnosis;
mod fault;
mod inbox;
mod job;
mod lane;
mod layout;
mod link;
mod lock;
mod oversight;
mod rate;
mod server;

use std::sync::Arc;
use std::time::Duration;

pub(super) use address::Address;

use self::job::Job;
use self::lane::Lane;
use self::layout::Layout;
use self::server::Server;
use super::{Answer, Ask, Backend, Exit, Rate, Reply, Resource, Setup, Ticket, Verdict};
use crate::runtime::PerRuntime;

#[derive(Clone)]
pub(super) struct Redis {
    server: Arc<Server>,
    lanes: Arc<PerRuntime<Lane>>,
    /// For an operator's commands, which run on the keeper.
    console: Arc<link::Link>,
}

impl Redis {
    pub fn new(address: Address, setup: Setup) -> Self {
        let server = Server::new(address, Layout::new(&setup.prefix), setup.listener);
        let server = Arc::new(server);
        Self {
            console: Arc::new(link::Link::new(server.clone())),
            server,
            lanes: Arc::default(),
        }
    }

    /// Requests go out from the runtime that makes them: a hop to another thread would cost a lone
    /// caller half its rate.
    fn submit(&self, job: Job) {
        self.lanes
            .current(|| Lane::start(self.server.clone()))
            .submit(job);
    }
}

impl Backend for Redis {
    fn acquire(&self, ticket: &Arc<Ticket>, ask: Ask, reply: Reply<Answer>) {
        self.submit(lock::acquire(&self.server.layout, ticket, ask, reply));
    }

    fn renew(&self, ticket: &Arc<Ticket>, successor: Option<&str>, reply: Reply<Option<Duration>>) {
        self.submit(lock::renew(&self.server.layout, ticket, successor, reply));
    }

    fn release(&self, ticket: &Arc<Ticket>, exit: Exit, reply: Reply<bool>) {
        self.submit(lock::release(&self.server.layout, ticket, exit, reply));
    }

    fn fence(&self, ticket: &Arc<Ticket>, floor: u64, reply: Reply<Option<u64>>) {
        self.submit(lock::fence(&self.server.layout, ticket, floor, reply));
    }

    fn spend(&self, resource: &Resource, rate: &Rate, reply: Reply<Verdict>) {
        self.submit(rate::spend(&self.server.layout, resource, rate, reply));
    }
}
