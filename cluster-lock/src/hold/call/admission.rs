//! Waiting for every key of a call, one after another.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::task::coop;

use super::hold::{Hold, Place};
use super::{Form, HoldGuard, Plan, chain};
use crate::backend::{Fault, FaultKind, Resource, Rule};
use crate::hold::Engine;
use crate::hold::queue::{CALL_EVERY, CallId, Loss, Obstacle, Parting, Slot, Turn, Visit, Wish};
use crate::key::Key;
use crate::runtime::{Clock, Moment, Timer, refuse_forked};
use crate::{Error, OnUnavailable, telemetry};

/// A call that holds some keys and waits for others must be polled to keep them, like any waiter.
const RESERVE_FOR: Duration = Duration::from_millis(1250);
const RESERVE_EVERY: Duration = Duration::from_millis(400);

/// Time for an answer to a request that was sent just before the deadline. Without it a healthy
/// backend would be reported as unavailable.
const LAST_CHANCE: Duration = Duration::from_millis(250);

pub(crate) struct Admission {
    plan: Plan,
    outer: Option<Arc<Hold>>,
    /// `NEVER` until the first poll.
    start: Moment,
    seated: SmallVec<[Place; 1]>,
    reserve_at: Moment,
    last_chance: Moment,
    waiting: Option<Waiting>,
    timer: Timer,
}

struct Waiting {
    slot: Arc<Slot>,
    call: CallId,
    lender: Option<Arc<Hold>>,
}

impl Admission {
    /// Nothing happens before the first poll, which is where the caller's chain and runtime are.
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            outer: None,
            start: Moment::NEVER,
            seated: SmallVec::new(),
            reserve_at: Moment::NEVER,
            last_chance: Moment::NEVER,
            waiting: None,
            timer: Timer::default(),
        }
    }

    /// It must come before the first poll.
    pub fn set_form(&mut self, form: Form) {
        self.plan.form = form;
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<HoldGuard, Error>> {
        let clock = self.plan.engines.current().clock;
        let now = clock.now();
        refuse_forked()?;
        if self.start == Moment::NEVER {
            self.plan.engines.current().backend.supports(&self.plan.terms)?;
            telemetry::waiting(&self.plan.name, self.plan.keys.iter());
            self.start = now;
            self.outer = self.plan.form.is_body().then(chain::innermost).flatten();
        }
        // Calls that never have to wait must still let other tasks run.
        ready!(coop::poll_proceed(cx)).made_progress();
        let outcome = match self.refuse_if_closed(now).map(|()| self.poll_keys(clock, now, cx)) {
            Ok(Poll::Ready(outcome)) => outcome,
            Ok(Poll::Pending) => match self.refuse_if_closed(now) {
                Ok(()) => return Poll::Pending,
                Err(error) => Err(error),
            },
            Err(error) => Err(error),
        };
        Poll::Ready(outcome.or_else(|error| {
            self.stand_up();
            let now = clock.now();
            if self.plan.on_unavailable == OnUnavailable::Run
                && matches!(error, Error::Unavailable { .. })
            {
                telemetry::unguarded(&self.plan.name, &error);
                return self.begin(clock, now).map_err(|_| error);
            }
            telemetry::refused(&self.plan.name, &error, now.since(self.start));
            Err(error)
        }))
    }

    fn poll_keys(
        &mut self,
        clock: Clock,
        mut now: Moment,
        cx: &mut Context<'_>,
    ) -> Poll<Result<HoldGuard, Error>> {
        let timeout_at = self.start + self.plan.timeout;

        loop {
            if now >= self.reserve_at {
                self.keep_seats(now);
            }
            let gives_up_at = self.plan.engines.current().gives_up(self.start, self.plan.timeout);
            if now >= gives_up_at {
                self.last_chance = self.last_chance.min(now + LAST_CHANCE);
            }
            let Some(key) = self.plan.keys.get(self.seated.len()) else {
                match self.begin(clock, now) {
                    Ok(guard) => return Poll::Ready(Ok(guard)),
                    Err(error)
                        if now >= gives_up_at || !matches!(error, Error::Unavailable { .. }) =>
                    {
                        return Poll::Ready(Err(error));
                    }
                    Err(_) => self.stand_up(),
                }
                now = clock.now();
                continue;
            };

            let hasty = now >= timeout_at || self.plan.on_unavailable == OnUnavailable::Run;
            let gives_up = |fault: Option<&Fault>| match fault.map(|fault| fault.kind) {
                Some(FaultKind::Rejected { .. }) => true,
                Some(FaultKind::Down) if hasty => true,
                Some(_) => now >= gives_up_at,
                None => now >= self.last_chance,
            };
            let visit =
                Visit { waker: cx.waker(), reserve_until: now + RESERVE_FOR, gives_up: &gives_up };
            let (waiting, turn) = match self.waiting.take() {
                Some(waiting) => (waiting, None),
                None => self.join(key, timeout_at, &visit, now)?,
            };
            match turn.unwrap_or_else(|| waiting.slot.poll(waiting.call, &visit, now)) {
                Turn::Seated(seat) => {
                    self.seated.push(Place { slot: waiting.slot, seat, lender: waiting.lender });
                    self.reserve_at = self.reserve_at.min(now + RESERVE_EVERY);
                }
                Turn::Absent => now = clock.now(),
                Turn::Stopped(obstacle) => return Poll::Ready(Err(self.refusal(key, obstacle))),
                Turn::Waiting { new } => {
                    self.waiting = Some(waiting);
                    let deadlines = [timeout_at, gives_up_at, self.last_chance, self.reserve_at];
                    let ahead = deadlines.into_iter().filter(|&deadline| deadline > now);
                    let next = ahead.fold(Moment::NEVER, Moment::min);
                    // Most calls are admitted long before they would need a timer.
                    if new && next > now + CALL_EVERY {
                        return Poll::Pending;
                    }
                    ready!(self.timer.poll_until(clock, next, cx));
                    now = clock.now();
                }
            }
        }
    }

    /// Joins the line for `key`: the process's, or that of the calls nested under its holder.
    fn join(
        &self,
        key: &Key,
        timeout_at: Moment,
        visit: &Visit<'_>,
        now: Moment,
    ) -> Result<(Waiting, Option<Turn>), Error> {
        if self.seated.is_empty() {
            self.refuse_upgrades(now)?;
        }
        let mut wish = Wish { terms: self.plan.terms, name: self.plan.name.clone(), timeout_at };
        let resource = self.plan.resource(key);
        let Some(lender) = self.lender(&resource, now) else {
            let (slot, call, turn) =
                Slot::join(&self.plan.engines.current(), &resource, wish, visit, now);
            return Ok((Waiting { slot, call, lender: None }, turn));
        };

        wish.terms.at_least = Duration::ZERO;
        if let Rule::Permit { .. } = wish.terms.rule {
            wish.terms.rule = Rule::Plain;
        }
        let resource = Resource { scope: lender.id().to_string().into(), ..resource };
        let (slot, call, turn) =
            Slot::join(Engine::nested(lender.clock), &resource, wish, visit, now);
        Ok((Waiting { slot, call, lender: Some(lender.clone()) }, turn))
    }

    /// The innermost hold of the call chain that has `resource`.
    fn lender(&self, resource: &Resource, now: Moment) -> Option<&Arc<Hold>> {
        self.outer.as_ref()?.and_outer().find(|hold| hold.lends(self.plan.client, resource, now))
    }

    /// A plain call would wait for ever for a key that its chain holds shared.
    fn refuse_upgrades(&self, now: Moment) -> Result<(), Error> {
        if self.outer.is_none() || self.plan.terms.rule != Rule::Plain {
            return Ok(());
        }
        let is_shared = |key: &&Key| {
            self.lender(&self.plan.resource(key), now).is_some_and(|it| it.rule() == Rule::Shared)
        };
        let upgrade = self.plan.keys.iter().find(is_shared);
        upgrade.map_or(Ok(()), |key| Err(Error::Deadlock { key: key.to_string() }))
    }

    /// During a shutdown, a body that is finishing may still enter the keys that it holds.
    fn refuse_if_closed(&self, now: Moment) -> Result<(), Error> {
        let is_lent = |key| self.lender(&self.plan.resource(key), now).is_some();
        let closed = self.plan.engines.current().is_closed(self.plan.client);
        if closed && !self.plan.keys.iter().all(is_lent) {
            Err(Error::ShuttingDown)
        } else {
            Ok(())
        }
    }

    /// Starts over if any key was lost while another was waited for.
    fn keep_seats(&mut self, now: Moment) {
        self.reserve_at = now + RESERVE_EVERY;
        let keep =
            |place: &Place| place.slot.reserve(place.seat, now + RESERVE_FOR, None, now).is_ok();
        if !self.seated.iter().all(keep) {
            self.stand_up();
        }
    }

    fn begin(&mut self, clock: Clock, now: Moment) -> Result<HoldGuard, Error> {
        let hold =
            Hold::new(&self.plan, clock, std::mem::take(&mut self.seated), self.outer.clone(), now);
        let begun = hold.begin(now).map_err(|(place, loss)| {
            let key = hold.label(place);
            match loss {
                Loss::Outlived => Error::Lost { key, cause: loss.to_string(), started: false },
                _ => Error::Unavailable {
                    key,
                    cause: format!("the lease ended before the body began: {loss}"),
                },
            }
        });
        if let Err(error) = begun.and_then(|()| self.refuse_if_closed(now)) {
            hold.abandon(Parting::Unused);
            return Err(error);
        }
        telemetry::admitted(&self.plan.name, self.plan.keys.iter(), now.since(self.start));
        Ok(HoldGuard::new(hold, self.plan.pauses))
    }

    fn refusal(&self, key: &Key, obstacle: Obstacle) -> Error {
        let key = key.label(&self.plan.name);
        match (obstacle, self.plan.terms.rule) {
            (Obstacle::Fault(fault), _) => fault.to_error(&key),
            (Obstacle::Taken(_), Rule::Permit { max }) => Error::AtCapacity { key, max },
            (Obstacle::Taken(holder), _) => Error::Busy { key, holder },
        }
    }

    /// Leaves the line and gives back every key taken so far.
    fn stand_up(&mut self) {
        if let Some(waiting) = self.waiting.take() {
            waiting.slot.withdraw(waiting.call);
        }
        for place in self.seated.drain(..) {
            place.slot.abandon(place.seat, Parting::Unused);
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.stand_up();
    }
}
