//! An entry behind a mutex, wired to its backend and its alarm.

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::alarm::Alarm;
use super::entry::{Entry, ExitReason, LeaseRef, PendingRelease, PollContext, PollOutcome};
use super::limiter::Class;
use super::step::{Effect, Origin, Request, Setback, Step};
use super::{AwaitedBy, CallId, Loss, Occupant, Validity, WaitRequest};
use crate::backend::{Capabilities, Notice, Reply, Resource, Ticket, Token};
use crate::hold::Engine;
use crate::runtime::{Clock, Moment, defer, is_forked, on_keeper, report_aside};
use crate::{Error, telemetry};

pub(in crate::hold) struct Slot {
    pub engine: Arc<Engine>,
    pub resource: Resource,
    pub(super) hash: u64,
    state: Mutex<State>,
}

struct State {
    entry: Entry,
    alarm: Alarm,
    /// `Some` while a thread is sending. Others leave their effects here, so that the backend gets
    /// them in order, and one that replies at once does not recurse.
    outbox: Option<Vec<Effect>>,
    /// The slot has left the table, or is about to. New calls must look again.
    retired: bool,
}

impl Slot {
    fn new(engine: &Arc<Engine>, resource: &Resource, hash: u64) -> Arc<Self> {
        let Capabilities { confirmation_window, cannot_keep, .. } = engine.capabilities;
        let entry = Entry::new(confirmation_window, cannot_keep.is_none());
        let state = State { entry, alarm: Alarm::default(), outbox: None, retired: false };
        let (engine, resource) = (engine.clone(), resource.clone());
        Arc::new(Self { engine, resource, hash, state: Mutex::new(state) })
    }

    /// Puts a call in the queue for `resource`. With a `cx` it is polled too, unless a backend that
    /// answers at once has yet to be asked.
    pub fn join(
        engine: &Arc<Engine>,
        resource: &Resource,
        request: WaitRequest,
        cx: Option<&PollContext<'_>>,
        now: Moment,
    ) -> (Arc<Self>, CallId, Option<PollOutcome>) {
        loop {
            let slot = engine.table.find_or_insert(resource, |it| Self::new(engine, resource, it));
            let mut state = slot.state.lock();
            if state.retired {
                drop(state);
                engine.table.remove(&slot);
                continue;
            }
            let mut step = Step::new(now, &engine.limiter);
            let call = state.entry.join(request, now);
            slot.follow_up(&mut state, &mut step);
            let outcome = cx
                .filter(|_| !engine.capabilities.is_local || !step.sends)
                .map(|cx| slot.poll_locked(&mut state, call, cx, &mut step));
            slot.conclude(state, &mut step);
            return (slot, call, outcome);
        }
    }

    pub fn poll(self: &Arc<Self>, call: CallId, cx: &PollContext<'_>, now: Moment) -> PollOutcome {
        let (mut state, mut step) = (self.state.lock(), Step::new(now, &self.engine.limiter));
        let outcome = self.poll_locked(&mut state, call, cx, &mut step);
        self.conclude(state, &mut step);
        outcome
    }

    fn poll_locked(
        &self,
        state: &mut State,
        call: CallId,
        cx: &PollContext<'_>,
        step: &mut Step,
    ) -> PollOutcome {
        let outcome = state.entry.poll(call, cx, step);
        let waits = matches!(outcome, PollOutcome::Pending { .. });
        if waits {
            state.alarm.attend(self.engine.clock);
        }
        // A call that goes on waiting has changed nothing.
        if !waits || step.now >= state.entry.due {
            self.follow_up(state, step);
        }
        step.on_keeper = matches!(outcome, PollOutcome::GaveUp(_));
        outcome
    }

    pub fn withdraw(self: &Arc<Self>, call: CallId) {
        self.update_on_keeper(|entry, step| entry.withdraw(call, step));
    }

    /// See [`Entry::reserve`].
    pub fn reserve(
        self: &Arc<Self>,
        lease: LeaseRef,
        until: Moment,
        occupant: Option<Arc<dyn Occupant>>,
        now: Moment,
    ) -> Result<Validity, Loss> {
        let mut state = self.state.lock();
        let validity = state.entry.reserve(lease, until, occupant, now);
        self.set_alarm(&mut state);
        validity
    }

    pub fn validity(&self, lease: LeaseRef, now: Moment) -> Result<Validity, Loss> {
        self.state.lock().entry.validity(lease, now)
    }

    pub fn ticket(&self, lease: LeaseRef) -> Option<Arc<Ticket>> {
        self.state.lock().entry.ticket(lease)
    }

    /// See [`Entry::cool_down`].
    pub fn cool_down(&self, lease: LeaseRef, until: Moment) {
        self.state.lock().entry.cool_down(lease, until);
    }

    /// See [`Entry::mark_done`].
    pub fn mark_done(&self, lease: LeaseRef, period: Duration) {
        let until = self.engine.clock.now() + period;
        self.state.lock().entry.mark_done(lease, until);
    }

    pub fn is_done(&self, lease: LeaseRef) -> bool {
        let now = self.engine.clock.now();
        self.state.lock().entry.is_done(lease, now)
    }

    /// Gives up a lease, and tells whether [`Occupant::released`] will follow.
    /// A destructor must have the release sent `on_keeper`.
    pub fn leave(
        self: &Arc<Self>,
        lease: LeaseRef,
        reason: ExitReason,
        by: AwaitedBy,
        on_keeper: bool,
        now: Moment,
    ) -> bool {
        self.apply(now, |state, step| {
            step.on_keeper = on_keeper;
            state.entry.leave(lease, reason, by, step)
        })
    }

    /// Gives up a lease for a call that cannot wait.
    pub fn abandon(self: &Arc<Self>, lease: LeaseRef, reason: ExitReason) {
        self.update_on_keeper(|entry, step| {
            _ = entry.leave(lease, reason, AwaitedBy::Nobody, step)
        });
    }

    /// See [`Entry::detach_release`].
    pub fn detach_release(self: &Arc<Self>, lease: LeaseRef) {
        self.update_on_keeper(|entry, step| entry.detach_release(lease, step));
    }

    pub fn releases(&self) -> Vec<PendingRelease> {
        self.state.lock().entry.releases()
    }

    pub fn poll_released(&self, release: &PendingRelease, waker: &Waker) -> Poll<()> {
        self.state.lock().entry.poll_released(release, waker)
    }

    pub fn wake_waiters(self: &Arc<Self>) {
        self.update_on_keeper(Entry::wake_waiters);
    }

    /// The calls that are inside, of one client or of all.
    pub fn occupants(&self, client: Option<u64>) -> Vec<Arc<dyn Occupant>> {
        let state = self.state.lock();
        let occupants = state.entry.occupants();
        occupants.filter(|it| client.is_none_or(|client| it.client() == client)).cloned().collect()
    }

    /// See [`Entry::exit`].
    pub fn exit(self: &Arc<Self>) {
        self.update_on_keeper(Entry::exit);
    }

    pub fn notify(self: &Arc<Self>, token: Token, notice: Notice) {
        self.update(|state, step| state.entry.handle_notice(token, notice, step));
    }

    /// See [`Entry::resume`].
    pub(super) fn resume(self: &Arc<Self>, index: usize, class: Class) {
        self.update(|state, step| {
            // The credit may come from a runtime that is about to go idle. A waiter can bear a
            // resend then, and a backlog of waiters must not load the keeper.
            step.on_keeper = matches!(class, Class::Holder | Class::HolderRetry);
            state.entry.resume(index, class, step);
        });
    }

    /// For changes after which the caller's runtime may never run again, as in a destructor.
    fn update_on_keeper(self: &Arc<Self>, change: impl FnOnce(&mut Entry, &mut Step)) {
        // The leases are the parent's, whose keeper may have held the lock at the fork.
        if is_forked() {
            return;
        }
        self.update(|state, step| {
            step.on_keeper = true;
            change(&mut state.entry, step);
        });
    }

    fn update(self: &Arc<Self>, change: impl FnOnce(&mut State, &mut Step)) {
        self.apply(self.engine.clock.now(), change);
    }

    fn apply<T>(
        self: &Arc<Self>,
        now: Moment,
        change: impl FnOnce(&mut State, &mut Step) -> T,
    ) -> T {
        let (mut state, mut step) = (self.state.lock(), Step::new(now, &self.engine.limiter));
        let result = change(&mut state, &mut step);
        self.follow_up(&mut state, &mut step);
        self.conclude(state, &mut step);
        result
    }

    fn follow_up(&self, state: &mut State, step: &mut Step) {
        let new_ticket = |request: &WaitRequest| Ticket {
            resource: self.resource.clone(),
            token: Token::new(),
            terms: request.terms,
            name: request.name.clone(),
        };
        state.entry.follow_up(new_ticket, step);
    }

    /// Every change ends here: set the alarm, unlock, and carry out the effects.
    fn conclude(self: &Arc<Self>, mut state: MutexGuard<'_, State>, step: &mut Step) {
        let idle = state.entry.is_idle();
        if idle {
            state.retired = true;
            state.alarm = Alarm::default();
        } else {
            self.set_alarm(&mut state);
        }
        let route = self.route(&mut state, step);
        drop(state);
        if idle {
            self.engine.table.remove(self);
        }

        match route {
            Route::Here => self.carry_out(step.effects.drain(..)),
            Route::HereWithOutbox => {
                self.carry_out(step.effects.drain(..));
                while let Some(effects) = self.take_outbox() {
                    self.carry_out(effects);
                }
            }
            Route::Keeper => {
                let (slot, effects) = (self.clone(), std::mem::take(&mut step.effects));
                defer(move || slot.carry_out(effects));
            }
            Route::Done => {}
        }
    }

    fn route(&self, state: &mut State, step: &mut Step) -> Route {
        match &mut state.outbox {
            _ if step.effects.is_empty() => Route::Done,
            _ if !step.sends => Route::Here,
            // The keeper's connection is not ordered with the caller's, so it needs no outbox.
            _ if step.on_keeper && self.engine.clock == Clock::Real => Route::Keeper,
            Some(outbox) => {
                outbox.extend(step.effects.drain(..));
                Route::Done
            }
            None => {
                state.outbox = Some(Vec::new());
                Route::HereWithOutbox
            }
        }
    }

    /// What others have left in the outbox. If that is nothing, this thread's turn to send is over.
    fn take_outbox(&self) -> Option<Vec<Effect>> {
        let mut state = self.state.lock();
        state.outbox.take_if(|effects| effects.is_empty());
        state.outbox.as_mut().map(std::mem::take)
    }

    fn carry_out(self: &Arc<Self>, effects: impl IntoIterator<Item = Effect>) {
        let limiter = &self.engine.limiter;
        for effect in effects {
            match effect {
                Effect::Wake(waker) => waker.wake(),
                Effect::Released(caller, intact) => caller.released(&self.resource.key, intact),
                Effect::RenewalFailed(occupant, cause) => occupant.renewal_failed(cause),
                Effect::Send(origin, request) => self.send(origin, request),
                Effect::Enqueue(class, index) => {
                    limiter.enqueue(class, Arc::downgrade(self), index)
                }
                Effect::Dispatch(class) => limiter.dispatch(class),
                Effect::Report(setback, ticket, cause) => report_aside(move || {
                    let (name, key) =
                        (crate::Holder::split_value(&ticket.name).0, &ticket.resource.key);
                    match setback {
                        Setback::Retrying => telemetry::release_delayed(name, key, &cause),
                        Setback::GaveUp => telemetry::release_failed(name, key, &cause),
                        Setback::Lost => {
                            let (key, cause) = (key.label(name), cause.to_string());
                            telemetry::stopped(name, &Error::Lost { key, cause, started: true });
                        }
                    }
                }),
            }
        }
    }

    fn send(self: &Arc<Self>, origin: Origin, request: Request) {
        let (slot, ticket) = (self.clone(), origin.ticket.clone());
        match request {
            Request::Acquire(ask) => {
                let reply = Reply::new(move |outcome| {
                    // A backend that only answers other requests has not shown that it admits.
                    slot.engine.note(&outcome);
                    slot.update(|state, step| state.entry.handle_acquire(origin, outcome, step));
                });
                self.engine.send(|backend| backend.acquire(ticket, ask, reply));
            }
            Request::Renew(renewal) => {
                let reply = Reply::new(move |outcome| {
                    slot.update(|state, step| state.entry.handle_renewal(origin, outcome, step));
                });
                let engine = self.engine.clone();
                let renew = move || engine.backend.renew(ticket, renewal, reply);
                // Any caller may find it due, and that caller's runtime may be blocked.
                if self.engine.capabilities.is_local { renew() } else { on_keeper(renew) }
            }
            Request::Release { exit, last } => {
                let reply = Reply::new(move |outcome| {
                    slot.update(|it, step| it.entry.handle_release(origin, last, outcome, step));
                });
                self.engine.send(|backend| backend.release(ticket, exit, reply));
            }
        }
    }

    #[inline]
    fn set_alarm(self: &Arc<Self>, state: &mut State) {
        if state.alarm.is_later_than(state.entry.due) {
            state.alarm.set(self.engine.clock, state.entry.due, || self.clone().into());
        }
    }

    /// Panics unless the entry is consistent and its alarm is set in time. Adds up, by class, the
    /// credits that its leases have taken and await.
    #[cfg(test)]
    pub fn check(&self, now: Moment, credits: &mut [(usize, usize); 4]) {
        let state = self.state.lock();
        assert!(!state.entry.is_idle(), "an idle entry is still in the table");
        assert!(!state.alarm.is_later_than(state.entry.due), "the alarm is late");
        state.entry.check(now, credits);
    }
}

/// Who carries out the effects of a step.
enum Route {
    Here,
    /// This thread, and then those that others have left in the outbox meanwhile.
    HereWithOutbox,
    Keeper,
    /// There are none, or they have been left to the thread that is sending.
    Done,
}

/// The alarm rings.
impl Wake for Slot {
    fn wake(self: Arc<Self>) {
        self.update(|state, _| state.alarm.rang());
    }
}
