//! Hears that a ticket has reached the head of a queue.
//!
//! One subscription, the inbox, serves any number of keys. It opens when a ticket first has to
//! queue, and closes when none of this client's has for a while: a long wait checks in through the
//! keeper, and the caller's inbox is about to be needed again. Until it is open, or if it is
//! denied, waiters poll.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::Notify;

use crate::backend::redis::dial::{Dialer, TIMEOUT};
use crate::backend::redis::primary::Primary;
use crate::backend::redis::script::lock;
use crate::runtime::Clock;

/// How often a quiet inbox checks that it is still needed, and still connected.
const HEARTBEAT: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(60);

pub struct Subscriber {
    primary: Arc<Primary>,
    /// A letter that `waiters.lua` explains, and a name: for claims to confirm, and for claims to use.
    addresses: [Vec<u8>; 2],
    listening: AtomicBool,
    wake_up: Notify,
}

impl Subscriber {
    pub fn new(primary: Arc<Primary>) -> Self {
        // A pool gives out no connection that can subscribe, so its inbox is a list to block on.
        let kinds = match primary.context.address.dialer {
            #[cfg(feature = "deadpool")]
            Dialer::Pool(_) => [b"L", b"L"],
            Dialer::Direct(_) => [b"C", b"E"],
        };
        let name = primary.context.keys.unique("inbox");
        let addresses = kinds.map(|kind| [kind, &name[..]].concat());
        Self { primary, addresses, listening: AtomicBool::new(false), wake_up: Notify::new() }
    }

    pub fn inbox(&self, starts_at_once: bool) -> &[u8] {
        &self.addresses[usize::from(starts_at_once)]
    }

    pub fn is_listening(&self) -> bool {
        self.listening.load(Ordering::Relaxed)
    }

    /// Notes that a ticket has queued, and tells whether a message for it would be heard.
    pub fn expect(&self) -> bool {
        self.primary.queuings.fetch_add(1, Ordering::Relaxed);
        let listening = self.is_listening();
        if !listening {
            self.wake_up.notify_one();
        }
        listening
    }

    /// Listens whenever that is needed. It never ends.
    pub async fn run(self: Arc<Self>) {
        let mut retry = FIRST_RETRY;
        loop {
            self.wake_up.notified().await;
            self.listen().await;
            if self.listening.swap(false, Ordering::Relaxed) {
                retry = FIRST_RETRY;
            }
            Clock::Real.sleep(retry).await;
            retry = LAST_RETRY.min(retry * 2);
        }
    }

    /// Ends when the inbox is no longer needed, or on any failure.
    async fn listen(&self) -> Option<()> {
        let (name, server) = (&self.addresses[0][1..], self.primary.server());
        let mut seen = None;
        let mut is_needed = || {
            let queuings = self.primary.queuings.load(Ordering::Relaxed);
            server == self.primary.server() && seen.replace(queuings) != Some(queuings)
        };
        let dialer = self.primary.locator.dialer().await.ok()?;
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
            #[cfg(feature = "deadpool")]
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
        if let Some((notice, token, key)) = lock::wake_up(message)
            && let Some(resource) = self.primary.context.keys.resource(key)
            && let Some(listener) = self.primary.context.listener.upgrade()
        {
            listener.notify(&resource, token, notice);
        }
    }
}

async fn soon<T>(request: impl Future<Output = redis::RedisResult<T>>) -> Option<T> {
    Clock::Real.within(TIMEOUT, request).await?.ok()
}
