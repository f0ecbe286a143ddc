//! Means over the uneven windows of adaptive pooling, a plane at a time, and their gradient.

use std::ops::Range;

use tensor_core::Result;
use tensor_core::backend::{Outcome, View, ViewMut};

use crate::Cpu;
use crate::simd::dispatch;

/// The elements of the larger side that make a task.
const TASK: usize = 1 << 14;

fn windows(inputs: usize, outputs: usize) -> Vec<Range<usize>> {
    (0..outputs).map(|output| output * inputs / outputs..((output + 1) * inputs).div_ceil(outputs)).collect()
}

pub(crate) fn mean(cpu: &Cpu, source: View<'_>, is_gradient: bool, output: ViewMut<'_>) -> Result<Outcome> {
    let [from, to] = [source.dims(), output.dims()].map(|dims| [dims[1], dims[2]]);
    let ([height, width], pooled) = if is_gradient { (to, from) } else { (from, to) };
    let (rows, columns, source) =
        (windows(height, pooled[0]), windows(width, pooled[1]), &*cpu.read_as::<f32>(source)?);
    let (from, to) = (from[0] * from[1], to[0] * to[1]);
    let per_task = TASK.div_ceil(from.max(to));
    cpu.write_as::<f32>(Some(output), &mut |output| {
        cpu.threads.for_each_chunk(output, per_task * to, |task, output| {
            let line = &mut vec![0.0; width][..];
            let planes = output.chunks_mut(to).zip(source[task * per_task * from..].chunks(from));
            dispatch!(cpu.isa, S => for (output, source) in planes {
                if is_gradient { spread(&rows, &columns, source, line, output) } else { pool(&rows, &columns, source, line, output) }
            });
        });
    })
}

#[inline(always)]
fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

/// The rows of a window are summed first, which takes whole vectors.
#[inline(always)]
fn pool(rows: &[Range<usize>], columns: &[Range<usize>], plane: &[f32], line: &mut [f32], means: &mut [f32]) {
    for (rows, means) in rows.iter().zip(means.chunks_mut(columns.len())) {
        line.fill(0.0);
        for row in rows.clone() {
            add(line, &plane[row * line.len()..]);
        }
        for (columns, mean) in columns.iter().zip(means) {
            *mean = line[columns.clone()].iter().sum::<f32>() / (rows.len() * columns.len()) as f32;
        }
    }
}

#[inline(always)]
fn spread(rows: &[Range<usize>], columns: &[Range<usize>], grads: &[f32], line: &mut [f32], plane: &mut [f32]) {
    plane.fill(0.0);
    for (rows, grads) in rows.iter().zip(grads.chunks(columns.len())) {
        line.fill(0.0);
        for (columns, grad) in columns.iter().zip(grads) {
            let share = grad / (rows.len() * columns.len()) as f32;
            line[columns.clone()].iter_mut().for_each(|sum| *sum += share);
        }
        for row in rows.clone() {
            add(&mut plane[row * line.len()..], line);
        }
    }
}
