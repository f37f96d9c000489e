//! One case's share of a server.

use std::time::Duration;

use cluster_lock::{Client, Error, Guard};
use testbed::{PATIENCE, Proxy, Rule, ZooKeeperServer, secs, soon};
use tokio::task::JoinHandle;

/// A session that outlasts every wait, so that its end cannot pass for a release.
pub const LONG: Duration = secs(60);
/// A session that a case waits out.
pub const SHORT: Duration = secs(4);

/// `add!(cases, server: case, case, …)` gives each case a [`Scene`], with its name as the prefix.
macro_rules! add {
    ($cases:ident, $server:ident: $($case:ident),+ $(,)?) => {$(
        $cases.add(stringify!($case), async move || {
            $case(&Scene { server: $server, prefix: stringify!($case) }).await;
        });
    )+};
}
pub(crate) use add;

pub struct Scene<'a> {
    pub server: &'a ZooKeeperServer,
    pub prefix: &'static str,
}

impl Scene<'_> {
    pub fn client_at(&self, url: &str, lease: Duration) -> Client {
        let builder = Client::builder().url(url).prefix(self.prefix);
        builder.lease(lease).build().unwrap()
    }

    pub fn client(&self) -> Client {
        self.client_at(&self.server.url(), LONG)
    }

    /// A client that has its session, and the proxy that it goes through.
    pub async fn proxied(&self, lease: Duration) -> (Client, Proxy) {
        let proxy = Proxy::start(self.server.addr());
        let client = self.client_at(&format!("zookeeper://{}", proxy.addr()), lease);
        client.lock("warm-up").run(async {}).await.unwrap();
        client.flush().await;
        (client, proxy)
    }

    /// Everything below the prefix.
    pub fn nodes(&self) -> Vec<String> {
        self.server.nodes(&format!("/{}", self.prefix))
    }

    /// Waits until the line for the lock `key` is this long, and returns its nodes.
    pub async fn line_of(&self, length: usize) -> Vec<String> {
        soon(&format!("the line has {length} nodes"), async {
            loop {
                let mut line = self.server.nodes(&format!("/{}/lock:key", self.prefix));
                if line.len() == length {
                    line.sort();
                    return line;
                }
                tokio::time::sleep(testbed::ms(50)).await;
            }
        })
        .await
    }
}

pub async fn take(client: &Client) -> Guard {
    let call = client.lock("key").timeout(PATIENCE).acquire();
    call.await.unwrap()
}

/// A call on `key` that has been refused, and waits.
pub async fn waiter(client: &Client, rule: Rule) -> JoinHandle<Result<Guard, Error>> {
    let waiting = tokio::spawn(rule.on(client, "key").acquire());
    tokio::task::yield_now().await;
    // This call stands behind the first, and ends when that one has had its refusal. Its terms
    // differ, so it makes no node of its own.
    assert!(!rule.on(client, "key").lease(7).is_free().await);
    waiting
}

pub async fn admitted(waiter: JoinHandle<Result<Guard, Error>>) -> Guard {
    soon("the waiter enters", waiter).await.unwrap().unwrap()
}
