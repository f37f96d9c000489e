//! One timed run of a load, and its figures.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};

use super::{Servers, hear, hire};
use crate::plan::{Body, Contender, Load};
use crate::protocol::{Figures, Metric};
use crate::worker::{COUNTERS, Job, Shift, Tally};

/// Time for every worker to hear when to start.
const NOTICE: Duration = Duration::from_millis(10);

/// A call of the CLI takes milliseconds, and many at once take longer than a short run.
const CLI_SPANS: u32 = 4;

/// With `counted_keys`, the figures have the requests that Redis gets for each of so many keys.
pub fn run(
    contender: Contender,
    load: Load,
    span: Duration,
    counted_keys: Option<u32>,
    servers: &Servers,
) -> Result<Figures> {
    let span = if contender.is_cli() { span * CLI_SPANS } else { span };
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
            cli: servers.cli.clone(),
        };
        workers.push(hire(&Job::Call(shift), load.backend, servers)?);
    }
    workers.iter_mut().try_for_each(hear::<()>)?;

    let start = serde_json::to_string(&(SystemTime::now() + NOTICE))?;
    workers.iter().for_each(|worker| worker.say(&start));
    let requests = counted_keys.map(|keys| requests_a_second(span, servers) / f64::from(keys));
    let tallies: Vec<Tally> = workers.iter_mut().map(hear).collect::<Result<_>>()?;

    if let Body::Update = load.body {
        let made: u64 = tallies.iter().map(|tally| tally.all_calls).sum();
        let kept = updates_kept(servers);
        ensure!(kept == made, "{made} updates were made, and {kept} were kept");
    }
    let mut figures = figures(&tallies);
    figures.extend(requests.map(|requests| (Metric::RequestsPerKey, requests)));
    Ok(figures)
}

/// Counts from the end of the lead-in to the end of the run.
fn requests_a_second(span: Duration, servers: &Servers) -> f64 {
    let redis = &servers.redis;
    sleep(NOTICE + span / 5);
    redis.reset_counts();
    let start = Instant::now();
    sleep(span - span / 5);
    // Our scripts carry many keys, and read each once. The peer's carries one, and only writes it.
    let reads: u64 = redis.info("keyspace_hits").expect("a count of reads");
    let elapsed = start.elapsed();
    reads.max(redis.script_calls()) as f64 / elapsed.as_secs_f64()
}

fn updates_kept(servers: &Servers) -> u64 {
    let counters: Vec<String> = servers.redis.query(&["KEYS", &format!("{COUNTERS}*")]);
    let value = |counter: &String| servers.redis.query::<u64>(&["GET", counter]);
    counters.iter().map(value).sum()
}

fn figures(tallies: &[Tally]) -> Figures {
    let tasks = || tallies.iter().flat_map(|tally| &tally.tasks);
    let shares: Vec<f64> = tasks().map(|(from, to)| (to.calls - from.calls) as f64).collect();
    let calls: f64 = shares.iter().sum();
    let rate = if calls > 0.0 {
        // From the end of one call to the end of another, so that long bodies leave no rounding error.
        let opened = longest(tasks().map(|(from, _)| from.at));
        calls / (longest(tasks().map(|(_, to)| to.at)) - opened)
    } else {
        // The calls are longer than the run, so the lead-in and the last ones are all there is.
        let all_calls: u64 = tallies.iter().map(|tally| tally.all_calls).sum();
        all_calls as f64 / longest(tallies.iter().map(|tally| tally.took))
    };
    let squares: f64 = shares.iter().map(|share| share * share).sum();
    Figures::from([
        (Metric::Rate, rate),
        (Metric::TimeEach, rate.recip()),
        (Metric::Wait, longest(tallies.iter().map(|tally| tally.p99_wait))),
        // Jain's index: 1 if all tasks made as many calls, and 1/n if one of n made them all.
        (Metric::Fairness, calls * calls / (shares.len() as f64 * squares)),
    ])
}

fn longest(spans: impl Iterator<Item = Duration>) -> f64 {
    spans.max().unwrap_or_default().as_secs_f64()
}
