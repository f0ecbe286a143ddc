//! The forward pass for a few queries, as in generating text: the query heads that share a key head
//! read its keys and then its values, once.
//!
//! A long row of keys is cut into spans, so that all threads have work. Each span has a softmax of its own, and their
//! sums are weighed together at the end.

#![allow(unsafe_code)]

use tensor_core::Result;

use super::heads::{Heads, Mask, Outputs};
use super::soft_cap;
use crate::gemm::{Arranged, Matrix, TASK_WORK, add_rows_for_each, convert, dots, piece};
use crate::math::exp_nonpositive;
use crate::simd::{Float, Isa, MAX_LANES, Real, Vector, dispatch};

const MAX_QUERIES: usize = 4;
/// Fewer keys than this arrive from memory before a task is under way.
const SHORTEST_SPAN: usize = 96;
/// With the key heads, enough tasks for any number of threads.
const MAX_SPANS: usize = 16;
/// What follows a query head's sums over a span: its largest score, and the sum of its weights.
const STATISTICS: usize = 2;

/// A whole sequence, however short, goes in blocks: that is where it would go if it were padded to a longer one's length.
pub(super) fn suits<T>(heads: &Heads<'_, T>) -> bool {
    heads.queries <= MAX_QUERIES && heads.keys != heads.queries && heads.attention.dropout.is_none()
}

pub(super) fn run<T: Float>(heads: &Heads<'_, T>, output: &Outputs<'_, T>) -> Result<()> {
    let &Heads { cpu, group, queries, value_width, .. } = heads;
    let (units, spans) = (heads.count / group * queries, span_count(heads.keys));
    let (length, per_task) = (group * (value_width + STATISTICS), heads.per_task(group));
    let mut partials = cpu.scratch::<T::Real>(units * spans * length)?;
    cpu.threads.try_for_each_chunk(&mut partials, per_task * length, |task, partials| {
        let longest = SHORTEST_SPAN.max(heads.keys.div_ceil(MAX_SPANS));
        let room = Arranged::<T::Real>::length([group, heads.width]) + (group + 1) * longest + MAX_LANES;
        let mut scratch = cpu.scratch::<T::Real>(room)?;
        for (index, partial) in (task * per_task..).zip(partials.chunks_exact_mut(length)) {
            attend_span(heads, place(heads, index / spans), index % spans, &mut scratch, partial);
        }
        Ok(())
    })?;
    let per_task = (TASK_WORK / MAX_LANES).div_ceil(spans * length);
    cpu.threads.for_each_chunk(&mut partials, per_task * spans * length, |task, partials| {
        for (unit, partials) in (task * per_task..).zip(partials.chunks_exact_mut(spans * length)) {
            let (first_head, query) = place(heads, unit);
            for member in 0..group {
                let sums = Matrix::row_major(combine(partials, length, member, value_width), [1, value_width], 0);
                // SAFETY: no other task has this query of this head.
                convert(cpu.isa, sums, unsafe { output.rows(first_head + member, query..query + 1) });
            }
        }
    });
    Ok(())
}

fn span_count(keys: usize) -> usize {
    keys.div_ceil(SHORTEST_SPAN).clamp(1, MAX_SPANS)
}

/// The first head of a unit's group, and its query.
fn place<T>(heads: &Heads<'_, T>, unit: usize) -> (usize, usize) {
    (unit / heads.queries * heads.group, unit % heads.queries)
}

/// Fills `partial` with the sums of each of the group's heads, and then the statistics of each. The spans follow from
/// the row's own keys, so that its result does not depend on the others in its batch.
fn attend_span<T: Float>(
    heads: &Heads<'_, T>,
    (first_head, query): (usize, usize),
    span: usize,
    scratch: &mut [T::Real],
    partial: &mut [T::Real],
) {
    let (&Heads { group, width, .. }, isa, scale) = (heads, heads.cpu.isa, heads.product_scale());
    let seen = heads.sight(first_head).keys(query);
    let own = piece(seen.len(), seen.len().div_ceil(span_count(seen.len())), span);
    partial.fill(Real::ZERO);
    if own.is_empty() {
        return;
    }
    let (keys, count) = (seen.start + own.start..seen.start + own.end, own.len());
    let (arranged, scratch) = scratch.split_at_mut(Arranged::<T::Real>::length([group, width]));
    let (scores, row) = scratch.split_at_mut(group * count);
    Arranged::write::<T, T>(isa, heads.queries_of_group(first_head, query), arranged);
    dots(isa, Arranged::read(arranged, 0..group, width), heads.key(first_head).rows(keys.clone()), scores);

    let (sums, statistics) = partial.split_at_mut(group * heads.value_width);
    let row = &mut row[..count.next_multiple_of(MAX_LANES)];
    for ((head, scores), statistics) in
        (first_head..).zip(scores.chunks_exact_mut(count)).zip(statistics.as_chunks_mut().0)
    {
        let (own, padding) = row.split_at_mut(count);
        own.iter_mut().zip(&*scores).for_each(|(own, &score)| *own = score * scale);
        heads.attention.soft_cap.into_iter().for_each(|cap| soft_cap::apply(isa, cap, own, &mut []));
        heads.mask(head).into_iter().for_each(|mask| add_mask(mask, query, keys.start, own));
        padding.fill(Real::NEG_INFINITY);
        *statistics = exponentiate(isa, row);
        scores.copy_from_slice(&row[..count]);
    }
    add_rows_for_each(isa, heads.value(first_head).rows(keys), scores, sums);
}

/// One head's result, from the partial results of its spans, each of `length`. It takes the place of the first's sums.
fn combine<R: Real>(partials: &mut [R], length: usize, member: usize, width: usize) -> &[R] {
    let at = length / (width + STATISTICS) * width + member * STATISTICS;
    let seeing = || partials.chunks_exact(length).filter(|partial| partial[at + 1] != R::ZERO);
    let largest = seeing().fold(R::NEG_INFINITY, |most, partial| if partial[at] > most { partial[at] } else { most });
    let (mut weights, mut total) = ([R::ZERO; MAX_SPANS], R::ZERO);
    for (weight, partial) in weights.iter_mut().zip(partials.chunks_exact(length)) {
        if partial[at + 1] != R::ZERO {
            *weight = R::from_f64((partial[at] - largest).to_f64().exp());
            total += *weight * partial[at + 1];
        }
    }
    let (first, others) = partials.split_at_mut(length);
    let sums = &mut first[member * width..][..width];
    sums.iter_mut().for_each(|sum| *sum *= weights[0]);
    for (partial, &weight) in others.chunks_exact(length).zip(&weights[1..]) {
        sums.iter_mut().zip(&partial[member * width..]).for_each(|(sum, &term)| *sum += weight * term);
    }
    sums.iter_mut().for_each(|sum| *sum = if total == R::ZERO { R::ZERO } else { *sum / total });
    sums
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

/// Turns whole vectors of scores into `exp(score - largest)`, and returns the largest and their sum, which is 0 if
/// all are -inf.
fn exponentiate<R: Real>(isa: Isa, scores: &mut [R]) -> [R; STATISTICS] {
    #[inline(always)]
    fn kernel<V: Vector>(scores: &mut [V::Scalar]) -> [V::Scalar; STATISTICS] {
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
        [largest, total.reduce_sum()]
    }
    dispatch!(isa, S => kernel::<R::Vector<S>>(scores))
}
