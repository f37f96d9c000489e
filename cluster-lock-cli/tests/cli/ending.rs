//! The command, and all that it started, is gone before anyone else can have the lock.

use rustix::process::Signal;
use testbed::{concurrently, eventually};

use crate::rig::{Rig, TREE, assert_gone, is_running, parent, send};

#[test]
fn ending() {
    concurrently![
        when_run_is_killed,
        when_the_supervisor_is_killed,
        when_both_are_killed,
        when_run_is_frozen,
        when_the_supervisor_is_frozen_and_duration_ends,
        when_the_supervisor_is_frozen_and_the_key_is_gone,
        when_the_backend_is_cut_off,
        when_the_key_is_gone,
        when_duration_ends,
        but_not_for_a_short_outage,
        nor_for_a_stream_of_signals,
    ];
}

/// Only SIGKILL ends any of them.
fn stubborn() -> String {
    format!("trap '' TERM; {TREE}")
}

async fn when_run_is_killed() {
    let rig = Rig::new().with("CLUSTER_LOCK_LEASE", "10m");
    let mut job = rig.job(&[], &stubborn());
    let mut pids = job.pids().await;
    pids.push(parent(pids[0]));
    job.process.kill();
    eventually("all are gone", || !pids.iter().any(is_running)).await;
}

async fn when_the_supervisor_is_killed() {
    let rig = Rig::new();
    let mut job = rig.job(&[], &stubborn());
    let pids = job.pids().await;
    send(parent(pids[0]), Signal::KILL);
    let _next = rig.take("job").await;
    assert_gone(&pids);
    assert_eq!(job.end().await.status.code(), Some(128 + 9));
}

async fn when_both_are_killed() {
    let rig = Rig::new();
    let mut job = rig.job(&[], "echo pids $$ ready; exec sleep 60");
    let command = job.pids().await[0];
    job.process.freeze();
    send(parent(command), Signal::KILL);
    job.process.kill();
    eventually("the command is gone", || !is_running(&command)).await;
}

/// The lease is long, so that the margin at its end is wide enough for a busy machine.
async fn when_run_is_frozen() {
    let rig = Rig::new().with("CLUSTER_LOCK_LEASE", "16s");
    let mut job = rig.job(&[], &stubborn());
    let pids = job.pids().await;
    job.process.freeze();
    let _next = rig.take("job").await;
    assert_gone(&pids);
    job.process.resume();
    job.end().await.failed(76, "was lost");
    assert!(rig.is_taken("job"), "the next holder keeps its lock");
}

async fn when_the_supervisor_is_frozen_and_duration_ends() {
    let rig = Rig::new();
    let mut job = rig.job(&["--duration", "8s"], &stubborn());
    let mut pids = job.pids().await;
    let supervisor = parent(pids[0]);
    pids.push(supervisor);
    send(supervisor, Signal::STOP);
    job.end().await.failed(124, "duration of 8s");
    assert_gone(&pids);
}

async fn when_the_supervisor_is_frozen_and_the_key_is_gone() {
    let rig = Rig::new().with("CLUSTER_LOCK_LEASE", "10m");
    let mut job = rig.job(&[], &stubborn());
    let pids = job.pids().await;
    send(parent(pids[0]), Signal::STOP);
    // Each is a message that the supervisor does not read, so that `run` has no room for another.
    for _ in 0..1000 {
        job.signal(Signal::USR1);
        tokio::time::sleep(testbed::ms(1)).await;
    }
    rig.redis.run(&["FLUSHALL"]);
    job.end().await.failed(76, "no longer has it");
    assert_gone(&pids);
}

async fn when_the_backend_is_cut_off() {
    let (rig, proxy) = Rig::new().with("CLUSTER_LOCK_LEASE", "16s").proxied();
    let script = format!("trap 'echo warned; exec sleep 60' TERM; {TREE}");
    let mut job = rig.job(&["--on-unconfirmed", "run"], &script);
    let pids = job.pids().await;
    proxy.blackhole_all();
    let _next = rig.take("job").await;
    assert_gone(&pids);
    let output = job.end().await.failed(76, "could not be renewed");
    assert!(output.out.contains("warned"), "SIGTERM comes first");
}

async fn when_the_key_is_gone() {
    let rig = Rig::new().with("CLUSTER_LOCK_LEASE", "10m");
    let mut job = rig.job(&[], &stubborn());
    let pids = job.pids().await;
    rig.redis.run(&["FLUSHALL"]);
    job.end().await.failed(76, "no longer has it");
    assert_gone(&pids);
}

async fn when_duration_ends() {
    let rig = Rig::new();
    let mut job = rig.job(&["--duration", "12s"], &stubborn());
    let pids = job.pids().await;
    let _next = rig.take("job").await;
    assert_gone(&pids);
    job.end().await.failed(124, "duration of 12s");
}

async fn but_not_for_a_short_outage() {
    let (rig, proxy) = Rig::new().with("CLUSTER_LOCK_LEASE", "8s").proxied();
    let mut job = rig.job(&[], "echo in; sleep 9");
    job.until("in").await;
    proxy.refuse();
    tokio::time::sleep(testbed::secs(3)).await;
    proxy.heal();
    job.end().await.ok();
}

async fn nor_for_a_stream_of_signals() {
    let rig = Rig::new().with("CLUSTER_LOCK_LEASE", "8s");
    let mut job = rig.job(&[], "trap '' USR1; echo in; sleep 9");
    job.until("in").await;
    while job.process.exit_status().is_none() {
        job.signal(Signal::USR1);
        tokio::time::sleep(testbed::ms(20)).await;
    }
    job.end().await.ok();
}
