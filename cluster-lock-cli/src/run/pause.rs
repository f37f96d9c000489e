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

/// How often a parent that was sent SIGSTOP is looked at, until it has stopped.
const CHECK_EVERY: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct Pause {
    /// Only these are continued. A process that was stopped already, as by Ctrl-Z, is left for
    /// the user to continue.
    stopped: HashSet<Pid>,
    /// Every member, once a search has found none of them running. While that lasts none can fork,
    /// so it is enough to look at these and not at every process of the machine.
    settled: Option<Vec<Pid>>,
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
        if self.settled.as_ref().is_some_and(|all| all.iter().all(|&member| is_still(member))) {
            return;
        }
        self.settled = None;
        // The caller has other deadlines to keep, so waiting and searching are bounded.
        let give_up = now() + POLL_INTERVAL;
        let mut scan = tree.scan();
        let (mut members, mut all_still) = (Vec::new(), true);
        // A member can fork between being found and being stopped, so the search is repeated.
        loop {
            let mut found = scan.new_members();
            found.retain(|&member| Some(member) != self.exempt);
            if found.is_empty() {
                self.settled = (all_still && !members.is_empty()).then_some(members);
                return;
            }
            for &member in &found {
                all_still &= is_still(member);
                self.stop_one(member, scan.parent(member), give_up);
            }
            if !members.is_empty() && now() >= give_up {
                return;
            }
            members.extend(found);
        }
    }

    /// A zombie is signalled too, since the state is that of the main thread and others may run.
    fn stop_one(&mut self, member: Pid, parent: Option<Pid>, give_up: Duration) {
        if state(member) == Some('T') {
            return;
        }
        // A parent that was sent SIGSTOP can still look at its children until it has stopped.
        let parent = parent.filter(|parent| self.stopped.contains(parent));
        while parent.and_then(state) == Some('R') && now() < give_up {
            thread::sleep(CHECK_EVERY);
        }
        if kill_process(member, Signal::STOP).is_ok() {
            self.stopped.insert(member);
        }
    }

    /// Continues what [`stop`](Self::stop) has stopped.
    pub fn resume(&mut self, tree: &ProcessTree) {
        self.settled = None;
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

/// The letter that `ps` shows: `R` for running, `T` for stopped, or `Z` for a zombie.
fn state(process: Pid) -> Option<char> {
    status_field(process, "State")?.chars().next()
}

fn is_still(process: Pid) -> bool {
    matches!(state(process), Some('T' | 'Z'))
}
