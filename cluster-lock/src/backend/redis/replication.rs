//! Who besides the primary must vouch for a write.
//!
//! A deposed primary cannot tell that it is, and would confirm leases for ever. So its word needs
//! backing. Under Sentinel or Cluster that is either a recent poll in which a majority named it,
//! and the confirmation then dates from that poll; or every one of its replicas, since then none
//! of them has been promoted. Behind a plain URL there is nobody to ask but the replicas.

use std::time::Duration;

use crate::runtime::Moment;

/// How long `auto` goes on requiring a replica after the last has left. It may have been promoted.
const REPLICA_GRACE: Duration = Duration::from_secs(2);
/// An older poll would leave too little of the confirmation window for the next renewal.
const QUORUM_LASTS: Duration = Duration::from_millis(600);

/// What rests on a request's success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stake {
    Nothing,
    /// A body starts.
    Admission,
    /// A body goes on.
    Renewal,
    Fence,
}

/// The last poll in which a majority of the Sentinels, or of a cluster's primaries, named this one.
#[derive(Clone, Copy, Default)]
pub struct Quorum {
    /// When it was sent, or `LONG_AGO` if there has been none.
    pub polled_at: Moment,
    /// How many replicas they knew of.
    pub replicas: u32,
    /// Rises whenever another server may have become the primary.
    pub term: u64,
}

impl Quorum {
    pub fn is_fresh(&self, now: Moment) -> bool {
        now < self.polled_at + QUORUM_LASTS
    }
}

/// What the primary itself has said about its replicas.
#[derive(Clone, Copy, Default)]
pub struct Replicas {
    online: u32,
    /// When the last one was found to have left.
    left_at: Moment,
    /// The most that have been online.
    most: u32,
}

impl Replicas {
    /// Tells whether the last one has just left.
    pub fn count(&mut self, online: u32, now: Moment) -> bool {
        let just_left = online == 0 && self.online > 0;
        let left_at = if just_left { now } else { self.left_at };
        *self = Self { online, left_at, most: self.most.max(online) };
        just_left
    }
}

/// Everything that decides whether a write counts, as of `now`.
#[derive(Clone, Copy)]
pub struct Replication {
    /// The `replicas` setting. `None` is `auto`.
    pub setting: Option<u32>,
    pub replicas: Replicas,
    /// `None` behind a plain URL.
    pub quorum: Option<Quorum>,
    pub now: Moment,
}

/// A write counts if this many replicas have it, and then dates from `as_of` at the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub replicas: u32,
    pub as_of: Moment,
}

impl Replication {
    /// How many replicas must have a lock before its body starts.
    pub fn wanted(&self) -> u32 {
        let Replicas { online, left_at, .. } = self.replicas;
        self.setting.unwrap_or(u32::from(online > 0 || self.now < left_at + REPLICA_GRACE))
    }

    /// `None` if nothing counts until a majority names the primary again.
    pub fn requirement(&self, stake: Stake) -> Option<Requirement> {
        let (replicas, as_of) = match (stake, self.quorum) {
            (Stake::Nothing, _) => (0, Moment::NEVER),
            (_, None) => (self.wanted(), Moment::NEVER),
            // A holder should neither wait for a slow replica nor lose its lock to a dead one.
            (Stake::Renewal, Some(quorum)) if quorum.is_fresh(self.now) => (0, quorum.polled_at),
            (_, Some(quorum)) if quorum.is_fresh(self.now) => (self.wanted(), quorum.polled_at),
            (_, Some(quorum)) => {
                let all = quorum.replicas.max(self.replicas.most);
                let can_confirm = quorum.replicas > 0 && self.replicas.online == all;
                (can_confirm && self.wanted() > 0)
                    .then_some((all.max(self.wanted()), Moment::NEVER))?
            }
        };
        Some(Requirement { replicas, as_of })
    }
}

#[cfg(test)]
mod tests {
    use super::Stake::{Admission, Fence, Nothing, Renewal};
    use super::*;

    #[test]
    fn a_write_needs_a_majority_or_replicas() {
        let at = |millis: u64| Moment::LONG_AGO + Duration::from_millis(100_000 + millis);
        // A poll is its time and its replicas. The counts are taken at 1 s, 2 s and so on. What is
        // required is a number of replicas, and whether the write dates from the poll.
        for (row, (stake, setting, poll, counts, now, required)) in [
            (Admission, None, None, &[0][..], 1000, Some((0, false))),
            (Renewal, None, None, &[2], 1000, Some((1, false))),
            (Renewal, None, None, &[1, 0, 0], 3999, Some((1, false))),
            (Renewal, None, None, &[1, 0, 0], 4000, Some((0, false))),
            (Renewal, Some(2), None, &[0], 9000, Some((2, false))),
            (Fence, None, Some((1000, 2)), &[2], 1599, Some((1, true))),
            (Renewal, Some(1), Some((1000, 2)), &[2], 1599, Some((0, true))),
            (Renewal, None, Some((1000, 2)), &[2], 1600, Some((2, false))),
            (Renewal, Some(0), Some((1000, 2)), &[2], 1600, None),
            (Admission, None, Some((1000, 0)), &[0], 1600, None),
            (Nothing, Some(1), Some((1000, 0)), &[0], 1600, Some((0, false))),
            // The replica that is missing may have been promoted, whoever knew of it.
            (Admission, None, Some((1000, 2)), &[1], 1600, None),
            (Admission, None, Some((500, 1)), &[2, 1, 1], 3000, None),
        ]
        .into_iter()
        .enumerate()
        {
            let quorum =
                poll.map(|(sent, replicas)| Quorum { polled_at: at(sent), replicas, term: 0 });
            let mut replicas = Replicas::default();
            for (second, &online) in (1..).zip(counts) {
                replicas.count(online, at(second * 1000));
            }
            let found = Replication { setting, replicas, quorum, now: at(now) }.requirement(stake);
            let from_poll = |it: Requirement| quorum.is_some_and(|poll| poll.polled_at == it.as_of);
            assert_eq!(found.map(|it| (it.replicas, from_poll(it))), required, "row {row}");
        }
    }
}
