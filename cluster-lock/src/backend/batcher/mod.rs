//! Gathers the jobs of one runtime for one server into batches.
//!
//! The job that fills a batch sends it. Otherwise the batcher's task does, once the tasks that are
//! ready have had their turn. So batches grow only as load does. They may overtake each other.

mod backlog;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;

use self::backlog::Backlog;
use crate::runtime::{Clock, Timer};

/// Sends a batch, and answers each of its jobs.
pub(super) trait Execute: Send + Sync + 'static {
    type Job: Send;
    /// The most jobs in a batch.
    const BATCH: usize;
    /// The server counts as near while round trips take less. It pays only if calls are costly.
    const NEAR: Duration = Duration::ZERO;

    /// Whether the server can be sent a batch before it has answered the last. If not, jobs wait in
    /// the backlog, where they join into batches.
    fn can_pipeline(&self) -> bool {
        true
    }

    fn execute(&self, jobs: Vec<Self::Job>) -> impl Future<Output = ()> + Send;
}

pub(super) struct Batcher<E: Execute>(End<E>);

/// The batcher closes when either end is dropped: that of its users, or that of its task.
struct End<E: Execute>(Arc<Shared<E>>);

struct Shared<E: Execute> {
    executor: E,
    /// `None` once the batcher is closed.
    state: Mutex<Option<State<E::Job>>>,
}

struct State<J> {
    backlog: Backlog<J>,
    task: Option<Waker>,
    /// Counts the task's polls.
    polls: u32,
    /// Batches that have been polled with the task's waker, for it to take over.
    started: Vec<InFlight>,
}

/// A batch under way.
type InFlight = BoxFuture<'static, ()>;

impl<E: Execute> Batcher<E> {
    /// The batcher, and the task that works it until it is dropped.
    pub fn start(executor: E) -> (Arc<Self>, impl Future<Output = ()>) {
        let state = Mutex::new(Some(State {
            backlog: Backlog::new(E::BATCH, E::NEAR),
            task: None,
            polls: 0,
            started: Vec::new(),
        }));
        let shared = Arc::new(Shared { executor, state });
        (Arc::new(Self(End(shared.clone()))), work(End(shared)))
    }

    /// If the runtime is gone the job is dropped, which is reported to its sender.
    pub fn submit(&self, job: E::Job) {
        let End(shared) = &self.0;
        let Some(mut state) = shared.state() else { return };
        state.backlog.push(job);
        let sends = state.backlog.has_full_batch()
            && shared.may_send(&state)
            && Handle::try_current().is_ok();
        let Some(task) = state.task.as_ref().filter(|_| sends || state.backlog.len() == 1).cloned()
        else {
            return;
        };
        if !sends {
            drop(state);
            return task.wake();
        }

        // A hop through the task would be one too many for tokio to keep a lone caller's round
        // trip on one thread.
        let polls = state.polls;
        let mut batch = shared.send_batch(state);
        let is_over = batch.poll_unpin(&mut Context::from_waker(&task)).is_ready();
        let Some(mut state) = shared.state() else { return };
        state.started.extend((!is_over).then_some(batch));
        // The task may have run meanwhile, and missed the batch or be waiting for its end.
        if state.polls != polls {
            drop(state);
            task.wake();
        }
    }
}

type StateGuard<'a, J> = parking_lot::MappedMutexGuard<'a, State<J>>;

impl<E: Execute> Shared<E> {
    fn state(&self) -> Option<StateGuard<'_, E::Job>> {
        MutexGuard::try_map(self.state.lock(), Option::as_mut).ok()
    }

    fn may_send(&self, state: &State<E::Job>) -> bool {
        self.executor.can_pipeline() || !state.backlog.is_under_way()
    }

    fn send_batch(self: &Arc<Self>, mut state: StateGuard<'_, E::Job>) -> InFlight {
        let (shared, sent_at) = (self.clone(), Clock::Real.now());
        let jobs = state.backlog.take_batch(sent_at);
        drop(state);
        Box::pin(async move {
            let count = jobs.len();
            shared.executor.execute(jobs).await;
            if let Some(mut state) = shared.state() {
                state.backlog.finish_batch(sent_at, count, Clock::Real.now());
            }
        })
    }
}

impl<E: Execute> Drop for End<E> {
    fn drop(&mut self) {
        let state = self.0.state.lock().take();
        state.and_then(|state| state.task).into_iter().for_each(Waker::wake);
    }
}

async fn work<E: Execute>(end: End<E>) {
    let End(shared) = &end;
    let mut batches = FuturesUnordered::new();
    let (mut timer, mut has_yielded) = (Timer::default(), false);
    poll_fn(|cx| {
        let Some(mut state) = shared.state() else { return Poll::Ready(()) };
        state.task.get_or_insert_with(|| cx.waker().clone());
        state.polls = state.polls.wrapping_add(1);
        batches.extend(state.started.drain(..));
        drop(state);

        let may_send = std::mem::take(&mut has_yielded);
        loop {
            while let Poll::Ready(Some(())) = batches.poll_next_unpin(cx) {}
            let Some(mut state) = shared.state() else { return Poll::Ready(()) };
            if state.backlog.len() == 0 || !shared.may_send(&state) {
                return Poll::Pending;
            }
            if !state.backlog.has_full_batch() {
                if let Some(until) = state.backlog.held_until(Clock::Real.now()) {
                    drop(state);
                    ready!(timer.poll_until(Clock::Real, until, cx));
                    continue;
                }
                if !may_send {
                    drop(state);
                    has_yielded = true;
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
            batches.push(shared.send_batch(state));
        }
    })
    .await;
}
