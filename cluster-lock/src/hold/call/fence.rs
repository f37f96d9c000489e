//! Fetching the fencing token of a hold, when it is first asked for.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::hold::{Hold, Place};
use crate::Error;
use crate::backend::FaultKind;
use crate::hold::BACKEND_TIMEOUT;

/// How often a backend that is down is asked again.
const RETRY_EVERY: Duration = Duration::from_millis(100);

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
            for lender in owner.places.iter().flat_map(Place::lenders) {
                let fence = &mut lender.state.lock().fence;
                fence.outranked_by = fence.outranked_by.max(token);
            }
            let fence = &mut owner.state.lock().fence;
            fence.token = fence.current().unwrap_or(token);
        }
    }

    fn sole_lender(&self) -> Option<&Arc<Self>> {
        let lender = self.places.first()?.lender.as_ref()?;
        let same =
            |place: &Place| place.lender.as_ref().is_some_and(|other| Arc::ptr_eq(other, lender));
        self.places.iter().all(same).then_some(lender)
    }

    async fn fetch(&self, floor: u64) -> Result<u64, Error> {
        let round = |floor| {
            try_join_all((0..self.places.len()).map(move |place| self.fetch_one(place, floor)))
        };
        let token = round(floor).await?.into_iter().max().ok_or_else(|| Error::Unavailable {
            key: self.label(0),
            cause: "the call was let in without a permit, so it has no fencing token".to_owned(),
        })?;
        // Keys may have separate counters. Later holders of each must get more than this token.
        if self.places.len() > 1 {
            round(token).await?;
        }
        Ok(token)
    }

    async fn fetch_one(&self, index: usize, floor: u64) -> Result<u64, Error> {
        let place = self.places[index].and_lent().last().unwrap_or(&self.places[index]);
        let ticket = place.slot.ticket(place.seat).ok_or_else(|| self.lose(index))?;
        // An outage shorter than half the lease costs the holder nothing.
        let gives_up = self.clock.now() + BACKEND_TIMEOUT.max(ticket.terms.lease / 2);
        loop {
            let deadline = gives_up.min(self.clock.now() + BACKEND_TIMEOUT);
            let answer = place
                .slot
                .engine
                .request(deadline, |backend, reply| backend.fence(ticket.clone(), floor, reply));
            let fault = match answer.await {
                Ok(token) => return token.ok_or_else(|| self.lose(index)),
                Err(fault) => fault,
            };
            let now = self.clock.now();
            self.check(now)?;
            if now >= gives_up || matches!(fault.kind, FaultKind::Rejected { .. }) {
                return Err(fault.to_error(&self.label(index)));
            }
            self.clock.sleep(RETRY_EVERY).await;
        }
    }
}

impl Place {
    /// This place, then those that it is borrowed from. The last has the lease.
    pub fn and_lent(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |place| place.lender.as_ref()?.place(&place.slot.resource.key))
    }

    fn lenders(&self) -> impl Iterator<Item = &Arc<Hold>> {
        self.and_lent().filter_map(|place| place.lender.as_ref())
    }
}
