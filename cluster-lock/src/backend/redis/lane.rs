//! Batching: whatever is queued when the connection has room goes out as one script call.
//!
//! There is no timer, so a lone job leaves at once, and batches grow only as load does.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::Value;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::inbox::Inbox;
use super::job::{Batch, Job};
use super::link::Link;
use super::server::{Connection, Server};
use crate::backend::{Fault, FaultKind};
use crate::runtime::Clock;

/// Keeps a script call well under a millisecond.
const BATCH: usize = 64;
/// With this many calls under way, jobs wait for company unless they fill a batch.
const IN_FLIGHT: usize = 3;
/// A call that takes longer no longer holds others back: the link is long, or dead.
const SLOW: Duration = Duration::from_millis(20);

/// The way from one runtime to one server.
#[derive(Clone)]
pub(super) struct Lane(mpsc::UnboundedSender<Job>);

impl Lane {
    /// The lane, and the task that works it until every clone is dropped.
    pub fn start(server: Arc<Server>) -> (Self, impl Future<Output = ()>) {
        let (sender, jobs) = mpsc::unbounded_channel();
        let courier = Courier {
            inbox: Inbox::new(server.clone()),
            link: Link::new(server.clone()),
            server,
        };
        (Self(sender), Arc::new(courier).work(jobs))
    }

    pub fn submit(&self, job: Job) {
        // If the runtime is gone the job is dropped, which is reported to its sender.
        let _ = self.0.send(job);
    }
}

struct Courier {
    server: Arc<Server>,
    link: Link,
    inbox: Inbox,
}

impl Courier {
    async fn work(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Job>) {
        // Aborted when the lane ends.
        let mut inbox = JoinSet::new();
        inbox.spawn(self.inbox.attend());

        let mut flights = FuturesUnordered::new();
        loop {
            let mut jobs = Vec::new();
            let has_room = flights.len() < IN_FLIGHT || queue.len() >= BATCH;
            tokio::select! {
                biased;
                Some(()) = flights.next() => {}
                received = queue.recv_many(&mut jobs, BATCH), if has_room => {
                    if received == 0 {
                        return;
                    }
                    flights.push(self.clone().fly(jobs));
                }
            }
        }
    }

    async fn fly(self: Arc<Self>, jobs: Vec<Job>) {
        let mut delivery = self.deliver(jobs).boxed();
        if Clock::Real.within(SLOW, &mut delivery).await.is_none() {
            tokio::spawn(delivery);
        }
    }

    async fn deliver(self: Arc<Self>, mut jobs: Vec<Job>) {
        let patience = jobs
            .iter()
            .map(|job| job.patience)
            .min()
            .unwrap_or_default();
        let connection = match self.link.connection(patience).await {
            Ok(connection) => connection,
            Err(fault) => return self.fail(jobs, &fault),
        };
        if self.server.is_settling() {
            let fault = Fault::new(
                FaultKind::NotYet,
                "the server has just been restarted or replaced",
            );
            self.fail(jobs.extract_if(.., |job| job.admits).collect(), &fault);
        }

        let mut calls = Vec::new();
        while let Some(first) = jobs.first().map(|job| job.script) {
            if !connection.batches {
                calls.extend(jobs.drain(..).map(|job| vec![job]));
            } else if jobs.iter().all(|job| std::ptr::eq(job.script, first)) {
                calls.push(std::mem::take(&mut jobs));
            } else {
                calls.push(
                    jobs.extract_if(.., |job| std::ptr::eq(job.script, first))
                        .collect(),
                );
            }
        }
        join_all(
            calls
                .into_iter()
                .map(|jobs| self.call(&connection, patience, jobs)),
        )
        .await;
    }

    /// Runs jobs of one script, and gives each its result.
    async fn call(&self, connection: &Connection, patience: Duration, jobs: Vec<Job>) {
        let batch = Batch {
            inbox: &self.inbox,
            was_listening: self.inbox.is_listening(),
        };
        let command = |jobs: &[Job], with_source| {
            jobs[0]
                .script
                .call(with_source, &self.server.layout, &self.inbox, jobs)
        };
        let mut outcome = self
            .link
            .send(connection, command(&jobs, false), patience)
            .await;
        if matches!(&outcome, Ok(Value::ServerError(error)) if error.code() == "NOSCRIPT") {
            outcome = self
                .link
                .send(connection, command(&jobs, true), patience)
                .await;
        }

        let results = match outcome {
            Ok(Value::Array(results)) if results.is_empty() || results.len() == jobs.len() => {
                results
            }
            Ok(Value::ServerError(error)) => {
                let message = format!("{} {}", error.code(), error.details().unwrap_or_default());
                return self.fail(jobs, &self.link.refused(connection, &message));
            }
            Ok(_) => return self.fail(jobs, &Fault::unknown("the server's reply makes no sense")),
            Err(fault) => return self.fail(jobs, &fault),
        };
        for (index, job) in jobs.into_iter().enumerate() {
            let result = match results.get(index).unwrap_or(&Value::Int(1)) {
                Value::BulkString(text) if text.starts_with(b"-") => Err(self
                    .link
                    .refused(connection, &String::from_utf8_lossy(&text[1..]))),
                result => Ok(result),
            };
            job.finish(result, &batch);
        }
    }

    fn fail(&self, jobs: Vec<Job>, fault: &Fault) {
        let batch = Batch {
            inbox: &self.inbox,
            was_listening: false,
        };
        jobs.into_iter()
            .for_each(|job| job.finish(Err(fault.clone()), &batch));
    }
}
