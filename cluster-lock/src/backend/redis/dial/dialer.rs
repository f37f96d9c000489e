//! Opening a socket to one server, by ourselves or through an application's pool.

use std::fmt;
use std::sync::Arc;

use redis::RedisResult;
use redis::aio::{MultiplexedConnection, PubSub};

use super::direct::Direct;

#[derive(Clone)]
pub enum Dialer {
    Direct(Arc<Direct>),
    /// An application's pool, which does not reveal where it connects to.
    #[cfg(feature = "deadpool")]
    Pool(deadpool_redis::Pool),
}

impl Dialer {
    fn direct(&self) -> Option<&Direct> {
        match self {
            Self::Direct(direct) => Some(direct),
            #[cfg(feature = "deadpool")]
            Self::Pool(_) => None,
        }
    }

    /// Its settings, unless it is a pool. Changing them leaves its clones as they are.
    pub fn direct_mut(&mut self) -> Option<&mut Direct> {
        match self {
            Self::Direct(direct) => Some(Arc::make_mut(direct)),
            #[cfg(feature = "deadpool")]
            Self::Pool(_) => None,
        }
    }

    /// Like this one, for servers that have other credentials.
    #[cfg(feature = "sentinel")]
    pub fn with_login(&self, login: redis::RedisConnectionInfo) -> Self {
        let mut dialer = self.clone();
        if let Some(direct) = dialer.direct_mut() {
            (direct.login, direct.provider, direct.has_answered) = (login, None, Arc::default());
        }
        dialer
    }

    /// Reaches `other` with the same credentials and certificates.
    #[cfg(any(feature = "sentinel", feature = "cluster"))]
    pub fn to(&self, other: &crate::backend::hosts::Host) -> Self {
        let mut dialer = self.clone();
        if let Some(direct) = dialer.direct_mut() {
            direct.address = redis::ConnectionAddr::Tcp(other.name.clone(), other.port);
            direct.seeks_primary = false;
        }
        dialer
    }

    /// How a URL for this server begins.
    pub fn scheme(&self) -> &'static str {
        if self.direct().is_some_and(|direct| direct.tls.is_some()) { "rediss" } else { "redis" }
    }

    /// A new socket, driven by the current runtime. The caller sets the deadlines: the redis
    /// crate's own run on tokio's clock, which may be paused.
    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        match self {
            Self::Direct(direct) => Box::pin(direct.connect()).await,
            #[cfg(feature = "deadpool")]
            Self::Pool(pool) => {
                let mut socket = deadpool::managed::Manager::create(pool.manager()).await?;
                socket.set_response_timeout(std::time::Duration::MAX);
                Ok(socket)
            }
        }
    }

    pub async fn subscriber(&self) -> RedisResult<PubSub> {
        let no_way = (redis::ErrorKind::Client, "a pool's connections cannot subscribe");
        Box::pin(self.direct().ok_or(no_way)?.connect()).await
    }

    /// Awaits a dial and its first command, and names the cause if the URL is wrong about TLS.
    pub async fn diagnosed<T>(
        &self,
        contact: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        match self.direct() {
            Some(direct) => direct.diagnosed(contact).await,
            None => contact.await,
        }
    }
}

impl fmt::Display for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.direct() {
            Some(direct) => write!(f, "Redis at {}", direct.address),
            None => f.write_str("the pool's Redis"),
        }
    }
}
