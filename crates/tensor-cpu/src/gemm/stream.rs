//! Products of one vector with a matrix that is read once, in the order of memory, and widened on the way.

#![allow(unsafe_code)]

use std::slice;

use super::Matrix;
use crate::simd::{Float, Isa, Real, Simd, Vector, VectorOf, dispatch, prefetch};

/// The rows that are read side by side. Meanwhile the next so many are fetched.
pub(crate) const STREAMS: usize = 4;

/// `sums[i] = matrix[i] . vector`, for a matrix with dense rows.
pub(crate) fn dot_rows<T: Float>(isa: Isa, matrix: Matrix<'_, T>, vector: &[T::Real], sums: &mut [T::Real]) {
    assert!(matrix.has_dense_rows() && matrix.shape == [sums.len(), vector.len()]);
    dispatch!(isa, S => dots::<T, S>(matrix, vector, sums));
}

/// `sums += weights[i] * matrix[i]` for each `i`, for a matrix with dense rows.
pub(crate) fn add_rows<T: Float>(isa: Isa, matrix: Matrix<'_, T>, weights: &[T::Real], sums: &mut [T::Real]) {
    assert!(matrix.shape == [weights.len(), sums.len()]);
    add_rows_for_each(isa, matrix, weights, sums);
}

/// The same for several rows of `weights` and of `sums`, which lie one after another. The matrix is read once.
pub(crate) fn add_rows_for_each<T: Float>(isa: Isa, matrix: Matrix<'_, T>, weights: &[T::Real], sums: &mut [T::Real]) {
    let [count, width] = matrix.shape;
    assert!(matrix.has_dense_rows() && weights.len() * width == sums.len() * count);
    dispatch!(isa, S => for first in (0..count).step_by(STREAMS) {
        for (weights, sums) in weights.chunks_exact(count).zip(sums.chunks_exact_mut(width.max(1))) {
            if let Some(&weights) = weights[first..].first_chunk() {
                add::<T, S, STREAMS>(matrix.shifted(first * matrix.strides[0]), weights, sums);
                continue;
            }
            for (row, &weight) in weights.iter().enumerate().skip(first) {
                add::<T, S, 1>(matrix.shifted(row * matrix.strides[0]), [weight], sums);
            }
        }
    });
}

/// Adds each of `partials`, in order, to `totals`.
pub(crate) fn add_up<'a, R: Real>(totals: &mut [R], partials: impl Iterator<Item = &'a [R]>) {
    for partial in partials {
        totals.iter_mut().zip(partial).for_each(|(total, &term)| *total += term);
    }
}

/// The vector at `row[at..]`.
///
/// # Safety
///
/// It must lie within `row`.
#[inline(always)]
unsafe fn load<T: Float, S: Simd>(row: &[T], at: usize) -> VectorOf<T, S> {
    // SAFETY: the caller's promise.
    T::load::<S>(unsafe { slice::from_raw_parts(row.as_ptr().add(at), VectorOf::<T, S>::LANES) })
}

#[inline(always)]
fn dots<T: Float, S: Simd>(matrix: Matrix<'_, T>, vector: &[T::Real], sums: &mut [T::Real]) {
    let (lanes, ahead) = (VectorOf::<T, S>::LANES, lookahead(matrix));
    let (whole, per_stream) = (vector.len() - vector.len() % (2 * lanes), sums.len().div_ceil(STREAMS));
    for step in 0..per_stream {
        // Streams that have run out repeat the last row.
        let (mut numbers, mut rows) = ([0; STREAMS], [&matrix.data[..0]; STREAMS]);
        for stream in 0..STREAMS {
            numbers[stream] = (stream * per_stream + step).min(sums.len() - 1);
            rows[stream] = matrix.row(numbers[stream]);
        }
        let mut totals = [[VectorOf::<T, S>::zero(); 2]; STREAMS];
        for at in (0..whole).step_by(2 * lanes) {
            for (row, totals) in rows.iter().zip(&mut totals) {
                prefetch(row.as_ptr().wrapping_add(at + ahead));
                for (half, total) in totals.iter_mut().enumerate() {
                    let at = at + half * lanes;
                    // SAFETY: the rows are as long as `vector`, and `at + lanes` is at most `whole`.
                    *total = unsafe { load::<T, S>(row, at).mul_add(load::<T::Real, S>(vector, at), *total) };
                }
            }
        }
        for at in (whole..vector.len()).step_by(lanes) {
            for (row, totals) in rows.iter().zip(&mut totals) {
                totals[0] = T::load_partial::<S>(&row[at..]).mul_add(Vector::load_partial(&vector[at..]), totals[0]);
            }
        }
        for (number, [even, odd]) in numbers.into_iter().zip(totals) {
            sums[number] = (even + odd).reduce_sum();
        }
    }
}

/// How far ahead of its place a stream fetches: whole rows, and far enough to cover the latency of memory.
#[inline(always)]
fn lookahead<T: Float>(matrix: Matrix<'_, T>) -> usize {
    1024usize.div_ceil(matrix.shape[1] * size_of::<T>()) * matrix.strides[0]
}

#[inline(always)]
fn add<T: Float, S: Simd, const ROWS: usize>(matrix: Matrix<'_, T>, weights: [T::Real; ROWS], sums: &mut [T::Real]) {
    let (lanes, ahead) = (VectorOf::<T, S>::LANES, STREAMS * matrix.strides[0]);
    let whole = sums.len() - sums.len() % (2 * lanes);
    let mut rows = [(&matrix.data[..0], VectorOf::<T, S>::zero()); ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = (matrix.row(index), Vector::splat(weights[index]));
    }
    for (index, sums) in sums[..whole].chunks_exact_mut(2 * lanes).enumerate() {
        let at = index * 2 * lanes;
        let mut totals = [VectorOf::<T, S>::load(sums), Vector::load(&sums[lanes..])];
        for (row, weight) in rows {
            prefetch(row.as_ptr().wrapping_add(at + ahead));
            for (half, total) in totals.iter_mut().enumerate() {
                // SAFETY: the rows are as long as `sums`, and the vector ends at `whole` or before.
                *total = unsafe { load::<T, S>(row, at + half * lanes) }.mul_add(weight, *total);
            }
        }
        totals[0].store(sums);
        totals[1].store(&mut sums[lanes..]);
    }
    for at in (whole..sums.len()).step_by(lanes) {
        let mut total = VectorOf::<T, S>::load_partial(&sums[at..]);
        for (row, weight) in rows {
            total = T::load_partial::<S>(&row[at..]).mul_add(weight, total);
        }
        total.store_partial(&mut sums[at..]);
    }
}
