//! `revoke`.

use testbed::concurrently;

use crate::rig::{Rig, TREE, assert_gone};

#[test]
fn revoke() {
    concurrently![
        a_running_command_is_ended_and_then_the_key_is_free,
        a_frozen_holder_keeps_the_key,
        what_cannot_be_stopped_is_left_alone,
        a_key_that_is_kept_for_an_ended_call_is_cleared,
        permits_are_revoked_by_the_name_of_their_limit,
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
    rig.cli(&["revoke", "foreign"]).await.failed(75, "another library");
    assert!(rig.is_taken("foreign"));
}

async fn a_key_that_is_kept_for_an_ended_call_is_cleared() {
    let rig = Rig::new();
    for option in ["--at-least", "--once-per"] {
        rig.job(&[option, "1h"], "true").end().await.ok();
        let text = rig.cli(&["revoke", "job"]).await.ok();
        assert!(text.starts_with("cleared what was kept for sh in process"), "{text}");
        assert!(!rig.is_taken("job"));
    }
}

async fn permits_are_revoked_by_the_name_of_their_limit() {
    let rig = Rig::new();
    let limit = testbed::client(rig.redis.url()).concurrency_limit("tenant", 2).name("pdf");
    let permit = limit.acquire().await.unwrap();
    let revoke = rig.cli(&["revoke", "tenant", "--limit", "pdf"]);
    let (output, _) = tokio::join!(revoke, async move { permit.lost().await });
    assert!(output.ok().starts_with("stopped pdf in process"));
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
