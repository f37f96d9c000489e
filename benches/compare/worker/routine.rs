//! The loop that each task runs.

use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};

use super::call::{Call, Entered, Workplace};
use crate::plan::{Body, Keys};

/// A contender's way to make a call, compiled into a loop of its own.
pub struct Routine(Box<dyn Fn(Caller) -> JoinHandle<Result<Record>>>);

impl Routine {
    pub fn of<F>(call: impl Fn(Call) -> F + Copy + Send + 'static) -> Self
    where
        F: Future<Output = Result<Entered>> + Send + 'static,
    {
        Self(Box::new(move |caller| tokio::spawn(caller.repeat(call))))
    }

    /// Gives each caller a thread, which `call` may block.
    pub fn blocking(call: impl Fn(Call) -> Result<Entered> + Copy + Send + 'static) -> Self {
        Self(Box::new(move |caller| {
            let calls = caller.repeat(move |it| std::future::ready(call(it)));
            spawn_blocking(|| Handle::current().block_on(calls))
        }))
    }

    pub fn spawn(&self, caller: Caller) -> JoinHandle<Result<Record>> {
        (self.0)(caller)
    }

    /// Connects, loads scripts and waits out the restart pause of a new server, with an empty body
    /// on a key that nobody else wants.
    pub async fn warm_up(&self, place: &'static Workplace, process: u64) -> Result<()> {
        let mut caller = Caller::new(place, (1 << 20) + process, Instant::now(), Duration::ZERO);
        (caller.keys, caller.body) = (Keys::PerCall, Body::Empty);
        self.spawn(caller).await?.map(drop)
    }
}

pub struct Caller {
    place: &'static Workplace,
    task: u64,
    keys: Keys,
    body: Body,
    start: Instant,
    span: Duration,
    random: fastrand::Rng,
}

/// How many calls had ended, and when the last of them did.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    pub calls: u64,
    pub at: Duration,
}

/// What one task did.
///
/// The first fifth of a run is a lead-in, in which queues fill and connections open. A call that
/// is under way when time runs out is finished, and its wait counts.
pub struct Record {
    pub after_lead_in: Progress,
    pub at_the_end: Progress,
    pub all_calls: u64,
    /// In microseconds.
    pub waits: Histogram<u64>,
}

impl Caller {
    pub fn new(place: &'static Workplace, task: u64, start: Instant, span: Duration) -> Self {
        Self {
            place,
            task,
            keys: place.load.keys,
            body: place.load.body,
            start,
            span,
            random: fastrand::Rng::with_seed(task),
        }
    }

    /// Makes calls until one ends after time has run out.
    async fn repeat<F>(mut self, call: impl Fn(Call) -> F) -> Result<Record>
    where
        F: Future<Output = Result<Entered>>,
    {
        let mut record = Record {
            after_lead_in: Progress::default(),
            at_the_end: Progress::default(),
            all_calls: 0,
            waits: Histogram::new(2)?,
        };
        let (opens, closes) = (self.start + self.span / 5, self.start + self.span);
        let mut now = Instant::now();
        loop {
            for _ in 0..self.place.calls_per_reading {
                let id = self.key_id(record.all_calls);
                let entered = call(self.place.call(id, self.body)).await?;
                if let Some(entered) = entered.filter(|&entered| entered >= opens) {
                    record.waits.record((entered - now).as_micros() as u64)?;
                }
                record.all_calls += 1;
            }
            now = Instant::now();
            if now >= closes {
                return Ok(record);
            }
            record.at_the_end = Progress { calls: record.all_calls, at: now - self.start };
            if now < opens {
                record.after_lead_in = record.at_the_end;
            }
        }
    }

    fn key_id(&mut self, calls_made: u64) -> u64 {
        match self.keys {
            Keys::One => 0,
            Keys::PerTask => self.task,
            Keys::PerCall => self.task << 32 | calls_made,
            Keys::Uniform(keys) => self.random.u64(..u64::from(keys)),
            Keys::Skewed(keys) => f64::from(keys + 1).powf(self.random.f64()) as u64,
        }
    }
}
