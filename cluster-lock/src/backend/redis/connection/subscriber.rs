//! Hears that a ticket has reached the head of a queue.
//!
//! One subscription, the inbox, serves any number of keys. It opens when a ticket first has to
//! queue, and closes when none of this client's has for a while: a long wait checks in through the
//! keeper, and the caller's inbox is about to be needed again. Waiters poll until a
//! message from a script has come through it, since some services lose those without a word.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::sync::Notify;

use crate::backend::redis::dial::{Dialer, TIMEOUT};
use crate::backend::redis::fault;
use crate::backend::redis::lacks::Lack;
use crate::backend::redis::primary::Primary;
use crate::backend::redis::script::lock;
use crate::runtime::Clock;

/// How often a quiet inbox checks that it is still needed, and still connected.
const HEARTBEAT: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(60);

const CLOSED: u8 = 0;
/// Each ticket that queues has the script send a message.
const TESTING: u8 = 1;
const LISTENING: u8 = 2;

pub struct Subscriber {
    primary: Arc<Primary>,
    /// A letter that `waiters.lua` explains, and a name: for claims to confirm, for claims to use,
    /// and for a test.
    addresses: [Vec<u8>; 3],
    state: AtomicU8,
    wake_up: Notify,
}

impl Subscriber {
    pub fn new(primary: Arc<Primary>) -> Self {
        // A pool gives out no connection that can subscribe, so its inbox is a list to block on.
        let kinds = match primary.context.address.dialer {
            #[cfg(feature = "deadpool")]
            Dialer::Pool(_) => ["L", "L", "?L"],
            Dialer::Direct(_) => ["C", "E", "?C"],
        };
        let name = primary.context.keys.unique("inbox");
        let addresses = kinds.map(|kind| [kind.as_bytes(), &name].concat());
        Self { primary, addresses, state: CLOSED.into(), wake_up: Notify::new() }
    }

    pub fn inbox(&self, starts_at_once: bool) -> &[u8] {
        let is_testing = self.state.load(Relaxed) == TESTING;
        &self.addresses[if is_testing { 2 } else { starts_at_once.into() }]
    }

    pub fn is_listening(&self) -> bool {
        self.state.load(Relaxed) == LISTENING
    }

    /// Notes that a ticket has queued, and tells whether a message for it would be heard.
    pub fn expect(&self) -> bool {
        self.primary.queuings.fetch_add(1, Relaxed);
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
            let is_deaf = self.listen().await.is_err_and(|end| end == End::Deaf);
            if is_deaf {
                self.primary.context.lacks.note(Lack::WakeUps, &self.primary.locator);
            }
            if self.state.swap(CLOSED, Relaxed) != CLOSED && !is_deaf {
                retry = FIRST_RETRY;
            }
            Clock::Real.sleep(retry).await;
            retry = LAST_RETRY.min(retry * 2);
        }
    }

    /// Ends when the inbox is no longer needed, or on any failure.
    async fn listen(&self) -> Result<(), End> {
        let (name, server) = (&self.addresses[0][1..], self.primary.server());
        let (mut seen, mut unheard) = (None, 0);
        let mut is_needed = || {
            // It takes four beats to be sure of a test that had a whole one to come back in.
            let was_tested = self.wake_up.notified().now_or_never().is_some();
            unheard += u32::from(was_tested && !self.is_listening());
            let queuings = self.primary.queuings.load(Relaxed);
            let is_needed =
                server == self.primary.server() && seen.replace(queuings) != Some(queuings);
            if unheard < 4 { Ok(is_needed) } else { Err(End::Deaf) }
        };
        let dialer = self.primary.locator.dialer().await.map_err(|_| End::Broken)?;
        match dialer {
            Dialer::Direct(_) => {
                let (mut commands, mut messages) = soon(dialer.subscriber()).await?.split();
                soon(commands.subscribe(name)).await?;
                self.state.store(TESTING, Relaxed);
                let hear = async {
                    while let Some(message) = messages.next().await {
                        self.deliver(message.get_payload_bytes());
                    }
                    Err(End::Broken)
                };
                let beat = async {
                    while is_needed()? {
                        Clock::Real.sleep(HEARTBEAT).await;
                        soon(commands.ping::<redis::Value>()).await?;
                    }
                    Ok(())
                };
                tokio::select! { end = hear => end, end = beat => end }
            }
            // A script would push to a list on its own shard.
            #[cfg(feature = "deadpool")]
            Dialer::Pool(_) if self.primary.context.lacks.has(Lack::Batches) => Err(End::Deaf),
            #[cfg(feature = "deadpool")]
            Dialer::Pool(_) => {
                let mut socket = soon(dialer.connect()).await?;
                let mut pop = redis::cmd("BLPOP");
                pop.arg(name).arg(HEARTBEAT.as_secs());
                self.state.store(TESTING, Relaxed);
                loop {
                    match soon(pop.query_async::<Option<(Vec<u8>, Vec<u8>)>>(&mut socket)).await? {
                        Some((_, message)) => self.deliver(&message),
                        None if is_needed()? => {}
                        None => return Ok(()),
                    }
                }
            }
        }
    }

    fn deliver(&self, message: &[u8]) {
        self.state.store(LISTENING, Relaxed);
        if let Some((notice, token, key)) = lock::wake_up(message)
            && let Some(resource) = self.primary.context.keys.resource(key)
            && let Some(listener) = self.primary.context.listener.upgrade()
        {
            listener.notify(&resource, token, notice);
        }
    }
}

/// Why an inbox that is needed has closed.
#[derive(PartialEq)]
enum End {
    Broken,
    /// The server refuses it, or loses its messages.
    Deaf,
}

async fn soon<T>(request: impl Future<Output = redis::RedisResult<T>>) -> Result<T, End> {
    let reply = Clock::Real.within(TIMEOUT, request).await.ok_or(End::Broken)?;
    reply.map_err(|error| {
        if fault::is_denial(&format!("{} {error}", error.code().unwrap_or_default())) {
            End::Deaf
        } else {
            End::Broken
        }
    })
}
