//! One case's share of a backend.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster_lock::{Client, Error, Guard};
use testbed::{Actor, Hold, PATIENCE, Rule, SLACK, actor, ms, secs, soon};
use tokio::time::sleep;

use crate::backends::Backend;

/// A lease or duration that a case waits out. A shorter one could be lost to a busy machine.
pub const SHORT: Duration = secs(3);

/// Long enough for a waiter to take its place in line. A case must also pass if it has not.
pub const SETTLE: Duration = ms(300);

pub struct Site {
    backend: Arc<dyn Backend>,
    prefix: String,
    pub rule: Rule,
    /// A client that no call chain of the case belongs to.
    pub stranger: Node,
}

impl Site {
    pub fn new(backend: Arc<dyn Backend>, prefix: String, rule: Rule) -> Self {
        let client = backend.builder().prefix(&prefix).build().unwrap();
        Self { backend, prefix, rule, stranger: Node { client, rule } }
    }

    /// A new client. Its lease of 30 s outlasts every wait, so expiry cannot pass for a release.
    pub fn node(&self) -> Node {
        self.node_with_lease(secs(30))
    }

    /// The lease is the client's, since a backend with sessions has no other.
    pub fn node_with_lease(&self, lease: Duration) -> Node {
        // A holder trusts a session for only two thirds of its time.
        let lease = if self.has_sessions() { lease.max(secs(4)) } else { lease };
        let builder = self.backend.builder().prefix(&self.prefix).lease(lease);
        Node { client: builder.build().unwrap(), rule: self.rule }
    }

    pub fn node_with_cooldown(&self, cooldown: Duration) -> Node {
        let builder = self.backend.builder().prefix(&self.prefix).cooldown(cooldown);
        Node { client: builder.build().unwrap(), rule: self.rule }
    }

    pub fn has_sessions(&self) -> bool {
        self.backend.has_sessions()
    }

    /// The same backend under another prefix.
    pub fn neighbour(&self) -> Self {
        Self::new(self.backend.clone(), format!("{}x", self.prefix), self.rule)
    }

    pub fn actor(&self, lease: Duration) -> Actor {
        let mut variables = self.backend.variables().expect("a backend that processes share");
        variables.push(("CLUSTER_LOCK_PREFIX", self.prefix.clone()));
        variables.push(("CLUSTER_LOCK_LEASE", lease.as_secs_f64().to_string()));
        actor!(variables)
    }

    pub async fn assert_held(&self, key: &str) {
        assert!(!self.stranger.hold(key).is_free().await, "{key:?} is free, but should be held");
    }

    /// Asserts that `key` is free, or becomes so long before any lease ends.
    pub async fn assert_freed(&self, key: &str) {
        let entered = self.stranger.hold(key).timeout(ms(1500) + SLACK).run(async {}).await;
        entered.unwrap_or_else(|error| panic!("{key:?} was not freed: {error}"));
    }

    /// Waits until a try under `rule` is refused. For a reader, a writer in line is enough.
    pub async fn until_refused(&self, rule: Rule, key: &str) {
        soon("a try is refused", async {
            while rule.on(&self.stranger, key).is_free().await {
                sleep(ms(10)).await;
            }
        })
        .await;
    }

    #[track_caller]
    pub fn assert_refused<T>(&self, result: Result<T, Error>) -> Error {
        match (self.rule, result.err()) {
            (Rule::Plain, Some(error @ Error::Busy { .. }))
            | (Rule::Permit(_), Some(error @ Error::AtCapacity { .. })) => error,
            (_, error) => panic!("expected a refusal, got {error:?}"),
        }
    }

    pub async fn assert_clean(&self) {
        let start = Instant::now();
        while let left @ [_, ..] = &self.backend.leftovers(&self.prefix)[..] {
            assert!(start.elapsed() < PATIENCE, "left in the backend: {left:?}");
            sleep(ms(100)).await;
        }
    }
}

/// A client, which stands for a process, with the rule under test.
#[derive(Clone)]
pub struct Node {
    client: Client,
    rule: Rule,
}

impl Node {
    pub fn hold(&self, key: &str) -> Hold {
        self.rule.on(&self.client, key).timeout(PATIENCE)
    }

    pub async fn take(&self, key: &str) -> Guard {
        self.hold(key).acquire().await.unwrap()
    }
}

impl Deref for Node {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
