//! The part of `run` that follows the lease, and stands in for a supervisor that does not act.

use std::time::Duration;

use cluster_lock::{Guard, OnUnconfirmed};
use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::channel::Message;
use super::deadline::{Deadline, now};
use super::pause::Pause;
use super::process_tree::ProcessTree;
use crate::print::BackgroundNotes;

/// `run` waits at most this long for the supervisor's report once SIGKILL is due.
const MAX_REPORT_DELAY: Duration = Duration::from_millis(50);

pub struct Watchdog<'a> {
    pub key: &'a str,
    pub guard: &'a Guard,
    /// How long before the end of the hold SIGTERM comes.
    pub grace: Duration,
    pub policy: OnUnconfirmed,
    pub supervisor: Pid,
    pub tree: &'a ProcessTree,
    pub pause: &'a mut Pause,
    pub notes: &'a BackgroundNotes,
    /// The latest news for the supervisor.
    pub updates: watch::Sender<Message>,
}

impl Watchdog<'_> {
    /// Keeps `deadline` up to date. It returns only if the supervisor has not ended the command in
    /// time, once it has killed both.
    pub async fn watch(self, mut deadline: Deadline) {
        let mut paused = false;
        while now() < deadline.kill_at {
            let interval = deadline.sleep_toward(deadline.kill_at).min(self.grace / 2);
            timeout(interval, self.guard.lost()).await.ok();
            let was_paused = paused;
            // The supervisor acts on the deadline that it has, even if a renewal has come since.
            if !paused && !deadline.is_confirmed() {
                paused = true;
                self.announce("unconfirmed; the command is stopped");
            }
            let Some(latest) = Deadline::of(self.guard, self.grace, self.policy) else {
                self.updates.send_replace(Message::Lost);
                deadline = deadline.after_loss();
                break;
            };
            deadline = latest;
            self.updates.send_replace(Message::Deadline(deadline));
            // The supervisor has one interval to act alone. If both signalled at once, each would
            // stop a part of the tree, and a parent could be continued before its child.
            match (paused, deadline.is_confirmed()) {
                (true, false) if was_paused => self.pause.stop(self.tree),
                (true, true) => {
                    paused = false;
                    self.announce("confirmed; the command continues");
                }
                (false, true) => self.pause.resume(self.tree),
                (_, false) => {}
            }
        }
        // The delay is at most half of what is left of the hold.
        let report_delay = MAX_REPORT_DELAY.min(self.grace / 8);
        sleep(deadline.kill_at.saturating_sub(now()) + report_delay).await;
        self.wake_supervisor();
        self.tree.kill();
    }

    /// Tells the user that a pause begins or ends, and makes sure that the supervisor can act.
    fn announce(&self, state: &str) {
        self.wake_supervisor();
        self.notes.note(format!("the lease on {:?} is {state}", self.key));
    }

    /// Continues the supervisor, in case it was stopped. Only it knows which processes it has
    /// stopped, and on systems other than Linux only it can find the command.
    fn wake_supervisor(&self) {
        kill_process(self.supervisor, Signal::CONT).ok();
    }
}
