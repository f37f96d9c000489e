//! Locks on Redis and in memory, beside what a user might take in their place.

use super::Backend::{Cluster, Redis, SlowLink};
use super::*;

const RIVALS: &[Column] = &["rslock", "async-redis-lock", "distkit"];

fn beside_peers(name: &str, load: Load) -> Row {
    let field = [
        (US, ours(Plain)),
        (RIVALS[0], Rslock),
        (RIVALS[1], AsyncRedisLock),
        (RIVALS[2], Distkit),
        ("bare commands", BareCommands),
    ];
    // distkit refuses longer keys.
    let able = |(_, contender): &_| !matches!(contender, Distkit) || load.key_bytes <= 255;
    let row = race(name, load, field.into_iter().filter(able)).compare(Rate, RIVALS);
    if load.processes > 1 { row.compare(Wait, RIVALS).show(Fairness) } else { row }
}

/// A background release is not the default, so it has a column and a ratio of its own.
fn with_background(name: &str, load: Load) -> Row {
    beside_peers(name, load).also("background release", Calls(ours(Background), load))
}

pub fn peers() -> Suite {
    let on_cluster = [(US, ours(Plain)), (RIVALS[0], Rslock)];
    Suite {
        name: PEERS,
        about: "`#[cluster_lock]` beside other Redis locks, all at their default settings. The \
            background release is ours with `release = \"background\"`, which is not the default. A peer \
            that gives up is called again. Bare commands are `SET NX PX` and a release script on \
            one connection, retried every millisecond. The link is a proxy that delays each \
            direction by about 1 ms, and the update in a body bypasses it. The Cluster has three \
            primaries. The wait is that of the worst-off process, and Jain's index is over the \
            calls of all tasks. A lost update fails the run.",
        rounds: ROUNDS,
        span: ms(400),
        rows: vec![
            with_background("one caller, loopback", ONE_CALLER),
            with_background("one caller, 1 ms link", on(SlowLink, ONE_CALLER)),
            with_background("4 tasks, distinct keys", Load { tasks: 4, ..DISTINCT }),
            beside_peers("16 tasks, distinct keys", Load { tasks: 16, ..DISTINCT }),
            beside_peers("256 tasks, distinct keys", DISTINCT),
            race("Cluster, 256 tasks", on(Cluster, DISTINCT), on_cluster).compare(Rate, RIVALS),
            beside_peers("one key, 4 processes × 16 tasks, empty body", HOT),
            beside_peers("one key, 4 processes × 16 tasks, GET then SET", HOT_UPDATE),
            beside_peers("one key, 8 processes × 1 task, GET then SET, loopback", RELAY),
            // Jain's index needs more than a few calls from each process.
            beside_peers("one key, 8 processes × 1 task, GET then SET, 1 ms link", on(SlowLink, RELAY))
                .lasting(ms(1000)),
        ],
    }
}

pub fn wide() -> Suite {
    let loads = [
        ("2,000 tasks, distinct keys", Load { tasks: 2000, ..DISTINCT }),
        ("current-thread runtime, distinct keys", Load { current_thread: true, ..DISTINCT }),
        ("1 ms link, distinct keys", on(SlowLink, DISTINCT)),
        ("1,000-byte keys, distinct", Load { key_bytes: 1000, ..DISTINCT }),
        ("1,000 skewed keys, GET then SET", Load { keys: Keys::Skewed(1000), ..HOT_UPDATE }),
        ("1 ms body, one key, 4 × 4 tasks", Load { tasks: 4, body: Body::Sleep(ms(1)), ..HOT }),
    ];
    Suite {
        name: "wide",
        about: "The same contenders under other conditions. Unless the row says otherwise, \
            distinct keys have 256 tasks, and shared keys 4 processes × 16 tasks.",
        rounds: ROUNDS,
        span: ms(250),
        rows: loads.map(|(name, load)| beside_peers(name, load)).into(),
    }
}

pub fn lists() -> Suite {
    const SINGLE: &[Column] = &["one key"];
    let row = |name, list_length, backend| {
        let load = Load { list_length, backend, ..ONE_CALLER };
        race(name, load, [(US, ours(List)), (SINGLE[0], ours(Plain))]).compare(TimeEach, SINGLE)
    };
    Suite {
        name: "lists",
        about: "One caller locks and releases a list of free keys on Redis, beside a single key \
            over the same link. The time is for the whole list.",
        rounds: ROUNDS,
        span: ms(250),
        rows: vec![
            row("3 keys, loopback", 3, Redis),
            row("3 keys, 1 ms link", 3, SlowLink),
            row("1,024 keys, loopback", 1024, Redis),
            row("1,024 keys, 1 ms link", 1024, SlowLink),
        ],
    }
}

pub fn memory() -> Suite {
    const MUTEX: &[Column] = &["tokio Mutex"];
    let load = Load { backend: Backend::Memory, ..ONE_CALLER };
    Suite {
        name: "memory",
        about: "`#[cluster_lock]` on `memory://`, beside a `tokio::sync::Mutex` that is found in a \
            hash map by a formatted key.",
        rounds: ROUNDS,
        span: ms(300),
        rows: vec![
            race("one caller", load, [(US, ours(Plain)), (MUTEX[0], TokioMutex)])
                .compare(TimeEach, MUTEX),
        ],
    }
}
