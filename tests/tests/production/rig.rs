//! What the cases have in common.

use std::cell::Cell;
pub use std::future::pending;
pub use std::pin::pin;
pub use std::time::Instant;

pub use cluster_lock::{Client, ClientBuilder, fencing_token};
pub use futures_util::future::{join_all, try_join_all};
pub use testbed::*;
pub use tokio::join;
pub use tokio::time::sleep;

/// Where a client with the default prefix keeps the marker, outside a cluster.
pub const MARKER: &[u8] = b"cluster-lock:\xffmarker";

pub fn at(url: impl Into<String>) -> ClientBuilder {
    Client::builder().url(url)
}

/// A client that has taken a lock, and so knows the server.
pub async fn connected(builder: ClientBuilder) -> Client {
    let client = builder.build().unwrap();
    client.lock("key").timeout(PATIENCE).run(async {}).await.unwrap();
    client
}

/// Adds a user with every right but those that `rules` take away, and returns its URL.
pub fn user(server: &RedisServer, rules: &[&str]) -> String {
    server.run(&[&["ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all"], rules].concat());
    format!("redis://app:secret@{}", server.addr())
}

/// Makes a replica forget the lock "key", as if it had never arrived.
pub fn lose_key_on(replica: &RedisServer) {
    replica.run(&["CONFIG", "SET", "replica-read-only", "no"]);
    eventually_blocking("the replica has the key", || replica.exists(STORED));
    replica.run(&["DEL", STORED]);
}

/// A new replica, and the proxy that it replicates through.
pub async fn replica_behind_a_proxy(primary: &RedisServer) -> (RedisServer, Proxy) {
    let (replica, link) = (primary.start_replica(), Proxy::start(primary.addr()));
    replica.run(&["REPLICAOF", "127.0.0.1", &link.addr().port().to_string()]);
    eventually("it replicates through the proxy", || {
        link.accepted() > 0 && replica.info("master_link_status") == Some("up".to_owned())
    })
    .await;
    primary.await_replicas(1);
    (replica, link)
}

/// A body that is polled all the time, and fails if that happens once its successor has `entered`.
pub async fn work(inside: &Cell<bool>, entered: &Cell<bool>) {
    inside.set(true);
    loop {
        assert!(!entered.get(), "two bodies were inside at once");
        sleep(ms(2)).await;
    }
}

/// `fault` makes the backend lose the key of `old`, whose body must not be polled once that of
/// `new` has begun. That takes at most 4 s.
pub async fn assert_orderly_succession(old: &Client, new: &Client, fault: impl FnOnce()) {
    let struck = Cell::new(Instant::now());
    let fault = || (fault(), struck.set(Instant::now())).1;
    assert_succession(old, new, fault, || assert_took(struck.get(), ms(0), secs(4))).await;
}

/// Like [`assert_orderly_succession`]. `then` runs inside the body of `new`.
pub async fn assert_succession(
    old: &Client,
    new: &Client,
    fault: impl FnOnce(),
    then: impl FnOnce(),
) {
    let (inside, entered) = (Cell::new(false), Cell::new(false));
    let successor = async {
        eventually("the first holder is inside", || inside.get()).await;
        fault();
        let body = async { (entered.set(true), then(), sleep(ms(100)).await) };
        new.lock("key").timeout(PATIENCE).run(body).await.unwrap();
    };
    let holder = old.lock("key").run(work(&inside, &entered));
    assert_error!(soon("both calls end", async { join!(holder, successor).0 }).await, Lost);
}

/// Asserts that `client` takes the lock "key" no sooner than 2.5 s after `server`, which has just
/// been restarted, last refuses a write. A server that refuses none counts from now.
pub async fn assert_pauses_once_it_serves(client: &Client, server: &RedisServer) {
    let mut last_refusal = Instant::now();
    let serves = eventually("the server serves", || {
        let asked = Instant::now();
        let write = server.try_query::<()>(&["DEL", &format!("{{{STORED}}}")]);
        write.inspect_err(|_| last_refusal = asked).is_ok()
    });
    let entry = client.lock("key").timeout(PATIENCE).run(async { Instant::now() });
    let ((), entered) = join!(serves, entry);
    let pause = entered.unwrap() - last_refusal;
    assert!((ms(2500)..secs(3) + SLACK).contains(&pause), "{pause:?}");
}

/// Asserts that one try fails with `Config`, and that the message has each of `words`.
pub async fn assert_misconfigured(builder: ClientBuilder, words: &[&str]) {
    let call = async { builder.build()?.lock("key").timeout(0).run(forbidden()).await };
    let message = assert_error!(call.await, Config).to_string();
    assert!(
        words.iter().all(|word| message.contains(word)) && !message.contains("secret"),
        "{message}"
    );
}
