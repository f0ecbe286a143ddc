//! Float products of a few rows with a matrix whose columns are dense: a `Linear` layer on a small batch.

use tensor_core::Result;

use super::batch::Batch;
use super::dots::{Arranged, LINE_UNIT, dots};
use super::{Matrix, TASK_WORK, even_step, pieces};
use crate::Cpu;
use crate::simd::{Float, Real};

/// So many rows come here at any depth, so that each sequence of a small batch gets the bits that it would get alone.
const ALWAYS_ROWS: usize = 8;
/// Beyond those, a row for every so many terms: with fewer, adding up the lanes of each sum costs more than packing.
const TERMS_PER_ROW: usize = 8;
/// From here on the blocked product is as fast.
const MAX_ROWS: usize = 32;
/// A deeper product with few columns is better divided along its depth.
const MAX_NARROW_DEPTH: usize = 8192;
const NARROW_COLUMNS: usize = 96;
/// The rows that take turns on each line. They stay in the second-level cache, beside a task's lines.
const BLOCK_ROWS: usize = 16;
/// How much of the right operand a task reads.
const TASK_BYTES: usize = 256 << 10;
/// Reading an element from memory takes about as long as so many multiplications.
const READ_WORK: usize = 4;

pub(super) fn suits<T: Float, W: Float>(left: Matrix<'_, T>, right: Matrix<'_, W>) -> bool {
    let [depth, columns] = right.shape;
    left.shape[0] <= (depth / TERMS_PER_ROW).clamp(ALWAYS_ROWS, MAX_ROWS)
        && right.strides[0] == 1
        && depth >= 16
        && (depth <= MAX_NARROW_DEPTH || columns >= NARROW_COLUMNS)
}

pub(super) fn run<T: Float, W: Float<Real = T::Real>>(cpu: &Cpu, mut batch: Batch<'_, T, W>) -> Result<()> {
    let ([m, k, n], count) = (batch.sizes(), batch.count());
    // No bit depends on how the columns are divided, so the threads get equal shares.
    let work = count.saturating_mul(k * n).saturating_mul(m.max(READ_WORK));
    let threads = cpu.threads.count().min(work / TASK_WORK).max(1);
    let tasks = (count * (k * n * size_of::<W>()).div_ceil(TASK_BYTES)).next_multiple_of(threads);
    let columns = n.div_ceil(tasks / count).next_multiple_of(LINE_UNIT).min(n);
    let per_task = (TASK_BYTES / size_of::<W>() / (k * columns)).min(count / threads).max(1);

    let (alpha, beta) = (T::Real::from_f64(batch.alpha), T::Real::from_f64(batch.beta));
    let (block_rows, left_length) = (even_step(m, BLOCK_ROWS, 4).min(m), Arranged::<T::Real>::length([m, k]));
    // The memory, and the product whose left operand it holds.
    let workspace = || Ok((cpu.scratch::<T::Real>(left_length + block_rows * columns)?, None));
    batch.for_each_part(cpu, [m, columns], per_task, &workspace, &|parts, (memory, held)| {
        let (left, sums) = memory.split_at_mut(left_length);
        for (mut part, product, _) in parts {
            if held.replace(product) != Some(product) {
                Arranged::write::<T, W>(cpu.isa, part.left, left);
            }
            let width = part.right.shape[1];
            for rows in pieces(0..m, block_rows) {
                let sums = &mut sums[..rows.len() * width];
                dots(cpu.isa, Arranged::read(left, rows.clone(), k), part.right.transposed(), sums);
                part.finish(cpu.isa, rows.start, Matrix::row_major(sums, [rows.len(), width], width), alpha, beta);
            }
        }
    })
}
