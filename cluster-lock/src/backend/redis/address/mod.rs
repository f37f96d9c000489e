//! What a URL and the builder say about a deployment.

#[cfg(any(feature = "sentinel", feature = "cluster"))]
pub(super) mod several;

use std::fmt;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use super::dial::Dialer;
use crate::backend::target::{has_stray_option, is_host};

#[derive(Clone)]
pub(crate) struct Address {
    /// The setting that it came from, for error messages.
    pub(super) setting: &'static str,
    /// Reaches the one server. With several, it has the credentials and certificates for them all.
    pub(super) dialer: Dialer,
    pub(super) shape: Shape,
    /// How many replicas must confirm a lock. `None` is `auto`.
    pub replicas: Option<u32>,
    pub restart_pause: bool,
}

/// The kind of deployment that a URL names.
#[derive(Clone)]
pub(super) enum Shape {
    Single,
    #[cfg(feature = "sentinel")]
    Sentinel(several::Sentinels),
    #[cfg(feature = "cluster")]
    Cluster(crate::backend::hosts::Hosts),
}

impl Address {
    pub fn has_scheme(scheme: &str) -> bool {
        let family = scheme.split('+').next();
        matches!(family, Some("redis" | "rediss" | "valkey" | "valkeys" | "unix"))
    }

    /// `rest` is what follows the scheme's colon.
    pub fn parse(setting: &'static str, scheme: &str, rest: &str) -> Result<Self, String> {
        if !scheme.ends_with("unix") {
            // Otherwise the start of the password would be taken for a host or a port, and shown.
            let after_host = rest.trim_start_matches('/').split_once(['/', '?', '#']);
            if after_host.is_some_and(|(_, after_host)| after_host.contains('@')) {
                return Err(
                    "percent-encode any / ? # or @ in the user name and password".to_owned()
                );
            }
        }
        let (family, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
        let missing = [
            ("tls", matches!(family, "rediss" | "valkeys") && !cfg!(feature = "tls")),
            ("sentinel", kind == "sentinel" && !cfg!(feature = "sentinel")),
            ("cluster", kind == "cluster" && !cfg!(feature = "cluster")),
        ];
        if let Some((feature, _)) = missing.into_iter().find(|&(_, missing)| missing) {
            return Err(format!("it needs the `{feature}` feature of cluster-lock"));
        }

        let (form, parsed) = match kind {
            #[cfg(feature = "sentinel")]
            "sentinel" => (
                "/NAME[/database]",
                several::Sentinels::parse(family, rest).map(|it| (Shape::Sentinel(it.0), it.1)),
            ),
            #[cfg(feature = "cluster")]
            "cluster" => {
                ("", several::cluster(family, rest).map(|it| (Shape::Cluster(it.0), it.1)))
            }
            _ => ("", Some((Shape::Single, one_server(scheme, rest)?))),
        };
        let (shape, info) = parsed.ok_or_else(|| {
            format!(
                "it is malformed; write redis+{kind}://[user:password@]host:port,host:port{form}"
            )
        })?;
        Ok(Self { shape, ..Self::direct(setting, info) })
    }

    pub fn direct(setting: &'static str, info: ConnectionInfo) -> Self {
        Self::single(setting, Dialer::direct(info))
    }

    pub fn pool(pool: deadpool_redis::Pool) -> Self {
        Self::single("deadpool_pool", Dialer::Pool(pool))
    }

    fn single(setting: &'static str, dialer: Dialer) -> Self {
        Self { setting, dialer, shape: Shape::Single, replicas: None, restart_pause: true }
    }

    /// The `redis_mode` that its data servers run in.
    pub(super) fn mode(&self) -> &'static str {
        match self.shape {
            #[cfg(feature = "cluster")]
            Shape::Cluster(_) => "cluster",
            _ => "standalone",
        }
    }

    /// The message quotes nothing of what was given, which may be a private key.
    #[cfg(feature = "tls")]
    pub fn set_certificates(
        &mut self,
        certificates: redis::TlsCertificates,
    ) -> Result<(), &'static str> {
        let info = match &self.dialer {
            Dialer::Direct(info) if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) => info,
            _ => return Err("it needs a URL that begins with rediss"),
        };
        let client = redis::Client::build_with_tls((**info).clone(), certificates)
            .map_err(|_| "it is not valid PEM")?;
        self.dialer = Dialer::direct(client.get_connection_info().clone());
        Ok(())
    }

    #[cfg(feature = "sentinel")]
    pub fn set_sentinel_login(
        &mut self,
        login: redis::RedisConnectionInfo,
    ) -> Result<(), &'static str> {
        let Shape::Sentinel(sentinels) = &mut self.shape else {
            return Err("it needs a Sentinel URL");
        };
        sentinels.login = login;
        Ok(())
    }
}

fn one_server(scheme: &str, rest: &str) -> Result<ConnectionInfo, &'static str> {
    const MALFORMED: &str = "it is malformed; write redis://[user:password@]host[:port][/database]";
    let info = format!("{scheme}:{rest}").into_connection_info().map_err(|error| {
        if error.to_string().contains("wildcard") {
            "a wildcard address cannot be connected to; write the server's own, such as 127.0.0.1"
        } else {
            MALFORMED
        }
    })?;
    let rest = rest.split_once('#').map_or(rest, |(rest, _)| rest);
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    match info.addr() {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => {
            if !is_host(host) {
                return Err(MALFORMED);
            }
            check_options(&info, query)?;
        }
        _ if has_stray_option(path) => {
            return Err("it is malformed; write unix:///path[?user=…&pass=…&db=…]");
        }
        _ => {}
    }
    Ok(info)
}

/// A shared `REDIS_URL` may have options for other clients. Only two are unsafe to ignore.
fn check_options(info: &ConnectionInfo, query: &str) -> Result<(), &'static str> {
    let in_the_clear = matches!(info.addr(), ConnectionAddr::Tcp(..));
    for pair in query.to_ascii_lowercase().split('&') {
        match pair.split_once('=').unwrap_or_default() {
            (_, "") | ("ssl" | "tls", "false" | "0" | "no" | "off") => {}
            ("ssl" | "tls", _) if in_the_clear => {
                return Err("no option turns on TLS; write rediss://");
            }
            ("db", number) if number.parse() != Ok(info.redis_settings().db()) => {
                return Err("no option picks the database; write it as the path: /3 for ?db=3");
            }
            _ => {}
        }
    }
    Ok(())
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.shape {
            Shape::Single => self.dialer.fmt(f),
            #[cfg(feature = "sentinel")]
            Shape::Sentinel(url) => {
                write!(f, "the primary {:?} of the Sentinels at {}", url.name, url.hosts)
            }
            #[cfg(feature = "cluster")]
            Shape::Cluster(seeds) => write!(f, "Redis Cluster at {seeds}"),
        }
    }
}
