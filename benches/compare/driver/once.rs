//! One crowd of calls under `once_per`, and when the last of them has its answer.

use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use super::{Servers, hear, hire};
use crate::plan::{Backend, Crowd};
use crate::protocol::{Figures, Metric};
use crate::worker::{Answers, Job};

const PROCESSES: usize = 4;

pub fn run(crowd: Crowd, servers: &Servers) -> Result<Figures> {
    let job = Job::Once { crowd, id: fastrand::u32(..), store: servers.redis.url() };
    let workers = (0..PROCESSES).map(|_| hire(&job, Backend::Redis, servers));
    let mut workers: Vec<_> = workers.collect::<Result<_>>()?;
    workers.iter_mut().try_for_each(hear::<()>)?;

    let start = SystemTime::now();
    workers.iter().for_each(|worker| worker.say("go"));
    let answers: Vec<Answers> = workers.iter_mut().map(hear).collect::<Result<_>>()?;

    let successes: Vec<_> = answers.iter().flat_map(|it| &it.successes).collect();
    let from = match (crowd, &successes[..]) {
        (Crowd::Deliveries, [success]) => **success,
        (Crowd::Stampede, [_]) => start,
        _ => bail!("the work succeeded {} times", successes.len()),
    };
    let last = answers.iter().filter_map(|it| it.last).max().context("no call has ended")?;
    Ok(Figures::from([(Metric::LastAnswer, last.duration_since(from)?.as_secs_f64())]))
}
