//! Batching: whatever is queued when the connection has room goes out together.
//!
//! There is no timer, so a lone job leaves at once, and batches grow only as load does.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::courier::Courier;
use super::job::Job;
use super::server::Server;
use crate::runtime::Clock;

/// Keeps a script call well under a millisecond.
const BATCH: usize = 64;
/// With this many calls under way, jobs wait for company unless they fill a batch.
const IN_FLIGHT: usize = 3;
/// A call that takes longer no longer holds others back: the link is long, or dead.
const SLOW: Duration = Duration::from_millis(20);

/// The way from one runtime to one server.
#[derive(Clone)]
pub(super) struct Lane(mpsc::UnboundedSender<Job>);

impl Lane {
    /// The lane, and the task that works it until every clone is dropped.
    pub fn start(server: Arc<Server>) -> (Self, impl Future<Output = ()>) {
        let (sender, jobs) = mpsc::unbounded_channel();
        (Self(sender), work(Arc::new(Courier::new(server)), jobs))
    }

    pub fn submit(&self, job: Job) {
        // If the runtime is gone the job is dropped, which is reported to its sender.
        let _ = self.0.send(job);
    }
}

async fn work(courier: Arc<Courier>, mut queue: mpsc::UnboundedReceiver<Job>) {
    // Aborted when the lane ends.
    let mut inbox = JoinSet::new();
    inbox.spawn(courier.inbox.attend());

    let mut flights = FuturesUnordered::new();
    loop {
        let mut jobs = Vec::new();
        let has_room = flights.len() < IN_FLIGHT || queue.len() >= BATCH;
        tokio::select! {
            biased;
            Some(()) = flights.next() => {}
            received = queue.recv_many(&mut jobs, BATCH), if has_room => {
                if received == 0 {
                    return;
                }
                flights.push(fly(courier.clone(), jobs));
            }
        }
    }
}

async fn fly(courier: Arc<Courier>, jobs: Vec<Job>) {
    let mut delivery = courier.deliver(jobs).boxed();
    if Clock::Real.within(SLOW, &mut delivery).await.is_none() {
        tokio::spawn(delivery);
    }
}
