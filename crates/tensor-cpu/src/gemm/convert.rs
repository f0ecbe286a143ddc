//! Copies of matrices that transpose, widen and narrow on the way.

#![allow(unsafe_code)]

use std::slice;

use super::{Matrix, MatrixMut};
use crate::simd::{Float, Isa, MAX_LANES, Simd, Vector, VectorOf, dispatch};

/// Copies between matrices of one shape and any strides.
pub(crate) fn convert<A: Float, B: Float<Real = A::Real>>(isa: Isa, source: Matrix<'_, A>, target: MatrixMut<'_, B>) {
    assert_eq!(source.shape, target.shape());
    let [rows, columns] = source.shape;
    let by_columns = columns == 1 || (rows > 1 && target.strides()[1] != 1);
    let (source, mut target) = if by_columns { (source.transposed(), target.transposed()) } else { (source, target) };
    if target.has_dense_rows() && source.has_dense_rows() {
        dispatch!(isa, S => copy_rows::<A, B, S>(source, target));
    } else if target.has_dense_rows() && source.strides[0] == 1 && source.shape[0] > 1 {
        dispatch!(isa, S => transpose::<A, B, S>(source, target));
    } else {
        for row in 0..source.shape[0] {
            for column in 0..source.shape[1] {
                *target.at(row, column) = B::narrow(source.at(row, column).widen());
            }
        }
    }
}

#[inline(always)]
fn copy_rows<A: Float, B: Float<Real = A::Real>, S: Simd>(source: Matrix<'_, A>, mut target: MatrixMut<'_, B>) {
    let lanes = VectorOf::<A, S>::LANES;
    for row in 0..source.shape[0] {
        let (mut from, mut to) = (source.row(row).chunks_exact(lanes), target.row(row).chunks_exact_mut(lanes));
        for (from, to) in (&mut from).zip(&mut to) {
            B::store::<S>(A::load::<S>(from), to);
        }
        if !from.remainder().is_empty() {
            B::store_partial::<S>(A::load_partial::<S>(from.remainder()), to.into_remainder());
        }
    }
}

/// The columns of `source` and the rows of `target` are dense.
#[inline(always)]
fn transpose<A: Float, B: Float<Real = A::Real>, S: Simd>(source: Matrix<'_, A>, mut target: MatrixMut<'_, B>) {
    let lanes = VectorOf::<A, S>::LANES;
    let [rows, columns] = source.shape;
    let (from, from_stride) = (source.checked_start(), source.strides[1]);
    let (to, to_stride) = (target.start(), target.strides()[0]);
    // Walk along the lines of the side where they lie farther apart, which is the one less likely to be in the cache.
    let along_target = to_stride > from_stride;
    let (outer, inner) = if along_target { (rows, columns) } else { (columns, rows) };
    for outer in (0..outer).step_by(lanes) {
        for inner in (0..inner).step_by(lanes) {
            let (row, column) = if along_target { (outer, inner) } else { (inner, outer) };
            let mut square = [VectorOf::<A, S>::zero(); MAX_LANES];
            if rows >= lanes && columns >= lanes {
                // A square at the edge moves back, and copies some elements again.
                let (row, column) = (row.min(rows - lanes), column.min(columns - lanes));
                for (index, vector) in square[..lanes].iter_mut().enumerate() {
                    // SAFETY: these are `lanes` elements of a column of `source`.
                    let line = unsafe { slice::from_raw_parts(from.add((column + index) * from_stride + row), lanes) };
                    *vector = A::load::<S>(line);
                }
                Vector::transpose(&mut square);
                for (index, &vector) in square[..lanes].iter().enumerate() {
                    let start = to.wrapping_add((row + index) * to_stride + column);
                    // SAFETY: these are `lanes` elements of a row of `target`.
                    B::store::<S>(vector, unsafe { slice::from_raw_parts_mut(start, lanes) });
                }
            } else {
                let (height, width) = (lanes.min(rows - row), lanes.min(columns - column));
                for (index, vector) in square[..width].iter_mut().enumerate() {
                    *vector = A::load_partial::<S>(&source.data[(column + index) * from_stride + row..][..height]);
                }
                Vector::transpose(&mut square);
                for (index, &vector) in square[..height].iter().enumerate() {
                    B::store_partial::<S>(vector, &mut target.row(row + index)[column..][..width]);
                }
            }
        }
    }
}

/// `source` with dense rows of its `Real` type: itself if it has them, else a copy in `buffer`.
#[inline]
pub(crate) fn widened<'a, T: Float>(isa: Isa, source: Matrix<'a, T>, buffer: &'a mut [T::Real]) -> Matrix<'a, T::Real> {
    source.cast().filter(Matrix::has_dense_rows).unwrap_or_else(|| copied(isa, source, buffer, source.shape[1]))
}

/// A copy of `source` in `buffer`, with rows that lie `row_stride` apart.
#[inline]
pub(crate) fn copied<'a, T: Float>(
    isa: Isa,
    source: Matrix<'_, T>,
    buffer: &'a mut [T::Real],
    row_stride: usize,
) -> Matrix<'a, T::Real> {
    convert(isa, source, MatrixMut::row_major(buffer, source.shape, row_stride));
    Matrix::row_major(buffer, source.shape, row_stride)
}
