//! Refusals that are repeated from memory.

use std::time::Instant;

use cluster_lock::{Algorithm, Client, RateLimit};
use futures_util::FutureExt;
use futures_util::future::join_all;
use testbed::{RedisServer, client, eventually, ms, secs, soon};
use tokio::time::sleep;

use crate::{DAY, admitted, retry_after};

/// A quota of 10 with 2 units left, which has just refused a call for 5.
async fn nearly_spent(client: &Client, key: &str) -> RateLimit {
    let limit = client.rate_limit(key, 10, DAY).algorithm(Algorithm::Fixed);
    limit.clone().cost(8).check().await.unwrap();
    retry_after(limit.clone().cost(5).check().await);
    limit.cost(5)
}

#[tokio::test]
async fn a_flood_costs_four_requests_a_second_for_each_key() {
    let server = RedisServer::start();
    let client = client(server.url());
    let start = Instant::now();
    let limits = join_all(["a", "b", "c"].map(|key| nearly_spent(&client, key))).await;
    server.reset_counts();
    while start.elapsed() < ms(800) {
        let floods = limits.iter().map(|limit| admitted(10, || limit.clone()));
        assert_eq!(join_all(floods).await, [0; 3]);
        sleep(ms(5)).await;
    }
    let (requests, took) = (server.calls("getrange"), start.elapsed().as_millis() as u64);
    // On a machine that stalls for a second, calls stop waiting for each other.
    assert!(requests <= 3 * (1 + took / 250) || took > 1000, "{requests} in {took} ms");
}

#[tokio::test]
async fn a_refusal_is_not_repeated_to_a_call_that_may_fit() {
    let (server, other_server) = (RedisServer::start(), RedisServer::start());
    let (other, client) = (client(other_server.url()), client(server.url()));
    nearly_spent(&client, "cheaper").await.cost(2).check().await.unwrap();

    _ = nearly_spent(&client, "raised").await;
    let raised = client.rate_limit("raised", 13, DAY).algorithm(Algorithm::Fixed);
    raised.cost(5).check().await.unwrap();

    _ = nearly_spent(&client, "two servers").await;
    _ = nearly_spent(&other, "two servers").await;

    let limit = nearly_spent(&client, "refunded").await;
    limit.clone().refund(3).await.unwrap();
    limit.clone().check().await.unwrap();
    retry_after(limit.clone().check().await);
    limit.clone().reset().await.unwrap();
    limit.check().await.unwrap();

    let brief = client.rate_limit("brief", 1, ms(100));
    brief.clone().check().await.unwrap();
    if let refused @ Err(_) = brief.clone().check().await {
        sleep(retry_after(refused) + ms(2)).await;
        brief.check().await.unwrap();
    }
}

#[tokio::test]
async fn room_that_another_process_makes_is_seen_after_250_ms() {
    let server = RedisServer::start();
    let limit = nearly_spent(&client(server.url()), "ann").await;
    server.run(&["FLUSHALL"]);
    sleep(ms(250)).await;
    assert_eq!(admitted(10, || limit.clone()).await, 2);
}

#[tokio::test]
async fn a_call_that_asks_again_and_is_parked_holds_nobody_up_for_long() {
    let server = RedisServer::start();
    let limit = nearly_spent(&client(server.url()), "ann").await;
    sleep(ms(250)).await;
    let mut parked = Box::pin(limit.clone().check());
    assert!(parked.as_mut().now_or_never().is_none());
    assert!(retry_after(soon("the next call ends", limit.check()).await) > secs(3600));
}

#[tokio::test]
async fn a_refusal_that_its_caller_is_late_to_read_is_not_remembered() {
    let server = RedisServer::start();
    let limit = client(server.url()).rate_limit("ann", 1, DAY);
    limit.clone().check().await.unwrap();
    server.reset_counts();
    let mut parked = Box::pin(limit.clone().check());
    assert!(parked.as_mut().now_or_never().is_none());
    eventually("it is refused", || server.calls("getrange") > 0).await;
    server.run(&["FLUSHALL"]);
    sleep(ms(250)).await;
    retry_after(parked.await);
    limit.check().await.unwrap();
}
