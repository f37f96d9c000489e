//! Stopping a process tree with SIGSTOP, and continuing it with SIGCONT.
//!
//! A parent such as an interactive shell or `su` reacts when it finds its child stopped. So
//! parents are stopped before their children and continued after them, and never find that.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::deadline::{POLL_INTERVAL, now};
use super::process_tree::{ProcessTree, status_field};

/// How often a process that was sent SIGSTOP is looked at, until it has stopped.
const CHECK_EVERY: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct Pause {
    /// Only these are continued. A process that was stopped already, as by Ctrl-Z, is left for
    /// the user to continue.
    stopped: HashSet<Pid>,
    /// A member of the tree that must keep running.
    exempt: Option<Pid>,
}

impl Pause {
    pub fn exempting(process: Pid) -> Self {
        Self { exempt: Some(process), ..Self::default() }
    }

    /// Stops every member that runs. Call it again and again while the pause lasts, since anyone
    /// can send SIGCONT and nothing can block that.
    pub fn stop(&mut self, tree: &ProcessTree) {
        // The caller has other deadlines to keep, so waiting and searching are bounded.
        let give_up = now() + POLL_INTERVAL;
        let mut scan = tree.scan();
        // A member can fork between being found and being stopped, so the search is repeated.
        while let members @ [_, ..] = &scan.new_members()[..] {
            for &member in members {
                if Some(member) != self.exempt
                    && !is_in_state(member, 'T')
                    && kill_process(member, Signal::STOP).is_ok()
                {
                    self.stopped.insert(member);
                    while is_in_state(member, 'R') && now() < give_up {
                        thread::sleep(CHECK_EVERY);
                    }
                }
            }
            if now() >= give_up {
                break;
            }
        }
    }

    /// Continues what [`stop`](Self::stop) has stopped.
    pub fn resume(&mut self, tree: &ProcessTree) {
        if self.stopped.is_empty() {
            return;
        }
        // The id of a member that has died may be another process's by now.
        for member in tree.members().into_iter().rev() {
            if self.stopped.contains(&member) {
                kill_process(member, Signal::CONT).ok();
            }
        }
        self.stopped.clear();
    }
}

/// `state` is a letter of `ps`: `R` for running, or `T` for stopped.
fn is_in_state(process: Pid, state: char) -> bool {
    status_field(process, "State").is_some_and(|actual| actual.starts_with(state))
}
