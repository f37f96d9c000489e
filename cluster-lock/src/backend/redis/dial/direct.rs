//! Opening a socket ourselves: the stream, TLS and the login.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use redis::aio::{MultiplexedConnection, PubSub};
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, ErrorKind, ProtocolVersion,
    RedisConnectionInfo, RedisError, RedisResult,
};
use tokio::net::{TcpStream, lookup_host};

use super::failure::{PROTECTED, misconfigured};
use super::info::Info;
use super::probe::{Port, probe};
use super::race::{Found, race};
use crate::backend::Provider;
use crate::backend::tls::{Failure, Stream, Tls};
use crate::runtime::Clock;

/// Redis without TLS takes a TLS greeting for half a command, and waits for the rest.
const SUSPECT_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Direct {
    /// TCP or Unix. The redis crate knows nothing of our TLS.
    pub address: ConnectionAddr,
    pub login: RedisConnectionInfo,
    pub(in crate::backend::redis) tls: Option<Tls>,
    /// Overrides the user name and password in `login`.
    pub provider: Option<Arc<Provider>>,
    /// Of a name with several addresses, a primary's is wanted.
    pub seeks_primary: bool,
    /// A server has answered, so the URL is right about TLS.
    pub has_answered: Arc<AtomicBool>,
}

impl Direct {
    pub(in crate::backend::redis) fn new(info: &ConnectionInfo, tls: Option<Tls>) -> Self {
        Self {
            address: info.addr().clone(),
            login: info.redis_settings().clone(),
            tls,
            provider: None,
            seeks_primary: true,
            has_answered: Arc::default(),
        }
    }

    pub(super) async fn connect<S: Session>(&self) -> RedisResult<S> {
        // RESP2 and no CLIENT SETINFO: what every server and proxy understands.
        let login = self.login.clone().set_protocol(ProtocolVersion::RESP2).set_skip_set_lib_name();
        let Some(provider) = &self.provider else { return self.open(login).await };
        let open = |(user, password): (String, String)| {
            let user = if user.is_empty() { "default" } else { &user };
            self.open(login.clone().set_username(user).set_password(password))
        };
        provider.log_in(open).await
    }

    async fn open<S: Session>(&self, login: RedisConnectionInfo) -> RedisResult<S> {
        match &self.address {
            ConnectionAddr::Tcp(host, port) => {
                let addresses: Vec<_> = lookup_host((host.as_str(), *port)).await?.collect();
                self.open_any(host, &addresses, &login).await
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                S::start(&login, Box::new(tokio::net::UnixStream::connect(path).await?)).await
            }
            _ => Err(misconfigured("cannot be reached on this platform")),
        }
    }

    pub(super) async fn open_any<S: Session>(
        &self,
        host: &str,
        addresses: &[SocketAddr],
        login: &RedisConnectionInfo,
    ) -> RedisResult<S> {
        let dial = |address| async move {
            let (mut is_replica, mut session) = (false, None);
            if self.seeks_primary && addresses.len() > 1 {
                let stream = self.stream(host, address).await?;
                let mut socket = MultiplexedConnection::start(login, stream).await?;
                // A proxy may refuse this, or hang up.
                let info = redis::cmd("INFO").arg("replication").query_async(&mut socket).await;
                if let Ok(info) = info {
                    (is_replica, session) = (Info(info).is_replica(), S::reuse(socket));
                }
            }
            let session = match session {
                Some(session) => session,
                None => S::start(login, self.stream(host, address).await?).await?,
            };
            Ok(if is_replica { Found::Replica(session) } else { Found::Wanted(session) })
        };
        race(addresses, dial).await
    }

    async fn stream(&self, host: &str, address: SocketAddr) -> RedisResult<Box<dyn Stream>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        tls.wrap(host, stream).await.map_err(|failure| match failure {
            Failure::Io(error) => error.into(),
            Failure::Config(problem) => misconfigured(problem),
        })
    }

    /// Awaits a dial and its first command. Until one has worked, a hang-up or a stalled TLS
    /// handshake is traced to its cause.
    pub(super) async fn diagnosed<T>(
        &self,
        contact: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        if self.has_answered.load(Relaxed) {
            return contact.await;
        }
        let stalled = async {
            Clock::Real.sleep(SUSPECT_AFTER).await;
            match self.mismatch().await {
                Some(cause) => cause,
                None => pending().await,
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = contact => outcome,
            cause = stalled, if self.tls.is_some() => return Err(cause),
        };
        match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Parse) => {
                Err(self.mismatch().await.unwrap_or(error))
            }
            outcome => outcome.inspect(|_| self.has_answered.store(true, Relaxed)),
        }
    }

    async fn mismatch(&self) -> Option<RedisError> {
        let ConnectionAddr::Tcp(host, port) = &self.address else { return None };
        Some(misconfigured(match (probe(host, *port).await?, &self.tls) {
            (Port::Tls, None) => "speaks TLS; begin the URL with rediss",
            (Port::Plain, Some(_)) => {
                "does not speak TLS; write its TLS port, or begin the URL with redis, not rediss"
            }
            (Port::Protected, _) => PROTECTED,
            _ => return None,
        }))
    }
}

/// What the redis crate makes of a stream.
pub(super) trait Session: Sized + Send {
    fn start(
        login: &RedisConnectionInfo,
        stream: Box<dyn Stream>,
    ) -> impl Future<Output = RedisResult<Self>> + Send;

    /// `None` if it needs a stream of its own.
    fn reuse(_socket: MultiplexedConnection) -> Option<Self> {
        None
    }
}

impl Session for MultiplexedConnection {
    async fn start(login: &RedisConnectionInfo, stream: Box<dyn Stream>) -> RedisResult<Self> {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (socket, driver) = Self::new_with_config(login, stream, config).await?;
        // It ends with the last clone of the socket, and does not wait for replies that are due.
        tokio::spawn(driver);
        Ok(socket)
    }

    fn reuse(socket: MultiplexedConnection) -> Option<Self> {
        Some(socket)
    }
}

impl Session for PubSub {
    async fn start(login: &RedisConnectionInfo, stream: Box<dyn Stream>) -> RedisResult<Self> {
        Self::new(login, stream).await
    }
}
