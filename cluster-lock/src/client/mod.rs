//! The client, and the global one that the attributes use.

mod builder;
mod env;
mod prefix;

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use once_cell::sync::OnceCell;

pub use builder::ClientBuilder;
#[cfg(any(feature = "tower", feature = "actix"))]
pub(crate) use env::setting;

use crate::backend::Target;
use crate::hold::{Engine, Engines};
use crate::runtime::is_forked;
use crate::{Error, Time, config, telemetry};

static GLOBAL: OnceCell<Client> = OnceCell::new();

/// Makes `client` the global client, in place of one built from the environment.
///
/// ```
/// cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
/// # Ok::<(), cluster_lock::Error>(())
/// ```
///
/// # Errors
///
/// [`Error::Config`] if the global client has already been set or used.
pub fn init(client: Client) -> Result<(), Error> {
    GLOBAL.try_insert(client).map(Client::warn_if_local).map_err(|_| {
        Error::config(
            "init",
            "the global client is already in use; call `init` once, before any guarded call",
        )
    })
}

/// Shuts the global client down, giving its bodies `grace` to finish. See [`Client::shutdown`].
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
/// # cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
/// cluster_lock::shutdown("10s").await;
///
/// let late = cluster_lock::Client::global()?.lock("report").run(async {}).await;
/// assert!(matches!(late, Err(cluster_lock::Error::ShuttingDown)));
/// # Ok(()) }
/// ```
pub async fn shutdown(grace: impl Time) {
    // A client that cannot be built has admitted nothing, and never will.
    if let Ok(client) = Client::global() {
        client.shutdown(grace).await;
    }
}

/// A connection to a backend, from which locks and limits are made.
///
/// It is cheap to clone, connects on first use, and works from any number of runtimes.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
/// let client = cluster_lock::Client::builder().url("memory://").prefix("shop").build()?;
/// let stock = client.lock("shop:7").timeout(5).run(async { 42 }).await?;
/// assert_eq!(stock, 42);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    id: u64,
    engines: Engines,
    backend: String,
    /// The parts of its URL that have no effect.
    ignored: Vec<String>,
    /// Its locks exclude no other process.
    is_local: bool,
    prefix: String,
    lease: Duration,
    cooldown: Duration,
}

impl Client {
    /// Default settings, without regard to the environment. See also [`ClientBuilder::from_env`].
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// The client that the attributes use: the one given to [`init`], or else one built from the
    /// environment at the first call.
    ///
    /// # Errors
    ///
    /// [`Error::Config`], naming the variable that is wrong.
    pub fn global() -> Result<&'static Self, Error> {
        GLOBAL.get().map_or_else(Self::global_from_env, Ok)
    }

    #[cold]
    fn global_from_env() -> Result<&'static Self, Error> {
        let mut built = false;
        let client = GLOBAL.get_or_try_init(|| {
            built = true;
            ClientBuilder::from_env().build_silently()
        })?;
        // A subscriber may make guarded calls itself, so it is told only once the client is there.
        if built {
            client.warn_of_ignored();
            client.warn_if_local();
        }
        Ok(client)
    }

    fn warn_of_ignored(&self) {
        self.0.ignored.iter().for_each(|part| telemetry::url_part_ignored(&self.0.backend, part));
    }

    /// A setting that was meant for tests must not go unnoticed in a deployed program.
    fn warn_if_local(&self) {
        // Cargo runs tests and benchmarks from a folder of this name, and nothing else.
        let in_deps = |program: PathBuf| program.parent().is_some_and(|it| it.ends_with("deps"));
        if self.0.is_local && !std::env::current_exe().is_ok_and(in_deps) {
            telemetry::global_in_memory();
        }
    }

    /// Refuses waiters and new calls, gives bodies `grace` to finish, and stops the rest.
    ///
    /// It is final, and applies to every clone of this client. It returns as soon as all keys are
    /// given up, or else within `grace` and one more second. What is left then goes on in the
    /// background, such as the end of a cooldown on ZooKeeper.
    ///
    /// | who | gets |
    /// | --- | --- |
    /// | a waiter or a new call | [`Error::ShuttingDown`], unless it is nested in a hold of its keys |
    /// | a body that outlasts the grace | [`Error::Lost`]; its key is free after the cooldown |
    /// | a guard, a blocking body or one with `on_lost = "finish"`, if it outlasts the grace | is told of the loss, and keeps its key until it lets go |
    /// | a body that calls this | nothing: it is neither waited for nor stopped |
    ///
    /// An invalid `grace` is logged as an error, and counts as zero.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the shutdown goes on though this future is dropped.
    pub async fn shutdown(&self, grace: impl Time) {
        let grace = config::span("grace", grace).inspect_err(telemetry::bad_grace);
        if !is_forked() {
            self.engine().into_owned().shut_down(self.id(), grace.unwrap_or_default()).await;
        }
    }

    /// Waits until the backend has the releases that nobody waits for: those of dropped calls and
    /// guards, and those [in the background](crate::Release::Background).
    ///
    /// A key may still be in its cooldown then. If the backend is out of reach, this returns when
    /// the leases have run out; [`shutdown`](Self::shutdown) has a tighter bound.
    pub async fn flush(&self) {
        // A forked child has no keeper, so the releases that it has inherited never end.
        if !is_forked() {
            self.engine().flush().await;
        }
    }

    fn open(target: Target, prefix: String, lease: Duration, cooldown: Duration) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Inner {
            id: OPENED.fetch_add(1, Ordering::Relaxed),
            engines: Engines::open(&target, &prefix, lease),
            backend: target.to_string(),
            ignored: target.ignored().to_vec(),
            is_local: matches!(target, Target::Memory { .. }),
            prefix,
            lease,
            cooldown,
        }))
    }

    pub(crate) fn engine(&self) -> Cow<'_, Arc<Engine>> {
        self.engines().current()
    }

    #[inline]
    pub(crate) fn engines(&self) -> &Engines {
        &self.0.engines
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// The backend, without credentials, and the prefix.
    pub(crate) fn address(&self) -> (&str, &str) {
        (&self.0.backend, &self.0.prefix)
    }

    #[inline]
    pub(crate) fn default_lease(&self) -> Duration {
        self.0.lease
    }

    #[inline]
    pub(crate) fn default_cooldown(&self) -> Duration {
        self.0.cooldown
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("backend", &self.0.backend)
            .field("prefix", &self.0.prefix)
            .field("lease", &self.0.lease)
            .field("cooldown", &self.0.cooldown)
            .finish()
    }
}
