//! The operands of a `bf16` product with two terms in the bits of each `f32`, for processors that multiply them so.

use bytemuck::{cast_slice_mut, try_cast_slice};
use half::bf16;

use super::{Matrix, Panels, Tile, padded, pieces};
use crate::simd::{Isa, Real, dispatch};

/// A smaller side would not pay for the pairing.
pub(super) const SHORTEST_SIDE: usize = 32;

/// The left operand, where it lies or in `buffer`.
pub(super) fn left<'a, R: Real>(isa: Isa, source: Matrix<'a, bf16>, buffer: &'a mut [R]) -> Matrix<'a, R> {
    let ([rows, depth], stride) = (source.shape, padded::<R>(source.shape[0]));
    in_place(source).unwrap_or_else(|| {
        interleave(isa, source.transposed(), buffer, stride);
        Matrix { data: buffer, shape: [rows, depth.div_ceil(2)], strides: [1, stride] }
    })
}

/// The right operand, packed in `buffer`.
pub(super) fn right<'a, R: Real>(isa: Isa, source: Matrix<'_, bf16>, buffer: &'a mut [R]) -> Panels<'a, R> {
    if let Some(columns) = in_place::<R>(source.transposed()) {
        return Panels::pack(isa, columns.transposed(), buffer);
    }
    let (depth, width) = (source.shape[0].div_ceil(2), Tile::of::<R>(isa).columns);
    for (columns, panel) in pieces(0..source.shape[1], width).zip(buffer.chunks_mut(depth * width)) {
        if columns.len() < width {
            panel.fill(R::ZERO);
        }
        interleave(isa, source.columns(columns), panel, width);
    }
    Panels::packed(isa, buffer, [depth, source.shape[1]])
}

/// Dense rows are pairs already, if each is aligned and has an even length.
fn in_place<R: Real>(source: Matrix<'_, bf16>) -> Option<Matrix<'_, R>> {
    let ([rows, depth], [stride, step]) = (source.shape, source.strides);
    let data = try_cast_slice(&source.data[..source.data.len() & !1]).ok()?;
    (step == 1 && depth % 2 == 0 && stride % 2 == 0).then(|| Matrix::row_major(data, [rows, depth / 2], stride / 2))
}

/// Makes one row of each two. An odd last row is paired with zeros.
fn interleave<R: Real>(isa: Isa, source: Matrix<'_, bf16>, target: &mut [R], stride: usize) {
    let [rows, columns] = source.shape;
    dispatch!(isa, S => for (row, target) in (0..rows).step_by(2).zip(target.chunks_mut(stride)) {
        let target = cast_slice_mut::<R, u32>(&mut target[..columns]);
        if row + 1 < rows && source.has_dense_rows() {
            for ((pair, first), second) in target.iter_mut().zip(source.row(row)).zip(source.row(row + 1)) {
                *pair = u32::from(first.to_bits()) | u32::from(second.to_bits()) << 16;
            }
            continue;
        }
        for (column, pair) in target.iter_mut().enumerate() {
            let second = if row + 1 < rows { source.at(row + 1, column).to_bits() } else { 0 };
            *pair = u32::from(source.at(row, column).to_bits()) | u32::from(second) << 16;
        }
    });
}
