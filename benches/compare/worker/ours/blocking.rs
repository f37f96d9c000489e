//! The interfaces that block a thread. A blocking body cannot await, so theirs is always empty.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use anyhow::Result;
use cluster_lock::{Client, cluster_lock};

use super::{KEPT, quota};
use crate::plan::Feature;
use crate::worker::call::{Call, Entered};
use crate::worker::routine::Routine;

pub fn routine(feature: Feature, client: &'static Client) -> Option<Routine> {
    Some(match feature {
        Feature::Plain => Routine::blocking(plain),
        Feature::Background => Routine::blocking(background),
        Feature::List => Routine::blocking(list),
        Feature::OncePer => Routine::blocking(once_per),
        Feature::Cooldown => Routine::blocking(|call| {
            catch_unwind(AssertUnwindSafe(|| cooldown(call))).unwrap_or(Ok(None))
        }),
        Feature::Peek => Routine::blocking(move |call| {
            quota(client, call).peek_blocking()?;
            Ok(None)
        }),
        Feature::Refund => Routine::blocking(move |call| {
            quota(client, call).cost(2).check_blocking()?;
            quota(client, call).refund_blocking(1)?;
            Ok(None)
        }),
        Feature::Reset => Routine::blocking(move |call| {
            quota(client, call).check_blocking()?;
            quota(client, call).reset_blocking()?;
            Ok(None)
        }),
        _ => return None,
    })
}

/// `run_blocking`, whose caller is a task and whose body goes to tokio's blocking pool.
pub fn pooled(feature: Feature, client: &'static Client) -> Option<Routine> {
    matches!(feature, Feature::Plain).then(|| {
        Routine::of(
            move |call| async move { Ok(client.lock(call.key).run_blocking(|| None).await?) },
        )
    })
}

#[cluster_lock("call.key", blocking)]
fn plain(call: Call) -> Result<Entered> {
    Ok(None)
}

#[cluster_lock("call.key", blocking, release = "background")]
fn background(call: Call) -> Result<Entered> {
    Ok(None)
}

#[cluster_lock(keys = call.keys(), blocking)]
fn list(call: Call) -> Result<Entered> {
    Ok(None)
}

#[cluster_lock("call.key", blocking, once_per = KEPT)]
fn once_per(call: Call) -> Result<Entered> {
    Ok(None)
}

/// Unwinds as a panic does, but prints nothing.
#[cluster_lock("call.key", blocking, cooldown = KEPT)]
fn cooldown(call: Call) -> Result<Entered> {
    resume_unwind(Box::new(()))
}
