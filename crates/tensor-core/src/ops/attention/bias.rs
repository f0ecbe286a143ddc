//! The gradient of a learnt mask, composed from one piece of the scores at a time.

use std::ops::Range;

use super::scoring::{Operands, Scoring, grouped_product};
use crate::error::Result;
use crate::pointwise::pointwise;
use crate::{Keep, Slice, Tensor};

/// The scores in a piece, unless the mask itself is larger: 512 KiB in `f32`, so that the few temporaries stay in cache.
const PIECE_SCORES: usize = 1 << 17;

/// Ranges of the batch, the heads and the queries, whose scores are consecutive.
type Piece = [Range<usize>; 3];

/// Pieces of whole sequences if one fits in `rows` rows of scores, else pieces of one head.
fn pieces([batch, heads, queries]: [usize; 3], rows: usize) -> impl Iterator<Item = Piece> {
    let sequences = rows / (heads * queries);
    let steps = if sequences > 0 { [sequences, heads, queries] } else { [1, 1, rows] };
    let runs = |size: usize, step: usize| (0..size).step_by(step).map(move |start| start..size.min(start + step));
    runs(batch, steps[0]).flat_map(move |batch| {
        runs(heads, steps[1]).flat_map(move |heads| {
            let batch = batch.clone();
            runs(queries, steps[2]).map(move |queries| [batch.clone(), heads.clone(), queries])
        })
    })
}

/// The slices that take `ranges` of the first dimensions, except where the tensor is broadcast.
fn slices(tensor: &Tensor, ranges: &[Range<usize>]) -> Vec<Slice> {
    let slice = |(range, &size): (&Range<usize>, &usize)| Slice::from(if size == 1 { 0..1 } else { range.clone() });
    ranges.iter().zip(tensor.dims()).map(slice).collect()
}

fn part(tensor: &Tensor, ranges: &[Range<usize>]) -> Result<Tensor> {
    tensor.slice(slices(tensor, ranges))
}

impl Scoring {
    pub fn bias_gradient(&self, Operands { query, key, value }: &Operands, grad: &Tensor) -> Result<Tensor> {
        let bias = self.mask.as_ref().expect("a mask that is tracked exists");
        let ((batch, heads, queries, _), (_, key_heads, keys, _)) = (query.dims4()?, key.dims4()?);
        let (wide, group) = (query.dtype().widened(), heads / key_heads);
        let mut sum = Tensor::zeros(bias.shape(), wide, bias.device())?;
        for piece in pieces([batch, heads, queries], PIECE_SCORES.max(bias.numel()).div_ceil(keys)) {
            let of_rows = |numbers: &Option<Tensor>| numbers.as_ref().map(|all| part(all, &piece[..1])).transpose();
            let scoring = Scoring {
                mask: Some(part(bias, &piece)?),
                band: self.band.shifted(piece[2].start as i64),
                shifts: of_rows(&self.shifts)?,
                key_lengths: of_rows(&self.key_lengths)?,
                ..*self
            };
            let shared = [piece[0].clone(), piece[1].start / group..piece[1].end.div_ceil(group)];
            let weights = scoring.weights(&part(query, &piece)?, &part(key, &shared)?)?;
            let values = scoring.without_stale(&part(value, &shared)?)?;
            let first = ((piece[0].start * heads + piece[1].start) * queries + piece[2].start) * keys;
            let slopes = scoring.dropped(grouped_product(&part(grad, &piece)?, &values.mt()?)?, first)?.evaluated()?;
            let mean = weights.mul(&slopes)?.sum(Keep(-1))?;
            let of_scores = pointwise([&weights, &slopes, &mean], wide, |[w, slope, mean]| w * (slope - mean))?;
            let dims = scoring.mask.as_ref().map_or(&[][..], Tensor::dims);
            sum.slice_mut(slices(bias, &piece))?.add_(&of_scores.summed_to(dims, wide)?)?;
        }
        Ok(sum)
    }
}
