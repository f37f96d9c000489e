//! `run` as a wrapper: exclusion, input and output, statuses and signals.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use testbed::{concurrently, secs};

use crate::rig::{BINARY, Cli, Rig, TREE, assert_gone, is_running};

#[test]
fn run() {
    concurrently![
        commands_take_turns,
        input_output_and_status_pass_through,
        a_busy_lock_has_its_own_status,
        at_least_lets_one_of_many_run,
        shared_commands_run_together,
        a_command_may_outlast_many_leases,
        a_command_that_cannot_start_frees_the_lock,
        signals_reach_the_command,
        a_signalled_shell_takes_its_children_along,
        a_signal_ends_the_wait,
        ignored_signals_stay_ignored,
        a_daemon_is_left_alone,
        it_works_in_a_pipeline,
    ];
}

async fn commands_take_turns() {
    let rig = Rig::new();
    let dir = rig.redis.dir().display();
    let script = format!(
        "cd {dir}; mkdir inside || exit; sleep 0.1
         echo $CLUSTER_LOCK_FENCING_TOKEN >>tokens; rmdir inside"
    );
    for mut job in [(); 6].map(|()| rig.job(&[], &script)) {
        job.end().await.ok();
    }
    let tokens = std::fs::read_to_string(format!("{dir}/tokens")).unwrap();
    let tokens: Vec<u64> = tokens.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(tokens.len(), 6);
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

async fn input_output_and_status_pass_through() {
    let rig = Rig::new();
    let script = r#"read line; echo "$line|$0|$1"; ls /proc/$$/fd; echo oops >&2; exit 42"#;
    let mut job = rig.start(&["run", "job", "--", "sh", "-c", script, "a  $b", "--help"]);
    job.type_in("hello\n");
    let output = job.end().await.failed(42, "oops");

    let mut bare = Cli::spawn(&mut rig.program(&["sh", "-c", script, "a  $b", "--help"]));
    bare.type_in("hello\n");
    assert!(output.out.starts_with("hello|a  $b|--help\n"));
    assert_eq!(output.out, bare.end().await.out, "no descriptor leaks");
    assert!(!rig.is_taken("job"));
}

async fn a_busy_lock_has_its_own_status() {
    let rig = Rig::new();
    let _guard = rig.take("job").await;
    let holder = format!("tester in process {}", std::process::id());
    for timeout in ["0", "-1", "0.3", " 300MS "] {
        let output = rig.job(&["--timeout", timeout], "echo ran").end().await;
        assert_eq!(output.failed(75, &holder).out, "");
    }
}

async fn at_least_lets_one_of_many_run() {
    let rig = Rig::new();
    let job = || rig.job(&["--at-least", "10m"], "echo ran");
    assert_eq!(job().end().await.ok(), "ran\n");
    assert_eq!(job().end().await.failed(75, "sh in process").out, "");
    assert!(rig.redis.pttl("cluster-lock:job") > 500_000);
}

async fn shared_commands_run_together() {
    let rig = Rig::new();
    let readers = [(); 2].map(|()| rig.job(&["--shared"], "echo in; read _"));
    for reader in &readers {
        reader.until("in").await;
    }
    let mut writer = rig.job(&["--timeout", "0"], "true");
    writer.end().await.failed(75, "is held");
}

async fn a_command_may_outlast_many_leases() {
    let rig = Rig::new().with("CLUSTER_LOCK_LEASE", "3s");
    let mut job = rig.job(&[], "echo in; read _");
    job.until("in").await;
    let stranger = rig.client.lock("job").timeout(secs(7)).acquire().await;
    testbed::assert_error!(stranger, Busy);
    job.type_in("\n");
    job.end().await.ok();
}

async fn a_command_that_cannot_start_frees_the_lock() {
    let rig = Rig::new();
    for (program, status) in [("no-such-program", 127), ("/dev/null", 126)] {
        let output = rig.cli(&["run", "job", "--", program]).await;
        output.failed(status, program);
        assert!(!rig.is_taken("job"));
    }
}

async fn signals_reach_the_command() {
    let rig = Rig::new();
    let mut job = rig.job(
        &[],
        "for name in HUP INT QUIT USR1 USR2; do trap \"echo $name\" $name; done
         trap 'echo TERM; read _; exit 7' TERM
         echo ready; while :; do sleep 0.1; done",
    );
    job.until("ready").await;
    for (signal, name) in [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
        (Signal::TERM, "TERM"),
    ] {
        job.signal(signal);
        job.until(name).await;
    }
    assert!(rig.is_taken("job"), "the command is still cleaning up");
    job.type_in("\n");
    assert_eq!(job.end().await.status.code(), Some(7));
    assert!(!rig.is_taken("job"));
}

async fn a_signalled_shell_takes_its_children_along() {
    let rig = Rig::new();
    for (trap, status) in [("", 128 + 15), ("trap 'exit 0' TERM", 0)] {
        let mut job = rig.job(&[], &format!("{trap}{TREE}"));
        let pids = job.pids().await;
        job.signal(Signal::TERM);
        let _next = rig.take("job").await;
        assert_gone(&pids);
        assert_eq!(job.end().await.status.code(), Some(status));
    }
}

async fn a_signal_ends_the_wait() {
    let rig = Rig::new();
    let _guard = rig.take("job").await;
    let mut job = rig.job(&[], "echo ran");
    rig.until_waited_for("job").await;
    job.signal(Signal::INT);
    let output = job.end().await;
    assert_eq!((output.status.signal(), &*output.out), (Some(2), ""));
    let lock = rig.client.inspect("job").await.unwrap().unwrap();
    assert_eq!(lock.waiters, []);
}

async fn ignored_signals_stay_ignored() {
    let rig = Rig::new();
    let script = "kill -HUP $$; echo survived";
    let words = ["nohup", BINARY, "run", "job", "--", "sh", "-c", script];
    let output = Cli::spawn(&mut rig.program(&words)).end().await;
    assert_eq!(output.ok(), "survived\n");

    let words = ["env", "--ignore-signal=CHLD", BINARY, "run", "job", "--", "false"];
    let output = Cli::spawn(&mut rig.program(&words)).end().await;
    assert_eq!((output.status.code(), &*output.err), (Some(1), ""));
}

async fn a_daemon_is_left_alone() {
    let rig = Rig::new();
    let mut job = rig.job(&[], "sleep 60 & echo pids $! ready");
    job.end().await.ok();
    assert!(job.pids().await.iter().all(is_running));
    assert!(!rig.is_taken("job"));
}

async fn it_works_in_a_pipeline() {
    let rig = Rig::new();
    let pipeline = format!("yes | '{BINARY}' run job -- cat | head -2; echo ${{PIPESTATUS[1]}}");
    let mut shell = Cli::spawn(&mut rig.program(&["bash", "--norc", "-c", &pipeline]));
    assert_eq!(shell.end().await.ok(), "y\ny\n141\n");
    assert!(!rig.is_taken("job"));
}
