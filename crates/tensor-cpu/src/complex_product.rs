//! Multiplies complex numbers that are stored as pairs, in one pass over memory.

use tensor_core::DType;
use tensor_core::backend::{Outcome, View, ViewMut};

use crate::Cpu;
use crate::copy::TASK_BYTES;
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::{Real, dispatch};

pub(crate) fn multiply(cpu: &Cpu, left: View<'_>, right: View<'_>, output: ViewMut<'_>) -> Outcome {
    if output.dtype == DType::F64 {
        run::<f64>(cpu, left, right, output)
    } else {
        run::<f32>(cpu, left, right, output)
    }
    Outcome::Done
}

#[inline(always)]
pub(crate) fn times<T: Real>([a, b]: [T; 2], [c, d]: [T; 2]) -> [T; 2] {
    [a * c - b * d, a * d + b * c]
}

fn run<T: Real>(cpu: &Cpu, left: View<'_>, right: View<'_>, mut output: ViewMut<'_>) {
    let [left, right] = [left, right].map(|view| contiguous::<T>(&view).as_chunks::<2>().0);
    let step = TASK_BYTES / size_of::<[T; 2]>();
    cpu.threads.for_each_chunk(contiguous_mut::<T>(&mut output).as_chunks_mut::<2>().0, step, |task, mut products| {
        let (mut left, mut start) = (&left[task * step..], task * step % right.len());
        dispatch!(cpu.isa, S => while !products.is_empty() {
            let count = products.len().min(right.len() - start);
            let (own, rest) = std::mem::take(&mut products).split_at_mut(count);
            for ((product, &left), &right) in own.iter_mut().zip(left).zip(&right[start..]) {
                *product = times(left, right);
            }
            (left, start, products) = (&left[own.len()..], 0, rest);
        });
    });
}
