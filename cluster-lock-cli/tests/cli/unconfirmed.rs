//! The command, and all that it started, runs only on a fresh confirmation of its lease.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, getpgid, kill_process_group};
use testbed::{Proxy, ZooKeeperServer, assert_error, concurrently, eventually, ms, secs};
use tokio::time::sleep;

use crate::rig::{
    BINARY, CONTINUED, Cli, Rig, STOPPED, TREE, assert_gone, is_stopped, parent, send,
};

/// Redis starts no other body for this long after it may have forgotten a lease.
const RESTART_PAUSE: Duration = ms(2500);

/// Prints `at` and the time, again and again, from a child of the command.
const TICKER: &str = "(while :; do date '+at %s%N'; sleep 0.05; done) &";

#[test]
fn unconfirmed() {
    concurrently![
        an_outage_stops_the_tree_and_its_end_continues_it,
        a_frozen_run_stops_the_tree,
        a_frozen_supervisor_does_not_keep_the_tree_running,
        a_command_whose_key_is_gone_is_never_continued,
        a_command_whose_lease_ends_is_never_continued,
        a_stray_sigcont_is_undone,
        what_the_user_stopped_stays_stopped,
        a_signal_waits_until_the_command_continues,
        children_forked_during_the_stop_are_stopped,
        a_full_standard_error_delays_nothing,
        on_unconfirmed_run_is_never_stopped,
        memory_and_zookeeper_never_stop_it,
        after_a_restart_the_command_starts_once_the_old_holders_are_still,
    ];
}

/// The lease is long, so that only a confirmation is ever overdue.
fn rig() -> (Rig, Proxy) {
    Rig::new().with("CLUSTER_LOCK_LEASE", "10m").proxied()
}

/// A ticker and a [`TREE`], whose process ids are returned.
async fn ticking(rig: &Rig, options: &[&str], traps: &str) -> (Cli, Vec<u32>) {
    let job = rig.job(options, &format!("{traps}\n{TICKER}{TREE}"));
    let pids = job.pids().await;
    job.until("at ").await;
    (job, pids)
}

fn last_tick(job: &Cli) -> SystemTime {
    let out = job.read("out");
    let nanos = out.lines().rev().find_map(|line| line.strip_prefix("at ")?.parse().ok());
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.unwrap())
}

async fn until_stopped(pids: &[u32]) {
    eventually("all are stopped", || pids.iter().all(is_stopped)).await;
}

async fn until_continued(pids: &[u32]) {
    eventually("all continue", || !pids.iter().any(is_stopped)).await;
}

/// Asserts that the job is still by the time at which a successor could start, if the last
/// confirmation has been sent by now.
async fn assert_stops_in_time(job: &Cli, pids: &[u32]) {
    let successor_starts = SystemTime::now() + RESTART_PAUSE;
    sleep(RESTART_PAUSE + secs(1)).await;
    assert!(pids.iter().all(is_stopped), "not all of {pids:?} are stopped");
    assert!(last_tick(job) < successor_starts, "it was stopped too late");
}

async fn assert_ticks_on(job: &Cli) {
    let now = SystemTime::now();
    eventually("a new tick", || last_tick(job) > now).await;
}

async fn an_outage_stops_the_tree_and_its_end_continues_it() {
    let (rig, proxy) = rig();
    let (mut job, pids) = ticking(&rig, &[], "").await;
    for _ in 0..2 {
        proxy.blackhole_all();
        assert_stops_in_time(&job, &pids).await;
        proxy.heal();
        until_continued(&pids).await;
        assert_ticks_on(&job).await;
    }
    job.signal(Signal::TERM);
    let output = job.end().await;
    assert_eq!(output.status.code(), Some(128 + 15));
    let pause =
        [STOPPED, CONTINUED].map(|end| format!("cluster-lock: the lease on \"job\" {end}\n"));
    assert!(output.pauses.starts_with(&pause.concat().repeat(2)), "{output:#?}");
}

async fn a_frozen_run_stops_the_tree() {
    let (rig, _proxy) = rig();
    let (job, pids) = ticking(&rig, &["--on-unconfirmed", " Pause "], "").await;
    job.process.freeze();
    assert_stops_in_time(&job, &pids).await;
    job.process.resume();
    until_continued(&pids).await;
    eventually("it says so", || job.read("err").contains(CONTINUED)).await;
}

async fn a_frozen_supervisor_does_not_keep_the_tree_running() {
    let (rig, proxy) = rig();
    let (job, pids) = ticking(&rig, &[], "").await;
    let supervisor = parent(pids[0]);
    send(supervisor, Signal::STOP);
    proxy.refuse();
    assert_stops_in_time(&job, &pids).await;

    // `run` continues the supervisor only when a pause begins or ends, so now it acts alone.
    send(supervisor, Signal::STOP);
    until_stopped(&[supervisor]).await;
    send(pids[1], Signal::CONT);
    until_stopped(&pids).await;
    proxy.heal();
    until_continued(&pids).await;
}

/// Says so if it is ever continued, or handles SIGTERM.
const TELLTALE: &str = "trap 'echo ran again' CONT TERM";

async fn a_command_whose_key_is_gone_is_never_continued() {
    let (rig, proxy) = rig();
    let (mut job, pids) = ticking(&rig, &[], TELLTALE).await;
    proxy.refuse();
    assert_stops_in_time(&job, &pids).await;
    let before = job.read("out");
    rig.redis.run(&["FLUSHALL"]);
    let _next = rig.take("job").await;
    proxy.heal();
    let output = job.end().await.failed(76, "no longer has it");
    assert_gone(&pids);
    assert_eq!(output.out, before);
    assert!(!output.pauses.contains(CONTINUED), "{output:#?}");
}

async fn a_command_whose_lease_ends_is_never_continued() {
    let (rig, proxy) = Rig::new().with("CLUSTER_LOCK_LEASE", "10s").proxied();
    let (mut job, pids) = ticking(&rig, &[], TELLTALE).await;
    proxy.refuse();
    assert_stops_in_time(&job, &pids).await;
    let before = job.read("out");
    assert_eq!(job.end().await.failed(76, "could not be renewed").out, before);
    assert_gone(&pids);
}

async fn a_stray_sigcont_is_undone() {
    let (rig, _proxy) = rig();
    let (job, pids) = ticking(&rig, &[], "").await;
    job.process.freeze();
    until_stopped(&pids).await;
    // No signal tells the supervisor that a grandchild was continued.
    send(pids[1], Signal::CONT);
    until_stopped(&pids).await;

    rig.redis.freeze();
    let group = getpgid(Pid::from_raw(pids[0] as i32)).unwrap();
    kill_process_group(group, Signal::CONT).unwrap();
    until_stopped(&pids).await;
    rig.redis.resume();
    until_continued(&pids).await;
}

async fn what_the_user_stopped_stays_stopped() {
    let (rig, proxy) = rig();
    let (job, pids) = ticking(&rig, &[], "").await;
    let (others, users) = pids.split_at(2);
    send(users[0], Signal::STOP);
    until_stopped(users).await;
    proxy.refuse();
    until_stopped(others).await;
    proxy.heal();
    until_continued(others).await;
    assert_ticks_on(&job).await;
    assert!(is_stopped(&users[0]));
}

async fn a_signal_waits_until_the_command_continues() {
    let (rig, proxy) = rig();
    let (mut job, pids) = ticking(&rig, &[], "trap 'echo cleaning up; exit 7' TERM").await;
    proxy.refuse();
    until_stopped(&pids).await;
    job.signal(Signal::TERM);
    sleep(secs(1)).await;
    assert!(pids.iter().all(is_stopped) && !job.read("out").contains("cleaning up"));
    proxy.heal();
    assert_eq!(job.end().await.status.code(), Some(7));
    assert_gone(&pids);
}

async fn children_forked_during_the_stop_are_stopped() {
    let (rig, proxy) = rig();
    // One shell forks all the time. In the chain beside it each process starts the next and exits,
    // so one reading of the tree is soon out of date.
    let forking = r#"
        while :; do (sleep 1; date '+at %s%N') & sleep 0.02; done &
        export NEXT='date "+at %s%N"; sleep 0.2; sh -c "$NEXT" &'; sh -c "$NEXT""#;
    let (job, pids) = ticking(&rig, &[], forking).await;
    proxy.refuse();
    assert_stops_in_time(&job, &pids).await;
}

async fn a_full_standard_error_delays_nothing() {
    let (rig, proxy) = rig();
    let line = format!("exec 3>&1; '{BINARY}' run job -- sh -c \"$SCRIPT\" 2>&1 >&3 | sleep 60");
    let script = format!("yes >&2 & {TREE}");
    let job = Cli::spawn(rig.program(&["sh", "-c", &line]).env("SCRIPT", script));
    let pids = job.pids().await;
    proxy.refuse();
    until_stopped(&pids).await;
    sleep(secs(1)).await;
    proxy.heal();
    until_continued(&pids).await;
}

/// Asserts that the job runs on for longer than a confirmation lasts, while `run` is frozen.
async fn assert_never_stopped(rig: Rig, options: &[&str]) {
    let rig = rig.with("CLUSTER_LOCK_LEASE", "30s");
    let (mut job, pids) = ticking(&rig, options, "trap 'echo continued' CONT").await;
    job.process.freeze();
    sleep(secs(4)).await;
    assert!(!pids.iter().any(is_stopped));
    assert_ticks_on(&job).await;
    job.process.resume();
    job.signal(Signal::TERM);
    let output = job.end().await;
    assert!(output.pauses.is_empty() && !output.out.contains("continued"), "{output:#?}");
}

async fn on_unconfirmed_run_is_never_stopped() {
    assert_never_stopped(Rig::new(), &["--on-unconfirmed", " RUN "]).await;
    let mut misspelt = Rig::new().job(&["--on-unconfirmed", "stop"], "true");
    misspelt.end().await.failed(64, "write `pause` or `run`");
}

async fn memory_and_zookeeper_never_stop_it() {
    let zookeeper = ZooKeeperServer::start();
    let on = |url| assert_never_stopped(Rig::new().with("CLUSTER_LOCK_URL", url), &[]);
    tokio::join!(on("memory://".to_owned()), on(zookeeper.url()));
}

/// Readers, so that one key has two old holders: a body that can reach Redis, and a command that
/// is cut off from it.
async fn after_a_restart_the_command_starts_once_the_old_holders_are_still() {
    let (rig, proxy) = rig();
    let (old_job, _) = ticking(&rig, &["--shared"], "").await;
    let url = rig.redis.url();
    let mut rig = rig.with("CLUSTER_LOCK_URL", url).with("CLUSTER_LOCK_RESTART_PAUSE", "on");
    let last_poll = Cell::new(None);
    let old_body = rig.client.lock("job").shared().run(async {
        loop {
            last_poll.set(Some(SystemTime::now()));
            sleep(ms(5)).await;
        }
    });
    let successor = async {
        eventually("the body runs", || last_poll.get().is_some()).await;
        proxy.refuse();
        rig.redis.restart();
        // The restart pause does not turn one try into a refusal.
        let mut job = rig.job(&["--timeout", "0"], "date '+at %s%N'");
        job.end().await.ok();
        last_tick(&job)
    };
    let (old_body, started): (Result<(), _>, _) = tokio::join!(old_body, successor);
    assert_error!(old_body, Lost);
    sleep(RESTART_PAUSE).await;
    assert!(last_poll.get() < Some(started), "the old body ran beside the new command");
    assert!(last_tick(&old_job) < started, "the old command ran beside the new one");
}
