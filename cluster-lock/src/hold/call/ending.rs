//! Giving up a hold: when its keys go, and how long they stay taken afterwards.
//!
//! A body that is cut short may have sent a write that has yet to land, so its keys cool down
//! before another call gets them. A body that outlives its caller pins the holds around it, and
//! the last pin to go gives up their keys.

use std::iter;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use super::Form;
use super::hold::{End, HeldKey, Hold};
use crate::hold::queue::{ExitReason, Loss, Occupant};
use crate::key::Key;
use crate::runtime::{is_forked, report_aside};
use crate::{OnLost, telemetry};

const SHUTDOWN: End = End::Lost { index: 0, loss: Loss::Shutdown };

impl Hold {
    /// If the body is unfinished, starts the cooldown on its own keys and on those of the holds that
    /// it has pinned. A borrowed key also cools down in the hold that lent it.
    pub fn cut_short(&self) {
        if !self.unfinished.load(Relaxed) || is_forked() {
            return;
        }
        let holds = iter::once(self).chain(self.pinned.iter().map(Arc::as_ref));
        for hold in holds.filter(|hold| !hold.cooldown.is_zero()) {
            let until = hold.clock.now() + hold.cooldown;
            for held in hold.keys.iter().flat_map(HeldKey::and_lent) {
                held.slot.cool_down(held.lease, until);
            }
        }
    }

    /// Ends the hold, and has `give_up` give up each key. If it is pinned, that is put off.
    pub fn leave(&self, reason: ExitReason, give_up: impl FnMut(&HeldKey)) {
        // The keys are the parent's, whose keeper may have held any lock at the fork.
        if is_forked() {
            return;
        }
        let mut state = self.state.lock();
        if self.pins.load(Relaxed) > 0 {
            return state.deferred = Some(reason);
        }
        if std::mem::replace(&mut state.left, true) {
            return;
        }
        // Nested calls must find the hold ended before any key is given up.
        state.end.get_or_insert(End::Left);
        state.waker = None;
        let nested = self.signal(state);
        nested.iter().filter_map(Weak::upgrade).for_each(|nested| nested.cut_short());

        self.keys.iter().for_each(give_up);
        self.pinned.iter().for_each(|outer| outer.unpin(self.form));
    }

    /// Leaves without waiting for the backend.
    pub fn abandon(&self, reason: ExitReason) {
        self.leave(reason, |held| held.slot.abandon(held.lease, reason));
    }

    /// Pins this hold and those around it for a body of `form`, and returns the ones that last.
    pub fn pin_chain(self: &Arc<Self>, form: Form) -> Box<[Arc<Self>]> {
        self.and_outer().filter(|hold| hold.pin(form)).cloned().collect()
    }

    pub fn was_shut_down(&self) -> bool {
        matches!(self.state.lock().end, Some(End::Lost { loss: Loss::Shutdown, .. }))
    }

    /// Whether its own body is dropped when the hold ends.
    fn drops_its_body(&self) -> bool {
        matches!(self.form, Form::Future | Form::FutureToEnd) && self.on_lost == OnLost::Cancel
    }

    fn pin(&self, form: Form) -> bool {
        let state = self.state.lock();
        let lasts = state.end.is_none();
        if lasts {
            self.pins.fetch_add(1, Relaxed);
            self.blocking_pins.fetch_add((form == Form::Blocking).into(), Relaxed);
        }
        lasts
    }

    fn unpin(&self, form: Form) {
        let mut state = self.state.lock();
        self.pins.fetch_sub(1, Relaxed);
        self.blocking_pins.fetch_sub((form == Form::Blocking).into(), Relaxed);
        let deferred = state.deferred.take();
        drop(state);
        if let Some(reason) = deferred {
            self.abandon(reason);
        }
    }
}

impl Occupant for Hold {
    fn waker(self: Arc<Self>) -> Waker {
        self.into()
    }

    fn client(&self) -> u64 {
        self.client
    }

    fn cooldown(&self) -> Duration {
        self.cooldown
    }

    fn has_running_body(&self) -> bool {
        self.unfinished.load(Relaxed) || self.pins.load(Relaxed) > 0
    }

    fn can_be_stopped(&self) -> bool {
        self.drops_its_body() && self.blocking_pins.load(Relaxed) == 0
    }

    fn is_blocking(&self) -> bool {
        self.on_lost == OnLost::Cancel
            && (self.form == Form::Blocking || self.blocking_pins.load(Relaxed) > 0)
    }

    fn renewal_failed(&self, cause: Arc<str>) {
        self.state.lock().renewal_failure = Some(cause);
    }

    fn released(&self, key: &Key, intact: bool) {
        let mut state = self.state.lock();
        state.released += 1;
        if !intact {
            state.gone = self.index_of(key).map(|index| index as u16);
        }
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    fn stop(&self) {
        if self.end_silently(SHUTDOWN).is_ok() {
            let (name, error) = (self.name.clone(), self.lost(0, Loss::Shutdown));
            report_aside(move || telemetry::stopped(&name, &error));
        }
    }

    fn stop_silently(&self) {
        _ = self.end_silently(SHUTDOWN);
    }

    fn evict_if_idle(&self) {
        if self.drops_its_body() && !self.polling.load(Relaxed) {
            let nested = self.state.lock().borrowers.clone();
            nested.iter().filter_map(Weak::upgrade).for_each(|nested| nested.evict_if_idle());
            self.cut_short();
            self.abandon(ExitReason::Stopped);
        }
    }
}
