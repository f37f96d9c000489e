//! A quota as a log of requests.
//!
//! The server only appends a request, with its time, and returns the log. Each client replays that
//! with [the algorithms of `memory://`](crate::backend::rate), and all come to the same answers. So
//! a request takes one round trip, and unlike a compare-and-swap it cannot lose to nearer clients.
//! A client that finds the log long replaces it by a snapshot.
//!
//! A record is a letter and some big-endian numbers; docs/postgres.md lists them.

use std::time::Duration;

use bytes::{Buf, BufMut, TryGetError};

use crate::backend::rate::{Bucket, Slice, State, Window};
use crate::backend::{Algorithm, Rate, Spending, Usage};
use crate::runtime::Moment;

#[derive(Clone, Copy)]
pub enum Outcome {
    Spent(Spending),
    Refunded(Usage),
}

pub struct Garbled;

impl From<TryGetError> for Garbled {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

pub fn write_spend(rate: &Rate, calls: u32, log: &mut Vec<u8>) {
    log.put_u8(b'S');
    [rate.limit, rate.burst, rate.cost, calls].into_iter().for_each(|it| log.put_u32(it));
}

pub fn write_refund(rate: &Rate, units: u32, log: &mut Vec<u8>) {
    log.put_u8(b'R');
    [rate.limit, units].into_iter().for_each(|it| log.put_u32(it));
}

/// What a log comes to.
pub struct Replay {
    /// One for each request.
    pub outcomes: Vec<Outcome>,
    state: Option<State>,
    now: Moment,
}

impl Replay {
    /// Of `rate`, only what names the quota counts: the algorithm and `per`.
    pub fn of(mut log: &[u8], rate: &Rate) -> Result<Self, Garbled> {
        let mut replay = Self { outcomes: Vec::new(), state: None, now: Moment::LONG_AGO };
        while let Ok(letter) = log.try_get_u8() {
            replay.apply(letter, &mut log, *rate)?;
        }
        Ok(replay)
    }

    fn apply(&mut self, letter: u8, log: &mut &[u8], mut rate: Rate) -> Result<(), Garbled> {
        let (now, is_bucket) = (self.now, rate.algorithm == Algorithm::Bucket);
        match letter {
            // A request may have waited for the row while a later one went first.
            b'T' => {
                self.now = now.max(Moment::LONG_AGO + Duration::from_micros(log.try_get_u64()?))
            }
            b'S' => {
                (rate.limit, rate.burst) = (log.try_get_u32()?.max(1), log.try_get_u32()?);
                rate.cost = log.try_get_u32()?;
                if rate.cost > if is_bucket { rate.burst } else { rate.limit } {
                    return Err(Garbled);
                }
                let state = self.state.get_or_insert_with(|| State::new(&rate, now));
                let spending = Spending::of(log.try_get_u32()?, || state.spend(&rate, now));
                self.outcomes.push(Outcome::Spent(spending));
            }
            b'R' => {
                rate.limit = log.try_get_u32()?.max(1);
                let units = log.try_get_u32()?;
                let usage = self.state.as_mut().and_then(|state| state.refund(&rate, units, now));
                self.state.take_if(|_| usage.is_none() && units > 0);
                self.outcomes.push(Outcome::Refunded(usage.unwrap_or_default()));
            }
            b'B' if is_bucket => {
                let (debt, since, ends) = (log.try_get_u128()?, moment(log)?, moment(log)?);
                self.state = Some(State::Bucket(Bucket { debt, since, ends }));
            }
            b'W' if !is_bucket => self.state = Some(State::Window(window(log)?)),
            _ => return Err(Garbled),
        }
        Ok(())
    }

    /// A short log that comes to the same.
    pub fn snapshot(&self) -> Vec<u8> {
        let nanos = |moment: Moment| moment.since(Moment::LONG_AGO).as_nanos() as u64;
        let mut log = vec![b'T'];
        log.put_u64(nanos(self.now) / 1000);
        match &self.state {
            Some(State::Bucket(Bucket { debt, since, ends })) => {
                log.put_u8(b'B');
                log.put_u128(*debt);
                [since, ends].into_iter().for_each(|&it| log.put_u64(nanos(it)));
            }
            Some(State::Window(Window { newest, first_ends, older, .. })) => {
                log.put_u8(b'W');
                log.put_u64(nanos(*first_ends));
                log.put_u32(older.len() as u32 + 1);
                for slice in older.iter().chain([newest]) {
                    log.put_u64(nanos(slice.ends));
                    log.put_u32(slice.units);
                }
            }
            None => {}
        }
        log
    }
}

fn window(log: &mut &[u8]) -> Result<Window, Garbled> {
    let (first_ends, count) = (moment(log)?, log.try_get_u32()?);
    let slice = |_| Ok(Slice { ends: moment(log)?, units: log.try_get_u32()? });
    let mut slices = (0..count).map(slice).collect::<Result<Vec<_>, Garbled>>()?;
    let used = slices.iter().try_fold(0, |sum, it| it.units.checked_add(sum)).ok_or(Garbled)?;
    Ok(Window { newest: slices.pop().ok_or(Garbled)?, first_ends, older: slices.into(), used })
}

fn moment(log: &mut &[u8]) -> Result<Moment, Garbled> {
    Ok(Moment::LONG_AGO + Duration::from_nanos(log.try_get_u64()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_gives_the_same_answers_as_the_log_that_it_replaces() {
        let (mut random, per) = (fastrand::Rng::with_seed(1), Duration::from_millis(100));
        for algorithm in [Algorithm::Sliding, Algorithm::Fixed, Algorithm::Bucket] {
            let (mut whole, mut compacted, mut now) = (Vec::new(), Vec::new(), 1 << 50);
            for _ in 0..400 {
                let limit = random.u32(20..40);
                let rate = Rate { algorithm, limit, per, burst: limit, cost: random.u32(1..4) };
                now += random.u64(..20_000);
                let mut request = [&b"T"[..], &now.to_be_bytes()].concat();
                match random.u8(..4) {
                    0 => write_refund(&rate, random.u32(..9), &mut request),
                    _ => write_spend(&rate, random.u32(1..5), &mut request),
                }
                let [of_whole, of_compacted] = [&mut whole, &mut compacted].map(|log| {
                    log.extend(&request);
                    Replay::of(log, &rate).ok().expect("a sound log")
                });
                let [a, b] = [&of_whole, &of_compacted].map(|it| match it.outcomes.last() {
                    Some(Outcome::Spent(spending)) => format!("{spending:?}"),
                    Some(Outcome::Refunded(usage)) => format!("{usage:?}"),
                    None => panic!("no outcome"),
                });
                assert_eq!(a, b, "{algorithm:?}");
                compacted = of_compacted.snapshot();
            }
        }
    }
}
