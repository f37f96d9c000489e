//! The builder's async methods.

use anyhow::Result;
use cluster_lock::{Client, Error, Release};

use super::{KEPT, cut_short, quota, stall};
use crate::plan::Feature;
use crate::worker::call::{Call, Entered};
use crate::worker::routine::Routine;

pub fn routine(feature: Feature, client: &'static Client) -> Option<Routine> {
    let lock = |call: Call| client.lock(call.key);
    Some(match feature {
        Feature::Plain => running(move |call| lock(call).run(call.body())),
        Feature::List => running(|call| client.lock_all(call.keys()).run(call.body())),
        Feature::Background => {
            running(move |call| lock(call).release(Release::Background).run(call.body()))
        }
        Feature::Finish => running(move |call| lock(call).run_to_end(call.body())),
        Feature::OncePer => running(move |call| lock(call).run_once(KEPT, call.body())),
        Feature::Elect => running(move |call| client.elect(call.key).run(move || call.body())),
        Feature::Cooldown => Routine::of(move |call| {
            cut_short(move |started| async move {
                Ok(lock(call).cooldown(KEPT).run(stall(started)).await?)
            })
        }),
        Feature::Peek => Routine::of(move |call| async move {
            quota(client, call).peek().await?;
            Ok(None)
        }),
        Feature::Refund => Routine::of(move |call| async move {
            quota(client, call).cost(2).check().await?;
            quota(client, call).refund(1).await?;
            Ok(None)
        }),
        Feature::Reset => Routine::of(move |call| async move {
            quota(client, call).check().await?;
            quota(client, call).reset().await?;
            Ok(None)
        }),
        _ => return None,
    })
}

pub fn guard(feature: Feature, client: &'static Client) -> Option<Routine> {
    matches!(feature, Feature::Plain).then(|| {
        Routine::of(move |call| async move {
            let guard = client.lock(call.key).acquire().await?;
            let entered = call.body().await?;
            guard.release().await?;
            Ok(entered)
        })
    })
}

fn running<F>(run: impl Fn(Call) -> F + Copy + Send + 'static) -> Routine
where
    F: Future<Output = Result<Result<Entered>, Error>> + Send + 'static,
{
    Routine::of(move |call| async move { run(call).await? })
}
