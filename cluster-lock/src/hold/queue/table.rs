//! The slots of the keys that are in use.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::RandomState;
use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};

use super::Slot;
use crate::backend::Resource;

const SHARDS: usize = 16;

#[derive(Default)]
pub(in crate::hold) struct Table {
    hasher: RandomState,
    shards: [Mutex<HashTable<Arc<Slot>>>; SHARDS],
}

impl Table {
    pub fn find(&self, resource: &Resource) -> Option<Arc<Slot>> {
        let hash = self.hasher.hash_one(resource);
        self.shard(hash).find(hash, |slot| slot.resource == *resource).cloned()
    }

    pub(super) fn find_or_insert(
        &self,
        resource: &Resource,
        new: impl FnOnce(u64) -> Arc<Slot>,
    ) -> Arc<Slot> {
        let hash = self.hasher.hash_one(resource);
        let mut shard = self.shard(hash);
        let entry = shard.entry(hash, |slot| slot.resource == *resource, |slot| slot.hash);
        entry.or_insert_with(|| new(hash)).get().clone()
    }

    /// Removes this very slot, and not a newer one for the same key.
    pub(super) fn remove(&self, slot: &Arc<Slot>) {
        let mut shard = self.shard(slot.hash);
        if let Ok(entry) = shard.find_entry(slot.hash, |other| Arc::ptr_eq(other, slot)) {
            entry.remove();
        }
        if shard.capacity() > 64.max(shard.len() * 8) {
            shard.shrink_to_fit(|slot| slot.hash);
        }
    }

    pub fn slots(&self) -> Vec<Arc<Slot>> {
        let mut slots = Vec::new();
        for shard in &self.shards {
            let shard = shard.lock();
            if !shard.is_empty() {
                slots.extend(shard.iter().cloned());
            }
        }
        slots
    }

    fn shard(&self, hash: u64) -> MutexGuard<'_, HashTable<Arc<Slot>>> {
        // The tables use the lowest and highest bits.
        self.shards[(hash >> 32) as usize % SHARDS].lock()
    }
}
