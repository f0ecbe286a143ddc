//! Float products with a small right operand whose rows end in a partial vector, as in a batch of 8x8 matrices.
//!
//! Panels and whole tiles would cost more than the sums. Each element is summed in order, as in the tile kernel.

use tensor_core::Result;

use super::batch::{Batch, Part};
use super::{Matrix, Tile, copied, even_step, pieces, widened};
use crate::Cpu;
use crate::simd::{Float, Isa, Real, Simd, Vector, VectorOf, dispatch};

/// The most columns and terms. Beyond them the tile kernel's better use of the registers wins.
const MAX_COLUMNS: usize = 31;
const MAX_DEPTH: usize = 64;
/// With fewer, plain loops over a tiny product are as fast.
pub(super) const FEWEST_COLUMNS: usize = 5;
/// The rows that are summed at once: enough chains to keep the multipliers busy.
const ROWS: usize = 8;
/// The rows of a part, whose left operand may have to be widened.
const PART_ROWS: usize = 256;
/// The multiplications of a task.
const TASK_WORK: usize = 1 << 16;

pub(super) fn suits<T: Float>(isa: Isa, batch: &Batch<'_, T>) -> bool {
    let ([_, depth, columns], lanes) = (batch.sizes(), Tile::of::<T::Real>(isa).lanes);
    let has_rows = batch.output_strides[1] == 1 && batch.bias.is_none_or(|bias| bias.has_dense_rows());
    has_rows && depth <= MAX_DEPTH && columns <= MAX_COLUMNS && (columns <= lanes || columns % lanes != 0)
}

pub(super) fn run<T: Float>(cpu: &Cpu, mut batch: Batch<'_, T>) -> Result<()> {
    let ([m, k, n], isa) = (batch.sizes(), cpu.isa);
    let (factors, rows) = ([batch.alpha, batch.beta].map(T::Real::from_f64), even_step(m, PART_ROWS, ROWS).min(m));
    let (per_task, scratch) = (TASK_WORK.div_ceil(rows * k * n), || cpu.scratch::<T::Real>(k * (n + rows)));
    batch.for_each_part(cpu, [rows, n], per_task, &scratch, &|parts, scratch| {
        let (right, left) = scratch.split_at_mut(k * n);
        for (mut part, ..) in parts {
            let right = widened(isa, part.right, right);
            let left = part.left.cast().unwrap_or_else(|| copied(isa, part.left, left, k));
            dispatch!(isa, S => for rows in pieces(0..left.shape[0], ROWS) {
                if rows.len() > ROWS / 2 {
                    strip::<T, S, ROWS>(left.rows(rows.clone()), right, factors, &mut part, rows.start);
                } else {
                    strip::<T, S, { ROWS / 2 }>(left.rows(rows.clone()), right, factors, &mut part, rows.start);
                }
            });
        }
    })
}

/// Updates the output from row `first` on. Rows beyond those of `left` repeat its last, and are not stored.
#[inline(always)]
#[allow(unsafe_code)]
fn strip<T: Float, S: Simd, const ROWS: usize>(
    left: Matrix<'_, T::Real>,
    right: Matrix<'_, T::Real>,
    [alpha, beta]: [T::Real; 2],
    part: &mut Part<'_, T>,
    first: usize,
) {
    let ([rows, depth], start) = (left.shape, left.checked_start());
    let offsets: [usize; ROWS] = std::array::from_fn(|row| row.min(rows - 1) * left.strides[0]);
    for columns in pieces(0..right.shape[1], VectorOf::<T, S>::LANES) {
        let mut sums = [VectorOf::<T, S>::zero(); ROWS];
        for term in 0..depth {
            let factor =
                VectorOf::<T, S>::load_partial(&right.data[term * right.strides[0] + columns.start..][..columns.len()]);
            for (sum, offset) in sums.iter_mut().zip(offsets) {
                // SAFETY: this is an element of `left`, all of which exist.
                let element = unsafe { *start.add(offset + term * left.strides[1]) };
                *sum = VectorOf::<T, S>::splat(element).mul_add(factor, *sum);
            }
        }
        let spilled = sums;
        for (row, &sum) in (first..first + rows).zip(&spilled) {
            let target = &mut part.output.row(row)[columns.clone()];
            let mut value = match part.bias {
                Some(bias) => sum.mul_add(Vector::splat(alpha), T::load_partial::<S>(&bias.row(row)[columns.clone()])),
                None => sum.mul_add(Vector::splat(alpha), Vector::zero()),
            };
            if beta != Real::ZERO {
                value = T::load_partial::<S>(target).mul_add(Vector::splat(beta), value);
            }
            T::store_partial::<S>(value, target);
        }
    }
}
