//! Clients for tests.

use cluster_lock::Client;

/// Where such a client keeps the lock "key" in Redis.
pub const STORED: &str = "cluster-lock:key";

/// For a server that was started for the test, so its first lock need not wait.
pub fn client(url: impl Into<String>) -> Client {
    Client::builder().url(url).restart_pause(false).build().expect("a valid URL")
}

/// A client on `memory://` that shares nothing with the tests on other runtimes.
pub fn isolated() -> Client {
    client("memory://?isolate=runtime")
}
