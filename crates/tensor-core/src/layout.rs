//! Where each element of a tensor lies in its buffer, and the rearrangements that move no data.

#![allow(missing_docs, reason = "only backends see this type, and its accessors need no words")]

use crate::error::{Result, bail, ensure};
use crate::shape::{PerDim, Shape, check_sizes};
use crate::sort_indices::sort_indices;

/// Element `[i, j, ...]` is at `offset + i * strides[0] + j * strides[1] + ...`, counted in elements.
///
/// Strides are never negative. They are 0 along broadcast dimensions, and mean nothing along those of size 1.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: Shape,
    strides: PerDim,
    offset: usize,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Layout {
        Layout::new(self.dims(), self.strides(), self.offset)
    }
}

impl Layout {
    /// Of the two parts of each complex number, as a last dimension.
    pub(crate) fn of_parts(&self) -> Layout {
        let strides: PerDim = self.strides.iter().map(|stride| stride.wrapping_mul(2)).collect();
        Layout::new(self.dims(), &strides, 2 * self.offset).inserted(self.rank(), 2, 1)
    }

    /// Whether a last dimension of size 2 lies as complex numbers do.
    pub(crate) fn has_pairs(&self) -> bool {
        let mut axes = self.axes().rev();
        let is_aligned = |(size, stride): (usize, usize)| size == 1 || stride.is_multiple_of(2);
        self.numel() == 0 || (axes.next() == Some((2, 1)) && axes.all(is_aligned) && self.offset.is_multiple_of(2))
    }

    /// The reverse of [`of_parts`](Self::of_parts).
    pub(crate) fn of_pairs(&self) -> Layout {
        let strides: PerDim = self.strides[..self.rank() - 1].iter().map(|stride| stride / 2).collect();
        Layout::new(&self.dims()[..self.rank() - 1], &strides, self.offset / 2)
    }

    #[inline]
    pub fn new(dims: &[usize], strides: &[usize], offset: usize) -> Layout {
        debug_assert_eq!(dims.len(), strides.len());
        Layout { shape: dims.into(), strides: PerDim::from_slice(strides), offset }
    }

    /// Row-major from the start of a buffer. The product of the sizes must not overflow.
    #[inline]
    pub fn contiguous(dims: &[usize]) -> Layout {
        let mut strides = PerDim::from_slice(dims);
        let mut step = 1;
        for stride in strides.iter_mut().rev() {
            let size = std::mem::replace(stride, step);
            step *= size.max(1);
        }
        Layout { shape: dims.into(), strides, offset: 0 }
    }

    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.shape
    }

    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    #[inline]
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size and stride of each dimension, outermost first.
    #[inline]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the elements lie in row-major order without gaps, from `offset` on.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut step = 1;
        for (size, stride) in self.axes().rev() {
            if size != 1 && stride != step {
                return self.shape.contains(&0);
            }
            step *= size;
        }
        true
    }

    /// One past the last element that is addressed; 0 if there is none.
    pub fn end(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        self.offset + 1 + self.axes().map(|(size, stride)| (size - 1) * stride).sum::<usize>()
    }

    /// False only if no two elements share an address.
    pub fn may_overlap(&self) -> bool {
        let mut order: PerDim = (0..self.rank()).filter(|&dim| self.shape[dim] != 1).collect();
        sort_indices(&mut order, |dim| self.strides[dim]);
        let mut span = 1;
        for dim in order {
            let (size, stride) = (self.shape[dim], self.strides[dim]);
            if size == 0 || stride < span {
                return !self.shape.contains(&0);
            }
            span += (size - 1) * stride;
        }
        false
    }

    /// Every `step`th of the indices along `dim`, `length` of them from `start`. They must exist.
    pub fn sliced(&self, dim: usize, start: usize, length: usize, step: usize) -> Layout {
        let mut layout = self.clone();
        layout.shape.0[dim] = length;
        if length > 0 {
            layout.offset += start * self.strides[dim];
        }
        if length > 1 {
            layout.strides[dim] *= step;
        }
        layout
    }

    /// One index along `dim`, which is dropped.
    pub fn selected(&self, dim: usize, index: usize) -> Layout {
        let mut layout = self.clone();
        layout.shape.0.remove(dim);
        layout.offset += index * layout.strides.remove(dim);
        layout
    }

    /// A new dimension before `dim`.
    pub fn inserted(&self, dim: usize, size: usize, stride: usize) -> Layout {
        let mut layout = self.clone();
        layout.shape.0.insert(dim, size);
        layout.strides.insert(dim, stride);
        layout
    }

    /// Dimension `i` of the result is dimension `order[i]` of this.
    pub fn permuted(&self, order: &[usize]) -> Layout {
        Layout {
            shape: order.iter().map(|&dim| self.shape[dim]).collect(),
            strides: order.iter().map(|&dim| self.strides[dim]).collect(),
            offset: self.offset,
        }
    }

    /// The same shape without gaps, its dimensions in the same order in memory.
    pub fn compacted(&self) -> Layout {
        let mut layout = Layout::contiguous(self.dims());
        if !self.is_contiguous() && !self.may_overlap() {
            let mut order: PerDim = (0..self.rank()).rev().collect();
            sort_indices(&mut order, |dim| self.strides[dim]);
            let mut step = 1;
            for dim in order {
                layout.strides[dim] = step;
                step *= self.shape[dim];
            }
        }
        layout
    }

    /// Repeats elements along new leading dimensions and along those of size 1.
    pub fn broadcast_to(&self, dims: &[usize]) -> Result<Layout> {
        ensure!(self.rank() <= dims.len(), Shape, "shape {} does not broadcast to {dims:?}", self.shape);
        check_sizes(dims)?;
        let mut strides = PerDim::from_elem(0, dims.len());
        for ((size, stride), (&target, slot)) in self.axes().rev().zip(dims.iter().zip(&mut strides).rev()) {
            if size == target {
                *slot = stride;
            } else if size != 1 {
                bail!(Shape, "shape {} does not broadcast to {dims:?}", self.shape);
            }
        }
        Ok(Layout { shape: dims.into(), strides, offset: self.offset })
    }

    /// The same elements in row-major order under other sizes with the same product, if strides can express that.
    pub fn reshaped(&self, dims: &[usize]) -> Option<Layout> {
        let mut layout = Layout::contiguous(dims);
        layout.offset = self.offset;
        if self.is_contiguous() {
            return Some(layout);
        }
        // A run is a stretch of old dimensions that one stride walks. No new dimension may straddle two runs.
        let mut old = self.axes().rev().filter(|&(size, _)| size != 1).peekable();
        let (mut left_in_run, mut step) = (1, 1);
        for (&size, stride) in dims.iter().zip(&mut layout.strides).rev() {
            if size != 1 && left_in_run == 1 {
                (left_in_run, step) = old.next()?;
                while let Some((outer, _)) = old.next_if(|&(_, stride)| stride == left_in_run * step) {
                    left_in_run *= outer;
                }
            }
            if left_in_run % size != 0 {
                return None;
            }
            *stride = step;
            left_in_run /= size;
            step *= size;
        }
        Some(layout)
    }
}
