//! Building a client, in code or from the environment.

use std::env::{self, VarError};
use std::fmt;
use std::time::Duration;

use super::Time;
use crate::backend::Target;
use crate::{Client, Error};

const LONGEST_PREFIX: usize = 256;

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
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            target: Target::parse("url", "redis://127.0.0.1:6379"),
            prefix: prefix("prefix", "cluster-lock"),
            lease: Ok(Duration::from_secs(30)),
        }
    }
}

impl ClientBuilder {
    /// Starts from the `CLUSTER_LOCK_*` variables, as the global client does.
    pub fn from_env() -> Self {
        let defaults = Self::default();
        Self {
            target: setting("CLUSTER_LOCK_URL", Target::parse)
                .or_else(|| setting("REDIS_URL", Target::parse))
                .unwrap_or(defaults.target),
            // Unlike the others, an empty prefix is a setting: the bare key.
            prefix: variable("CLUSTER_LOCK_PREFIX").map_or(defaults.prefix, |text| {
                prefix("CLUSTER_LOCK_PREFIX", &text?)
            }),
            lease: setting("CLUSTER_LOCK_LEASE", |name, text| super::lease(name, text))
                .unwrap_or(defaults.lease),
        }
    }

    /// The backend. The default is `redis://127.0.0.1:6379`.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.target = Target::parse("url", &url.into());
        self
    }

    /// Uses the Redis server of an application's pool settings, in place of a URL.
    pub fn deadpool_config(mut self, config: &deadpool_redis::Config) -> Self {
        self.target = Target::from_deadpool_config(config);
        self
    }

    /// Uses the Redis server of an application's pool, in place of a URL.
    ///
    /// The pool opens the client's connections, but they do not count against its size, so an
    /// exhausted pool cannot hold up a renewal or a release.
    pub fn deadpool_pool(mut self, pool: deadpool_redis::Pool) -> Self {
        self.target = Ok(Target::from_deadpool_pool(pool));
        self
    }

    /// A lock lives at `PREFIX:KEY`. The default is `cluster-lock`.
    ///
    /// `app` and `app:` are the same, and an empty prefix means the bare key.
    pub fn prefix(mut self, text: impl Into<String>) -> Self {
        self.prefix = prefix("prefix", &text.into());
        self
    }

    /// How long a crashed holder blocks others, unless a call sets its own. The default is 30 s.
    pub fn lease(mut self, lease: impl Time) -> Self {
        self.lease = super::lease("lease", lease);
        self
    }

    /// Checks the settings. The client connects on first use.
    ///
    /// # Errors
    ///
    /// [`Error::Config`], naming the setting that is wrong.
    pub fn build(self) -> Result<Client, Error> {
        Ok(Client::open(self.target?, self.prefix?, self.lease?))
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("backend", &self.target.as_ref().map(Target::to_string))
            .field("prefix", &self.prefix)
            .field("lease", &self.lease)
            .finish()
    }
}

fn variable(name: &'static str) -> Option<Result<String, Error>> {
    match env::var(name) {
        Ok(text) => Some(Ok(text)),
        Err(VarError::NotPresent) => None,
        Err(VarError::NotUnicode(_)) => Some(Err(Error::config(name, "it is not valid UTF-8"))),
    }
}

/// Parses a variable, unless it is unset or blank.
fn setting<T>(
    name: &'static str,
    parse: impl FnOnce(&'static str, &str) -> Result<T, Error>,
) -> Option<Result<T, Error>> {
    match variable(name)? {
        Ok(text) if text.trim().is_empty() => None,
        text => Some(text.and_then(|text| parse(name, &text))),
    }
}

/// The text that stands before every key: empty, or ending in one colon.
fn prefix(setting: &'static str, text: &str) -> Result<String, Error> {
    let text = text.trim().trim_end_matches(':');
    // Redis Cluster hashes what stands between the first braces, so those must not reach into keys.
    let broken_tag = text
        .split_once('{')
        .is_some_and(|(_, rest)| rest.find('}').unwrap_or(0) == 0);
    let problem = if text.is_empty() {
        return Ok(String::new());
    } else if text.len() > LONGEST_PREFIX {
        format!("it is over {LONGEST_PREFIX} bytes long")
    } else if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        "it holds a space or a control character".to_owned()
    } else if broken_tag {
        "a `{` must open a hash tag, as in `{app}`".to_owned()
    } else {
        return Ok(format!("{text}:"));
    };
    Err(Error::config(setting, problem))
}
