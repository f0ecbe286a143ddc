//! An input or an output of a launch, addressed by position in the launch's order of dimensions.

use std::marker::PhantomData;
use std::ops::Range;

use tensor_core::DType;
use tensor_core::backend::{Layout, View, ViewMut};

use super::TILE;
use super::execute::BLOCK;
use crate::Cpu;
use crate::copy::{copy_run, with_bits};
use crate::memory::{Pooled, bytes, bytes_mut};
use crate::simd::{Isa, Simd, Vector, dispatch};
use crate::walk::Walk;

pub(crate) struct Operand<'a> {
    /// Written through only if it came from a `ViewMut`.
    start: *mut u8,
    /// How many elements from `start` on may be read. An input may be read beyond its layout; an output may not.
    readable: usize,
    walk: Walk<1>,
    addressing: Addressing,
    pub(super) dtype: DType,
    borrow: PhantomData<&'a ()>,
}

/// How a position becomes an offset.
#[derive(Clone, Copy, PartialEq)]
enum Addressing {
    /// They are the same.
    Dense,
    /// It is the remainder by this period, and a whole tile follows it there.
    Periodic(usize),
    Walked,
}

/// The longest pattern that is written out. A few of them stay in the second-level cache.
const LONGEST_PERIOD: usize = 64 * TILE;
/// How many times a pattern must be used for writing it out to pay.
const FEWEST_USES: usize = 4;

// SAFETY: inputs are only read, and the methods that touch an output demand positions that the caller has to itself.
unsafe impl Sync for Operand<'_> {}

/// How a range of positions lies in memory.
pub(super) enum Place {
    /// The elements follow one another, and so many from the first on may be read.
    Consecutive(*mut u8, usize),
    /// They are all this one.
    Repeated(*const u8),
    Scattered,
}

impl<'a> Operand<'a> {
    /// `order` lists the dimensions, outermost first.
    pub fn input(view: &View<'a>, order: &[usize]) -> Self {
        let bytes = bytes(view.buffer);
        let mut operand = Operand::new(bytes.as_ptr().cast_mut(), bytes.len(), view.dtype, view.layout, order);
        operand.readable = (bytes.len() >> view.dtype.size().ilog2()) - view.layout.offset();
        operand
    }

    pub(super) fn output(view: &'a mut ViewMut<'_>, order: &[usize]) -> Self {
        let bytes = bytes_mut(view.buffer);
        Operand::new(bytes.as_mut_ptr(), bytes.len(), view.dtype, view.layout, order)
    }

    fn new(buffer: *mut u8, length: usize, dtype: DType, layout: &Layout, order: &[usize]) -> Self {
        assert!(layout.end() * dtype.size() <= length, "a view lies within its buffer");
        let walk = Walk::new(layout.dims(), [layout.strides()], order);
        let is_dense = walk.numel() == 1 || matches!(walk.axes(), [only] if only.strides == [1]);
        Operand {
            start: buffer.wrapping_add(layout.offset() * dtype.size()),
            readable: 0,
            addressing: if is_dense { Addressing::Dense } else { Addressing::Walked },
            walk,
            dtype,
            borrow: PhantomData,
        }
    }

    /// Whether consecutive positions are far apart in memory although others are close, so that walking it would
    /// fetch each cache line many times.
    pub(super) fn is_transposed(&self) -> bool {
        let [inner, outer @ ..] = self.walk.axes() else { return false };
        inner.size > 8 && inner.strides[0] > 8 && outer.iter().any(|axis| axis.strides == [1])
    }

    /// Every so many positions it jumps in memory, and a tile across that must be packed.
    pub(super) fn run_length(&self) -> usize {
        if self.addressing == Addressing::Walked { self.walk.inner().size } else { usize::MAX }
    }

    /// Whether each of its runs is consecutive elements or one element, for a tile of any length.
    pub(super) fn has_plain_runs(&self) -> bool {
        match self.addressing {
            Addressing::Dense => true,
            Addressing::Periodic(_) => false,
            Addressing::Walked => self.walk.inner().strides[0] <= 1,
        }
    }

    /// The address of position 0, if the others follow it.
    #[inline]
    pub(super) fn dense_start(&self) -> Option<*mut u8> {
        (self.addressing == Addressing::Dense).then_some(self.start)
    }

    /// Writes out a short pattern that the input repeats many times, such as a bias, so that no tile of up to `tile`
    /// positions has to be packed.
    ///
    /// # Safety
    ///
    /// The operand must not be used once the result is dropped.
    pub(super) unsafe fn unroll(&mut self, cpu: &Cpu, tile: usize) -> Option<Pooled<u8>> {
        let [_, .., repeats] = self.walk.axes() else { return None };
        let period = self.walk.numel() / repeats.size;
        // Long runs need no packing, and come from a nearer cache than their pattern would.
        let has_long_runs = self.walk.inner().size >= TILE && period > FEWEST_USES * TILE;
        if repeats.strides != [0]
            || period > LONGEST_PERIOD
            || has_long_runs
            || period * repeats.size < FEWEST_USES * (period + tile)
        {
            return None;
        }
        let mut pattern = cpu.scratch::<u8>((period + tile + BLOCK) * self.dtype.size()).ok()?;
        // SAFETY: the positions exist by the test above, and the pattern has room.
        unsafe { self.pack(cpu.isa, 0..period + tile, pattern.as_mut_ptr()) };
        (self.start, self.readable) = (pattern.as_mut_ptr(), period + tile);
        self.addressing = Addressing::Periodic(period);
        Some(pattern)
    }

    /// The positions are no more than the tile that it was unrolled for.
    #[inline(always)]
    pub(super) fn place(&self, positions: &Range<usize>) -> Place {
        let (offset, stride) = match self.addressing {
            Addressing::Walked => match self.walk.locate(positions.start) {
                ([offset], run) if run >= positions.len() => (offset, self.walk.inner().strides[0]),
                _ => return Place::Scattered,
            },
            Addressing::Dense => (positions.start, 1),
            Addressing::Periodic(period) => (positions.start % period, 1),
        };
        let first = self.start.wrapping_add(offset * self.dtype.size());
        match stride {
            0 => Place::Repeated(first),
            1 => Place::Consecutive(first, self.readable.saturating_sub(offset).max(positions.len())),
            _ => Place::Scattered,
        }
    }

    /// Copies the elements at `positions`, whose place is not consecutive, to consecutive ones.
    ///
    /// # Safety
    ///
    /// The positions must exist and nothing else may write them. `packed` must be aligned, and have room for them and
    /// one more block.
    pub(super) unsafe fn pack(&self, isa: Isa, positions: Range<usize>, packed: *mut u8) {
        let [stride] = self.walk.inner().strides;
        if stride == 0 && self.dtype.size() == 4 {
            // SAFETY: the caller's promise.
            return dispatch!(isa, S => unsafe { self.pack_repeats::<<S as Simd>::F32>(positions, packed.cast()) });
        }
        with_bits!(self.dtype.size(), T => {
            let mut next = packed.cast::<T>();
            // SAFETY: the caller's promise, and the assertion in `new`.
            self.walk.for_each_run(positions, |[offset], length| unsafe {
                copy_run(self.start.cast::<T>().add(offset), next, [stride, 1], length);
                next = next.add(length);
            });
        });
    }

    /// For a value per row or channel. Each run is written in whole cache lines, and the next overwrites the excess.
    #[inline(always)]
    unsafe fn pack_repeats<V: Vector<Scalar = f32>>(&self, positions: Range<usize>, mut next: *mut f32) {
        self.walk.for_each_run(
            positions,
            #[inline(always)]
            |[offset], length| {
                // SAFETY: as in `pack`.
                unsafe {
                    let value = V::splat(*self.start.cast::<f32>().add(offset));
                    for line in 0..length.div_ceil(16) {
                        for first in (0..16).step_by(V::LANES) {
                            value.write(next.add(line * 16 + first));
                        }
                    }
                    next = next.add(length);
                }
            },
        );
    }

    /// The inverse of [`Operand::pack`].
    ///
    /// # Safety
    ///
    /// As `pack`. It must be an output, and nothing else may read the positions either.
    pub(super) unsafe fn unpack(&self, positions: Range<usize>, packed: *const u8) {
        let [stride] = self.walk.inner().strides;
        with_bits!(self.dtype.size(), T => {
            let mut next = packed.cast::<T>();
            // SAFETY: the caller's promise, and the assertion in `new`.
            self.walk.for_each_run(positions, |[offset], length| unsafe {
                copy_run(next, self.start.cast::<T>().add(offset), [1, stride], length);
                next = next.add(length);
            });
        });
    }
}
