//! `run --once-per`, and how a refusal is reported.

use testbed::concurrently;

use crate::rig::Rig;

#[test]
fn once() {
    concurrently![
        only_a_status_of_zero_marks_the_key,
        a_refusal_can_be_quiet_and_have_any_status,
        contradictions_are_refused_before_the_command_runs,
    ];
}

async fn only_a_status_of_zero_marks_the_key() {
    let rig = Rig::new();
    let job = async |script| rig.job(&["--once-per", "1h"], script).end().await;
    for failure in ["exit 3", "kill $$"] {
        job(failure).await;
        assert!(!rig.is_taken("job"), "{failure}");
    }
    let script = "trap 'exit 0' TERM; echo ready; while :; do sleep 0.05; done";
    let mut interrupted = rig.job(&["--once-per", "1h"], script);
    interrupted.until("ready").await;
    interrupted.process.terminate();
    assert!(interrupted.end().await.status.success() && !rig.is_taken("job"));

    assert_eq!(job("echo ran").await.ok(), "ran\n");
    assert_eq!(job("echo ran").await.failed(75, "already done").out, "");

    assert!(rig.cli(&["list"]).await.ok().contains("(done)"));
    assert!(rig.cli(&["show", "job"]).await.ok().starts_with("\"job\" is marked done"));
    assert_eq!(rig.cli(&["show", "job", "--json"]).await.json()["holders"][0]["done"], true);
}

async fn a_refusal_can_be_quiet_and_have_any_status() {
    let rig = Rig::new();
    let quiet = ["--timeout", "0", "--conflict-exit-code", "0", "--quiet"];
    let guard = rig.take("job").await;
    let loud = rig.job(&["--timeout", "0", "--conflict-exit-code", "9"], "true").end().await;
    loud.failed(9, "is held");
    assert_eq!(rig.job(&quiet, "echo ran").end().await.ok(), "");
    guard.release().await.unwrap();

    rig.job(&["--once-per", "1h"], "true").end().await.ok();
    assert_eq!(rig.job(&quiet, "echo ran").end().await.ok(), "");

    // Neither flag hides a failure.
    let rig = rig.with("CLUSTER_LOCK_LEASE", "soon");
    rig.job(&quiet, "true").end().await.failed(78, "CLUSTER_LOCK_LEASE");
}

async fn contradictions_are_refused_before_the_command_runs() {
    let rig = Rig::new();
    let mistakes: [(&[&str], _); 5] = [
        (&["--once-per", "1h", "--shared"], "--shared"),
        (&["--once-per", "1h", "--at-least", "1"], "--at-least"),
        (&["--once-per", "0"], "--once-per"),
        (&["--once-per", "soon"], "--once-per"),
        (&["--conflict-exit-code", "256"], "--conflict-exit-code"),
    ];
    for (options, words) in mistakes {
        assert_eq!(rig.job(options, "echo ran").end().await.failed(64, words).out, "");
    }
}
