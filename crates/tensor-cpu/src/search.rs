//! Binary search in sorted rows.

use bytemuck::Pod;
use tensor_core::DType;
use tensor_core::backend::{Outcome, View, ViewMut};

use crate::Cpu;
use crate::memory::{contiguous, contiguous_mut};

/// Enough searches to pay for a task.
const TASK: usize = 1024;

pub(crate) fn search_sorted(
    cpu: &Cpu,
    sequences: View<'_>,
    values: View<'_>,
    right: bool,
    places: ViewMut<'_>,
) -> Outcome {
    match values.dtype {
        DType::F32 => run::<f32>(cpu, sequences, values, right, places),
        DType::F64 => run::<f64>(cpu, sequences, values, right, places),
        DType::I64 => run::<i64>(cpu, sequences, values, right, places),
        _ => return Outcome::Declined,
    }
    Outcome::Done
}

fn run<T: Pod + PartialOrd + Sync>(
    cpu: &Cpu,
    sequences: View<'_>,
    values: View<'_>,
    right: bool,
    mut places: ViewMut<'_>,
) {
    let (length, count) = (sequences.dims()[1], values.dims()[1]);
    let (sequences, values) = (contiguous::<T>(&sequences), contiguous::<T>(&values));
    cpu.threads.for_each_chunk(contiguous_mut::<i64>(&mut places), TASK, |task, places| {
        for (place, at) in places.iter_mut().zip(task * TASK..) {
            let (sequence, value) = (&sequences[at / count * length..][..length], &values[at]);
            *place = match value.partial_cmp(value) {
                None => length,
                _ if right => sequence.partition_point(|entry| entry <= value),
                _ => sequence.partition_point(|entry| entry < value),
            } as i64;
        }
    });
}
