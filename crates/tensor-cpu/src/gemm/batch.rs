//! A batch of products, and the part of it that one task computes.

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Pod;
use smallvec::SmallVec;
use tensor_core::backend::{Layout, Product, ViewMut};

use super::{Matrix, MatrixMut};
use crate::memory::{elements, elements_mut};
use crate::threads::Disjoint;

/// The operands are those of the first product.
pub(super) struct Batch<'a, T> {
    pub left: Matrix<'a, T>,
    pub right: Matrix<'a, T>,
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
pub(super) struct Part<'a, T> {
    pub left: Matrix<'a, T>,
    pub right: Matrix<'a, T>,
    pub bias: Option<Matrix<'a, T>>,
    pub output: MatrixMut<'a, T>,
}

fn last_two(values: &[usize]) -> [usize; 2] {
    *values.last_chunk().expect("the operands of a product are matrices")
}

impl<'a, T: Pod + Send + Sync> Batch<'a, T> {
    pub fn new(product: Product<'a>, output: &'a mut ViewMut<'_>) -> Self {
        let matrix = |view| Matrix {
            data: elements(&view),
            shape: last_two(view.dims()),
            strides: last_two(view.layout.strides()),
        };
        let layout: &Layout = output.layout;
        let axis = |dim: usize| Axis {
            size: layout.dims()[dim],
            left: product.left.layout.strides()[dim],
            right: product.right.layout.strides()[dim],
            bias: product.bias.map_or(0, |bias| bias.layout.strides()[dim]),
            output: layout.strides()[dim],
        };
        let mut batch = Batch {
            left: matrix(product.left),
            right: matrix(product.right),
            bias: product.bias.map(matrix),
            output_strides: last_two(layout.strides()),
            alpha: product.alpha,
            beta: product.beta,
            axes: (0..layout.rank() - 2).map(axis).filter(|axis| axis.size > 1).collect(),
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

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// The rows, the depth and the columns of each product.
    pub fn sizes(&self) -> [usize; 3] {
        [self.left.shape[0], self.left.shape[1], self.right.shape[1]]
    }

    /// Where product `index` starts in the left and right operands, the bias and the output.
    fn offsets(&self, mut index: usize) -> [usize; 4] {
        let mut offsets = [0; 4];
        for axis in self.axes.iter().rev() {
            for (offset, stride) in offsets.iter_mut().zip([axis.left, axis.right, axis.bias, axis.output]) {
                *offset += index % axis.size * stride;
            }
            index /= axis.size;
        }
        offsets
    }

    /// The left and right operands of product `index`.
    pub fn operands(&self, index: usize) -> (Matrix<'a, T>, Matrix<'a, T>) {
        let [left, right, ..] = self.offsets(index);
        (self.left.shifted(left), self.right.shifted(right))
    }

    /// Cuts each output into blocks of `steps` rows and columns, and runs tasks that take `per_task` blocks each.
    /// `task` gets its blocks with the number of their product and their first column.
    pub fn for_each_part(
        &self,
        cpu: &crate::Cpu,
        steps: [usize; 2],
        per_task: usize,
        task: &(dyn Fn(&mut dyn Iterator<Item = (Part<'_, T>, usize, usize)>) -> tensor_core::Result<()> + Sync),
    ) -> tensor_core::Result<()> {
        let [rows, _, columns] = self.sizes();
        let (down, across) = (rows.div_ceil(steps[0]), columns.div_ceil(steps[1]));
        let blocks = self.count() * down * across;
        cpu.threads.try_for_each(blocks.div_ceil(per_task), |index| {
            task(&mut super::piece(blocks, per_task, index).map(|block| {
                let (product, block) = (block / (down * across), block % (down * across));
                let rows = super::piece(rows, steps[0], block / across);
                let columns = super::piece(columns, steps[1], block % across);
                // SAFETY: each block is handed out once, and an output does not overlap itself.
                (unsafe { self.part(product, rows, columns.clone()) }, product, columns.start)
            }))
        })
    }

    /// # Safety
    ///
    /// Nothing else may touch this block of the output while the result lives.
    unsafe fn part(&self, index: usize, rows: Range<usize>, columns: Range<usize>) -> Part<'_, T> {
        let ([left, right, bias, output], strides) = (self.offsets(index), self.output_strides);
        let output = output + rows.start * strides[0] + columns.start * strides[1];
        Part {
            // SAFETY: the caller's promise.
            output: unsafe { MatrixMut::part_of(&self.output, output, [rows.len(), columns.len()], strides) },
            left: self.left.shifted(left).rows(rows.clone()),
            right: self.right.shifted(right).columns(columns.clone()),
            bias: self.bias.map(|matrix| matrix.shifted(bias).block(rows, columns)),
        }
    }
}
