//! Batching: whatever is queued when the connection has room goes out together.
//!
//! There is no timer, so a lone job leaves at once, and batches grow only as load does.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;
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
pub(super) struct Lane(Arc<Entrance>);

struct Entrance {
    queue: mpsc::UnboundedSender<Job>,
    courier: Arc<Courier>,
    shortcut: Arc<Mutex<Shortcut>>,
}

/// Lets a caller start a flight on an idle lane without waking the lane's task. That hop would be
/// the one too many for tokio to keep a lone caller's round trip on one thread.
#[derive(Default)]
struct Shortcut {
    /// The task's waker, while it has nothing to do.
    idle: Option<Waker>,
    /// A flight that has been polled with that waker, for the task to take over.
    flight: Option<BoxFuture<'static, ()>>,
}

impl Lane {
    /// The lane, and the task that works it until every clone is dropped.
    pub fn start(server: Arc<Server>) -> (Self, impl Future<Output = ()>) {
        let (queue, jobs) = mpsc::unbounded_channel();
        let (courier, shortcut) = (Arc::new(Courier::new(server)), Arc::default());
        let task = work(courier.clone(), jobs, Arc::clone(&shortcut));
        (Self(Arc::new(Entrance { queue, courier, shortcut })), task)
    }

    pub fn submit(&self, job: Job) {
        // A flight that fails at once may submit again, so the lock is never waited for here.
        if let Some(mut shortcut) = self.0.shortcut.try_lock()
            && let Some(waker) = shortcut.idle.take_if(|_| Handle::try_current().is_ok())
        {
            let mut flight = fly(self.0.courier.clone(), vec![job]).boxed();
            match flight.poll_unpin(&mut Context::from_waker(&waker)) {
                Poll::Pending => shortcut.flight = Some(flight),
                Poll::Ready(()) => shortcut.idle = Some(waker),
            }
            return;
        }
        // If the runtime is gone the job is dropped, which is reported to its sender.
        let _ = self.0.queue.send(job);
    }
}

async fn work(
    courier: Arc<Courier>,
    mut queue: mpsc::UnboundedReceiver<Job>,
    shortcut: Arc<Mutex<Shortcut>>,
) {
    // Aborted when the lane ends.
    let mut inbox = JoinSet::new();
    inbox.spawn(courier.inbox.attend());

    let mut flights = FuturesUnordered::new();
    poll_fn(|cx| {
        let taken_over = std::mem::take(&mut *shortcut.lock());
        flights.extend(taken_over.flight);
        loop {
            while let Poll::Ready(Some(())) = flights.poll_next_unpin(cx) {}
            if flights.len() >= IN_FLIGHT && queue.len() < BATCH {
                return Poll::Pending;
            }
            let mut jobs = Vec::new();
            match queue.poll_recv_many(cx, &mut jobs, BATCH) {
                Poll::Ready(0) => return Poll::Ready(()),
                Poll::Ready(_) => flights.push(fly(courier.clone(), jobs).boxed()),
                Poll::Pending => break,
            }
        }
        if flights.is_empty() && queue.is_empty() {
            shortcut.lock().idle = Some(cx.waker().clone());
        }
        Poll::Pending
    })
    .await;
}

async fn fly(courier: Arc<Courier>, jobs: Vec<Job>) {
    let mut delivery = courier.deliver(jobs).boxed();
    if Clock::Real.within(SLOW, &mut delivery).await.is_none() {
        tokio::spawn(delivery);
    }
}
