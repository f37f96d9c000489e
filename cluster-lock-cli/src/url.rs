//! What the command needs to know of backend URLs. The library parses them.

use std::env;

pub const MEMORY_WARNING: &str = "a lock on memory:// excludes no other process";
pub const MEMORY_FIX: &str = "set CLUSTER_LOCK_URL to a Redis or ZooKeeper server";

const SCHEMES: [&str; 6] = ["redis", "rediss", "valkey", "valkeys", "unix", "zookeeper"];

/// Whether `text` is a backend's URL, however malformed, with a password in it.
pub fn has_password(text: &str) -> bool {
    let text = text.trim().to_ascii_lowercase();
    let Some((scheme, rest)) = text.split_once(":/") else { return false };
    let base = scheme.split_once('+').map_or(scheme, |(base, _)| base);
    let in_login = rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'));
    let in_option = rest.contains("pass=") || rest.contains("password=");
    SCHEMES.contains(&base) && (in_login || in_option)
}

/// Whether the variables choose `memory://`. Asking the client would cost `run` round trips.
pub fn is_memory() -> bool {
    let urls = ["CLUSTER_LOCK_URL", "REDIS_URL"].into_iter().flat_map(env::var);
    let mut urls = urls.map(|url| url.trim().to_ascii_lowercase());
    urls.find(|url| !url.is_empty()).is_some_and(|url| url.starts_with("memory:"))
}
