//! The library beside itself: its features, interfaces and backends.

use super::Interface::*;
use super::*;

const BACKENDS: [(Column, Backend); 4] = [
    ("memory", Backend::Memory),
    ("Redis", Backend::Redis),
    ("PostgreSQL", Backend::Postgres),
    ("ZooKeeper", Backend::ZooKeeper),
];

/// Each with the interfaces that have it.
const FEATURES: &[(&str, Feature, Keys, &[Interface])] = &[
    ("plain lock", Plain, Keys::PerTask, &[Attribute, Builder, Guard, Blocking, RunBlocking, Layer, Cli]),
    ("background release", Background, Keys::PerTask, &[Attribute, Builder, Blocking, Layer]),
    ("cooldown", Cooldown, Keys::PerCall, &[Attribute, Builder, Blocking, Layer]),
    ("on_drop finish", Finish, Keys::PerTask, &[Attribute, Builder, Layer]),
    ("once_per", OncePer, Keys::PerCall, &[Attribute, Builder, Blocking, Cli]),
    ("list of 3 keys", List, Keys::PerTask, &[Attribute, Builder, Blocking]),
    ("elect", Elect, Keys::PerTask, &[Builder]),
    ("peek", Peek, Keys::PerTask, &[Builder, Blocking]),
    ("check and refund", Refund, Keys::PerTask, &[Builder, Blocking]),
    ("check and reset", Reset, Keys::PerTask, &[Builder, Blocking]),
];

pub fn features() -> Suite {
    let mut rows = Vec::new();
    for (place, backend) in BACKENDS {
        for &(name, feature, keys, interfaces) in FEATURES.iter().filter(|it| backend.has(it.1)) {
            for (size, tasks) in [("one caller", 1), ("32 callers", 32)] {
                let load = Load { backend, keys, tasks, ..ONE_CALLER };
                let field = interfaces.iter().map(|&it| (it.name(), Ours(feature, it)));
                rows.push(race(&format!("{place}: {name}, {size}"), load, field).show(Rate));
            }
        }
    }
    Suite {
        name: "features",
        about: "Each feature through each interface that has it, with an empty body on distinct \
            keys. A blocking caller is a thread. The layer is called as a tower service, with no \
            socket. The CLI is `cluster-lock run KEY -- true`, so each call starts processes and \
            connects, and its runs are four times as long. For the cooldown each call has a new \
            key and is dropped once its body has started, or panics if it blocks. With `once_per` \
            each call marks a new key. An election's call is one empty term. The peeks find unused \
            quotas, and a check with its refund or reset counts as one call.",
        rounds: ROUNDS,
        span: ms(80),
        rows,
    }
}

pub fn kinds() -> Suite {
    let kinds = [
        ("plain lock", Plain, Keys::PerTask),
        ("shared lock, one key", Shared, Keys::One),
        ("permit", Permit, Keys::PerTask),
        ("10 permits, one key", Permit, Keys::One),
        ("sliding rate limit", Sliding, Keys::PerTask),
        ("nested call", Nested, Keys::PerTask),
        ("fencing token", Fencing, Keys::PerTask),
        ("at_least, new keys", AtLeast, Keys::PerCall),
    ];
    let row = |(name, feature, keys)| {
        let able = BACKENDS.into_iter().filter(|(_, backend)| backend.has(feature));
        let trial = |backend| Calls(ours(feature), Load { backend, keys, ..DISTINCT });
        Row::new(name, able.map(|(column, backend)| (column, trial(backend)))).show(Rate)
    };
    Suite {
        name: "kinds",
        about: "Each kind of lock and limit as an attribute on each backend, with 256 tasks and an \
            empty body, on distinct keys unless the row says otherwise.",
        rounds: ROUNDS,
        span: ms(150),
        rows: kinds.map(row).into(),
    }
}

pub fn once() -> Suite {
    let crowd = |name, crowd| Row::new(name, [(US, Once(crowd))]).show(LastAnswer);
    Suite {
        name: "once",
        about: "Four processes make 50 calls each on one key, with `once_per`. Of the deliveries \
            the first fails and the second is killed with its process, and the time counts from \
            the success of the third. In the stampede the rest read the result from Redis in a \
            `fallback`, and the time counts from the start. Work that is repeated fails the run.",
        rounds: ROUNDS,
        span: ms(0),
        rows: vec![
            crowd("200 deliveries of one event", Crowd::Deliveries),
            crowd("a stampede of 200, 500 ms of work", Crowd::Stampede),
        ],
    }
}

pub fn leaders() -> Suite {
    Suite {
        name: "leaders",
        about: "Elections on Redis. A leader shuts down while two other clients stand.",
        rounds: ROUNDS,
        span: ms(0),
        rows: vec![
            Row::new("graceful stop, cooldown of 1 s", [(US, LeaderStops(ms(1000)))]).show(Succession),
        ],
    }
}
