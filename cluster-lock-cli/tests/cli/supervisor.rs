//! Moments that are too short to hit from outside. These tests play `run` to a real supervisor.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSlice, PipeReader, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::{PATIENCE, Process};

use crate::rig::{BINARY, status};

const NEVER: u32 = u32::MAX;

struct Supervisor {
    socket: UnixStream,
    output: BufReader<PipeReader>,
    process: Process,
}

impl Supervisor {
    /// Starts one that finds `messages` waiting.
    fn start(messages: &[Value], script: &str) -> Self {
        let (mut socket, theirs) = UnixStream::pair().unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let stdin = File::open("/dev/null").unwrap();
        let descriptors = [stdin.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(&socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty()).unwrap();
        for message in messages {
            writeln!(socket, "{message}").unwrap();
        }

        let (output, stdout) = io::pipe().unwrap();
        let mut command = Command::new(BINARY);
        command.arg0("cluster-lock-supervisor").args(["sh", "-c", script]);
        let process = Process::spawn(command.stdin(OwnedFd::from(theirs)).stdout(stdout));
        Self { socket, output: BufReader::new(output), process }
    }

    fn printed(&mut self) -> Option<String> {
        (&mut self.output).lines().next().map(Result::unwrap)
    }

    fn report(&self) -> Value {
        let line = BufReader::new(&self.socket).lines().next().unwrap().unwrap();
        serde_json::from_str(&line).unwrap()
    }
}

fn deadline(stop_at: u32, term_at: u32, kill_at: u32) -> Value {
    let [stop_at, term_at, kill_at] =
        [stop_at, term_at, kill_at].map(|secs| json!({ "secs": secs, "nanos": 0 }));
    json!({ "Deadline": { "stop_at": stop_at, "term_at": term_at, "kill_at": kill_at } })
}

#[test]
fn what_was_typed_before_the_command_began_is_passed_on() {
    // Not SIGINT, which a test that was started in the background ignores.
    let number = Signal::TERM.as_raw();
    let typed = json!({ "Signal": { "number": number, "from_keyboard": true } });
    let supervisor = Supervisor::start(&[deadline(NEVER, NEVER, NEVER), typed], "exec sleep 10");
    assert_eq!(supervisor.report(), json!({ "Signalled": number }));
}

#[test]
fn the_grace_after_a_loss_never_outlasts_the_lease() {
    let script = "trap 'echo still at work' TERM; echo ready; sleep 60 & wait";
    let mut supervisor = Supervisor::start(&[deadline(NEVER, NEVER, 0)], script);
    assert_eq!(supervisor.printed().as_deref(), Some("ready"));
    writeln!(supervisor.socket, "{}", json!("Lost")).unwrap();
    assert_eq!(supervisor.report(), "Terminated");
    assert_eq!(supervisor.printed(), None);
}

#[test]
fn a_command_starts_only_on_a_fresh_confirmation() {
    let unconfirmed = deadline(0, NEVER, NEVER);
    let mut supervisor = Supervisor::start(std::slice::from_ref(&unconfirmed), "echo ran");
    std::thread::sleep(testbed::ms(500));
    let pid = supervisor.process.pid();
    let pids = std::fs::read_dir("/proc").unwrap();
    let mut pids = pids.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    assert!(!pids.any(|child| status(child, "PPid") == Some(pid.to_string())), "it has started");
    writeln!(supervisor.socket, "{}", json!("Lost")).unwrap();
    assert_eq!(supervisor.report(), "Terminated");
    assert_eq!(supervisor.printed(), None);

    let supervisor = Supervisor::start(&[unconfirmed, deadline(NEVER, NEVER, NEVER)], "exit 3");
    assert_eq!(supervisor.report(), json!({ "Exited": 3 }));
}
