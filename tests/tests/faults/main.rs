//! Real processes take locks and permits while faults strike at random, and a checker judges what
//! they logged. docs/guarantees.md has the rules, and scripts/fault-test makes the runs long.
//!
//! [`schedule`] plans the faults, [`run`] deals them to the [`backends`], to each [`client`] and to
//! its [`links`], while [`short_lived`] processes come and go. In every process a [`worker`] writes
//! a [`journal`]. Together these make the [`history`] for the [`checker`].

mod backends;
mod checker;
mod client;
mod history;
mod journal;
mod links;
mod run;
mod schedule;
mod short_lived;
mod store;
mod summary;
mod worker;

use std::path::Path;
use std::{env, fs, thread};

use testbed::{Cluster, Network, Parent, RedisServer, Sentinel, ZooKeeperEnsemble};

use crate::backends::{Backend, FAILOVER_AFTER, Postgres, allow_eviction};
use crate::checker::{Rule, check};
use crate::run::{Settings, run};
use crate::summary::{summary, table_row};

#[test]
fn single() {
    survives(12, RedisServer::start);
}

#[test]
fn sentinel() {
    survives(16, start_sentinel);
}

#[test]
fn cluster() {
    survives(16, start_cluster);
}

// The library does more on a server that can evict, so each topology is run both ways.

#[test]
fn single_evicting() {
    survives(8, || {
        let server = RedisServer::start();
        allow_eviction(&server);
        server
    });
}

#[test]
fn sentinel_evicting() {
    survives(8, || {
        let sentinel = start_sentinel();
        sentinel.nodes.iter().for_each(allow_eviction);
        sentinel
    });
}

#[test]
fn cluster_evicting() {
    survives(8, || {
        let cluster = start_cluster();
        cluster.nodes.iter().for_each(allow_eviction);
        cluster
    });
}

#[test]
fn postgres() {
    survives(12, Postgres::with_asynchronous_standby);
}

#[test]
fn postgres_synchronous() {
    survives(8, Postgres::with_synchronous_standby);
}

#[test]
fn zookeeper() {
    survives(12, ZooKeeperEnsemble::start);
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

fn start_sentinel() -> Sentinel {
    Sentinel::start_in(Network::partitionable(), FAILOVER_AFTER)
}

fn start_cluster() -> Cluster {
    Cluster::start_in(Network::partitionable(), 1, FAILOVER_AFTER)
}

/// Unless `FAULT_COUNT` says otherwise, it deals `faults` faults: one in four to the backend.
fn survives<B: Backend>(faults: u64, start: impl FnOnce() -> B) {
    if let Some(parent) = Parent::of_rerun() {
        return worker::main(&parent);
    }
    let seed = variable("FAULT_SEED").unwrap_or(1);
    let faults = variable("FAULT_COUNT").unwrap_or(faults) as usize;
    let history = run(&mut start(), &Settings { seed, faults, broken: false });
    let verdict = check(&history);

    let name = thread::current().name().expect("a test").to_owned();
    let (summary, row) = (summary(&history, &verdict), table_row(&name, &history, &verdict));
    println!("\n{name}, seed {seed}\n{summary}\n{row}");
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
