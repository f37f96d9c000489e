//! Each feature of cluster-lock, through the attributes, `run` and guards.

use anyhow::{Result, bail};
use cluster_lock::{
    Algorithm, Client, Error, Guard, RateLimit, cluster_lock, concurrency_limit, fencing_token,
    rate_limit,
};

use super::call::{Call, Entered};
use super::routine::Routine;
use super::{PERMITS, QUOTA};
use crate::plan::{Errand, Feature};

/// Seconds.
const AT_LEAST: f64 = 0.01;

pub fn attribute(feature: Feature) -> Routine {
    match feature {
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
    }
}

#[cluster_lock("call.key.stem + call.key.id")]
async fn plain(call: Call) -> Result<Entered> {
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
    body_with_token(call).await
}

#[cluster_lock("call.key", at_least = AT_LEAST)]
async fn at_least(call: Call) -> Result<Entered> {
    call.body().await
}

async fn body_with_token(call: Call) -> Result<Entered> {
    fencing_token().await?;
    call.body().await
}

pub fn run(feature: Feature) -> Result<Routine> {
    let client = Client::global()?;
    let lock = |call: Call| client.lock(call.key);
    Ok(match feature {
        Feature::Plain => running(move |call| lock(call).run(call.body())),
        Feature::Shared => running(move |call| lock(call).shared().run(call.body())),
        Feature::Permit => running(|call| permits(client, call).run(call.body())),
        Feature::Sliding | Feature::Fixed | Feature::Bucket => {
            running(move |call| quota(client, feature, call).run(call.body()))
        }
        Feature::List => running(|call| client.lock_all(call.keys()).run(call.body())),
        Feature::Nested => {
            running(move |call| lock(call).run(async move { lock(call).run(call.body()).await? }))
        }
        Feature::Fencing => running(move |call| lock(call).run(body_with_token(call))),
        Feature::AtLeast => running(move |call| lock(call).at_least(AT_LEAST).run(call.body())),
    })
}

pub fn guard(feature: Feature) -> Result<Routine> {
    let client = Client::global()?;
    let lock = |call: Call| client.lock(call.key);
    Ok(match feature {
        Feature::Plain => holding(move |call| lock(call).acquire()),
        Feature::Shared => holding(move |call| lock(call).shared().acquire()),
        Feature::Permit => holding(|call| permits(client, call).acquire()),
        Feature::Sliding | Feature::Fixed | Feature::Bucket => {
            Routine::of(move |call| async move {
                quota(client, feature, call).check().await?;
                call.body().await
            })
        }
        Feature::List => holding(|call| client.lock_all(call.keys()).acquire()),
        Feature::Nested => bail!("guards are outside the call chain"),
        Feature::Fencing => holding(move |call| async move {
            let guard = lock(call).acquire().await?;
            guard.fencing_token().await?;
            Ok(guard)
        }),
        Feature::AtLeast => holding(move |call| lock(call).at_least(AT_LEAST).acquire()),
    })
}

pub fn errand(errand: Errand, feature: Feature) -> Result<Routine> {
    let client = Client::global()?;
    Ok(Routine::of(move |call| async move {
        let quota = || quota(client, feature, call);
        match errand {
            Errand::Peek => _ = quota().peek().await?,
            Errand::Refund => {
                quota().cost(2).check().await?;
                quota().refund(1).await?;
            }
            Errand::Reset => {
                quota().check().await?;
                quota().reset().await?;
            }
        }
        call.body().await
    }))
}

fn permits(client: &Client, call: Call) -> cluster_lock::ConcurrencyLimit {
    client.concurrency_limit(call.key, PERMITS).timeout(120)
}

fn quota(client: &Client, feature: Feature, call: Call) -> RateLimit {
    client.rate_limit(call.key, QUOTA, 1).algorithm(algorithm(feature))
}

pub fn algorithm(feature: Feature) -> Algorithm {
    match feature {
        Feature::Fixed => Algorithm::Fixed,
        Feature::Bucket => Algorithm::Bucket,
        _ => Algorithm::Sliding,
    }
}

pub fn running<F>(run: impl Fn(Call) -> F + Copy + Send + 'static) -> Routine
where
    F: Future<Output = Result<Result<Entered>, Error>> + Send + 'static,
{
    Routine::of(move |call| async move { run(call).await? })
}

fn holding<F>(acquire: impl Fn(Call) -> F + Copy + Send + 'static) -> Routine
where
    F: Future<Output = Result<Guard, Error>> + Send + 'static,
{
    Routine::of(move |call| async move {
        let guard = acquire(call).await?;
        let entered = call.body().await?;
        guard.release().await?;
        Ok(entered)
    })
}
