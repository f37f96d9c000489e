//! The ways in which Redis is deployed.

use super::*;

pub fn topologies() -> Suite {
    let places = [
        ("one server", Backend::Redis),
        ("TLS", Backend::Tls),
        ("replica confirms", Backend::Replicated),
        ("Sentinel", Backend::Sentinel),
        ("Cluster", Backend::Cluster),
    ];
    let row = |name, load| {
        let trial = |(column, backend)| (column, Calls(ours(Plain), Load { backend, ..load }));
        Row::new(name, places.map(trial)).show(Rate)
    };
    Suite {
        name: "topologies",
        about: "`#[cluster_lock]` on each kind of Redis. Under Sentinel, too, one replica confirms \
            each lock. The Cluster has three primaries and no replicas. The update in a body \
            goes to a plain server.",
        rounds: ROUNDS,
        span: ms(250),
        rows: vec![
            row("one caller", ONE_CALLER),
            row("256 tasks, distinct keys", DISTINCT),
            row("one key, 8 processes × 1 task, GET then SET", RELAY).show(Wait),
        ],
    }
}

pub fn sharding() -> Suite {
    const TAGGED: &[Column] = &["prefix `{locks}`"];
    let trial = |tagged| {
        Calls(ours(Plain), Load { backend: Backend::Sharded { tagged }, tasks: 32, ..DISTINCT })
    };
    Suite {
        name: "sharding",
        about: "`#[cluster_lock]` behind a proxy that answers `CROSSSLOT`, as Redis Enterprise does. \
            Any error fails the run.",
        rounds: ROUNDS,
        span: ms(300),
        rows: vec![
            Row::new("32 tasks, distinct keys", [(US, trial(false)), (TAGGED[0], trial(true))])
                .compare(Rate, TAGGED),
        ],
    }
}
