//! Each feature of cluster-lock, with a file for each interface.

mod attribute;
mod blocking;
mod builder;
mod cli;
mod layer;

use std::future::pending;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use cluster_lock::{Client, RateLimit};
use tokio::sync::Notify;

use super::QUOTA;
use super::call::{Call, Entered};
use super::routine::Routine;
use crate::plan::{Feature, Interface};

/// Seconds for which a key stays taken after its call. Kept keys would weigh on later trials.
const KEPT: f64 = 0.01;

pub fn routine(feature: Feature, interface: Interface, cli: Option<&Path>) -> Result<Routine> {
    let routine = match interface {
        Interface::Attribute => attribute::routine(feature),
        Interface::Builder => builder::routine(feature, Client::global()?),
        Interface::Guard => builder::guard(feature, Client::global()?),
        Interface::Blocking => blocking::routine(feature, Client::global()?),
        Interface::RunBlocking => blocking::pooled(feature, Client::global()?),
        Interface::Layer => layer::routine(feature),
        Interface::Cli => cli::routine(feature, cli.context("the CLI was not built")?),
    };
    routine.with_context(|| format!("the {} is not timed with this feature", interface.name()))
}

fn quota(client: &Client, call: Call) -> RateLimit {
    client.rate_limit(call.key, QUOTA, 1)
}

/// A body that says when it has started, and never ends.
async fn stall<T>(started: Arc<Notify>) -> T {
    started.notify_one();
    pending().await
}

/// Drops a call as soon as its body, which is [`stall`], has started.
async fn cut_short<F>(call: impl FnOnce(Arc<Notify>) -> F) -> Result<Entered>
where
    F: Future<Output = Result<()>>,
{
    let started = Arc::new(Notify::new());
    tokio::select! {
        biased;
        outcome = call(started.clone()) => {
            outcome?;
            bail!("the call was refused")
        }
        () = started.notified() => Ok(None),
    }
}
