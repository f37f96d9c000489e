//! An actor for each ticket: a task that serves its requests in order while its node may exist.
//!
//! A live session would keep a forgotten node for ever. So an actor goes on removing its node
//! after the asker has given up, and removes it unasked if nobody has the ticket any more.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep};

use super::Ensemble;
use super::connection::Connection;
use super::contender::Contender;
use super::layout::{Folder, LONGEST_NODE_NAME};
use crate::backend::{Answer, Ask, Confirmation, Fault, FaultKind, Notice, Reply, Ticket, Token};
use crate::runtime::keeper;

/// The end of a session is one record that lists the paths of all its nodes. Servers cannot read
/// back a record far over 1 MiB, which can take the ensemble down.
const MOST_PATH_BYTES: usize = 1_000_000;
const ORPHAN_CHECK: Duration = Duration::from_secs(2);
const RETRY_REMOVAL: Duration = Duration::from_millis(50);

pub(super) enum Request {
    Acquire(Ask, Reply<Answer>),
    Renew(Option<String>, Reply<Option<Confirmation>>),
    Fence(Reply<Option<u64>>),
    Release(Reply<bool>),
}

#[derive(Default)]
pub(super) struct Actors(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    mailboxes: HashMap<Token, UnboundedSender<Request>>,
    path_bytes: usize,
}

fn path_bytes(folder: &Folder) -> usize {
    folder.path.len() + LONGEST_NODE_NAME
}

/// Hands `request` to the actor of `ticket`. An acquire starts one.
pub(super) fn send(ensemble: &Arc<Ensemble>, ticket: &Arc<Ticket>, request: Request) {
    let mut guard = ensemble.actors.0.lock();
    let registry = &mut *guard;
    let unserved = match registry.mailboxes.entry(ticket.token) {
        Entry::Occupied(mailbox) => mailbox.get().send(request).err().map(|unsent| unsent.0),
        Entry::Vacant(vacancy)
            if matches!(request, Request::Acquire(..)) && registry.path_bytes < MOST_PATH_BYTES =>
        {
            let folder = ensemble.layout.folder(&ticket.resource);
            registry.path_bytes += path_bytes(&folder);
            let (sender, mailbox) = unbounded_channel();
            let _ = vacancy.insert(sender).send(request);
            let contender = Contender::new(ensemble.clone(), ticket.clone(), folder);
            keeper().spawn(Actor { contender, mailbox, leaving: false }.run());
            None
        }
        Entry::Vacant(_) => Some(request),
    };
    drop(guard);

    match unserved {
        None => {}
        Some(Request::Acquire(_, reply)) => reply.send(Err(Fault::new(
            FaultKind::Down,
            "this client holds or waits for as many keys as one ZooKeeper session can own; \
             use several clients, or shorter keys",
        ))),
        Some(Request::Renew(_, reply)) => reply.send(Ok(None)),
        Some(Request::Fence(reply)) => reply.send(Ok(None)),
        Some(Request::Release(reply)) => reply.send(Ok(false)),
    }
}

struct Actor {
    contender: Contender,
    mailbox: UnboundedReceiver<Request>,
    /// The ticket was released or dropped, so its node must be deleted.
    leaving: bool,
}

/// The requests that came while the actor was busy. Repeats of one share an answer, so a slow
/// server builds no backlog.
#[derive(Default)]
struct Batch {
    may_wait: bool,
    successor: Option<String>,
    acquires: Vec<Reply<Answer>>,
    renewals: Vec<Reply<Option<Confirmation>>>,
    fences: Vec<Reply<Option<u64>>>,
    releases: Vec<Reply<bool>>,
}

impl Batch {
    fn add(&mut self, request: Request) {
        match request {
            Request::Acquire(ask, reply) => {
                self.may_wait = ask.queue;
                self.acquires.push(reply);
            }
            Request::Renew(successor, reply) => {
                self.successor = successor;
                self.renewals.push(reply);
            }
            Request::Fence(reply) => self.fences.push(reply),
            Request::Release(reply) => self.releases.push(reply),
        }
    }
}

impl Actor {
    async fn run(mut self) {
        let ensemble = self.contender.ensemble.clone();
        while self.contender.may_have_node() || !self.retire() {
            let watch = OptionFuture::from(
                self.contender.waiting.as_mut().map(|waiting| &mut waiting.watch),
            );
            let chance_to_leave = async {
                sleep(RETRY_REMOVAL).await;
                ensemble.session.recovered().await
            };
            tokio::select! {
                biased;
                Some(request) = self.mailbox.recv() => self.serve(request).await,
                Some(()) = watch => {
                    self.contender.waiting = None;
                    self.notify();
                }
                Some(connection) = chance_to_leave, if self.leaving => drop(self.leave(&connection).await),
                () = sleep(ORPHAN_CHECK), if !self.leaving => {
                    self.leaving = Arc::strong_count(&self.contender.ticket) == 1;
                }
            }
        }
    }

    /// Removes this actor from the registry, unless a request has come. Tells whether it did.
    fn retire(&self) -> bool {
        let mut registry = self.contender.ensemble.actors.0.lock();
        let idle = self.mailbox.is_empty();
        if idle {
            registry.mailboxes.remove(&self.contender.ticket.token);
            registry.path_bytes -= path_bytes(&self.contender.folder);
        }
        idle
    }

    async fn serve(&mut self, first: Request) {
        let mut batch = Batch::default();
        batch.add(first);
        while let Ok(request) = self.mailbox.try_recv() {
            batch.add(request);
        }
        self.leaving |= !batch.releases.is_empty();

        let ensemble = self.contender.ensemble.clone();
        let connection = ensemble.session.connection().await;
        let fault = |error| ensemble.address.fault(&error);
        answer(batch.releases, &connection, async |connection| self.leave(connection).await).await;
        answer(batch.renewals, &connection, async |connection| {
            let held = self.contender.renew(connection, batch.successor).await;
            Ok(held.map_err(fault)?.then_some(Confirmation::new(connection.valid_for)))
        })
        .await;
        answer(batch.fences, &connection, async |connection| {
            self.contender.fence(connection).await.map_err(fault)
        })
        .await;
        answer(batch.acquires, &connection, async |connection| {
            self.acquire(connection, batch.may_wait).await
        })
        .await;
    }

    async fn acquire(
        &mut self,
        connection: &Arc<Connection>,
        may_wait: bool,
    ) -> Result<Answer, Fault> {
        let ensemble = self.contender.ensemble.clone();
        let not_yet =
            |why| Fault::new(FaultKind::NotYet, format_args!("{} {why}", ensemble.address));
        if self.leaving {
            return Err(not_yet("is still removing this call's node"));
        }
        if Instant::now() < connection.opens_at {
            return Err(not_yet("has just ended this client's session"));
        }
        match self.contender.acquire(connection, may_wait).await {
            Ok(Some(answer)) => Ok(answer),
            Ok(None) => {
                // This may be a repeat of an acquire that was granted. Its holder must hear of
                // the loss before another repeat makes a new node.
                self.notify();
                Err(not_yet("has dropped this call's place in the queue"))
            }
            Err(error) => Err(ensemble.address.fault(&error)),
        }
    }

    async fn leave(&mut self, connection: &Connection) -> Result<bool, Fault> {
        let outcome = self.contender.leave(connection).await;
        outcome.map_err(|error| {
            let fault = self.contender.ensemble.address.fault(&error);
            if fault.is_final() {
                self.contender.forget();
            }
            fault
        })
    }

    fn notify(&self) {
        let Contender { ensemble, ticket, .. } = &self.contender;
        if let Some(listener) = ensemble.listener.upgrade() {
            listener.notify(&ticket.resource, ticket.token, Notice::Changed);
        }
    }
}

/// Does `work` once for all of `replies`, if there are any.
async fn answer<T: Clone>(
    replies: Vec<Reply<T>>,
    connection: &Result<Arc<Connection>, Fault>,
    work: impl AsyncFnOnce(&Arc<Connection>) -> Result<T, Fault>,
) {
    if replies.is_empty() {
        return;
    }
    let outcome = match connection {
        Ok(connection) => work(connection).await,
        Err(fault) => Err(fault.clone()),
    };
    for reply in replies {
        reply.send(outcome.clone());
    }
}
