//! Softmax along the short middle of `[outer, length, inner]`, with a column in each lane.

#![allow(unsafe_code)]

use std::ops::Range;

use tensor_core::Result;
use tensor_core::backend::{Outcome, View, ViewMut};

use super::rows_per_task;
use crate::Cpu;
use crate::gemm::{Matrix, copied, piece, pieces};
use crate::math::{exp_nonpositive, log};
use crate::simd::{Isa, MAX_LANES, Simd, Vector, dispatch, inlined};
use crate::threads::Disjoint;

/// A longer column would outgrow the L1 cache, and its sum, which is taken in order, would lose accuracy.
const LONGEST: usize = 256;
/// Fewer columns would leave most lanes idle.
const NARROWEST: usize = 8;
/// A row of up to this length is mostly the combining of lanes, so it is better turned into a column.
pub(super) const SHORT_ROW: usize = 32;

/// Up to a vector of neighbouring columns.
#[derive(Clone, Copy)]
struct Columns {
    start: usize,
    count: usize,
    length: usize,
    stride: usize,
}

impl Columns {
    #[inline(always)]
    fn rows(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.length).map(move |row| self.start + row * self.stride).map(move |at| at..at + self.count)
    }

    /// The maxima, and the sums of `exp(x - max)`. `keep` sees each row's terms.
    #[inline(always)]
    fn statistics<V: Vector<Scalar = f32>>(self, x: &[f32], mut keep: impl FnMut(Range<usize>, V)) -> (V, V) {
        let (mut max, mut sum) = (V::splat(f32::NEG_INFINITY), V::zero());
        for row in self.rows() {
            max = V::load_partial(&x[row]).greater_or(max);
        }
        for row in self.rows() {
            let power = exp_nonpositive(V::load_partial(&x[row.clone()]) - max);
            keep(row, power);
            sum = sum + power;
        }
        (max, sum)
    }
}

/// Calls `kernel` for stretches of a plane's columns, with all of `result`. It declines what it does not suit.
fn for_each_stretch(
    cpu: &Cpu,
    result: ViewMut<'_>,
    kernel: &(dyn Fn(Columns, &Disjoint<'_, f32>) + Sync),
) -> Result<Outcome> {
    let &[outer, length, inner] = result.dims() else { unreachable!("core passes three dimensions") };
    let step = rows_per_task(length).next_multiple_of(MAX_LANES);
    let stretches = inner.div_ceil(step);
    cpu.write_as::<f32>(Some(result), &mut |result| {
        let result = Disjoint::new(result);
        cpu.threads.for_each_range(outer * stretches, (step / inner).max(1), |units| {
            for unit in units {
                let own = piece(inner, step, unit % stretches);
                let start = unit / stretches * length * inner + own.start;
                kernel(Columns { start, count: own.len(), length, stride: inner }, &result);
            }
        });
    })
}

fn suits(view: &View<'_>) -> bool {
    view.dims()[1] <= LONGEST && view.dims()[2] >= NARROWEST
}

#[inline(always)]
fn vectors<V: Vector>(stretch: Columns) -> impl Iterator<Item = Columns> {
    pieces(stretch.start..stretch.start + stretch.count, V::LANES).map(move |own| Columns {
        start: own.start,
        count: own.len(),
        ..stretch
    })
}

pub(super) fn forward(cpu: &Cpu, input: View<'_>, takes_log: bool, output: ViewMut<'_>) -> Result<Outcome> {
    if !suits(&input) {
        return Ok(Outcome::Declined);
    }
    let x = &*cpu.read_as::<f32>(input)?;
    for_each_stretch(cpu, output, &|stretch, y| {
        // SAFETY: these columns are the task's own.
        let y = inlined!(|row: Range<usize>| unsafe { y.slice(row) });
        dispatch!(cpu.isa, S => for columns in vectors::<<S as Simd>::F32>(stretch) {
            let (max, sum) = columns.statistics(x, inlined!(|row, power: <S as Simd>::F32| power.store_partial(y(row))));
            let by = if takes_log { log(sum) } else { <S as Simd>::F32::splat(1.0) / sum };
            for row in columns.rows() {
                let value = <S as Simd>::F32::load_partial(if takes_log { &x[row.clone()] } else { y(row.clone()) });
                if takes_log { value - max - by } else { value * by }.store_partial(y(row));
            }
        });
    })
}

pub(super) fn backward(
    cpu: &Cpu,
    output: View<'_>,
    grad: View<'_>,
    is_log: bool,
    result: ViewMut<'_>,
) -> Result<Outcome> {
    if !suits(&output) {
        return Ok(Outcome::Declined);
    }
    let (y, dy) = (&*cpu.read_as::<f32>(output)?, &*cpu.read_as::<f32>(grad)?);
    for_each_stretch(cpu, result, &|stretch, dx| {
        dispatch!(cpu.isa, S => for columns in vectors::<<S as Simd>::F32>(stretch) {
            let load = inlined!(|row: &Range<usize>| {
                (<S as Simd>::F32::load_partial(&y[row.clone()]), <S as Simd>::F32::load_partial(&dy[row.clone()]))
            });
            let mut sum = <S as Simd>::F32::zero();
            for row in columns.rows() {
                let (y, dy) = load(&row);
                sum = if is_log { sum + dy } else { y.mul_add(dy, sum) };
            }
            for row in columns.rows() {
                let (y, dy) = load(&row);
                let value = if is_log { exp_nonpositive(y).neg_mul_add(sum, dy) } else { (dy - sum) * y };
                // SAFETY: these columns are the task's own.
                value.store_partial(unsafe { dx.slice(row) });
            }
        });
    })
}

/// The maximum and `ln(sum(exp(x - max)))` of as many rows as there is room for.
pub(super) fn of_short_rows(isa: Isa, rows: &[f32], length: usize, max: &mut [f32], log_sum: &mut [f32]) {
    const TURNED: usize = 4 * MAX_LANES;
    let mut buffer = [0.0; SHORT_ROW * TURNED];
    for group in pieces(0..max.len(), TURNED) {
        let source = Matrix::row_major(&rows[group.start * length..], [group.len(), length], length);
        let turned = copied(isa, source.transposed(), &mut buffer, TURNED).data;
        let all = Columns { start: 0, count: group.len(), length, stride: TURNED };
        dispatch!(isa, S => for columns in vectors::<<S as Simd>::F32>(all) {
            let (greatest, sum) = columns.statistics::<<S as Simd>::F32>(turned, inlined!(|_, _| ()));
            greatest.store_partial(&mut max[group.start + columns.start..]);
            log(sum).store_partial(&mut log_sum[group.start + columns.start..]);
        });
    }
}
