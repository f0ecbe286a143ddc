//! The forward pass for a few queries, as in generating text: each reads the keys and then the values, once.

#![allow(unsafe_code)]

use tensor_core::Result;

use super::heads::{Heads, Mask, Outputs};
use super::soft_cap;
use crate::gemm::{Matrix, add_rows, convert, dot_rows, piece, widened};
use crate::math::exp_nonpositive;
use crate::simd::{Float, Isa, MAX_LANES, Real, Vector, dispatch};

const MAX_QUERIES: usize = 4;

/// A whole sequence, however short, goes in blocks: that is where it would go if it were padded to a longer one's length.
pub(super) fn suits<T>(heads: &Heads<'_, T>) -> bool {
    heads.queries <= MAX_QUERIES && heads.keys != heads.queries && heads.attention.dropout.is_none()
}

pub(super) fn run<T: Float>(heads: &Heads<'_, T>, output: &Outputs<'_, T>) -> Result<()> {
    let (&Heads { cpu, width, value_width, .. }, isa, scale) = (heads, heads.cpu.isa, heads.product_scale());
    let (count, per_task) = (heads.count * heads.queries, heads.per_task(1));
    cpu.threads.try_for_each(count.div_ceil(per_task), |task| {
        let mut scratch = cpu.scratch::<T::Real>(width + value_width + heads.keys + MAX_LANES)?;
        let (sums, scratch) = scratch.split_at_mut(value_width);
        let (buffer, row) = scratch.split_at_mut(width);
        for index in piece(count, per_task, task) {
            let (head, query) = (index / heads.queries, index % heads.queries);
            let keys = heads.sight(head).keys(query);
            sums.fill(Real::ZERO);
            if !keys.is_empty() {
                let (scores, vector) =
                    (&mut row[..keys.len()], widened(isa, heads.query(head).rows(query..query + 1), buffer));
                dot_rows(isa, heads.key(head).rows(keys.clone()), vector.row(0), scores);
                scores.iter_mut().for_each(|score| *score *= scale);
                heads.attention.soft_cap.into_iter().for_each(|cap| soft_cap::apply(isa, cap, scores, &mut []));
                heads.mask(head).into_iter().for_each(|mask| add_mask(mask, query, keys.start, scores));
                row[keys.len()..][..MAX_LANES].fill(Real::NEG_INFINITY);
                let total = exponentiate(isa, &mut row[..keys.len().next_multiple_of(MAX_LANES)]);
                if total != Real::ZERO {
                    add_rows(isa, heads.value(head).rows(keys.clone()), &row[..keys.len()], sums);
                    sums.iter_mut().for_each(|sum| *sum = *sum / total);
                }
            }
            // SAFETY: no other task has this query of this head.
            convert(isa, Matrix::row_major(sums, [1, value_width], 0), unsafe { output.rows(head, query..query + 1) });
        }
        Ok(())
    })
}

fn add_mask<T: Float>(mask: Mask<'_, T>, query: usize, first_key: usize, scores: &mut [T::Real]) {
    let scores = scores.iter_mut().zip(first_key..);
    match mask {
        Mask::Added(mask) => scores.for_each(|(score, key)| *score += mask.at(query, key).widen()),
        Mask::Wide(mask) => scores.for_each(|(score, key)| *score += mask.at(query, key)),
        Mask::Visible(mask) => {
            scores.filter(|&(_, key)| mask.at(query, key) == 0).for_each(|(score, _)| *score = Real::NEG_INFINITY);
        }
    }
}

/// Turns whole vectors of scores into `exp(score - largest)`, and returns their sum: 0 if all are -inf.
fn exponentiate<R: Real>(isa: Isa, scores: &mut [R]) -> R {
    #[inline(always)]
    fn kernel<V: Vector>(scores: &mut [V::Scalar]) -> V::Scalar {
        let mut largest = V::splat(Real::NEG_INFINITY);
        for scores in scores.chunks_exact(V::LANES) {
            largest = V::load(scores).greater_or(largest);
        }
        let largest = largest.reduce_max();
        let shift = if largest == Real::NEG_INFINITY { V::zero() } else { V::splat(largest) };
        let mut total = V::zero();
        for scores in scores.chunks_exact_mut(V::LANES) {
            let weight = exp_nonpositive(V::load(scores) - shift);
            weight.store(scores);
            total = total + weight;
        }
        total.reduce_sum()
    }
    dispatch!(isa, S => kernel::<R::Vector<S>>(scores))
}
