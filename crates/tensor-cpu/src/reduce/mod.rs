//! Reductions, scans and sorting.

mod extreme;
mod fold;
mod narrow;
mod pass;
mod radix;
pub(crate) mod scan;
pub(crate) mod sort;
#[cfg(test)]
mod tests;

use bytemuck::cast_slice_mut;
use fold::Fold;
pub(crate) use fold::{Number, beats};
use narrow::NarrowExtremes;
use pass::Extent;
use tensor_core::backend::{Class, Layout, PerDim, Program, ReduceOp, Reductions, View, ViewMut};
use tensor_core::internal::sort_indices;
use tensor_core::{DType, Result};

use crate::Cpu;
use crate::map::{MapPlan, Operand, TILE, convert_view, with_inputs};
use crate::memory::bytes_mut;
use crate::simd::select_isa;
use crate::walk::memory_order;

impl Reductions for Cpu {
    fn reduce(
        &self,
        op: ReduceOp,
        program: &Program,
        inputs: &[View<'_>],
        dims: u64,
        output: ViewMut<'_>,
    ) -> Result<()> {
        let (order, extent) = arrange(program, &inputs[0], dims);
        let numel = extent.outer * extent.inner;
        let dtype = if matches!(op, ReduceOp::ArgMax | ReduceOp::ArgMin) { DType::I64 } else { program.class.dtype() };
        let run = |results: &mut [u8]| {
            with_inputs(self, inputs, &order, TILE, &mut |inputs| {
                let plan = MapPlan::new(self.isa, program, numel * extent.length, inputs, &[]).with_longest_tiles();
                reduce_middle(self, op, &plan, extent, results)
            })
        };
        if dtype == output.dtype && order.iter().filter(|&&dim| output.dims()[dim] != 1).is_sorted() {
            return run(&mut bytes_mut(output.buffer)[output.layout.offset() * dtype.size()..][..numel * dtype.size()]);
        }
        let mut results = self.scratch::<u8>(numel.saturating_mul(dtype.size()))?;
        run(&mut results)?;
        let in_order = output.layout.permuted(&order);
        convert_view(
            self,
            results.view(dtype, &Layout::contiguous(in_order.dims())),
            ViewMut { layout: &in_order, ..output },
        )
    }

    fn scan(&self, op: ReduceOp, input: View<'_>, output: ViewMut<'_>) -> Result<()> {
        scan::scan(self, op, input, output);
        Ok(())
    }

    fn argsort(&self, input: View<'_>, descending: bool, positions: ViewMut<'_>) -> Result<()> {
        sort::select(self, input, descending, 0, positions)
    }
}

/// An order of the dimensions in which the reduced ones lie together, and the sizes that it gives.
///
/// A plain reduction follows its input through memory. One with a program or a cast follows the shape, as it would if
/// that result had been stored first: so fusing changes no bit.
fn arrange(program: &Program, input: &View<'_>, dims: u64) -> (PerDim, Extent) {
    let (layout, is_plain) = (input.layout, program.instructions.len() == 1 && input.dtype == program.class.dtype());
    let mut natural = if is_plain { memory_order(layout) } else { (0..layout.rank()).collect() };
    sort_indices(&mut natural, |dim| layout.dims()[dim] != 1);
    let is_reduced = |dim: &usize| dims >> dim & 1 == 1;
    let size = |dims: &[usize]| dims.iter().map(|&dim| layout.dims()[dim]).product::<usize>();

    let (front, inner) = natural.split_at(natural.iter().rposition(is_reduced).map_or(0, |last| last + 1));
    let last_run = &front[front.iter().rposition(|dim| !is_reduced(dim)).map_or(0, |kept| kept + 1)..];
    let (reduced, outer): (PerDim, PerDim) = front.iter().copied().partition(is_reduced);
    let extent = Extent { outer: size(&outer), length: size(&reduced), inner: size(inner), run: size(last_run) };
    (outer.iter().chain(&reduced).chain(inner).copied().collect(), extent)
}

fn reduce_middle(cpu: &Cpu, op: ReduceOp, plan: &MapPlan<'_>, extent: Extent, results: &mut [u8]) -> Result<()> {
    match plan.class() {
        Class::F32 => {
            reduce_as(cpu, op, select_isa!(cpu.isa, S => Fold::<f32>::of_floats::<S>(op)), plan, extent, results)
        }
        Class::F64 => {
            reduce_as(cpu, op, select_isa!(cpu.isa, S => Fold::<f64>::of_floats::<S>(op)), plan, extent, results)
        }
        Class::I64 => {
            reduce_as(cpu, op, select_isa!(cpu.isa, S => Fold::<i64>::of_integers::<S>(op)), plan, extent, results)
        }
        Class::U64 => {
            reduce_as(cpu, op, select_isa!(cpu.isa, S => Fold::<u64>::of_integers::<S>(op)), plan, extent, results)
        }
    }
}

/// Makes passes until one value is left along the middle.
fn reduce_as<T: Number>(
    cpu: &Cpu,
    op: ReduceOp,
    fold: Fold<T>,
    plan: &MapPlan<'_>,
    extent: Extent,
    results: &mut [u8],
) -> Result<()> {
    if matches!(op, ReduceOp::ArgMax | ReduceOp::ArgMin) {
        extreme::positions(&cpu.threads, fold, plan, extent, cast_slice_mut(results));
        return Ok(());
    }
    let (class, narrow) = (plan.class(), NarrowExtremes::new(op, plan, extent));
    let segments = narrow.as_ref().map_or(extent.segments(), NarrowExtremes::segments);
    let pass = |totals: &mut [T]| match &narrow {
        Some(narrow) => narrow.pass(cpu, cast_slice_mut(totals)),
        None => pass::pass(&cpu.threads, fold, plan, extent, totals),
    };
    if segments == 1 {
        pass(cast_slice_mut(results));
        return Ok(());
    }
    let (layout, identity) = (Layout::contiguous(&[extent.outer * segments * extent.inner]), Program::identity(class));
    let mut partial = cpu.scratch::<T>(layout.numel())?;
    pass(&mut partial);
    let input = [Operand::input(&partial.view(class.dtype(), &layout), &[0])];
    let plan = MapPlan::new(cpu.isa, &identity, layout.numel(), &input, &[]);
    reduce_as(cpu, op, fold, &plan, Extent { length: segments, run: segments, ..extent }, results)
}
