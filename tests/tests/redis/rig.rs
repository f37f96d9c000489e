//! The set-up that most cases start from.

pub use std::future::pending;
pub use std::pin::pin;
pub use std::time::{Duration, Instant};

pub use cluster_lock::{Client, Error, fencing_token};
pub use futures_util::future::{join_all, try_join_all};
pub use testbed::*;
pub use tokio::time::sleep;
pub use tokio::{join, select};

pub const RULES: [Rule; 3] = [Rule::Plain, Rule::Shared, Rule::Permit(1)];

/// Holds that Redis stores in different ways: a lone holder, readers and permits.
pub const EVERY_LAYOUT: [(&str, Rule); 5] = [
    ("x", Rule::Plain),
    ("y", Rule::Shared),
    ("y", Rule::Shared),
    ("z", Rule::Permit(2)),
    ("z", Rule::Permit(2)),
];

/// A server of its own and two clients that have used it. Only `a` goes through the proxy.
pub struct Rig {
    pub server: RedisServer,
    pub proxy: Proxy,
    pub a: Client,
    pub b: Client,
}

impl Rig {
    pub async fn start() -> Self {
        let server = RedisServer::start();
        let proxy = Proxy::start(server.addr());
        let (a, b) = (client(proxy.url()), client(server.url()));
        for client in [&a, &b] {
            client.lock("warm-up").run(async {}).await.unwrap();
        }
        // Each client has sent an acquire and a release. Its keeper sends one request of its own.
        eventually("both keepers have connected", || {
            let stats: String = server.query(&["INFO", "commandstats"]);
            let count = |field: &str| -> u64 {
                let lines = stats.lines().filter(|line| line.starts_with("cmdstat_eval"));
                let fields = lines.flat_map(|line| line.split([':', ',']));
                fields.filter_map(|it| it.strip_prefix(field)?.parse::<u64>().ok()).sum()
            };
            count("calls=") - count("failed_calls=") >= 6
        })
        .await;
        server.reset_counts();
        Self { server, proxy, a, b }
    }

    /// Asserts that "key" is free, or becomes so long before a default lease ends.
    pub async fn assert_freed(&self) {
        self.b.lock("key").timeout(ms(1500) + SLACK).run(async {}).await.unwrap();
    }

    pub async fn assert_clean(&self) {
        eventually("nothing is left in Redis", || self.server.leftovers("cluster-lock").is_empty())
            .await;
    }
}

/// What competes with `rule` for the same key.
pub fn rival_of(rule: Rule) -> Rule {
    if rule == Rule::Shared { Rule::Plain } else { rule }
}
