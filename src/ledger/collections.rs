//! Containers for state of which there is a set for every partition.

use std::borrow::Borrow;
use std::ops::Range;

use crate::event::{ConnectionId, Name, TopicRef};

/// Iterates in an order that does not depend on the hasher's seed, so that a run can be replayed.
pub type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;

/// Takes one word while it is empty, where a `Vec` takes three. Most of a partition's lists are empty.
pub type List<T> = thin_vec::ThinVec<T>;

/// Appends to a list that forgets its oldest entry at `max`.
pub fn push_bounded<T>(list: &mut List<T>, item: T, max: usize) {
    if list.len() >= max {
        list.remove(0);
    }
    // Most of these lists hold one entry.
    list.reserve_exact(1);
    list.push(item);
}

/// A list that grows by a quarter, where a plain one makes room for four at its first entry.
#[derive(Clone, Debug)]
pub struct TightList<T>(List<T>);

impl<T> Default for TightList<T> {
    fn default() -> Self {
        Self(List::new())
    }
}

impl<T> TightList<T> {
    pub fn push(&mut self, item: T) {
        make_room(&mut self.0);
        self.0.push(item);
    }

    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.0.retain(keep);
    }
}

fn make_room<T>(list: &mut List<T>) {
    if list.len() == list.capacity() {
        list.reserve_exact(1 + list.len() / 4);
    }
}

/// The parts of `range` that lie in none of `others`, ascending.
pub fn outside(range: Range<u64>, others: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut parts: Vec<_> = Some(range).into_iter().filter(|range| !range.is_empty()).collect();
    for other in others.filter(|other| !other.is_empty()) {
        let split = |part: Range<u64>| [part.start..part.end.min(other.start), part.start.max(other.end)..part.end];
        parts = parts.into_iter().flat_map(split).filter(|part| !part.is_empty()).collect();
    }
    parts
}

pub trait Key: Ord {
    /// Where to look first, since each step of a binary search is likely to miss the cache.
    fn likely_index(&self) -> Option<usize> {
        None
    }
}

/// Partitions are numbered from 0.
impl Key for u32 {
    fn likely_index(&self) -> Option<usize> {
        Some(*self as usize)
    }
}

impl Key for ConnectionId {}
impl Key for Name {}
impl Key for str {}
impl Key for TopicRef {}

/// A map in a sorted vector. One entry costs one entry, where a tree or a hash table would cost four or more.
#[derive(Clone, Debug)]
pub struct SmallMap<K, V>(List<(K, V)>);

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self(List::new())
    }
}

impl<K: Key, V> SmallMap<K, V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get<Q: Key + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.search(key).ok().map(|at| &self.0[at].1)
    }

    pub fn get_mut<Q: Key + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.search(key).ok().map(|at| &mut self.0[at].1)
    }

    pub fn get_or_insert_with(&mut self, key: K, value: impl FnOnce() -> V) -> &mut V {
        let at = self.search(&key).unwrap_or_else(|at| {
            self.insert_at(at, key, value());
            at
        });
        &mut self.0[at].1
    }

    pub fn insert(&mut self, key: K, value: V) {
        match self.search(&key) {
            Ok(at) => self.0[at].1 = value,
            Err(at) => self.insert_at(at, key, value),
        }
    }

    /// Inserts in the order of the keys, since a descending one would move every entry each time. Of equals, the last holds.
    pub fn insert_all(&mut self, entries: impl Iterator<Item = (K, V)> + Clone) {
        if entries.clone().is_sorted_by_key(|(key, _)| key) {
            return entries.for_each(|(key, value)| self.insert(key, value));
        }
        let mut sorted: Vec<(K, V)> = entries.collect();
        sorted.sort_by(|one, next| one.0.cmp(&next.0));
        sorted.into_iter().for_each(|(key, value)| self.insert(key, value));
    }

    pub fn remove<Q: Key + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.search(key).ok().map(|at| self.0.remove(at).1)
    }

    pub fn entries(&self) -> &[(K, V)] {
        &self.0
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.0.iter_mut().map(|(key, value)| (&*key, value))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    pub fn at_mut(&mut self, at: usize) -> Option<(&K, &mut V)> {
        self.0.get_mut(at).map(|(key, value)| (&*key, value))
    }

    pub fn search<Q: Key + ?Sized>(&self, key: &Q) -> Result<usize, usize>
    where
        K: Borrow<Q>,
    {
        match key.likely_index() {
            Some(at) if self.0.get(at).is_some_and(|(candidate, _)| candidate.borrow() == key) => Ok(at),
            _ => self.0.binary_search_by(|(candidate, _)| candidate.borrow().cmp(key)),
        }
    }

    fn insert_at(&mut self, at: usize, key: K, value: V) {
        make_room(&mut self.0);
        self.0.insert(at, (key, value));
    }
}

impl<K, V> IntoIterator for SmallMap<K, V> {
    type Item = (K, V);
    type IntoIter = thin_vec::IntoIter<(K, V)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
