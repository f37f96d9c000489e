//! Fetching the fencing token of a hold, once, when it is first asked for.

use std::num::NonZeroU64;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::hold::{Hold, Place};
use crate::Error;
use crate::hold::PATIENCE;

impl Hold {
    pub async fn fencing_token(self: &Arc<Self>) -> Result<u64, Error> {
        // A call nested wholly in another shares its token. A higher one would make the store
        // reject what the outer call writes afterwards.
        let mut owner = self;
        while let Some(lender) = owner.sole_lender() {
            owner = lender;
        }
        self.check(self.clock.now())?;
        let known = owner.state.lock().fence;
        let token = match known {
            Some(token) => token,
            None => NonZeroU64::new(owner.fetch().await?).unwrap_or(NonZeroU64::MIN),
        };
        self.check(self.clock.now())?;
        Ok(owner.state.lock().fence.get_or_insert(token).get())
    }

    fn sole_lender(&self) -> Option<&Arc<Self>> {
        let lender = self.places.first()?.lender.as_ref()?;
        let same =
            |place: &Place| place.lender.as_ref().is_some_and(|other| Arc::ptr_eq(other, lender));
        self.places.iter().all(same).then_some(lender)
    }

    async fn fetch(&self) -> Result<u64, Error> {
        let round = |floor| {
            try_join_all((0..self.places.len()).map(move |place| self.fetch_one(place, floor)))
        };
        let token = round(0).await?.into_iter().max().ok_or_else(|| Error::Unavailable {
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
        let mut place = &self.places[index];
        while let Some(lent) =
            place.lender.as_ref().and_then(|lender| lender.place(&place.slot.resource.key))
        {
            place = lent;
        }
        let ticket = place.slot.ticket(place.seat).ok_or_else(|| self.lose(index))?;
        let deadline = self.clock.now() + PATIENCE;
        let answer = place
            .slot
            .engine
            .request(deadline, |backend, reply| backend.fence(ticket.clone(), floor, reply))
            .await;
        answer.map_err(|fault| fault.to_error(&self.label(index)))?.ok_or_else(|| self.lose(index))
    }
}
