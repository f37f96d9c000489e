//! Rate limits, beside other limiters.

use super::*;

pub fn limits() -> Suite {
    const SCRIPT: &[Column] = &["one script a call"];
    const FLOODED: u32 = 1000;
    let rate = |name, algorithm, keys| {
        let field = [(US, ours(algorithm)), (SCRIPT[0], ScriptPerCall { spent: false })];
        race(name, Load { keys, ..DISTINCT }, field).compare(Rate, SCRIPT)
    };
    let flood = |contender| {
        let load = Load { keys: Keys::Uniform(FLOODED), ..DISTINCT };
        CountedCalls { contender, load, keys: FLOODED }
    };
    let floods = [(US, flood(ours(Spent))), (SCRIPT[0], flood(ScriptPerCall { spent: true }))];
    Suite {
        name: "limits",
        about: "`#[rate_limit]` on Redis, with 256 tasks in one process. The other limiter is a \
            fixed window in one script, on a multiplexed connection. Only the flood is refused. \
            Its requests are counted by Redis, and a batch counts once for each of its keys.",
        rounds: ROUNDS,
        span: ms(300),
        rows: vec![
            rate("sliding rate limit, one key", Sliding, Keys::One),
            rate("bucket rate limit, one key", Bucket, Keys::One),
            rate("sliding rate limit, distinct keys", Sliding, Keys::PerTask),
            rate("fixed rate limit, distinct keys", Fixed, Keys::PerTask),
            rate("bucket rate limit, distinct keys", Bucket, Keys::PerTask),
            // A whole second after the lead-in, since the requests for all keys come in step.
            Row::new("a flood of refused calls over 1,000 spent quotas", floods).lasting(ms(1250))
                .compare(Rate, SCRIPT)
                .show(RequestsPerKey),
        ],
    }
}

pub fn http() -> Suite {
    const GOVERNOR: &[Column] = &["tower_governor"];
    let row = |name, backend, others: &[(Column, Limiter)]| {
        let field = [(US, Limiter::Ours), (GOVERNOR[0], Limiter::Governor)];
        let trial = |&(column, limiter)| (column, Requests(limiter, backend));
        Row::new(name, field.iter().chain(others).map(trial)).compare(Rate, GOVERNOR)
    };
    let others = [
        ("tower_governor with headers", Limiter::GovernorWithHeaders),
        ("bare route", Limiter::None),
    ];
    Suite {
        name: "http",
        about: "Requests to an axum route, from wrk with one thread and 64 connections. Both \
            limiters count by client address and refuse nothing. `RateLimitLayer` adds three \
            headers; tower_governor counts in memory, and adds headers only when asked.",
        rounds: ROUNDS,
        span: ms(1000),
        rows: vec![
            row("rate layer on memory", Backend::Memory, &others),
            row("rate layer on Redis", Backend::Redis, &[]),
        ],
    }
}
