//! Every suite, row and target.

use testbed::ms;

use super::Contender::*;
use super::Failure::*;
use super::Feature::*;
use super::Trial::*;
use super::*;
use crate::protocol::Metric::*;
use crate::protocol::Probe;

pub const PEERS: &str = "peers";
pub const OVERLOAD: &str = "overload";

pub fn suites() -> Vec<Suite> {
    vec![
        peers(), wide(), memory(), limits(), quotas(), features(), forms(), once(), leaders(),
        http(), topologies(), sharding(), zookeeper(), zookeeper_features(), scale(), footprint(), overload(),
    ]
}

const ONE_CALLER: Load = Load {
    backend: Backend::Redis,
    processes: 1,
    tasks: 1,
    keys: Keys::PerTask,
    key_bytes: 0,
    body: Body::Empty,
    current_thread: false,
};
const DISTINCT: Load = Load { tasks: 256, ..ONE_CALLER };
const HOT: Load = Load { processes: 4, tasks: 16, keys: Keys::One, ..ONE_CALLER };
const HOT_UPDATE: Load = Load { body: Body::Update, ..HOT };
const RELAY: Load = Load { processes: 8, tasks: 1, ..HOT_UPDATE };

const US: Column = "cluster-lock";
const BEST_PEER: &[Column] = &["rslock", "async-redis-lock", "distkit"];
const BARE: &[Column] = &["bare commands"];

const FAIR: f64 = 0.98;

const fn ours(feature: Feature) -> Contender {
    Ours(feature, Interface::Attribute)
}

/// Sets contenders side by side on one load.
fn race(name: &str, load: Load, field: impl IntoIterator<Item = (Column, Contender)>) -> Row {
    let trial = |(column, contender)| (column, Calls(contender, load));
    Row::new(name, field.into_iter().map(trial))
}

fn beside_peers(name: &str, load: Load) -> Row {
    let field = [
        (US, ours(Plain)),
        (BEST_PEER[0], Rslock),
        (BEST_PEER[1], AsyncRedisLock),
        (BEST_PEER[2], Distkit),
        (BARE[0], BareCommands),
    ];
    // distkit refuses longer keys.
    let able = |(_, contender): &_| !matches!(contender, Distkit) || load.key_bytes <= 255;
    race(name, load, field.into_iter().filter(able))
}

fn peers() -> Suite {
    Suite {
        name: PEERS,
        about: "`#[cluster_lock]` beside other Redis locks, all at their default settings. A peer \
            that gives up is called again. Bare commands are `SET NX PX` and a release script on \
            one connection, retried every millisecond. The wait is that of the worst-off process, \
            and Jain's index is over the calls of all tasks. A lost update fails the run.",
        rounds: 5,
        span: ms(1000),
        rows: vec![
            beside_peers("one caller", ONE_CALLER)
                .compare(Rate, BARE).target(0.95),
            beside_peers("256 tasks, distinct keys", DISTINCT)
                .compare(Rate, BEST_PEER).target(2.0),
            beside_peers("one key, 4 processes × 16 tasks, empty body", HOT)
                .compare(Rate, BEST_PEER).target(100.0)
                .compare(Wait, BEST_PEER)
                .show(Fairness).target(FAIR),
            beside_peers("one key, 4 processes × 16 tasks, GET then SET", HOT_UPDATE)
                .compare(Rate, BEST_PEER).target(1.6)
                .compare(Wait, BEST_PEER).target(1.0 / 20.0)
                .show(Fairness).target(FAIR),
            beside_peers("one key, 8 processes × 1 task, GET then SET", RELAY)
                .compare(Rate, BEST_PEER).target(0.9)
                .compare(Wait, BEST_PEER).target(1.0 / 30.0)
                .show(Fairness).target(FAIR),
        ],
    }
}

fn wide() -> Suite {
    let one_thread = |load| Load { current_thread: true, ..load };
    let slow_link = |load| Load { backend: Backend::SlowLink, ..load };
    let sleeping = |millis, load| Load { body: Body::Sleep(ms(millis)), ..load };
    let loads = [
        ("4 tasks, distinct keys", Load { tasks: 4, ..DISTINCT }),
        ("16 tasks, distinct keys", Load { tasks: 16, ..DISTINCT }),
        ("2,000 tasks, distinct keys", Load { tasks: 2000, ..DISTINCT }),
        ("current-thread runtime, one caller", one_thread(ONE_CALLER)),
        ("current-thread runtime, distinct keys", one_thread(DISTINCT)),
        ("current-thread runtime, one key, GET then SET", one_thread(HOT_UPDATE)),
        ("1 ms link, one caller", slow_link(ONE_CALLER)),
        ("1 ms link, distinct keys", slow_link(DISTINCT)),
        ("1 ms link, one key, GET then SET", slow_link(HOT_UPDATE)),
        ("1,000-byte keys, distinct", Load { key_bytes: 1000, ..DISTINCT }),
        ("1,000 skewed keys, GET then SET", Load { keys: Keys::Skewed(1000), ..HOT_UPDATE }),
        ("1 ms body, distinct keys", sleeping(1, DISTINCT)),
        ("1 ms body, one key, 4 × 4 tasks", sleeping(1, Load { tasks: 4, ..HOT })),
        ("100 ms body, distinct keys", sleeping(100, DISTINCT)),
        ("100 ms body, one key, 2 × 1 task", sleeping(100, Load { processes: 2, ..RELAY })),
    ];
    let row = |(name, load): (_, Load)| {
        let row = beside_peers(name, load).compare(Rate, BEST_PEER);
        if load.processes > 1 { row.compare(Wait, BEST_PEER) } else { row }
    };
    Suite {
        name: "wide",
        about: "The same contenders under other conditions. Unless the row says otherwise, \
            distinct keys have 256 tasks, and shared keys 4 processes × 16 tasks. The link is a proxy \
            that delays each direction by about 1 ms. The update in a body bypasses it.",
        rounds: 3,
        span: ms(300),
        rows: loads.map(row).into(),
    }
}

fn memory() -> Suite {
    const MUTEX: &[Column] = &["tokio Mutex"];
    let load = Load { backend: Backend::Memory, ..ONE_CALLER };
    Suite {
        name: "memory",
        about: "`#[cluster_lock]` on `memory://`, beside a `tokio::sync::Mutex` that is found in a \
            hash map by a formatted key.",
        rounds: 5,
        span: ms(300),
        rows: vec![
            race("one caller", load, [(US, ours(Plain)), (MUTEX[0], TokioMutex)])
                .compare(TimeEach, MUTEX).target(10.0),
        ],
    }
}

fn limits() -> Suite {
    const SCRIPT: &[Column] = &["one script a call"];
    const LOCK: &[Column] = &["plain lock"];
    let rate = |name, algorithm, keys| {
        let field = [(US, ours(algorithm)), (SCRIPT[0], ScriptPerCall)];
        race(name, Load { keys, ..DISTINCT }, field).compare(Rate, SCRIPT).target(2.0)
    };
    let permit = |name, load| {
        race(name, load, [(US, ours(Permit)), (LOCK[0], ours(Plain))]).compare(Rate, LOCK)
    };
    Suite {
        name: "limits",
        about: "The limit attributes on Redis, with 256 tasks. The other limiter is a fixed \
            window in one script, on a multiplexed connection. No call is refused.",
        rounds: 3,
        span: ms(400),
        rows: vec![
            rate("sliding rate limit, one key", Sliding, Keys::One),
            rate("fixed rate limit, one key", Fixed, Keys::One),
            rate("bucket rate limit, one key", Bucket, Keys::One),
            rate("sliding rate limit, distinct keys", Sliding, Keys::PerTask),
            rate("fixed rate limit, distinct keys", Fixed, Keys::PerTask),
            rate("bucket rate limit, distinct keys", Bucket, Keys::PerTask),
            permit("permit, distinct keys", DISTINCT).target(0.5),
            permit("10 permits, one key", Load { keys: Keys::One, ..DISTINCT }),
        ],
    }
}

fn quotas() -> Suite {
    let row = |(name, algorithm)| {
        let field = [
            ("check", Ours(algorithm, Interface::Guard)),
            ("peek", OnQuota(Errand::Peek, algorithm)),
            ("check and refund", OnQuota(Errand::Refund, algorithm)),
            ("check and reset", OnQuota(Errand::Reset, algorithm)),
        ];
        race(name, DISTINCT, field).show(Rate)
    };
    Suite {
        name: "quotas",
        about: "Reading quotas and giving units back, on Redis, with 256 tasks on distinct keys. \
            A check with its refund or reset counts as one call. The peeks find unused quotas.",
        rounds: 3,
        span: ms(300),
        rows: vec![
            row(("sliding", Sliding)),
            row(("fixed", Fixed)),
            row(("bucket", Bucket)),
            race("refusal through a layer", DISTINCT, [("check", RefusingLayer)]).show(Rate),
        ],
    }
}

fn features() -> Suite {
    let places = [
        ("memory", Backend::Memory),
        ("Redis", Backend::Redis),
        ("Cluster", Backend::Cluster),
    ];
    let rows = |(place, backend)| feature_rows(place, Load { backend, ..DISTINCT });
    Suite {
        name: "features",
        about: "Each feature through each interface, with 256 tasks and an empty body, on \
            distinct keys unless the row says otherwise. For a rate limit the guard is `check`. \
            The layer is called as a tower service, with no socket.",
        rounds: 3,
        span: ms(150),
        rows: places.into_iter().flat_map(rows).collect(),
    }
}

fn forms() -> Suite {
    const ASYNC: &[Column] = &["async attribute"];
    let forms = [
        ("`on_drop = \"finish\"`", Form::Finish),
        ("`run_to_end`", Form::RunToEnd),
        ("`blocking`", Form::Blocking),
        ("`run_blocking`", Form::RunBlocking),
        ("`acquire_blocking`", Form::AcquireBlocking),
    ];
    let loads = [("one caller", ONE_CALLER), ("16 callers", Load { tasks: 16, ..DISTINCT })];
    let rows = |(name, form)| loads.map(|(callers, load)| {
        let field = [(US, OursIn(form)), (ASYNC[0], ours(Plain))];
        race(&format!("{name}, {callers}"), load, field).compare(Rate, ASYNC).target(0.5)
    });
    Suite {
        name: "forms",
        about: "A plain lock on Redis in each form that outlives its caller or blocks a thread, \
            with an empty body on distinct keys. With `blocking` and `acquire_blocking` each \
            caller is a thread.",
        rounds: 5,
        span: ms(400),
        rows: forms.into_iter().flat_map(rows).collect(),
    }
}

fn leaders() -> Suite {
    const LOCK: &[Column] = &["plain lock"];
    let stops = |name, cooldown| Row::new(name, [(US, LeaderStops(ms(cooldown)))]).show(Succession).target(0.2);
    Suite {
        name: "leaders",
        about: "Elections on Redis. A leader shuts down while two other clients stand.",
        rounds: 5,
        span: ms(300),
        rows: vec![
            stops("graceful stop, cooldown of 1 s", 1000),
            stops("graceful stop, cooldown of 100 ms", 100),
            race("empty terms, 256 elections", DISTINCT, [(US, OursIn(Form::Elect)), (LOCK[0], ours(Plain))])
                .compare(Rate, LOCK),
        ],
    }
}

fn zookeeper_features() -> Suite {
    let load = Load { backend: Backend::ZooKeeper, tasks: 32, ..DISTINCT };
    Suite {
        name: "zookeeper-features",
        about: "Each feature that ZooKeeper has through each interface, with 32 tasks and an \
            empty body, on distinct keys unless the row says otherwise.",
        rounds: 3,
        span: ms(300),
        rows: feature_rows("ZooKeeper", load).collect(),
    }
}

fn feature_rows(place: &str, load: Load) -> impl Iterator<Item = Row> {
    let features = [
        ("plain lock", Plain, Keys::PerTask),
        ("shared lock, one key", Shared, Keys::One),
        ("permit", Permit, Keys::PerTask),
        ("10 permits, one key", Permit, Keys::One),
        ("sliding rate limit", Sliding, Keys::PerTask),
        ("fixed rate limit", Fixed, Keys::PerTask),
        ("bucket rate limit", Bucket, Keys::PerTask),
        ("list of 3 keys", List, Keys::PerTask),
        ("nested call", Nested, Keys::PerTask),
        ("fencing token", Fencing, Keys::PerTask),
        ("`at_least`, new keys", AtLeast, Keys::PerCall),
    ];
    let row = move |(name, feature, keys): (&str, Feature, Keys)| {
        let column = |&interface: &Interface| (interface.name(), Ours(feature, interface));
        let field = feature.interfaces().iter().map(column);
        race(&format!("{place}: {name}"), Load { keys, ..load }, field).show(Rate)
    };
    features.into_iter().filter(move |&(_, feature, _)| load.backend.has(feature)).map(row)
}

fn http() -> Suite {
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
        rounds: 9,
        span: ms(1000),
        rows: vec![
            row("rate layer on memory", Backend::Memory, &others).target(0.9),
            row("rate layer on Redis", Backend::Redis, &[]),
        ],
    }
}

fn topologies() -> Suite {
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
        rounds: 3,
        span: ms(400),
        rows: vec![
            row("one caller", ONE_CALLER),
            row("256 tasks, distinct keys", DISTINCT),
            row("one key, 4 processes × 16 tasks, GET then SET", HOT_UPDATE).show(Wait),
            row("one key, 8 processes × 1 task, GET then SET", RELAY).show(Wait),
        ],
    }
}

fn sharding() -> Suite {
    const TAGGED: &[Column] = &["prefix `{locks}`"];
    let trial = |tagged| {
        Calls(ours(Plain), Load { backend: Backend::Sharded { tagged }, tasks: 32, ..DISTINCT })
    };
    Suite {
        name: "sharding",
        about: "`#[cluster_lock]` behind a proxy that answers `CROSSSLOT`, as Redis Enterprise does. \
            Any error fails the run.",
        rounds: 5,
        span: ms(500),
        rows: vec![
            Row::new("32 tasks, distinct keys", [(US, trial(false)), (TAGGED[0], trial(true))])
                .compare(Rate, TAGGED).target(0.5),
        ],
    }
}

fn zookeeper() -> Suite {
    const RECIPE: &[Column] = &["zookeeper-client"];
    let row = |name, load| {
        let load = Load { backend: Backend::ZooKeeper, ..load };
        race(name, load, [(US, ours(Plain)), (RECIPE[0], ZooKeeperRecipe)]).compare(Rate, RECIPE)
    };
    Suite {
        name: "zookeeper",
        about: "`#[cluster_lock]` beside the lock recipe of zookeeper-client, on one server that \
            does not sync to disk. The recipe does not wait for its release.",
        rounds: 3,
        // The server's JVM takes a second to warm up.
        span: ms(2000),
        rows: vec![
            row("one caller", ONE_CALLER).target(0.9),
            row("one key, 4 processes × 16 tasks, empty body", HOT).target(2.0)
                .compare(Wait, RECIPE),
            row("one key, 4 processes × 16 tasks, GET then SET", HOT_UPDATE).target(2.0)
                .compare(Wait, RECIPE),
        ],
    }
}

fn scale() -> Suite {
    const SMALL: &[Column] = &["a tenth the size"];
    /// No growth, with room for noise.
    const FLAT: f64 = 1.25;
    let sizes = |name, large, small| Row::new(name, [(US, large), (SMALL[0], small)]);
    let timed = |name, large, small| {
        sizes(name, large, small)
            .compare(TimeEach, SMALL).target(FLAT)
            .show(LongestScript).target(0.005)
    };
    let held = |locks, seconds| Footprint(Probe::Held { locks, seconds });
    let waiters = |count| Footprint(Probe::Waiters(count));
    let list = |length| Footprint(Probe::List(length));
    let churn = |keys| Footprint(Probe::Churn(keys));
    let relay = |processes| LoggedCalls(ours(Plain), Load { processes, ..RELAY });
    Suite {
        name: "scale",
        about: "`#[cluster_lock]` on Redis at large sizes. The time is for one key or one \
            hand-over. Bytes are heap, beyond what the task takes without the attribute. For \
            held locks they are the median of 20 readings a second, and the most is during a \
            wave of renewals. The longest script is from `SLOWLOG`, and is shown as at least \
            100 µs. That counts the time that Redis waits for a core, so a lone client runs \
            under `nice`.",
        rounds: 1,
        span: ms(2000),
        rows: vec![
            timed("100,000 locks held for 32 s", held(100_000, 32), held(10_000, 3))
                .show(BytesEach).target(1000.0)
                .show(MostBytesEach)
                .show(Cpu),
            timed("100,000 waiters on one key", waiters(100_000), waiters(10_000))
                .show(BytesEach).target(1000.0),
            timed("100 processes on one key", relay(100), relay(10))
                .show(Fairness).target(FAIR),
            timed("a list of 1,000 keys", list(1000), list(100)),
            sizes("after a million distinct keys", churn(1_000_000), churn(100_000))
                .compare(Heap, SMALL).target(FLAT)
                .show(RedisKeys).target(0.0),
        ],
    }
}

fn footprint() -> Suite {
    let probe = |name, probe| Row::new(name, [(US, Footprint(probe))]);
    Suite {
        name: "footprint",
        about: "What a client and a limit cost at rest. The CPU time includes waking up to \
            end the measurement.",
        rounds: 1,
        span: ms(0),
        rows: vec![
            probe("a client idle for 5 s", Probe::Idle)
                .show(Cpu).target(0.0001)
                .show(Sent).target(0.0),
            probe("one sliding key, limit = 1,000,000", Probe::Sliding(1_000_000))
                .show(RedisBytes).target(4000.0),
        ],
    }
}

fn once() -> Suite {
    let crowd = |name, crowd| Row::new(name, [(US, Once(crowd))]).show(LastAnswer);
    Suite {
        name: "once",
        about: "Four processes make 50 calls each on one key, with `once_per`. Of the deliveries \
            the first fails and the second is killed with its process, and the time counts from \
            the success of the third. In the stampede the rest read the result from Redis in a \
            `fallback`, and the time counts from the start. Work that is repeated fails the run.",
        rounds: 5,
        span: ms(0),
        rows: vec![
            crowd("200 deliveries of one event", Crowd::Deliveries).target(0.05),
            crowd("a stampede of 200, 500 ms of work", Crowd::Stampede).target(0.6),
        ],
    }
}

fn overload() -> Suite {
    const SMALL: &[Column] = &["100,000 calls"];
    let alone = |name, trial| Row::new(name, [(US, trial)]);
    let outage = |name, failure, seconds, calls_a_second| {
        alone(name, Overloaded(Overload::Outage { failure, seconds, calls_a_second }))
            .show(Drain).target(5.0)
            .show(PeakMemory).target(600e6)
            .show(Refused)
            .show(Lost)
    };
    let burst = |name, calls| {
        let trial = |calls| Overloaded(Overload::Burst(calls));
        Row::new(name, [(US, trial(calls)), (SMALL[0], trial(100_000))])
            .compare(TimeEach, SMALL).target(1.5)
            .show(PeakMemory)
            .show(Refused)
    };
    let held = Overloaded(Overload::Held { locks: 400_000, seconds: 60 });
    let renewed = Footprint(Probe::Held { locks: 100_000, seconds: 30 });
    Suite {
        name: OVERLOAD,
        about: "One process with more work than it or Redis can keep up with. Through an outage \
            it holds 20 locks, and makes calls on new keys at a steady rate. It has drained when \
            all calls that were made before Redis returned have ended; new ones keep coming until \
            then. A killed Redis comes back empty, so it has lost the 20 locks, and its restart \
            pause is part of the drain. For the long outage their lease is 140 s. Of the 400,000 \
            bodies, 1,000 are woken every 50 ms, so that a pause shows.",
        rounds: 1,
        span: ms(0),
        rows: vec![
            outage("frozen for 12 s, 25,000 calls a second", Frozen, 12, 25_000).target(0.0),
            outage("killed for 12 s, 25,000 calls a second", Killed, 12, 25_000),
            outage("frozen for 70 s, 5,000 calls a second", Frozen, 70, 5000).target(0.0),
            alone("400,000 locks held for a minute", held)
                .show(Lost).target(0.0)
                .show(Paused).target(0.0)
                .show(Refused).target(0.0)
                .show(PeakMemory),
            burst("400,000 calls at once", 400_000),
            burst("1,000,000 calls at once", 1_000_000),
            alone("100,000 locks renewed for 30 s", renewed)
                .show(RedisCpu)
                .show(Cpu),
        ],
    }
}
