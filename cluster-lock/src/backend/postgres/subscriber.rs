//! The connection that is mostly idle: it hears wake-ups, and now and then sweeps.
//!
//! Behind a pooler `LISTEN` succeeds, but the notifications never arrive. So waiters poll until a
//! test has come through that was sent from another connection.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_postgres::Notification;
use tokio_postgres::types::Type;

use super::connection::{Connection, TIMEOUT};
use super::keys::Keys;
use crate::backend::{Fault, Listener, Notice, Token};
use crate::runtime::{Clock, keeper};

/// The server lets only one client in each such period do the work.
const SWEEP_EVERY: Duration = Duration::from_secs(5);
const SWEEP_TIMEOUT: Duration = Duration::from_secs(30);
/// A process that ends sooner is spared a session, which costs the server more than its calls do.
const START_AFTER: Duration = Duration::from_millis(25);
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub struct Subscriber {
    inbox: Arc<Inbox>,
    task: JoinHandle<()>,
}

struct Inbox {
    channel: String,
    is_listening: Arc<AtomicBool>,
    keys: Keys,
    listener: Weak<dyn Listener>,
}

impl Subscriber {
    /// The test is sent over `other`.
    pub fn start(other: Arc<Connection>, keys: Keys, listener: Weak<dyn Listener>) -> Self {
        let channel = format!("cluster_lock_{}", Token::new().to_hex().escape_ascii());
        let is_listening = other.keeps_sessions.clone();
        let inbox = Arc::new(Inbox { channel, is_listening, keys, listener });
        let (hearer, worker) = (inbox.clone(), inbox.clone());
        let own = other.sibling(move |it| _ = hearer.hear(it));
        let task = keeper().spawn(async move {
            Clock::Real.sleep(START_AFTER).await;
            loop {
                _ = worker.serve(&own, &other).await;
                worker.is_listening.store(false, Relaxed);
                Clock::Real.sleep(RETRY_AFTER).await;
            }
        });
        Self { inbox, task }
    }

    /// The channel for wake-ups, if they are known to arrive.
    pub fn channel(&self) -> Option<&str> {
        self.inbox.is_listening.load(Relaxed).then_some(&self.inbox.channel)
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Inbox {
    /// Runs until a request fails or the socket is closed.
    async fn serve(&self, own: &Connection, other: &Connection) -> Result<(), Fault> {
        let socket = own.socket().await?;
        let sweep = || own.query(&socket, SWEEP_TIMEOUT, "call cluster_lock.sweep()", &[]);
        _ = sweep().await;
        own.query(&socket, TIMEOUT, &format!("listen {}", self.channel), &[]).await?;
        // Any commit that has notified and waits for a standby holds this one up.
        let test = "select set_config('lock_timeout', '1s', true), pg_notify($1, '')";
        let channel = [(&self.channel as _, Type::TEXT)];
        other.query(&*other.socket().await?, TIMEOUT, test, &channel).await?;
        while Clock::Real.within(SWEEP_EVERY, socket.closed.notified()).await.is_none() {
            _ = sweep().await;
        }
        Ok(())
    }

    /// A wake-up is a token and its resource, in hexadecimal. The test is empty.
    fn hear(&self, notification: &Notification) -> Option<()> {
        // A pooler may lend this connection a session in which somebody else has listened.
        let payload = (notification.channel() == self.channel).then(|| notification.payload())?;
        self.is_listening.store(true, Relaxed);
        let (token, name) = payload.split_at_checked(32)?;
        let byte = |at| u8::from_str_radix(name.get(at..at + 2)?, 16).ok();
        let name: Vec<u8> = (0..name.len()).step_by(2).map(byte).collect::<Option<_>>()?;
        let (resource, token) = (self.keys.resource(&name)?, Token::from_hex(token.as_bytes())?);
        self.listener.upgrade()?.notify(&resource, token, Notice::Changed);
        Some(())
    }
}
