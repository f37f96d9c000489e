//! A task for each ticket, which takes its requests in turn and lasts as long as its node.
//!
//! A live session would keep a forgotten node for ever. So an agent goes on removing its node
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
use super::claim::Claim;
use super::layout::{Folder, LONGEST_NODE_NAME};
use super::link::Link;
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
pub(super) struct Agents(Mutex<Roster>);

#[derive(Default)]
struct Roster {
    mailboxes: HashMap<Token, UnboundedSender<Request>>,
    path_bytes: usize,
}

fn path_bytes(folder: &Folder) -> usize {
    folder.path.len() + LONGEST_NODE_NAME
}

/// Hands `request` to the agent of `ticket`. An acquire starts one.
pub(super) fn send(ensemble: &Arc<Ensemble>, ticket: &Arc<Ticket>, request: Request) {
    let mut guard = ensemble.agents.0.lock();
    let roster = &mut *guard;
    let unserved = match roster.mailboxes.entry(ticket.token) {
        Entry::Occupied(mailbox) => mailbox.get().send(request).err().map(|unsent| unsent.0),
        Entry::Vacant(vacancy)
            if matches!(request, Request::Acquire(..)) && roster.path_bytes < MOST_PATH_BYTES =>
        {
            let folder = ensemble.layout.folder(&ticket.resource);
            roster.path_bytes += path_bytes(&folder);
            let (sender, mailbox) = unbounded_channel();
            let _ = vacancy.insert(sender).send(request);
            let claim = Claim::new(ensemble.clone(), ticket.clone(), folder);
            keeper().spawn(Agent { claim, mailbox, leaving: false }.run());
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

struct Agent {
    claim: Claim,
    mailbox: UnboundedReceiver<Request>,
    /// The node must go.
    leaving: bool,
}

/// The requests that came while the agent was busy. Repeats of one share an answer, so a slow
/// server builds no backlog.
#[derive(Default)]
struct Batch {
    queue: bool,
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
                self.queue = ask.queue;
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

impl Agent {
    async fn run(mut self) {
        let ensemble = self.claim.ensemble.clone();
        while self.claim.may_have_node() || !self.retire() {
            let alarm = OptionFuture::from(self.claim.wait.as_mut().map(|wait| &mut wait.alarm));
            let chance_to_leave = async {
                sleep(RETRY_REMOVAL).await;
                ensemble.session.recovered().await
            };
            tokio::select! {
                biased;
                Some(request) = self.mailbox.recv() => self.serve(request).await,
                Some(()) = alarm => {
                    self.claim.wait = None;
                    self.notify();
                }
                Some(link) = chance_to_leave, if self.leaving => drop(self.leave(&link).await),
                () = sleep(ORPHAN_CHECK), if !self.leaving => {
                    self.leaving = Arc::strong_count(&self.claim.ticket) == 1;
                }
            }
        }
    }

    /// Leaves the roster, unless a request has come.
    fn retire(&self) -> bool {
        let mut roster = self.claim.ensemble.agents.0.lock();
        let idle = self.mailbox.is_empty();
        if idle {
            roster.mailboxes.remove(&self.claim.ticket.token);
            roster.path_bytes -= path_bytes(&self.claim.folder);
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

        let ensemble = self.claim.ensemble.clone();
        let link = ensemble.session.link().await;
        let fault = |error| ensemble.address.fault(&error);
        answer(batch.releases, &link, async |link| self.leave(link).await).await;
        answer(batch.renewals, &link, async |link| {
            let held = self.claim.renew(link, batch.successor).await;
            Ok(held.map_err(fault)?.then_some(Confirmation::new(link.valid_for)))
        })
        .await;
        answer(batch.fences, &link, async |link| self.claim.fence(link).await.map_err(fault)).await;
        answer(batch.acquires, &link, async |link| self.acquire(link, batch.queue).await).await;
    }

    async fn acquire(&mut self, link: &Arc<Link>, queue: bool) -> Result<Answer, Fault> {
        let ensemble = self.claim.ensemble.clone();
        let not_yet =
            |why| Fault::new(FaultKind::NotYet, format_args!("{} {why}", ensemble.address));
        if self.leaving {
            return Err(not_yet("is still removing this call's node"));
        }
        if Instant::now() < link.opens_at {
            return Err(not_yet("has just ended this client's session"));
        }
        match self.claim.acquire(link, queue).await {
            Ok(Some(answer)) => Ok(answer),
            Ok(None) => {
                // This may be a repeat of an acquire that was granted. Its holder must hear of
                // the loss before another repeat makes a new node.
                self.notify();
                Err(not_yet("has dropped this call's place in line"))
            }
            Err(error) => Err(ensemble.address.fault(&error)),
        }
    }

    async fn leave(&mut self, link: &Link) -> Result<bool, Fault> {
        let outcome = self.claim.leave(link).await;
        outcome.map_err(|error| {
            let fault = self.claim.ensemble.address.fault(&error);
            if fault.is_final() {
                self.claim.forget();
            }
            fault
        })
    }

    fn notify(&self) {
        let Claim { ensemble, ticket, .. } = &self.claim;
        if let Some(listener) = ensemble.listener.upgrade() {
            listener.notify(&ticket.resource, ticket.token, Notice::Changed);
        }
    }
}

/// Does `work` once for all of `replies`, if there are any.
async fn answer<T: Clone>(
    replies: Vec<Reply<T>>,
    link: &Result<Arc<Link>, Fault>,
    work: impl AsyncFnOnce(&Arc<Link>) -> Result<T, Fault>,
) {
    if replies.is_empty() {
        return;
    }
    let outcome = match link {
        Ok(link) => work(link).await,
        Err(fault) => Err(fault.clone()),
    };
    for reply in replies {
        reply.send(outcome.clone());
    }
}
