//! The process that the user started. It holds the lock.

use std::future::pending;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use cluster_lock::{Client, Error, Guard, Lock};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::channel::{Message, Outcome, SupervisorHandle};
use super::deadline::Deadline;
use super::pause::Pause;
use super::process_tree::ProcessTree;
use super::signals::{self, CaughtSignal};
use super::watchdog::Watchdog;
use crate::args::Job;
use crate::failure::{Failure, Status};
use crate::print::{self, BackgroundNotes};
use crate::url::{self, MEMORY_FIX, MEMORY_WARNING};

/// SIGTERM comes at most this long before the end of the hold.
const MAX_GRACE: Duration = Duration::from_secs(5);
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

    let notes = BackgroundNotes::start()?;
    let admission = tokio::select! {
        biased;
        Some(signal) = caught.recv() => Err(signal),
        admission = admit(client, &job) => Ok(admission),
    };
    let outcome = match admission {
        Err(signal) => Ok(Outcome::Signalled(signal.number)),
        Ok(Err(error)) if error.is_refusal() => {
            if !job.quiet {
                print::note(error);
            }
            Ok(Outcome::Exited(job.conflict_exit_code))
        }
        Ok(Err(error)) => Err(error.into()),
        Ok(Ok((guard, token))) => hold(guard, token, &job, &notes, &mut caught).await,
    };
    let freed = timeout(FLUSH_TIMEOUT, client.flush()).await.is_ok();
    notes.finish();
    if !freed && outcome.is_ok() {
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
    // The arguments are left out of the name, since they may hold secrets.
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
async fn admit(client: &Client, job: &Job) -> Result<(Guard, u64), Error> {
    let acquire = async {
        match &job.once_per {
            Some(period) => lock(client, job).acquire_once(period).await,
            None => lock(client, job).acquire().await,
        }
    };
    let explains = !job.quiet && io::stderr().is_terminal();
    let guard = tokio::select! {
        guard = acquire => guard?,
        never = explain_wait(client, &job.key), if explains => match never {},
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
    notes: &BackgroundNotes,
    caught: &mut UnboundedReceiver<CaughtSignal>,
) -> Result<Outcome, Failure> {
    // The grace is short enough that an outage of half the lease does not end the command.
    let grace = MAX_GRACE.min(guard.expires_in() / 16);
    let tree = ProcessTree::track()?;
    let mut command = super::reexec(super::SUPERVISOR)?;
    command.args(&job.command).env("CLUSTER_LOCK_FENCING_TOKEN", token.to_string());
    let policy = job.on_unconfirmed;
    let deadline = Deadline::of(&guard, grace, policy).unwrap_or_default();
    let mut supervisor = SupervisorHandle::spawn(command, deadline)?;

    let (updates, latest) = watch::channel(Message::Deadline(deadline));
    let mut pause = Pause::exempting(supervisor.pid());
    let watchdog = Watchdog {
        key: &job.key,
        guard: &guard,
        grace,
        policy,
        supervisor: supervisor.pid(),
        tree: &tree,
        pause: &mut pause,
        notes,
        updates,
    };
    let mut interrupted = false;
    // The watchdog runs beside `relay`, which blocks once a frozen supervisor's socket is full.
    let outcome = tokio::select! {
        biased;
        outcome = relay(&mut supervisor, latest, caught, &mut interrupted) => outcome,
        () = watchdog.watch(deadline) => Some(Outcome::Terminated),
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
            // The supervisor has printed what went wrong.
            None => Err(Failure::silent(Status::System)),
        };
    };
    // All that can be left is a daemon, which is not under the lock.
    pause.resume(&tree);
    if let Outcome::Terminated = outcome {
        // The command was ended a little early. The guard is about to say why.
        timeout(grace * 2, guard.lost()).await.ok();
    }
    match outcome {
        // A command that was asked to end may report success with half of its work done.
        Outcome::Exited(0) if job.once_per.is_some() && !interrupted => {
            guard.release_done().await?
        }
        _ => guard.release().await?,
    }
    Ok(outcome)
}

/// Sends updates and signals to the supervisor until it reports. `None` means that it has died.
async fn relay(
    supervisor: &mut SupervisorHandle,
    mut updates: watch::Receiver<Message>,
    caught: &mut UnboundedReceiver<CaughtSignal>,
    interrupted: &mut bool,
) -> Option<Outcome> {
    loop {
        let message = tokio::select! {
            outcome = supervisor.outcome() => return outcome,
            Some(signal) = caught.recv() => {
                *interrupted |= signals::TERMINATING.contains(&signal.number);
                Message::Signal(signal)
            }
            Ok(()) = updates.changed() => *updates.borrow_and_update(),
        };
        supervisor.send(&message).await;
    }
}
