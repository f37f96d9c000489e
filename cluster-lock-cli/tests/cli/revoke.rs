//! `revoke`.

use testbed::concurrently;

use crate::rig::{Rig, TREE, assert_gone};

#[test]
fn revoke() {
    concurrently![
        a_running_command_is_ended_and_then_the_key_is_free,
        a_frozen_holder_keeps_the_key,
        what_cannot_be_stopped_is_left_alone,
        a_pattern_revokes_nothing_and_says_so,
    ];
}

async fn a_running_command_is_ended_and_then_the_key_is_free() {
    let rig = Rig::new();
    let mut job = rig.job(&[], &format!("trap '' TERM; {TREE}"));
    let pids = job.pids().await;
    let text = rig.cli(&["revoke", "job"]).await.ok();
    assert_gone(&pids);
    assert!(!rig.is_taken("job"));
    let stopped = format!("stopped sh in process {}", job.process.pid());
    assert!(text.starts_with(&stopped) && text.ends_with("\"job\" was freed\n"));
    job.end().await.failed(76, "revoked");

    let again = rig.cli(&["revoke", "job"]).await.ok();
    assert_eq!(again, "\"job\" is not held\n");
}

async fn a_frozen_holder_keeps_the_key() {
    let rig = Rig::new().with("CLUSTER_LOCK_LEASE", "10m");
    let mut job = rig.job(&[], "echo in; sleep 60");
    job.until("in").await;
    job.process.freeze();
    let output = rig.cli(&["revoke", "job"]).await;
    output.failed(75, "\"job\" stays taken until its lease ends in 9m");
    assert!(rig.is_taken("job"));

    job.process.resume();
    job.end().await.failed(76, "revoked");
    assert!(!rig.is_taken("job"));
}

async fn what_cannot_be_stopped_is_left_alone() {
    let rig = Rig::new();
    rig.redis.run(&["SET", "cluster-lock:foreign", "x"]);
    rig.job(&["--at-least", "1h"], "true").end().await.ok();
    for (key, reason) in [("foreign", "another library"), ("job", "at-least")] {
        rig.cli(&["revoke", key]).await.failed(75, reason);
        assert!(rig.is_taken(key));
    }
}

async fn a_pattern_revokes_nothing_and_says_so() {
    let rig = Rig::new();
    let guard = rig.take("shop:7").await;
    for action in ["show", "revoke"] {
        let output = rig.cli(&[action, "shop:*"]).await.failed(0, "only `list` takes a pattern");
        assert_eq!(output.out, "\"shop:*\" is not held\n");
    }
    guard.fencing_token().await.unwrap();
}
