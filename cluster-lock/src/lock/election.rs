//! Leader election: a plain lock that is taken again whenever it is lost.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use super::Lock;
use crate::hold::chain;
use crate::{Client, Error, Holder, Time, config};

/// A term that fails at once, as in an outage or on a done key, must not make a busy loop.
const STAND_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// A candidate that is yet to stand, from [`Client::elect`].
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
/// # let client = cluster_lock::Client::builder().url("memory://").build()?;
/// let election = client.elect("outbox").value("10.0.0.7:80");
/// let leader = election.run(|| client.leader("outbox")).await??;
/// assert_eq!(leader.unwrap().value, "10.0.0.7:80");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a candidate stands by `run`"]
pub struct Election {
    client: Client,
    lock: Lock,
}

/// Who leads, from [`Client::leader`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// What it gave to [`Election::value`], or else nothing.
    pub value: String,
    /// Its process.
    pub holder: Holder,
}

impl Client {
    /// An election among all who name `key`. The leader holds the lock on that key.
    pub fn elect(&self, key: impl Display) -> Election {
        let lock = self.lock(key).timeout("forever").duration("forever");
        Election { client: self.clone(), lock }
    }

    /// Who leads the election on `key`, or `None` between terms.
    ///
    /// A leader that has crashed is named until its lease ends. So use the answer to find the
    /// leader, and only [`Election::run`] to be it.
    ///
    /// # Errors
    ///
    /// [`Error::Key`], [`Error::Unavailable`] or [`Error::Config`].
    pub async fn leader(&self, key: impl Display) -> Result<Option<Leader>, Error> {
        let holdings = self.inspect(key).await?.into_iter().flat_map(|status| status.holders);
        let holder = holdings.filter(|holding| !holding.finished).find_map(|it| it.holder);
        Ok(holder.map(|holder| Leader { value: holder.value.clone(), holder }))
    }
}

impl Election {
    /// What [`Client::leader`] tells others about this one, such as its address. Up to 1,024 bytes.
    pub fn value(self, value: impl Display) -> Self {
        let value = config::text("value", value.to_string().into());
        self.with(|lock| lock.set(value, |options, value| options.value = Some(value.into())))
    }

    /// The label in traces and metrics.
    pub fn name(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.with(|lock| lock.name(name))
    }

    /// How long nobody leads after a crash. The default is the client's.
    pub fn lease(self, lease: impl Time) -> Self {
        self.with(|lock| lock.lease(lease))
    }

    /// How long nobody leads after a term that is cut short. The default is the client's.
    pub fn cooldown(self, cooldown: impl Time) -> Self {
        self.with(|lock| lock.cooldown(cooldown))
    }

    /// Waits to be elected, and runs the future that `term` makes for as long as this process leads.
    ///
    /// If the lead is lost, the future is dropped, and `term` is called anew once it is regained.
    /// Each term has a higher [`fencing_token`](crate::fencing_token). When the future ends, the
    /// process steps down and the output is returned.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] only if the library's thread cannot be started. Otherwise
    /// [`Error::ShuttingDown`] as soon as a shutdown begins, or what is wrong with the key or a
    /// setting. An outage is waited out.
    pub async fn run<F: Future>(self, mut term: impl FnMut() -> F) -> Result<F::Output, Error> {
        let engine = self.client.engine();
        // A term that ends under its lease is never repeated, whatever becomes of its release. One
        // that ends after a loss has probably ended because of it.
        let mut output = None;
        let stand = async {
            loop {
                let lead = async { output = Some(term().await).filter(|_| chain::is_held()) };
                match self.lock.clone().run(lead).await {
                    _ if output.is_some() => return None,
                    Err(
                        error @ (Error::Key { .. }
                        | Error::Config { .. }
                        | Error::ShuttingDown
                        | Error::Deadlock { .. }),
                    ) => return Some(error),
                    _ => {}
                }
                // Without the keeper there is no timer to wait with.
                if let Err(cause) = engine.clock.start() {
                    return Some(Error::unavailable("the election", cause));
                }
                engine.clock.sleep(STAND_AGAIN_AFTER).await;
            }
        };
        // A term has no end of its own, so it would use up any grace.
        let error = tokio::select! {
            biased;
            error = stand => error,
            () = engine.until_closed(self.client.id()) => None,
        };
        output.ok_or(error.unwrap_or(Error::ShuttingDown))
    }

    fn with(self, change: impl FnOnce(Lock) -> Lock) -> Self {
        Self { lock: change(self.lock), ..self }
    }
}
