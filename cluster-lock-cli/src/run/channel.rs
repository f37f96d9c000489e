//! What `run` and the supervisor say to each other: lines of JSON on a socket.
//!
//! The socket is the supervisor's standard input, since safe Rust can inherit no other descriptor.
//! The real standard input is the first thing sent over it.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use super::deadline::Deadline;
use super::signals::CaughtSignal;

const SPACE: usize = rustix::cmsg_space!(ScmRights(1));

/// What `run` tells the supervisor.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Message {
    Deadline(Deadline),
    /// The lock is gone before its deadline.
    Lost,
    Signal(CaughtSignal),
}

/// How the command ended: the only thing that the supervisor tells `run`.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Outcome {
    Exited(u8),
    Signalled(i32),
    /// The supervisor ended the command at its deadline.
    Terminated,
}

fn line(message: &impl Serialize) -> Vec<u8> {
    (serde_json::to_string(message).expect("plain data") + "\n").into_bytes()
}

/// The supervisor's process, and `run`'s end of the socket. When that end closes, for whatever
/// reason, the supervisor kills the command.
pub struct SupervisorHandle {
    process: Child,
    socket: tokio::io::Lines<tokio::io::BufReader<tokio::net::UnixStream>>,
}

impl SupervisorHandle {
    pub fn spawn(mut supervisor: Command, first: Deadline) -> io::Result<Self> {
        let (mut ours, theirs) = UnixStream::pair()?;
        let stdin = io::stdin();
        let descriptors = [stdin.as_fd()];
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(&ours, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
        ours.write_all(&line(&Message::Deadline(first)))?;

        ours.set_nonblocking(true)?;
        let socket = tokio::io::BufReader::new(tokio::net::UnixStream::from_std(ours)?).lines();
        let process = supervisor.stdin(OwnedFd::from(theirs)).spawn()?;
        Ok(Self { process, socket })
    }

    /// A supervisor that is gone is noticed by [`outcome`](Self::outcome).
    pub async fn send(&mut self, message: &Message) {
        self.socket.get_mut().write_all(&line(message)).await.ok();
    }

    /// The supervisor's report, or `None` if it died without one. Cancel safe.
    pub async fn outcome(&mut self) -> Option<Outcome> {
        serde_json::from_str(&self.socket.next_line().await.ok()??).ok()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// Waits for the supervisor to exit. There is no status if this process ignores SIGCHLD.
    pub fn wait(mut self) -> Option<ExitStatus> {
        drop(self.socket);
        self.process.wait().ok()
    }
}

/// The supervisor's end of the socket.
pub struct HolderChannel(UnixStream);

impl HolderChannel {
    /// Also returns the standard input that is meant for the command.
    pub fn open() -> io::Result<(Self, OwnedFd)> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let byte = &mut [0];
        recvmsg(&socket, &mut [IoSliceMut::new(byte)], &mut control, RecvFlags::empty())?;
        let stdin = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        // Unlike the original, a copy is closed by `exec`.
        let stdin = stdin.ok_or(io::ErrorKind::UnexpectedEof)?.try_clone()?;
        Ok((Self(socket), stdin))
    }

    /// Blocks for each message, and ends when `run` does.
    pub fn messages(&self) -> io::Result<impl Iterator<Item = Message> + use<>> {
        let lines = BufReader::new(self.0.try_clone()?).lines();
        Ok(lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()))
    }

    pub fn report(mut self, outcome: Outcome) {
        self.0.write_all(&line(&outcome)).ok();
    }
}
