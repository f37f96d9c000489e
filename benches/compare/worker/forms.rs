//! The forms of a plain lock that outlive their caller or block a thread.
//!
//! A blocking body cannot await, so theirs is always empty.

use anyhow::Result;
use cluster_lock::{Client, cluster_lock};

use super::call::{Call, Entered};
use super::ours::running;
use super::routine::Routine;
use crate::plan::Form;

pub fn routine(form: Form) -> Result<Routine> {
    let client = Client::global()?;
    let lock = |call: Call| client.lock(call.key);
    Ok(match form {
        Form::Finish => Routine::of(finish),
        Form::RunToEnd => running(move |call| lock(call).run_to_end(call.body())),
        Form::Elect => running(move |call| client.elect(call.key).run(move || call.body())),
        Form::Blocking => Routine::blocking(blocking),
        Form::RunBlocking => running(move |call| lock(call).run_blocking(|| Ok(None))),
        Form::AcquireBlocking => Routine::blocking(move |call| {
            drop(lock(call).acquire_blocking()?);
            Ok(None)
        }),
    })
}

#[cluster_lock("call.key", on_drop = "finish")]
async fn finish(call: Call) -> Result<Entered> {
    call.body().await
}

#[cluster_lock("call.key", blocking)]
fn blocking(call: Call) -> Result<Entered> {
    Ok(None)
}
