//! Rate limits, on `memory://` and on real Redis and PostgreSQL servers.

mod algorithms;
mod faults;
mod model;
mod redis;
mod refunds;
mod refusals;
mod waiting;

use std::time::Duration;

use cluster_lock::{Algorithm, Client, Error, Quota, RateLimit};
use futures_util::future::join_all;
use testbed::{PgBouncer, PostgresServer, RedisServer, client, isolated, secs};

const ALGORITHMS: [Algorithm; 3] = [Algorithm::Sliding, Algorithm::Fixed, Algorithm::Bucket];

/// Long enough that nothing comes back during a test.
const DAY: Duration = secs(86_400);

async fn on_both_backends(test: impl AsyncFn(&Client, Algorithm)) {
    let (redis, postgres) = (RedisServer::start(), PostgresServer::start());
    let pooler = PgBouncer::start(&postgres);
    let pooled = postgres.create_database().url_at(pooler.addr());
    for client in [isolated(), client(redis.url()), client(postgres.url()), client(pooled)] {
        for algorithm in ALGORITHMS {
            test(&client, algorithm).await;
        }
    }
}

/// Makes `calls` at once and counts the admitted. The others must be refusals.
async fn admitted(calls: usize, limit: impl Fn() -> RateLimit) -> usize {
    let outcomes = join_all((0..calls).map(|_| limit().check())).await;
    let refused = outcomes.into_iter().filter(Result::is_err).map(retry_after);
    calls - refused.collect::<Vec<_>>().len()
}

#[track_caller]
fn retry_after(outcome: Result<Quota, Error>) -> Duration {
    match outcome {
        Err(Error::RateLimited { retry_after, .. }) => retry_after,
        other => panic!("expected a refusal, got {other:?}"),
    }
}
