//! A batch of products, and the part of it that one task computes.

#![allow(unsafe_code)]

use bytemuck::Pod;
use smallvec::SmallVec;
use tensor_core::Result;
use tensor_core::backend::{Layout, Product, ViewMut};

use super::{Matrix, MatrixMut, last_two};
use crate::Cpu;
use crate::memory::elements_mut;
use crate::simd::{Float, Isa, Real, Vector, VectorOf, dispatch};
use crate::threads::Disjoint;

/// The operands are those of the first product. The right one may be stored as a narrower `W`.
pub(super) struct Batch<'a, T, W = T> {
    pub left: Matrix<'a, T>,
    pub right: Matrix<'a, W>,
    pub bias: Option<Matrix<'a, T>>,
    pub output_strides: [usize; 2],
    pub alpha: f64,
    pub beta: f64,
    output: Disjoint<'a, T>,
    axes: SmallVec<[Axis; 4]>,
}

/// A batch dimension, and the stride of each operand along it.
struct Axis {
    size: usize,
    left: usize,
    right: usize,
    bias: usize,
    output: usize,
}

/// A block of one product's output, and what it depends on.
pub(super) struct Part<'a, T, W = T> {
    pub left: Matrix<'a, T>,
    pub right: Matrix<'a, W>,
    pub bias: Option<Matrix<'a, T>>,
    pub output: MatrixMut<'a, T>,
}

impl<T: Float, W> Part<'_, T, W> {
    /// Sets an element of the output to `value + bias + beta * output`.
    #[inline(always)]
    pub fn update(&mut self, row: usize, column: usize, mut value: T::Real, beta: T::Real) {
        let output = self.output.at(row, column);
        if let Some(bias) = &self.bias {
            value += bias.at(row, column).widen();
        }
        if beta != Real::ZERO {
            value += beta * output.widen();
        }
        *output = T::narrow(value);
    }

    /// Updates the output's rows from `first` on with `alpha * sums`.
    pub fn finish(&mut self, isa: Isa, first: usize, sums: Matrix<'_, T::Real>, alpha: T::Real, beta: T::Real) {
        let is_dense = self.output.has_dense_rows() && self.bias.is_none_or(|bias| bias.has_dense_rows());
        for (row, sums) in (0..sums.shape[0]).map(|row| (first + row, sums.row(row))) {
            if is_dense && beta == Real::ZERO {
                let (bias, output) = (self.bias.map(|bias| bias.row(row)), self.output.row(row));
                dispatch!(isa, S => for at in (0..sums.len()).step_by(VectorOf::<T, S>::LANES) {
                    let scaled = VectorOf::<T, S>::load_partial(&sums[at..]) * Vector::splat(alpha);
                    let value = if let Some(bias) = bias { scaled + T::load_partial::<S>(&bias[at..]) } else { scaled };
                    T::store_partial::<S>(value, &mut output[at..]);
                });
            } else {
                sums.iter().enumerate().for_each(|(column, &sum)| self.update(row, column, alpha * sum, beta));
            }
        }
    }
}

/// The blocks of a task, each with the number of its product and its first column.
pub(super) struct Parts<'a, T, W> {
    batch: &'a Batch<'a, T, W>,
    steps: [usize; 2],
    remaining: usize,
    /// The product, row and column of the next block.
    next: [usize; 3],
}

impl<'a, T: Pod + Send + Sync, W: Pod + Sync> Iterator for Parts<'a, T, W> {
    type Item = (Part<'a, T, W>, usize, usize);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        let (batch, [product, row, column], [m, _, n]) = (self.batch, self.next, self.batch.sizes());
        let (rows, columns) = (row..m.min(row + self.steps[0]), column..n.min(column + self.steps[1]));
        self.next = match (rows.end < m, columns.end < n) {
            (_, true) => [product, row, columns.end],
            (true, false) => [product, rows.end, 0],
            (false, false) => [product + 1, 0, 0],
        };
        let ([left, right, bias, output], strides) = (batch.offsets(product), batch.output_strides);
        let output = output + row * strides[0] + column * strides[1];
        let part = Part {
            // SAFETY: `for_each_part` hands out each block once, and an output does not overlap itself.
            output: unsafe { MatrixMut::part_of(&batch.output, output, [rows.len(), columns.len()], strides) },
            left: batch.left.shifted(left).rows(rows.clone()),
            right: batch.right.shifted(right).columns(columns.clone()),
            bias: batch.bias.map(|matrix| matrix.shifted(bias).block(rows, columns)),
        };
        Some((part, product, column))
    }
}

impl<T: Pod> Batch<'_, T> {
    /// The same work, as `output^T = right^T @ left^T`.
    pub fn transposed(mut self) -> Self {
        (self.left, self.right) = (self.right.transposed(), self.left.transposed());
        self.bias = self.bias.map(Matrix::transposed);
        self.output_strides.reverse();
        for axis in &mut self.axes {
            (axis.left, axis.right) = (axis.right, axis.left);
        }
        self
    }
}

impl<'a, T: Pod + Send + Sync, W: Pod + Sync> Batch<'a, T, W> {
    pub fn new(product: Product<'a>, output: &'a mut ViewMut<'_>) -> Self {
        let layout: &Layout = output.layout;
        let mut batch = Batch {
            left: Matrix::of(product.left),
            right: Matrix::of(product.right),
            bias: product.bias.map(Matrix::of),
            output_strides: last_two(layout).1,
            alpha: product.alpha,
            beta: product.beta,
            axes: batch_axes(&product, layout),
            output: Disjoint::new(elements_mut(output)),
        };
        batch.stack_rows();
        batch
    }

    /// Makes one taller product of those that share their right operand, where the strides allow it.
    fn stack_rows(&mut self) {
        while let Some(axis) = self.axes.last().filter(|axis| axis.right == 0) {
            let rows = self.left.shape[0];
            if rows == 1 {
                (self.left.strides[0], self.output_strides[0]) = (axis.left, axis.output);
                self.bias.iter_mut().for_each(|bias| bias.strides[0] = axis.bias);
            } else if axis.left != rows * self.left.strides[0]
                || axis.output != rows * self.output_strides[0]
                || self.bias.is_some_and(|bias| axis.bias != rows * bias.strides[0])
            {
                return;
            }
            self.left.shape[0] *= axis.size;
            self.bias.iter_mut().for_each(|bias| bias.shape[0] *= axis.size);
            self.axes.pop();
        }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// The rows, the depth and the columns of each product.
    pub fn sizes(&self) -> [usize; 3] {
        [self.left.shape[0], self.left.shape[1], self.right.shape[1]]
    }

    /// Where product `index` starts in the left and right operands, the bias and the output.
    #[inline]
    fn offsets(&self, mut index: usize) -> [usize; 4] {
        let mut offsets = [0; 4];
        for axis in self.axes.iter().rev() {
            // Most batches have one axis, and need no division.
            let at;
            (at, index) = if index < axis.size { (index, 0) } else { (index % axis.size, index / axis.size) };
            for (offset, stride) in offsets.iter_mut().zip([axis.left, axis.right, axis.bias, axis.output]) {
                *offset += at * stride;
            }
        }
        offsets
    }

    /// The left and right operands of product `index`.
    pub fn operands(&self, index: usize) -> (Matrix<'a, T>, Matrix<'a, W>) {
        let [left, right, ..] = self.offsets(index);
        (self.left.shifted(left), self.right.shifted(right))
    }

    /// Cuts each output into blocks of `steps` rows and columns, and runs tasks that take `per_task` blocks each.
    ///
    /// Each running task borrows a workspace. They are all made first, so a product that fails has written nothing.
    pub fn for_each_part<S: Send>(
        &mut self,
        cpu: &Cpu,
        steps: [usize; 2],
        per_task: usize,
        workspace: &dyn Fn() -> Result<S>,
        task: &(dyn Fn(Parts<'_, T, W>, &mut S) + Sync),
    ) -> Result<()> {
        let (batch, [rows, _, columns]) = (&*self, self.sizes());
        let (down, across) = (rows.div_ceil(steps[0]), columns.div_ceil(steps[1]));
        let blocks = self.count() * down * across;
        let parts = |index: usize| {
            let first = index * per_task;
            let next = [first / (down * across), first / across % down * steps[0], first % across * steps[1]];
            Parts { batch, steps, remaining: per_task.min(blocks - first), next }
        };
        cpu.threads
            .for_each_with(blocks.div_ceil(per_task), workspace, &|index, workspace| task(parts(index), workspace))
    }
}

/// Outermost first, without those of size 1.
fn batch_axes(product: &Product<'_>, layout: &Layout) -> SmallVec<[Axis; 4]> {
    let axis = |dim: usize| Axis {
        size: layout.dims()[dim],
        left: product.left.layout.strides()[dim],
        right: product.right.layout.strides()[dim],
        bias: product.bias.map_or(0, |bias| bias.layout.strides()[dim]),
        output: layout.strides()[dim],
    };
    (0..layout.rank() - 2).map(axis).filter(|axis| axis.size > 1).collect()
}
