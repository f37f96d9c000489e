//! Where a server is, and how to open a socket to it.

use std::fmt;
use std::time::Duration;

use deadpool::managed::Manager;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, RedisResult,
};

#[derive(Clone)]
pub(crate) struct Address {
    /// The setting that it came from, for error messages.
    pub(super) setting: &'static str,
    pub(super) dialer: Dialer,
}

#[derive(Clone)]
pub(super) enum Dialer {
    Direct(redis::Client),
    /// An application's pool, which does not reveal where it connects to.
    Pool(deadpool_redis::Pool),
}

impl Address {
    pub fn has_scheme(scheme: &str) -> bool {
        let family = scheme.split('+').next();
        matches!(
            family,
            Some("redis" | "rediss" | "valkey" | "valkeys" | "unix")
        )
    }

    /// `rest` is what follows the scheme's colon.
    pub fn parse(setting: &'static str, scheme: &str, rest: &str) -> Result<Self, String> {
        if !scheme.ends_with("unix") {
            // Otherwise the start of the password would be taken for a host or a port, and shown.
            let after_host = rest.trim_start_matches('/').split_once(['/', '?', '#']);
            if after_host.is_some_and(|(_, after_host)| after_host.contains('@')) {
                return Err(
                    "percent-encode any / ? # or @ in the user name and password".to_owned(),
                );
            }
        }
        if scheme.starts_with("rediss") || scheme.starts_with("valkeys") {
            if !cfg!(feature = "tls") {
                return Err("it needs the `tls` feature of cluster-lock".to_owned());
            }
        }
        let info = format!("{scheme}:{rest}")
            .into_connection_info()
            .map_err(|_| "it is malformed; write redis://[user:password@]host[:port][/database]")?;
        Self::direct(setting, info)
    }

    pub fn direct(setting: &'static str, info: ConnectionInfo) -> Result<Self, String> {
        // RESP2 and no CLIENT SETINFO: what every server and proxy understands.
        let settings = info
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP2)
            .set_skip_set_lib_name();
        let info = info
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = redis::Client::open(info).map_err(|_| "it is malformed")?;
        Ok(Self {
            setting,
            dialer: Dialer::Direct(client),
        })
    }

    pub fn pool(pool: deadpool_redis::Pool) -> Self {
        Self {
            setting: "deadpool_pool",
            dialer: Dialer::Pool(pool),
        }
    }

    /// A new socket, driven by the current runtime. The caller sets the deadlines: the redis
    /// crate's own run on tokio's clock, which may be paused.
    pub(super) async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        match &self.dialer {
            Dialer::Direct(client) => {
                let config = AsyncConnectionConfig::new()
                    .set_connection_timeout(None)
                    .set_response_timeout(None);
                client
                    .get_multiplexed_async_connection_with_config(&config)
                    .await
            }
            Dialer::Pool(pool) => {
                let mut socket = pool.manager().create().await?;
                socket.set_response_timeout(Duration::MAX);
                Ok(socket)
            }
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.dialer {
            Dialer::Direct(client) => write!(f, "Redis at {}", client.get_connection_info().addr()),
            Dialer::Pool(_) => f.write_str("the pool's Redis"),
        }
    }
}
