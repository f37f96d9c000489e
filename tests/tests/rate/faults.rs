//! A backend that is down, slow or unable to write.

use cluster_lock::{Error, OnUnavailable};
use futures_util::future::join_all;
use testbed::{Port, Proxy, RedisServer, assert_error, client, eventually, secs, soon, within};

use crate::{admitted, retry_after};

#[tokio::test]
async fn the_policy_decides_while_the_server_is_down() {
    let mut server = RedisServer::start();
    let limit = client(server.url()).rate_limit("ann", 1, 600);
    let open = limit.clone().on_unavailable(OnUnavailable::Run);
    assert_eq!(admitted(3, || open.clone()).await, 1);
    // For this long the refusal is repeated from memory.
    tokio::time::sleep(testbed::ms(250)).await;

    server.stop();
    let outcomes = async { tokio::join!(limit.clone().check(), open.clone().run(async { 7 })) };
    let (closed, ran) = within(secs(8), "both policies apply", outcomes).await;
    assert!(matches!(closed, Err(Error::Unavailable { .. })), "{closed:?}");
    assert_eq!(ran.unwrap(), 7);

    // A caller with time to wait outlasts the outage.
    let patient = tokio::spawn(limit.clone().timeout(60).check());
    tokio::task::yield_now().await;
    server.restart();
    soon("the waiter enters", patient).await.unwrap().unwrap();
    retry_after(open.check().await);
}

#[tokio::test]
async fn a_flood_learns_of_an_outage_and_is_counted_again_after_it() {
    let mut server = RedisServer::start();
    let limit = client(server.url()).rate_limit("ann", 60, 600);
    limit.clone().check().await.unwrap();

    server.stop();
    let flood = join_all((0..100).map(|_| limit.clone().check()));
    for outcome in within(secs(8), "all give up", flood).await {
        assert!(matches!(outcome, Err(Error::Unavailable { .. })), "{outcome:?}");
    }

    server.restart();
    soon("the server is back", limit.clone().timeout(60).check()).await.unwrap();
    assert_eq!(admitted(100, || limit.clone()).await, 59);
}

#[tokio::test]
async fn a_server_that_never_answers_is_given_five_seconds() {
    let (server, nowhere) = (RedisServer::start(), Port::reserve());
    server.freeze();
    let urls = [server.url(), format!("redis://{}", nowhere.addr())];
    let checks = urls.map(|url| client(url).rate_limit("ann", 1, 1).timeout(600).check());
    for outcome in within(secs(8), "both give up", join_all(checks)).await {
        assert!(matches!(outcome, Err(Error::Unavailable { .. })), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_slow_last_try_is_a_refusal_and_no_outage() {
    let server = RedisServer::start();
    let limit = client(server.url()).rate_limit("ann", 1, 600).on_unavailable(OnUnavailable::Run);
    limit.clone().check().await.unwrap();
    tokio::spawn(limit.clone().timeout(60).check());
    eventually("one waits in line", || server.calls("getrange") == 2).await;
    retry_after(limit.clone().check().await);
    tokio::task::yield_now().await;

    server.freeze();
    retry_after(within(secs(8), "the timeout", limit.timeout(5).check()).await);
}

#[tokio::test]
async fn rejected_credentials_are_no_outage() {
    let server = RedisServer::start_with(&["--requirepass", "secret"]);
    let limit = client(server.url()).rate_limit("ann", 1, 1);
    let outcome = limit.on_unavailable(OnUnavailable::Run).check().await;
    assert!(matches!(outcome, Err(Error::Config { .. })), "{outcome:?}");
}

#[tokio::test]
async fn a_lost_reply_never_admits_a_call_uncharged() {
    let server = RedisServer::start();
    let proxy = Proxy::start(server.addr());
    let limit = client(proxy.url()).rate_limit("ann", 10, 600).timeout(20);
    assert_eq!(limit.clone().check().await.unwrap().remaining, 9);
    proxy.lose_next_reply();
    assert_eq!(limit.check().await.unwrap().remaining, 7);
}

#[tokio::test]
async fn a_call_is_not_refused_for_the_unit_that_it_has_paid() {
    let server = RedisServer::start();
    let proxy = Proxy::start(server.addr());
    let client = client(proxy.url());
    let limit = |key| client.rate_limit(key, 1, "1h");
    limit("warm-up").check().await.unwrap();

    for (key, timeout) in [("one try", 0), ("waits", 1)] {
        proxy.lose_next_reply();
        let error = assert_error!(limit(key).timeout(timeout).check().await, Unavailable);
        assert!(error.to_string().contains("may have counted"), "{error}");
        retry_after(limit(key).check().await);
    }
    proxy.lose_next_reply();
    assert!(!limit("open").on_unavailable(OnUnavailable::Run).check().await.unwrap().counted);
}

#[tokio::test]
async fn the_only_call_of_the_hour_is_not_refused_after_a_stall() {
    let server = RedisServer::start();
    let client = client(server.url());
    client.rate_limit("warm-up", 1, "1h").check().await.unwrap();

    server.freeze();
    let stall = async {
        tokio::time::sleep(secs(3)).await;
        server.resume();
    };
    let (outcome, ()) = tokio::join!(client.rate_limit("ann", 1, "1h").check(), stall);
    assert!(matches!(outcome, Ok(_) | Err(Error::Unavailable { .. })), "{outcome:?}");
}

#[tokio::test]
async fn a_call_that_cannot_be_charged_is_not_admitted() {
    let server = RedisServer::start();
    let client = client(server.url());
    let limit = |key| client.rate_limit(key, 1, 600);
    limit("spent").check().await.unwrap();

    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let [first, second] = [(); 2].map(|()| limit("fresh").check());
    let (first, second) = tokio::join!(first, second);
    for outcome in [first, second] {
        let error = outcome.unwrap_err();
        assert!(matches!(error, Error::Unavailable { .. }), "{error}");
        assert!(error.to_string().contains("OOM"), "{error}");
    }
}

#[tokio::test]
async fn a_damaged_key_does_not_spoil_its_batch() {
    let server = RedisServer::start();
    let client = client(server.url());
    let limit = |key| client.rate_limit(key, 1, 600);
    limit("damaged").check().await.unwrap();
    let keys: Vec<Vec<u8>> = server.query(&["KEYS", "*"]);
    server.send::<()>(::redis::cmd("SET").arg(&keys[0]).arg("junk")).unwrap();

    let (damaged, sound) = tokio::join!(limit("damaged").check(), limit("sound").check());
    assert!(damaged.is_ok(), "{damaged:?}");
    assert_eq!(sound.unwrap().remaining, 0);
    let ttls = Vec::from_iter(server.keys().into_values());
    assert!(ttls.len() == 2 && ttls.iter().all(|&ttl| ttl > 0), "both keys must expire: {ttls:?}");
}
