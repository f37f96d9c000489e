//! Processes that start during a fault or just after it, make a call or two, and exit.
//!
//! They have seen nothing of what happened before, and know only what the servers tell them.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use testbed::{Child, eventually_blocking, ms, secs};

use crate::client;
use crate::history::Call;
use crate::journal::Reader;
use crate::worker::Setup;

pub const LEASE: Duration = secs(3);
/// They use three sets of links in turn, so that a partition has some in each of its groups.
pub const LEASES: [Duration; 3] = [LEASE; 3];

const START_EVERY: Duration = ms(500);

pub struct ShortLived {
    /// That of the next process on each set of links.
    setups: Vec<Setup>,
    started: Vec<u32>,
    running: Vec<(Child, Reader)>,
}

impl ShortLived {
    pub fn new(setups: Vec<Setup>) -> Self {
        Self { setups, started: Vec::new(), running: Vec::new() }
    }

    /// Starts a process now and then, and one at once for each message, until the sender is gone.
    pub fn come_and_go(&mut self, messages: Receiver<()>) {
        while messages.recv_timeout(START_EVERY) != Err(RecvTimeoutError::Disconnected) {
            self.setups.rotate_left(1);
            let setup = &mut self.setups[0];
            self.started.push(setup.process);
            self.running.push(client::spawn(setup));
            client::advance(setup);
        }
    }

    pub fn read_into(&mut self, calls: &mut Vec<Call>) {
        self.running.retain_mut(|(child, journal)| {
            let exit = child.exit_status();
            journal.read_into(calls);
            assert!(exit.is_none_or(|it| it.success()), "a short-lived process crashed: {exit:?}");
            exit.is_none()
        });
    }

    /// Waits for the last to exit, and returns the numbers of all.
    pub fn finish(&mut self, calls: &mut Vec<Call>) -> Vec<u32> {
        eventually_blocking("the short-lived processes have exited", || {
            self.read_into(calls);
            self.running.is_empty()
        });
        self.started.clone()
    }
}
