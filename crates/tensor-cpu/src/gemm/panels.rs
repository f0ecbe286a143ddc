//! The right operand of the tile kernel, which reads it in whole vectors.

use super::{Matrix, MatrixMut, Tile, convert, pieces};
use crate::simd::{Float, Isa, Real, Simd, Vector, VectorOf, dispatch, prefetch};

/// A matrix in panels of [`Tile::columns`] columns. Its rows are dense within a panel, and can be read up to the end
/// of their last vector. What lies there changes no result, but should be zeros: subnormal numbers can be slow.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a, R> {
    pub data: &'a [R],
    pub shape: [usize; 2],
    pub row_stride: usize,
    pub panel_stride: usize,
}

impl<'a, R: Real> Panels<'a, R> {
    /// Reads a matrix with dense rows where it lies.
    #[inline]
    pub fn in_place(isa: Isa, matrix: Matrix<'a, R>) -> Self {
        debug_assert!(matrix.has_dense_rows());
        let panel_stride = Tile::of::<R>(isa).columns;
        Panels { data: matrix.data, shape: matrix.shape, row_stride: matrix.strides[0], panel_stride }
    }

    /// Panels that lie one after the other, as [`Panels::pack`] leaves them.
    #[inline]
    pub fn packed(isa: Isa, data: &'a [R], shape: [usize; 2]) -> Self {
        let width = Tile::of::<R>(isa).columns;
        Panels { data, shape, row_stride: width, panel_stride: shape[0] * width }
    }

    /// The elements that [`Panels::pack`] needs for this shape.
    #[inline]
    pub fn packed_length(isa: Isa, [rows, columns]: [usize; 2]) -> usize {
        rows * columns.next_multiple_of(Tile::of::<R>(isa).columns)
    }

    /// Copies `source` to `buffer`, in the order in which the tile kernel reads it.
    pub fn pack<T: Float<Real = R>>(isa: Isa, source: Matrix<'_, T>, buffer: &'a mut [R]) -> Self {
        let [rows, columns] = source.shape;
        let width = Tile::of::<R>(isa).columns;
        let buffer = &mut buffer[..Self::packed_length(isa, source.shape)];
        let whole = if source.has_dense_rows() { columns - columns % width } else { 0 };
        if whole > 0 {
            dispatch!(isa, S => pack_rows::<T, S>(source.columns(0..whole), buffer));
        }
        for columns in pieces(whole..columns, width) {
            let panel = &mut buffer[columns.start * rows..][..rows * width];
            if columns.len() < width {
                panel.fill(R::ZERO);
            }
            convert(isa, source.columns(columns.clone()), MatrixMut::row_major(panel, [rows, columns.len()], width));
        }
        Self::packed(isa, buffer, source.shape)
    }

    /// With the zeros after the last column counted in, up to `columns`: whole vectors are faster to store.
    #[inline]
    pub fn with_columns(self, columns: usize) -> Self {
        Panels { shape: [self.shape[0], columns], ..self }
    }

    /// The rows from `first` on.
    #[inline]
    pub fn rows_from(self, first: usize) -> Self {
        Panels { data: &self.data[first * self.row_stride..], shape: [self.shape[0] - first, self.shape[1]], ..self }
    }

    /// The columns from `first` on, which must start a panel.
    #[inline]
    pub fn columns_from(self, isa: Isa, first: usize) -> Self {
        let data = &self.data[first / Tile::of::<R>(isa).columns * self.panel_stride..];
        Panels { data, shape: [self.shape[0], self.shape[1] - first], ..self }
    }
}

/// Packs whole panels from dense rows.
#[inline(always)]
fn pack_rows<T: Float, S: Simd>(source: Matrix<'_, T>, buffer: &mut [T::Real]) {
    /// A few rows at a time, so that both sides are met in runs of several cache lines.
    const ROWS: usize = 8;
    let (lanes, width) = (VectorOf::<T, S>::LANES, Tile::new::<T::Real, S>().columns);
    let [rows, columns] = source.shape;
    for band in pieces(0..rows, ROWS) {
        for first in (0..columns).step_by(width) {
            let target = &mut buffer[first * rows + band.start * width..][..band.len() * width];
            for (row, target) in band.clone().zip(target.chunks_exact_mut(width)) {
                let line = &source.data[row * source.strides[0] + first..][..width];
                prefetch(line.as_ptr().wrapping_add(ROWS * source.strides[0]));
                for (from, to) in line.chunks_exact(lanes).zip(target.chunks_exact_mut(lanes)) {
                    T::load::<S>(from).store(to);
                }
            }
        }
    }
}
