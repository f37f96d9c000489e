//! Choosing a backend by its URL.

use std::fmt;
use std::sync::Arc;

use super::memory::Memory;
use super::{Backend, Provider, Setup, redis, tls};
use crate::Error;
use crate::runtime::Clock;

const NO_SERVER: &str = "it needs a Redis URL, or a PostgreSQL one";

/// A parsed URL. Its `Display` shows no credentials.
#[derive(Clone)]
pub(crate) enum Target {
    Memory {
        per_runtime: bool,
    },
    Redis(Box<redis::Address>),
    #[cfg(feature = "postgres")]
    Postgres(Box<super::postgres::Address>),
    #[cfg(feature = "zookeeper")]
    ZooKeeper(super::zookeeper::Address),
}

impl Target {
    /// No message repeats the URL: in a malformed one, any part may be the password.
    pub fn parse(setting: &'static str, url: &str) -> Result<Self, Error> {
        // A file that was saved on Windows may begin with a byte order mark.
        let (scheme, rest) =
            url.trim_start_matches('\u{feff}').trim().split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let target = match scheme.as_str() {
            "memory" => match rest.to_ascii_lowercase().trim_start_matches('/') {
                "" => Ok(Self::Memory { per_runtime: false }),
                "?isolate=runtime" => Ok(Self::Memory { per_runtime: true }),
                _ => Err("write memory:// or memory://?isolate=runtime".to_owned()),
            },
            #[cfg(feature = "zookeeper")]
            "zookeeper" => super::zookeeper::Address::parse(setting, rest).map(Self::ZooKeeper),
            #[cfg(not(feature = "zookeeper"))]
            "zookeeper" => Err("it needs the `zookeeper` feature of cluster-lock".to_owned()),
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => {
                super::postgres::Address::parse(setting, rest).map(|it| Self::Postgres(it.into()))
            }
            #[cfg(not(feature = "postgres"))]
            "postgres" | "postgresql" => {
                Err("it needs the `postgres` feature of cluster-lock".to_owned())
            }
            scheme if redis::Address::has_scheme(scheme) => {
                redis::Address::parse(setting, scheme, rest)
                    .map(|address| Self::Redis(address.into()))
            }
            _ if !url.contains("://") && has_stray_option(url) => {
                Err("it is a connection string; write it as a URL, such as \
                     rediss://:PASSWORD@host:6380 for host:6380,password=PASSWORD,ssl=True"
                    .to_owned())
            }
            _ => Err(
                "it must begin with redis://, rediss://, valkey://, unix://, redis+sentinel://, \
                      redis+cluster://, postgres://, zookeeper:// or memory://"
                    .to_owned(),
            ),
        };
        target.map_err(|problem| Error::config(setting, problem))
    }

    #[cfg(feature = "deadpool")]
    pub fn from_deadpool_config(config: &deadpool_redis::Config) -> Result<Self, Error> {
        const SETTING: &str = "deadpool_config";
        match (&config.url, &config.connection) {
            (Some(_), Some(_)) => Err(Error::config(SETTING, "it has both `url` and `connection`")),
            (Some(url), None) => Self::parse(SETTING, url),
            (None, connection) => {
                let info = connection.clone().unwrap_or_default().into();
                redis::Address::from_info(SETTING, info)
                    .map(|address| Self::Redis(address.into()))
                    .map_err(|problem| Error::config(SETTING, problem))
            }
        }
    }

    #[cfg(feature = "deadpool")]
    pub fn from_deadpool_pool(pool: deadpool_redis::Pool) -> Self {
        Self::Redis(redis::Address::pool(pool).into())
    }

    /// Other backends do not forget their leases, and ignore this.
    pub fn set_failover(&mut self, replicas: Option<u32>, restart_pause: bool) {
        match self {
            Self::Redis(it) => (it.replicas, it.restart_pause) = (replicas, restart_pause),
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => address.restart_pause = restart_pause,
            _ => {}
        }
    }

    /// Does nothing if `settings` are empty.
    pub fn set_tls(&mut self, settings: &tls::Settings) -> Result<(), Error> {
        if let Some((setting, problem)) = settings.problem() {
            return Err(Error::config(setting, problem));
        }
        let Some(setting) = settings.first_given() else { return Ok(()) };
        let outcome = match self {
            Self::Redis(address) => address.set_tls(settings),
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => address.set_tls(settings),
            _ => Err(NO_SERVER),
        };
        outcome.map_err(|problem| Error::config(setting, problem))
    }

    pub fn set_provider(&mut self, provider: Arc<Provider>) -> Result<(), Error> {
        let outcome = match self {
            Self::Redis(address) => address.set_provider(provider),
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => {
                address.provider = Some(provider);
                Ok(())
            }
            _ => Err(NO_SERVER),
        };
        outcome.map_err(|problem| Error::config("credentials_provider", problem))
    }

    #[cfg(feature = "sentinel")]
    pub fn set_sentinel_login(&mut self, login: ::redis::RedisConnectionInfo) -> Result<(), Error> {
        let outcome = match self {
            Self::Redis(address) => address.set_sentinel_login(login),
            _ => Err("it needs a Redis URL"),
        };
        outcome.map_err(|problem| Error::config("sentinel_credentials", problem))
    }

    /// The parts of the URL that have no effect.
    pub fn ignored(&self) -> &[String] {
        match self {
            Self::Redis(address) => &address.ignored,
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => &address.ignored,
            _ => &[],
        }
    }

    pub fn clock(&self) -> Clock {
        match self {
            Self::Memory { .. } => Clock::Tokio,
            _ => Clock::Real,
        }
    }

    pub fn open(&self, setup: Setup) -> Box<dyn Backend> {
        match self {
            Self::Memory { .. } => Box::new(Memory::new(setup)),
            Self::Redis(address) => redis::open((**address).clone(), setup),
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => super::postgres::open((**address).clone(), setup),
            #[cfg(feature = "zookeeper")]
            Self::ZooKeeper(address) => super::zookeeper::open(address.clone(), setup),
        }
    }
}

/// Messages show hosts, so anything else must not pass for one: it may be `password=…`.
pub(super) fn is_host_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// The redis crate lets nearly any text pass for a host, and gives IPv6 without its brackets.
pub(super) fn is_host(text: &str) -> bool {
    is_host_name(text) || text.parse::<std::net::Ipv6Addr>().is_ok()
}

/// Whether an option lacks its `?`, as in `/main&password=…`. Messages show paths too.
pub(super) fn has_stray_option(path: &str) -> bool {
    path.split_once(['&', ',', ';']).is_some_and(|(_, rest)| rest.contains('='))
}

/// What a message calls an option. Text that does not look like an option may be the end of a
/// password that has an `&`.
pub(super) fn option_name(option: &str) -> String {
    let is_word = |name: &str| name.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c));
    match option.split_once('=') {
        Some((name, value)) if is_word(name) && !value.trim_matches('=').is_empty() => {
            format!("the option `{name}`")
        }
        _ => "a malformed option".to_owned(),
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory { .. } => f.write_str("memory"),
            Self::Redis(address) => address.fmt(f),
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => address.fmt(f),
            #[cfg(feature = "zookeeper")]
            Self::ZooKeeper(address) => address.fmt(f),
        }
    }
}
