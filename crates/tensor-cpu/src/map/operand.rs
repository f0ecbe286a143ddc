//! An input or an output of a launch, addressed by position in the launch's order of dimensions.

use std::marker::PhantomData;
use std::ops::Range;

use tensor_core::DType;
use tensor_core::backend::{Layout, View, ViewMut};

use crate::copy::{copy_run, with_bits};
use crate::memory::{bytes, bytes_mut};
use crate::walk::Walk;

pub(crate) struct Operand<'a> {
    /// Written through only if it came from a `ViewMut`.
    start: *mut u8,
    /// How many elements from `start` on may be read. An input may be read beyond its layout; an output may not.
    readable: usize,
    walk: Walk<1>,
    pub(super) dtype: DType,
    borrow: PhantomData<&'a ()>,
}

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
        Operand {
            start: buffer.wrapping_add(layout.offset() * dtype.size()),
            readable: 0,
            walk,
            dtype,
            borrow: PhantomData,
        }
    }

    pub(super) fn is_uniform(&self) -> bool {
        matches!(self.walk.axes(), [only] if only.strides == [0])
    }

    /// Whether consecutive positions are far apart in memory although others are close, so that walking it would
    /// fetch each cache line many times.
    pub(super) fn is_transposed(&self) -> bool {
        let [inner, outer @ ..] = self.walk.axes() else { return false };
        inner.size > 8 && inner.strides[0] > 8 && outer.iter().any(|axis| axis.strides == [1])
    }

    #[inline]
    pub(super) fn place(&self, positions: &Range<usize>) -> Place {
        let (inner, size) = (self.walk.inner(), self.dtype.size());
        let ([offset], run) = self.walk.locate(positions.start);
        let first = self.start.wrapping_add(offset * size);
        match inner.strides {
            [1] if run >= positions.len() => {
                Place::Consecutive(first, self.readable.saturating_sub(offset).max(positions.len()))
            }
            [0] if run >= positions.len() => Place::Repeated(first),
            _ => Place::Scattered,
        }
    }

    /// Copies the elements at `positions` to consecutive ones.
    ///
    /// # Safety
    ///
    /// The positions must exist, nothing else may write them, and `packed` must be aligned and have room for them.
    pub(super) unsafe fn pack(&self, positions: Range<usize>, packed: *mut u8) {
        let [stride] = self.walk.inner().strides;
        with_bits!(self.dtype.size(), T => {
            let mut next = packed.cast::<T>();
            // SAFETY: the caller's promise, and the assertion in `new`.
            self.walk.for_each_run(positions, |[offset], length| unsafe {
                copy_run(self.start.cast::<T>().add(offset), next, [stride, 1], length);
                next = next.add(length);
            });
        });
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
