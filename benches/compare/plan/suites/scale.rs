//! What the library costs on Redis: at rest, at large sizes, and past what it can keep up with.

use super::Failure::*;
use super::*;

pub fn scale() -> Suite {
    const SMALL: &[Column] = &["a tenth the size"];
    let sizes = |name, large, small| Row::new(name, [(US, large), (SMALL[0], small)]);
    let timed = |name, large, small| {
        sizes(name, large, small)
            .compare(TimeEach, SMALL)
            .show(LongestScript)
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
                .show(BytesEach)
                .show(MostBytesEach)
                .show(Cpu),
            timed("100,000 waiters on one key", waiters(100_000), waiters(10_000))
                .show(BytesEach),
            timed("100 processes on one key", relay(100), relay(10))
                .show(Fairness),
            timed("a list of 1,000 keys", list(1000), list(100)),
            sizes("after a million distinct keys", churn(1_000_000), churn(100_000))
                .compare(Heap, SMALL)
                .show(RedisKeys),
        ],
    }
}

pub fn footprint() -> Suite {
    let probe = |name, probe| Row::new(name, [(US, Footprint(probe))]);
    Suite {
        name: "footprint",
        about: "What a client and a limit cost at rest. The CPU time includes waking up to \
            end the measurement.",
        rounds: 1,
        span: ms(0),
        rows: vec![
            probe("a client idle for 5 s", Probe::Idle)
                .show(Cpu)
                .show(Sent),
            probe("one sliding key, limit = 1,000,000", Probe::Sliding(1_000_000))
                .show(RedisBytes),
        ],
    }
}

pub fn overload() -> Suite {
    const SMALL: &[Column] = &["100,000 calls"];
    let alone = |name, trial| Row::new(name, [(US, trial)]);
    let outage = |name, failure, seconds, calls_a_second| {
        alone(name, Overloaded(Overload::Outage { failure, seconds, calls_a_second }))
            .show(Drain)
            .show(PeakMemory)
            .show(Refused)
            .show(Lost)
    };
    let burst = |name, calls| {
        let trial = |calls| Overloaded(Overload::Burst(calls));
        Row::new(name, [(US, trial(calls)), (SMALL[0], trial(100_000))])
            .compare(TimeEach, SMALL)
            .show(PeakMemory)
            .show(Refused)
    };
    let held = Overloaded(Overload::Held { locks: 400_000, seconds: 60 });
    let renewed = Footprint(Probe::Held { locks: 100_000, seconds: 30 });
    Suite {
        name: "overload",
        about: "One process with more work than it or Redis can keep up with. Through an outage \
            it holds 20 locks, and makes calls on new keys at a steady rate. It has drained when \
            all calls that were made before Redis returned have ended; new ones keep coming until \
            then. A killed Redis comes back empty, so it has lost the 20 locks, and its restart \
            pause is part of the drain. For the long outage their lease is 140 s. Of the 400,000 \
            bodies, 1,000 are woken every 50 ms, so that a pause shows.",
        rounds: 1,
        span: ms(0),
        rows: vec![
            outage("frozen for 12 s, 25,000 calls a second", Frozen, 12, 25_000),
            outage("killed for 12 s, 25,000 calls a second", Killed, 12, 25_000),
            outage("frozen for 70 s, 5,000 calls a second", Frozen, 70, 5000),
            alone("400,000 locks held for a minute", held)
                .show(Lost)
                .show(Paused)
                .show(Refused)
                .show(PeakMemory),
            burst("400,000 calls at once", 400_000),
            burst("1,000,000 calls at once", 1_000_000),
            alone("100,000 locks renewed for 30 s", renewed)
                .show(RedisCpu)
                .show(Cpu),
        ],
    }
}
