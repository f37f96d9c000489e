//! A value for each of some calls, in the order in which they began.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

/// Numbers calls in the order in which they began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::hold) struct CallId(u64);

impl CallId {
    pub fn new() -> Self {
        static BEGUN: AtomicU64 = AtomicU64::new(1);
        Self(BEGUN.fetch_add(1, Ordering::Relaxed))
    }
}

/// The first is kept apart: it is the one that is looked at most, and mostly the only one.
pub(super) struct Roll<T> {
    first: Option<(CallId, T)>,
    /// Boxed, or the map would take over a kilobyte for a single value.
    rest: BTreeMap<CallId, Box<T>>,
}

impl<T> Roll<T> {
    pub fn new() -> Self {
        Self { first: None, rest: BTreeMap::new() }
    }

    pub fn first(&self) -> Option<(CallId, &T)> {
        self.first.as_ref().map(|(id, value)| (*id, value))
    }

    pub fn get_mut(&mut self, id: CallId) -> Option<&mut T> {
        match &mut self.first {
            Some((first, value)) if *first == id => Some(value),
            _ => self.rest.get_mut(&id).map(Box::as_mut),
        }
    }

    /// `id` must not be on the roll.
    pub fn insert(&mut self, id: CallId, value: T) {
        let (id, value) = match &mut self.first {
            None => return self.first = Some((id, value)),
            Some(first) if id < first.0 => std::mem::replace(first, (id, value)),
            Some(_) => (id, value),
        };
        self.rest.insert(id, Box::new(value));
    }

    pub fn remove(&mut self, id: CallId) -> Option<T> {
        match self.first.take_if(|(first, _)| *first == id) {
            Some((_, value)) => {
                self.first = self.rest.pop_first().map(|(id, value)| (id, *value));
                Some(value)
            }
            None => self.rest.remove(&id).map(|value| *value),
        }
    }

    /// The first from `start` on that is `wanted`.
    pub fn find(&self, start: CallId, wanted: impl Fn(&T) -> bool) -> Option<(CallId, &T)> {
        match self.first()? {
            (id, value) if id >= start && wanted(value) => Some((id, value)),
            _ => self.iter_from(start).find(|(_, value)| wanted(value)),
        }
    }

    pub fn iter_from(&self, start: CallId) -> impl Iterator<Item = (CallId, &T)> {
        let rest = self.rest.range(start..).map(|(id, value)| (*id, &**value));
        self.first().filter(|(id, _)| *id >= start).into_iter().chain(rest)
    }

    pub fn iter_mut_from(&mut self, start: CallId) -> impl Iterator<Item = (CallId, &mut T)> {
        let first = self.first.as_mut().map(|(id, value)| (*id, value));
        let rest = self.rest.range_mut(start..).map(|(id, value)| (*id, &mut **value));
        first.filter(|(id, _)| *id >= start).into_iter().chain(rest)
    }
}
