//! Why a call is not admitted.

use std::time::SystemTime;

use super::Admission;
use crate::backend::Rule;
use crate::hold::queue::Obstacle;
use crate::key::Key;
use crate::runtime::Moment;
use crate::{Error, Holder};

impl Admission {
    /// Fails if no wait could get it the next key.
    pub(super) fn refuse_if_impossible(&self, now: Moment) -> Result<(), Error> {
        if let Rule::Permit { max: max @ 0 } = self.plan.terms.rule {
            return Err(Error::AtCapacity { key: self.next_key().label(&self.plan.name), max });
        }
        if self.held.is_empty() { self.refuse_upgrades(now) } else { Ok(()) }
    }

    /// A plain call would wait for ever for a key that its chain holds shared.
    fn refuse_upgrades(&self, now: Moment) -> Result<(), Error> {
        if self.outer.is_none() || self.plan.terms.rule != Rule::Plain {
            return Ok(());
        }
        let is_shared = |key: &&Key| {
            self.lender(&self.plan.resource(key), now).is_some_and(|it| it.is_shared())
        };
        let upgrade = self.plan.keys.iter().find(is_shared);
        upgrade.map_or(Ok(()), |key| Err(Error::Deadlock { key: key.to_string() }))
    }

    /// Fails once the client is shut down, or an enclosing hold that the call needs has ended.
    /// During a shutdown, a body that is finishing may still enter the keys that it holds.
    pub(super) fn refuse_if_too_late(&self, now: Moment) -> Result<(), Error> {
        let is_lent = |key| self.lender(&self.plan.resource(key), now).is_some();
        let closed = self.plan.engines.current().is_closed(self.plan.client);
        if closed && !self.plan.keys.iter().all(is_lent) {
            return Err(Error::ShuttingDown);
        }
        let Self { plan, outer: Some(outer), .. } = self else { return Ok(()) };
        outer.refuse_nested(plan.form, |hold| {
            plan.keys.iter().any(|key| hold.has(plan.client, &plan.resource(key)))
        })
    }

    /// Fails with the call's error, unless it has another way in.
    pub(super) fn handle_obstacle(&mut self, obstacle: Obstacle, now: Moment) -> Result<(), Error> {
        let key = self.next_key().label(&self.plan.name);
        Err(match (obstacle, self.plan.terms.rule) {
            (Obstacle::Fault(fault), _) => fault.to_error(&key),
            (Obstacle::Done, _) => Error::AlreadyDone { key },
            (_, Rule::Permit { max }) => {
                if self.lender(&self.plan.resource(self.next_key()), now).is_some() {
                    // A call beside it is using the enclosing permit, so it tries for one more.
                    self.borrows = false;
                    return Ok(());
                }
                Error::AtCapacity { key, max }
            }
            (Obstacle::Taken(holder), _) => Error::Busy { key, holder },
            (Obstacle::TakenHere(name, held_for), _) => {
                let since = SystemTime::now().checked_sub(held_for);
                Error::Busy { key, holder: since.map(|since| Holder::here(&name, since).into()) }
            }
        })
    }
}
