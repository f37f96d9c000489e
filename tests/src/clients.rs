//! Clients for tests.

use cluster_lock::Client;
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;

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

/// A connection for a test's own data. The redis crate's default timeouts are too short for a busy
/// machine.
pub async fn patient_connection(client: &redis::Client) -> MultiplexedConnection {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await.expect("a running server")
}
