//! Choosing the connection for each job of a batch.
//!
//! `WAIT` blocks its connection, and counts only writes that were made on it. So jobs that
//! replicas must confirm go with their `WAIT` over a pooled connection, where they hold up no others.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_all};
use tokio::sync::Mutex;

use super::reconnect::Connection;
use super::round_trip::{CONFIRM_WITHIN, RoundTrip, fail};
use super::subscriber::Subscriber;
use crate::backend::FaultKind;
use crate::backend::batcher::Execute;
use crate::backend::redis::script::{Job, call};
use crate::backend::redis::{fault, primary::Primary};
use crate::runtime::Clock;

/// Replicas that take longer may have been promoted, so the majority is asked.
const LAGGING_AFTER: Duration = Duration::from_millis(100);

pub struct Executor {
    subscriber: Arc<Subscriber>,
    connection: Connection,
    pool: [Mutex<Connection>; 4],
}

impl Execute for Executor {
    type Job = Job;
    const BATCH: usize = call::BATCH;

    async fn execute(&self, mut jobs: Vec<Job>) {
        let Some(trip) = self.prepare(&self.connection, &mut jobs).await else { return };
        let delayed: Vec<_> = jobs.extract_if(.., |it| trip.replicas_for(it) != Some(0)).collect();
        let delayed = match delayed.first().map(|job| trip.replicas_for(job)) {
            None => return trip.run(jobs).await,
            Some(None) => self.execute_after_poll(delayed),
            Some(Some(_)) => self.execute_with_wait(delayed).boxed(),
        };
        async { tokio::join!(trip.run(jobs), delayed) }.boxed().await;
    }
}

impl Executor {
    pub fn new(primary: &Arc<Primary>, subscriber: Arc<Subscriber>) -> Self {
        let new = || Connection::new(primary.clone());
        Self { subscriber, connection: new(), pool: std::array::from_fn(|_| new().into()) }
    }

    /// Connects, or else fails the jobs.
    async fn prepare<'a>(
        &'a self,
        via: &'a Connection,
        jobs: &mut Vec<Job>,
    ) -> Option<RoundTrip<'a>> {
        let timeout = jobs.iter().map(|job| job.timeout).min()?;
        let trip = RoundTrip::new(via, &self.subscriber, timeout).await;
        trip.map_err(|fault| fail(jobs.drain(..), &fault)).ok()
    }

    fn execute_after_poll(&self, jobs: Vec<Job>) -> BoxFuture<'_, ()> {
        Box::pin(async {
            match self.connection.primary.await_quorum(CONFIRM_WITHIN).await {
                Ok(()) => self.execute(jobs).await,
                Err(fault) => fail(jobs, &fault),
            }
        })
    }

    async fn execute_with_wait(&self, mut jobs: Vec<Job>) {
        let locator = &self.connection.primary.locator;
        let mut work = std::pin::pin!(async {
            let free = select_all(self.pool.iter().map(|pooled| pooled.lock().boxed()));
            let Some(pooled) = Clock::Real.within(CONFIRM_WITHIN, free.map(|it| it.0)).await else {
                return fail(jobs, &fault::unconfirmed(FaultKind::NotYet, locator));
            };
            if let Some(trip) = self.prepare(&pooled, &mut jobs).await {
                trip.with_wait(&jobs).run(jobs).await;
            }
        });
        while Clock::Real.within(LAGGING_AFTER, &mut work).await.is_none() {
            locator.recheck();
        }
    }
}
