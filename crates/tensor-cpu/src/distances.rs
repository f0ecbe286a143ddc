//! Squared distances between the rows of one matrix and the columns of another, in `f32`.
//!
//! Each difference is taken before it is squared. A matrix product would be faster still, but it cancels where points
//! lie close together.

use tensor_core::backend::{Outcome, View, ViewMut};

use crate::Cpu;
use crate::gemm::{TASK_WORK, pieces};
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::{Pair, Simd, Vector, dispatch};

/// The rows, or for the gradient the coordinates, whose sums run at once.
const ABREAST: usize = 4;
/// The rows of a task share each band of columns while that is in the cache.
const FEWEST_TASK_ROWS: usize = 8 * ABREAST;
/// A sum is taken in order, so its error would show beyond this many terms.
const MOST_TERMS: usize = 1 << 12;
/// Fewer columns would leave most lanes idle.
const FEWEST_COLUMNS: usize = 8;

/// Calls `kernel(first row, its matrix of columns, results)` for stretches of one matrix's rows.
fn for_each_stretch(
    cpu: &Cpu,
    columns: View<'_>,
    mut results: ViewMut<'_>,
    kernel: impl Fn(usize, &[f32], &mut [f32]) + Sync,
) -> Outcome {
    let (count, width, size) = (results.dims()[1], results.dims()[2], columns.dims()[1] * columns.dims()[2]);
    let (columns, per_task) = (contiguous::<f32>(&columns), (TASK_WORK / size).max(FEWEST_TASK_ROWS));
    cpu.threads.for_each_chunk(contiguous_mut::<f32>(&mut results), per_task * width, |task, mut results| {
        let mut row = task * per_task;
        while !results.is_empty() {
            let (own, rest) = results.split_at_mut(((count - row % count) * width).min(results.len()));
            kernel(row, &columns[row / count * size..][..size], own);
            (row, results) = (row + own.len() / width, rest);
        }
    });
    Outcome::Done
}

pub(crate) fn squared(cpu: &Cpu, rows: View<'_>, columns: View<'_>, output: ViewMut<'_>) -> Outcome {
    let (depth, width, rows) = (columns.dims()[1], columns.dims()[2], contiguous::<f32>(&rows));
    if depth > MOST_TERMS || width < FEWEST_COLUMNS {
        return Outcome::Declined;
    }
    for_each_stretch(cpu, columns, output, |first, columns, output| {
        let rows = &rows[first * depth..][..output.len() / width * depth];
        dispatch!(cpu.isa, S => {
            type Two = Pair<<S as Simd>::F32>;
            let whole = width - width % Two::LANES;
            for column in (0..whole).step_by(Two::LANES) {
                band::<Two>(rows, &columns[column..], [depth, width, Two::LANES], &mut output[column..]);
            }
            for own in pieces(whole..width, <S as Simd>::F32::LANES) {
                band::<<S as Simd>::F32>(rows, &columns[own.start..], [depth, width, own.len()], &mut output[own.start..]);
            }
        });
    })
}

/// The first `count` columns, up to a vector of them.
#[inline(always)]
fn band<V: Vector<Scalar = f32>>(rows: &[f32], columns: &[f32], [depth, width, count]: [usize; 3], output: &mut [f32]) {
    for group in pieces(0..rows.len() / depth, ABREAST) {
        let points: [&[f32]; ABREAST] =
            std::array::from_fn(|k| &rows[(group.start + k).min(group.end - 1) * depth..][..depth]);
        let mut sums = [V::zero(); ABREAST];
        for term in 0..depth {
            let others = V::load_partial(&columns[term * width..][..count]);
            for (sum, point) in sums.iter_mut().zip(points) {
                let difference = V::splat(point[term]) - others;
                *sum = difference.mul_add(difference, *sum);
            }
        }
        let spilled = sums;
        for (row, sum) in group.zip(&spilled) {
            sum.store_partial(&mut output[row * width..][..count]);
        }
    }
}

pub(crate) fn gradient(cpu: &Cpu, rows: View<'_>, columns: View<'_>, grad: View<'_>, result: ViewMut<'_>) -> Outcome {
    let (depth, width) = (columns.dims()[1], columns.dims()[2]);
    let (rows, grad) = (contiguous::<f32>(&rows), contiguous::<f32>(&grad));
    for_each_stretch(cpu, columns, result, |first, columns, results| {
        dispatch!(cpu.isa, S => for terms in pieces(0..depth, ABREAST) {
            for (row, result) in (first..).zip(results.chunks_mut(depth)) {
                let point = &rows[row * depth..][terms.clone()];
                let sums = pulls::<<S as Simd>::F32>(point, &columns[terms.start * width..], &grad[row * width..][..width]);
                result[terms.clone()].iter_mut().zip(sums).for_each(|(result, sum)| *result = (sum + sum) as f32);
            }
        });
    })
}

/// For up to [`ABREAST`] coordinates of a point, the weighted sum of its differences from the columns.
#[inline(always)]
fn pulls<V: Vector<Scalar = f32>>(point: &[f32], columns: &[f32], weights: &[f32]) -> [f64; ABREAST] {
    let (terms, mut totals): ([usize; ABREAST], _) = (std::array::from_fn(|k| k.min(point.len() - 1)), [0.0; ABREAST]);
    let (own, others) =
        (terms.map(|term| point[term]), terms.map(|term| &columns[term * weights.len()..][..weights.len()]));
    for block in pieces(0..weights.len(), MOST_TERMS) {
        let mut sums = [V::zero(); ABREAST];
        for at in pieces(block, V::LANES) {
            let weights = V::load_partial(&weights[at.clone()]);
            for k in 0..ABREAST {
                let difference = V::splat(own[k]) - V::load_partial_or(&others[k][at.clone()], V::splat(own[k]));
                sums[k] = difference.mul_add(weights, sums[k]);
            }
        }
        for k in 0..ABREAST {
            totals[k] += f64::from(sums[k].reduce_sum());
        }
    }
    totals
}
