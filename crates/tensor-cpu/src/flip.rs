//! Copies with some dimensions reversed.

use bytemuck::{cast_slice, cast_slice_mut};
use tensor_core::backend::{Outcome, PerDim, View, ViewMut};

use crate::Cpu;
use crate::copy::{TASK_BYTES, with_bits};
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::dispatch;

pub(crate) fn flip(cpu: &Cpu, source: View<'_>, dims: u64, mut output: ViewMut<'_>) -> Outcome {
    // Neighbours that are both reversed, or both not, act as one dimension. So the two kinds alternate.
    let (mut sizes, mut is_inner_reversed, mut is_reversed) = (PerDim::new(), false, None);
    for (dim, &size) in source.dims().iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
        let kind = dims >> dim & 1 == 1;
        is_inner_reversed |= sizes.is_empty() && kind;
        match sizes.last_mut() {
            Some(inner) if is_reversed == Some(kind) => *inner *= size,
            _ => sizes.push(size),
        }
        is_reversed = Some(kind);
    }
    with_bits!(source.dtype.size(), T => {
        let (source, output) = (contiguous::<T>(&source), contiguous_mut::<T>(&mut output));
        // A few elements that stay together, as a pixel's channels do, move as one.
        let (outer, pixel) = (&sizes[1..], if is_inner_reversed || sizes.len() == 1 { 0 } else { sizes[0] * size_of::<T>() });
        match pixel {
            2 => copy_pixels::<2>(cpu, outer, cast_slice(source), cast_slice_mut(output)),
            3 => copy_pixels::<3>(cpu, outer, cast_slice(source), cast_slice_mut(output)),
            4 => copy_pixels::<4>(cpu, outer, cast_slice(source), cast_slice_mut(output)),
            8 => copy_pixels::<8>(cpu, outer, cast_slice(source), cast_slice_mut(output)),
            12 => copy_pixels::<12>(cpu, outer, cast_slice(source), cast_slice_mut(output)),
            16 => copy_pixels::<16>(cpu, outer, cast_slice(source), cast_slice_mut(output)),
            _ => copy_rows(cpu, &sizes, is_inner_reversed, source, output),
        }
    });
    Outcome::Done
}

fn copy_pixels<const BYTES: usize>(cpu: &Cpu, sizes: &[usize], source: &[u8], output: &mut [u8]) {
    copy_rows(cpu, sizes, true, source.as_chunks::<BYTES>().0, output.as_chunks_mut::<BYTES>().0);
}

/// `sizes` are innermost first, and every other one is reversed.
fn copy_rows<T: Copy + Send + Sync>(
    cpu: &Cpu,
    sizes: &[usize],
    is_inner_reversed: bool,
    source: &[T],
    output: &mut [T],
) {
    let (length, step) = (sizes[0], TASK_BYTES / size_of::<T>());
    let source_row = |mut row: usize| {
        let (mut found, mut stride, mut is_reversed) = (0, 1, !is_inner_reversed);
        for &size in &sizes[1..] {
            let index;
            (row, index) = if row < size { (0, row) } else { (row / size, row % size) };
            found += stride * if is_reversed { size - 1 - index } else { index };
            (stride, is_reversed) = (stride * size, !is_reversed);
        }
        &source[found * length..][..length]
    };
    cpu.threads.for_each_chunk(output, step, |task, mut output| {
        let (mut row, mut column) = (task * step / length, task * step % length);
        dispatch!(cpu.isa, S => while !output.is_empty() {
            let count = output.len().min(length - column);
            let (part, rest) = std::mem::take(&mut output).split_at_mut(count);
            if is_inner_reversed {
                let reversed = source_row(row)[..length - column].iter().rev();
                part.iter_mut().zip(reversed).for_each(|(to, &from)| *to = from);
            } else {
                part.copy_from_slice(&source_row(row)[column..][..part.len()]);
            }
            (output, row, column) = (rest, row + 1, 0);
        });
    });
}
