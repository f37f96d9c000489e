//! A process of the old release and one of this code work side by side, as they do during a deploy.
//!
//! scripts/test-upgrade builds the old one and runs this. Each case runs in both directions.

mod peer;

use std::fs;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;
use testbed::{RedisServer, SLACK, ZooKeeperServer, eventually};

use crate::peer::Peer;

const PREFIX: &str = "cluster-lock";

/// The modes that fill a key, each with a mode that they keep out.
const CONFLICTS: [(&[&str], &str); 4] = [
    (&["plain"], "plain"),
    (&["plain"], "shared"),
    (&["shared"], "plain"),
    (&["permit", "permit"], "permit"),
];

trait Server {
    /// How many keys or nodes there are for holders and waiters.
    fn stored(&self) -> usize;
}

impl Server for RedisServer {
    fn stored(&self) -> usize {
        self.leftovers(PREFIX).len()
    }
}

impl Server for ZooKeeperServer {
    fn stored(&self) -> usize {
        self.nodes(&format!("/{PREFIX}")).len()
    }
}

macro_rules! on {
    ($backend:ident, $start:expr, [$($case:ident),*]) => {
        mod $backend {
            use super::*;
            $(
                #[tokio::test]
                async fn $case() {
                    let server = $start;
                    let (mut old, mut new) = (Peer::old(&server.url()), Peer::new(&server.url()));
                    super::$case(&mut old, &mut new, &server).await;
                    super::$case(&mut new, &mut old, &server).await;
                }
            )*
        }
    };
}

on!(redis, RedisServer::start(), [exclude, share, wake, contend, share_quotas]);
// The library stores more about each lock on a server that can evict.
on!(
    redis_that_can_evict,
    RedisServer::start_with(&["--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru"]),
    [exclude, share, wake, contend]
);
on!(zookeeper, ZooKeeperServer::start(), [exclude, share, wake, contend]);

/// One is refused while the other holds, and enters afterwards with a higher token.
async fn exclude(first: &mut Peer, second: &mut Peer, _: &impl Server) {
    for (held, wanted) in CONFLICTS {
        let earlier = first.hold(held, wanted).await;
        assert_eq!(second.try_once(wanted, wanted).await, None, "{wanted} beside {held:?}");
        first.leave().await;
        let later = second.try_once(wanted, wanted).await.expect("a free key");
        assert!(later > earlier, "{wanted} got {later} after {held:?} had {earlier}");
        second.leave().await;
    }
}

/// Readers and permits are counted together, and a release frees only the releaser's share.
async fn share(first: &mut Peer, second: &mut Peer, _: &impl Server) {
    first.hold(&["shared"], "readers").await;
    second.try_once("shared", "readers").await.expect("a second reader");
    first.leave().await;
    assert_eq!(first.try_once("plain", "readers").await, None);
    second.leave().await;

    first.hold(&["permit"], "permits").await;
    second.try_once("permit", "permits").await.expect("the second permit");
    assert_eq!(first.try_once("permit", "permits").await, None);
    assert_eq!(second.try_once("permit", "permits").await, None);
    first.leave().await;
    second.try_once("permit", "permits").await.expect("the freed permit");
    assert_eq!(first.try_once("permit", "permits").await, None);
    second.leave().await;
}

/// A waiter on Redis that nobody woke would ask again after half a second, so the twenty waits
/// would take ten seconds. On ZooKeeper it would wait for good.
async fn wake(first: &mut Peer, second: &mut Peer, server: &impl Server) {
    let mut waited = Duration::ZERO;
    for (number, (held, wanted)) in CONFLICTS.repeat(5).into_iter().enumerate() {
        // Where Redis can evict, a key that was handed to the old release and freed by it looks
        // evicted to this code, and stays closed for a moment. So no key is used twice.
        let key = format!("{}-{number}", first.name);
        let earlier = first.hold(held, &key).await;
        let stored = server.stored();
        second.begin_to_wait(wanted, &key);
        eventually("the waiter is in the queue", || server.stored() > stored).await;

        first.leave().await;
        let released = Instant::now();
        let later = second.admission().await.expect("the waiter enters");
        waited += released.elapsed();
        assert!(later > earlier, "{wanted} got {later} after {held:?} had {earlier}");
        second.leave().await;
    }
    assert!(waited < SLACK, "the waiters entered {waited:?} after the releases, in all");
}

/// Both rewrite one file as fast as they can. No line is lost, and the tokens rise.
async fn contend(first: &mut Peer, second: &mut Peer, _: &impl Server) {
    const TIMES: usize = 50;
    let file = NamedTempFile::new().expect("a file");
    // The first is held back until the second is ready, so that their calls meet.
    second.hold(&["plain"], "file").await;
    first.begin_to_append("file", file.path(), TIMES);
    second.leave().await;
    second.begin_to_append("file", file.path(), TIMES);
    first.appended().await;
    second.appended().await;

    let lines = fs::read_to_string(file.path()).expect("a readable file");
    let tokens: Vec<u64> = lines.lines().map(|line| line.parse().expect("a token")).collect();
    assert_eq!(tokens.len(), 2 * TIMES);
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
}

/// The old release knows no `once_per`, and sees a key that is marked done as taken.
#[tokio::test]
async fn a_done_key_is_taken_for_the_old_release() {
    let server = RedisServer::start();
    let (mut old, new) = (Peer::old(&server.url()), testbed::client(server.url()));
    let guard = new.lock("key").acquire_once("1h").await.unwrap();
    let stored = server.stored();
    let mut waiter = Peer::old(&server.url());
    waiter.begin_to_wait("shared", "key");
    eventually("the waiter is in the queue", || server.stored() > stored).await;
    guard.release_done().await.unwrap();

    for mode in ["plain", "shared"] {
        assert_eq!(old.try_once(mode, "key").await, None, "{mode}");
    }
    let status = new.inspect("key").await.unwrap().expect("the mark");
    assert!(matches!(&status.holders[..], [only] if only.done), "{status:?}");
    new.revoke("key").await.unwrap();
    waiter.admission().await.expect("the waiter enters once the mark is gone");
}

async fn share_quotas(first: &mut Peer, second: &mut Peer, _: &impl Server) {
    for algorithm in ["sliding", "fixed", "bucket"] {
        let key = format!("{algorithm}-{}", first.name);
        assert_eq!(first.spend(algorithm, &key, 3).await, Some(2), "{key}");
        assert_eq!(second.spend(algorithm, &key, 3).await, Some(1), "{key}");
        assert_eq!(first.spend(algorithm, &key, 3).await, Some(0), "{key}");
        assert_eq!(second.spend(algorithm, &key, 3).await, None, "{key}");
        assert_eq!(first.spend(algorithm, &key, 3).await, None, "{key}");
    }
}
