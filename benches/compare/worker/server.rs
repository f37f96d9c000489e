//! An HTTP server with one route, for wrk.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use cluster_lock::http::{KeyBy, RateLimitLayer};
use tokio::net::TcpListener;
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

use super::{QUOTA, say};
use crate::plan::Limiter;

/// Says its address, and serves until it is ended.
pub async fn serve(limiter: Limiter) -> Result<()> {
    let mut governor = GovernorConfigBuilder::default();
    governor.per_nanosecond(1_000_000_000 / u64::from(QUOTA)).burst_size(QUOTA);

    let route = Router::new().route("/", get("done"));
    let app = match limiter {
        Limiter::None => route,
        Limiter::Ours => route.layer(RateLimitLayer::new("bench", KeyBy::client_ip(), QUOTA, 1)),
        Limiter::Governor => route.layer(GovernorLayer::new(governor.finish().context("a quota")?)),
        Limiter::GovernorWithHeaders => {
            let config = governor.use_headers().finish().context("a quota")?;
            route.layer(GovernorLayer::new(config))
        }
    };

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    say(Ok(listener.local_addr()?));
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, app).await?)
}
