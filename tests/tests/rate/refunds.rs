//! `peek`, `refund` and `reset`, and limits of 0. The model checks their arithmetic.

use cluster_lock::{Algorithm, Client, Error};
use futures_util::future::join_all;
use testbed::{
    Child, Parent, Proxy, RedisServer, assert_error, client, eventually, isolated, secs, soon,
};
use tokio::time::{Instant, sleep};

use crate::{ALGORITHMS, DAY, admitted, on_both_backends, retry_after};

async fn log_in(password: &str) -> Result<&'static str, Error> {
    let client = Client::global()?;
    let attempts = || client.rate_limit("ann", 5, "15m").name("login");
    attempts().check().await?;
    if password != "sesame" {
        return Ok("wrong");
    }
    attempts().reset().await.map(|()| "in")
}

#[tokio::test]
async fn five_wrong_passwords_lock_an_account_and_a_right_one_before_that_clears_the_count() {
    if let Some(parent) = Parent::of_rerun() {
        loop {
            match log_in(&parent.hear()).await {
                Err(Error::RateLimited { .. }) => parent.say("locked"),
                outcome => parent.say(outcome.unwrap()),
            }
        }
    }
    let server = RedisServer::start();
    let mut children = [(); 2].map(|()| Child::rerun(&[("CLUSTER_LOCK_URL", &server.url())]));
    let (wrong, right) = (("guess", "wrong"), ("sesame", "in"));
    let attempts = [&[wrong; 4][..], &[right; 6], &[wrong; 5], &[("sesame", "locked"); 2]].concat();
    for (turn, (password, answer)) in attempts.into_iter().enumerate() {
        let child = &mut children[turn % 2];
        child.say(password);
        assert_eq!(child.hear().await, answer, "attempt {turn}");
    }
}

#[tokio::test]
async fn a_refund_never_lifts_a_quota_above_its_limit() {
    on_both_backends(async |client, algorithm| {
        let limit = || client.rate_limit("refunded", 5, DAY).algorithm(algorithm);
        assert_eq!(limit().refund(3).await.unwrap().remaining, 5);
        assert_eq!(admitted(9, limit).await, 5);
        assert_eq!(limit().refund(2).await.unwrap().remaining, 2);
        assert_eq!(limit().refund(9).await.unwrap().remaining, 5);
        assert_eq!(admitted(9, limit).await, 5);
        assert_error!(limit().refund(-1).await, Config);
    })
    .await;
}

#[tokio::test]
async fn a_peek_writes_nothing_and_a_refund_leaves_no_key_without_an_expiry() {
    let server = RedisServer::start();
    let client = client(server.url());
    for algorithm in ALGORITHMS {
        let limit = |key| client.rate_limit(key, 5, DAY).algorithm(algorithm);
        limit("used").cost(5).check().await.unwrap();
        server.reset_counts();
        assert_eq!(limit("used").cost(9).peek().await.unwrap().remaining, 0);
        assert_eq!(limit("unused").peek().await.unwrap().remaining, 5);
        assert_eq!(["set", "setrange", "del"].map(|write| server.calls(write)), [0; 3]);

        limit("used").refund(1).await.unwrap();
        assert!(server.keys().into_values().all(|ttl| ttl > 0));
        limit("used").refund(4).await.unwrap();
        assert!(server.keys().is_empty());
    }
}

#[tokio::test]
async fn a_lost_reply_repeats_a_reset_but_not_a_refund() {
    let server = RedisServer::start();
    let proxy = Proxy::start(server.addr());
    let limit = client(proxy.url()).rate_limit("lossy", 10, DAY);
    limit.clone().cost(10).check().await.unwrap();
    // This loads the script, so that the reply that is lost is the refund's own.
    limit.clone().peek().await.unwrap();

    proxy.lose_next_reply();
    let error = assert_error!(limit.clone().refund(3).await, Unavailable);
    assert!(error.to_string().contains("may have been made"), "{error}");
    assert_eq!(limit.clone().peek().await.unwrap().remaining, 3);

    proxy.lose_next_reply();
    limit.clone().reset().await.unwrap();
    assert_eq!(limit.peek().await.unwrap().remaining, 10);
}

#[tokio::test(start_paused = true)]
async fn waiters_enter_as_soon_as_their_process_gives_units_back() {
    for algorithm in ALGORITHMS {
        let limit = isolated().rate_limit("awaited", 2, DAY).algorithm(algorithm).timeout(60);
        limit.clone().cost(2).check().await.unwrap();
        let start = Instant::now();
        let waiters = join_all((0..4).map(|_| async {
            limit.clone().check().await.ok().map(|_| start.elapsed().as_secs())
        }));
        let give_back = async {
            sleep(secs(10)).await;
            limit.clone().refund(1).await.unwrap();
            sleep(secs(10)).await;
            limit.clone().reset().await.unwrap();
        };
        assert_eq!(tokio::join!(waiters, give_back).0, [Some(10), Some(20), Some(20), None]);
    }
}

#[tokio::test]
async fn a_refusal_that_a_reset_overtakes_is_not_waited_out() {
    let server = RedisServer::start();
    let proxy = Proxy::start(server.addr());
    let [slow, fast] =
        [proxy.url(), server.url()].map(|url| client(url).rate_limit("raced", 1, DAY));
    slow.clone().check().await.unwrap();

    proxy.delay(testbed::ms(200));
    let waiter = tokio::spawn(slow.timeout("1h").check());
    eventually("the waiter is refused", || server.calls("getrange") >= 2).await;
    fast.reset().await.unwrap();
    soon("the waiter enters", waiter).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_limit_of_zero_refuses_at_once_and_its_quota_can_still_be_reset() {
    on_both_backends(async |client, algorithm| {
        let at_most = |limit| client.rate_limit("barred", limit, DAY).algorithm(algorithm);
        at_most(1).check().await.unwrap();
        assert_eq!(retry_after(at_most(0).timeout("forever").check().await), DAY);
        let quota = at_most(0).peek().await.unwrap();
        assert_eq!((quota.limit, quota.remaining), (0, 0));
        at_most(0).reset().await.unwrap();
        at_most(1).check().await.unwrap();

        retry_after(at_most(0).algorithm(Algorithm::Bucket).burst(5).check().await);
        let permit = client.concurrency_limit("barred", 0).timeout("forever");
        assert_error!(permit.run(async {}).await, AtCapacity);
    })
    .await;
}

#[test]
fn a_quota_is_managed_without_a_runtime() {
    let server = RedisServer::start();
    let limit = client(server.url()).rate_limit("blocking", 5, DAY);
    limit.clone().cost(3).check_blocking().unwrap();
    assert_eq!(limit.clone().refund_blocking(1).unwrap().remaining, 3);
    limit.clone().reset_blocking().unwrap();
    assert_eq!(limit.peek_blocking().unwrap().remaining, 5);
}
