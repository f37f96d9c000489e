//! Random calls, peeks, refunds and resets, checked against what each algorithm promises.
//!
//! The backend's clock cannot be read, so a call is known only to lie between two moments,
//! and the model gives a least and a most for the units in use. On a paused clock the two
//! moments are one.

use std::time::Duration;

use cluster_lock::{Algorithm, Client, Error, Quota};
use fastrand::Rng;
use futures_util::future::join_all;
use testbed::{PgBouncer, PostgresServer, RedisServer, client, isolated, ms};
use tokio::time::{Instant, sleep};

use crate::ALGORITHMS;

/// Covers rounding to the server's microseconds, in seconds and in units.
const TICK: f64 = 3e-6;
const CRUMB: f64 = 1e-6;

/// Seconds since the start, before and after something happened.
#[derive(Clone, Copy, Debug)]
struct Between(f64, f64);

impl Between {
    fn plus(self, seconds: f64) -> Self {
        Self(self.0 + seconds, self.1 + seconds)
    }
}

struct Model {
    algorithm: Algorithm,
    per: f64,
    limit: u32,
    burst: u32,
    /// The admitted calls and their costs. For `Fixed`, those of the latest window.
    /// For `Bucket`, a refund is a negative cost.
    log: Vec<(Between, f64)>,
}

impl Model {
    /// The least and the most units that can be in use at `now`.
    fn used(&self, now: Between) -> (f64, f64) {
        let oldest = |then: Between| now.1 - then.0 + TICK;
        let youngest = |then: Between| now.0 - then.1 - TICK;
        (self.count(oldest, 1.0), self.count(youngest, 1.01))
    }

    fn count(&self, age: impl Fn(Between) -> f64, stretch: f64) -> f64 {
        let log = self.log.iter();
        match self.algorithm {
            Algorithm::Sliding => {
                log.filter(|&&(then, _)| age(then) < self.per * stretch).map(|(_, cost)| cost).sum()
            }
            Algorithm::Fixed => {
                log.filter(|_| age(self.log[0].0) < self.per).map(|(_, cost)| cost).sum()
            }
            // A bucket: the most by which spending since any one call has outrun the refill.
            _ => {
                let refill = |then| age(then).max(0.0) * f64::from(self.limit) / self.per;
                let mut spent = 0.0;
                log.rev().fold(0.0, |most: f64, &(then, cost)| {
                    spent += cost;
                    most.max(spent - refill(then))
                })
            }
        }
    }

    fn refund(&mut self, now: Between, units: u32) {
        let mut owed = f64::from(units);
        if self.algorithm == Algorithm::Bucket {
            return self.log.push((now, -owed));
        }
        while let Some((then, cost)) = self.log.pop() {
            if cost > owed {
                return self.log.push((then, cost - owed));
            }
            owed -= cost;
        }
    }

    /// Judges the answer to a peek or a refund.
    fn shows(&self, now: Between, quota: Quota) -> Result<(), String> {
        let (least, most) = self.used(now);
        let used = f64::from(self.burst) - f64::from(quota.remaining);
        let most = if self.algorithm == Algorithm::Bucket { (most + CRUMB).ceil() } else { most };
        let reset = now.plus(quota.reset_after.as_secs_f64());
        let resets_in_time = match used {
            0.0 => quota.reset_after.is_zero(),
            _ => self.used(reset).0 <= CRUMB && self.used(reset.plus(-TICK)).1 > 0.0,
        };
        let holds = (least - CRUMB..=most).contains(&used) && resets_in_time;
        holds.then_some(()).ok_or_else(|| format!("{quota:?} at {now:?}, {least}..{most} in use"))
    }

    fn check(
        &mut self,
        now: Between,
        cost: u32,
        outcome: Result<Quota, Error>,
    ) -> Result<(), String> {
        let room = f64::from(self.burst - cost);
        let may_fit = |at| self.used(at).0 <= room + CRUMB;
        let must_fit = |at| self.used(at).1 <= room - CRUMB || self.used(at).1 == room;
        let (least, most) = self.used(now);
        let wrong =
            |what| format!("{what}: {outcome:?} for {cost} at {now:?}, {least}..{most} in use");
        let ensure = |holds: bool, what| holds.then_some(()).ok_or_else(|| wrong(what));

        match outcome {
            Ok(quota) => {
                let used = room - f64::from(quota.remaining);
                ensure(may_fit(now), "admitted too many")?;
                ensure(least - CRUMB <= used && used <= (most + CRUMB).ceil(), "wrong remainder")?;
                if self.algorithm == Algorithm::Fixed && used == 0.0 {
                    self.log.clear();
                }
                self.log.push((now, cost.into()));
                let reset = now.plus(quota.reset_after.as_secs_f64());
                ensure(self.used(reset).0 <= CRUMB, "reset too early")?;
                ensure(self.used(reset.plus(-TICK)).1 > 0.0, "reset too late")
            }
            Err(Error::RateLimited { retry_after, .. }) => {
                let retry = now.plus(retry_after.as_secs_f64());
                ensure(!must_fit(now), "refused with room left")?;
                ensure(may_fit(retry), "told to retry too early")?;
                ensure(!must_fit(retry.plus(-TICK)), "told to retry too late")
            }
            Err(_) => Err(wrong("failed")),
        }
    }
}

/// Makes `rounds` of calls with random costs and pauses. Returns how many were admitted and refused.
async fn exercise(
    client: &Client,
    name: &'static str,
    algorithm: Algorithm,
    seed: u64,
    per: Duration,
    rounds: u32,
) -> [u32; 2] {
    let mut rng = Rng::with_seed(seed);
    let most = [3, 30, 300, 1_000_000][rng.usize(..4)];
    let limit = rng.u32(1..=most);
    let bucket = algorithm == Algorithm::Bucket;
    let burst = if bucket { rng.u32(1..=2 * limit) } else { limit };
    let dearest = (burst / rng.u32(1..40)).max(1);
    let mut model = Model { algorithm, per: per.as_secs_f64(), limit, burst, log: Vec::new() };

    let start = Instant::now();
    let clock = || start.elapsed().as_secs_f64();
    let mut tally = [0; 2];
    let quota = client.rate_limit(seed, limit, per).name(name).algorithm(algorithm);
    let quota = if bucket { quota.burst(burst) } else { quota };
    let elsewhere = Client::builder().url("memory://").prefix("elsewhere").build().unwrap();
    let elsewhere = elsewhere.rate_limit(seed, 1, per).name(name);
    let judge = |verdict: Result<(), String>| {
        if let Err(fault) = verdict {
            panic!("{algorithm:?}, seed {seed}, {limit} per {per:?}, burst {burst}: {fault}");
        }
    };
    for _ in 0..rounds {
        // Calls made together reach the backend in order, in one batch.
        let together = (0..rng.u32(1..6)).map(|_| {
            let cost = rng.u32(1..=dearest);
            let call = quota.clone().cost(cost);
            // A reset by any client keeps a refusal from being repeated from memory, where
            // `retry_after` is not exact.
            let forget = elsewhere.clone().reset();
            tokio::task::coop::unconstrained(async move {
                forget.await.unwrap();
                let (before, outcome) = (clock(), call.check().await);
                (Between(before, clock()), cost, outcome)
            })
        });
        for (now, cost, outcome) in join_all(together).await {
            tally[usize::from(outcome.is_err())] += 1;
            judge(model.check(now, cost, outcome));
        }
        let longest = if rng.u8(..40) == 0 { 1.2 } else { 0.04 };
        sleep(per.mul_f64(rng.f64() * longest)).await;

        let before = clock();
        match rng.u8(..60) {
            0 => {
                quota.clone().reset().await.unwrap();
                model.log.clear();
            }
            1..10 => {
                let units = rng.u32(..=4 * dearest);
                let left = quota.clone().refund(units).await.unwrap();
                let now = Between(before, clock());
                model.refund(now, units);
                judge(model.shows(now, left));
            }
            10..30 => {
                let left = quota.clone().peek().await.unwrap();
                judge(model.shows(Between(before, clock()), left));
            }
            _ => {}
        }
    }
    tally
}

/// Runs that share a process need a `name` each. Otherwise their calls would make one key so busy
/// that they are coalesced, and lose their order.
async fn agrees_with_the_model(
    client: Client,
    name: &'static str,
    seeds: u64,
    unit: Duration,
    rounds: u32,
) {
    let client = &client;
    join_all(ALGORITHMS.map(|algorithm| async move {
        let per = |seed| unit + ms(seed * 7);
        let runs =
            (0..seeds).map(|seed| exercise(client, name, algorithm, seed, per(seed), rounds));
        let tallies = join_all(runs).await;
        for outcome in 0..2 {
            let seen: u32 = tallies.iter().map(|tally| tally[outcome]).sum();
            assert!(seen > rounds, "{algorithm:?} was hardly tested: {tallies:?}");
        }
    }))
    .await;
}

#[tokio::test(start_paused = true)]
async fn memory_agrees_with_the_model() {
    agrees_with_the_model(isolated(), "memory", 60, ms(1000), 200).await;
}

#[tokio::test]
async fn redis_agrees_with_the_model() {
    let server = RedisServer::start();
    let client = client(server.url());
    // The first call loads the script, and others could overtake it.
    client.rate_limit("first", 1, 1).check().await.unwrap();
    agrees_with_the_model(client, "redis", 12, ms(400), 150).await;
}

#[tokio::test]
async fn postgres_agrees_with_the_model_directly_and_through_pgbouncer() {
    let server = PostgresServer::start();
    let pooler = PgBouncer::start(&server);
    let urls =
        [("direct", server.url()), ("pooled", server.create_database().url_at(pooler.addr()))];
    join_all(urls.map(async |(name, url)| {
        let client = client(url);
        // The first call creates the schema, and others could overtake it.
        client.rate_limit("first", 1, 1).check().await.unwrap();
        agrees_with_the_model(client, name, 12, ms(400), 150).await;
    }))
    .await;
}
