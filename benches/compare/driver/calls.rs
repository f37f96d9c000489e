//! One timed run of a load, and its figures.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};

use super::{Servers, hear, hire};
use crate::plan::{Body, Contender, Load};
use crate::protocol::{Figures, Metric};
use crate::worker::{COUNTERS, Job, Shift, Tally};

/// Time for every worker to hear when to start.
const NOTICE: Duration = Duration::from_millis(10);

pub fn run(contender: Contender, load: Load, span: Duration, servers: &Servers) -> Result<Figures> {
    // Keys are new in each run, so that none is still held by a worker of the last.
    let stem = format!("job{:04x}-", fastrand::u16(..));
    let mut workers = Vec::new();
    for process in 0..load.processes {
        let shift = Shift {
            contender,
            load,
            span,
            process,
            stem: stem.clone(),
            store: servers.redis.url(),
        };
        workers.push(hire(&Job::Call(shift), load.backend, servers)?);
    }
    workers.iter_mut().try_for_each(hear::<()>)?;

    let start = serde_json::to_string(&(SystemTime::now() + NOTICE))?;
    workers.iter().for_each(|worker| worker.say(&start));
    let tallies: Vec<Tally> = workers.iter_mut().map(hear).collect::<Result<_>>()?;

    if let Body::Update = load.body {
        let made: u64 = tallies.iter().map(|tally| tally.all_calls).sum();
        let kept = updates_kept(servers);
        ensure!(kept == made, "{made} updates were made, and {kept} were kept");
    }
    figures(&tallies)
}

fn updates_kept(servers: &Servers) -> u64 {
    let counters: Vec<String> = servers.redis.query(&["KEYS", &format!("{COUNTERS}*")]);
    let value = |counter: &String| servers.redis.query::<u64>(&["GET", counter]);
    counters.iter().map(value).sum()
}

fn figures(tallies: &[Tally]) -> Result<Figures> {
    let tasks = || tallies.iter().flat_map(|tally| &tally.tasks);
    let shares: Vec<f64> = tasks().map(|(from, to)| (to.calls - from.calls) as f64).collect();
    let calls: f64 = shares.iter().sum();
    ensure!(calls > 0.0, "no call ended in time; give it more `--seconds`");

    // From the end of one call to the end of another, so that long bodies leave no rounding error.
    let opened = longest(tasks().map(|(from, _)| from.at));
    let elapsed = longest(tasks().map(|(_, to)| to.at)) - opened;
    let squares: f64 = shares.iter().map(|share| share * share).sum();
    Ok(Figures::from([
        (Metric::Rate, calls / elapsed),
        (Metric::TimeEach, elapsed / calls),
        (Metric::Wait, longest(tallies.iter().map(|tally| tally.p99_wait))),
        // Jain's index: 1 if all tasks made as many calls, and 1/n if one of n made them all.
        (Metric::Fairness, calls * calls / (shares.len() as f64 * squares)),
    ]))
}

fn longest(spans: impl Iterator<Item = Duration>) -> f64 {
    spans.max().unwrap_or_default().as_secs_f64()
}
