//! One call against a rate limit: asking, waiting and giving up.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::coop;

use super::coalescer;
use super::options::Options;
use super::pacer::{EVERYBODY, Waiter};
use super::refunds::Refunds;
use super::refusals::Refusals;
use crate::backend::{Fault, FaultKind, Kind, Rate, Resource, Verdict};
use crate::hold::{Backoff, Engine, Engines};
use crate::key::Key;
use crate::runtime::{Moment, refuse_forked};
use crate::{Error, OnUnavailable, telemetry};

/// The least time that a try is given, even at the end of a wait.
const LAST_TRY: Duration = Duration::from_millis(100);
/// A try that was given less says nothing about the backend by going unanswered.
const FAIR_TRY: Duration = Duration::from_secs(1);

/// What is left of a rate limit after an admitted call, a peek or a refund.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// The units in a full quota: `limit`, or a bucket's `burst`.
    pub limit: u32,
    /// The units that can still be spent now.
    pub remaining: u32,
    /// How long until the quota is full again, if no more is spent.
    pub reset_after: Duration,
    /// False if the call was let through by [`OnUnavailable::Run`], or cost 0. What is left is
    /// then unknown, and the quota is shown as full.
    pub counted: bool,
}

pub(crate) struct Check {
    engines: Engines,
    client: u64,
    resource: Resource,
    rate: Rate,
    timeout: Duration,
    on_unavailable: OnUnavailable,
}

impl Check {
    pub fn new(engines: Engines, client: u64, key: Key, options: &Options) -> Result<Self, Error> {
        refuse_forked()?;
        let scope = options.name.clone();
        Ok(Self {
            rate: options.rate()?,
            engines,
            client,
            resource: Resource { kind: Kind::Rate, scope, key },
            timeout: options.timeout,
            on_unavailable: options.on_unavailable,
        })
    }

    /// The units in a full quota.
    pub fn full_quota(&self) -> u32 {
        self.rate.burst
    }

    /// The outcome, if it takes neither a request nor a wait. Otherwise nothing is spent.
    pub fn at_once(&self) -> Option<Result<Quota, Error>> {
        let engine = self.engines.current();
        if engine.is_closed(self.client) {
            return Some(Err(self.shutting_down(Duration::ZERO)));
        }
        if self.rate.cost == 0 {
            return Some(Ok(self.uncounted()));
        }
        if self.full_quota() == 0 {
            let verdict = Verdict::Refused { retry_after: self.rate.per };
            return Some(self.conclude(Ok(verdict), Duration::ZERO));
        }
        if !self.timeout.is_zero() {
            return None;
        }
        let verdict = engine.backend.spend_now(&self.resource, &self.rate)?;
        Some(self.conclude(Ok(verdict), Duration::ZERO))
    }

    pub async fn complete(&self) -> Result<Quota, Error> {
        // Calls that never have to wait must still let other tasks run.
        coop::consume_budget().await;
        if let Some(outcome) = self.at_once() {
            return outcome;
        }
        let engine = self.engines.current();
        let start = engine.clock.now();
        let unanswered = AtomicBool::new(false);
        let outcome = if let Err(cause) = engine.clock.start() {
            Err(Fault::new(FaultKind::Down, cause))
        } else if self.timeout.is_zero() {
            let deadline = engine.gives_up(start, self.timeout);
            let spend =
                || coalescer::spend(&engine, &self.resource, &self.rate, deadline, &unanswered);
            let refusals = Refusals::of(self.client, &self.resource, self.rate);
            match refusals.repeat_or(start, spend).await {
                Ok(Verdict::Refused { retry_after }) => refusal(retry_after, &unanswered),
                outcome => outcome,
            }
        } else {
            // Boxed, so that one-try calls do not carry its state.
            let wait = Box::pin(async {
                tokio::select! {
                    biased;
                    () = engine.until_closed(self.client) => None,
                    outcome = self.wait(&engine, start, &unanswered) => Some(outcome),
                }
            });
            wait.await.ok_or_else(|| self.shutting_down(engine.clock.now().since(start)))?
        };
        self.conclude(outcome, engine.clock.now().since(start))
    }

    /// Asks whenever the pacer wakes it, until it is admitted or its time is up.
    async fn wait(
        &self,
        engine: &Arc<Engine>,
        start: Moment,
        unanswered: &AtomicBool,
    ) -> Result<Verdict, Fault> {
        let clock = engine.clock;
        let timeout_at = start + self.timeout;
        let mut waiter = Waiter::new(engine, self.resource.clone(), self.rate);
        // `due` is when there may be room. Behind other waiters, it does not ask before its turn.
        let refunds = Refunds::of(&self.resource);
        let mut due = waiter.has_waiters().then(|| refunds.seen().due(start));
        let mut backoff = Backoff::default();
        loop {
            if let Some(due) = due {
                telemetry::waiting(&self.resource.scope, iter::once(&self.resource.key));
                let woken = clock.until(timeout_at, waiter.wait(due)).await;
                let retry_after = due.at().since(clock.now());
                // At the timeout it tries once more, unless its last refusal still stands.
                if woken.is_none() && !retry_after.is_zero() {
                    return refusal(retry_after, unanswered);
                }
            }

            let (asked, seen) = (clock.now(), refunds.seen());
            let gives_up = engine.gives_up(start, self.timeout);
            let deadline = gives_up.max(asked + LAST_TRY);
            let outcome =
                coalescer::spend(engine, &self.resource, &self.rate, deadline, unanswered).await;
            let now = clock.now();
            match outcome {
                Ok(Verdict::Refused { retry_after }) if now < timeout_at => {
                    due = Some(seen.due(now + retry_after))
                }
                Ok(Verdict::Refused { retry_after }) => return refusal(retry_after, unanswered),
                Ok(Verdict::Admitted { remaining, .. }) => {
                    waiter.report(remaining);
                    return outcome;
                }
                // Waiting for the quota left this try too little time. That is no outage, and
                // `Unavailable` would let the call run under `on_unavailable = "run"`.
                Err(fault) if due.is_some() && !fault.is_final() && gives_up < asked + FAIR_TRY => {
                    return Ok(Verdict::Refused { retry_after: Duration::ZERO });
                }
                Err(fault) => {
                    // The waiters behind must each learn of the fault, and apply their own policy.
                    waiter.report(EVERYBODY);
                    let outlasts = fault.kind == FaultKind::Down
                        && self.on_unavailable == OnUnavailable::Refuse;
                    let left = timeout_at.min(gives_up).since(now);
                    if !outlasts || left.is_zero() {
                        return Err(fault);
                    }
                    clock.sleep(left.min(backoff.fail())).await;
                    due = None;
                }
            }
        }
    }

    fn conclude(&self, outcome: Result<Verdict, Fault>, waited: Duration) -> Result<Quota, Error> {
        let (name, key) = (&self.resource.scope, &self.resource.key);
        let outcome = self.quota(outcome).or_else(|error| match (self.on_unavailable, &error) {
            (OnUnavailable::Run, Error::Unavailable { .. }) => {
                telemetry::unguarded(name, &error);
                Ok(self.uncounted())
            }
            _ => Err(error),
        });
        match &outcome {
            Ok(_) => telemetry::admitted(name, iter::once(key), waited),
            Err(error) => telemetry::refused(name, error, waited),
        }
        outcome
    }

    fn shutting_down(&self, waited: Duration) -> Error {
        telemetry::refused(&self.resource.scope, &Error::ShuttingDown, waited);
        Error::ShuttingDown
    }

    fn uncounted(&self) -> Quota {
        let limit = self.full_quota();
        Quota { limit, remaining: limit, reset_after: Duration::ZERO, counted: false }
    }

    fn quota(&self, outcome: Result<Verdict, Fault>) -> Result<Quota, Error> {
        let label = || self.resource.key.label(&self.resource.scope);
        match outcome.map_err(|fault| fault.to_error(&label()))? {
            Verdict::Admitted { remaining, reset_after } => {
                Ok(Quota { limit: self.full_quota(), remaining, reset_after, counted: true })
            }
            Verdict::Refused { retry_after } => {
                Err(Error::RateLimited { key: label(), retry_after })
            }
        }
    }
}

/// The outcome of a call that the backend has refused for the last time.
///
/// A spend is not idempotent. So after a try that went unanswered, the units that the call lacks
/// may be the very ones that it has paid, and the failure is the backend's.
fn refusal(retry_after: Duration, unanswered: &AtomicBool) -> Result<Verdict, Fault> {
    const CAUSE: &str =
        "it did not answer a check that may have counted, and now the quota is spent";
    if unanswered.load(Relaxed) {
        Err(Fault::unknown(CAUSE))
    } else {
        Ok(Verdict::Refused { retry_after })
    }
}
