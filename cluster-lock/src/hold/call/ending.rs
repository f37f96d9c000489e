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
use crate::OnLost;
use crate::hold::queue::{ExitReason, Loss, Occupant};
use crate::key::Key;
use crate::runtime::is_forked;

impl Hold {
    /// If the body is unfinished, starts the cooldown of every key that it ran under: its own, at
    /// the holds that lent them too, and those that it has pinned.
    pub fn cut_short(&self) {
        if !self.unfinished.load(Relaxed) || is_forked() {
            return;
        }
        self.unfinished.store(false, Relaxed);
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
        if state.pins > 0 {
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

    fn pin(&self, form: Form) -> bool {
        let mut state = self.state.lock();
        let lasts = state.end.is_none();
        if lasts {
            state.pins += 1;
            self.blocking_pins.fetch_add((form == Form::Blocking).into(), Relaxed);
        }
        lasts
    }

    fn unpin(&self, form: Form) {
        self.blocking_pins.fetch_sub((form == Form::Blocking).into(), Relaxed);
        let mut state = self.state.lock();
        state.pins -= 1;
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
        if self.unfinished.load(Relaxed) { self.cooldown } else { Duration::ZERO }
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
        self.end(End::Lost { index: 0, loss: Loss::Shutdown });
    }

    fn evict_if_idle(&self) {
        if matches!(self.form, Form::Future | Form::FutureToEnd) && !self.polling.load(Relaxed) {
            let nested = self.state.lock().borrowers.clone();
            nested.iter().filter_map(Weak::upgrade).for_each(|nested| nested.evict_if_idle());
            self.cut_short();
            self.abandon(ExitReason::Stopped);
        }
    }
}
