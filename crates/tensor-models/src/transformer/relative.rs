//! The bias that T5 and MPNet add to the scores: learnt for each head, and for each bucket of distances.

use tensor_core::{DType, Result, Tensor};
use tensor_nn::{Embedding, Init, Layer, Module};

use super::description::RelativeBuckets;
use super::table;

#[derive(Module)]
pub(super) struct RelativeBias {
    #[module(flatten)]
    table: Embedding,
    /// For each of a key's offsets from its query, from `-max_distance` to `max_distance`.
    #[module(skip)]
    buckets: Vec<i64>,
}

impl RelativeBias {
    pub fn new(description: RelativeBuckets, heads: usize, is_causal: bool, init: &mut Init) -> Result<RelativeBias> {
        let reach = description.max_distance as i64;
        let buckets = (-reach..=reach).map(|offset| bucket(offset, description, is_causal) as i64).collect();
        Ok(RelativeBias { table: table(description.rows, heads, None, init)?, buckets })
    }

    /// `[heads, offsets]`, for [`spread`].
    pub fn by_offset(&self) -> Result<Tensor> {
        let buckets = Tensor::from_slice(&self.buckets, self.buckets.len(), &self.table.weight().device())?;
        self.table.forward(&buckets)?.t()
    }
}

/// The bias `[heads, queries, keys]`, where the queries are the last of the keys.
pub(super) fn spread(by_offset: &Tensor, queries: usize, keys: usize) -> Result<Tensor> {
    let reach = by_offset.size(1)? as i64 / 2;
    let offsets = Tensor::arange(1 - keys as i64, queries, 1, DType::I64, by_offset.device())?;
    let diagonals = by_offset.index_select(1, &offsets.clamp(-reach..=reach)?.add(reach)?)?;
    // Each row is the one below it, moved left by one.
    diagonals.unfold(1, keys, 1)?.flip(1)
}

/// Half of a direction's buckets hold one distance each. The others widen geometrically.
fn bucket(offset: i64, description: RelativeBuckets, is_causal: bool) -> usize {
    let count = if is_causal { description.buckets } else { description.buckets / 2 };
    let (first, distance) = match offset {
        1.. if is_causal => (0, 0),
        1.. => (count, offset as usize),
        _ => (0, offset.unsigned_abs() as usize),
    };
    let exact = count / 2;
    if distance < exact {
        return first + distance;
    }
    // The roundings to `f32` are those that the models were trained with, and they decide a bucket's edge.
    let logarithm = f64::from(distance as f32 / exact as f32).ln() as f32;
    let fraction = logarithm / (description.max_distance as f64 / exact as f64).ln() as f32;
    first + (exact + (fraction * (count - exact) as f32) as usize).min(count - 1)
}
