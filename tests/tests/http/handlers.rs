//! The attributes on axum handlers, and errors as responses.

use std::future::pending;

use axum::body::to_bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Router, debug_handler};
use cluster_lock::http::ClientIp;
use cluster_lock::{Client, Error, cluster_lock, concurrency_limit, rate_limit};
use testbed::isolated;

use crate::serve;
use crate::wire::{self, Call};

#[debug_handler]
#[cluster_lock("'shop:' + id", timeout = 0, client = client)]
async fn restock(
    State(client): State<Client>,
    Path(id): Path<u64>,
    body: String,
) -> impl IntoResponse {
    (StatusCode::CREATED, body)
}

#[concurrency_limit(max = 1, client = client)]
#[debug_handler]
async fn report(State(client): State<Client>, body: String) -> Result<String, StatusCode> {
    Ok(body)
}

#[rate_limit("ip", limit = 1, per = 600, client = client)]
async fn search(
    State(client): State<Client>,
    ip: ClientIp,
) -> Result<String, (StatusCode, String)> {
    Ok(ip.to_string())
}

#[tokio::test]
async fn attributes_guard_handlers_with_extractors_in_the_key() {
    let app = Router::new()
        .route("/restock/{id}", get(restock))
        .route("/report", get(report))
        .route("/search", get(search));
    let client = isolated();
    let server = serve(app.with_state(client.clone())).await;

    let shop = client.lock("shop:7").acquire().await.unwrap();
    assert_eq!(wire::status(server, "/restock/7", &[]).await, 423);
    assert_eq!(wire::status(server, "/restock/8", &[]).await, 201);
    shop.release().await.unwrap();
    assert_eq!(wire::status(server, "/restock/7", &[]).await, 201);

    assert_eq!(Call::enter(server, "/report", &[]).await.leave().await.status, 200);

    for (peer, status) in [("127.0.0.1", 200), ("127.0.0.1", 429), ("127.0.0.2", 200)] {
        assert_eq!(wire::get_from(peer, server, "/search", &[]).await.status, status);
    }
}

/// Errors about the key `secret`, with their statuses. Needs a paused clock to be quick.
pub async fn errors() -> Vec<(Error, u16)> {
    let client = isolated();
    let lock = || client.lock("secret").timeout(0);
    let expired = lock().duration(1).cooldown(0).run(pending::<()>()).await.unwrap_err();
    let deadlock = lock().shared().run(lock().run(async {})).await.unwrap().unwrap_err();
    let permit = || client.concurrency_limit("secret", 1).acquire();
    let _held = (lock().acquire().await.unwrap(), permit().await.unwrap());
    let rate = client.rate_limit("secret", 1, 2.5);
    rate.clone().check().await.unwrap();
    vec![
        (lock().acquire().await.unwrap_err(), 423),
        (permit().await.unwrap_err(), 429),
        (rate.check().await.unwrap_err(), 429),
        (expired, 504),
        (deadlock, 500),
        (Error::ShuttingDown, 503),
        (client.lock("secret".repeat(200)).acquire().await.unwrap_err(), 400),
        (lock().lease("secret").acquire().await.unwrap_err(), 500),
    ]
}

#[tokio::test(start_paused = true)]
async fn an_error_is_a_response_that_gives_nothing_away() {
    for (error, status) in errors().await {
        let retry_after = matches!(error, Error::RateLimited { .. }).then_some("3");
        assert_eq!(StatusCode::from(error.clone()), status);
        let (paired, text) = <(StatusCode, String)>::from(error.clone());
        assert_eq!(paired, status);
        assert!(!text.is_empty() && !text.contains("secret"), "{text}");

        let response = error.into_response();
        assert_eq!(response.status(), status);
        let header = response.headers().get("retry-after");
        assert_eq!(header.map(|value| value.to_str().unwrap()), retry_after);
        assert_eq!(to_bytes(response.into_body(), 1000).await.unwrap(), text);
    }
}
