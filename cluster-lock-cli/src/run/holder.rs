//! The process that the user started. It holds the lock.

use std::future::pending;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use cluster_lock::{Client, Guard, Lock};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::channel::{Message, Outcome, SupervisorHandle};
use super::deadline::{Deadline, now, sleep_toward};
use super::process_tree::ProcessTree;
use super::signals::{self, CaughtSignal};
use super::supervisor::GRACE_AFTER_LOSS;
use crate::args::Job;
use crate::failure::{Failure, Status};
use crate::print;
use crate::url::{self, MEMORY_FIX, MEMORY_WARNING};

/// SIGTERM comes at most this long before the end of the hold.
const MAX_GRACE: Duration = Duration::from_secs(5);
/// `run` waits at most this long for the supervisor's report once SIGKILL is due.
const MAX_REPORT_DELAY: Duration = Duration::from_millis(50);
/// How long the exit waits for a release that is being retried.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// A wait for the lock that is shorter than this is not reported.
const EXPLAIN_AFTER: Duration = Duration::from_millis(250);

pub async fn run(client: &Client, job: Job) -> Result<ExitCode, Failure> {
    if url::is_memory() {
        print::note(format_args!("warning: {MEMORY_WARNING}; {MEMORY_FIX}"));
    }
    let (sender, mut caught) = unbounded_channel();
    signals::listen(&signals::FORWARDED, move |signal| {
        sender.send(signal).ok();
    })?;

    let admission = tokio::select! {
        biased;
        Some(signal) = caught.recv() => Err(signal),
        admission = admit(client, &job) => Ok(admission),
    };
    let outcome = match admission {
        Err(signal) => Ok(Outcome::Signalled(signal.number)),
        Ok(Err(failure)) => Err(failure),
        Ok(Ok((guard, token))) => hold(guard, token, &job, &mut caught).await,
    };
    if timeout(FLUSH_TIMEOUT, client.flush()).await.is_err() && outcome.is_ok() {
        print::note(format_args!(
            "{:?} could not be freed, and stays taken until its lease ends",
            job.key
        ));
    }
    match outcome? {
        Outcome::Exited(code) => Ok(code.into()),
        Outcome::Signalled(number) => Ok(signals::exit_as(number)),
        Outcome::Terminated => Err(Failure::new(
            Status::Lost,
            format!("the lease on {:?} was about to run out", job.key),
        )),
    }
}

fn lock(client: &Client, job: &Job) -> Lock {
    // Only the program's name: its arguments may hold secrets.
    let program = Path::new(&job.command[0]).file_name().unwrap_or_default();
    let name = job.name.clone().unwrap_or(program.display().to_string());
    let mut lock = client.lock(&job.key).name(name).duration(&job.duration);
    if let Some(time) = &job.timeout {
        lock = lock.timeout(time);
    }
    if let Some(time) = &job.at_least {
        lock = lock.at_least(time);
    }
    if job.shared { lock.shared() } else { lock }
}

/// Waits for the lock and its fencing token.
async fn admit(client: &Client, job: &Job) -> Result<(Guard, u64), Failure> {
    let guard = tokio::select! {
        guard = lock(client, job).acquire() => guard?,
        never = explain_wait(client, &job.key), if io::stderr().is_terminal() => match never {},
    };
    let token = guard.fencing_token().await?;
    Ok((guard, token))
}

async fn explain_wait(client: &Client, key: &str) -> std::convert::Infallible {
    sleep(EXPLAIN_AFTER).await;
    match timeout(EXPLAIN_AFTER * 4, client.inspect(key)).await {
        Ok(Ok(lock)) => {
            let holder = lock.and_then(|lock| lock.holders.first().map(print::who));
            let by = holder.map_or(String::new(), |holder| format!(", held by {holder}"));
            print::note(format_args!("waiting for {key:?}{by}"));
        }
        _ => print::note("waiting for the backend to answer"),
    }
    pending().await
}

/// Runs the command, and frees the lock once it is over.
async fn hold(
    guard: Guard,
    token: u64,
    job: &Job,
    caught: &mut UnboundedReceiver<CaughtSignal>,
) -> Result<Outcome, Failure> {
    // Small enough that an outage of half the lease still costs the command nothing.
    let grace = MAX_GRACE.min(guard.expires_in() / 16);
    let tree = ProcessTree::track()?;
    let mut command = super::reexec(super::SUPERVISOR)?;
    command.args(&job.command).env("CLUSTER_LOCK_FENCING_TOKEN", token.to_string());
    let mut supervisor =
        SupervisorHandle::spawn(command, Deadline::of(&guard, grace).unwrap_or_default())?;

    // Not a branch of `supervise`, which blocks once a stopped supervisor's socket is full.
    let outcome = tokio::select! {
        outcome = supervise(&guard, grace, &mut supervisor, caught) => outcome,
        () = kill_is_due(&guard, grace) => take_over(&mut supervisor, &tree, grace).await,
    };
    let status = supervisor.wait();
    let Some(outcome) = outcome else {
        tree.kill();
        if !cfg!(target_os = "linux") {
            // The command may run on, and its id may be another's by now: let the lease expire.
            std::mem::forget(guard);
        }
        return match status.and_then(|status| status.signal()) {
            Some(number) => Ok(Outcome::Signalled(number)),
            // It has said what went wrong.
            None => Err(Failure::silent(Status::System)),
        };
    };
    if let Outcome::Terminated = outcome {
        // The command was ended a little early. The guard is about to say why.
        timeout(grace * 2, guard.lost()).await.ok();
    }
    guard.release().await?;
    Ok(outcome)
}

/// Keeps the supervisor informed until it reports, or `None` if it dies.
async fn supervise(
    guard: &Guard,
    grace: Duration,
    supervisor: &mut SupervisorHandle,
    caught: &mut UnboundedReceiver<CaughtSignal>,
) -> Option<Outcome> {
    let mut lost = pin!(guard.lost());
    let mut held = true;
    // One timer for all rounds, so that a stream of signals cannot put the updates off.
    let mut updates = interval((grace / 2).max(Duration::from_millis(1)));
    updates.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let message = tokio::select! {
            outcome = supervisor.outcome() => return outcome,
            Some(signal) = caught.recv() => Message::Signal(signal),
            _ = &mut lost, if held => {
                held = false;
                Message::Lost
            }
            _ = updates.tick(), if held => match Deadline::of(guard, grace) {
                Some(deadline) => Message::Deadline(deadline),
                None => continue,
            },
        };
        supervisor.send(&message).await;
    }
}

/// Returns when the supervisor should be sending SIGKILL.
async fn kill_is_due(guard: &Guard, grace: Duration) {
    let mut deadline = Deadline::of(guard, grace).unwrap_or_default();
    while now() < deadline.kill_at {
        sleep(sleep_toward(deadline.kill_at)).await;
        deadline = Deadline::of(guard, grace)
            .unwrap_or_else(|| deadline.brought_forward(GRACE_AFTER_LOSS));
    }
}

/// Does the work of a supervisor that does not report in time, as when it was stopped.
async fn take_over(
    supervisor: &mut SupervisorHandle,
    tree: &ProcessTree,
    grace: Duration,
) -> Option<Outcome> {
    // At most half of what is left of the hold.
    let report_delay = MAX_REPORT_DELAY.min(grace / 8);
    timeout(report_delay, supervisor.outcome()).await.unwrap_or_else(|_| {
        // Off Linux, nobody else can find the command.
        supervisor.resume();
        tree.kill();
        Some(Outcome::Terminated)
    })
}
