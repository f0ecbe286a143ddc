//! Softmax along contiguous rows.

use tensor_core::Result;
use tensor_core::backend::{Outcome, View, ViewMut};

use super::spans::{BLOCK, Span, for_each, greatest, sums};
use super::{rows_per_task, softmax_columns};
use crate::Cpu;
use crate::math::exp_nonpositive;
use crate::memory::contiguous_mut;
use crate::simd::{Simd, Vector, dispatch, inlined};

pub(crate) fn forward(cpu: &Cpu, input: View<'_>, log: bool, output: ViewMut<'_>) -> Result<Outcome> {
    let &[_, length, 1] = input.dims() else { return softmax_columns::forward(cpu, input, log, output) };
    let (input, step) = (&*cpu.read_as::<f32>(input)?, rows_per_task(length) * length);
    cpu.write_as::<f32>(Some(output), &mut |output| {
        cpu.threads.for_each_chunk(output, step, |task, output| {
            dispatch!(cpu.isa, S => for (x, y) in input[task * step..].chunks(length).zip(output.chunks_mut(length)) {
                if log { log_row::<<S as Simd>::F32>(x, y) } else { row::<<S as Simd>::F32>(x, y) }
            });
        });
    })
}

#[inline(always)]
fn row<V: Vector<Scalar = f32>>(x: &[f32], y: &mut [f32]) {
    let (max, y) = (V::splat(greatest::<V>(x)), &mut y[..x.len()]);
    let [sum] = sums(
        x.len(),
        inlined!(|at: Span| {
            at.prefetch_next(x);
            at.prefetch_next(y);
            let power = exp_nonpositive(at.load::<V>(x) - max);
            at.store(y, power);
            [power]
        }),
    );
    let scale = V::constant(1.0 / sum);
    for_each::<V>(x.len(), inlined!(|at: Span| at.store(y, at.load::<V>(y) * scale)));
}

#[inline(always)]
fn log_row<V: Vector<Scalar = f32>>(x: &[f32], y: &mut [f32]) {
    let (max, log_sum) = row_statistics::<V>(x);
    for_each::<V>(x.len(), inlined!(|at: Span| at.store(y, at.load::<V>(x) - V::splat(max) - V::splat(log_sum))));
}

/// The maximum and `ln(sum(exp(x - max)))`, block by block, so that a long row is read from memory once.
#[inline(always)]
fn row_statistics<V: Vector<Scalar = f32>>(x: &[f32]) -> (f32, f32) {
    let (mut max, mut sum) = (f32::NEG_INFINITY, 0.0);
    for block in x.chunks(BLOCK) {
        let peak = greatest::<V>(block);
        if peak > max {
            if sum != 0.0 {
                sum *= (f64::from(max) - f64::from(peak)).exp();
            }
            max = peak;
        }
        // While all elements are -inf, they must add 0 and not NaN.
        let shift = V::splat(max.max(f32::MIN));
        sum += sums(
            block.len(),
            inlined!(|at: Span| {
                at.prefetch_next(block);
                [exp_nonpositive(at.load::<V>(block) - shift)]
            }),
        )[0];
    }
    (max, if sum == 0.0 { f32::NAN } else { sum.ln() as f32 })
}

pub(crate) fn statistics(
    cpu: &Cpu,
    input: View<'_>,
    mut max: ViewMut<'_>,
    mut log_sum: ViewMut<'_>,
) -> Result<Outcome> {
    let (rows, length) = (input.dims()[0], input.dims()[1]);
    let (input, step) = (&*cpu.read_as::<f32>(input)?, rows_per_task(length));
    let outputs = [(contiguous_mut::<f32>(&mut max), step), (contiguous_mut(&mut log_sum), step)];
    cpu.threads.for_each_chunks(rows.div_ceil(step), outputs, |task, [max, log_sum]| {
        if length <= softmax_columns::SHORT_ROW {
            return softmax_columns::of_short_rows(cpu.isa, &input[task * step * length..], length, max, log_sum);
        }
        dispatch!(cpu.isa, S => for (row, x) in input[task * step * length..].chunks(length).take(step).enumerate() {
            (max[row], log_sum[row]) = row_statistics::<<S as Simd>::F32>(x);
        });
    });
    Ok(Outcome::Done)
}

pub(crate) fn backward(cpu: &Cpu, output: View<'_>, grad: View<'_>, log: bool, result: ViewMut<'_>) -> Result<Outcome> {
    let &[_, length, 1] = output.dims() else { return softmax_columns::backward(cpu, output, grad, log, result) };
    let (output, grad) = (&*cpu.read_as::<f32>(output)?, &*cpu.read_as::<f32>(grad)?);
    let step = rows_per_task(length) * length;
    cpu.write_as::<f32>(Some(result), &mut |result| {
        cpu.threads.for_each_chunk(result, step, |task, result| {
            let rows = output[task * step..].chunks(length).zip(grad[task * step..].chunks(length));
            dispatch!(cpu.isa, S => for ((y, dy), dx) in rows.zip(result.chunks_mut(length)) {
                backward_row::<<S as Simd>::F32>(y, dy, log, dx);
            });
        });
    })
}

#[inline(always)]
fn backward_row<V: Vector<Scalar = f32>>(y: &[f32], dy: &[f32], log: bool, dx: &mut [f32]) {
    let (dy, dx) = (&dy[..y.len()], &mut dx[..y.len()]);
    if log {
        let sum = V::constant(sums::<V, 1>(y.len(), inlined!(|at: Span| [at.load(dy)]))[0]);
        for_each::<V>(
            y.len(),
            inlined!(|at: Span| at.store(dx, exp_nonpositive(at.load::<V>(y)).neg_mul_add(sum, at.load(dy)))),
        );
    } else {
        let sum = V::constant(sums(y.len(), inlined!(|at: Span| [at.load::<V>(dy) * at.load(y)]))[0]);
        for_each::<V>(y.len(), inlined!(|at: Span| at.store(dx, (at.load::<V>(dy) - sum) * at.load(y))));
    }
}
