//! The callers of this process that wait on one rate limit.
//!
//! They are queued in order of arrival, and a pacer task wakes them: the first when the
//! backend said there would be room, then as many at once as the units left allow. So the
//! checks that reach the backend grow with the admissions, not with the waiters.
//!
//! Each caller makes its own check, so no unit is spent for one that has gone.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use tokio::sync::{Notify, mpsc, oneshot};

use super::id::LimitId;
use super::refunds::{Due, Refunds};
use crate::backend::{Rate, Resource};
use crate::hold::Engine;
use crate::runtime::{Clock, Moment};

/// How long the pacer waits for those it woke. They may no longer be polled, and so
/// may any number behind them, so after this long it wakes everybody.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// How often a first waiter that keeps cheaper ones waiting must show that it is still polled.
const PROBE_EVERY: Duration = Duration::from_millis(500);

/// A number of units that lets every waiter check.
pub(super) const EVERYBODY: u32 = u32::MAX;

/// A pacer belongs to its task, so it ends when nobody waits or its runtime stops.
static PACERS: LazyLock<Mutex<HashMap<LimitId, Weak<Pacer>>>> = LazyLock::new(Mutex::default);

struct Pacer {
    id: LimitId,
    waiters: Mutex<BTreeMap<u64, Entry>>,
    /// The least that any waiter has asked for.
    cheapest: AtomicU32,
    /// Signalled when the first waiter or the lowest cost changes.
    changed: Notify,
}

struct Entry {
    cost: u32,
    /// Before this there is no room for it.
    due: Due,
    wake: oneshot::Sender<(Wake, Report)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wake {
    /// Ask the backend.
    Check,
    /// Only queue again, which shows that the waiter is still polled.
    Probe,
}

/// Tells the pacer how many units a woken waiter found left.
type Report = mpsc::UnboundedSender<u32>;

/// A caller that waits for room. It keeps its position in the queue when it is refused again.
pub(super) struct Waiter {
    id: LimitId,
    clock: Clock,
    cost: u32,
    number: u64,
    pacer: Weak<Pacer>,
    report: Option<Report>,
}

impl Waiter {
    pub(super) fn new(engine: &Arc<Engine>, resource: Resource, rate: Rate) -> Self {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        Self {
            // Calls of every cost share one queue. A runtime has a queue of its own only if it has a
            // clock of its own.
            id: LimitId::new(
                engine,
                engine.clock.runtime().id(),
                resource,
                Rate { cost: 0, ..rate },
            ),
            clock: engine.clock,
            cost: rate.cost,
            number: NUMBERS.fetch_add(1, Relaxed),
            pacer: Weak::new(),
            report: None,
        }
    }

    /// Whether others are waiting already.
    pub(super) fn has_waiters(&self) -> bool {
        PACERS.lock().contains_key(&self.id)
    }

    /// Waits for its turn to check, having learnt that there is no room before `due`.
    pub(super) async fn wait(&mut self, due: Due) {
        loop {
            let (wake, woken) = oneshot::channel();
            let entry = Entry { cost: self.cost, due, wake };
            self.pacer = Pacer::join(&self.id, self.clock, self.number, entry);
            // Reporting before it is queued again would let the pacer move on to those behind it.
            self.report(0);
            // A pacer that ended just as this waiter joined wakes it by dropping `wake`.
            let Ok((wake, report)) = woken.await else { return };
            self.report = Some(report);
            if wake == Wake::Check {
                return;
            }
        }
    }

    /// Ends this caller's turn, and lets as many follow at once as `room` units admit.
    pub(super) fn report(&mut self, room: u32) {
        if let Some(report) = self.report.take() {
            _ = report.send(room);
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(pacer) = self.pacer.upgrade() {
            pacer.set(self.number, None);
        }
    }
}

impl Pacer {
    fn join(id: &LimitId, clock: Clock, number: u64, entry: Entry) -> Weak<Self> {
        let mut pacers = PACERS.lock();
        let found = pacers.get(id).and_then(Weak::upgrade);
        let is_new = found.is_none();
        let pacer = found.unwrap_or_else(|| {
            Arc::new(Self {
                id: id.clone(),
                waiters: Mutex::default(),
                cheapest: AtomicU32::new(u32::MAX),
                changed: Notify::new(),
            })
        });
        if is_new {
            pacers.insert(id.clone(), Arc::downgrade(&pacer));
        }
        // Dropping a pacer takes this lock.
        drop(pacers);

        if pacer.cheapest.fetch_min(entry.cost, Relaxed) > entry.cost {
            pacer.changed.notify_one();
        }
        pacer.set(number, Some(entry));
        if is_new {
            clock.runtime().spawn(pacer.clone().run(clock));
        }
        Arc::downgrade(&pacer)
    }

    /// Queues or removes the waiter with this number.
    fn set(&self, number: u64, entry: Option<Entry>) {
        let mut waiters = self.waiters.lock();
        match entry {
            Some(entry) => waiters.insert(number, entry),
            None => waiters.remove(&number),
        };
        if waiters.range(..number).next().is_none() {
            self.changed.notify_one();
        }
    }

    async fn run(self: Arc<Self>, clock: Clock) {
        let mut room = 0;
        let refunds = Refunds::of(&self.id.resource);
        loop {
            // It listens before it looks, so that no refund falls between the two.
            let refunded = refunds.next();
            let Some((cost, due)) = self.first() else { return };
            let (early, mut wake) = (due.since(clock.now()), Wake::Check);
            if room == 0 && !early.is_zero() {
                let blocks_cheaper = self.cheapest.load(Relaxed) < cost;
                let pause = if blocks_cheaper { early.min(PROBE_EVERY) } else { early };
                let news = async {
                    tokio::select! {
                        biased;
                        () = self.changed.notified() => {}
                        () = refunded => {}
                    }
                };
                if clock.within(pause, news).await.is_some() || pause == early {
                    continue;
                }
                wake = Wake::Probe;
            }
            let mut reports = self.wake(wake, room);
            let least = async {
                let mut least = None;
                while let Some(room) = reports.recv().await {
                    least = Some(room.min(least.unwrap_or(room)));
                }
                least.unwrap_or(0)
            };
            room = clock.within(REPORT_TIMEOUT, least).await.unwrap_or(EVERYBODY);
        }
    }

    fn first(&self) -> Option<(u32, Moment)> {
        self.waiters.lock().values().next().map(|first| (first.cost, first.due.at()))
    }

    /// Wakes the first waiter, and those behind it that fit in `room` too.
    fn wake(&self, wake: Wake, mut room: u32) -> mpsc::UnboundedReceiver<u32> {
        let (report, reports) = mpsc::unbounded_channel();
        let mut waiters = self.waiters.lock();
        while let Some((_, entry)) = waiters.pop_first() {
            room = room.saturating_sub(entry.cost);
            _ = entry.wake.send((wake, report.clone()));
            if waiters.values().next().is_some_and(|next| next.cost > room) {
                break;
            }
        }
        reports
    }
}

impl Drop for Pacer {
    fn drop(&mut self) {
        let mut pacers = PACERS.lock();
        // A new pacer may have taken this one's entry already.
        if pacers.get(&self.id).is_some_and(|pacer| pacer.strong_count() == 0) {
            pacers.remove(&self.id);
        }
    }
}
