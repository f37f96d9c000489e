//! A deterministic simulation of several processes that share one store.
//!
//! Each process is a real [`Engine`](super::Engine) with real calls. Only time, the keeper, the
//! network and the store are models. A [`script::Script`] says what callers do and what goes wrong,
//! and a seed decides every delay and the order of all that is due at the same moment. The
//! [`world::World`] takes one step at a time, and [`checks`] judges it after each.
//!
//! [`scenarios`] pins the documented bounds and past faults. The test here runs random scripts.
//! `SEED=n` replays one of them and prints its steps, and `HISTORIES=n` runs more or fewer.

mod caller;
mod checks;
mod network;
mod scenarios;
mod script;
mod store;
mod world;

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use self::script::Script;
use self::world::World;
use crate::runtime::Moment;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The moment that comes this long after a history begins.
fn after(span: Duration) -> Moment {
    Moment::LONG_AGO + Duration::from_secs(1000) + span
}

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[test]
fn random_histories_pass_every_check() {
    if let Some(seed) = setting("SEED") {
        let script = Script { trace: true, ..Script::random(seed) };
        eprintln!("{script:#?}");
        World::run(script);
        return;
    }
    let histories = setting("HISTORIES").unwrap_or(10_000);
    let (next, failed) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < histories.min(failed.load(Relaxed))
        {
            if catch_unwind(|| World::run(Script::random(seed))).is_err() {
                failed.fetch_min(seed, Relaxed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let seed = failed.into_inner();
    assert!(
        seed == u64::MAX,
        "replay it: SEED={seed} cargo test --workspace --lib random_histories"
    );
}

#[test]
fn a_seed_gives_the_same_history_each_time() {
    for seed in 0..20 {
        assert_eq!(World::run(Script::random(seed)), World::run(Script::random(seed)));
    }
}
