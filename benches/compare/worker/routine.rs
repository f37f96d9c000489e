//! The loop that each task runs.

use std::time::Instant;

use anyhow::Result;
use hdrhistogram::Histogram;
use tokio::task::JoinHandle;

use super::call::{Call, Entered, Workplace};
use crate::plan::{Backend, Body, Keys};

/// A contender's way to make a call, compiled into a loop of its own.
pub struct Routine(Box<dyn Fn(Caller) -> JoinHandle<Result<Record>>>);

impl Routine {
    pub fn of<F>(call: impl Fn(Call) -> F + Copy + Send + 'static) -> Self
    where
        F: Future<Output = Result<Entered>> + Send + 'static,
    {
        Self(Box::new(move |caller| tokio::spawn(caller.repeat(call))))
    }

    pub fn spawn(&self, caller: Caller) -> JoinHandle<Result<Record>> {
        (self.0)(caller)
    }

    /// Connects and loads scripts, with an empty body on a key that nobody else wants.
    pub async fn warm_up(&self, place: &'static Workplace, process: u64) -> Result<()> {
        let mut caller = Caller::new(place, (1 << 20) + process, Instant::now());
        (caller.keys, caller.body) = (Keys::PerCall, Body::Empty);
        self.spawn(caller).await?.map(drop)
    }
}

pub struct Caller {
    place: &'static Workplace,
    task: u64,
    keys: Keys,
    body: Body,
    deadline: Instant,
    random: fastrand::Rng,
}

/// What one task did.
pub struct Record {
    pub calls_in_time: u64,
    pub last_in_time: Option<Instant>,
    pub all_calls: u64,
    /// In microseconds.
    pub waits: Histogram<u64>,
}

impl Caller {
    pub fn new(place: &'static Workplace, task: u64, deadline: Instant) -> Self {
        Self {
            place,
            task,
            keys: place.load.keys,
            body: place.load.body,
            deadline,
            random: fastrand::Rng::with_seed(task),
        }
    }

    /// Makes calls until one ends after the deadline.
    async fn repeat<F>(mut self, call: impl Fn(Call) -> F) -> Result<Record>
    where
        F: Future<Output = Result<Entered>>,
    {
        // In memory, reading the clock would be a fair part of a call.
        let calls_per_reading = if self.place.load.backend == Backend::Memory {
            16
        } else {
            1
        };
        let mut record = Record {
            calls_in_time: 0,
            last_in_time: None,
            all_calls: 0,
            waits: Histogram::new(2)?,
        };
        let mut now = Instant::now();
        loop {
            for _ in 0..calls_per_reading {
                let id = self.key_id(record.all_calls);
                if let Some(entered) = call(self.place.call(id, self.body)).await? {
                    record.waits.record((entered - now).as_micros() as u64)?;
                }
                record.all_calls += 1;
            }
            now = Instant::now();
            if now >= self.deadline {
                return Ok(record);
            }
            (record.calls_in_time, record.last_in_time) = (record.all_calls, Some(now));
        }
    }

    fn key_id(&mut self, calls_made: u64) -> u64 {
        match self.keys {
            Keys::One => 0,
            Keys::PerTask => self.task,
            Keys::PerCall => self.task << 32 | calls_made,
            Keys::Skewed(keys) => f64::from(keys + 1).powf(self.random.f64()) as u64,
        }
    }
}
