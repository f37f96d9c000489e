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

use crate::rig::BINARY;

const NEVER: u32 = u32::MAX;

struct Supervisor {
    socket: UnixStream,
    output: BufReader<PipeReader>,
    _process: Process,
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
        let _process = Process::spawn(command.stdin(OwnedFd::from(theirs)).stdout(stdout));
        Self { socket, output: BufReader::new(output), _process }
    }

    fn printed(&mut self) -> Option<String> {
        (&mut self.output).lines().next().map(Result::unwrap)
    }

    fn report(&self) -> Value {
        let line = BufReader::new(&self.socket).lines().next().unwrap().unwrap();
        serde_json::from_str(&line).unwrap()
    }
}

fn deadline(term_at: u32, kill_at: u32) -> Value {
    let [term_at, kill_at] = [term_at, kill_at].map(|secs| json!({ "secs": secs, "nanos": 0 }));
    json!({ "Deadline": { "term_at": term_at, "kill_at": kill_at } })
}

#[test]
fn what_was_typed_before_the_command_began_is_passed_on() {
    // Not SIGINT, which a test that was started in the background ignores.
    let number = Signal::TERM.as_raw();
    let typed = json!({ "Signal": { "number": number, "from_keyboard": true } });
    let supervisor = Supervisor::start(&[deadline(NEVER, NEVER), typed], "exec sleep 10");
    assert_eq!(supervisor.report(), json!({ "Signalled": number }));
}

#[test]
fn the_grace_after_a_loss_never_outlasts_the_lease() {
    let script = "trap 'echo still at work' TERM; echo ready; sleep 60 & wait";
    let mut supervisor = Supervisor::start(&[deadline(NEVER, 0)], script);
    assert_eq!(supervisor.printed().as_deref(), Some("ready"));
    writeln!(supervisor.socket, "{}", json!("Lost")).unwrap();
    assert_eq!(supervisor.report(), "Terminated");
    assert_eq!(supervisor.printed(), None);
}
