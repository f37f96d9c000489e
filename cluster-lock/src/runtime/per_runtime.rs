//! A value for each runtime, which goes when its runtime does.

use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use tokio::runtime::{Handle, Id};

use super::Clock;

type Values<T> = RwLock<foldhash::HashMap<Id, T>>;

pub(crate) struct PerRuntime<T>(Arc<Values<T>>);

impl<T> Default for PerRuntime<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Send + Sync + 'static> PerRuntime<T> {
    /// The value of the current runtime, or of the keeper if there is none or a blocking call
    /// blocks it.
    pub fn current<F>(&self, start: impl FnOnce() -> (T, F)) -> T
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.of(&Clock::Tokio.runtime(), start)
    }

    /// The value of `runtime`.
    ///
    /// `start` makes a missing value and a task to run beside it. The value is forgotten when
    /// that task ends or its runtime drops it.
    pub fn of<F>(&self, runtime: &Handle, start: impl FnOnce() -> (T, F)) -> T
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let id = runtime.id();
        if let Some(value) = self.0.read().get(&id) {
            return value.clone();
        }

        let mut values = self.0.write();
        if let Some(value) = values.get(&id) {
            return value.clone();
        }
        let (value, task) = start();
        values.insert(id, value.clone());
        // A runtime that is shutting down drops the task inside `spawn`, which takes the lock.
        drop(values);

        let eviction = Eviction { values: Arc::downgrade(&self.0), id };
        runtime.spawn(async move {
            let _eviction = eviction;
            task.await;
        });
        value
    }
}

struct Eviction<T> {
    values: Weak<Values<T>>,
    id: Id,
}

impl<T> Drop for Eviction<T> {
    fn drop(&mut self) {
        if let Some(values) = self.values.upgrade() {
            let _dropped_after_the_lock = values.write().remove(&self.id);
        }
    }
}
