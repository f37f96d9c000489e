//! What a topology tells about one of its primaries.

use std::fmt::Display;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use redis::Value;
use tokio::sync::watch;

use super::dial::Dialer;
use super::replication::Quorum;
use super::script::Job;
use crate::backend::Fault;

/// Where one primary is, and what those who can replace it say about it.
pub trait Locator: Display + Send + Sync {
    fn dialer(&self) -> BoxFuture<'_, Result<Dialer, Fault>>;

    /// `None` if nobody is known who could replace it.
    fn quorum(&self) -> Option<&watch::Sender<Quorum>> {
        None
    }

    /// Asks soon whether it is still the primary.
    fn recheck(&self) {}

    /// It has been found in a restart pause.
    fn note_pause(&self) {}

    /// The hash tags that [`ensure`](super::script::marker::ensure) takes.
    fn marker_tags(&self) -> Result<[Vec<u8>; 2], Fault> {
        Ok(Default::default())
    }

    /// Sends jobs on to where `reply` points, or else gives them back.
    fn reroute(&self, jobs: Vec<Job>, _reply: &Value) -> Vec<Job> {
        jobs
    }
}

impl Locator for Dialer {
    fn dialer(&self) -> BoxFuture<'_, Result<Dialer, Fault>> {
        ready(Ok(self.clone())).boxed()
    }
}
