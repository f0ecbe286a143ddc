//! Matrix products, and the building blocks that convolution and attention share with them.

mod batch;
mod blocked;
mod convert;
mod dots;
mod few_rows;
mod integer;
mod matrix;
mod pairs;
mod panels;
mod small;
mod stream;
#[cfg(test)]
mod tests;
mod thin;
mod tile;
mod tiny;

use std::num::Wrapping;

pub(crate) use crate::threads::pieces;
use batch::Batch;
pub(crate) use blocked::{DEPTH, RIGHT_BYTES, TASK_WORK, padded};
pub(crate) use convert::{convert, copied, widened};
pub(crate) use dots::{Arranged, dots};
use half::{bf16, f16};
pub(crate) use matrix::{Matrix, MatrixMut, even_step, last_two, piece};
pub(crate) use panels::Panels;
pub(crate) use stream::{add_rows_for_each, add_up};
use tensor_core::backend::{Product, Products, ViewMut};
use tensor_core::{DType, Result};
pub(crate) use tile::{Bias, Tile, Update, multiply};

use crate::Cpu;
use crate::simd::Float;

impl Products for Cpu {
    fn matmul(&self, product: Product<'_>, mut output: ViewMut<'_>) -> Result<()> {
        let output = &mut output;
        match (output.dtype, output.dtype.size()) {
            (DType::F16, _) => floats::<f16>(self, Batch::new(product, output)),
            (DType::BF16, _) => floats::<bf16>(self, Batch::new(product, output)),
            (DType::F32, _) => floats::<f32>(self, Batch::new(product, output)),
            (DType::F64, _) => floats::<f64>(self, Batch::new(product, output)),
            (_, 1) => integer::run::<Wrapping<u8>>(self, Batch::new(product, output)),
            (_, 2) => integer::run::<Wrapping<u16>>(self, Batch::new(product, output)),
            (_, 4) => integer::run::<Wrapping<u32>>(self, Batch::new(product, output)),
            _ => integer::run::<Wrapping<u64>>(self, Batch::new(product, output)),
        }
    }
}

fn floats<T: Float>(cpu: &Cpu, batch: Batch<'_, T>) -> Result<()> {
    let ([rows, _, columns], is_small) = (batch.sizes(), small::suits(cpu.isa, &batch));
    // A lone product with a weight must give each row the bits that it has alone, so `small` goes first only in a batch.
    let are_many_small = is_small && batch.count() > 1;
    let (beats_tiny, beats_few_rows) = (are_many_small && columns >= small::FEWEST_COLUMNS, are_many_small && rows > 1);
    if tiny::suits(batch.sizes()) && !beats_tiny {
        tiny::run(cpu, batch)
    } else if few_rows::suits(batch.left, batch.right) && !beats_few_rows {
        few_rows::run(cpu, batch)
    } else if is_small {
        small::run(cpu, batch)
    } else if thin::suits(batch.left, batch.right) {
        thin::run(cpu, batch)
    } else if thin::suits(batch.right.transposed(), batch.left.transposed()) {
        let batch = batch.transposed();
        if few_rows::suits(batch.left, batch.right) { few_rows::run(cpu, batch) } else { thin::run(cpu, batch) }
    } else {
        blocked::run(cpu, batch)
    }
}

/// A product in `f32` whose right operand is stored in halves.
pub(crate) fn by_halves<W: Float<Real = f32>>(cpu: &Cpu, product: Product<'_>, mut output: ViewMut<'_>) -> Result<()> {
    let batch = Batch::<f32, W>::new(product, &mut output);
    if few_rows::suits(batch.left, batch.right) {
        few_rows::run(cpu, batch)
    } else {
        blocked::run_unswapped(cpu, batch)
    }
}
