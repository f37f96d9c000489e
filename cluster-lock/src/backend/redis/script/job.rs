//! One operation of a script, waiting to join a batch.

use std::time::{Duration, SystemTime};

use redis::Value;

use super::keys::Keys;
use super::source::Script;
use crate::backend::redis::fault;
use crate::backend::redis::replication::Stake;
use crate::backend::{Fault, Reply};
use crate::runtime::Moment;

/// What a job tells its script. It is written straight into the call, when the batch leaves.
pub trait Subject: Send {
    fn write_key(&self, keys: &Keys, out: &mut Vec<u8>);

    /// What to do, in words that other jobs are likely to share.
    fn write_order(&self, out: &mut Vec<u8>);

    fn write_value(&self, _sent_at: SystemTime, _out: &mut Vec<u8>) {}
}

/// A key, an order and a value.
impl Subject for [Vec<u8>; 3] {
    fn write_key(&self, _: &Keys, out: &mut Vec<u8>) {
        out.extend(&self[0]);
    }

    fn write_order(&self, out: &mut Vec<u8>) {
        out.extend(&self[1]);
    }

    fn write_value(&self, _: SystemTime, out: &mut Vec<u8>) {
        out.extend(&self[2]);
    }
}

/// Appends each number, after a space.
pub fn write_numbers(numbers: &[u64], out: &mut Vec<u8>) {
    for &number in numbers {
        out.push(b' ');
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
}

/// What a job needs to know about the round trip that brought its result.
#[derive(Clone, Copy)]
pub struct Receipt {
    /// A wake-up for this job would be heard.
    pub listening: bool,
    /// See [`Confirmation::as_of`](crate::backend::Confirmation::as_of).
    pub as_of: Moment,
}

/// A job's way through a cluster.
#[derive(Default)]
pub struct Route {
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

pub struct Job {
    pub script: &'static Script,
    /// How long it may go unanswered before the connection is doubted.
    pub timeout: Duration,
    pub stake: Stake,
    /// If it is refused, it waits for a wake-up.
    pub queues: bool,
    pub route: Route,
    request: Box<dyn Request>,
}

/// Hides the types of a subject and its reply, which share one allocation.
trait Request: Send {
    fn subject(&self) -> &dyn Subject;
    fn finish(self: Box<Self>, outcome: Result<(&Value, Receipt), Fault>);
}

impl<S: Subject, T, R> Request for (S, Reply<T>, R)
where
    Reply<T>: Send,
    R: FnOnce(&Value, Receipt) -> Option<T> + Send,
{
    fn subject(&self) -> &dyn Subject {
        &self.0
    }

    fn finish(self: Box<Self>, outcome: Result<(&Value, Receipt), Fault>) {
        let (_, reply, read) = *self;
        reply.send(outcome.and_then(|(value, it)| read(value, it).ok_or_else(fault::garbled)));
    }
}

impl Job {
    /// `read` makes sense of the result.
    pub fn new<S: Subject + 'static, T: Send>(
        script: &'static Script,
        subject: S,
        reply: Reply<T>,
        read: impl FnOnce(&Value, Receipt) -> Option<T> + Send + 'static,
    ) -> Self {
        Self {
            script,
            timeout: Duration::from_secs(1),
            stake: Stake::Nothing,
            queues: false,
            route: Route::default(),
            request: Box::new((subject, reply, read)),
        }
    }

    pub fn subject(&self) -> &dyn Subject {
        self.route.sequel.as_deref().unwrap_or_else(|| self.request.subject())
    }

    pub fn key(&self, keys: &Keys) -> Vec<u8> {
        let mut key = Vec::with_capacity(128);
        self.subject().write_key(keys, &mut key);
        key
    }

    pub fn finish(self, result: &Value, receipt: Receipt) {
        self.request.finish(Ok((result, receipt)));
    }

    pub fn fail(self, fault: Fault) {
        self.request.finish(Err(fault));
    }
}
