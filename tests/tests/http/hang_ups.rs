//! What a layer does when its request is dropped, or its client is shut down. Time is virtual.

use std::convert::Infallible;
use std::future::pending;

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::routing::get;
use cluster_lock::http::{KeyBy, LockLayer, RateLimitLayer};
use cluster_lock::{Client, OnDrop};
use futures_util::stream;
use testbed::{isolated, secs};
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

fn request() -> Request<Body> {
    Request::new(Body::empty())
}

/// The handler takes 10 s, and its response body never ends.
fn app(client: &Client, on_drop: OnDrop) -> Router {
    let handler = async || {
        sleep(secs(10)).await;
        Body::from_stream(stream::once(pending::<Result<String, Infallible>>()))
    };
    let layer = LockLayer::new("report", KeyBy::nothing()).client(client).on_drop(on_drop);
    Router::new().route("/", get(handler)).layer(layer)
}

#[tokio::test(start_paused = true)]
async fn only_a_handler_that_is_cut_short_has_a_cooldown() {
    let client = isolated();
    let cases = [
        (OnDrop::Cancel, 2, 3),
        (OnDrop::Cancel, 12, 12),
        (OnDrop::Finish, 2, 10),
        (OnDrop::Finish, 12, 12),
    ];
    for (on_drop, hang_up_at, free_at) in cases {
        let start = Instant::now();
        let exchange = async {
            let response = app(&client, on_drop).oneshot(request()).await.unwrap();
            axum::body::to_bytes(response.into_body(), 100).await
        };
        assert!(timeout(secs(hang_up_at), exchange).await.is_err());
        client.lock("report").run(async {}).await.unwrap();
        assert_eq!(start.elapsed(), secs(free_at), "{on_drop:?} at {hang_up_at} s");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_shutdown_every_layer_answers_503() {
    let client = isolated();
    client.shutdown(0).await;
    let rate = RateLimitLayer::new("api", KeyBy::nothing(), 5, 1).client(&client);
    for app in [app(&client, OnDrop::Cancel), Router::new().route("/", get("hi")).layer(rate)] {
        assert_eq!(app.oneshot(request()).await.unwrap().status(), 503);
    }
}
