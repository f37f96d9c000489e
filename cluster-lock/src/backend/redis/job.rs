//! One operation of a script, waiting to join a batch.

use std::time::{Duration, SystemTime};

use redis::Value;

use super::fault;
use super::inbox::Inbox;
use super::layout::Layout;
use super::script::Script;
use crate::backend::{Fault, Reply, Resource};

/// What a job tells its script. It is written straight into the call, when the batch leaves.
pub(super) trait Subject: Send {
    fn write_key(&self, layout: &Layout, out: &mut Vec<u8>);

    /// What to do, in words that other jobs are likely to share.
    fn write_order(&self, out: &mut Vec<u8>);

    fn write_value(&self, _batch: &Batch, _out: &mut Vec<u8>) {}
}

/// A resource and an order.
impl Subject for (Resource, &'static str) {
    fn write_key(&self, layout: &Layout, out: &mut Vec<u8>) {
        layout.write_key(&self.0, out);
    }

    fn write_order(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.1.as_bytes());
    }
}

/// Appends each number, after a space.
pub(super) fn write_numbers(numbers: &[u64], out: &mut Vec<u8>) {
    for &number in numbers {
        out.push(b' ');
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
}

/// What a job may need to know about the batch that carries it.
#[derive(Clone)]
pub(super) struct Batch {
    pub inbox: Inbox,
    pub left_at: SystemTime,
    /// The inbox was listening before the batch left.
    pub was_listening: bool,
    /// Its waiters may be handed a lease, and need not confirm it.
    pub takes_leases: bool,
}

/// What rests on a job's success.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stake {
    Nothing,
    /// A body starts.
    Admission,
    /// A body goes on.
    Lease,
    Fence,
}

/// A job's way through a cluster.
#[derive(Default)]
pub(super) struct Route {
    /// The hash tag that puts bookkeeping keys into its slot.
    pub tag: Option<[u8; 2]>,
    /// It shares no call, because its slot is being moved.
    pub alone: bool,
    /// It goes to the node that its slot is being moved to.
    pub asking: bool,
    #[cfg(feature = "cluster")]
    pub hops: u8,
    /// What it asks in place of its own subject, in an operation of several steps.
    pub sequel: Option<Box<dyn Subject>>,
}

pub(super) struct Job {
    pub script: &'static Script,
    /// How long it may go unanswered before the connection is doubted.
    pub patience: Duration,
    pub stake: Stake,
    pub route: Route,
    errand: Box<dyn Errand>,
}

/// Hides the types of a subject and its reply, which share one allocation.
trait Errand: Send {
    fn subject(&self) -> &dyn Subject;
    fn finish(self: Box<Self>, outcome: Result<(&Value, &Batch), Fault>);
}

impl<S: Subject, T, R> Errand for (S, Reply<T>, R)
where
    Reply<T>: Send,
    R: FnOnce(&S, &Value, &Batch) -> Option<T> + Send,
{
    fn subject(&self) -> &dyn Subject {
        &self.0
    }

    fn finish(self: Box<Self>, outcome: Result<(&Value, &Batch), Fault>) {
        let (subject, reply, read) = *self;
        let read = |(value, batch)| read(&subject, value, batch).ok_or_else(fault::garbled);
        reply.send(outcome.and_then(read));
    }
}

impl Job {
    /// `read` makes sense of the result.
    pub fn new<S: Subject + 'static, T: Send>(
        script: &'static Script,
        subject: S,
        reply: Reply<T>,
        read: impl FnOnce(&S, &Value, &Batch) -> Option<T> + Send + 'static,
    ) -> Self {
        Self {
            script,
            patience: Duration::from_secs(1),
            stake: Stake::Nothing,
            route: Route::default(),
            errand: Box::new((subject, reply, read)),
        }
    }

    pub fn subject(&self) -> &dyn Subject {
        self.route.sequel.as_deref().unwrap_or_else(|| self.errand.subject())
    }

    pub fn finish(self, result: &Value, batch: &Batch) {
        self.errand.finish(Ok((result, batch)));
    }

    pub fn fail(self, fault: Fault) {
        self.errand.finish(Err(fault));
    }
}
