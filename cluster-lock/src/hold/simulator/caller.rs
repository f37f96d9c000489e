//! One simulated call, led through admission, its body and its release.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use super::script::Call;
use crate::backend::Name;
use crate::hold::{
    Admission, Engine, Engines, Form, HoldGuard, Plan, Releasing, mark_innermost_done,
};
use crate::key::Key;
use crate::runtime::Moment;
use crate::{Error, OnLost, OnUnavailable};

pub struct Caller {
    pub phase: Phase,
    pub woken: Arc<Flag>,
    pub parked: bool,
    /// Its last poll did not reach the body.
    pub paused: bool,
    /// When it entered its phase, or could be polled again after it was parked or frozen.
    pub since: Moment,
    pub history: History,
}

pub enum Phase {
    NotStarted,
    Waiting(Box<Admission>),
    Inside(HoldGuard),
    Releasing(Releasing),
    Done,
}

/// What became of a call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// The number of the step in which it was first polled.
    pub arrived: Option<u64>,
    /// The first and the last poll of its body, each with the number of its step.
    pub entered: Option<(Moment, u64)>,
    pub last_poll: Option<(Moment, u64)>,
    pub was_paused: bool,
    pub body_returned: bool,
    pub ended: Option<Moment>,
    /// The text of its error, or `None` if it was dropped.
    pub outcome: Option<Result<(), String>>,
    /// Its error was `Lost` or `Unavailable`.
    pub backend_failed: bool,
    pub found_done: bool,
}

#[derive(Default)]
pub struct Flag(pub AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Caller {
    pub fn new() -> Self {
        let (woken, since, history) = Default::default();
        Self { phase: Phase::NotStarted, woken, parked: false, paused: false, since, history }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::NotStarted | Phase::Done)
    }

    pub fn start(&mut self, call: &Call, engine: &Arc<Engine>, now: Moment) {
        let key = |key| Key::new(format!("{key:03}")).expect("a number is a key");
        let admission = Admission::new(Plan {
            engines: Engines::One(engine.clone()),
            client: 0,
            form: Form::Future,
            keys: call.keys.clone().map(key).collect(),
            name: Name::default(),
            value: None,
            terms: call.terms,
            timeout: call.timeout,
            duration: call.duration,
            cooldown: call.cooldown,
            on_lost: OnLost::Cancel,
            on_unavailable: OnUnavailable::Refuse,
            release: call.release,
            pauses: true,
        });
        (self.phase, self.since) = (Phase::Waiting(Box::new(admission)), now);
    }

    /// Polls it as a task would.
    pub fn poll(&mut self, call: &Call, now: Moment, step: u64) {
        self.woken.0.store(false, Relaxed);
        self.history.arrived.get_or_insert(step);
        let waker = Waker::from(self.woken.clone());
        let cx = &mut Context::from_waker(&waker);

        if let Phase::Waiting(admission) = &mut self.phase {
            match admission.poll(cx) {
                Poll::Pending => return,
                Poll::Ready(Ok(guard)) => (self.phase, self.since) = (Phase::Inside(guard), now),
                Poll::Ready(Err(error)) => return self.end(Some(Err(error)), now),
            }
        }
        if let Phase::Inside(guard) = &mut self.phase {
            self.paused = true;
            let body = |_: &mut Context<'_>| {
                let (entered, _) = *self.history.entered.get_or_insert((now, step));
                (self.paused, self.history.last_poll) = (false, Some((now, step)));
                self.history.body_returned = now >= entered + call.body;
                if let Some(period) = call.once_per.filter(|_| self.history.body_returned) {
                    mark_innermost_done(period);
                }
                if self.history.body_returned { Poll::Ready(()) } else { Poll::Pending }
            };
            let over = guard.poll_guarded(cx, body).is_ready();
            self.history.was_paused |= self.paused && !over;
            if over && let Phase::Inside(guard) = std::mem::replace(&mut self.phase, Phase::Done) {
                (self.phase, self.since) = (Phase::Releasing(guard.release()), now);
            }
        }
        if let Phase::Releasing(release) = &mut self.phase
            && let Poll::Ready(outcome) = Pin::new(release).poll(cx)
        {
            self.end(Some(outcome), now);
        }
    }

    /// Drops the call, in whatever phase it is.
    pub fn end(&mut self, outcome: Option<Result<(), Error>>, now: Moment) {
        self.phase = Phase::Done;
        self.history.ended = Some(now);
        self.history.backend_failed =
            matches!(outcome, Some(Err(Error::Lost { .. } | Error::Unavailable { .. })));
        self.history.found_done = matches!(outcome, Some(Err(Error::AlreadyDone { .. })));
        // The text of `Busy` has the time of day in it.
        self.history.outcome = outcome.map(|outcome| {
            outcome
                .map_err(|it| if it.is_refusal() { "refused".to_owned() } else { it.to_string() })
        });
    }
}
