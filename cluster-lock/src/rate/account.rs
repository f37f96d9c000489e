//! Reading a quota, and giving units back to it.

use super::check::Quota;
use super::options::Options;
use super::refunds::Refunds;
use crate::Error;
use crate::backend::{Backend, Fault, FaultKind, Kind, Rate, Reply, Resource};
use crate::hold::{BACKEND_TIMEOUT, Engines};
use crate::key::Key;
use crate::runtime::refuse_forked;

/// One quota, apart from any call against it.
pub(super) struct Account {
    engines: Engines,
    resource: Resource,
    rate: Rate,
}

impl Account {
    pub fn new(engines: Engines, key: Key, mut options: Options) -> Result<Self, Error> {
        refuse_forked()?;
        // Nothing is spent, so a cost that could never fit is no fault here.
        options.cost = 0;
        let rate = options.rate()?;
        let resource = Resource { kind: Kind::Rate, scope: options.name, key };
        Ok(Self { engines, resource, rate })
    }

    pub async fn peek(&self) -> Result<Quota, Error> {
        self.request(0, Fault::is_final).await.map_err(|fault| self.error(&fault))
    }

    /// It is sent again only if it surely was not carried out.
    pub async fn refund(&self, units: u32) -> Result<Quota, Error> {
        let in_doubt = |fault: &Fault| fault.kind == FaultKind::Unknown;
        let outcome = self.request(units, |fault| fault.is_final() || in_doubt(fault)).await;
        outcome.map_err(|mut fault| {
            if in_doubt(&fault) {
                fault.cause = format!("{}; the refund may have been made", fault.cause).into();
            }
            self.error(&fault)
        })
    }

    /// No quota has more units than this refunds, and a second reset does what one would.
    pub async fn reset(&self) -> Result<(), Error> {
        self.request(u32::MAX, Fault::is_final).await.map(drop).map_err(|fault| self.error(&fault))
    }

    async fn request(&self, units: u32, gives_up: impl Fn(&Fault) -> bool) -> Result<Quota, Fault> {
        let engine = self.engines.current();
        engine.clock.start().map_err(|cause| Fault::new(FaultKind::Down, cause))?;
        let refunds = Refunds::of(&self.resource);
        let send = |backend: &dyn Backend, reply: Reply<_>| {
            // The waiters hear of it from the reply, since the caller may be gone by then.
            let reply = Reply::new(move |outcome| {
                if units > 0 {
                    refunds.note();
                }
                reply.send(outcome);
            });
            backend.refund(&self.resource, &self.rate, units, reply);
        };
        let deadline = engine.clock.now() + BACKEND_TIMEOUT;
        let usage = engine.request_unless(gives_up, deadline, send).await?;
        let limit = self.rate.burst;
        let remaining = limit.saturating_sub(usage.used);
        Ok(Quota { limit, remaining, reset_after: usage.reset_after, counted: true })
    }

    fn error(&self, fault: &Fault) -> Error {
        fault.to_error(&self.resource.key.label(&self.resource.scope))
    }
}
