//! When the jobs that wait in a batcher leave, and how many at a time.
//!
//! A batch is full at a third of the jobs that it has lately had at once. So a lone job leaves at
//! once, and under load the server and the process each have a batch to work on, with one to spare.
//!
//! A server that is *near* spends much of a round trip on the call itself, whatever the call holds.
//! So it gets fewer and larger batches: halves, and one at a time unless they are full.

use std::collections::VecDeque;
use std::time::Duration;

use crate::runtime::Moment;

/// So few jobs are not split, since a call costs the server more than they do.
const FEW: usize = 8;
/// With this many batches under way, jobs wait for more unless they fill a batch.
const IN_FLIGHT: usize = 3;
/// A batch that takes longer no longer holds others back: the link is long, or dead.
const SLOW: Duration = Duration::from_millis(20);

pub(super) struct Backlog<Job> {
    largest_batch: usize,
    near: Duration,
    /// The last batch came back within `near`.
    is_near: bool,
    jobs: VecDeque<Job>,
    /// How many jobs wait or are under way.
    unfinished: usize,
    /// The most that there have lately been.
    concurrency: usize,
    /// When the batches left that are under way, and not yet known to be slow.
    in_flight: VecDeque<Moment>,
}

impl<Job> Backlog<Job> {
    pub fn new(largest_batch: usize, near: Duration) -> Self {
        let (jobs, in_flight) = Default::default();
        Self { largest_batch, near, is_near: false, jobs, unfinished: 0, concurrency: 0, in_flight }
    }

    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    /// Whether any batch is unanswered, however slow it is.
    pub fn is_under_way(&self) -> bool {
        self.unfinished > self.jobs.len()
    }

    pub fn push(&mut self, job: Job) {
        self.jobs.push_back(job);
        self.unfinished += 1;
    }

    pub fn has_full_batch(&self) -> bool {
        let parts = if self.is_near { 2 } else { 3 };
        let full = self.concurrency.div_ceil(parts).max(self.concurrency.min(FEW));
        self.jobs.len() >= full.clamp(1, self.largest_batch)
    }

    /// Until when a batch that is not full has to wait, unless another comes back first.
    pub fn held_until(&mut self, now: Moment) -> Option<Moment> {
        self.in_flight.drain(..self.in_flight.partition_point(|&sent_at| now >= sent_at + SLOW));
        let most = if self.is_near { 1 } else { IN_FLIGHT };
        let oldest_of_the_last = self.in_flight.len().checked_sub(most)?;
        Some(self.in_flight[oldest_of_the_last] + SLOW)
    }

    pub fn take_batch(&mut self, now: Moment) -> Vec<Job> {
        let remembered =
            if self.has_full_batch() { self.concurrency } else { self.concurrency * 3 / 4 };
        self.concurrency = self.unfinished.max(remembered).min(2 * self.largest_batch);
        self.in_flight.push_back(now);
        let batch = self.jobs.drain(..self.largest_batch.min(self.jobs.len())).collect();
        if self.jobs.is_empty() {
            self.jobs.shrink_to(self.largest_batch);
        }
        batch
    }

    pub fn finish_batch(&mut self, sent_at: Moment, jobs: usize, now: Moment) {
        self.is_near = now < sent_at + self.near;
        self.unfinished -= jobs;
        if let Some(index) = self.in_flight.iter().position(|&other| other == sent_at) {
            self.in_flight.remove(index);
        }
    }
}
