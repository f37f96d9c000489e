//! Keeps a session open for as long as its client lives.
//!
//! A session is given up only when the ensemble says that it has expired. So a ticket that finds a
//! new session knows that its node is gone.

use std::sync::Arc;
use std::time::Duration;

use once_cell::sync::OnceCell;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use zookeeper_client::Error;

use super::Address;
use super::connection::{ConnectOptions, Connection, Driver};
use crate::backend::{Fault, FaultKind, RENEW_EVERY, Token};
use crate::runtime::keeper;

/// zookeeper-client derives its handshake timeout from the session timeout that it asks for.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);
/// The time between rounds of the servers grows with an outage, within these bounds.
const SOONEST_REDIAL: Duration = Duration::from_millis(100);
const LATEST_REDIAL: Duration = Duration::from_millis(500);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// `None` from the loss of a connection until a server has answered, or each has failed once.
type Status = Option<Result<Arc<Connection>, Fault>>;

pub(super) struct Session {
    address: Address,
    pub lease: Duration,
    status: OnceCell<watch::Receiver<Status>>,
}

impl Session {
    pub fn new(address: Address, lease: Duration) -> Self {
        Self { address, lease, status: OnceCell::new() }
    }

    /// The present connection, or why there is none. The first call connects.
    pub async fn connection(&self) -> Result<Arc<Connection>, Fault> {
        let mut status = self.status().clone();
        let known = status.wait_for(Option::is_some).await.ok();
        known.and_then(|status| status.clone()).unwrap_or_else(|| Err(unreachable(&self.address)))
    }

    /// A connection, however long that takes.
    pub async fn recovered(&self) -> Option<Arc<Connection>> {
        let mut status = self.status().clone();
        let up = status.wait_for(|status| matches!(status, Some(Ok(_))));
        up.await.ok()?.clone()?.ok()
    }

    fn status(&self) -> &watch::Receiver<Status> {
        self.status.get_or_init(|| {
            let (sender, receiver) = watch::channel(None);
            keeper().spawn(maintain(self.address.clone(), self.lease, sender));
            receiver
        })
    }
}

async fn maintain(address: Address, lease: Duration, status: watch::Sender<Status>) {
    let mut dialer = Dialer {
        // Clients spread over the servers.
        next: getrandom::u32().unwrap_or_default() as usize % address.servers.len(),
        address,
        options: ConnectOptions {
            timeout: lease.max(SHORTEST_TIMEOUT),
            resume: None,
            opens_at: Instant::now(),
        },
    };
    let mut down_since = Instant::now();
    while !status.is_closed() {
        let pause = sleep((down_since.elapsed() / 16).clamp(SOONEST_REDIAL, LATEST_REDIAL));
        match dialer.try_each_server().await {
            Ok(mut driver) => {
                status.send_replace(Some(Ok(driver.connection.clone())));
                let broken = tokio::select! {
                    () = driver.until_broken() => true,
                    () = status.closed() => false,
                };
                status.send_replace(None);
                down_since = Instant::now();
                if !broken {
                    let _ = timeout(CLOSE_TIMEOUT, driver.into_close_task()).await;
                }
            }
            Err(fault) => drop(status.send_replace(Some(Err(fault)))),
        }
        pause.await;
    }
}

struct Dialer {
    address: Address,
    options: ConnectOptions,
    /// The server to try next. One that has just failed comes last.
    next: usize,
}

impl Dialer {
    async fn try_each_server(&mut self) -> Result<Driver, Fault> {
        let Self { address, options, next } = self;
        Token::reseed();
        for _ in 0..address.servers.len() {
            let server = &address.servers[*next];
            *next = (*next + 1) % address.servers.len();
            let mut outcome = options.connect(address, server).await;
            if matches!(outcome, Err(Error::SessionExpired)) && options.resume.take().is_some() {
                // The ensemble may have lost the session along with its data. Then other
                // holders find out at their next renewal, and must have stopped first.
                options.opens_at = Instant::now() + RENEW_EVERY * 3 / 2;
                outcome = options.connect(address, server).await;
            }
            match outcome {
                Ok(driver) => {
                    options.resume = Some(driver.connection.client.session().clone());
                    return Ok(driver);
                }
                Err(error @ Error::AuthFailed) => return Err(address.fault(&error)),
                Err(_) => {}
            }
        }
        Err(unreachable(address))
    }
}

fn unreachable(address: &Address) -> Fault {
    Fault::new(
        FaultKind::Down,
        format_args!("{address}: no server can be reached, or the ensemble has no leader"),
    )
}
