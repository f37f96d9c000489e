//! Matches the calls that wait for one key with leases from the backend.
//!
//! Leases are asked for on behalf of the line, not of a call, and go to whoever is first when they
//! arrive. So the process keeps its place at the backend while calls come and go. Only one ticket
//! ever queues there, however many calls wait.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use slab::Slab;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::lease::{Held, Lease, Loss, Stage, User, Wanted};
use super::line::{CallId, Line, Wish};
use super::step::{Origin, Step};
use crate::backend::{Answer, Fault, FaultKind, Notice, Resource, Rule, Ticket, Token};
use crate::runtime::Moment;
use crate::{Holder, telemetry};

/// How long a lease may pass from call to call in this process before others get their turn.
const TURN: Duration = Duration::from_millis(2);
/// The most tickets that ask at once for one key.
const WIDEST_WINDOW: u16 = 256;
/// How long a call with one try waits for the release of a dropped call that was in its way.
const STRAY_RELEASE: Duration = Duration::from_millis(100);
/// Renewals due this soon are sent early, so that many holders of one key share a wake-up.
const RENEWAL_SLACK: Duration = Duration::from_millis(5);

/// A call's use of a lease.
#[derive(Clone, Copy)]
pub(in crate::hold) struct Seat {
    lease: usize,
    call: CallId,
}

/// What a waiter finds when it is polled.
pub(in crate::hold) enum Turn {
    Seated(Seat),
    Waiting,
    /// It was not polled for a while, and has lost its place.
    Absent,
    /// It has given up, and left the line.
    Stopped(Obstacle),
}

pub(in crate::hold) enum Obstacle {
    Taken(Option<Box<Holder>>),
    Fault(Fault),
}

/// How a call gives up its seat.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::hold) enum Parting {
    /// The body never started.
    Unused,
    /// The body ran to its end.
    Returned,
    /// The body was cut short, so what it sent elsewhere may still be under way.
    Stopped,
}

pub(super) struct Entry {
    leases: Slab<Lease>,
    /// Present while any call waits.
    waiting: Option<Box<Waiting>>,
    last_call: CallId,
    held: u32,
    held_plain: bool,
    strays: u32,
    /// Nothing needs attention before this.
    pub due: Moment,
}

struct Waiting {
    line: Line,
    /// The leases that are being asked for. They all have the same terms.
    wanted: SmallVec<[usize; 2]>,
    /// How many may be asked for at once. It grows with each grant and closes at a refusal.
    window: u16,
    /// The key was found taken after every call up to this one had arrived.
    refused_through: CallId,
    /// The last call to have arrived when the oldest ticket in `wanted` was made.
    asked_through: CallId,
    holder: Option<Box<Holder>>,
    fault: Option<Fault>,
}

impl Default for Entry {
    fn default() -> Self {
        Self {
            leases: Slab::with_capacity(1),
            waiting: None,
            last_call: CallId::default(),
            held: 0,
            held_plain: false,
            strays: 0,
            due: Moment::NEVER,
        }
    }
}

/// What calls do.
impl Entry {
    pub fn join(&mut self, wish: Wish, now: Moment) -> CallId {
        self.last_call = self.last_call.next();
        let waiting = self.waiting.get_or_insert_with(|| {
            Box::new(Waiting {
                line: Line::new(now),
                wanted: SmallVec::new(),
                window: WIDEST_WINDOW,
                refused_through: CallId::default(),
                asked_through: CallId::default(),
                holder: None,
                fault: None,
            })
        });
        waiting.line.join(self.last_call, wish);
        self.last_call
    }

    /// `gives_up` says whether the call has had enough of a failing backend. A seat is the call's
    /// until `reserve_until`.
    pub fn poll(
        &mut self,
        call: CallId,
        waker: &Waker,
        reserve_until: Moment,
        gives_up: impl FnOnce(Option<&Fault>) -> bool,
        now: Moment,
    ) -> Turn {
        let Some(waiting) = self.waiting.as_deref_mut() else {
            return Turn::Absent;
        };
        let Some(waiter) = waiting.line.answer(call) else {
            return Turn::Absent;
        };
        if let Some(lease) = waiter.offer {
            waiting.line.remove(call);
            let seat = Seat { lease, call };
            return self
                .reserve(seat, reserve_until, None, now)
                .map_or(Turn::Absent, |_| Turn::Seated(seat));
        }

        let overdue = now >= waiter.wish.timeout_at;
        let obstacle = if self.is_taken_for(call) {
            overdue.then(|| Obstacle::Taken(self.holder(now)))
        } else {
            let fault = self
                .waiting
                .as_ref()
                .and_then(|waiting| waiting.fault.as_ref());
            gives_up(fault).then(|| Obstacle::Fault(fault.cloned().unwrap_or_else(Fault::silence)))
        };
        if let Some(waiting) = &mut self.waiting {
            match obstacle {
                Some(_) => drop(waiting.line.remove(call)),
                None => waiting.line.keep_waiting(call, waker, now),
            }
        }
        obstacle.map_or(Turn::Waiting, Turn::Stopped)
    }

    /// Takes a dropped call out of the line.
    pub fn withdraw(&mut self, call: CallId, step: &mut Step) {
        if let Some(lease) = self
            .waiting
            .as_mut()
            .and_then(|waiting| waiting.line.remove(call)?.offer)
        {
            self.vacate(Seat { lease, call }, Parting::Unused, false, step);
        }
    }

    /// Keeps the seat for its call until `until`, and returns how long its lease is valid for now.
    /// A `watcher` means that the body starts.
    pub fn reserve(
        &mut self,
        seat: Seat,
        until: Moment,
        watcher: Option<Waker>,
        now: Moment,
    ) -> Result<Moment, Loss> {
        let held = self.held_by(seat).ok_or(Loss::Lapsed)?;
        held.user.until = until;
        held.user.watcher = watcher;
        let (valid_until, evict_at) = (held.valid_until(now), held.evict_at());
        self.due = self.due.min(evict_at);
        valid_until
    }

    pub fn valid_until(&mut self, seat: Seat, now: Moment) -> Result<Moment, Loss> {
        self.held_by(seat).ok_or(Loss::Lapsed)?.valid_until(now)
    }

    pub fn ticket(&mut self, seat: Seat) -> Option<Arc<Ticket>> {
        self.held_by(seat)?;
        Some(self.leases[seat.lease].ticket.clone())
    }

    /// Hands the lease to the next call, or releases it. A caller that `waits` can hear how that went.
    pub fn vacate(
        &mut self,
        seat: Seat,
        parting: Parting,
        waits: bool,
        step: &mut Step,
    ) -> Option<oneshot::Receiver<bool>> {
        let held = self.held_by(seat)?;
        let (since, valid) = (held.since, held.valid_until(step.now).is_ok());
        let terms = self.leases[seat.lease].ticket.terms;

        let may_pass = match parting {
            Parting::Unused => true,
            Parting::Returned => terms.rule == Rule::Plain,
            Parting::Stopped => false,
        };
        if may_pass
            && valid
            && terms.at_least.is_zero()
            && step.now < since + TURN
            && let Some(user) = self.next_user(seat.lease)
        {
            self.held_by(seat)?.user = user;
            self.offer(seat.lease, step);
            return None;
        }

        self.held -= 1;
        self.held_plain = false;
        let keep_until = if parting == Parting::Unused {
            Moment::LONG_AGO
        } else {
            since + terms.at_least
        };
        let (watcher, outcome) = waits.then(oneshot::channel).unzip();
        self.release(seat.lease, keep_until, watcher, step);
        outcome
    }

    /// Sends an unanswered release again, because its caller and perhaps its runtime are going.
    pub fn hurry(&mut self, seat: Seat, step: &mut Step) {
        if let Some(Lease {
            stage: Stage::Leaving(leaving),
            send_at,
            ..
        }) = self.leases.get_mut(seat.lease)
        {
            self.strays += u32::from(!std::mem::replace(&mut leaving.stray, true));
            *send_at = step.now;
            self.drive(seat.lease, step);
        }
    }

    pub fn releases(&mut self) -> Vec<oneshot::Receiver<bool>> {
        let watch = |(_, lease): (_, &mut Lease)| {
            let Stage::Leaving(leaving) = &mut lease.stage else {
                return None;
            };
            let (sender, receiver) = oneshot::channel();
            leaving.watchers.push(sender);
            Some(receiver)
        };
        self.leases.iter_mut().filter_map(watch).collect()
    }
}

/// What the backend says.
impl Entry {
    pub fn asked(&mut self, origin: Origin, outcome: Result<Answer, Fault>, step: &mut Step) {
        let Origin { index, sent, .. } = origin;
        let Some(lease) = self.lease_of(&origin) else {
            if outcome.is_ok() {
                let index = self.leases.insert(Lease::revenant(origin.ticket));
                self.release(index, Moment::LONG_AGO, None, step);
            }
            return;
        };
        lease.asked(sent, &outcome, step.now);
        if let (Stage::Wanted(_), Some(waiting)) = (&self.leases[index].stage, &mut self.waiting) {
            waiting.line.call_overdue(step);
            match outcome {
                Ok(Answer::Granted { valid_for }) => self.granted(index, sent, valid_for, step),
                Ok(Answer::Refused { holder, .. }) => self.refused(index, holder, step),
                Err(fault) => {
                    let news = waiting
                        .fault
                        .as_ref()
                        .is_none_or(|known| known.kind != fault.kind);
                    if fault.is_final() && (news || fault.kind != FaultKind::Down) {
                        waiting.line.call_all(step);
                    }
                    waiting.fault = Some(fault);
                }
            }
        }
        self.drive(index, step);
    }

    pub fn renewed(
        &mut self,
        origin: Origin,
        outcome: Result<Option<Duration>, Fault>,
        step: &mut Step,
    ) {
        if let Some(lease) = self.lease_of(&origin) {
            lease.renewed(origin.sent, outcome, step);
            self.drive(origin.index, step);
        }
    }

    pub fn released(
        &mut self,
        origin: Origin,
        last: bool,
        outcome: Result<bool, Fault>,
        step: &mut Step,
    ) {
        let Some(lease) = self.lease_of(&origin) else {
            return;
        };
        let finished = lease.released(last, &outcome, step.now);
        if let Stage::Leaving(leaving) = &mut lease.stage
            && std::mem::take(&mut leaving.stray)
        {
            self.strays -= 1;
            self.retry_after_strays(step);
        }
        match (finished, outcome) {
            (Some(intact), Ok(_)) => self.forget(origin.index, intact),
            (Some(_), Err(fault)) => self.abandon(origin.index, &fault),
            (None, _) => self.drive(origin.index, step),
        }
    }

    pub fn notify(&mut self, token: Token, notice: Notice, step: &mut Step) {
        let wanted = self
            .waiting
            .iter()
            .flat_map(|waiting| waiting.wanted.iter().copied());
        let mut candidates = wanted.chain(self.leases.iter().map(|(index, _)| index));
        let Some(index) = candidates.find(|&index| self.leases[index].ticket.token == token) else {
            return;
        };
        drop(candidates);

        let lease = &mut self.leases[index];
        match (&lease.stage, notice, lease.sole_ask()) {
            (Stage::Wanted(_), Notice::Granted, Some(sent)) => {
                let valid_for = lease.ticket.terms.lease;
                lease.send_at = step.now;
                self.granted(index, sent, valid_for, step);
            }
            (Stage::Wanted(_), ..) | (Stage::Held(_), Notice::Changed, _) => {
                lease.send_at = step.now
            }
            _ => {}
        }
        self.drive(index, step);
    }

    fn granted(&mut self, index: usize, sent: Moment, valid_for: Duration, step: &mut Step) {
        let rule = self.leases[index].ticket.terms.rule;
        // The backend may have lost a key that a call in this process still uses.
        let user = self.next_user(index).filter(|_| self.room_for(rule) > 0);
        let Some(waiting) = &mut self.waiting else {
            return;
        };
        let Some(user) = user else {
            return self.discard(index, step);
        };
        let Some(held) = Held::new(sent, valid_for, step.now, user) else {
            waiting.fault = Some(Fault::unknown(
                "its replies take most of the lease; set a longer `lease`",
            ));
            return;
        };
        waiting.wanted.retain(|wanted| *wanted != index);
        waiting.window = WIDEST_WINDOW.min(waiting.window + 1);
        waiting.fault = None;
        self.leases[index].hold(held, sent);
        self.held += 1;
        self.held_plain = rule == Rule::Plain;
        self.offer(index, step);
    }

    fn refused(&mut self, index: usize, holder: Option<Box<Holder>>, step: &mut Step) {
        let lease = &mut self.leases[index];
        let (Stage::Wanted(wanted), Some(waiting)) = (&mut lease.stage, &mut self.waiting) else {
            return;
        };
        waiting.fault = None;
        waiting.holder = holder;
        waiting.window = 1;
        if wanted.queue {
            waiting.refused_through = self.last_call;
        } else if std::mem::take(&mut wanted.races_stray) {
            lease.send_at = step.now
                + if self.strays > 0 {
                    STRAY_RELEASE
                } else {
                    Duration::ZERO
                };
        } else {
            waiting.refused_through = waiting.refused_through.max(waiting.asked_through);
            self.discard(index, step);
        }
    }

    fn retry_after_strays(&mut self, step: &mut Step) {
        let wanted = self
            .waiting
            .as_ref()
            .filter(|_| self.strays == 0)
            .map(|waiting| waiting.wanted.clone());
        for index in wanted.into_iter().flatten() {
            let lease = &mut self.leases[index];
            if let Stage::Wanted(Wanted {
                queue: false,
                refused: true,
                ..
            }) = lease.stage
            {
                lease.send_at = step.now;
                self.drive(index, step);
            }
        }
    }
}

/// What follows from every change, and from the passing of time.
impl Entry {
    pub fn is_idle(&self) -> bool {
        self.waiting.is_none() && self.leases.is_empty()
    }

    pub fn catch_up(&mut self, step: &mut Step) {
        if step.now < self.due {
            return;
        }
        self.due = Moment::NEVER;
        let indexes: SmallVec<[usize; 4]> = self.leases.iter().map(|(index, _)| index).collect();
        for index in indexes {
            let lease = &mut self.leases[index];
            let (unanswered, given_up) =
                (lease.is_unanswered(step.now), lease.has_given_up(step.now));
            match &mut lease.stage {
                Stage::Held(held) if step.now >= held.evict_at() => {
                    let parting = if held.user.watcher.is_some() {
                        Parting::Stopped
                    } else {
                        Parting::Unused
                    };
                    step.wakers.extend(held.user.watcher.clone());
                    let seat = Seat {
                        lease: index,
                        call: held.user.call,
                    };
                    self.vacate(seat, parting, false, step);
                }
                Stage::Wanted(wanted) if unanswered => {
                    wanted.refused = false;
                    self.waiting
                        .iter_mut()
                        .for_each(|waiting| drop(waiting.fault.get_or_insert_with(Fault::silence)));
                }
                Stage::Leaving(_) if given_up => self.abandon(index, &Fault::silence()),
                _ => {}
            }
            if let Some(lease) = self.leases.get_mut(index) {
                self.due = self
                    .due
                    .min(lease.drive(index, step.now + RENEWAL_SLACK, step));
            }
        }
    }

    /// Brings the tickets that are asked for in line with the calls that wait.
    pub fn settle(&mut self, resource: &Resource, step: &mut Step) {
        while let Some((call, absent)) = self
            .waiting
            .as_mut()
            .and_then(|waiting| waiting.line.pop_absent(step))
        {
            if let Some(lease) = absent.offer {
                self.vacate(Seat { lease, call }, Parting::Unused, false, step);
            }
        }
        let Some(waiting) = &self.waiting else { return };

        let first = waiting.line.unserved().next();
        let terms = first.map(|(_, wish)| wish.terms);
        let room = terms.map_or(0, |terms| self.room_for(terms.rule));
        let asked = waiting
            .wanted
            .first()
            .map(|&index| self.leases[index].ticket.terms);
        // A call past its timeout that has had its refusal is about to leave.
        let leaving = first.is_some_and(|(call, wish)| {
            step.now >= wish.timeout_at && call <= waiting.refused_through
        });

        if asked.is_some() && (room == 0 || asked != terms) {
            for index in waiting.wanted.clone() {
                self.discard(index, step);
            }
        }
        if room > 0 && !leaving {
            self.ask(resource, room, step);
        }

        let Some(waiting) = &mut self.waiting else {
            return;
        };
        if room == 0 && terms.is_some() {
            waiting.refused_through = self.last_call;
            waiting.fault = None;
            waiting.line.call_overdue(step);
        }
        self.due = self.due.min(waiting.line.due());
        if waiting.line.is_empty() {
            self.waiting = None;
        }
    }

    /// Makes a ticket for each of the first waiters that could enter together.
    fn ask(&mut self, resource: &Resource, room: u32, step: &mut Step) {
        let Some(Waiting {
            line,
            wanted,
            window,
            asked_through,
            ..
        }) = self.waiting.as_deref_mut()
        else {
            return;
        };
        let width = room.min(u32::from(*window)) as usize;
        let Some((_, first)) = line.unserved().next().filter(|_| wanted.len() < width) else {
            return;
        };
        if wanted.is_empty() {
            *asked_through = self.last_call;
        }

        let is_contender = |&index: &usize| {
            matches!(
                self.leases[index].stage,
                Stage::Wanted(Wanted { queue: true, .. })
            )
        };
        let mut queue = step.now < first.timeout_at && !wanted.iter().any(is_contender);
        let alike = line
            .unserved()
            .take(width)
            .take_while(|(_, wish)| wish.terms == first.terms);
        for (_, wish) in alike.skip(wanted.len()) {
            let ticket = Ticket {
                resource: resource.clone(),
                token: Token::new(),
                terms: wish.terms,
                name: wish.name.clone(),
            };
            let races_stray = self.strays > 0 && step.now >= wish.timeout_at;
            let stage = Wanted {
                queue: std::mem::take(&mut queue),
                races_stray,
                refused: false,
            };
            let index = self.leases.insert(Lease::wanted(Arc::new(ticket), stage));
            wanted.push(index);
            self.due = self
                .due
                .min(self.leases[index].drive(index, step.now, step));
        }
    }

    /// How many more calls with this rule could enter, if no other process held the key.
    fn room_for(&self, rule: Rule) -> u32 {
        match rule {
            Rule::Plain => u32::from(self.held == 0),
            Rule::Shared if self.held_plain => 0,
            Rule::Shared => u32::MAX,
            Rule::Permit { max } => max.saturating_sub(self.held),
        }
    }

    fn is_taken_for(&self, call: CallId) -> bool {
        let queued = |&index: &usize| {
            matches!(
                self.leases[index].stage,
                Stage::Wanted(Wanted {
                    queue: true,
                    refused: true,
                    ..
                })
            )
        };
        self.waiting.as_ref().is_some_and(|waiting| {
            waiting.fault.is_none()
                && (call <= waiting.refused_through || waiting.wanted.iter().any(queued))
        })
    }

    fn holder(&self, now: Moment) -> Option<Box<Holder>> {
        let here = self.leases.iter().find_map(|(_, lease)| {
            let Stage::Held(held) = &lease.stage else {
                return None;
            };
            let name = held.user.successor.as_ref().unwrap_or(&lease.ticket.name);
            Some(Holder::here(name, SystemTime::now().checked_sub(now.since(held.since))?).into())
        });
        here.or_else(|| self.waiting.as_ref()?.holder.clone())
    }

    /// The first waiter without an offer, if it can use this lease.
    fn next_user(&self, index: usize) -> Option<User> {
        let ticket = &self.leases[index].ticket;
        let (call, wish) = self.waiting.as_ref()?.line.unserved().next()?;
        (wish.terms == ticket.terms).then(|| User {
            call,
            successor: (wish.name != ticket.name).then(|| wish.name.clone()),
            until: Moment::NEVER,
            watcher: None,
        })
    }

    fn offer(&mut self, index: usize, step: &mut Step) {
        if let Some(waiting) = &mut self.waiting {
            waiting.line.offer(index, step);
        }
    }

    /// Stops asking with this ticket.
    fn discard(&mut self, index: usize, step: &mut Step) {
        if let Some(waiting) = &mut self.waiting {
            waiting.wanted.retain(|wanted| *wanted != index);
        }
        if self.leases[index].needs_release() {
            self.release(index, Moment::LONG_AGO, None, step);
        } else {
            self.leases.remove(index);
        }
    }

    fn release(
        &mut self,
        index: usize,
        keep_until: Moment,
        watcher: Option<oneshot::Sender<bool>>,
        step: &mut Step,
    ) {
        self.strays += u32::from(watcher.is_none());
        self.leases[index].leave(keep_until, watcher, step.now);
        self.drive(index, step);
    }

    fn abandon(&mut self, index: usize, fault: &Fault) {
        telemetry::release_failed(&self.leases[index].ticket, fault);
        self.forget(index, true);
    }

    fn forget(&mut self, index: usize, intact: bool) {
        if let Stage::Leaving(leaving) = self.leases.remove(index).stage {
            self.strays -= u32::from(leaving.stray);
            leaving
                .watchers
                .into_iter()
                .for_each(|watcher| _ = watcher.send(intact));
        }
    }

    fn drive(&mut self, index: usize, step: &mut Step) {
        if let Some(lease) = self.leases.get_mut(index) {
            self.due = self.due.min(lease.drive(index, step.now, step));
        }
    }

    fn lease_of(&mut self, origin: &Origin) -> Option<&mut Lease> {
        self.leases
            .get_mut(origin.index)
            .filter(|lease| Arc::ptr_eq(&lease.ticket, &origin.ticket))
    }

    fn held_by(&mut self, seat: Seat) -> Option<&mut Held> {
        match &mut self.leases.get_mut(seat.lease)?.stage {
            Stage::Held(held) if held.user.call == seat.call => Some(held),
            _ => None,
        }
    }
}
