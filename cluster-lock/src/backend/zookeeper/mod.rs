//! ZooKeeper: a key is a folder, and each ticket an ephemeral sequential node in it.
//!
//! [`layout`] names the nodes, and [`queue`] tells from their order whose turn it is. Every ticket
//! has an [`actor`], a task that serves its requests in order, and a [`contender`], which manages
//! its node. They all share one [`session`], which outlives each [`connection`] to a server. All of
//! this runs on the keeper, so a caller's runtime can block or die without touching the session.

mod actor;
mod address;
mod admin;
mod connection;
mod contender;
mod diagnosis;
mod layout;
mod queue;
mod session;

use std::sync::{Arc, Weak};

use actor::{Actors, Request};
pub(crate) use address::Address;
use connection::Connection;
use layout::Layout;
use session::Session;
use zookeeper_client::CreateMode;

use super::{
    Answer, Ask, Backend, Capabilities, Confirmation, Exit, Fault, FaultKind, Listener, Rate,
    Renewal, Reply, Resource, Setup, Spending, Ticket, Usage,
};

pub(super) fn open(address: Address, setup: Setup) -> Box<dyn Backend> {
    Box::new(ZooKeeper(Arc::new(Ensemble {
        layout: Layout::new(&address.chroot, &setup.prefix),
        session: Session::new(address.clone(), setup.lease),
        address,
        actors: Actors::default(),
        listener: setup.listener,
    })))
}

struct ZooKeeper(Arc<Ensemble>);

/// What the tasks of one client share. Its session ends with the last of them.
struct Ensemble {
    address: Address,
    layout: Layout,
    session: Session,
    actors: Actors,
    listener: Weak<dyn Listener>,
}

impl Ensemble {
    /// Creates the chroot, which stays, and the prefix's node, which the server removes when empty.
    async fn make_root(&self, connection: &Connection) -> Result<(), zookeeper_client::Error> {
        let nodes = [
            (&*self.address.chroot, CreateMode::Persistent),
            (self.layout.root(), CreateMode::Container),
        ];
        for (path, mode) in nodes {
            // Creating a node that exists still takes the right to create it.
            if path.len() > 1 && connection.client.check_stat(path).await?.is_none() {
                connection.client.mkdir(path, &mode.with_acls(connection.acls)).await?;
            }
        }
        Ok(())
    }
}

impl Backend for ZooKeeper {
    fn capabilities(&self) -> Capabilities {
        let reason = "ZooKeeper frees a lock when its holder's session ends";
        Capabilities { cannot_keep: Some(reason), ..Capabilities::DURABLE }
    }

    fn acquire(&self, ticket: Arc<Ticket>, ask: Ask, reply: Reply<Answer>) {
        actor::send(&self.0, &ticket, Request::Acquire(ask, reply));
    }

    fn renew(&self, ticket: Arc<Ticket>, renewal: Renewal, reply: Reply<Option<Confirmation>>) {
        let successor = renewal.successor.map(Into::into);
        actor::send(&self.0, &ticket, Request::Renew(successor, reply));
    }

    fn release(&self, ticket: Arc<Ticket>, _: Exit, reply: Reply<bool>) {
        actor::send(&self.0, &ticket, Request::Release(reply));
    }

    /// One counter serves the whole ensemble, so it is always past the floor.
    fn fence(&self, ticket: Arc<Ticket>, _floor: u64, reply: Reply<Option<u64>>) {
        actor::send(&self.0, &ticket, Request::Fence(reply));
    }

    fn spend(&self, _: &Resource, _: &Rate, _: u32, reply: Reply<Spending>) {
        reply.send(Err(self.no_rate_limits()));
    }

    fn refund(&self, _: &Resource, _: &Rate, _: u32, reply: Reply<Usage>) {
        reply.send(Err(self.no_rate_limits()));
    }
}

impl ZooKeeper {
    fn no_rate_limits(&self) -> Fault {
        Fault::new(
            FaultKind::Rejected { setting: self.0.address.setting },
            "ZooKeeper cannot keep a rate limit, since it has no clock to count windows by and no \
             counters that expire; use Redis or PostgreSQL for this call",
        )
    }
}
