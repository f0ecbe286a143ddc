//! A map that keeps the order of insertion, and in which removing a key or finding a range of keys is no scan.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;

#[derive(Clone)]
pub(crate) struct OrderedMap<K, V> {
    /// By the time of insertion.
    entries: BTreeMap<u64, (K, V)>,
    times: BTreeMap<K, u64>,
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        OrderedMap { entries: BTreeMap::new(), times: BTreeMap::new() }
    }
}

impl<K: Ord + Clone, V> OrderedMap<K, V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// A key that is there already keeps its place.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let next = self.entries.last_key_value().map_or(0, |(time, _)| time + 1);
        let time = *self.times.entry(key.clone()).or_insert(next);
        self.entries.insert(time, (key, value)).map(|(_, old)| old)
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        Some(&self.entries[self.times.get(key)?].1)
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        Some(&mut self.entries.get_mut(self.times.get(key)?)?.1)
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        Some(self.entries.remove(&self.times.remove(key)?)?.1)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> + ExactSizeIterator {
        self.entries.values().map(|(key, value)| (key, value))
    }

    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = (&K, &mut V)> + ExactSizeIterator {
        self.entries.values_mut().map(|(key, value)| (&*key, value))
    }

    pub fn into_entries(self) -> impl Iterator<Item = (K, V)> {
        self.entries.into_values()
    }
}

impl<V> OrderedMap<String, V> {
    /// The entries whose keys start with `prefix`, in the order of insertion and without the prefix.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a V)> {
        let mut found: Vec<_> = under(&self.times, prefix).collect();
        found.sort_unstable_by_key(|&(_, time)| time);
        found.into_iter().map(|(rest, time)| (rest, &self.entries[time].1))
    }
}

/// The entries whose keys start with `prefix`, without it.
pub(crate) fn under<'a, V>(map: &'a BTreeMap<String, V>, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a V)> {
    let from_prefix = map.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    from_prefix.map_while(move |(key, value)| Some((key.strip_prefix(prefix)?, value)))
}

impl<K: Ord + Clone, V> FromIterator<(K, V)> for OrderedMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = OrderedMap::default();
        entries.into_iter().for_each(|(key, value)| drop(map.insert(key, value)));
        map
    }
}

impl<K: Ord + Clone + fmt::Debug, V: fmt::Debug> fmt::Debug for OrderedMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
