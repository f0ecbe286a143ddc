//! Sorts dimensions, samples and the like. Each `sort_by_key` would add a fifth of a second to the build.

use std::cmp::Ordering;

/// A stable sort.
#[inline]
pub fn sort_indices<K: Ord>(indices: &mut [usize], key: impl Fn(usize) -> K) {
    sort(indices, &|a, b| key(a).cmp(&key(b)));
}

fn sort(indices: &mut [usize], compare: &dyn Fn(usize, usize) -> Ordering) {
    indices.sort_by(|&a, &b| compare(a, b));
}
