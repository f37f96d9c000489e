//! URLs that name several hosts.

use redis::{ConnectionInfo, IntoConnectionInfo};

use crate::backend::hosts::Hosts;

/// The Sentinels of a URL.
#[cfg(feature = "sentinel")]
#[derive(Clone)]
pub struct Sentinels {
    pub hosts: Hosts,
    /// What they call the primary.
    pub name: String,
    pub login: redis::RedisConnectionInfo,
}

#[cfg(feature = "sentinel")]
impl Sentinels {
    pub fn parse(rest: &str) -> Option<(Self, ConnectionInfo)> {
        let decode = |text| {
            Some(percent_encoding::percent_decode_str(text).decode_utf8().ok()?.into_owned())
        };
        let url = Url::parse(rest, 26379)
            .filter(|url| !crate::backend::target::has_stray_option(url.path))?;
        let (name, database) = url.path.split_once('/').unwrap_or((url.path, ""));
        let template = url.template(database)?;
        let name = decode(name).filter(|name| !name.is_empty())?;
        let mut login = redis::RedisConnectionInfo::default();
        for pair in url.query.split_terminator('&') {
            login = match pair.split_once('=')? {
                ("sentinel_username" | "sentinel_password", "") => login,
                ("sentinel_username", user) => login.set_username(decode(user)?),
                ("sentinel_password", password) => login.set_password(decode(password)?),
                _ => return None,
            };
        }
        Some((Self { hosts: url.hosts, name, login }, template))
    }
}

/// The seeds of a cluster's URL.
#[cfg(feature = "cluster")]
pub fn cluster(rest: &str) -> Option<(Hosts, ConnectionInfo)> {
    let url = Url::parse(rest, 6379)?;
    let template = url.template(url.path)?;
    url.query.is_empty().then_some((url.hosts, template))
}

pub fn malformed(scheme: &str, path: &str) -> String {
    format!("it is malformed; write {scheme}://[user:password@]host:port,host:port{path}")
}

/// `//[user:password@]host[:port],host[:port][/path][?query]`
struct Url<'a> {
    /// Empty, or ending in `@`.
    credentials: &'a str,
    hosts: Hosts,
    path: &'a str,
    query: &'a str,
}

impl<'a> Url<'a> {
    fn parse(text: &'a str, default_port: u16) -> Option<Self> {
        let text = text.strip_prefix("//")?;
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let (authority, path) = text.split_once('/').unwrap_or((text, ""));
        let (credentials, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let (hosts, path) = (Hosts::parse(hosts, default_port)?, path.trim_end_matches('/'));
        Some(Self { credentials, hosts, path, query })
    }

    /// How to connect to the data servers, whose addresses are filled in later.
    fn template(&self, database: &str) -> Option<ConnectionInfo> {
        format!("redis://{}unknown/{database}", self.credentials).into_connection_info().ok()
    }
}
