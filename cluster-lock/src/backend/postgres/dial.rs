//! Opening a socket to the primary: TCP, TLS, the login and the handshake.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinHandle;
use tokio_postgres::{AsyncMessage, Client, Config, NoTls, Notification};

use super::address::{Address, Place};
use super::fault::{Failure, READ_ONLY};
use crate::backend::hosts::Host;
use crate::backend::tls::{self, Stream};
use crate::runtime::{Clock, SharedMoment};

/// A dial that takes longer has failed.
const TIMEOUT: Duration = Duration::from_millis(2500);
/// Each host is dialled this long after the one before, so that a silent one holds nobody up.
const STAGGER: Duration = Duration::from_millis(100);
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

pub type OnNotify = Arc<dyn Fn(&Notification) + Send + Sync>;

pub struct Socket {
    pub client: Client,
    pub last_answer: SharedMoment,
    /// Held by the request that is under way, where they may not be pipelined.
    pub turn: Mutex<()>,
    pub closed: Arc<Notify>,
    driver: JoinHandle<()>,
}

impl Socket {
    /// Fails the requests that are under way.
    pub fn close(&self) {
        self.driver.abort();
        self.closed.notify_one();
    }
}

/// The first host that takes writes. The current runtime drives the socket.
pub async fn dial(address: &Address, on_notify: &OnNotify) -> Result<Socket, Failure> {
    let Some(provider) = &address.provider else {
        return dial_as(address, address.login.clone(), on_notify).await;
    };
    let log_in = |(user, password): (String, String)| {
        let mut login = address.login.clone();
        if !user.is_empty() {
            login.user(user);
        }
        login.password(password);
        dial_as(address, login, on_notify)
    };
    provider.log_in(log_in).await
}

async fn dial_as(
    address: &Address,
    login: Config,
    on_notify: &OnNotify,
) -> Result<Socket, Failure> {
    let (login, count) = match &address.place {
        Place::Tcp(hosts) => (&login, hosts.0.len()),
        Place::Unix(_) => (&login, 1),
    };
    let attempt = async |index: usize| {
        Clock::Real.sleep(STAGGER * index as u32).await;
        let socket = async { handshake(open(address, index).await?, login, on_notify).await };
        let silent = || Err(Failure::Down("did not answer in time".to_owned()));
        Clock::Real.within(TIMEOUT, socket).await.unwrap_or_else(silent)
    };
    let mut attempts: FuturesUnordered<_> = (0..count).map(attempt).collect();
    let (mut outages, mut refusal) = (Vec::new(), None);
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(socket) => return Ok(socket),
            Err(Failure::Down(problem)) => outages.push(problem),
            Err(failure) => refusal = Some(failure),
        }
    }
    outages.dedup();
    Err(refusal.unwrap_or_else(|| Failure::Down(outages.join(", or "))))
}

async fn open(address: &Address, index: usize) -> Result<Box<dyn Stream>, Failure> {
    let Host { name, port } = match &address.place {
        Place::Tcp(hosts) => &hosts.0[index],
        #[cfg(unix)]
        Place::Unix(path) => return Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
        #[cfg(not(unix))]
        Place::Unix(_) => return Err(Failure::Config("needs a Unix system".to_owned())),
    };
    let mut stream = TcpStream::connect((name.as_str(), *port)).await?;
    stream.set_nodelay(true)?;
    let Some((tls, is_required)) = &address.tls else { return Ok(Box::new(stream)) };
    stream.write_all(&SSL_REQUEST).await?;
    match stream.read_u8().await? {
        b'S' => tls.wrap(name, stream).await.map_err(|failure| match failure {
            tls::Failure::Io(error) => error.into(),
            tls::Failure::Config(problem) => Failure::Config(problem),
        }),
        b'N' if *is_required => {
            Err(Failure::Config("has no TLS, which the URL asks for".to_owned()))
        }
        b'N' => Ok(Box::new(stream)),
        _ => Err(Failure::Down("turns the connection away, or is not PostgreSQL".to_owned())),
    }
}

async fn handshake(
    stream: Box<dyn Stream>,
    login: &Config,
    on_notify: &OnNotify,
) -> Result<Socket, Failure> {
    let (client, mut connection) = login.connect_raw(stream, NoTls).await?;
    let question = "select current_setting('server_version_num')::integer >= 140000, \
                    current_setting('transaction_read_only') = 'off'";
    // The driver is not yet a task, so that giving up on the dial closes the socket.
    let row = tokio::select! {
        biased;
        row = client.query_typed_one(question, &[]) => row?,
        ended = &mut connection => {
            return Err(ended.map_or_else(Failure::from, |()| Failure::Down("hung up".to_owned())));
        }
    };
    match (row.try_get(0)?, row.try_get(1)?) {
        (false, _) => return Err(Failure::Config("is too old; it must be 14 or later".to_owned())),
        (_, false) => return Err(Failure::Down(READ_ONLY.to_owned())),
        _ => {}
    }

    let (closed, on_notify) = (Arc::new(Notify::new()), on_notify.clone());
    let on_close = closed.clone();
    let driver = tokio::spawn(async move {
        while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
            match message {
                AsyncMessage::Notification(it) => on_notify(&it),
                // A commit whose wait for a standby is cancelled, as by `statement_timeout`, only
                // warns and then reports success. Nobody may hear of that success.
                AsyncMessage::Notice(it) if it.routine() == Some("SyncRepWaitForLSN") => break,
                _ => {}
            }
        }
        on_close.notify_one();
    });
    Ok(Socket {
        client,
        last_answer: SharedMoment::default(),
        turn: Mutex::new(()),
        closed,
        driver,
    })
}
