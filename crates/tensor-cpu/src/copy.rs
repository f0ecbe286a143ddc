//! Copies between layouts, bit for bit.

#![allow(unsafe_code)]

use bytemuck::Pod;
use tensor_core::backend::{View, ViewMut};

use crate::Cpu;
use crate::memory::{elements, elements_mut};
use crate::simd::{MAX_LANES, Simd, Vector, dispatch};
use crate::threads::{Disjoint, pieces};
use crate::walk::{Walk, memory_order};

/// Less would not pay for handing a task to another thread.
pub(crate) const TASK_BYTES: usize = 64 << 10;
const SHORT_COPY: usize = 2 << 10;
/// The side of the squares that a transpose goes by. Each reads and writes whole cache lines.
const SQUARE: usize = 16;
/// The columns and rows of the target in one task of a transpose.
const BLOCK: [usize; 2] = [256, 64];

/// Evaluates `$body` with `$T` standing for the unsigned integer of `$size` bytes.
macro_rules! with_bits {
    ($size:expr, $T:ident => $body:expr) => {
        $crate::copy::with_bits!(@arms $size, $T, $body, 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
    (@arms $size:expr, $T:ident, $body:expr, $($bytes:pat => $type:ty),+) => {
        match $size {
            $($bytes => {
                type $T = $type;
                $body
            })+
        }
    };
}

pub(crate) use with_bits;

pub(crate) fn copy(cpu: &Cpu, source: View<'_>, mut target: ViewMut<'_>) {
    let (from, to) = (source.layout, target.layout);
    let walk = Walk::new(to.dims(), [from.strides(), to.strides()], &memory_order(to));
    with_bits!(source.dtype.size(), T => {
        let (source, target) = (elements::<T>(&source), elements_mut::<T>(&mut target));
        copy_elements(cpu, walk, &source[..from.end() - from.offset()], &mut target[..to.end() - to.offset()]);
    });
}

/// The slices hold every element that the walk addresses.
fn copy_elements<T: Pod + Send + Sync>(cpu: &Cpu, mut walk: Walk<2>, source: &[T], target: &mut [T]) {
    let (inner, target) = (walk.inner(), Disjoint::new(target));
    if let Some(table) = ShortAxes::take(&mut walk) {
        return table.copy(cpu, &walk, source, &target);
    }
    let along_source = walk.axes().iter().position(|axis| axis.strides[0] == 1);
    let Some(across) = along_source.filter(|_| inner.strides[0] > 1 && inner.strides[1] == 1) else {
        return copy_runs(cpu, walk, source, &target);
    };

    let (columns, rows) = (walk.remove(0), walk.remove(across));
    let (from_stride, to_stride) = (columns.strides[0], rows.strides[1]);
    // A thin matrix gets a block that is longer the other way.
    let area = BLOCK[0] * BLOCK[1];
    let width = columns.size.min(BLOCK[0].max((area / rows.size).next_multiple_of(SQUARE)));
    let height = rows.size.min((area / width).next_multiple_of(SQUARE));
    let (across, down) = (columns.size.div_ceil(width), rows.size.div_ceil(height));
    cpu.threads.for_each_range(walk.numel() * across * down, (area / (width * height)).max(1), |blocks| {
        for block in blocks {
            let (column, row) = (block % across * width, block / across % down * height);
            let ([from, to], _) = walk.locate(block / (across * down));
            // SAFETY: the block is within the slices, and no other block has its targets.
            unsafe {
                let block = Rectangle {
                    source: source.as_ptr().add(from + column * from_stride + row),
                    target: target.as_ptr().add(to + row * to_stride + column),
                    from_stride,
                    to_stride,
                };
                block.transpose(cpu, width.min(columns.size - column), height.min(rows.size - row));
            }
        }
    });
}

/// Innermost axes that are too short for runs or transposes, and together consecutive in the target: where each of
/// their elements lies in the source.
struct ShortAxes(Vec<usize>);

impl ShortAxes {
    /// The offsets of a longer table would take longer to find than they save.
    const MOST_ELEMENTS: usize = 512;
    const FEWEST_USES: usize = 16;

    /// Takes them out of the walk, if there are several.
    fn take(walk: &mut Walk<2>) -> Option<ShortAxes> {
        let (mut elements, most) = (1, Self::MOST_ELEMENTS.min(walk.numel() / Self::FEWEST_USES));
        let count = walk
            .axes()
            .iter()
            .take_while(|axis| {
                let joins = axis.size < SQUARE && axis.strides[1] == elements && elements * axis.size <= most;
                elements *= axis.size;
                joins
            })
            .count();
        let has_runs = walk.inner().strides[0] <= 1 && walk.inner().size >= SQUARE / 2;
        if count < 2 || has_runs {
            return None;
        }
        let mut offsets = vec![0];
        for _ in 0..count {
            let (size, [stride, _]) = walk.pop_inner();
            offsets = (0..size).flat_map(|at| offsets.iter().map(move |offset| offset + at * stride)).collect();
        }
        Some(ShortAxes(offsets))
    }

    fn copy<T: Pod + Send + Sync>(&self, cpu: &Cpu, walk: &Walk<2>, source: &[T], target: &Disjoint<'_, T>) {
        let (offsets, [from_step, to_step]) = (&self.0[..], walk.inner().strides);
        cpu.threads.for_each_range(walk.numel(), TASK_BYTES / size_of::<T>() / offsets.len(), |positions| {
            walk.for_each_run(positions, |[from, to], length| {
                for (from, to) in (0..length).map(|at| (from + at * from_step, to + at * to_step)) {
                    // SAFETY: no other position of the walk has these targets.
                    let (source, targets) = (&source[from..], unsafe { target.slice(to..to + offsets.len()) });
                    targets.iter_mut().zip(offsets).for_each(|(target, &offset)| *target = source[offset]);
                }
            });
        });
    }
}

/// Goes along the innermost axis, or if that is very short, several times along the next.
fn copy_runs<T: Pod + Send + Sync>(cpu: &Cpu, mut walk: Walk<2>, source: &[T], target: &Disjoint<'_, T>) {
    let is_short = matches!(walk.axes(), [inner, next, ..] if inner.size <= 4 && next.size > 2 * inner.size);
    let (repeats, [from_step, to_step]) = if is_short { walk.pop_inner() } else { (1, [0; 2]) };
    let strides = walk.inner().strides;
    cpu.threads.for_each_range(walk.numel(), TASK_BYTES / size_of::<T>() / repeats, |positions| {
        walk.for_each_run(positions, |[from, to], length| {
            for repeat in 0..repeats {
                let (from, to) = (from + repeat * from_step, to + repeat * to_step);
                // SAFETY: the run is within the slices, and no other position of the walk has its targets.
                unsafe { copy_run(source.as_ptr().add(from), target.as_ptr().add(to), strides, length) };
            }
        });
    });
}

/// Copies `length` elements, with the source's and the target's stride.
///
/// # Safety
///
/// They must all be in bounds, and the targets must be the caller's alone.
#[inline(always)]
pub(crate) unsafe fn copy_run<T: Copy>(source: *const T, target: *mut T, strides: [usize; 2], length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match strides {
            // For a longer run glibc takes `rep movsb`, which on Zen crawls if the two sides are aligned differently.
            [1, 1] if length * size_of::<T>() > SHORT_COPY && source.addr() % 32 != target.addr() % 32 => {
                for part in pieces(0..length, SHORT_COPY / size_of::<T>()) {
                    target.add(part.start).copy_from_nonoverlapping(source.add(part.start), part.len());
                }
            }
            [1, 1] if length > 4 => target.copy_from_nonoverlapping(source, length),
            [0, 1] => std::slice::from_raw_parts_mut(target, length).fill(*source),
            // The parts of complex numbers. With the stride known, the compiler shuffles vectors.
            [2, 1] => (0..length).for_each(|index| *target.add(index) = *source.add(2 * index)),
            [1, 2] => (0..length).for_each(|index| *target.add(2 * index) = *source.add(index)),
            [from, to] => (0..length).for_each(|index| *target.add(index * to) = *source.add(index * from)),
        }
    }
}

/// Row `i`, column `j` goes from `source[j * from_stride + i]` to `target[i * to_stride + j]`.
#[derive(Clone, Copy)]
struct Rectangle<T> {
    source: *const T,
    target: *mut T,
    from_stride: usize,
    to_stride: usize,
}

impl<T: Copy> Rectangle<T> {
    /// # Safety
    ///
    /// As [`copy_run`], here and below.
    unsafe fn transpose(self, cpu: &Cpu, columns: usize, rows: usize) {
        let whole = |size: usize| if size_of::<T>() >= 4 { size - size % (SQUARE / 2) } else { 0 };
        // SAFETY: the caller's promise. Vectors move bits unchanged, so floats stand in for any type of their size.
        unsafe {
            let (done_columns, done_rows) = match size_of::<T>() {
                4 => dispatch!(cpu.isa, S => self.squares::<<S as Simd>::F32>(whole(columns), whole(rows))),
                8 => dispatch!(cpu.isa, S => self.squares::<<S as Simd>::F64>(whole(columns), whole(rows))),
                _ => (0, 0),
            };
            self.at(done_columns, 0).singly(columns - done_columns, done_rows);
            self.at(0, done_rows).singly(columns, rows - done_rows);
        }
    }

    #[inline(always)]
    fn at(self, column: usize, row: usize) -> Self {
        let source = self.source.wrapping_add(column * self.from_stride + row);
        Rectangle { source, target: self.target.wrapping_add(row * self.to_stride + column), ..self }
    }

    /// Transposes as much as whole vectors cover, and returns how many columns and rows that is.
    #[inline(always)]
    unsafe fn squares<V: Vector>(self, columns: usize, rows: usize) -> (usize, usize) {
        if V::LANES == 1 {
            return (0, 0);
        }
        let (columns, rows) = (columns - columns % V::LANES, rows - rows % V::LANES);
        for first_row in (0..rows).step_by(SQUARE) {
            for column in (0..columns).step_by(V::LANES) {
                for row in (first_row..rows.min(first_row + SQUARE)).step_by(V::LANES) {
                    let (square, mut vectors) = (self.at(column, row), [V::zero(); MAX_LANES]);
                    for (index, vector) in vectors[..V::LANES].iter_mut().enumerate() {
                        // SAFETY: the caller's promise.
                        *vector = unsafe { V::read(square.at(index, 0).source.cast()) };
                    }
                    V::transpose(&mut vectors);
                    for (index, vector) in vectors[..V::LANES].iter().enumerate() {
                        // SAFETY: the caller's promise.
                        unsafe { vector.write(square.at(0, index).target.cast()) };
                    }
                }
            }
        }
        (columns, rows)
    }

    #[inline(never)]
    unsafe fn singly(self, columns: usize, rows: usize) {
        // The inner loop takes the longer side, in pieces short enough that their cache lines stay in L1.
        let (long, short, strides) =
            if columns >= rows { (columns, rows, [self.from_stride, 1]) } else { (rows, columns, [1, self.to_stride]) };
        let piece = if short > 4 { SQUARE } else { 16 * SQUARE };
        for first in (0..long).step_by(piece) {
            for line in 0..short {
                let run = if columns >= rows { self.at(first, line) } else { self.at(line, first) };
                // SAFETY: the caller's promise.
                unsafe { copy_run(run.source, run.target, strides, piece.min(long - first)) };
            }
        }
    }
}
