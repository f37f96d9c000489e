//! Counters that check fencing tokens, on a server of their own that no fault strikes.
//!
//! Reads are checked as well as writes, so a new holder shuts the old one out before it reads.

use std::collections::HashMap;

use redis::aio::MultiplexedConnection;
use testbed::RedisServer;

use crate::history::Counter;

/// Tokens have a fixed width and are compared as text: Lua's numbers cannot hold them all.
const ACCESS: &str = "
local key, token, value = KEYS[1], ARGV[1], ARGV[2]
if token < (redis.call('HGET', key, 'token') or '') then
  redis.call('HINCRBY', key, 'rejected', 1)
  return false
end
redis.call('HSET', key, 'token', token)
if value then
  redis.call('HSET', key, 'value', value)
  redis.call('HINCRBY', key, 'writes', 1)
end
return redis.call('HGET', key, 'value') or 0";

#[derive(Clone)]
pub struct Store(MultiplexedConnection);

impl Store {
    pub async fn connect(url: &str) -> Self {
        let client = redis::Client::open(url).expect("the store's URL");
        Self(testbed::patient_connection(&client).await)
    }

    /// `None` if a later holder has been here.
    pub async fn read(&self, key: &str, token: u64) -> Option<u64> {
        self.access(key, token, None).await
    }

    pub async fn write(&self, key: &str, token: u64, value: u64) {
        self.access(key, token, Some(value)).await;
    }

    async fn access(&self, key: &str, token: u64, value: Option<u64>) -> Option<u64> {
        redis::cmd("EVAL")
            .arg((ACCESS, 1, key, format!("{token:020}"), value))
            .query_async(&mut self.0.clone())
            .await
            .expect("a running store")
    }
}

pub fn counters(server: &RedisServer) -> Vec<Counter> {
    let counter = |key: String| {
        let fields: HashMap<String, u64> = server.query(&["HGETALL", &key]);
        let field = |name| fields.get(name).copied().unwrap_or_default();
        Counter {
            value: field("value"),
            accepted_writes: field("writes"),
            rejected: field("rejected"),
            key,
        }
    };
    server.keys().into_keys().map(counter).collect()
}
