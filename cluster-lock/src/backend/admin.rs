//! What an operator asks of a backend.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use wildmatch::WildMatch;

use super::{Fault, Kind, Resource};
use crate::Holder;

pub(crate) type Outcome<'a, T> = BoxFuture<'a, Result<T, Fault>>;

/// Looking at locks, and taking them away. The futures of a remote store are polled on the keeper.
pub(crate) trait Admin {
    /// The next page of held locks and permits. It may hold some that `pattern` does not match.
    /// The first page has no cursor.
    fn scan(&self, pattern: Pattern, cursor: Option<Cursor>) -> Outcome<'_, Page>;

    /// `None` if nobody holds it or waits for it.
    fn inspect(&self, resource: Resource) -> Outcome<'_, Option<LockStatus>>;

    /// Makes the next renewal of every present holder fail. It frees only what is kept for calls
    /// that have ended, and no cooldown. Answers with the holders that it found.
    fn revoke(&self, resource: Resource) -> Outcome<'_, Vec<Holding>>;

    fn diagnose(&self) -> Outcome<'_, Diagnosis>;
}

/// Matches whole keys: `*` is any text, and `?` any one character.
#[derive(Clone, Debug)]
pub(crate) struct Pattern(WildMatch);

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self(WildMatch::new(text))
    }

    pub fn matches(&self, key: &str) -> bool {
        self.0.matches(key)
    }

    /// The text that every matching key begins with.
    pub fn literal_start(&self) -> String {
        self.0.pattern_chars().iter().take_while(|c| !matches!(c, '*' | '?')).collect()
    }
}

pub(crate) struct Page {
    pub locks: Vec<LockStatus>,
    pub next: Option<Cursor>,
}

/// Where a scan goes on. Only the backend that made it can read it.
#[derive(Clone, Debug)]
pub(crate) struct Cursor(pub Arc<dyn Any + Send + Sync>);

/// Who holds a lock or the permits of a limit, and who waits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockStatus {
    /// The key, without the prefix. It is empty for a limit on a whole function.
    pub key: String,
    /// How it is held.
    pub mode: Mode,
    /// Its holders. Of a very large number, only the first thousand are given.
    pub holders: Vec<Holding>,
    /// The processes in the backend's queue, in order, and since when they have waited.
    ///
    /// A process has one place however many of its calls wait, and none while it holds the lock
    /// itself. So there are never any on `memory://`.
    pub waiters: Vec<Holder>,
}

/// How a key is held.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// By one call, or by another library.
    Plain,
    /// By readers.
    Shared,
    /// As permits of a concurrency limit.
    Permits {
        /// The name of the limit.
        name: String,
    },
}

/// One lease on a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holding {
    /// `None` if another library holds the key.
    pub holder: Option<Holder>,
    /// When it ends unless it is renewed, if the backend can tell.
    pub expires_in: Option<Duration>,
    /// The call has ended, and `at_least`, `once_per` or its cooldown keeps the key taken.
    pub finished: bool,
    /// The call has succeeded, and `once_per` marks the key done. It is then `finished` too.
    pub done: bool,
    /// Tells this lease from every other.
    pub(crate) id: Vec<u8>,
}

/// What a backend says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Named facts, such as the topology, the replicas and the eviction policy.
    pub facts: Vec<(&'static str, String)>,
    /// What would make locks fail, or weaken them.
    pub problems: Vec<Problem>,
}

/// Something wrong with a backend's set-up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// What is wrong, and what follows from it.
    pub summary: String,
    /// What to do.
    pub fix: String,
    /// Locks fail or can be lost. Otherwise they only work less well.
    pub serious: bool,
}

impl Holding {
    /// The id of a lease on Redis gains a `-` when its call ends and the key is kept.
    pub(crate) fn is_same_lease(&self, other: &Self) -> bool {
        let [a, b] = [&self.id, &other.id].map(|id| id.strip_suffix(b"-").unwrap_or(id));
        a == b
    }
}

impl LockStatus {
    pub(crate) fn new(
        resource: &Resource,
        shared: bool,
        holders: Vec<Holding>,
        waiters: Vec<Holder>,
    ) -> Self {
        let mode = match resource.kind {
            Kind::Lock if shared => Mode::Shared,
            Kind::Lock => Mode::Plain,
            _ => Mode::Permits { name: resource.scope.to_string() },
        };
        Self { key: resource.key.to_string(), mode, holders, waiters }
    }
}

impl Diagnosis {
    /// Servers that are alike are described once.
    pub(crate) fn fact(&mut self, name: &'static str, value: String) {
        let fact = (name, value);
        self.facts.extend((!self.facts.contains(&fact)).then_some(fact));
    }

    pub(crate) fn serious(&mut self, summary: impl Display, fix: impl Display) {
        self.report(true, summary, fix);
    }

    pub(crate) fn minor(&mut self, summary: impl Display, fix: impl Display) {
        self.report(false, summary, fix);
    }

    fn report(&mut self, serious: bool, summary: impl Display, fix: impl Display) {
        let problem = Problem { summary: summary.to_string(), fix: fix.to_string(), serious };
        self.problems.extend((!self.problems.contains(&problem)).then_some(problem));
    }
}
