//! A sorted map in chunks that clones share until one of them writes.
//!
//! It wastes far less room than a B-tree, whose nodes are half empty, and a snapshot of millions
//! of entries is a copy of some thousand pointers.

use std::borrow::Borrow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const CHUNK_ENTRIES_MAX: usize = 128;
const GROWTH_ENTRIES: usize = 8;

/// No chunk is empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SortedMap<K, V> {
    chunks: Vec<Arc<Vec<(K, V)>>>,
    /// For each chunk but the first, a key that parts it from the one before. Looking into the
    /// chunks instead would miss the cache twice a step.
    fences: Vec<K>,
}

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        Self { chunks: Vec::new(), fences: Vec::new() }
    }
}

impl<K: Ord + Clone, V: Clone> SortedMap<K, V> {
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.chunks.iter().flat_map(|chunk| chunk.iter())
    }

    /// The entries whose keys are greater than `key`; all of them without one.
    pub fn after<Q: Ord + ?Sized>(
        &self,
        key: Option<&Q>,
    ) -> impl Iterator<Item = &(K, V)> + use<'_, K, V, Q>
    where
        K: Borrow<Q>,
    {
        let (chunk, place) = key.map_or((0, Err(0)), |key| self.search(key));
        let rest = self.chunks[chunk..].iter().flat_map(|chunk| chunk.iter());
        rest.skip(place.map_or_else(|gap| gap, |found| found + 1))
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let (chunk, place) = self.search(key);
        place.ok().map(|place| &self.chunks[chunk][place].1)
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let (chunk, place) = self.search(key);
        place.ok().map(|place| &mut Arc::make_mut(&mut self.chunks[chunk])[place].1)
    }

    /// Inserts or removes, and returns what was there.
    pub fn set(&mut self, key: K, value: Option<V>) -> Option<V> {
        match (self.search(&key), value) {
            ((chunk, Ok(place)), Some(value)) => {
                Some(std::mem::replace(&mut Arc::make_mut(&mut self.chunks[chunk])[place].1, value))
            }
            ((chunk, Ok(place)), None) => Some(self.remove(chunk, place)),
            ((chunk, Err(gap)), value) => {
                self.insert(chunk, gap, (key, value?));
                None
            }
        }
    }

    fn search<Q: Ord + ?Sized>(&self, key: &Q) -> (usize, Result<usize, usize>)
    where
        K: Borrow<Q>,
    {
        let chunk = self.fences.partition_point(|fence| fence.borrow() <= key);
        let search = |entries: &Arc<Vec<(K, V)>>| {
            entries.binary_search_by(|(known, _)| known.borrow().cmp(key))
        };
        (chunk, self.chunks.get(chunk).map_or(Err(0), search))
    }

    fn insert(&mut self, chunk: usize, gap: usize, entry: (K, V)) {
        // Keys that come in order leave full chunks behind.
        if self.chunks.is_empty() || gap == CHUNK_ENTRIES_MAX && chunk + 1 == self.chunks.len() {
            self.fences.extend(self.chunks.last().map(|_| entry.0.clone()));
            return self.chunks.push(Arc::new(vec![entry]));
        }
        let entries = Arc::make_mut(&mut self.chunks[chunk]);
        if entries.len() == entries.capacity() {
            entries.reserve_exact(entries.len().min(GROWTH_ENTRIES));
        }
        entries.insert(gap, entry);
        if entries.len() > CHUNK_ENTRIES_MAX {
            let upper = entries.split_off(CHUNK_ENTRIES_MAX / 2);
            *entries = tight(entries);
            self.fences.insert(chunk, upper[0].0.clone());
            self.chunks.insert(chunk + 1, Arc::new(upper));
        }
    }

    fn remove(&mut self, chunk: usize, place: usize) -> V {
        let entries = Arc::make_mut(&mut self.chunks[chunk]);
        let (_, value) = entries.remove(place);
        if entries.is_empty() {
            self.chunks.remove(chunk);
            if !self.fences.is_empty() {
                self.fences.remove(chunk.saturating_sub(1));
            }
        } else if entries.len() * 3 < entries.capacity() {
            *entries = tight(entries);
        }
        value
    }
}

/// An allocator that is asked to shrink a block by half leaves it as it is.
fn tight<T>(entries: &mut Vec<T>) -> Vec<T> {
    let mut moved = Vec::with_capacity(entries.len());
    moved.append(entries);
    moved
}

/// Where the chunks happen to be cut makes no difference.
impl<K: Ord + Clone, V: Clone + PartialEq> PartialEq for SortedMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn behaves_as_a_b_tree_and_leaves_its_clones_alone() {
        let mut rng = SmallRng::seed_from_u64(1);
        let (mut ours, mut model) = (SortedMap::default(), BTreeMap::new());
        for round in 0..20 {
            let (earlier, earlier_model) = (ours.clone(), model.clone());
            for step in 0..2000u32 {
                let key = if round % 4 == 0 { step } else { rng.random_range(0..2000) };
                let value = Some(step).filter(|_| rng.random_ratio([10, 5, 1, 0][round % 4], 10));
                let was = if let Some(value) = value {
                    model.insert(key, value)
                } else {
                    model.remove(&key)
                };
                assert_eq!(ours.set(key, value), was);
                assert_eq!(ours.get(&(key / 2)), model.get(&(key / 2)));
                assert_eq!(
                    ours.after(Some(&key)).next().map(|(key, _)| key),
                    model.range(key + 1..).next().map(|(key, _)| key)
                );
            }
            assert!(
                ours.after(None).copied().eq(model.clone())
                    && earlier.iter().copied().eq(earlier_model)
            );
        }
    }
}
