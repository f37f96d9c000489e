//! The server's clock decides expiry, windows and fencing, whatever a client's says.

use std::time::SystemTime;

use cluster_lock::{Algorithm, RateLimit};

use crate::rig::*;

const TWO: Rule = Rule::Permit(2);
const LEASE: Duration = secs(2);

/// One call in ten minutes, under each algorithm.
fn rate_limits(client: &Client) -> [RateLimit; 3] {
    [Algorithm::Sliding, Algorithm::Fixed, Algorithm::Bucket]
        .map(|algorithm| client.rate_limit("key", 1, 600).algorithm(algorithm))
}

fn wall_clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[tokio::test]
async fn a_client_whose_clock_is_an_hour_off_gains_and_loses_nothing() {
    if let Some(parent) = Parent::of_rerun() {
        return be_skewed(&parent).await;
    }
    join!(share_with_skewed("+1h"), share_with_skewed("-1h"));
}

/// Takes the second permit, and exits with it.
async fn be_skewed(parent: &Parent) {
    let client = Client::global().unwrap();
    let permit = TWO.on(client, "key").lease(LEASE).acquire().await.unwrap();
    assert!(!TWO.on(client, "key").is_free().await, "it took a live permit for expired");
    for limit in rate_limits(client) {
        assert_error!(limit.check().await, RateLimited);
    }
    parent.say(permit.fencing_token().await.unwrap());
    parent.say(wall_clock());
    parent.hear();
    std::process::exit(0);
}

async fn share_with_skewed(skew: &str) {
    let server = RedisServer::start();
    let ours = client(server.url());
    let first = TWO.on(&ours, "key").acquire().await.unwrap();
    let before = first.fencing_token().await.unwrap();
    try_join_all(rate_limits(&ours).map(RateLimit::check)).await.unwrap();

    let mut skewed = Child::rerun_skewed(skew, &[("CLUSTER_LOCK_URL", &server.url())]);
    let theirs: u64 = skewed.hear().await.parse().unwrap();
    let their_time = skewed.hear().await.parse().unwrap();
    assert!(wall_clock().abs_diff(their_time) > 3000, "the clock is not off by {skew}");
    let rival = || TWO.on(&ours, "key");
    assert_error!(rival().timeout(LEASE * 3 / 2).run(forbidden()).await, AtCapacity);

    skewed.say("exit");
    skewed.finish().await;
    let start = Instant::now();
    let after = rival().timeout(PATIENCE).run(fencing_token()).await.unwrap().unwrap();
    assert_took(start, ms(0), LEASE + ms(750));
    assert!(before < theirs && theirs < after, "{before}, {theirs}, {after}");
    first.release().await.unwrap();
}
