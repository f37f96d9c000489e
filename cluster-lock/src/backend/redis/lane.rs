//! Batching: whatever is queued when the connection has room goes out together.
//!
//! There is no timer, so a lone job leaves at once, and batches grow only as load does.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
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
use super::script::BATCH;
use super::server::Server;
use crate::runtime::{Clock, Moment, Timer};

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
    flight: Option<(Moment, Flight)>,
}

/// A batch under way. Its output is when it left.
type Flight = BoxFuture<'static, Moment>;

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
            let (left_at, mut flight) = fly(&self.0.courier, vec![job]);
            match flight.poll_unpin(&mut Context::from_waker(&waker)) {
                Poll::Pending => shortcut.flight = Some((left_at, flight)),
                Poll::Ready(_) => shortcut.idle = Some(waker),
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
    // When those left that still hold others back.
    let mut recent = VecDeque::new();
    let mut timer = Timer::default();
    poll_fn(|cx| {
        let mut next = std::mem::take(&mut *shortcut.lock()).flight;
        loop {
            if let Some((left_at, flight)) = next.take() {
                recent.push_back(left_at);
                flights.push(flight);
            }
            while let Poll::Ready(Some(left_at)) = flights.poll_next_unpin(cx) {
                if let Some(index) = recent.iter().position(|&other| other == left_at) {
                    recent.remove(index);
                }
            }
            if recent.len() >= IN_FLIGHT && queue.len() < BATCH {
                let slow_at = recent[0] + SLOW;
                if Clock::Real.now() < slow_at {
                    ready!(timer.poll_until(Clock::Real, slow_at, cx));
                }
                recent.pop_front();
                continue;
            }
            let mut jobs = Vec::new();
            match queue.poll_recv_many(cx, &mut jobs, BATCH) {
                Poll::Ready(0) => return Poll::Ready(()),
                Poll::Ready(_) => next = Some(fly(&courier, jobs)),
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

fn fly(courier: &Arc<Courier>, jobs: Vec<Job>) -> (Moment, Flight) {
    let left_at = Clock::Real.now();
    (left_at, courier.clone().deliver(jobs).map(move |()| left_at).boxed())
}
