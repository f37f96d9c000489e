//! The way from one runtime to one server.
//!
//! The job that fills a batch sends it. Otherwise the lane's task does, once the tasks that are
//! ready have had their turn. So batches grow only as load does. They may overtake each other.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::backlog::Backlog;
use super::courier::Courier;
use super::job::Job;
use super::server::Server;
use crate::runtime::{Clock, Timer};

#[derive(Clone)]
pub(super) struct Lane(Arc<End>);

/// The lane closes when either end is dropped: that of its users, or that of its task.
struct End(Arc<Shared>);

struct Shared {
    courier: Courier,
    /// `None` once the lane is closed.
    desk: Mutex<Option<Desk>>,
}

#[derive(Default)]
struct Desk {
    backlog: Backlog,
    task: Option<Waker>,
    /// Counts the task's polls.
    polls: u32,
    /// Flights that have been polled with the task's waker, for it to take over.
    started: Vec<Flight>,
}

/// A batch under way.
type Flight = BoxFuture<'static, ()>;

impl Lane {
    /// The lane, and the task that works it until every clone is dropped.
    pub fn start(server: Arc<Server>) -> (Self, impl Future<Output = ()>) {
        let desk = Mutex::new(Some(Desk::default()));
        let shared = Arc::new(Shared { courier: Courier::new(server), desk });
        (Self(Arc::new(End(shared.clone()))), work(End(shared)))
    }

    /// If the runtime is gone the job is dropped, which is reported to its sender.
    pub fn submit(&self, job: Job) {
        let End(shared) = &*self.0;
        let Some(mut desk) = shared.desk() else { return };
        desk.backlog.push(job);
        let sends = desk.backlog.has_full_batch() && Handle::try_current().is_ok();
        let Some(task) = desk.task.as_ref().filter(|_| sends || desk.backlog.len() == 1).cloned()
        else {
            return;
        };
        if !sends {
            drop(desk);
            return task.wake();
        }

        // A hop through the task would be one too many for tokio to keep a lone caller's round
        // trip on one thread.
        let polls = desk.polls;
        let mut flight = shared.depart(desk);
        if flight.poll_unpin(&mut Context::from_waker(&task)).is_ready() {
            return;
        }
        let Some(mut desk) = shared.desk() else { return };
        desk.started.push(flight);
        // The flight may have woken the task before it was there to be found.
        if desk.polls != polls {
            drop(desk);
            task.wake();
        }
    }
}

type DeskGuard<'a> = parking_lot::MappedMutexGuard<'a, Desk>;

impl Shared {
    fn desk(&self) -> Option<DeskGuard<'_>> {
        MutexGuard::try_map(self.desk.lock(), Option::as_mut).ok()
    }

    fn depart(self: &Arc<Self>, mut desk: DeskGuard<'_>) -> Flight {
        let (shared, left_at) = (self.clone(), Clock::Real.now());
        let jobs = desk.backlog.depart(left_at);
        drop(desk);
        Box::pin(async move {
            let count = jobs.len();
            shared.courier.deliver(jobs).await;
            if let Some(mut desk) = shared.desk() {
                desk.backlog.come_back(left_at, count);
            }
        })
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let desk = self.0.desk.lock().take();
        desk.and_then(|desk| desk.task).into_iter().for_each(Waker::wake);
    }
}

async fn work(end: End) {
    let End(shared) = &end;
    // Aborted when the lane ends.
    let mut inbox = JoinSet::new();
    inbox.spawn(shared.courier.inbox.attend());

    let mut flights = FuturesUnordered::new();
    let (mut timer, mut has_yielded) = (Timer::default(), false);
    poll_fn(|cx| {
        let Some(mut desk) = shared.desk() else { return Poll::Ready(()) };
        desk.task.get_or_insert_with(|| cx.waker().clone());
        desk.polls = desk.polls.wrapping_add(1);
        flights.extend(desk.started.drain(..));
        drop(desk);

        let may_send = std::mem::take(&mut has_yielded);
        loop {
            while let Poll::Ready(Some(())) = flights.poll_next_unpin(cx) {}
            let Some(mut desk) = shared.desk() else { return Poll::Ready(()) };
            if desk.backlog.len() == 0 {
                return Poll::Pending;
            }
            if !desk.backlog.has_full_batch() {
                if let Some(until) = desk.backlog.held_until(Clock::Real.now()) {
                    drop(desk);
                    ready!(timer.poll_until(Clock::Real, until, cx));
                    continue;
                }
                if !may_send {
                    drop(desk);
                    has_yielded = true;
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
            flights.push(shared.depart(desk));
        }
    })
    .await;
}
