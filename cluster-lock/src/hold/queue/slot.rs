//! An entry behind a mutex, wired to its backend and its alarm.

use std::sync::Arc;
use std::task::Wake;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::Occupant;
use super::alarm::Alarm;
use super::entry::{Entry, Parting, Seat, Turn, Visit};
use super::lease::{Loss, Validity};
use super::line::Wish;
use super::roll::CallId;
use super::step::{Effect, Origin, Request, Step};
use crate::backend::{Notice, Reply, Resource, Ticket, Token};
use crate::hold::Engine;
use crate::runtime::{Clock, Moment, keeper, on_keeper};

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
    /// Puts a call in the line for `resource`. It is polled too, unless a backend that answers at
    /// once has yet to be asked.
    pub fn join(
        engine: &Arc<Engine>,
        resource: &Resource,
        wish: Wish,
        visit: &Visit<'_>,
        now: Moment,
    ) -> (Arc<Self>, CallId, Option<Turn>) {
        loop {
            let slot = engine.table.find_or_insert(resource, |hash| {
                Arc::new(Self {
                    engine: engine.clone(),
                    resource: resource.clone(),
                    hash,
                    state: Mutex::new(State {
                        entry: Entry::new(
                            engine.backend.confirmation_window(),
                            engine.backend.can_keep(),
                        ),
                        alarm: Alarm::default(),
                        outbox: None,
                        retired: false,
                    }),
                })
            });
            let mut state = slot.state.lock();
            if state.retired {
                drop(state);
                engine.table.remove(&slot);
                continue;
            }
            let mut step = Step::new(now);
            let call = state.entry.join(wish, now);
            state.entry.follow_up(resource, &mut step);
            let turn = (!engine.answers_at_once || !step.sends)
                .then(|| slot.visit(&mut state, call, visit, &mut step));
            slot.conclude(state, &mut step);
            return (slot, call, turn);
        }
    }

    pub fn poll(self: &Arc<Self>, call: CallId, visit: &Visit<'_>, now: Moment) -> Turn {
        let (mut state, mut step) = (self.state.lock(), Step::new(now));
        let turn = self.visit(&mut state, call, visit, &mut step);
        self.conclude(state, &mut step);
        turn
    }

    fn visit(&self, state: &mut State, call: CallId, visit: &Visit<'_>, step: &mut Step) -> Turn {
        let turn = state.entry.poll(call, visit, step);
        let waits = matches!(turn, Turn::Waiting { .. });
        if waits {
            state.alarm.attend(self.engine.clock);
        }
        // A call that goes on waiting has changed nothing.
        if !waits || step.now >= state.entry.due {
            state.entry.follow_up(&self.resource, step);
        }
        step.in_background = matches!(turn, Turn::Stopped(_));
        turn
    }

    pub fn withdraw(self: &Arc<Self>, call: CallId) {
        self.in_background(|entry, step| entry.withdraw(call, step));
    }

    /// See [`Entry::reserve`].
    pub fn reserve(
        self: &Arc<Self>,
        seat: Seat,
        until: Moment,
        occupant: Option<Arc<dyn Occupant>>,
        now: Moment,
    ) -> Result<Validity, Loss> {
        let mut state = self.state.lock();
        let validity = state.entry.reserve(seat, until, occupant, now);
        self.set_alarm(&mut state, now);
        validity
    }

    pub fn validity(&self, seat: Seat, now: Moment) -> Result<Validity, Loss> {
        self.state.lock().entry.validity(seat, now)
    }

    pub fn ticket(&self, seat: Seat) -> Option<Arc<Ticket>> {
        self.state.lock().entry.ticket(seat)
    }

    /// See [`Entry::cool_down`].
    pub fn cool_down(&self, seat: Seat, until: Moment) {
        self.state.lock().entry.cool_down(seat, until);
    }

    /// Gives up a seat. If that takes a release, the receiver tells whether the lease was intact.
    /// A destructor must have it sent `in_background`.
    pub fn vacate(
        self: &Arc<Self>,
        seat: Seat,
        parting: Parting,
        in_background: bool,
        now: Moment,
    ) -> Option<oneshot::Receiver<bool>> {
        self.apply(self.state.lock(), now, |state, step| {
            step.in_background = in_background;
            state.entry.vacate(seat, parting, true, step)
        })
    }

    /// Gives up a seat for a call that cannot wait.
    pub fn abandon(self: &Arc<Self>, seat: Seat, parting: Parting) {
        self.in_background(|entry, step| drop(entry.vacate(seat, parting, false, step)));
    }

    /// See [`Entry::hurry`].
    pub fn hurry(self: &Arc<Self>, seat: Seat) {
        self.in_background(|entry, step| entry.hurry(seat, step));
    }

    pub fn releases(&self) -> Vec<oneshot::Receiver<bool>> {
        self.state.lock().entry.releases()
    }

    pub fn wake_waiters(self: &Arc<Self>) {
        self.in_background(Entry::wake_waiters);
    }

    /// The calls that are inside, of one client or of all.
    pub fn occupants(&self, client: Option<u64>) -> Vec<Arc<dyn Occupant>> {
        let state = self.state.lock();
        let occupants = state.entry.occupants();
        occupants.filter(|it| client.is_none_or(|client| it.client() == client)).cloned().collect()
    }

    /// See [`Entry::exit`].
    pub fn exit(self: &Arc<Self>) {
        self.in_background(Entry::exit);
    }

    pub fn notify(self: &Arc<Self>, token: Token, notice: Notice) {
        self.update(|state, step| state.entry.notify(token, notice, step));
    }

    /// For changes after which the caller's runtime may never run again.
    fn in_background(self: &Arc<Self>, change: impl FnOnce(&mut Entry, &mut Step)) {
        self.update(|state, step| {
            step.in_background = true;
            change(&mut state.entry, step);
        });
    }

    fn update(self: &Arc<Self>, change: impl FnOnce(&mut State, &mut Step)) {
        let now = self.engine.clock.now();
        self.apply(self.state.lock(), now, change);
    }

    fn apply<T>(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State>,
        now: Moment,
        change: impl FnOnce(&mut State, &mut Step) -> T,
    ) -> T {
        let mut step = Step::new(now);
        let result = change(&mut state, &mut step);
        state.entry.follow_up(&self.resource, &mut step);
        self.conclude(state, &mut step);
        result
    }

    /// Every change ends here: set the alarm, then wake and send outside the lock.
    fn conclude(self: &Arc<Self>, mut state: MutexGuard<'_, State>, step: &mut Step) {
        // A destructor may run where no runtime can be entered, as setting a timer needs: inside
        // `tokio::spawn`, or as its thread ends. So it leaves that to the keeper too.
        let by_keeper = step.in_background && self.engine.clock == Clock::Real;
        let idle = state.entry.is_idle();
        if idle {
            state.retired = true;
            state.alarm = Alarm::default();
        } else if !by_keeper {
            self.set_alarm(&mut state, step.now);
        }
        let alarm_is_late = !idle && state.alarm.is_later_than(state.entry.due);
        // The keeper's connection is not ordered with the caller's, so its requests need no outbox.
        let mut sends = step.sends && !by_keeper;
        match &mut state.outbox {
            _ if !sends => {}
            Some(outbox) => {
                outbox.extend(step.effects.drain(..));
                sends = false;
            }
            None => state.outbox = Some(Vec::new()),
        }
        drop(state);

        if idle {
            self.engine.table.remove(self);
        }
        if by_keeper && (alarm_is_late || step.sends) {
            let (slot, effects) = (self.clone(), std::mem::take(&mut step.effects));
            keeper().spawn(async move {
                effects.into_iter().for_each(|effect| slot.carry_out(effect));
                slot.update(|_, _| ());
            });
        } else if !step.effects.is_empty() {
            step.effects.drain(..).for_each(|effect| self.carry_out(effect));
            while sends && let Some(effects) = self.take_outbox() {
                effects.into_iter().for_each(|effect| self.carry_out(effect));
            }
        }
    }

    fn take_outbox(&self) -> Option<Vec<Effect>> {
        let mut state = self.state.lock();
        let effects = state.outbox.take().filter(|effects| !effects.is_empty())?;
        state.outbox = Some(Vec::new());
        Some(effects)
    }

    fn carry_out(self: &Arc<Self>, effect: Effect) {
        match effect {
            Effect::Wake(waker) => waker.wake(),
            Effect::Tell(watcher, intact) => _ = watcher.send(intact),
            Effect::Send(origin, request) => self.send(origin, request),
        }
    }

    fn send(self: &Arc<Self>, origin: Origin, request: Request) {
        let (slot, ticket) = (self.clone(), origin.ticket.clone());
        match request {
            Request::Acquire(ask) => {
                let reply = Reply::new(move |outcome| {
                    // A backend that only answers other requests has not shown that it admits.
                    slot.engine.note(&outcome);
                    slot.update(|state, step| state.entry.asked(origin, outcome, step));
                });
                self.engine.send(|backend| backend.acquire(ticket, ask, reply));
            }
            Request::Renew(renewal) => {
                let reply = Reply::new(move |outcome| {
                    slot.update(|state, step| state.entry.renewed(origin, outcome, step));
                });
                let engine = self.engine.clone();
                let renew = move || engine.backend.renew(ticket, renewal, reply);
                // Any caller may find it due, and that caller's runtime may be blocked.
                if self.engine.answers_at_once { renew() } else { on_keeper(renew) }
            }
            Request::Release { exit, last } => {
                let reply = Reply::new(move |outcome| {
                    slot.update(|state, step| state.entry.released(origin, last, outcome, step));
                });
                self.engine.send(|backend| backend.release(ticket, exit, reply));
            }
        }
    }

    #[inline]
    fn set_alarm(self: &Arc<Self>, state: &mut State, now: Moment) {
        if state.alarm.is_later_than(state.entry.due) {
            state.alarm.set(self.engine.clock, state.entry.due, now, || self.clone().into());
        }
    }
}

/// The alarm rings.
impl Wake for Slot {
    fn wake(self: Arc<Self>) {
        let clock = self.engine.clock;
        let ring = move || self.update(|state, _| state.alarm.rang());
        match clock {
            // A timer that is already due rings while the entry is locked.
            Clock::Real => drop(keeper().spawn(async move { ring() })),
            Clock::Tokio => ring(),
        }
    }
}
