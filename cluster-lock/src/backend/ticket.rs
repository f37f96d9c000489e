//! What is asked of a backend, and by whom.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::quality::FixedState;
use once_cell::sync::Lazy;

use crate::key::Key;
use crate::runtime::{Clock, Moment};

/// The `name` option of a call.
pub(crate) type Name = Cow<'static, str>;

/// The thing that callers compete for.
#[derive(Clone, Debug, Eq)]
pub(crate) struct Resource {
    pub kind: Kind,
    /// The name of a limit. Empty for a lock, which goes by its key alone.
    pub scope: Name,
    pub key: Key,
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
            && same_text(&self.key, &other.key)
            && same_text(&self.scope, &other.scope)
    }
}

impl Hash for Resource {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.scope.as_bytes());
        state.write(self.key.as_bytes());
    }
}

/// Empty strings have no real address, which makes `memcmp` very slow on some processors.
pub(crate) fn same_text(a: &str, b: &str) -> bool {
    a.len() == b.len() && (a.is_empty() || a.as_ptr() == b.as_ptr() || a == b)
}

/// Resources of different kinds never meet, whatever their keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Lock,
    Permits,
    Rate,
}

/// Who may hold a resource at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    Plain,
    Shared,
    Permit { max: u32 },
}

/// Calls with equal terms can use each other's tickets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub rule: Rule,
    pub lease: Duration,
    pub at_least: Duration,
}

impl Terms {
    /// How long a renewal may go unanswered before it is sent again and its connection is doubted.
    ///
    /// Renewals are a quarter of a lease apart, so an outage of half a lease leaves another quarter:
    /// a twelfth to reconnect, a twelfth to renew, and a twelfth to spare.
    pub fn retry_every(&self) -> Duration {
        (self.lease / 12).min(Duration::from_secs(1))
    }
}

/// One attempt on a resource, from the first request to the release.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub resource: Resource,
    pub token: Token,
    pub terms: Terms,
    /// The name of the call that it was made for.
    pub name: Name,
}

/// Unique to a ticket, among all processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Token([u64; 2]);

static SEED: Lazy<[AtomicU64; 2]> = Lazy::new(|| [(); 2].map(|()| random().into()));

fn random() -> u64 {
    getrandom::u64().expect("the system has no randomness")
}

impl Token {
    /// Clones of one virtual machine share the seed until they connect, so the time goes in too.
    pub fn new() -> Self {
        let now = Clock::Real.now().since(Moment::LONG_AGO).as_nanos() as u64;
        Self([SEED[0].load(Ordering::Relaxed) ^ now, SEED[1].fetch_add(1, Ordering::Relaxed)])
    }

    /// Takes fresh randomness. Backends call it for each new connection.
    pub fn reseed() {
        SEED[0].store(random(), Ordering::Relaxed);
    }

    /// The same token for the same name.
    pub fn named(name: &str) -> Self {
        Self([0, 1].map(|seed| FixedState::with_seed(seed).hash_one(name)))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0[0]) << 64 | u128::from(self.0[1])).to_be_bytes()
    }

    pub fn to_hex(self) -> [u8; 32] {
        let mut digits = [0; 32];
        for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(self.to_bytes()) {
            *pair = [byte >> 4, byte & 15];
        }
        digits.map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 })
    }

    pub fn from_hex(digits: &[u8]) -> Option<Self> {
        let value = u128::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()?;
        Some(Self([(value >> 64) as u64, value as u64]))
    }
}
