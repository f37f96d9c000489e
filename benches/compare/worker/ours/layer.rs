//! The lock layer, called as a tower service.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::http::{Request, Response};
use cluster_lock::http::{KeyBy, LockLayer};
use cluster_lock::{OnDrop, Release};
use tokio::sync::Notify;
use tower::{Layer, ServiceExt, service_fn};

use super::{KEPT, cut_short, stall};
use crate::plan::Feature;
use crate::worker::call::Call;
use crate::worker::forever;
use crate::worker::routine::Routine;

pub fn routine(feature: Feature) -> Option<Routine> {
    let key = KeyBy::request(|request| Some(request.extensions.get::<Call>()?.key));
    let layer = LockLayer::new("bench", key);
    Some(match feature {
        Feature::Plain => requesting(layer),
        Feature::Background => requesting(layer.release(Release::Background)),
        Feature::Finish => requesting(layer.on_drop(OnDrop::Finish)),
        Feature::Cooldown => hanging_up(layer.cooldown(KEPT)),
        _ => return None,
    })
}

fn requesting(layer: LockLayer) -> Routine {
    let service = forever(layer.layer(service_fn(async |request: Request<()>| {
        let call: Call = *request.extensions().get().context("a call")?;
        call.body().await?;
        anyhow::Ok(Response::new(Body::from("done")))
    })));
    Routine::of(move |call| async move {
        let request = Request::builder().extension(call).body(())?;
        let response = service.clone().oneshot(request).await?;
        ensure!(response.status().is_success(), "refused with {}", response.status());
        // A lock is held until the response's body ends.
        axum::body::to_bytes(Body::new(response.into_body()), usize::MAX).await?;
        Ok(None)
    })
}

fn hanging_up(layer: LockLayer) -> Routine {
    let route =
        |request: Request<Arc<Notify>>| stall::<Result<Response<Body>>>(request.into_body());
    let service = forever(layer.layer(service_fn(route)));
    Routine::of(move |call| {
        cut_short(move |started| async move {
            let request = Request::builder().extension(call).body(started)?;
            service.clone().oneshot(request).await.map(drop)
        })
    })
}
