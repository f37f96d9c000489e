//! A backend with the queues that stand in front of it.

use std::borrow::Cow;
use std::fmt;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use once_cell::sync::{Lazy, OnceCell};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::queue::{Limiter, Table};
use crate::Error;
use crate::backend::{
    Backend, Capabilities, Fault, FaultKind, Listener, Notice, Resource, Setup, Target, Token,
};
use crate::runtime::{Clock, Moment, PerRuntime, current_runtime, is_blocked, keeper};

/// How long a call waits for a backend that does not answer, however short its `timeout`.
/// Half a second under the documented five, so that a late timer cannot break the bound.
pub(crate) const BACKEND_TIMEOUT: Duration = Duration::from_millis(4500);

/// The engines whose keys would outlive this process.
pub(super) static REMOTE: Mutex<Vec<Weak<Engine>>> = Mutex::new(Vec::new());

pub(crate) struct Engine {
    pub backend: Box<dyn Backend>,
    pub capabilities: Capabilities,
    pub clock: Clock,
    pub(super) table: Table,
    pub(super) limiter: Limiter,
    answered: AtomicBool,
    pub(super) closed: Closed,
}

/// The clients that have been shut down. Only on `memory://` has an engine more than one client.
#[derive(Default)]
pub(super) struct Closed {
    /// Spares calls the lock until the first shutdown.
    pub any: AtomicBool,
    /// `None` stands for all of them.
    pub clients: Mutex<Vec<Option<u64>>>,
    pub changed: Notify,
}

impl Engine {
    fn new(target: &Target, prefix: &str, lease: Duration, clock: Clock) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let setup = Setup { prefix: prefix.to_owned(), lease, listener: this.clone() };
            let backend = target.open(setup);
            let is_local = backend.capabilities().is_local;
            let credits = if is_local { Limiter::UNLIMITED } else { Limiter::REMOTE };
            Self::in_front_of(backend, clock, credits)
        })
    }

    pub(super) fn in_front_of(
        backend: Box<dyn Backend>,
        clock: Clock,
        credits: [usize; 4],
    ) -> Self {
        Self {
            capabilities: backend.capabilities(),
            backend,
            clock,
            table: Table::default(),
            limiter: Limiter::new(credits),
            answered: AtomicBool::new(false),
            closed: Closed::default(),
        }
    }

    fn in_memory(clock: Clock) -> Arc<Self> {
        Self::new(&Target::Memory { per_runtime: false }, "", Duration::MAX, clock)
    }

    /// Refuses `option`, which has a key outlast its call, if the backend cannot do that.
    pub fn check_can_keep(&self, option: &'static str) -> Result<(), Error> {
        let Some(reason) = self.capabilities.cannot_keep else { return Ok(()) };
        let cause = format_args!(
            "{reason}, so it cannot keep one for a set time; use Redis or PostgreSQL for this call"
        );
        Err(Error::config(option, cause))
    }

    fn register(self: Arc<Self>) -> Arc<Self> {
        let mut remote = REMOTE.lock();
        if remote.len() == remote.capacity() {
            remote.retain(|engine| engine.strong_count() > 0);
        }
        remote.push(Arc::downgrade(&self));
        self
    }

    /// Where calls nested under one hold take turns, without touching its backend.
    pub(super) fn nested(clock: Clock) -> &'static Arc<Self> {
        static BY_CLOCK: [OnceCell<Arc<Engine>>; 2] = [const { OnceCell::new() }; 2];
        BY_CLOCK[clock as usize].get_or_init(|| Self::in_memory(clock))
    }

    /// When a call that began at `start` stops waiting for the backend. One that has never
    /// answered is more likely a wrong address than an outage, so `timeout` does not cover it.
    pub fn gives_up(&self, start: Moment, timeout: Duration) -> Moment {
        let answered = self.answered.load(Ordering::Relaxed);
        start + if answered { timeout.max(BACKEND_TIMEOUT) } else { BACKEND_TIMEOUT }
    }

    pub(super) fn note<T>(&self, outcome: &Result<T, Fault>) {
        let answered =
            outcome.as_ref().err().is_none_or(|fault| fault.kind == FaultKind::Recovering);
        if answered && !self.answered.load(Ordering::Relaxed) {
            self.answered.store(true, Ordering::Relaxed);
        }
    }

    /// Sends a request. A backend may open sockets and start tasks on the current runtime, so for
    /// a blocking call that is the keeper's.
    #[inline]
    pub(super) fn send(&self, request: impl FnOnce(&dyn Backend)) {
        let _entered = (self.clock == Clock::Real && is_blocked()).then(|| keeper().enter());
        request(&*self.backend);
    }

    /// Waits for the releases that are under way now.
    pub async fn flush(&self) {
        let start = self.clock.now();
        let slots = self.table.slots().into_iter().map(|slot| (slot.releases(), slot));
        for (releases, slot) in slots.filter(|(it, _)| !it.is_empty()).collect::<Vec<_>>() {
            for release in releases {
                let released = poll_fn(|cx| slot.poll_released(&release, cx.waker()));
                self.clock.until(release.wait_until(start), released).await;
            }
        }
    }
}

impl Listener for Engine {
    fn notify(&self, resource: &Resource, token: Token, notice: Notice) {
        if let Some(slot) = self.table.find(resource) {
            slot.notify(token, notice);
        }
    }
}

/// The engine of a client. Only `memory://?isolate=runtime` has more than one.
#[derive(Clone)]
pub(crate) enum Engines {
    One(Arc<Engine>),
    PerRuntime(Arc<PerRuntime<Arc<Engine>>>),
}

impl Engines {
    pub fn open(target: &Target, prefix: &str, lease: Duration) -> Self {
        // Clients of one prefix exclude each other on a server, so they must in memory too.
        static IN_MEMORY: Lazy<Mutex<foldhash::HashMap<(String, bool), Engines>>> =
            Lazy::new(Mutex::default);

        let engine = || Engine::new(target, prefix, lease, target.clock());
        let Target::Memory { per_runtime } = *target else {
            return Self::One(engine().register());
        };
        let start = || {
            if per_runtime { Self::PerRuntime(Arc::default()) } else { Self::One(engine()) }
        };
        IN_MEMORY.lock().entry((prefix.to_owned(), per_runtime)).or_insert_with(start).clone()
    }

    #[inline]
    pub fn current(&self) -> Cow<'_, Arc<Engine>> {
        let start = || (Engine::in_memory(Clock::Tokio), std::future::pending());
        match self {
            Self::One(engine) => Cow::Borrowed(engine),
            Self::PerRuntime(engines) => Cow::Owned(engines.of(&current_runtime(), start)),
        }
    }
}

impl fmt::Debug for Engines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engines").finish_non_exhaustive()
    }
}
