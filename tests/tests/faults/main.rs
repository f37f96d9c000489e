//! Real processes take locks and permits while faults strike at random, and a checker judges what
//! they logged. docs/guarantees.md has the rules, and scripts/fault-test makes the runs long.
//!
//! [`schedule`] plans the faults, [`run`] deals them to the [`backends`] and to each [`client`], in
//! which a [`worker`] writes a [`journal`]. Together these make the [`history`] for the [`checker`].

mod backends;
mod checker;
mod client;
mod history;
mod journal;
mod run;
mod schedule;
mod store;
mod summary;
mod worker;

use std::path::Path;
use std::{env, fs, thread};

use testbed::{Cluster, Parent, RedisServer, Sentinel, ZooKeeperEnsemble};

use crate::backends::{Backend, FAILOVER_AFTER};
use crate::checker::{Rule, check};
use crate::run::{Settings, run};
use crate::summary::summary;

/// Four rounds: every fault of a client, and four of the backend.
const SHORT_RUN: u64 = 16;

#[test]
fn single() {
    survives(RedisServer::start);
}

#[test]
fn sentinel() {
    survives(|| Sentinel::start(FAILOVER_AFTER));
}

#[test]
fn cluster() {
    survives(|| Cluster::start_with(1, FAILOVER_AFTER));
}

#[test]
fn zookeeper() {
    survives(ZooKeeperEnsemble::start);
}

#[test]
fn a_broken_lock_is_caught() {
    if let Some(parent) = Parent::of_rerun() {
        return worker::main(&parent);
    }
    let settings = Settings { seed: 1, faults: 4, broken: true };
    let broken = check(&run(&mut RedisServer::start(), &settings)).broken();
    for rule in [Rule::Exclusion, Rule::Fencing, Rule::NoLostUpdate] {
        assert!(broken.contains(&rule), "{rule:?} is not in {broken:?}");
    }
}

fn survives<B: Backend>(start: impl FnOnce() -> B) {
    if let Some(parent) = Parent::of_rerun() {
        return worker::main(&parent);
    }
    let seed = variable("FAULT_SEED").unwrap_or(1);
    let faults = variable("FAULT_COUNT").unwrap_or(SHORT_RUN) as usize;
    let history = run(&mut start(), &Settings { seed, faults, broken: false });
    let verdict = check(&history);

    let name = thread::current().name().expect("a test").to_owned();
    println!("\n{name}, seed {seed}\n{}", summary(&history, &verdict));
    if !verdict.violations.is_empty() {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{seed}.json"));
        let json = serde_json::to_vec(&history).expect("plain data");
        fs::write(&path, json).expect("room for the history");
        panic!("{:?} broken; the history is in {}", verdict.broken(), path.display());
    }
}

fn variable(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    let number = text.trim().parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}
