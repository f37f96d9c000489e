//! Opening a socket to one server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::Manager as _;
use deadpool_redis::Manager;
use redis::aio::{MultiplexedConnection, PubSub};
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, ConnectionInfo, ErrorKind, ProtocolVersion, RedisResult};

#[derive(Clone)]
pub enum Dialer {
    Direct(Arc<ConnectionInfo>),
    /// An application's pool, which does not reveal where it connects to.
    Pool(deadpool_redis::Pool),
}

impl Dialer {
    pub fn direct(info: ConnectionInfo) -> Self {
        // RESP2 and no CLIENT SETINFO: what every server and proxy understands.
        let settings = info
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP2)
            .set_skip_set_lib_name();
        let info = info
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Self::Direct(info.into())
    }

    /// Like this one, with other settings.
    #[cfg(any(feature = "sentinel", feature = "cluster"))]
    pub fn with(&self, change: impl FnOnce(ConnectionInfo) -> ConnectionInfo) -> Self {
        match self {
            Self::Direct(info) => Self::direct(change((**info).clone())),
            Self::Pool(_) => self.clone(),
        }
    }

    /// Reaches `other` with the same credentials and certificates.
    #[cfg(any(feature = "sentinel", feature = "cluster"))]
    pub fn to(&self, other: &crate::backend::hosts::Host) -> Self {
        use redis::ConnectionAddr::{Tcp, TcpTls};
        self.with(|info| {
            let mut address = info.addr().clone();
            if let Tcp(host, port) | TcpTls { host, port, .. } = &mut address {
                (*host, *port) = (other.name.clone(), other.port);
            }
            info.set_addr(address)
        })
    }

    /// A new socket, driven by the current runtime. The caller sets the deadlines: the redis
    /// crate's own run on tokio's clock, which may be paused.
    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        match self {
            Self::Direct(info) => {
                let config = AsyncConnectionConfig::new()
                    .set_connection_timeout(None)
                    .set_response_timeout(None);
                Manager::new_with_config(ready(info), config)?.create().await
            }
            Self::Pool(pool) => {
                let mut socket = pool.manager().create().await?;
                socket.set_response_timeout(Duration::MAX);
                Ok(socket)
            }
        }
    }

    pub async fn subscriber(&self) -> RedisResult<PubSub> {
        match self {
            Self::Direct(info) => redis::Client::open(ready(info))?.get_async_pubsub().await,
            Self::Pool(_) => {
                Err((ErrorKind::Client, "a pool's connections cannot subscribe").into())
            }
        }
    }
}

/// With no default crypto provider, rustls panics unless exactly one is linked. Ours is installed
/// as late as can be, so that an application's own choice comes first.
fn ready(info: &ConnectionInfo) -> ConnectionInfo {
    #[cfg(feature = "tls")]
    if matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. }) {
        #[allow(deprecated, reason = "an application that wants post-quantum TLS installs its own")]
        let mut provider = rustls::crypto::ring::default_provider();
        // P-384 comes first, and costs Redis so much that clients which redial can swamp it.
        provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
        let _ = provider.install_default();
    }
    info.clone()
}

impl fmt::Display for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct(info) => write!(f, "Redis at {}", info.addr()),
            Self::Pool(_) => f.write_str("the pool's Redis"),
        }
    }
}
