//! The `[..]` of templates, which cannot panic.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, Hash};

/// A collection that a template can index. Arrays, `Vec` and smart pointers get here by `Deref`.
pub trait Indexed<I: ?Sized> {
    /// What it holds.
    type Item;

    /// The item at `index`, if there is one.
    fn index_for_key(&self, index: &I) -> Option<&Self::Item>;
}

impl<T, I: Copy + TryInto<usize>> Indexed<I> for [T] {
    type Item = T;

    fn index_for_key(&self, index: &I) -> Option<&T> {
        self.get((*index).try_into().ok()?)
    }
}

impl<T, I: Copy + TryInto<usize>> Indexed<I> for VecDeque<T> {
    type Item = T;

    fn index_for_key(&self, index: &I) -> Option<&T> {
        self.get((*index).try_into().ok()?)
    }
}

impl<K: Borrow<I> + Eq + Hash, V, S: BuildHasher, I: Eq + Hash + ?Sized> Indexed<I>
    for HashMap<K, V, S>
{
    type Item = V;

    fn index_for_key(&self, index: &I) -> Option<&V> {
        self.get(index)
    }
}

impl<K: Borrow<I> + Ord, V, I: Ord + ?Sized> Indexed<I> for BTreeMap<K, V> {
    type Item = V;

    fn index_for_key(&self, index: &I) -> Option<&V> {
        self.get(index)
    }
}
