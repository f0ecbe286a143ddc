//! Row-major traversal of `N` strided operands of one shape, as runs along the innermost dimension.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;
use tensor_core::backend::{Layout, PerDim};
use tensor_core::internal::sort_indices;

pub(crate) type Axis<const N: usize> = tensor_core::backend::Axis<[usize; N]>;

/// Dimensions of size 1 are dropped, and those that one stride can walk are merged, so runs are as long as can be.
pub(crate) struct Walk<const N: usize> {
    /// Innermost first. There is one at least.
    axes: SmallVec<[Axis<N>; 4]>,
}

/// The dimensions, outermost first, in the order in which `layout` lies in memory. Broadcast ones go outside.
pub(crate) fn memory_order(layout: &Layout) -> PerDim {
    let mut order: PerDim = (0..layout.rank()).collect();
    if !layout.is_contiguous() {
        sort_indices(&mut order, |dim| Reverse(layout.strides()[dim].wrapping_sub(1)));
    }
    order
}

impl<const N: usize> Walk<N> {
    const SINGLE: Axis<N> = Axis { size: 1, strides: [0; N] };

    /// `order` lists the dimensions to walk, outermost first.
    pub fn new(dims: &[usize], strides: [&[usize]; N], order: &[usize]) -> Self {
        let mut axes = SmallVec::<[Axis<N>; 4]>::new();
        for &dim in order.iter().rev().filter(|&&dim| dims[dim] != 1) {
            let axis = Axis { size: dims[dim], strides: strides.map(|strides| strides[dim]) };
            if !axes.last_mut().is_some_and(|inner| inner.absorb(&axis)) {
                axes.push(axis);
            }
        }
        if axes.is_empty() {
            axes.push(Self::SINGLE);
        }
        Walk { axes }
    }

    /// Of operands that are all contiguous.
    #[inline]
    pub fn line(size: usize) -> Self {
        Walk { axes: SmallVec::from_buf_and_len([Axis { size, strides: [1; N] }; 4], 1) }
    }

    /// Innermost first.
    #[inline]
    pub fn axes(&self) -> &[Axis<N>] {
        &self.axes
    }

    #[inline]
    pub fn inner(&self) -> Axis<N> {
        self.axes[0]
    }

    pub fn numel(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// Takes an axis out of the walk.
    pub fn remove(&mut self, position: usize) -> Axis<N> {
        std::mem::replace(&mut self.axes[position], Self::SINGLE)
    }

    /// Takes the innermost axis out, so that runs go along the next, which must exist. Returns its size and strides.
    pub fn pop_inner(&mut self) -> (usize, [usize; N]) {
        let Axis { size, strides } = self.axes.remove(0);
        (size, strides)
    }

    /// The offsets of the element at `position`, and how many elements are left in its run.
    #[inline]
    pub fn locate(&self, position: usize) -> ([usize; N], usize) {
        let (offsets, [column, _]) = self.coordinates(position);
        (offsets, self.inner().size - column)
    }

    /// The offsets, and the indices along the two innermost axes.
    #[inline]
    fn coordinates(&self, mut position: usize) -> ([usize; N], [usize; 2]) {
        let (mut offsets, mut indices) = ([0; N], [0; 2]);
        for (depth, axis) in self.axes.iter().enumerate() {
            let index;
            (position, index) =
                if position < axis.size { (0, position) } else { (position / axis.size, position % axis.size) };
            offsets = std::array::from_fn(|operand| offsets[operand] + index * axis.strides[operand]);
            if depth < 2 {
                indices[depth] = index;
            }
        }
        (offsets, indices)
    }

    /// Calls `run(offsets, length)` for each stretch of `positions` that the strides of [`Walk::inner`] cover.
    #[inline(always)]
    pub fn for_each_run(&self, positions: Range<usize>, mut run: impl FnMut([usize; N], usize)) {
        let (inner, next) = (self.inner(), self.axes.get(1).copied().unwrap_or(Self::SINGLE));
        let mut position = positions.start;
        while position < positions.end {
            let (mut offsets, [mut column, mut row]) = self.coordinates(position);
            while row < next.size && position < positions.end {
                let length = (inner.size - column).min(positions.end - position);
                run(offsets, length);
                offsets = std::array::from_fn(|k| offsets[k] - column * inner.strides[k] + next.strides[k]);
                (position, column, row) = (position + length, 0, row + 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Axis, Walk};

    #[test]
    fn dimensions_merge_only_where_every_operand_allows_it() {
        let walk = Walk::new(&[2, 3, 1, 4], [&[12, 4, 99, 1], &[0, 0, 7, 1]], &[0, 1, 2, 3]);
        assert_eq!(walk.axes(), [Axis { size: 4, strides: [1, 1] }, Axis { size: 6, strides: [4, 0] }]);
    }

    #[test]
    fn runs_start_and_end_anywhere() {
        let mut runs = Vec::new();
        Walk::new(&[2, 2, 3], [&[100, 10, 2]], &[0, 1, 2]).for_each_run(2..11, |[at], length| runs.push((at, length)));
        assert_eq!(runs, [(4, 1), (10, 3), (100, 3), (110, 2)]);
    }
}
