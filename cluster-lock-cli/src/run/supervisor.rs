//! The command's parent. It needs nothing from `run` to stop or end the command on time.

use std::env::ArgsOs;
use std::process::{self, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitStatus, getpgid, getpgrp, kill_process};
use signal_hook::consts::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};

use super::channel::{HolderChannel, Message, Outcome};
use super::deadline::{Deadline, now};
use super::pause::Pause;
use super::process_tree::{self, ProcessTree};
use super::signals::{self, CaughtSignal};
use crate::failure::Failure;

/// How long the children of an interrupted command get, if the lease allows it.
const GRACE_FOR_ORPHANS: Duration = Duration::from_secs(5);
/// SIGKILL is repeated, because one round misses a process that is being forked.
const KILL_EVERY: Duration = Duration::from_millis(10);

struct Supervisor {
    tree: ProcessTree,
    pause: Pause,
    status: Option<WaitStatus>,
    deadline: Deadline,
    /// A signal has asked the command to end.
    interrupted: Arc<AtomicBool>,
    /// The terminal has signalled this process group since the command joined it.
    keyboard_signal_seen: Arc<AtomicBool>,
}

pub fn main(command: ArgsOs) -> Result<ExitCode, Failure> {
    // What is sent to the whole process group must neither end nor stop this process.
    let (sender, events) = mpsc::channel();
    let interrupted = signals::flag(&signals::TERMINATING)?;
    signals::flag(&signals::FORWARDED)?;
    signals::flag(&[SIGTSTP, SIGTTIN, SIGTTOU])?;
    // SIGCONT to the group, as from `fg`, continues the command too, which must be undone at once.
    let wake = sender.clone();
    signals::listen(&[SIGCHLD, SIGCONT], move |_| _ = wake.send(None))?;

    let (holder, stdin) = HolderChannel::open()?;
    let mut messages = holder.messages()?;
    let outcome = match first_confirmed(&mut messages) {
        Ok(deadline) => {
            thread::spawn(move || {
                let holder_died = Message::Deadline(Deadline::default());
                let mut messages = messages.chain([holder_died]);
                messages.try_for_each(|message| sender.send(Some(message)))
            });
            let mut tree = ProcessTree::track()?;
            // The main thread spawns it, since the parent-death signal comes when that thread ends.
            let mut shim = super::reexec(super::SHIM)?;
            shim.arg(process::id().to_string()).args(command);
            tree.command = Some(Pid::from_child(&shim.stdin(stdin).spawn()?));
            drop(shim);
            let supervisor = Supervisor {
                tree,
                pause: Pause::default(),
                status: None,
                deadline,
                interrupted,
                keyboard_signal_seen: signals::flag(&signals::KEYBOARD)?,
            };
            supervisor.watch(&events)
        }
        Err(outcome) => outcome,
    };
    holder.report(outcome);
    Ok(ExitCode::SUCCESS)
}

/// Waits for a deadline under which the command may start. A signal ends this wait, as it ends
/// the wait for the lock.
fn first_confirmed(messages: impl Iterator<Item = Message>) -> Result<Deadline, Outcome> {
    for message in messages {
        match message {
            Message::Deadline(deadline) if now() >= deadline.term_at => break,
            Message::Deadline(deadline) if deadline.is_confirmed() => return Ok(deadline),
            Message::Deadline(_) => {}
            Message::Lost => break,
            Message::Signal(signal) => return Err(Outcome::Signalled(signal.number)),
        }
    }
    Err(Outcome::Terminated)
}

/// A message, or `None` when a process may have ended or been continued.
type Events = Receiver<Option<Message>>;

impl Supervisor {
    fn watch(mut self, events: &Events) -> Outcome {
        let status = loop {
            self.wait(events, self.deadline.term_at);
            if let Some(status) = self.status {
                break status;
            }
            if now() >= self.deadline.term_at {
                self.terminate_all(events, Duration::MAX);
                return Outcome::Terminated;
            }
        };
        // A shell dies of a signal and leaves its child at work, which must not go on unlocked.
        // What a command leaves behind of its own accord, such as a daemon, is left alone.
        if status.signaled() || self.interrupted.load(Ordering::SeqCst) {
            self.terminate_all(events, now() + GRACE_FOR_ORPHANS);
        }
        self.pause.resume(&self.tree);
        match status.terminating_signal() {
            Some(number) => Outcome::Signalled(number),
            None => Outcome::Exited(status.exit_status().unwrap_or(1) as u8),
        }
    }

    /// Returns when the command and all that it started are gone.
    fn terminate_all(&mut self, events: &Events, mut kill_at: Duration) {
        let mut asked = false;
        while self.tree.command.is_some() || !self.tree.members().is_empty() {
            kill_at = kill_at.min(self.deadline.kill_at);
            let late = now() >= kill_at;
            if late {
                self.signal_all(Signal::KILL);
            } else if !std::mem::replace(&mut asked, true) {
                self.signal_all(Signal::TERM);
            }
            self.wait(events, if late { now() + KILL_EVERY } else { kill_at });
        }
    }

    /// Waits for something to happen, at most until `until`, and takes in all that has.
    ///
    /// Every wait goes through here, so the tree is stopped on time during a grace period too.
    /// Signals that are sent to a stopped process stay pending until it is continued.
    fn wait(&mut self, events: &Events, until: Duration) {
        let first = events.recv_timeout(self.deadline.sleep_toward(until)).ok();
        for message in first.into_iter().chain(events.try_iter()).flatten() {
            match message {
                Message::Deadline(deadline) => self.deadline = deadline,
                Message::Lost => self.deadline = self.deadline.after_loss(),
                Message::Signal(signal) => self.forward(signal),
            }
        }
        if self.deadline.is_confirmed() {
            self.pause.resume(&self.tree);
        } else {
            self.pause.stop(&self.tree);
        }
        for (pid, status) in process_tree::reap() {
            if self.tree.command.take_if(|command| *command == pid).is_some() {
                self.status = Some(status);
            }
        }
    }

    fn forward(&self, signal: CaughtSignal) {
        if signals::TERMINATING.contains(&signal.number) {
            self.interrupted.store(true, Ordering::SeqCst);
        }
        let Some(command) = self.tree.command else { return };
        // The terminal signals the whole group, and many programs take a second Ctrl-C as force.
        // But one that was typed before the command existed has not reached it.
        let has_it = signal.from_keyboard
            && self.keyboard_signal_seen.load(Ordering::SeqCst)
            && getpgid(Some(command)) == Ok(getpgrp());
        if let Some(signal) = Signal::from_named_raw(signal.number).filter(|_| !has_it) {
            kill_process(command, signal).ok();
        }
    }

    fn signal_all(&self, signal: Signal) {
        for member in self.tree.members() {
            kill_process(member, signal).ok();
        }
    }
}
