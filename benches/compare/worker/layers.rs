//! The tower layers of cluster-lock, called as services.

use anyhow::{Context, Result, bail, ensure};
use axum::body::{Body, HttpBody};
use axum::http::{Request, Response};
use cluster_lock::http::{ConcurrencyLimitLayer, KeyBy, LockLayer, RateLimitLayer};
use tower::{Layer, Service, ServiceExt, service_fn};

use super::call::Call;
use super::ours::algorithm;
use super::routine::Routine;
use super::{PERMITS, QUOTA, forever};
use crate::plan::Feature;

pub fn layer(feature: Feature) -> Result<Routine> {
    let key = KeyBy::request(|request| Some(request.extensions.get::<Call>()?.key));
    let route = service_fn(async |request: Request<()>| {
        let call: Call = *request.extensions().get().context("a call")?;
        call.body().await?;
        Ok(Response::new(Body::from("done")))
    });
    Ok(match feature {
        Feature::Plain => requesting(LockLayer::new("bench", key).layer(route)),
        Feature::Shared => requesting(LockLayer::new("bench", key).shared().layer(route)),
        Feature::Permit => {
            let layer = ConcurrencyLimitLayer::new("bench", key, PERMITS);
            requesting(layer.timeout(120).layer(route))
        }
        Feature::Sliding | Feature::Fixed | Feature::Bucket => {
            let layer = RateLimitLayer::new("bench", key, QUOTA, 1);
            requesting(layer.algorithm(algorithm(feature)).layer(route))
        }
        _ => bail!("no layer has this feature"),
    })
}

pub fn refusing() -> Routine {
    let key = KeyBy::request(|request| Some(request.extensions.get::<Call>()?.key));
    let route = service_fn(async |_: Request<()>| anyhow::Ok(Response::new(Body::empty())));
    let service = forever(RateLimitLayer::new("bench", key, 1, "1h").layer(route));
    Routine::of(move |call| async move {
        let request = Request::builder().extension(call).body(())?;
        let status = service.clone().oneshot(request).await?.status();
        ensure!(!status.is_server_error(), "failed with {status}");
        Ok(None)
    })
}

fn requesting<S, B>(service: S) -> Routine
where
    S: Service<Request<()>, Response = Response<B>, Error = anyhow::Error, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: HttpBody<Data = axum::body::Bytes, Error: Into<axum::BoxError>> + Send + 'static,
{
    let service = forever(service);
    Routine::of(move |call| async move {
        let request = Request::builder().extension(call).body(())?;
        let response = service.clone().oneshot(request).await?;
        ensure!(response.status().is_success(), "refused with {}", response.status());
        // A lock is held until the response's body ends.
        axum::body::to_bytes(Body::new(response.into_body()), usize::MAX).await?;
        Ok(None)
    })
}
