//! `run` at a terminal, which `script` provides.

use rustix::process::Signal;
use testbed::{concurrently, eventually};

use crate::rig::{BINARY, Cli, Rig, send, status};

#[test]
fn terminal() {
    concurrently![it_says_what_it_waits_for_and_lets_the_command_read, ctrl_c_arrives_once];
}

/// Runs `script` under the lock, from a shell that outlives Ctrl-C.
fn at_a_terminal(rig: &Rig, script: &str) -> Cli {
    let line = format!("trap : INT; '{BINARY}' run job -- sh -c \"$SCRIPT\"; echo status $?.");
    let mut command = rig.program(&["script", "--quiet", "--command", &line, "/dev/null"]);
    Cli::spawn(command.env("SCRIPT", script))
}

async fn it_says_what_it_waits_for_and_lets_the_command_read() {
    let rig = Rig::new();
    let guard = rig.take("job").await;
    let mut terminal = at_a_terminal(&rig, "test -t 0 && read name && echo hello $name");
    terminal.until(r#"waiting for "job", held by tester in process"#).await;
    guard.release().await.unwrap();
    terminal.type_in("Ann\n");
    assert!(terminal.until("status 0.").await.contains("hello Ann"));
}

async fn ctrl_c_arrives_once() {
    let rig = Rig::new();
    let mut terminal = at_a_terminal(
        &rig,
        "trap 'echo interrupted' INT; trap 'exit 3' USR1; echo ready; while :; do sleep 0.1; done",
    );
    terminal.until("ready").await;
    let mut lock = rig.client.inspect("job").await.unwrap().unwrap();
    let run = lock.holders.remove(0).holder.unwrap().pid;

    // Two signals that come close together count as one, so `run` gets its own later.
    send(run, Signal::STOP);
    eventually("it stops", || status(run, "State").unwrap() == "T").await;
    terminal.type_in("\x03");
    terminal.until("interrupted").await;
    send(run, Signal::CONT);
    send(run, Signal::USR1);
    let screen = terminal.until("status 3.").await;
    assert_eq!(screen.matches("interrupted").count(), 1, "{screen}");
}
