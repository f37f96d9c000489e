//! Locks and rate limits on PostgreSQL.

use super::Backend::{PgBouncer, Postgres};
use super::*;

pub fn postgres() -> Suite {
    const RIVALS: &[Column] = &["sqlx advisory lock", "a row and two commits"];
    let alone = |name, feature, load| {
        race(name, on(Postgres, load), [(US, ours(feature))])
            .also("through PgBouncer", Calls(ours(feature), on(PgBouncer, load)))
    };
    let lock = |name, load| {
        alone(name, Plain, load)
            .beside(RIVALS[0], Calls(AdvisoryLock, on(Postgres, load)))
            .beside(RIVALS[1], Calls(LeaseRow, on(Postgres, load)))
            .compare(Rate, RIVALS)
    };
    Suite {
        name: "postgres",
        about: "The attributes on PostgreSQL with `fsync` on, directly and through PgBouncer in \
            transaction mode. The peers connect directly, with ten connections in each process. \
            sqlx's `PgAdvisoryLock` takes one from a pool that does not test them first. The row \
            is a lease that is inserted and deleted with a commit each, by prepared statements, \
            and is retried every millisecond.",
        rounds: ROUNDS,
        span: ms(400),
        rows: vec![
            // Only the row has a lease, and only the advisory lock pins a connection, so each is
            // also compared by itself where that shows.
            lock("one caller", ONE_CALLER).compare(Rate, &RIVALS[1..]),
            lock("256 tasks, distinct keys", DISTINCT),
            lock("256 tasks, 10 ms body", Load { body: Body::Sleep(ms(10)), ..DISTINCT })
                .compare(Rate, &RIVALS[..1]),
            lock("one key, 4 processes × 16 tasks, empty body", HOT)
                .compare(Wait, RIVALS)
                .show(Fairness),
            alone("rate limit, 256 tasks, distinct keys", Sliding, DISTINCT).show(Rate),
            alone("rate limit, 256 tasks, one key", Sliding, Load { keys: Keys::One, ..DISTINCT })
                .show(Rate),
        ],
    }
}

pub fn sweep() -> Suite {
    let row = |name, keys| {
        [RateBefore, RateAfter, Sweep, TicketRows, QuotaRows, FenceRows, MarkerRows]
            .into_iter()
            .fold(Row::new(name, [(US, Footprint(Probe::Sweep(keys)))]), Row::show)
    };
    Suite {
        name: "postgres-sweep",
        about: "What is left in PostgreSQL after many keys, the library's sweep and a `VACUUM`. \
            256 tasks lock each key once. One key in ten also has a rate limit of a second, and \
            one in a thousand takes a fencing token. A few calls go on while the sweep is awaited, \
            for two minutes at most. Each rate is the median of five runs of 50,000 new keys.",
        rounds: 1,
        span: ms(0),
        rows: vec![row("after a million distinct keys", 1_000_000)],
    }
}
