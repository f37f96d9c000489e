//! What an admitted call holds, and whether it still does.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::fence::Fence;
use super::{Form, Plan};
use crate::backend::{Kind, Name, Resource, Rule};
use crate::hold::queue::{ExitReason, LeaseRef, Loss, Slot, Validity};
use crate::key::Key;
use crate::runtime::{Clock, Moment, SharedMoment, refuse_forked};
use crate::{Error, OnLost, Release, telemetry};

/// One key of a hold.
pub(super) struct HeldKey {
    pub slot: Arc<Slot>,
    pub lease: LeaseRef,
    /// The enclosing hold that has the lease, if this call is nested.
    pub lender: Option<Arc<Hold>>,
}

pub(super) struct Hold {
    /// Sorted. Empty for a limit that let the call in while its backend was down.
    pub keys: SmallVec<[HeldKey; 1]>,
    pub name: Name,
    pub clock: Clock,
    pub start: Moment,
    pub deadline: Moment,
    pub cooldown: Duration,
    pub form: Form,
    pub on_lost: OnLost,
    pub release: Release,
    pub client: u64,
    /// Drawn when a nested call first needs it.
    id: OnceLock<u64>,
    /// `None` if it holds nothing, and only ties its body to the holds around it.
    rule: Option<Rule>,
    outer: Option<Arc<Hold>>,
    /// The enclosing holds, if the body can outlive its caller. They keep their keys until this
    /// one leaves, and it ends if they are lost.
    pub pinned: Box<[Arc<Hold>]>,
    /// The body has started and not returned.
    pub unfinished: AtomicBool,
    /// A poll of the body is in progress.
    pub polling: AtomicBool,
    /// How many holds have this one in their `pinned`. It is written under `state`'s lock.
    pub pins: AtomicU32,
    /// How many of those have a blocking body.
    pub blocking_pins: AtomicU32,
    /// Until then every lease is confirmed, so a poll takes no lock and costs the same for any
    /// number of keys. It is written under `state`'s lock, and never raised after the end.
    safe_until: SharedMoment,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// Counts wake-ups, so that a check cannot overwrite one that came while it looked.
    wakes: u32,
    pub end: Option<End>,
    /// Woken once, when the hold may have ended.
    pub waker: Option<Waker>,
    pub borrowers: Vec<Weak<Hold>>,
    /// How its call left while it was pinned.
    pub deferred: Option<ExitReason>,
    /// Its keys have been given up.
    pub left: bool,
    /// How many of its releases it need no longer wait for.
    pub released: usize,
    /// The index of a key that its release found gone.
    pub gone: Option<u16>,
    /// Why a renewal last failed.
    pub renewal_failure: Option<Arc<str>>,
    pub fence: Fence,
}

#[derive(Clone, Copy)]
pub(super) enum End {
    Expired,
    Lost { index: u16, loss: Loss },
    Left,
}

impl Hold {
    pub fn new(
        plan: &Plan,
        clock: Clock,
        keys: SmallVec<[HeldKey; 1]>,
        outer: Option<Arc<Self>>,
        now: Moment,
    ) -> Arc<Self> {
        Arc::new(Self {
            keys,
            deadline: now + plan.duration,
            cooldown: plan.cooldown,
            on_lost: plan.on_lost,
            release: plan.release,
            rule: Some(plan.terms.rule),
            ..Self::empty(plan.name.clone(), plan.client, plan.form, outer, clock, now)
        })
    }

    /// For a body that takes no key, but can outlive its caller inside `outer`.
    pub fn of_nothing(outer: Arc<Self>, form: Form) -> Arc<Self> {
        let (name, client, clock) = (outer.name.clone(), outer.client, outer.clock);
        let hold = Arc::new(Self::empty(name, client, form, Some(outer), clock, clock.now()));
        hold.pinned.iter().for_each(|outer| outer.add_borrower(&hold));
        hold
    }

    fn empty(
        name: Name,
        client: u64,
        form: Form,
        outer: Option<Arc<Self>>,
        clock: Clock,
        now: Moment,
    ) -> Self {
        Self {
            keys: SmallVec::new(),
            name,
            clock,
            start: now,
            deadline: Moment::NEVER,
            cooldown: Duration::ZERO,
            form,
            on_lost: OnLost::Cancel,
            release: Release::Wait,
            client,
            id: OnceLock::new(),
            rule: None,
            pinned: match &outer {
                Some(outer) if form.outlives_its_caller() => outer.pin_chain(form),
                _ => Box::default(),
            },
            outer,
            unfinished: AtomicBool::new(false),
            polling: AtomicBool::new(false),
            pins: AtomicU32::new(0),
            blocking_pins: AtomicU32::new(0),
            safe_until: SharedMoment::default(),
            state: Mutex::default(),
        }
    }

    /// Turns the leases from reserved to used, if they are all still good.
    pub fn begin(self: &Arc<Self>, now: Moment) -> Result<(), (usize, Loss)> {
        self.pinned.iter().for_each(|outer| outer.add_borrower(self));
        self.review(0, now, |held| {
            if let Some(lender) = &held.lender {
                lender.add_borrower(self);
            }
            held.slot.reserve(held.lease, self.deadline, Some(self.clone()), now)
        })
        .map(drop)
    }

    /// Fails if the hold has ended, and then always will. Otherwise it is confirmed up to the
    /// moment returned, which is not after `now` while a renewal is overdue.
    pub fn check(&self, now: Moment) -> Result<Moment, Error> {
        refuse_forked()?;
        self.confirmed_until(now).map_err(|end| self.error(end))
    }

    /// How long it is from now to the first end that `bound` picks, or to the end of `duration`.
    pub fn time_left(&self, bound: impl Fn(Validity) -> Moment) -> Duration {
        let now = self.clock.now();
        if self.check(now).is_err() {
            return Duration::ZERO;
        }
        let end = |held: &HeldKey| held.slot.validity(held.lease, now).map_or(now, &bound);
        self.keys.iter().map(end).fold(self.deadline, Moment::min).since(now)
    }

    /// Like [`Self::check`], and wakes `waker` when the hold may have ended, or is confirmed again.
    pub fn watch(&self, waker: &Waker, now: Moment) -> Result<Moment, Error> {
        refuse_forked()?;
        let mut state = self.state.lock();
        match &mut state.waker {
            Some(known) => known.clone_from(waker),
            unknown => *unknown = Some(waker.clone()),
        }
        drop(state);
        self.confirmed_until(now).map_err(|end| self.error(end))
    }

    fn confirmed_until(&self, now: Moment) -> Result<Moment, End> {
        let safe_until = self.safe_until.get();
        if now < safe_until {
            return Ok(safe_until);
        }
        let State { end, wakes, .. } = *self.state.lock();
        if let Some(end) = end {
            return Err(end);
        }
        if now >= self.deadline {
            return Err(self.end(End::Expired));
        }
        self.review(wakes, now, |held| held.slot.validity(held.lease, now))
            .map_err(|(index, loss)| self.end(End::Lost { index: index as u16, loss }))
    }

    /// Finds how long every key is confirmed for, or the first that is lost. `wakes` is from before.
    fn review(
        &self,
        wakes: u32,
        now: Moment,
        validity: impl Fn(&HeldKey) -> Result<Validity, Loss>,
    ) -> Result<Moment, (usize, Loss)> {
        let mut safe_until = self.deadline;
        for (index, held) in self.keys.iter().enumerate() {
            let own = validity(held).map_err(|loss| (index, loss))?.confirmed_until;
            let lent = held.lender.as_ref().map_or(Ok(own), |lender| lender.covers_until(now));
            safe_until = safe_until.min(own).min(lent.map_err(|loss| (index, loss))?);
        }
        let mut one_clock = true;
        for outer in self.ends_with() {
            one_clock &= outer.clock == self.clock;
            let its_now = if outer.clock == self.clock { now } else { outer.clock.now() };
            let left = outer.covers_until(its_now).map_err(|loss| (0, loss))?.since(its_now);
            safe_until = safe_until.min(now + left);
        }
        let state = self.state.lock();
        // One clock may be paused while another runs, so what is read from two is good only now.
        if state.wakes == wakes && one_clock {
            self.safe_until.set(safe_until);
        }
        Ok(safe_until)
    }

    /// How long it is confirmed for the calls nested in it.
    fn covers_until(&self, now: Moment) -> Result<Moment, Loss> {
        self.confirmed_until(now).map_err(|end| match end {
            End::Lost { loss, .. } => loss,
            End::Expired | End::Left => Loss::Outlived,
        })
    }

    /// The pinned holds that would have stopped this body if it were still a part of theirs.
    fn ends_with(&self) -> impl Iterator<Item = &Arc<Self>> {
        self.pinned.iter().filter(|it| it.on_lost == OnLost::Cancel)
    }

    /// When the first `duration` on its own clock ends that applies to its body.
    pub fn expires_at(&self) -> Moment {
        let alike = self.ends_with().filter(|outer| outer.clock == self.clock);
        alike.map(|outer| outer.deadline).fold(self.deadline, Moment::min)
    }

    /// Records and logs the first reason for the end, and returns it.
    pub fn end(&self, end: End) -> End {
        if let Err(earlier) = self.end_silently(end) {
            return earlier;
        }
        if !self.holds_nothing() {
            telemetry::stopped(&self.name, &self.error(end));
        }
        end
    }

    /// Records the reason for the end, or fails with an earlier one.
    pub fn end_silently(&self, end: End) -> Result<(), End> {
        let mut state = self.state.lock();
        if let Some(earlier) = state.end {
            return Err(earlier);
        }
        state.end = Some(end);
        self.signal(state);
        Ok(())
    }

    /// Records what the backend said about one of the keys.
    pub fn lose(&self, index: usize) -> Error {
        self.error(self.end(End::Lost { index: index as u16, loss: Loss::Gone }))
    }

    pub fn lost(&self, index: usize, loss: Loss) -> Error {
        let mut chain = std::iter::successors(Some(self), |hold| hold.outer.as_deref());
        let cause = match chain.find_map(|hold| hold.state.lock().renewal_failure.clone()) {
            Some(failure) if loss == Loss::Lapsed => format!("{loss}; the last failure: {failure}"),
            _ => loss.to_string(),
        };
        Error::Lost { key: self.label(index), cause, started: true }
    }

    fn error(&self, end: End) -> Error {
        match end {
            End::Expired => {
                Error::Expired { key: self.label(0), duration: self.deadline.since(self.start) }
            }
            End::Lost { index, loss } => self.lost(index.into(), loss),
            End::Left => self.lost(0, Loss::Outlived),
        }
    }

    /// Has this call and those nested in it look at their holds again. Returns the nested ones.
    pub fn signal(&self, mut state: MutexGuard<'_, State>) -> Vec<Weak<Self>> {
        self.safe_until.set(Moment::LONG_AGO);
        state.wakes = state.wakes.wrapping_add(1);
        let (waker, borrowers) = (state.waker.take(), state.borrowers.clone());
        drop(state);
        waker.into_iter().for_each(Waker::wake);

        for borrower in borrowers.iter().filter_map(Weak::upgrade) {
            borrower.signal(borrower.state.lock());
        }
        borrowers
    }

    fn add_borrower(&self, borrower: &Arc<Self>) {
        let borrowers = &mut self.state.lock().borrowers;
        if borrowers.last().is_some_and(|last| last.as_ptr() == Arc::as_ptr(borrower)) {
            return;
        }
        if borrowers.len() == borrowers.capacity() {
            borrowers.retain(|borrower| borrower.strong_count() > 0);
            borrowers.reserve(borrowers.len());
        }
        borrowers.push(Arc::downgrade(borrower));
    }

    /// Tells it from every other hold. Its address would not, since a cooldown can outlast it.
    pub fn id(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        *self.id.get_or_init(|| NEXT.fetch_add(1, Relaxed))
    }

    /// Whether a nested call on `resource` enters through this hold.
    pub fn lends(&self, client: u64, resource: &Resource, now: Moment) -> bool {
        self.has(client, resource) && self.confirmed_until(now).is_ok()
    }

    /// Whether `resource` is one of its keys, for the calls of `client`.
    pub fn has(&self, client: u64, resource: &Resource) -> bool {
        let alike = match resource.kind {
            Kind::Lock => self.is_lock(),
            _ => !self.is_lock() && self.name == resource.scope,
        };
        alike && self.client == client && self.find(&resource.key).is_some()
    }

    /// Fails if a hold of this chain has ended, and a nested call of `form` cannot do without it.
    ///
    /// A call that `wants` its key would wait for the body that makes the call. One that can
    /// outlive its caller would run on after that caller is stopped, with nothing to pin.
    pub fn refuse_nested(
        self: &Arc<Self>,
        form: Form,
        wants: impl Fn(&Self) -> bool,
    ) -> Result<(), Error> {
        for hold in self.and_outer().filter(|hold| hold.on_lost == OnLost::Cancel) {
            if ((form.outlives_its_caller() && hold.form != Form::Blocking) || wants(hold))
                && let Err(loss) = hold.covers_until(hold.clock.now())
                && !hold.state.lock().left
            {
                let (key, cause) = (hold.label(0), loss.to_string());
                return Err(Error::Lost { key, cause, started: false });
            }
        }
        Ok(())
    }

    pub fn find(&self, key: &Key) -> Option<&HeldKey> {
        Some(&self.keys[self.index_of(key)?])
    }

    pub fn index_of(&self, key: &Key) -> Option<usize> {
        self.keys.binary_search_by(|held| held.slot.resource.key.cmp(key)).ok()
    }

    /// This hold, then those around it.
    pub fn and_outer(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(Some(self), |hold| hold.outer.as_ref())
    }

    /// On the real clock, the alarms of its entries ring at the deadline.
    pub fn needs_a_timer(&self) -> bool {
        self.clock == Clock::Tokio || self.keys.is_empty()
    }

    pub fn holds_nothing(&self) -> bool {
        self.rule.is_none()
    }

    pub fn is_shared(&self) -> bool {
        self.rule == Some(Rule::Shared)
    }

    pub fn is_lock(&self) -> bool {
        matches!(self.rule, Some(Rule::Plain | Rule::Shared))
    }

    pub fn key_names(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().map(|held| &held.slot.resource.key)
    }

    pub fn label(&self, index: usize) -> String {
        match &self.outer {
            Some(outer) if self.holds_nothing() => outer.label(0),
            _ => self.key_names().nth(index).unwrap_or(&Key::whole()).label(&self.name),
        }
    }
}

/// An entry has found one of the leases lost, or confirmed again.
impl Wake for Hold {
    fn wake(self: Arc<Self>) {
        self.signal(self.state.lock());
    }
}
