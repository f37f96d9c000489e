//! Five guarded routes: by address, by user, by head count, as a whole, and by rate.
//!
//! Run `cargo run --example web_guards` and try the lines that it prints. Start it twice,
//! with two values of `ADDR` and one `CLUSTER_LOCK_URL`, and the guards cover both servers.

use std::env;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::Query;
use axum::response::IntoResponse;
use axum::routing::get;
use cluster_lock::http::{ClientIp, ConcurrencyLimitLayer, KeyBy, LockLayer};
use cluster_lock::{ClientBuilder, cluster_lock, rate_limit};
use serde::Deserialize;
use tokio::net::TcpListener;

fn app() -> Router {
    // A layer guards any handler, or a whole router.
    let each_user = LockLayer::new("user", KeyBy::header("x-user"));
    let ten_at_once = ConcurrencyLimitLayer::new("count", KeyBy::nothing(), 10);
    let one_at_all = LockLayer::new("any", KeyBy::nothing());

    Router::new()
        .route("/ip", get(each_address))
        .route("/user", get(work).layer(each_user))
        .route("/count", get(work).layer(ten_at_once))
        .route("/any", get(work).layer(one_at_all))
        .route("/qrcode", get(qrcode))
}

#[derive(Deserialize)]
struct Work {
    #[serde(default)]
    ms: u64,
}

async fn work(Query(Work { ms }): Query<Work>) -> String {
    tokio::time::sleep(Duration::from_millis(ms)).await;
    format!("worked for {ms} ms\n")
}

// An attribute takes its key from the handler's extractors.
#[cluster_lock("'ip:' + ip", timeout = 0)]
async fn each_address(ip: ClientIp, query: Query<Work>) -> impl IntoResponse {
    work(query).await
}

#[derive(Deserialize)]
struct Account {
    username: String,
}

#[rate_limit("account.username", limit = 2, per = 30)]
async fn qrcode(Query(account): Query<Account>) -> impl IntoResponse {
    format!("a QR code for {}\n", account.username)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = setting("CLUSTER_LOCK_URL", "memory://");
    cluster_lock::init(ClientBuilder::from_env().url(&url).build()?)?;

    let addr = setting("ADDR", "127.0.0.1:8080");
    let listener = TcpListener::bind(&addr)
        .await
        .with_context(|| format!("cannot listen on ADDR={addr:?}"))?;
    print_usage(listener.local_addr()?, &url);

    // This form hands each request its peer's address, which `ClientIp` needs.
    let service = app().into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, service).await?)
}

fn setting(name: &str, default: &str) -> String {
    let value = env::var(name).unwrap_or_default();
    match value.trim() {
        "" => default.to_owned(),
        value => value.to_owned(),
    }
}

fn print_usage(addr: SocketAddr, url: &str) {
    // The rest of a URL may hold a password.
    let (scheme, _) = url.split_once(':').unwrap_or_default();
    let curl = "curl -so /dev/null -w '%{http_code}\\n'";
    println!(
        "\
Listening on http://{addr}, with the {scheme}:// backend.

One at a time for each address (200 and 423):
  for i in 1 2; do {curl} 'http://{addr}/ip?ms=1000' & done; wait
One at a time for each user (two 200s and a 423):
  for u in ann ann bob; do {curl} -H \"X-User: $u\" 'http://{addr}/user?ms=1000' & done; wait
Ten at once (ten 200s and two 429s):
  for i in $(seq 12); do {curl} 'http://{addr}/count?ms=1000' & done; wait
One at a time for everybody (200 and 423):
  for i in 1 2; do {curl} 'http://{addr}/any?ms=1000' & done; wait
Twice in 30 seconds (200, 200 and 429):
  for i in 1 2 3; do {curl} 'http://{addr}/qrcode?username=ann'; done"
    );
}
