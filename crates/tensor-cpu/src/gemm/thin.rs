//! Float products with few rows, whose speed is that of reading the right operand from memory.

use tensor_core::Result;

use super::batch::Batch;
use super::stream::{STREAMS, add_rows, add_up, dot_rows};
use super::{Matrix, copied, even_step, piece, pieces, widened};
use crate::Cpu;
use crate::memory::Pooled;
use crate::simd::{Float, Isa, Real};

const MAX_ROWS: usize = 4;
/// How much of the right operand a task reads.
const TASK_BYTES: usize = 256 << 10;
/// The longest stretch of a dense line that a task takes, so that the vector beside it stays in the nearest cache.
const LINE: usize = 4096;

/// Whether a product with these operands belongs here.
pub(super) fn suits<T: Float>(left: Matrix<'_, T>, right: Matrix<'_, T>) -> bool {
    let [depth, columns] = right.shape;
    left.shape[0] <= MAX_ROWS.min(columns) && depth >= 16 && (has_long_columns(right) || has_long_rows(right))
}

fn has_long_rows<T: Float>(matrix: Matrix<'_, T>) -> bool {
    matrix.strides[1] == 1 && matrix.shape[1] >= 16
}

fn has_long_columns<T: Float>(matrix: Matrix<'_, T>) -> bool {
    has_long_rows(matrix.transposed())
}

/// Each block of the right operand gives partial sums, which a second pass adds up in order.
pub(super) fn run<T: Float>(cpu: &Cpu, mut batch: Batch<'_, T>) -> Result<()> {
    let [m, k, n] = batch.sizes();
    let (by_dots, task_elements) = (has_long_columns(batch.right), TASK_BYTES / size_of::<T>());
    let (depth, columns) = if by_dots {
        let depth = even_step(k, LINE, 32).min(k);
        (depth, even_step(n, task_elements / depth, STREAMS).min(n))
    } else {
        let columns = even_step(n, LINE, 32).min(n);
        (even_step(k, (task_elements / columns).clamp(96, 512), STREAMS).min(k), columns)
    };
    let (down, across, block_length) = (k.div_ceil(depth), n.div_ceil(columns), m * columns);
    let per_task = (task_elements / (depth * columns)).max(1);

    let in_place = batch.left.cast::<T::Real>().is_some_and(|left| left.has_dense_rows());
    let mut partials = cpu.scratch::<T::Real>(batch.count() * across * down * block_length)?;
    let left_copy = if in_place { None } else { Some(dense_left(cpu, &batch)?) };
    cpu.threads.for_each_chunk(&mut partials, per_task * block_length, |task, partials| {
        for (block, sums) in (task * per_task..).zip(partials.chunks_mut(block_length)) {
            let product = block / (down * across);
            let (depth, columns) = (piece(k, depth, block % down), piece(n, columns, block / down % across));
            let (left, right) = batch.operands(product);
            let left = match &left_copy {
                Some(copy) => Matrix::row_major(&copy[product * m * k..], [m, k], k),
                None => widened(cpu.isa, left, &mut []),
            };
            sum_block(cpu.isa, by_dots, left.columns(depth.clone()), right.block(depth, columns), sums);
        }
    });

    let (alpha, beta) = (T::Real::from_f64(batch.alpha), T::Real::from_f64(batch.beta));
    let (per_task, sums) = ((task_elements / 4 / (down * block_length)).max(1), || cpu.scratch(block_length));
    batch.for_each_part(cpu, [m, columns], per_task, &sums, &|parts, sums| {
        for (mut part, product, first_column) in parts {
            let (width, first) = (part.right.shape[1], (product * across + first_column / columns) * down);
            let (head, others) = partials[first * block_length..][..down * block_length].split_at(block_length);
            sums.copy_from_slice(head);
            add_up(&mut sums[..m * width], others.chunks(block_length));
            part.finish(cpu.isa, 0, Matrix::row_major(sums, [m, width], width), alpha, beta);
        }
    })
}

/// All the left operands, widened and contiguous.
fn dense_left<T: Float>(cpu: &Cpu, batch: &Batch<'_, T>) -> Result<Pooled<T::Real>> {
    let [m, k, _] = batch.sizes();
    let mut copy = cpu.scratch(batch.count() * m * k)?;
    for (product, copy) in copy.chunks_mut(m * k).enumerate() {
        copied(cpu.isa, batch.operands(product).0, copy, k);
    }
    Ok(copy)
}

/// Sets the start of `sums` to the contiguous `left @ right`.
fn sum_block<T: Float>(isa: Isa, by_dots: bool, left: Matrix<'_, T::Real>, right: Matrix<'_, T>, sums: &mut [T::Real]) {
    let ([rows, depth], columns) = (left.shape, right.shape[1]);
    // Several rows take turns on a few lines of the right operand, while those are in the nearest cache.
    let turn = |lines: usize| if rows == 1 { lines } else { STREAMS };
    if by_dots {
        for lines in pieces(0..columns, turn(columns)) {
            for (row, sums) in sums.chunks_mut(columns).take(rows).enumerate() {
                dot_rows(isa, right.columns(lines.clone()).transposed(), left.row(row), &mut sums[lines.clone()]);
            }
        }
    } else {
        sums.fill(Real::ZERO);
        for lines in pieces(0..depth, turn(depth)) {
            for (row, sums) in sums.chunks_mut(columns).take(rows).enumerate() {
                add_rows(isa, right.rows(lines.clone()), &left.row(row)[lines.clone()], sums);
            }
        }
    }
}
