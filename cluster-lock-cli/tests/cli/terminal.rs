//! `run` at a terminal, which `script` provides.

use rustix::process::Signal;
use testbed::{concurrently, eventually};

use crate::rig::{BINARY, CONTINUED, Cli, Rig, STOPPED, is_stopped, parent, send};

#[test]
fn terminal() {
    concurrently![
        it_says_what_it_waits_for_and_lets_the_command_read,
        ctrl_c_arrives_once,
        a_shell_keeps_its_job_in_the_foreground_during_a_pause,
        fg_continues_the_command_only_once_the_lease_is_confirmed
    ];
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
    eventually("it stops", || is_stopped(&run)).await;
    terminal.type_in("\x03");
    terminal.until("interrupted").await;
    send(run, Signal::CONT);
    send(run, Signal::USR1);
    let screen = terminal.until("status 3.").await;
    assert_eq!(screen.matches("interrupted").count(), 1, "{screen}");
}

/// Types `run job -- sh -c SCRIPT` into a shell with job control. Returns the command's id too.
async fn from_an_interactive_shell(rig: &Rig, script: &str) -> (Cli, u32) {
    let mut command = rig.program(&["script", "--quiet", "--command", "sh -i", "/dev/null"]);
    let script = format!("echo pid $$ ready; {script}");
    let mut terminal = Cli::spawn(command.env("SCRIPT", script));
    terminal.type_in(&format!("'{BINARY}' run job -- sh -c \"$SCRIPT\"; echo status $?.\n"));
    let screen = terminal.until("ready").await;
    let pid = screen.split_whitespace().take_while(|&word| word != "ready").last();
    (terminal, pid.unwrap().parse().unwrap())
}

/// Two shells could see the stop: the one that waits for `run`, and one below it.
async fn a_shell_keeps_its_job_in_the_foreground_during_a_pause() {
    let (rig, proxy) = Rig::new().with("CLUSTER_LOCK_LEASE", "10m").proxied();
    let script = "set -m; sh -c 'echo reading; read name; echo hello $name'; exit $?";
    let (mut terminal, command) = from_an_interactive_shell(&rig, script).await;
    terminal.until("reading").await;
    proxy.refuse();
    terminal.until(STOPPED).await;
    eventually("it stops", || is_stopped(&command)).await;
    terminal.type_in("Ann\n");
    proxy.heal();
    let screen = terminal.until("status 0.").await;
    assert!(screen.contains("hello Ann") && !screen.contains("Stopped"), "{screen}");
}

async fn fg_continues_the_command_only_once_the_lease_is_confirmed() {
    let (rig, proxy) = Rig::new().with("CLUSTER_LOCK_LEASE", "10m").proxied();
    let script = "read name; echo hello $name";
    let (mut terminal, command) = from_an_interactive_shell(&rig, script).await;
    let run = parent(parent(command));
    terminal.type_in("\x1a");
    terminal.until("status 148.").await;
    proxy.refuse();
    tokio::time::sleep(testbed::secs(2)).await;

    terminal.type_in("fg; echo status $?.\n");
    terminal.until(STOPPED).await;
    eventually("only the command is stopped", || is_stopped(&command) && !is_stopped(&run)).await;
    proxy.heal();
    terminal.until(CONTINUED).await;
    terminal.type_in("Ann\n");
    assert!(terminal.until("status 0.").await.contains("hello Ann"));
}
