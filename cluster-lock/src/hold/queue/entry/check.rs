//! What must be true of an entry between any two changes.

use super::Entry;
use crate::backend::Rule;
use crate::hold::queue::lease::{Credit, Stage, Timer};
use crate::runtime::Moment;

impl Entry {
    /// Works out afresh all that the entry keeps count of, and panics if that differs. Adds up, by
    /// class, the credits that its leases have taken and await.
    pub fn check(&self, now: Moment, credits: &mut [(usize, usize); 4]) {
        let wanted = self.waiting.as_ref().map_or(&[][..], |waiting| &waiting.wanted);
        let (mut held, mut plain, mut detached, mut asking, mut contenders) = (0, 0, 0, 0, 0);
        let mut background = 0;
        for (index, lease) in &self.leases {
            if lease.counts_as_held() {
                held += 1;
                plain += u32::from(lease.ticket.terms.rule == Rule::Plain);
            }
            match lease.credit {
                Credit::None => {}
                Credit::Taken(class) => credits[class as usize].0 += 1,
                Credit::Awaited(class) => credits[class as usize].1 += 1,
            }
            let will_send = Timer::REQUESTS.iter().any(|&it| lease.timers.get(it) < Moment::NEVER);
            assert!(!(will_send && lease.is_dormant()), "a dormant lease has a request timer");
            assert!(self.due <= lease.due(now), "a lease's timer is late");
            match &lease.stage {
                Stage::Wanted(stage) => {
                    assert!(wanted.contains(&index), "a ticket asks on behalf of nobody");
                    assert!(stage.releases_ahead <= self.background, "a ticket awaits no release");
                    asking += 1;
                    contenders += u32::from(stage.queue);
                }
                Stage::Held(_) => {}
                Stage::Releasing(releasing) => {
                    assert!(will_send || lease.is_dormant(), "a release will never be sent again");
                    detached += u32::from(releasing.detached);
                    background += u32::from(releasing.background);
                }
            }
        }
        assert_eq!(self.held, held, "the count of held leases is wrong");
        assert_eq!(self.held_plain, plain > 0, "the mark of a plain lease is wrong");
        assert!(plain == 0 || held == 1, "a plain lease is held beside another");
        assert_eq!(self.detached, detached, "the count of detached releases is wrong");
        assert_eq!(self.background, background, "the count of background releases is wrong");
        assert_eq!(wanted.len(), asking, "the list of wanted tickets is wrong");
        assert!(contenders <= 1, "two tickets queue at the backend");
        assert!(self.due <= self.probe_due(), "the probe is late");

        for (call, offer, served) in self.waiting.iter().flat_map(|waiting| waiting.queue.offers())
        {
            assert_eq!(offer.is_some(), served, "offers are out of order");
            // A lease that lapses is taken from its waiter, whose offer is then void.
            if let Some(Stage::Held(held)) = offer.and_then(|it| Some(&self.leases.get(it)?.stage))
            {
                assert!(held.user.call >= call, "a lease is offered to two calls");
            }
        }
    }
}
