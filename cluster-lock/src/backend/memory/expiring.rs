//! A map that gives back the memory of the entries that have ended.

use std::hash::Hash;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::task::JoinHandle;

use crate::runtime::{Clock, Moment};

/// So few entries are not worth a sweep, nor a timer that would move a test's paused clock.
pub(super) const FEW: usize = 256;

pub(super) trait Ends: Send + 'static {
    /// From then on the entry is as good as absent.
    fn ends(&self) -> Moment;
}

/// An entry that has ended can still be found until it is swept.
pub(super) struct Expiring<K, V>(Arc<Mutex<Table<K, V>>>);

struct Table<K, V> {
    entries: HashMap<K, V, RandomState>,
    sweeper: Option<JoinHandle<()>>,
}

/// The map, while it is locked.
pub(super) struct Entries<'a, K, V> {
    owner: &'a Expiring<K, V>,
    table: MutexGuard<'a, Table<K, V>>,
}

impl<K, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Table { entries: HashMap::default(), sweeper: None })))
    }
}

impl<K, V> Expiring<K, V> {
    pub fn lock(&self) -> Entries<'_, K, V> {
        Entries { owner: self, table: self.0.lock() }
    }
}

impl<K: Eq + Hash + Send + 'static, V: Ends> Entries<'_, K, V> {
    pub fn insert(&mut self, key: K, value: V, now: Moment) {
        let table = &mut *self.table;
        if table.entries.len() >= FEW {
            // Sweeping whenever the map would grow costs a constant for each call.
            if table.entries.len() == table.entries.capacity() {
                table.sweep(now);
            }
            if table.sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
                let sweeper = Table::sweep_while_many(Arc::downgrade(&self.owner.0));
                table.sweeper = Some(Clock::Tokio.runtime().spawn(sweeper));
            }
        }
        table.entries.insert(key, value);
    }
}

impl<K, V> Deref for Entries<'_, K, V> {
    type Target = HashMap<K, V, RandomState>;

    fn deref(&self) -> &Self::Target {
        &self.table.entries
    }
}

impl<K, V> DerefMut for Entries<'_, K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.table.entries
    }
}

impl<K: Eq + Hash, V: Ends> Table<K, V> {
    /// Drops the entries that have ended, and leaves room for as many again as are left.
    fn sweep(&mut self, now: Moment) {
        self.entries.retain(|_, value| value.ends() > now);
        let live = self.entries.len();
        self.entries.shrink_to(2 * live);
        self.entries.reserve(live / 2);
    }

    /// Gives the memory back after calls have stopped.
    async fn sweep_while_many(table: Weak<Mutex<Self>>) {
        let mut live = FEW;
        while live >= FEW {
            // A sweep holds up all calls, so a large table is swept less often.
            tokio::time::sleep(Duration::from_micros(1_000_000 + 4 * live as u64)).await;
            let Some(table) = table.upgrade() else { return };
            let mut table = table.lock();
            table.sweep(Clock::Tokio.now());
            live = table.entries.len();
        }
    }
}
