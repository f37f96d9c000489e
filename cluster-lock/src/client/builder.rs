//! Building a client, in code or from the environment.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Client;
use super::env::{cooldown, replicas, setting, switch, unquoted, variable};
use super::prefix::prefix;
use crate::backend::{Provider, Target, tls};
use crate::{Error, Time, config};

/// The settings of a [`Client`].
///
/// A wrong setting is reported by [`build`](Self::build).
///
/// ```
/// use cluster_lock::Client;
///
/// let client = Client::builder().url("redis://127.0.0.1:6379").prefix("shop").lease("10s").build()?;
/// # Ok::<(), cluster_lock::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    target: Result<Target, Error>,
    prefix: Result<String, Error>,
    lease: Result<Duration, Error>,
    cooldown: Result<Duration, Error>,
    /// `None` is `auto`.
    replicas: Result<Option<u32>, Error>,
    restart_pause: Result<bool, Error>,
    tls: tls::Settings,
    provider: Option<Arc<Provider>>,
    #[cfg(feature = "sentinel")]
    sentinel_credentials: Option<(String, String)>,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            target: Target::parse("url", "redis://127.0.0.1:6379"),
            prefix: prefix("prefix", "cluster-lock"),
            lease: Ok(Duration::from_secs(30)),
            cooldown: Ok(Duration::from_secs(1)),
            replicas: Ok(None),
            restart_pause: Ok(true),
            tls: tls::Settings::default(),
            provider: None,
            #[cfg(feature = "sentinel")]
            sentinel_credentials: None,
        }
    }
}

impl ClientBuilder {
    /// Starts from the `CLUSTER_LOCK_*` variables, as the global client does. Without
    /// `CLUSTER_LOCK_URL` it reads `REDIS_URL`.
    pub fn from_env() -> Self {
        const PREFIX: &str = "CLUSTER_LOCK_PREFIX";
        let defaults = Self::default();
        Self {
            target: setting("CLUSTER_LOCK_URL", Target::parse)
                .or_else(|| setting("REDIS_URL", Target::parse))
                .unwrap_or(defaults.target),
            // Unlike the others, an empty prefix is a setting: the bare key.
            prefix: variable(PREFIX)
                .map_or(defaults.prefix, |text| prefix(PREFIX, unquoted(PREFIX, &text?)?)),
            lease: setting("CLUSTER_LOCK_LEASE", |name, text| config::lease(name, text))
                .unwrap_or(defaults.lease),
            cooldown: setting("CLUSTER_LOCK_COOLDOWN", cooldown).unwrap_or(defaults.cooldown),
            replicas: setting("CLUSTER_LOCK_REPLICAS", replicas).unwrap_or(defaults.replicas),
            restart_pause: setting("CLUSTER_LOCK_RESTART_PAUSE", switch)
                .unwrap_or(defaults.restart_pause),
            tls: defaults.tls,
            provider: defaults.provider,
            #[cfg(feature = "sentinel")]
            sentinel_credentials: defaults.sentinel_credentials,
        }
    }

    /// The backend: Redis, PostgreSQL, ZooKeeper or `memory://`. The default is
    /// `redis://127.0.0.1:6379`.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.target = unquoted("url", &url.into()).and_then(|url| Target::parse("url", url));
        self
    }

    /// Uses the Redis server of an application's pool settings, in place of a URL.
    #[cfg(feature = "deadpool")]
    pub fn deadpool_config(mut self, config: &deadpool_redis::Config) -> Self {
        self.target = Target::from_deadpool_config(config);
        self
    }

    /// Uses the Redis server of an application's pool, in place of a URL.
    ///
    /// The pool opens the client's connections, but they do not count against its size, so an
    /// exhausted pool cannot hold up a renewal or a release.
    #[cfg(feature = "deadpool")]
    pub fn deadpool_pool(mut self, pool: deadpool_redis::Pool) -> Self {
        self.target = Ok(Target::from_deadpool_pool(pool));
        self
    }

    /// Keeps applications on one server apart. The default is `cluster-lock`.
    ///
    /// On Redis a lock lives at `PREFIX:KEY`.
    /// `app` and `app:` are the same, and an empty prefix means the bare key.
    pub fn prefix(mut self, text: impl Into<String>) -> Self {
        self.prefix = prefix("prefix", &text.into());
        self
    }

    /// How long a crashed holder blocks others, unless a call sets its own. The default is 30 s.
    pub fn lease(mut self, lease: impl Time) -> Self {
        self.lease = config::lease("lease", lease);
        self
    }

    /// The [`cooldown`](crate::Lock::cooldown) of a plain lock, unless a call sets its own. The
    /// default is 1 s. Shared locks and permits have none unless the call sets one.
    pub fn cooldown(mut self, cooldown: impl Time) -> Self {
        self.cooldown = config::cooldown("cooldown", cooldown);
        self
    }

    /// How many Redis replicas must have a lock before its body starts.
    ///
    /// By default that is one while the primary has any. A number is always enforced: with too few
    /// replicas, calls fail with [`Error::Unavailable`].
    ///
    /// Other backends ignore it. On PostgreSQL, `synchronous_standby_names` decides.
    pub fn replicas(mut self, count: u32) -> Self {
        self.replicas = Ok(Some(count));
        self
    }

    /// Whether a server that may have forgotten its locks starts no body for 2.5 s.
    ///
    /// A new server cannot be told from an emptied one, so the first lock under a prefix waits too.
    /// Turn it off only for throwaway test servers: without it, two bodies can run at once after a
    /// restart, a failover or a flush.
    pub fn restart_pause(mut self, on: bool) -> Self {
        self.restart_pause = Ok(on);
        self
    }

    /// Trusts the certificate authorities in `pem`, in place of the system's.
    #[cfg(any(feature = "tls", feature = "native-tls"))]
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls.ca = Some(pem.into());
        self
    }

    /// Presents this certificate chain to servers that ask for one. Both arguments are PEM.
    ///
    /// With the `native-tls` feature the key must be PKCS #8, which says `BEGIN PRIVATE KEY`.
    #[cfg(any(feature = "tls", feature = "native-tls"))]
    pub fn tls_client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.tls.identity = Some((chain.into(), key.into()));
        self
    }

    /// The name that every server's certificate must be for, in place of the host that is dialled.
    ///
    /// Some clusters, such as Azure's, announce addresses that their certificate does not name.
    ///
    /// ```
    /// let client = cluster_lock::Client::builder()
    ///     .url("rediss://10.0.0.4:6380")
    ///     .tls_server_name("shop.redis.example.com")
    ///     .build()?;
    /// # Ok::<(), cluster_lock::Error>(())
    /// ```
    #[cfg(any(feature = "tls", feature = "native-tls"))]
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.tls.server_name = Some(name.into());
        self
    }

    /// Logs in to Redis or PostgreSQL with the user name and password that `provide` returns, in
    /// place of the URL's. It is for credentials that rotate, such as IAM and Entra tokens.
    ///
    /// An empty user is the default one on Redis, and the URL's on PostgreSQL. An answer serves new
    /// connections for a minute, or until a server refuses it. Each call runs on a thread and a
    /// tokio runtime of its own, so it may block, and tasks that it spawns end with it.
    ///
    /// An error of `provide` is an outage. [`Error::Unavailable`] shows its text, so keep secrets
    /// out of that.
    ///
    /// ```
    /// let client = cluster_lock::Client::builder()
    ///     .url("redis://127.0.0.1:6379")
    ///     .credentials_provider(async || {
    ///         let token = std::fs::read_to_string("/run/secrets/redis-token")?;
    ///         Ok::<_, std::io::Error>(("locks".to_owned(), token.trim().to_owned()))
    ///     })
    ///     .build()?;
    /// # Ok::<(), cluster_lock::Error>(())
    /// ```
    pub fn credentials_provider<E: fmt::Display>(
        mut self,
        provide: impl AsyncFn() -> Result<(String, String), E> + Send + Sync + 'static,
    ) -> Self {
        self.provider = Some(Provider::new(provide).into());
        self
    }

    /// How to log in to the Sentinels. The URL's credentials are for the data servers alone.
    ///
    /// An empty `user` is the default one, which `requirepass` protects.
    #[cfg(feature = "sentinel")]
    pub fn sentinel_credentials(
        mut self,
        user: impl Into<String>,
        password: impl Into<String>,
    ) -> Self {
        self.sentinel_credentials = Some((user.into(), password.into()));
        self
    }

    /// Checks the settings. The client connects on first use.
    ///
    /// # Errors
    ///
    /// [`Error::Config`], naming the setting that is wrong.
    pub fn build(self) -> Result<Client, Error> {
        self.build_silently().inspect(Client::warn_of_ignored)
    }

    pub(super) fn build_silently(self) -> Result<Client, Error> {
        let mut target = self.target?;
        target.set_failover(self.replicas?, self.restart_pause?);
        target.set_tls(&self.tls)?;
        if let Some(provider) = self.provider {
            target.set_provider(provider)?;
        }
        #[cfg(feature = "sentinel")]
        if let Some((user, password)) = self.sentinel_credentials {
            let mut login = redis::RedisConnectionInfo::default();
            if !user.is_empty() {
                login = login.set_username(user);
            }
            if !password.is_empty() {
                login = login.set_password(password);
            }
            target.set_sentinel_login(login)?;
        }
        Ok(Client::open(target, self.prefix?, self.lease?, self.cooldown?))
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("backend", &self.target.as_ref().map(Target::to_string))
            .field("prefix", &self.prefix)
            .field("lease", &self.lease)
            .field("cooldown", &self.cooldown)
            .field("replicas", &self.replicas)
            .field("restart_pause", &self.restart_pause)
            .finish_non_exhaustive()
    }
}
