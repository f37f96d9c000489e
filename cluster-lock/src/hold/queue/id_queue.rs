//! A queue of numbered calls, which any of them may leave.

use std::collections::VecDeque;

/// Numbers the calls for one key in order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::hold) struct CallId(u64);

impl CallId {
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// One that leaves from the middle leaves a gap, until the gaps are the greater part.
pub(super) struct IdQueue<T> {
    /// Neither end is a gap.
    items: VecDeque<(CallId, Option<T>)>,
    gaps: usize,
}

impl<T> IdQueue<T> {
    pub fn new() -> Self {
        Self { items: VecDeque::with_capacity(1), gaps: 0 }
    }

    pub fn first(&self) -> Option<(CallId, &T)> {
        let (id, value) = self.items.front()?;
        Some((*id, value.as_ref()?))
    }

    /// `id` is higher than any before.
    pub fn push(&mut self, id: CallId, value: T) {
        self.items.push_back((id, Some(value)));
    }

    pub fn get_mut(&mut self, id: CallId) -> Option<&mut T> {
        self.item(id)?.as_mut()
    }

    pub fn remove(&mut self, id: CallId) -> Option<T> {
        let value = self.item(id)?.take()?;
        self.gaps += 1;
        while let Some((_, None)) = self.items.front() {
            self.items.pop_front();
            self.gaps -= 1;
        }
        while let Some((_, None)) = self.items.back() {
            self.items.pop_back();
            self.gaps -= 1;
        }
        if self.gaps > self.items.len() / 2 {
            self.items.retain(|(_, value)| value.is_some());
            self.gaps = 0;
        }
        if self.items.capacity() > 64.max(self.items.len() * 8) {
            self.items.shrink_to(self.items.len() * 2);
        }
        Some(value)
    }

    /// The first from `start` on.
    pub fn first_from(&self, start: CallId) -> Option<(CallId, &T)> {
        (self.index(start)..self.items.len()).find_map(|index| {
            let (id, value) = &self.items[index];
            Some((*id, value.as_ref()?))
        })
    }

    pub fn iter_from(&self, start: CallId) -> impl Iterator<Item = (CallId, &T)> {
        self.items.range(self.index(start)..).filter_map(|(id, value)| Some((*id, value.as_ref()?)))
    }

    pub fn values_mut_from(&mut self, start: CallId) -> impl Iterator<Item = &mut T> {
        self.items.range_mut(self.index(start)..).filter_map(|(_, value)| value.as_mut())
    }

    fn item(&mut self, id: CallId) -> Option<&mut Option<T>> {
        let (found, value) = self.items.get_mut(self.index(id))?;
        (*found == id).then_some(value)
    }

    /// Where `id` is, or else the next after it.
    #[inline]
    fn index(&self, id: CallId) -> usize {
        // Numbers are mostly consecutive.
        let guess =
            self.items.front().map_or(0, |(first, _)| id.0.saturating_sub(first.0) as usize);
        match self.items.get(guess) {
            Some((found, _)) if *found == id => guess,
            _ if guess == 0 => 0,
            _ => self.items.partition_point(|(other, _)| *other < id),
        }
    }
}
