//! Two server processes on one Redis.

use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use cluster_lock::cluster_lock;
use cluster_lock::http::{ConcurrencyLimitLayer, KeyBy, LockLayer, RateLimitLayer};
use futures_util::future::join_all;
use redis::AsyncTypedCommands;
use testbed::{Child, Parent, RedisServer, secs, within};

use crate::wire::{self, Call};
use crate::{serve_apart, stay};

fn app() -> Router {
    let whole = |name| LockLayer::new(name, KeyBy::nothing());
    let permits = |name, max| ConcurrencyLimitLayer::new(name, KeyBy::nothing(), max);
    let user = || KeyBy::header("X-User");
    let echo = async |body: Body| body;
    let shop = redis::Client::open(std::env::var("CLUSTER_LOCK_URL").unwrap()).unwrap();
    Router::new()
        .route("/ip", get(stay).layer(LockLayer::new("ip", KeyBy::client_ip())))
        .route("/user", get(stay).layer(LockLayer::new("user", user())))
        .route("/count", get(stay).layer(permits("count", 10)))
        .route("/any", get(stay).layer(whole("any")))
        .route("/any/wait", get(stay).layer(whole("any").timeout(60)))
        .route("/qrcode", get(stay).layer(RateLimitLayer::new("qr", user(), 2, 30)))
        .route("/stream", get(echo).layer(permits("stream", 1)))
        .route("/buy/{item}", get(buy))
        .with_state(shop)
}

/// Reads and then writes, so it oversells unless the lock holds.
#[cluster_lock("'stock:' + item")]
async fn buy(State(shop): State<redis::Client>, Path(item): Path<String>) -> impl IntoResponse {
    let mut shop = testbed::patient_connection(&shop).await;
    let left = shop.get_int(&item).await.unwrap().unwrap();
    if left == 0 {
        return StatusCode::GONE;
    }
    shop.set(&item, left - 1).await.unwrap();
    shop.incr("sold", 1).await.unwrap();
    StatusCode::OK
}

struct Site {
    servers: [(Child, SocketAddr); 2],
    redis: RedisServer,
}

impl Site {
    async fn start() -> Self {
        if Parent::of_rerun().is_some() {
            serve_apart(app, &[]).await;
        }
        let redis = RedisServer::start();
        let variables = [("CLUSTER_LOCK_URL", &*redis.url())];
        let servers = [serve_apart(app, &variables).await, serve_apart(app, &variables).await];
        Self { servers, redis }
    }

    fn server(&self, turn: usize) -> SocketAddr {
        self.servers[turn % 2].1
    }

    /// Sends 40 requests at once to both servers. Returns those inside; the rest got `refusal`.
    async fn crowd(&self, path: &str, headers: &[&str], refusal: u16) -> Vec<Call> {
        let mut calls = join_all((0..40).map(|n| Call::enter(self.server(n), path, headers))).await;
        calls.retain(|call| call.status != refusal);
        assert!(calls.iter().all(|call| call.status == 100), "{calls:?}");
        calls
    }
}

#[tokio::test]
async fn each_guard_admits_exactly_what_it_should() {
    let site = Site::start().await;
    let guards = [
        ("/ip", 1, 423),
        ("/user", 1, 423),
        ("/count", 10, 429),
        ("/any", 1, 423),
        ("/qrcode", 2, 429),
    ];
    let mut inside = Vec::new();
    for (path, admits, refusal) in guards {
        let calls = site.crowd(path, &["X-User: ann"], refusal).await;
        assert_eq!(calls.len(), admits, "{path}");
        inside.extend(calls);
    }

    for ((path, _, refusal), is_keyed) in guards.into_iter().zip([true, true, false, false, true]) {
        let stranger = wire::get_from("127.0.0.2", site.server(0), path, &["X-User: bob"]).await;
        assert_eq!(stranger.status, if is_keyed { 200 } else { refusal }, "{path}");
    }

    for call in inside {
        assert_eq!(call.leave().await.status, 200);
    }
    // A client that has its response is never refused on account of it.
    for turn in 0..100 {
        let path = guards[turn % 4].0;
        assert_eq!(
            wire::status(site.server(turn / 4), path, &["X-User: ann"]).await,
            200,
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_client_that_hangs_up_frees_its_lock() {
    let site = Site::start().await;
    let call = Call::enter(site.server(0), "/any", &[]).await;
    assert_eq!(wire::status(site.server(1), "/any", &[]).await, 423);
    drop(call);
    let next = wire::status(site.server(1), "/any/wait", &[]);
    assert_eq!(within(secs(5), "well within the lease", next).await, 200);
}

#[tokio::test]
async fn a_streamed_body_keeps_its_permit_to_the_end() {
    let site = Site::start().await;
    let mut call = wire::get(site.server(0), "/stream", &["Transfer-Encoding: chunked"]).await;
    assert_eq!(call.status, 200);
    for chunk in ["one", "two"] {
        call.send_chunk(chunk).await;
        call.read_through(&format!("{chunk}\r\n")).await;
        assert_eq!(wire::status(site.server(1), "/stream", &[]).await, 429);
    }
    call.send_chunk("").await;
    call.read_through("0\r\n\r\n").await;
    assert_eq!(wire::status(site.server(1), "/stream", &[]).await, 200);
}

#[tokio::test]
async fn a_flash_sale_sells_no_more_than_its_stock() {
    let site = Site::start().await;
    site.redis.run(&["SET", "phone", "150"]);
    let buyers = (0..200).map(|n| wire::status(site.server(n), "/buy/phone", &[]));
    let statuses = join_all(buyers).await;
    let count = |status| statuses.iter().filter(|&&seen| seen == status).count();
    assert_eq!([200, 410].map(count), [150, 50]);
    assert_eq!(site.redis.query::<[u32; 2]>(&["MGET", "sold", "phone"]), [150, 0]);
}
