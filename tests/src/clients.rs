//! Clients with the default settings.

use cluster_lock::Client;

/// Where such a client keeps the lock "key" in Redis.
pub const STORED: &str = "cluster-lock:key";

pub fn client(url: impl Into<String>) -> Client {
    Client::builder().url(url).build().expect("a valid URL")
}

/// A client on `memory://` that shares nothing with the tests on other runtimes.
pub fn isolated() -> Client {
    client("memory://?isolate=runtime")
}
