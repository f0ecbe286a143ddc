//! Running sums, products and extremes along the middle of `[outer, length, inner]`.

#![allow(unsafe_code)]

use std::hint::select_unpredictable;

use bytemuck::Pod;
use tensor_core::DType;
use tensor_core::backend::{Outcome, ReduceOp, View, ViewMut};

use super::Number;
use super::fold::beats;
use super::pass::TASK;
use crate::Cpu;
use crate::gemm::piece;
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::dispatch;
use crate::threads::Disjoint;

/// How many columns run side by side.
const BAND: usize = 256;
/// Fewer columns are better each kept in a register.
const NARROWEST_BAND: usize = 8;
/// How many of those run at once, since each is one chain of dependent steps.
const ABREAST: usize = 4;

pub(super) fn scan(cpu: &Cpu, op: ReduceOp, input: View<'_>, output: ViewMut<'_>) {
    match input.dtype {
        // The total runs in `f64`, as in PyTorch, or its error would grow with the length.
        DType::F32 => totals(cpu, op, input, output, f64::from, |total| total as f32),
        DType::F64 => totals(cpu, op, input, output, |value: f64| value, |total| total),
        _ => totals(cpu, op, input, output, |value: u64| value, |total| total),
    }
}

fn totals<T: Pod + Send + Sync, Total: Number>(
    cpu: &Cpu,
    op: ReduceOp,
    input: View<'_>,
    output: ViewMut<'_>,
    widen: impl Fn(T) -> Total + Sync + Copy,
    narrow: impl Fn(Total) -> T + Sync + Copy,
) {
    if op == ReduceOp::Sum {
        Scan { first: widen, next: |total: Total, value, _| total.plus(widen(value)), result: narrow }
            .run(cpu, input, output);
    } else {
        Scan { first: widen, next: |total: Total, value, _| total.times(widen(value)), result: narrow }
            .run(cpu, input, output);
    }
}

pub(crate) fn running_extreme(cpu: &Cpu, input: View<'_>, greatest: bool, positions: ViewMut<'_>) -> Outcome {
    match input.dtype {
        DType::F32 => records::<f32>(cpu, input, greatest, positions),
        DType::F64 => records::<f64>(cpu, input, greatest, positions),
        DType::I64 => records::<i64>(cpu, input, greatest, positions),
        _ => return Outcome::Declined,
    }
    Outcome::Done
}

fn records<T: Number>(cpu: &Cpu, input: View<'_>, greatest: bool, positions: ViewMut<'_>) {
    let next = |(best, at): (T, i64), value: T, row: usize| {
        let stays = beats(greatest, best, value);
        (select_unpredictable(stays, best, value), select_unpredictable(stays, at, row as i64))
    };
    Scan { first: |value: T| (value, 0), next, result: |(_, at): (T, i64)| at }.run(cpu, input, positions);
}

/// The state after a line's first value, the state after one more at some row, and the output for a state.
struct Scan<First, Next, Output> {
    first: First,
    next: Next,
    result: Output,
}

impl<First: Sync, Next: Sync, Output: Sync> Scan<First, Next, Output> {
    fn run<T: Pod + Sync, State: Copy, R: Pod + Send>(&self, cpu: &Cpu, input: View<'_>, mut output: ViewMut<'_>)
    where
        First: Fn(T) -> State,
        Next: Fn(State, T, usize) -> State,
        Output: Fn(State) -> R,
    {
        let &[outer, length, inner] = input.dims() else { unreachable!("core passes three dimensions") };
        let (values, results, plane) = (contiguous::<T>(&input), contiguous_mut::<R>(&mut output), length * inner);
        if inner < NARROWEST_BAND {
            let step = (TASK / plane).max(1) * plane;
            return cpu.threads.for_each_chunk(results, step, |task, results| {
                let (values, lines) = (&values[task * step..][..results.len()], results.len() / length);
                let start = |line: usize| line / inner * plane + line % inner;
                for line in (0..lines / ABREAST).map(|group| group * ABREAST) {
                    self.lines::<_, _, _, ABREAST>(
                        values,
                        results,
                        std::array::from_fn(|k| start(line + k)),
                        length,
                        inner,
                    );
                }
                for line in lines - lines % ABREAST..lines {
                    self.lines(values, results, [start(line)], length, inner);
                }
            });
        }
        let (bands, results) = (inner.div_ceil(BAND), Disjoint::new(results));
        cpu.threads.for_each_range(outer * bands, TASK.div_ceil(length * inner.min(BAND)), |units| {
            let mut states = [(self.first)(values[0]); BAND];
            dispatch!(cpu.isa, S => for unit in units {
                let columns = piece(inner, BAND, unit % bands);
                for row in 0..length {
                    let start = unit / bands * plane + row * inner + columns.start;
                    // SAFETY: these columns of this plane are the task's own.
                    let results = unsafe { results.slice(start..start + columns.len()) };
                    for ((state, result), &value) in states.iter_mut().zip(results).zip(&values[start..]) {
                        *state = if row == 0 { (self.first)(value) } else { (self.next)(*state, value, row) };
                        *result = (self.result)(*state);
                    }
                }
            });
        });
    }

    #[inline(always)]
    fn lines<T: Copy, State: Copy, R, const N: usize>(
        &self,
        values: &[T],
        results: &mut [R],
        starts: [usize; N],
        length: usize,
        stride: usize,
    ) where
        First: Fn(T) -> State,
        Next: Fn(State, T, usize) -> State,
        Output: Fn(State) -> R,
    {
        assert!(
            values.len() == results.len() && starts.iter().all(|start| start + (length - 1) * stride < values.len())
        );
        let mut states = starts.map(|start| (self.first)(values[start]));
        starts.iter().zip(states).for_each(|(&start, state)| results[start] = (self.result)(state));
        for row in 1..length {
            for (state, start) in states.iter_mut().zip(starts) {
                // SAFETY: by the assertion.
                unsafe {
                    *state = (self.next)(*state, *values.get_unchecked(start + row * stride), row);
                    *results.get_unchecked_mut(start + row * stride) = (self.result)(*state);
                }
            }
        }
    }
}
