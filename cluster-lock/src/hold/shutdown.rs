//! Ending the calls of one client: refuse, wait, stop, release.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::queue::{Occupant, Slot};
use super::{Engine, chain};
use crate::runtime::Moment;

/// From the end of the grace to the return. It is under the documented second, so that a late
/// timer cannot break the bound.
const LAST_WAIT: Duration = Duration::from_millis(900);
/// Time for a stopped call to drop its body, before its key is freed without it.
const STOP_WAIT: Duration = Duration::from_millis(100);
/// Calls do not report their end, which would slow every one of them, so a shutdown looks.
const LOOK_EVERY: Duration = Duration::from_millis(5);

impl Engine {
    /// Whether the calls of `client` are refused.
    ///
    /// A call must ask again after it has joined a queue or taken a lease. Then either it finds the
    /// engine closed, or the shutdown finds it in the table.
    #[inline]
    pub fn is_closed(&self, client: u64) -> bool {
        self.closed.any.load(SeqCst)
            && self.closed.clients.lock().iter().any(|closed| closed.is_none_or(|it| it == client))
    }

    /// Waits until the calls of `client` are refused.
    pub async fn until_closed(&self, client: u64) {
        loop {
            let changed = self.closed.changed.notified();
            if self.is_closed(client) {
                return;
            }
            changed.await;
        }
    }

    /// Refuses the waiters and new calls of one client or of all. It wakes none of them.
    pub(super) fn refuse(&self, client: Option<u64>) {
        let mut clients = self.closed.clients.lock();
        if !clients.contains(&client) {
            clients.push(client);
        }
        drop(clients);
        self.closed.any.store(true, SeqCst);
    }

    /// Ends the calls of `client`, but not those that this one is nested in: they wait for it.
    pub async fn shut_down(self: Arc<Self>, client: u64, grace: Duration) {
        let (stop_at, own) = (self.clock.now() + grace, chain::occupants());
        self.refuse(Some(client));
        self.closed.changed.notify_waiters();
        let slots = self.table.slots();
        if slots.is_empty() {
            return;
        }
        slots.iter().for_each(Slot::wake_waiters);
        let others = move |slot: &Slot| {
            let mut occupants = slot.occupants(Some(client));
            occupants.retain(|it| !own.iter().any(|own| Arc::ptr_eq(own, it)));
            occupants
        };
        // A task goes on if the caller is dropped. It fails only if its runtime shuts down.
        _ = self.clock.runtime().spawn(self.end_calls(slots, others, stop_at)).await;
    }

    async fn end_calls(
        self: Arc<Self>,
        slots: Vec<Arc<Slot>>,
        calls_in: impl Fn(&Slot) -> Vec<Arc<dyn Occupant>>,
        stop_at: Moment,
    ) {
        let tell = |order: fn(&(dyn Occupant + 'static))| {
            slots.iter().flat_map(|slot| calls_in(slot)).for_each(|it| order(&*it));
        };
        let all_left = || async {
            for slot in &slots {
                while !calls_in(slot).is_empty() {
                    self.clock.sleep(LOOK_EVERY).await;
                }
            }
        };
        self.clock.until(stop_at, all_left()).await;

        let return_at = stop_at.min(self.clock.now()) + LAST_WAIT;
        tell(Occupant::stop);
        self.clock.within(STOP_WAIT, all_left()).await;
        tell(Occupant::evict_if_idle);
        self.clock.until(return_at, all_left()).await;
        self.clock.until(return_at, self.flush()).await;
    }
}
