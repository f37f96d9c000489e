//! One operation of a script, waiting to join a batch.

use std::time::Duration;

use once_cell::sync::OnceCell;
use redis::{Cmd, Value};

use super::fault;
use super::inbox::Inbox;
use super::layout::Layout;
use crate::backend::{Fault, Reply, Resource};

/// A Lua script that takes a batch: a key and two arguments for each job.
///
/// It returns an element for each job, or none at all if each would be 1. A string that begins
/// with `-` is that job's error.
pub(super) struct Script {
    source: &'static str,
    digest: OnceCell<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self { source, digest: OnceCell::new() }
    }

    /// The call by digest, or with the source for a server that does not know it yet.
    /// Proxies and locked-down servers refuse `SCRIPT LOAD`, so it is never used.
    pub fn call(&self, with_source: bool, layout: &Layout, batch: &Batch<'_>, jobs: &[Job]) -> Cmd {
        let size = jobs.iter().map(|job| job.bytes.len()).sum::<usize>();
        let mut call = Cmd::with_capacity(6 + 3 * jobs.len(), 256 + size);
        if with_source {
            call.arg("EVAL").arg(self.source);
        } else {
            call.arg("EVALSHA").arg(
                self.digest.get_or_init(|| sha1_smol::Sha1::from(self.source).digest().to_string()),
            );
        }
        call.arg(jobs.len());
        for job in jobs {
            call.arg(job.key());
        }
        call.arg(&*layout.root_with(jobs[0].route.tag))
            .arg(layout.prefix().len())
            .arg(batch.inbox.address(batch.takes_leases));
        for job in jobs {
            let (order, value) = job.bytes[job.order_at..].split_at(job.value_at - job.order_at);
            call.arg(order).arg(value);
        }
        call
    }
}

/// What a job may need to know about the batch that carried it.
pub(super) struct Batch<'a> {
    pub inbox: &'a Inbox,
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
}

type Finish = Box<dyn FnOnce(Result<(&Value, &Batch<'_>), Fault>) + Send>;

pub(super) struct Job {
    pub script: &'static Script,
    /// How long it may go unanswered before the connection is doubted.
    pub patience: Duration,
    pub stake: Stake,
    pub route: Route,
    /// The key, the order and the value, end to end.
    bytes: Vec<u8>,
    order_at: usize,
    value_at: usize,
    finish: Finish,
}

impl Job {
    /// `order` and `value` write the two arguments, and `read` makes sense of the result.
    pub fn new<T: 'static>(
        script: &'static Script,
        layout: &Layout,
        resource: &Resource,
        order: impl FnOnce(&mut Vec<u8>),
        value: impl FnOnce(&mut Vec<u8>),
        reply: Reply<T>,
        read: impl FnOnce(&Value, &Batch<'_>) -> Option<T> + Send + 'static,
    ) -> Self {
        let mut bytes = Vec::with_capacity(224 + resource.key.len());
        layout.write_key(resource, &mut bytes);
        let order_at = bytes.len();
        order(&mut bytes);
        let value_at = bytes.len();
        value(&mut bytes);

        let finish: Finish = Box::new(move |result| {
            reply.send(
                result.and_then(|(value, batch)| read(value, batch).ok_or_else(fault::garbled)),
            );
        });
        Self {
            script,
            patience: Duration::from_secs(1),
            stake: Stake::Nothing,
            route: Route::default(),
            bytes,
            order_at,
            value_at,
            finish,
        }
    }

    pub fn key(&self) -> &[u8] {
        &self.bytes[..self.order_at]
    }

    /// Gives it another key, order and value.
    #[cfg(feature = "cluster")]
    pub fn rewrite(&mut self, parts @ [key, order, _]: [&[u8]; 3]) {
        (self.order_at, self.value_at) = (key.len(), key.len() + order.len());
        self.bytes = parts.concat();
    }

    pub fn finish(self, result: &Value, batch: &Batch<'_>) {
        (self.finish)(Ok((result, batch)));
    }

    pub fn fail(self, fault: Fault) {
        (self.finish)(Err(fault));
    }
}
