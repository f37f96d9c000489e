//! What the command needs to know of backend URLs. The library parses them.

use std::env;

pub const MEMORY_WARNING: &str = "a lock on memory:// excludes no other process";
pub const MEMORY_FIX: &str = "set CLUSTER_LOCK_URL to a Redis, PostgreSQL or ZooKeeper server";

const SCHEMES: [&str; 8] =
    ["redis", "rediss", "valkey", "valkeys", "unix", "postgres", "postgresql", "zookeeper"];
const PASSWORD_OPTIONS: [&str; 4] = ["password", "passwd", "pass", "pwd"];

/// Whether `text` holds a password: as an option of any connection string, or in the login of a
/// backend's URL, however malformed and whatever stands before it.
pub fn has_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let mut names = text.rsplit('=').skip(1).map(|before| last_word(before.trim_end(), ""));
    let in_option = names.any(|name| PASSWORD_OPTIONS.contains(&name));
    let in_login = text.split_once(":/").is_some_and(|(before, rest)| {
        let scheme = last_word(before, "+").split('+').next().unwrap_or_default();
        let has_login = rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'));
        SCHEMES.contains(&scheme) && has_login
    });
    in_option || in_login
}

/// The letters and digits that `text` ends with, and any of `also` among them.
fn last_word<'a>(text: &'a str, also: &str) -> &'a str {
    text.rsplit(|c: char| !c.is_alphanumeric() && !also.contains(c)).next().unwrap_or_default()
}

/// Whether the variables choose `memory://`. Asking the client would cost `run` round trips.
pub fn is_memory() -> bool {
    has_scheme("memory:")
}

pub fn is_zookeeper() -> bool {
    has_scheme("zookeeper:")
}

fn has_scheme(scheme: &str) -> bool {
    let urls = ["CLUSTER_LOCK_URL", "REDIS_URL"].into_iter().flat_map(env::var);
    let mut urls = urls.map(|url| url.trim().to_ascii_lowercase());
    urls.find(|url| !url.is_empty()).is_some_and(|url| url.starts_with(scheme))
}
