//! What a URL and the builder say about a deployment.

use std::fmt;

use redis::{ConnectionInfo, IntoConnectionInfo};

use super::dialer::Dialer;
use super::topology::Shape;

#[derive(Clone)]
pub(crate) struct Address {
    /// The setting that it came from, for error messages.
    pub(super) setting: &'static str,
    /// Reaches the one server. With several, it has the credentials and certificates for them all.
    pub(super) dialer: Dialer,
    pub(super) shape: Shape,
    /// How many replicas must confirm a lock. `None` is `auto`.
    pub replicas: Option<u32>,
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
            "sentinel" => ("host:port,host:port/NAME[/database]", Shape::sentinel(family, rest)),
            #[cfg(feature = "cluster")]
            "cluster" => ("host:port,host:port", Shape::cluster(family, rest)),
            _ => {
                let info = format!("{scheme}:{rest}").into_connection_info();
                let malformed =
                    "it is malformed; write redis://[user:password@]host[:port][/database]";
                ("", Some((Shape::Single, info.map_err(|_| malformed)?)))
            }
        };
        let (shape, info) = parsed.ok_or_else(|| {
            format!("it is malformed; write redis+{kind}://[user:password@]{form}")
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
        Self { setting, dialer, shape: Shape::Single, replicas: None }
    }

    /// The message quotes nothing of what was given, which may be a private key.
    #[cfg(feature = "tls")]
    pub fn set_certificates(
        &mut self,
        certificates: redis::TlsCertificates,
    ) -> Result<(), &'static str> {
        let info = match &self.dialer {
            Dialer::Direct(info) if matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. }) => {
                info
            }
            _ => return Err("it needs a URL that begins with rediss"),
        };
        let client = redis::Client::build_with_tls((**info).clone(), certificates)
            .map_err(|_| "it is not valid PEM")?;
        self.dialer = Dialer::direct(client.get_connection_info().clone());
        Ok(())
    }

    #[cfg(feature = "sentinel")]
    pub fn set_sentinel_credentials(
        &mut self,
        user: String,
        password: String,
    ) -> Result<(), &'static str> {
        let Shape::Sentinel(watchers) = &mut self.shape else {
            return Err("it needs a Sentinel URL");
        };
        (watchers.user, watchers.password) = (user, password);
        Ok(())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.shape {
            Shape::Single => self.dialer.fmt(f),
            #[cfg(feature = "sentinel")]
            Shape::Sentinel(watchers) => {
                write!(f, "the primary {:?} of the Sentinels at {}", watchers.name, watchers.hosts)
            }
            #[cfg(feature = "cluster")]
            Shape::Cluster(seeds) => write!(f, "Redis Cluster at {seeds}"),
        }
    }
}
