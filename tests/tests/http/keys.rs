//! Which requests share a layer's limit, and what the rate layer tells them.

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::routing::get;
use cluster_lock::http::{KeyBy, LockLayer, RateLimitLayer};
use cluster_lock::{Client, OnUnavailable};
use testbed::{Port, RedisServer, client, isolated, ms, secs};
use tokio::time::advance;
use tower::ServiceExt;

use crate::{serve, wire};

fn once(client: &Client, name: &'static str, key: KeyBy) -> RateLimitLayer {
    RateLimitLayer::new(name, key, 1, 600).client(client)
}

fn routes(paths: &[&str]) -> Router {
    let add = |app: Router, path: &&str| app.route(path, get("ok"));
    paths.iter().fold(Router::new(), add)
}

async fn assert_statuses(app: Router, expected: &[(&str, u16)]) {
    let server = serve(app).await;
    for &(path, status) in expected {
        assert_eq!(wire::status(server, path, &[]).await, status, "{path}");
    }
}

#[tokio::test]
async fn routes_share_a_layer_and_layers_share_a_name() {
    let client = isolated();
    let behind = |paths, name| routes(paths).route_layer(once(&client, name, KeyBy::nothing()));
    let app = behind(&["/a", "/b"], "first")
        .merge(behind(&["/c"], "second"))
        .merge(behind(&["/d"], "first"));
    assert_statuses(app, &[("/a", 200), ("/b", 429), ("/c", 200), ("/d", 429)]).await;
}

#[tokio::test]
async fn a_route_is_one_key_whatever_its_parameters() {
    let app = routes(&["/user/{id}", "/shop"]).layer(once(&isolated(), "route", KeyBy::route()));
    let expected = [("/user/1", 200), ("/user/2", 429), ("/shop", 200), ("/x", 404), ("/y", 429)];
    assert_statuses(app, &expected).await;
}

#[tokio::test]
async fn a_closure_chooses_the_key() {
    let query = KeyBy::request(|request| request.uri.query().map(str::to_owned));
    let client = isolated();
    let limited = routes(&["/rate"]).route_layer(once(&client, "query", query.clone()));
    let locked = routes(&["/lock"]).route_layer(LockLayer::new("query", query).client(&client));
    let expected = [
        ("/rate?ann", 200),
        ("/rate?ann", 429),
        ("/rate?bob", 200),
        ("/rate", 400),
        ("/rate?", 400),
        ("/lock?ann", 200),
        ("/lock?", 400),
    ];
    assert_statuses(limited.merge(locked), &expected).await;
}

#[tokio::test]
async fn a_bad_key_header_is_a_bad_request() {
    let layer = LockLayer::new("user", KeyBy::header("X-User")).client(&isolated());
    let server = serve(routes(&["/"]).layer(layer)).await;
    let long = format!("X-User: {}", "a".repeat(1025));
    let cases: [(&[&str], _); 4] = [
        (&[], "is missing"),
        (&["X-User:"], "is missing"),
        (&[&long], "is too long"),
        (&["X-User: fresh", "X-User: ann"], "is repeated"),
    ];
    for (headers, fault) in cases {
        let call = wire::get(server, "/", headers).await;
        assert_eq!(call.status, 400);
        assert_eq!(call.rest().await, format!("the x-user header {fault}"));
    }
    assert_eq!(wire::status(server, "/", &["X-User: Zoë {x}"]).await, 200);
}

#[tokio::test]
async fn a_bad_setting_fails_every_request() {
    let client = isolated();
    let app = Router::new()
        .route("/header", get("ok").layer(once(&client, "a", KeyBy::header("no header"))))
        .route("/cost", get("ok").layer(once(&client, "b", KeyBy::nothing()).cost(2)))
        .route("/name", get("ok").layer(once(&client, "", KeyBy::nothing())));
    assert_statuses(app, &[("/header", 500), ("/cost", 500), ("/name", 500)]).await;
}

#[tokio::test(start_paused = true)]
async fn the_headers_round_up_and_a_retry_then_succeeds() {
    let client = isolated();
    let layer =
        |name, limit| RateLimitLayer::new(name, KeyBy::nothing(), limit, 30).client(&client);
    // Of several limits, the one with the least left is shown.
    let app = routes(&["/"])
        .layer(layer("inner", 50))
        .layer(layer("tight", 2))
        .layer(layer("outer", 100));
    let ask = async || {
        let response = app.clone().oneshot(Request::new(Body::empty())).await.unwrap();
        let header =
            |name| response.headers().get(name).map_or("-", |value| value.to_str().unwrap());
        let names = ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset", "retry-after"];
        format!("{}: {}", response.status().as_u16(), names.map(header).join(" "))
    };
    assert_eq!(ask().await, "200: 2 1 30 -");
    assert_eq!(ask().await, "200: 2 0 30 -");
    advance(ms(29_800)).await;
    assert_eq!(ask().await, "429: 2 0 1 1");
    advance(secs(1)).await;
    assert_eq!(ask().await, "200: 2 1 30 -");
}

#[tokio::test]
async fn redis_supplies_the_headers_too() {
    let redis = RedisServer::start();
    let server =
        serve(routes(&["/"]).layer(once(&client(redis.url()), "api", KeyBy::client_ip()))).await;
    for status in [200, 429] {
        let call = wire::get(server, "/", &[]).await;
        assert_eq!((call.status, call.header("ratelimit-remaining")), (status, Some("0")));
    }
}

#[tokio::test]
async fn an_outage_is_a_503_unless_the_layer_runs_without_its_backend() {
    let nowhere = Port::reserve();
    let layer = once(&client(format!("redis://{}", nowhere.addr())), "secret", KeyBy::nothing());
    let open = layer.clone().on_unavailable(OnUnavailable::Run);
    let app = Router::new()
        .route("/closed", get("ok").layer(layer))
        .route("/open", get("ok").layer(open));
    let server = serve(app).await;
    let (closed, open) =
        tokio::join!(wire::get(server, "/closed", &[]), wire::get(server, "/open", &[]));
    assert_eq!((closed.status, open.status), (503, 200));
    assert_eq!(open.header("ratelimit-remaining"), None);
    assert_eq!(closed.rest().await, "the service is unavailable");
}
