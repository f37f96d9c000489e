//! When the jobs that wait in a lane leave, and how many at a time.
//!
//! A batch is full at half of the jobs that the lane has lately had at once. So a lone job leaves
//! at once, and under load the server works on one half while the process works on the other.

use std::collections::VecDeque;
use std::time::Duration;

use super::job::Job;
use super::script::BATCH;
use crate::runtime::Moment;

/// With this many batches under way, jobs wait for company unless they fill a batch.
const IN_FLIGHT: usize = 3;
/// A batch that takes longer no longer holds others back: the link is long, or dead.
const SLOW: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Backlog {
    jobs: VecDeque<Job>,
    /// How many jobs wait or are under way.
    unfinished: usize,
    /// The most that there have lately been.
    crowd: usize,
    /// When the batches left that are under way, and not yet known to be slow.
    departures: VecDeque<Moment>,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    pub fn push(&mut self, job: Job) {
        self.jobs.push_back(job);
        self.unfinished += 1;
    }

    pub fn has_full_batch(&self) -> bool {
        self.jobs.len() >= self.crowd.div_ceil(2).clamp(1, BATCH)
    }

    /// Until when a batch that is not full has to wait, unless another comes back first.
    pub fn held_until(&mut self, now: Moment) -> Option<Moment> {
        while self.departures.pop_front_if(|left_at| now >= *left_at + SLOW).is_some() {}
        let oldest_of_the_last = self.departures.len().checked_sub(IN_FLIGHT)?;
        Some(self.departures[oldest_of_the_last] + SLOW)
    }

    pub fn depart(&mut self, now: Moment) -> Vec<Job> {
        let remembered = if self.has_full_batch() { self.crowd } else { self.crowd * 3 / 4 };
        self.crowd = self.unfinished.max(remembered).min(2 * BATCH);
        self.departures.push_back(now);
        let batch = self.jobs.drain(..BATCH.min(self.jobs.len())).collect();
        if self.jobs.is_empty() {
            self.jobs.shrink_to(BATCH);
        }
        batch
    }

    pub fn come_back(&mut self, left_at: Moment, jobs: usize) {
        self.unfinished -= jobs;
        if let Some(index) = self.departures.iter().position(|&other| other == left_at) {
            self.departures.remove(index);
        }
    }
}
