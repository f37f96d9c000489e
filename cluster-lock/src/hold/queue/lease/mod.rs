//! One ticket's dealings with the backend: wanted, then held, then releasing.
//!
//! A request that goes unanswered is sent again without waiting for the first to fail, and any
//! reply counts from its own send time. That leaves one race: an acquire that arrives after the
//! release. So a release is the last word only if every acquire was answered before it was sent,
//! or if it leaves a tombstone that refuses the token.

mod held;
mod replies;
mod timers;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

pub(super) use held::{Held, User};
pub(in crate::hold) use held::{Loss, Validity};
pub(super) use timers::Timer;

use self::timers::Timers;
use super::limiter::Class;
use super::step::{Effect, Origin, Request, Step};
use super::{CallId, Occupant};
use crate::backend::{Ask, Exit, Renewal, Terms, Ticket};
use crate::hold::Backoff;
use crate::runtime::Moment;

/// An acquire or release that is unanswered for this long is sent again, by the keeper.
pub(super) const RESEND_AFTER: Duration = Duration::from_secs(1);
/// The same for the first try of a background release. It is left to the caller's runtime, which
/// may be blocked or idle from the moment at which the call returns.
const RESEND_BACKGROUND_AFTER: Duration = Duration::from_millis(100);
/// Most bodies that start on a claim are over by then, and need no renewal.
const RENEW_CLAIM_AFTER: Duration = Duration::from_millis(10);
/// After this a caller goes on, and its release is retried in the background.
const CALLER_WAITS: Duration = Duration::from_secs(1);

pub(super) struct Lease {
    pub ticket: Arc<Ticket>,
    pub stage: Stage,
    pub timers: Timers,
    pub credit: Credit,
    backoff: Backoff,
    /// When the latest request of any kind was sent.
    last_sent: Moment,
    acquires: Acquires,
}

/// How a lease stands with the [`Limiter`](super::Limiter).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Credit {
    None,
    /// The lease is dormant: a request is due, and goes as soon as it gets a credit.
    Awaited(Class),
    Taken(Class),
}

/// What the acquires of a ticket may have left at the backend.
#[derive(Default)]
struct Acquires {
    sent: u8,
    unanswered: u8,
    last_sent: Moment,
    /// One failed in a way that could still let it arrive.
    in_doubt: bool,
    /// The backend may have a lease or a place in its queue for this ticket.
    left_a_trace: bool,
    /// One was rejected, perhaps after it had taken the key. That calls for one try at a release.
    rejected: bool,
}

pub(super) enum Stage {
    Wanted(Wanted),
    Held(Held),
    Releasing(Releasing),
}

pub(super) struct Wanted {
    /// This ticket is the process's contender: it keeps a place in the backend's queue.
    pub queue: bool,
    /// A detached release was under way when this ticket was made, and may be all that is in its way.
    pub races_release: bool,
    /// How many background releases must end before a refusal of this ticket is believed. It is
    /// sent right behind them to save a round trip, but requests can overtake each other.
    pub releases_ahead: u32,
    /// When the last of those ended. The refusal of an earlier request is not believed either.
    pub clear_since: Moment,
    /// Its last answer was such a refusal.
    pub doubts_refusal: bool,
    /// The backend has refused it, and is healthy as far as is known.
    pub refused: bool,
    /// Since when its requests may have taken the key without that being of any use.
    pub futile_since: Moment,
}

impl Wanted {
    pub fn new(queue: bool, races_release: bool, releases_ahead: u32) -> Self {
        Self {
            queue,
            races_release,
            releases_ahead,
            clear_since: Moment::LONG_AGO,
            doubts_refusal: false,
            refused: false,
            futile_since: Moment::NEVER,
        }
    }
}

/// Who waits for a release.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::hold) enum AwaitedBy {
    Caller,
    /// It is a *background* release: its call has returned, and later calls are ordered after it.
    NextCall,
    /// It is *detached*: its call was dropped, or never ran.
    Nobody,
}

pub(super) struct Releasing {
    /// The key is to stay taken until then, for `at_least`, `once_per` or a cooldown.
    keep_until: Moment,
    /// It is marked done for that time.
    done: bool,
    /// A backend that cannot keep a released key is not told before this.
    pub not_before: Moment,
    was_held: bool,
    attempts: u8,
    /// The log has been told that it is failing.
    reported: bool,
    /// Nobody waits for this release, and it has not failed yet.
    pub detached: bool,
    pub background: bool,
    /// The call that waits for it, until [`Timer::CallerWait`].
    pub caller: Option<(CallId, Arc<dyn Occupant>)>,
    /// Calls of `flush`, which are woken when it is over.
    pub watchers: Vec<Waker>,
}

impl Lease {
    pub fn wanted(ticket: Arc<Ticket>, wanted: Wanted) -> Self {
        let mut timers = Timers::new();
        timers.set(Timer::Send, Moment::LONG_AGO);
        Self {
            ticket,
            stage: Stage::Wanted(wanted),
            timers,
            credit: Credit::None,
            backoff: Backoff::default(),
            last_sent: Moment::LONG_AGO,
            acquires: Acquires::default(),
        }
    }

    /// When the only acquire so far was sent. A hand-over has no clock of its own, so it is
    /// counted from there, and one that may have crossed a later request is not believed.
    pub fn sole_acquire(&self) -> Option<Moment> {
        (self.acquires.sent == 1).then_some(self.acquires.last_sent)
    }

    pub fn is_dormant(&self) -> bool {
        matches!(self.credit, Credit::Awaited(_))
    }

    pub fn left_a_trace(&self) -> bool {
        self.acquires.left_a_trace
    }

    pub fn needs_release(&self) -> bool {
        self.acquires.left_a_trace || self.acquires.rejected || self.acquires.unanswered > 0
    }

    /// Whether its entry must count it when it decides how many more calls may enter.
    pub fn counts_as_held(&self) -> bool {
        matches!(self.stage, Stage::Held(_)) || self.timers.get(Timer::Cooldown) < Moment::NEVER
    }

    pub fn hold(&mut self, held: Held, sent: Moment, step: &mut Step) {
        let renew_at = sent + held.renew_every();
        self.acquires.left_a_trace = true;
        self.enter(Stage::Held(held), renew_at, step);
    }

    /// An outage before the first renewal costs the holder its lock, so that comes very soon.
    pub fn renew_claim_early(&mut self, now: Moment) {
        if let Stage::Held(held) = &mut self.stage
            && held.valid_for < self.ticket.terms.lease
        {
            held.valid_for = self.ticket.terms.lease;
            self.schedule(Timer::Send, now + RENEW_CLAIM_AFTER);
        }
    }

    /// Begins the release, and tells whether its user will hear how it went.
    pub fn release(
        &mut self,
        keep_until: Moment,
        not_before: Moment,
        by: AwaitedBy,
        step: &mut Step,
    ) -> bool {
        let Terms { mut lease, at_least, .. } = self.ticket.terms;
        let mut caller = None;
        if let Stage::Held(Held { valid_for, user, .. }) = &mut self.stage {
            lease = *valid_for;
            caller = user
                .occupant
                .take_if(|_| by == AwaitedBy::Caller)
                .map(|occupant| (user.call, occupant));
            if user.cooldown_until > step.now {
                self.timers.set(Timer::Cooldown, user.cooldown_until);
            }
        }
        let waits = caller.is_some();
        if waits {
            self.timers.set(Timer::CallerWait, step.now + CALLER_WAITS);
        }
        // An acquire takes the key for all of `at_least`, which a body that never ran must undo.
        let lasts = if keep_until == Moment::LONG_AGO { lease.max(at_least) } else { lease };
        self.timers.set(Timer::GiveUp, step.now.max(not_before) + lasts + RESEND_AFTER);

        let background = by == AwaitedBy::NextCall;
        let releasing = Releasing {
            keep_until,
            done: matches!(&self.stage, Stage::Held(held) if held.user.done_until > step.now),
            not_before,
            was_held: matches!(self.stage, Stage::Held(_)),
            attempts: 0,
            reported: false,
            detached: !waits && !background,
            background,
            caller,
            watchers: Vec::new(),
        };
        self.enter(Stage::Releasing(releasing), step.now, step);
        waits
    }

    fn enter(&mut self, stage: Stage, send_at: Moment, step: &mut Step) {
        self.stop_requests(step);
        self.stage = stage;
        self.backoff = Backoff::default();
        self.schedule(Timer::Send, send_at);
    }

    /// Sets one of [`Timer::REQUESTS`]. A dormant lease has its next request queued already, and
    /// one that is lost sends no more.
    pub fn schedule(&mut self, timer: Timer, moment: Moment) {
        match &self.stage {
            _ if self.is_dormant() => {}
            Stage::Held(held) if held.loss.is_some() => {}
            Stage::Releasing(releasing) => self.timers.set(timer, moment.max(releasing.not_before)),
            _ => self.timers.set(timer, moment),
        }
    }

    /// Calls off the next request, and returns the credit of the last.
    pub fn stop_requests(&mut self, step: &mut Step) {
        for timer in Timer::REQUESTS {
            self.timers.stop(timer);
        }
        if let Credit::Taken(class) = std::mem::replace(&mut self.credit, Credit::None) {
            step.return_credit(class);
        }
    }

    /// Does what is due, and returns when to come back.
    pub fn drive(&mut self, index: usize, step: &mut Step) -> Moment {
        let now = step.now;
        let mut slack = Duration::ZERO;
        match &mut self.stage {
            Stage::Held(held) if held.has_lapsed(now) => {
                held.lose(Loss::Lapsed, step);
                self.stop_requests(step);
            }
            Stage::Held(held) if now >= held.user.until => step.wake(held.user.waker()),
            Stage::Held(held) => slack = held.slack(now),
            Stage::Releasing(releasing) => {
                if self.timers.take_expired(Timer::CallerWait, now)
                    && let Some((_, caller)) = releasing.caller.take()
                {
                    step.push(Effect::Released(caller, true));
                }
            }
            Stage::Wanted(_) => {}
        }
        if self.timers.has_expired(Timer::Resend, now) {
            self.backoff.fail();
            self.request(index, step);
        } else if self.timers.has_expired(Timer::Retry, now)
            || self.timers.has_expired(Timer::Send, now + slack)
        {
            self.request(index, step);
        }
        self.due(now)
    }

    pub fn due(&self, now: Moment) -> Moment {
        match &self.stage {
            Stage::Held(held) => self.timers.next().min(held.due(now)),
            _ => self.timers.next(),
        }
    }

    /// Sends the request that is due, or goes dormant until there is a credit for it.
    fn request(&mut self, index: usize, step: &mut Step) {
        let is_holder = matches!(
            self.stage,
            Stage::Held(_) | Stage::Releasing(Releasing { was_held: true, .. })
        );
        let class = match (is_holder, self.backoff.has_failed()) {
            (true, false) => Class::Holder,
            (true, true) => Class::HolderRetry,
            (false, false) => Class::Waiter,
            (false, true) => Class::WaiterRetry,
        };
        self.stop_requests(step);
        if step.take_credit(class) {
            self.send(index, class, step);
        } else {
            self.credit = Credit::Awaited(class);
            step.push(Effect::Enqueue(class, index));
        }
    }

    /// Sends the request of a dormant lease, with the credit that it has waited for.
    pub fn resume(&mut self, index: usize, class: Class, step: &mut Step) {
        // Retries that have to queue are many. Each keeps its credit through the longest pause if
        // it fails again, which is what bounds their rate.
        if class.is_retry() {
            self.backoff = Backoff::LONGEST;
        }
        self.send(index, class, step);
    }

    fn send(&mut self, index: usize, class: Class, step: &mut Step) {
        let now = step.now;
        let acquires = &mut self.acquires;
        let (request, resend_after) = match &mut self.stage {
            Stage::Wanted(wanted) => {
                let ask = Ask { queue: wanted.queue, first: acquires.sent == 0 };
                acquires.sent = acquires.sent.saturating_add(1);
                acquires.unanswered = acquires.unanswered.saturating_add(1);
                acquires.last_sent = now;
                (Request::Acquire(ask), RESEND_AFTER)
            }
            Stage::Held(held) => {
                let successor = held.user.successor.as_deref().cloned();
                let renewal = Renewal { prolong: held.needs_prolonging(now), successor };
                let terms = Terms { lease: held.valid_for, ..self.ticket.terms };
                (Request::Renew(renewal), terms.retry_every())
            }
            Stage::Releasing(releasing) => {
                let overdue = acquires.unanswered > 0 && now >= acquires.last_sent + RESEND_AFTER;
                let tombstone = acquires.in_doubt || overdue;
                let cooldown = match self.timers.get(Timer::Cooldown) {
                    Moment::NEVER => Duration::ZERO,
                    until => until.since(now),
                };
                let keep = releasing.keep_until.since(now);
                let exit = Exit { keep, cooldown, done: releasing.done, tombstone };
                let may_be_stranded = releasing.background && releasing.attempts == 0;
                releasing.attempts = releasing.attempts.saturating_add(1);
                (
                    Request::Release { exit, last: tombstone || acquires.unanswered == 0 },
                    if may_be_stranded { RESEND_BACKGROUND_AFTER } else { RESEND_AFTER },
                )
            }
        };
        self.credit = Credit::Taken(class);
        self.last_sent = now;
        self.timers.set(Timer::Resend, now + resend_after);
        step.push(Effect::Send(Origin { index, ticket: self.ticket.clone(), sent: now }, request));
    }
}
