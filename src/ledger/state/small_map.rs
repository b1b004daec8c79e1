//! A map in a sorted vector. One entry costs one entry, where a tree or a hash table would cost four or more.

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};

use super::List;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SmallMap<K, V>(List<(K, V)>);

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self(List::new())
    }
}

impl<K: Ord, V> SmallMap<K, V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.search(key).ok().map(|at| &self.0[at].1)
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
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

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.search(key).ok().map(|at| self.0.remove(at).1)
    }

    /// Makes room for one more under `max`, at the cost of the entry with the least `age`. Says whether one had to go.
    pub fn make_room<T: Ord>(&mut self, max: usize, age: impl Fn(&V) -> T) -> bool {
        if self.0.len() < max {
            return false;
        }
        let oldest = (0..self.0.len()).min_by_key(|&at| age(&self.0[at].1));
        oldest.map(|at| self.0.remove(at)).is_some()
    }

    /// Takes in the entries of `other` that are new or newer, up to `max` in all.
    pub fn merge<T: Ord>(&mut self, other: Self, max: usize, age: impl Fn(&V) -> T) {
        for (key, value) in other {
            match self.get(&key) {
                Some(own) if age(own) >= age(&value) => continue,
                Some(_) => {}
                None => _ = self.make_room(max, &age),
            }
            self.insert(key, value);
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&K, &mut V) -> bool) {
        self.0.retain_mut(|(key, value)| keep(key, value));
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

    fn search<Q: Ord + ?Sized>(&self, key: &Q) -> Result<usize, usize>
    where
        K: Borrow<Q>,
    {
        self.0.binary_search_by(|(candidate, _)| candidate.borrow().cmp(key))
    }

    fn insert_at(&mut self, at: usize, key: K, value: V) {
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(1 + self.0.len() / 4);
        }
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
