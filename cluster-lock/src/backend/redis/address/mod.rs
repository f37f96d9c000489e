//! What a URL and the builder say about a deployment.

#[cfg(any(feature = "sentinel", feature = "cluster"))]
pub(super) mod several;
mod single;

use std::fmt;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use redis::ConnectionInfo;

use super::dial::{Dialer, Direct};
use crate::backend::Provider;
use crate::backend::tls::{self, Tls};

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
    /// The parts of the URL that have no effect, in words that hold no secret.
    pub ignored: Vec<String>,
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
        let (family, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
        // The redis crate would drop these, and join what stands around them.
        if rest.contains(['\t', '\r', '\n']) {
            return Err("it has a tab or a line break in it".to_owned());
        }
        if !scheme.ends_with("unix") {
            check_credentials(rest)?;
        }
        let (rest, fragment) = rest.split_once('#').unwrap_or((rest, ""));
        let tls = match (matches!(family, "rediss" | "valkeys"), fragment) {
            (true, "" | "insecure") => Some(Tls::new(!fragment.is_empty())?),
            (false, "") => None,
            (false, "insecure") => return Err("#insecure is for TLS; write rediss://".to_owned()),
            _ => return Err("only #insecure may end it; write any other # as %23".to_owned()),
        };
        let missing = [
            ("sentinel", kind == "sentinel" && !cfg!(feature = "sentinel")),
            ("cluster", kind == "cluster" && !cfg!(feature = "cluster")),
        ];
        if let Some((feature, _)) = missing.into_iter().find(|&(_, missing)| missing) {
            return Err(format!("it needs the `{feature}` feature of cluster-lock"));
        }

        let (shape, (info, mut ignored)) = match (family, kind) {
            ("unix", "") | ("redis" | "valkey", "unix") => (Shape::Single, single::unix(rest)?),
            ("unix", _) => {
                return Err("a Unix socket leads to one server; write unix://".to_owned());
            }
            (_, "") => (Shape::Single, single::tcp(rest, tls.is_some())?),
            #[cfg(feature = "sentinel")]
            (_, "sentinel") => {
                let (sentinels, info) = several::Sentinels::parse(rest)
                    .ok_or_else(|| several::malformed(scheme, "/NAME[/database]"))?;
                (Shape::Sentinel(sentinels), (info, Vec::new()))
            }
            #[cfg(feature = "cluster")]
            (_, "cluster") => {
                let (seeds, info) = several::cluster(rest)
                    .ok_or_else(|| several::malformed(scheme, "[/database]"))?;
                (Shape::Cluster(seeds), (info, Vec::new()))
            }
            _ => return Err(format!("only +sentinel or +cluster may follow {family}")),
        };
        let login = info.redis_settings();
        if login.username().is_some_and(|user| user != "default") && login.password().is_none() {
            ignored.push("a user name without a password (a password alone is :password@)".into());
        }
        Ok(Self { shape, ignored, ..Self::direct(setting, &info, tls) })
    }

    #[cfg(feature = "deadpool")]
    pub fn from_info(setting: &'static str, mut info: ConnectionInfo) -> Result<Self, String> {
        let mut tls = None;
        if let redis::ConnectionAddr::TcpTls { host, port, insecure, .. } = info.addr().clone() {
            tls = Some(Tls::new(insecure)?);
            info = info.set_addr(redis::ConnectionAddr::Tcp(host, port));
        }
        Ok(Self::direct(setting, &info, tls))
    }

    #[cfg(feature = "deadpool")]
    pub fn pool(pool: deadpool_redis::Pool) -> Self {
        Self::single("deadpool_pool", Dialer::Pool(pool))
    }

    fn direct(setting: &'static str, info: &ConnectionInfo, tls: Option<Tls>) -> Self {
        Self::single(setting, Dialer::Direct(Direct::new(info, tls).into()))
    }

    fn single(setting: &'static str, dialer: Dialer) -> Self {
        let (shape, ignored) = (Shape::Single, Vec::new());
        Self { setting, dialer, shape, replicas: None, restart_pause: true, ignored }
    }

    /// The `redis_mode` that its data servers run in.
    pub(super) fn mode(&self) -> &'static str {
        match self.shape {
            #[cfg(feature = "cluster")]
            Shape::Cluster(_) => "cluster",
            _ => "standalone",
        }
    }

    pub fn set_tls(&mut self, settings: &tls::Settings) -> Result<(), &'static str> {
        let tls = self.dialer.direct_mut().and_then(|direct| direct.tls.as_mut());
        let tls = tls.ok_or("it needs a URL that begins with rediss")?;
        *tls = tls.with(settings.clone());
        Ok(())
    }

    pub fn set_provider(&mut self, provider: Arc<Provider>) -> Result<(), &'static str> {
        let direct = self.dialer.direct_mut().ok_or("a pool logs in by itself; give a URL")?;
        direct.provider = Some(provider);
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

fn check_credentials(rest: &str) -> Result<(), &'static str> {
    let Some((credentials, _)) = rest.trim_start_matches('/').rsplit_once('@') else {
        return Ok(());
    };
    // Otherwise the start of the password would be taken for a host or a port, and shown.
    if credentials.contains(['/', '?', '#']) {
        return Err("percent-encode any / ? # or @ in the user name and password");
    }
    match percent_decode_str(credentials).decode_utf8() {
        Ok(_) => Ok(()),
        Err(_) => Err("write any % in the user name and password as %25"),
    }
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
