//! The attributes, on async functions.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cluster_lock::{Error, cluster_lock, concurrency_limit, fencing_token, rate_limit};
use tokio::sync::Notify;

use super::{KEPT, cut_short, stall};
use crate::plan::Feature;
use crate::worker::call::{Call, Entered};
use crate::worker::routine::Routine;
use crate::worker::{PERMITS, QUOTA};

pub fn routine(feature: Feature) -> Option<Routine> {
    Some(match feature {
        Feature::Plain => Routine::of(plain),
        Feature::Shared => Routine::of(shared),
        Feature::Permit => Routine::of(permit),
        Feature::Sliding => Routine::of(sliding),
        Feature::Fixed => Routine::of(fixed),
        Feature::Bucket => Routine::of(bucket),
        Feature::List => Routine::of(list),
        Feature::Nested => Routine::of(nested),
        Feature::Fencing => Routine::of(fenced),
        Feature::AtLeast => Routine::of(at_least),
        Feature::Spent => Routine::of(spent),
        Feature::Background => Routine::of(background),
        Feature::Finish => Routine::of(finish),
        Feature::OncePer => Routine::of(once_per),
        Feature::Cooldown => Routine::of(|call| cut_short(move |started| cooldown(call, started))),
        Feature::Elect | Feature::Peek | Feature::Refund | Feature::Reset => return None,
    })
}

#[cluster_lock("call.key.stem + call.key.id")]
async fn plain(call: Call) -> Result<Entered> {
    call.body().await
}

#[cluster_lock("call.key.stem + call.key.id", release = "background")]
async fn background(call: Call) -> Result<Entered> {
    call.body().await
}

#[cluster_lock("call.key", shared)]
async fn shared(call: Call) -> Result<Entered> {
    call.body().await
}

#[concurrency_limit("call.key", max = PERMITS, timeout = 120)]
async fn permit(call: Call) -> Result<Entered> {
    call.body().await
}

#[rate_limit("call.key", limit = QUOTA, per = 1)]
async fn sliding(call: Call) -> Result<Entered> {
    call.body().await
}

#[rate_limit("call.key", limit = QUOTA, per = 1, algorithm = "fixed")]
async fn fixed(call: Call) -> Result<Entered> {
    call.body().await
}

#[rate_limit("call.key", limit = QUOTA, per = 1, algorithm = "bucket")]
async fn bucket(call: Call) -> Result<Entered> {
    call.body().await
}

#[cluster_lock(keys = call.keys())]
async fn list(call: Call) -> Result<Entered> {
    call.body().await
}

#[cluster_lock("call.key")]
async fn nested(call: Call) -> Result<Entered> {
    plain(call).await
}

#[cluster_lock("call.key")]
async fn fenced(call: Call) -> Result<Entered> {
    fencing_token().await?;
    call.body().await
}

#[cluster_lock("call.key", at_least = KEPT)]
async fn at_least(call: Call) -> Result<Entered> {
    call.body().await
}

#[rate_limit("call.key", limit = 1, per = "1h", fallback = refused)]
async fn spent(call: Call) -> Result<Entered> {
    call.body().await
}

fn refused(error: Error) -> Result<Entered> {
    ensure!(matches!(error, Error::RateLimited { .. }), error);
    Ok(None)
}

#[cluster_lock("call.key", on_drop = "finish")]
async fn finish(call: Call) -> Result<Entered> {
    call.body().await
}

#[cluster_lock("call.key", once_per = KEPT)]
async fn once_per(call: Call) -> Result<Entered> {
    call.body().await
}

#[cluster_lock("call.key", cooldown = KEPT)]
async fn cooldown(call: Call, started: Arc<Notify>) -> Result<()> {
    stall(started).await
}
