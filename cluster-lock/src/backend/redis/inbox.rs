//! Where a lane hears that one of its tickets has reached the head of a queue.
//!
//! One subscription serves any number of keys. It opens when a ticket first has to queue, and
//! closes when none of this client's has for a while: a long wait checks in through the keeper's
//! lane, and the caller's lane is about to be needed again. Until it is open, or if it is denied,
//! waiters poll.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::Notify;

use super::dialer::Dialer;
use super::link::TIMEOUT;
use super::lock;
use super::server::Server;
use crate::backend::Notice;
use crate::runtime::Clock;

/// How often a quiet inbox checks that it is still needed, and still connected.
const HEARTBEAT: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Inbox(Arc<Shared>);

struct Shared {
    server: Arc<Server>,
    /// A letter that `waiters.lua` explains, and a name: for claims only, and for leases too.
    addresses: [Vec<u8>; 2],
    listening: AtomicBool,
    wake_up: Notify,
}

impl Inbox {
    pub fn new(server: Arc<Server>) -> Self {
        // A pool gives out no connection that can subscribe, so its inbox is a list to block on.
        let kinds = match server.context.address.dialer {
            Dialer::Pool(_) => [b"L", b"L"],
            Dialer::Direct(_) => [b"C", b"D"],
        };
        let name = server.context.layout.inbox();
        let addresses = kinds.map(|kind| [kind, &name[..]].concat());

        Self(Arc::new(Shared {
            server,
            addresses,
            listening: AtomicBool::new(false),
            wake_up: Notify::new(),
        }))
    }

    pub fn address(&self, takes_leases: bool) -> &[u8] {
        &self.0.addresses[usize::from(takes_leases)]
    }

    pub fn is_listening(&self) -> bool {
        self.0.listening.load(Ordering::Relaxed)
    }

    /// Notes that a ticket has queued, and tells whether a message for it would be heard.
    pub fn expect(&self, was_listening: bool) -> bool {
        self.0.server.queuings.fetch_add(1, Ordering::Relaxed);
        let listening = self.is_listening();
        if !listening {
            self.0.wake_up.notify_one();
        }
        listening && was_listening
    }

    /// Listens whenever that is needed. It never ends.
    pub fn attend(&self) -> impl Future<Output = ()> + use<> {
        let inbox = self.0.clone();
        async move {
            let mut retry = FIRST_RETRY;
            loop {
                inbox.wake_up.notified().await;
                inbox.listen().await;
                if inbox.listening.swap(false, Ordering::Relaxed) {
                    retry = FIRST_RETRY;
                }
                Clock::Real.sleep(retry).await;
                retry = LAST_RETRY.min(retry * 2);
            }
        }
    }
}

impl Shared {
    /// Ends when the inbox is no longer needed, or on any failure.
    async fn listen(&self) -> Option<()> {
        let (name, opened_at) = (&self.addresses[0][1..], Clock::Real.now());
        let mut seen = None;
        let mut is_needed = || {
            let queuings = self.server.queuings.load(Ordering::Relaxed);
            opened_at >= self.server.current_since() && seen.replace(queuings) != Some(queuings)
        };
        let dialer = self.server.site.dialer().await.ok()?;
        match dialer {
            Dialer::Direct(_) => {
                let (mut commands, mut messages) = soon(dialer.subscriber()).await?.split();
                soon(commands.subscribe(name)).await?;
                self.listening.store(true, Ordering::Relaxed);
                let hear = async {
                    while let Some(message) = messages.next().await {
                        self.deliver(message.get_payload_bytes());
                    }
                    None
                };
                let beat = async {
                    while is_needed() {
                        Clock::Real.sleep(HEARTBEAT).await;
                        soon(commands.ping::<redis::Value>()).await?;
                    }
                    Some(())
                };
                tokio::select! { end = hear => end, end = beat => end }
            }
            Dialer::Pool(_) => {
                let mut socket = soon(dialer.connect()).await?;
                let mut pop = redis::cmd("BLPOP");
                pop.arg(name).arg(HEARTBEAT.as_secs());
                loop {
                    let popped =
                        soon(pop.query_async::<Option<(Vec<u8>, Vec<u8>)>>(&mut socket)).await?;
                    // Only now is it sure that the server allows this. A list keeps what came before.
                    self.listening.store(true, Ordering::Relaxed);
                    match popped {
                        Some((_, message)) => self.deliver(&message),
                        None if is_needed() => {}
                        None => return Some(()),
                    }
                }
            }
        }
    }

    fn deliver(&self, message: &[u8]) {
        let notice = if message.starts_with(b"G") { Notice::Granted } else { Notice::Changed };
        if let Some((token, key)) = message.get(1..).and_then(lock::addressee)
            && let Some(resource) = self.server.context.layout.resource(key)
            && let Some(listener) = self.server.context.listener.upgrade()
        {
            listener.notify(&resource, token, notice);
        }
    }
}

async fn soon<T>(request: impl Future<Output = redis::RedisResult<T>>) -> Option<T> {
    Clock::Real.within(TIMEOUT, request).await?.ok()
}
