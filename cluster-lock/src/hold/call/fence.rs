//! Fetching the fencing token of a hold, when it is first asked for.

use std::iter;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::hold::{HeldKey, Hold};
use crate::Error;
use crate::backend::{Backend, Fault, FaultKind};
use crate::hold::BACKEND_TIMEOUT;

#[derive(Clone, Copy, Default)]
pub(super) struct Fence {
    token: u64,
    /// The highest token of a nested list that had one of these keys. The store may have seen it.
    outranked_by: u64,
}

impl Fence {
    fn current(self) -> Option<u64> {
        (self.token > self.outranked_by).then_some(self.token)
    }
}

impl Hold {
    pub async fn fencing_token(self: &Arc<Self>) -> Result<u64, Error> {
        // A call nested wholly in another shares its token. A higher one would make the store
        // reject what the outer call writes afterwards.
        let mut owner = self;
        while let Some(lender) = owner.sole_lender() {
            owner = lender;
        }
        loop {
            self.check(self.clock.now())?;
            let known = owner.state.lock().fence;
            if let Some(token) = known.current() {
                return Ok(token);
            }
            let token = owner.fetch(known.outranked_by + 1).await?;
            for lender in owner.keys.iter().flat_map(HeldKey::lenders) {
                let fence = &mut lender.state.lock().fence;
                fence.outranked_by = fence.outranked_by.max(token);
            }
            let fence = &mut owner.state.lock().fence;
            fence.token = fence.current().unwrap_or(token);
        }
    }

    fn sole_lender(&self) -> Option<&Arc<Self>> {
        let lender = self.keys.first()?.lender.as_ref()?;
        let same =
            |held: &HeldKey| held.lender.as_ref().is_some_and(|other| Arc::ptr_eq(other, lender));
        self.keys.iter().all(same).then_some(lender)
    }

    async fn fetch(&self, floor: u64) -> Result<u64, Error> {
        let round = |floor| {
            try_join_all((0..self.keys.len()).map(move |index| self.fetch_one(index, floor)))
        };
        let token = round(floor).await?.into_iter().max().ok_or_else(|| Error::Unavailable {
            key: self.label(0),
            cause: "the call was let in without a permit, so it has no fencing token".to_owned(),
        })?;
        // Keys may have separate counters. Later holders of each must get more than this token.
        if self.keys.len() > 1 {
            round(token).await?;
        }
        Ok(token)
    }

    async fn fetch_one(&self, index: usize, floor: u64) -> Result<u64, Error> {
        let held = self.keys[index].outermost();
        let ticket = held.slot.ticket(held.lease).ok_or_else(|| self.lose(index))?;
        // An outage shorter than half the lease costs the holder nothing.
        let deadline = self.clock.now() + BACKEND_TIMEOUT.max(ticket.terms.lease / 2);
        let gives_up = |fault: &Fault| {
            matches!(fault.kind, FaultKind::Rejected { .. })
                || self.check(self.clock.now()).is_err()
        };
        let fence = |backend: &dyn Backend, reply| backend.fence(ticket.clone(), floor, reply);
        match held.slot.engine.request_unless(gives_up, deadline, fence).await {
            Ok(token) => token.ok_or_else(|| self.lose(index)),
            Err(fault) => {
                self.check(self.clock.now())?;
                Err(fault.to_error(&self.label(index)))
            }
        }
    }
}

impl HeldKey {
    /// This key, then those that it is borrowed from. The last has the lease.
    pub fn and_lent(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |held| held.lender.as_ref()?.find(&held.slot.resource.key))
    }

    fn lenders(&self) -> impl Iterator<Item = &Arc<Hold>> {
        self.and_lent().filter_map(|held| held.lender.as_ref())
    }
}
