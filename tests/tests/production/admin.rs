//! Listing, revoking and diagnosing.

use cluster_lock::{Error, Revocation};
use futures_util::TryStreamExt;

use crate::rig::*;

#[test]
fn an_operator_sees_and_frees_what_is_held() {
    concurrently!(
        a_listing_takes_glob_characters_as_text_and_leaves_out_data,
        a_revoked_holder_stops,
        a_diagnosis_names_each_problem_with_its_fix,
    );
}

async fn keys(client: &Client, pattern: &str) -> Vec<String> {
    let mut keys: Vec<_> =
        client.list(pattern).map_ok(|lock| lock.key).try_collect().await.unwrap();
    keys.sort();
    keys
}

async fn a_listing_takes_glob_characters_as_text_and_leaves_out_data() {
    let server = RedisServer::start();
    server.run(&["SET", "cached", "page", "EX", "100"]);
    server.run(&["SET", "[a]:foreign", "token", "EX", "100"]);
    server.run(&["SET", "[a]:count", "1"]);
    let client = |prefix| at(server.url()).prefix(prefix).build().unwrap();
    let (bare, prefixed) = (client(""), client("[a]"));
    let _guards = [
        bare.lock("plain").acquire().await.unwrap(),
        prefixed.lock("x[1]\\").shared().acquire().await.unwrap(),
        prefixed.concurrency_limit("x2", 3).acquire().await.unwrap(),
    ];

    assert_eq!(keys(&bare, "*").await, ["[a]:x[1]\\", "plain"]);
    assert_eq!(keys(&prefixed, "*").await, ["foreign", "x2", "x[1]\\"]);
    assert_eq!(keys(&prefixed, "x*").await, ["x2", "x[1]\\"]);
    assert_eq!(keys(&prefixed, "x[1]\\").await, ["x[1]\\"]);
}

async fn a_revoked_holder_stops() {
    let server = RedisServer::start();
    let client = client(server.url());
    let reader = || client.lock("key").shared().acquire();
    let guards = [reader().await.unwrap(), reader().await.unwrap()];
    let stopped = guards.map(|guard| tokio::spawn(async move { guard.lost().await }));

    let revocation = client.revoke("key").await.unwrap();
    assert!(
        matches!(&revocation, Revocation::Freed(holders) if holders.len() == 2),
        "{revocation:?}"
    );
    for holder in stopped {
        assert!(matches!(soon("it stops", holder).await, Ok(Error::Lost { .. })));
    }
}

async fn a_diagnosis_names_each_problem_with_its_fix() {
    let server =
        RedisServer::start_with(&["--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru"]);
    let url = user(&server, &["resetchannels", "-zadd"]);
    let diagnosis = client(url).diagnose().await.unwrap();

    let fixes: Vec<_> =
        diagnosis.problems.iter().map(|problem| (problem.fix.as_str(), problem.serious)).collect();
    assert_eq!(fixes.len(), 3, "{fixes:?}");
    for (word, serious) in [("+zadd", true), ("+subscribe", false), ("noeviction", true)] {
        assert!(fixes.iter().any(|fix| fix.0.contains(word) && fix.1 == serious), "{fixes:?}");
    }
}
