//! How long the lock and concurrency layers hold, and what stops when a hold ends.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, Response};
use axum::routing::get;
use cluster_lock::http::{ConcurrencyLimitLayer, KeyBy, LockLayer};
use cluster_lock::{Client, OnLost, fencing_token};
use futures_util::future::join_all;
use futures_util::stream;
use testbed::{RedisServer, client, eventually, isolated, secs};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};

use crate::wire::{self, Call};
use crate::{serve, stay};

fn lock(client: &Client) -> LockLayer {
    LockLayer::new("report", KeyBy::nothing()).client(client)
}

/// `/handler` never returns and `/body` never ends. Each keeps a clone of `witness` meanwhile.
fn endless(witness: &Arc<()>) -> Router {
    let witness = Arc::downgrade(witness);
    let work = move || {
        let running = witness.upgrade();
        async move {
            let _running = running;
            pending::<Result<String, Infallible>>().await
        }
    };
    let body = work.clone();
    Router::new()
        .route("/handler", get(work))
        .route("/body", get(async move || Body::from_stream(stream::once(body()))))
}

#[tokio::test]
async fn fifty_connections_against_five_permits_have_five_inside() {
    let layer = ConcurrencyLimitLayer::new("five", KeyBy::nothing(), 5).client(&isolated());
    let server = serve(Router::new().route("/", get(stay)).layer(layer)).await;
    let calls = join_all((0..50).map(|_| Call::enter(server, "/", &[]))).await;
    let count = |status| calls.iter().filter(|call| call.status == status).count();
    assert_eq!([100, 429].map(count), [5, 45]);
}

#[tokio::test]
async fn hanging_up_stops_the_handler_or_the_body_and_frees_the_lock() {
    let (client, witness) = (isolated(), Arc::new(()));
    let server = serve(endless(&witness).layer(lock(&client))).await;
    for path in ["/handler", "/body"] {
        let call = tokio::spawn(async move { wire::get(server, path, &[]).await.rest().await });
        eventually("it runs", || Arc::strong_count(&witness) == 2).await;
        assert_eq!(wire::status(server, path, &[]).await, 423);
        call.abort();
        let next = client.lock("report").timeout(10);
        assert_eq!(next.run(async { Arc::strong_count(&witness) }).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn the_end_of_the_duration_stops_the_handler_or_the_body() {
    let witness = Arc::new(());
    let layer = lock(&isolated()).duration(1).timeout(10);
    let server = serve(endless(&witness).layer(layer)).await;
    assert_eq!(wire::status(server, "/handler", &[]).await, 504);

    let cut_short = wire::get(server, "/body", &[]).await;
    assert_eq!(cut_short.status, 200);
    assert_eq!(cut_short.rest().await, "", "no final chunk says that it is whole");
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[tokio::test]
async fn a_lost_lease_stops_the_handler_or_the_body() {
    let (redis, witness) = (RedisServer::start(), Arc::new(()));
    let layer = lock(&client(redis.url())).timeout(10);
    let server = serve(endless(&witness).layer(layer)).await;
    for (path, status) in [("/handler", 500), ("/body", 200)] {
        let (call, ()) = tokio::join!(wire::get(server, path, &[]), async {
            eventually("it runs", || Arc::strong_count(&witness) == 2).await;
            assert_eq!(redis.query::<u32>(&["DEL", "cluster-lock:report"]), 1);
        });
        assert_eq!(call.status, status);
        assert!(!call.rest().await.ends_with("0\r\n\r\n"));
        assert_eq!(Arc::strong_count(&witness), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_may_be_left_to_finish() {
    let layer = lock(&isolated()).duration(1).on_lost(OnLost::Finish);
    let app = Router::new().route("/", get(|| sleep(secs(5)))).layer(layer);
    let response = app.oneshot(Request::new(Body::empty())).await.unwrap();
    assert_eq!(response.status(), 200);
}

#[tokio::test]
async fn the_handler_and_its_body_are_in_the_call_chain() {
    let client = isolated();
    let nested = client.lock("report:ann").timeout(0);
    let token = move || {
        let nested = nested.clone();
        async move {
            let token = fencing_token().await?;
            nested.run(async { format!("{token} ") }).await
        }
    };
    let handler = async move || {
        let first = token().await;
        let later = stream::once(async move {
            tokio::task::yield_now().await;
            token().await
        });
        Body::from_stream(futures_util::StreamExt::chain(stream::iter([first]), later))
    };
    let layer = LockLayer::new("report", KeyBy::request(|_| Some("ann"))).client(&client);
    let app = Router::new().route("/", get(handler)).layer(layer);
    let response = app.oneshot(Request::new(Body::empty())).await.unwrap();
    let tokens = to_bytes(response.into_body(), 100).await.unwrap();
    let tokens = str::from_utf8(&tokens).unwrap().split_whitespace();
    assert_eq!(tokens.filter(|token| token.parse::<u64>().is_ok()).count(), 2);
}

#[tokio::test]
async fn a_whole_body_keeps_its_length() {
    let app = Router::new().route("/", get("hello")).layer(lock(&isolated()));
    let call = wire::get(serve(app).await, "/", &[]).await;
    assert_eq!(call.header("content-length"), Some("5"));
    assert_eq!(call.rest().await, "hello");
}

#[tokio::test]
async fn a_failure_of_the_inner_service_passes_through_and_frees_the_lock() {
    let failing = service_fn(async |_: Request<()>| Err::<Response<String>, _>("broken"));
    let service = lock(&isolated()).layer(failing);
    for _ in 0..2 {
        let outcome = service.clone().oneshot(Request::new(())).await;
        assert_eq!(outcome.unwrap_err(), "broken");
    }
}
