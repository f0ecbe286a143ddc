//! The tile interpreter, which does all elementwise work.
//!
//! The positions of a launch are numbered in the order in which its first output lies in memory, and cut into tiles.
//! An operand is used where it lies if the tile's part of it is consecutive and needs no conversion, and is packed
//! into the L1 cache otherwise. The program then runs on each block of the tile, which it keeps in vector registers.

#![allow(unsafe_code)]

mod code;
mod each;
mod execute;
mod machine;
mod narrow;
mod numbers;
mod one_op;
mod operand;
mod plan;
mod scalar;
#[cfg(test)]
mod tests;
mod wide;
mod working_memory;

use std::ops::Range;

use execute::BLOCK;
pub(crate) use machine::Machine;
use narrow::NarrowLaunch;
pub(crate) use operand::Operand;
pub(crate) use plan::MapPlan;
use smallvec::SmallVec;
use tensor_core::Result;
use tensor_core::backend::{
    Class, Elementwise, Instruction, Layout, Map, PerDim, Program, Register, View, ViewMut, check_one_shape, ensure,
};

use crate::Cpu;
use crate::copy::copy;
use crate::memory::Pooled;
use crate::threads::pieces;
use crate::walk::memory_order;

/// The positions that are interpreted at once. The slots of a long program's operands then stay in the L1 cache.
pub(crate) const TILE: usize = 512;
/// For a short program, whose work on a [`TILE`] would take no longer than finding it.
const LONG_TILE: usize = 4 * TILE;
/// The positions from which long tiles pay, since a pattern must be written out for them.
const MANY_TILES: usize = 16 * LONG_TILE;
/// The most instructions of a short program, its loads included.
const SHORT_PROGRAM: usize = 4;
/// A smaller operand stays in the cache, whatever the order of its walk.
const REORDER_FROM: usize = 1 << 13;

type Operands<'a> = SmallVec<[Operand<'a>; 4]>;

/// Cuts `positions` into tiles.
#[inline]
pub(crate) fn tiles(positions: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    pieces(positions, TILE)
}

impl Elementwise for Cpu {
    fn map(&self, program: &Program, inputs: &[View<'_>], outputs: &mut [ViewMut<'_>]) -> Result<()> {
        check_one_shape(inputs, outputs)?;
        one_op::try_run(self, program, inputs, outputs).map_or_else(|| interpret(self, program, inputs, outputs), Ok)
    }

    fn map_each(&self, maps: &mut [Map<'_>]) -> Result<()> {
        each::map_each(self, maps)
    }
}

#[inline(never)]
fn interpret(cpu: &Cpu, program: &Program, inputs: &[View<'_>], outputs: &mut [ViewMut<'_>]) -> Result<()> {
    let (numel, order) = (outputs[0].layout.numel(), memory_order(outputs[0].layout));
    let outputs: Operands<'_> = outputs.iter_mut().map(|output| Operand::output(output, &order)).collect();
    let dtypes = (inputs.iter().map(|input| input.dtype), outputs.iter().map(|output| output.dtype));
    if let Some(narrow) = NarrowLaunch::new(program, dtypes.0, dtypes.1) {
        return with_inputs(cpu, inputs, &order, narrow.tile(), &mut |inputs| {
            narrow.run(cpu, numel, inputs, &outputs);
            Ok(())
        });
    }
    let is_short = program.instructions.len() <= SHORT_PROGRAM && numel >= MANY_TILES;
    with_inputs(cpu, inputs, &order, if is_short { LONG_TILE } else { TILE }, &mut |inputs| {
        let mut plan = MapPlan::new(cpu.isa, program, numel, inputs, &outputs);
        // Tiles that end where the runs of broadcast and strided operands do need no packing. Streaming needs them aligned.
        let shortest = |operands: &[Operand<'_>]| operands.iter().map(Operand::run_length).fold(numel, usize::min);
        let run = Some(shortest(inputs).min(shortest(&outputs)))
            .filter(|&run| run >= TILE && (run == numel || !plan.streams));
        // Operands that are used where they lie take no room in the L1 cache, however long the program is.
        let lies_ready = |operand: &Operand<'_>| operand.dtype == program.class.dtype() && operand.has_plain_runs();
        if run.is_some() && (is_short || (numel >= MANY_TILES && inputs.iter().chain(&outputs[..]).all(lies_ready))) {
            plan.tile = LONG_TILE;
        }
        let step = plan.task_length();
        if may_divide_by_zero(program) {
            cpu.threads.try_for_each(numel.div_ceil(step), |task| {
                let mut machine = Machine::new(&plan);
                // SAFETY: nothing writes until the whole launch is checked.
                let fails = tiles(task * step..numel.min((task + 1) * step))
                    .any(|tile| unsafe { machine.divides_by_zero(tile) });
                ensure!(!fails, Arithmetic, "integer division by zero");
                Ok(())
            })?;
        }
        cpu.threads.for_each_range(numel, step, |positions| {
            let mut machine = Machine::new(&plan);
            let (run, end) = (run.unwrap_or(numel), positions.end);
            let runs =
                pieces(positions.start / run * run..end, run).map(|whole| whole.start.max(positions.start)..whole.end);
            for tile in runs.flat_map(|run| pieces(run, plan.tile)) {
                // Only whole blocks are written in place, so a long tile leaves its last elements to a short one.
                let cut = if tile.len() > TILE { tile.end - tile.len() % BLOCK } else { tile.end };
                for part in [tile.start..cut, cut..tile.end].into_iter().filter(|part| !part.is_empty()) {
                    // SAFETY: no other task has these positions, and outputs overlap nothing.
                    unsafe { machine.run(part) };
                }
            }
        });
        Ok(())
    })
}

fn may_divide_by_zero(program: &Program) -> bool {
    let is_safe = |divisor: Register| match program.instructions[usize::from(divisor)] {
        Instruction::Constant(index) => program.constants[usize::from(index)] != 0,
        _ => false,
    };
    let may_fail = |step: &Instruction| matches!(*step, Instruction::Binary(op, _, by) if op.divides() && !is_safe(by));
    program.can_fail() && program.instructions.iter().any(may_fail)
}

/// Calls `launch` with the inputs as operands in this order of dimensions, for tiles of this length. A large input
/// that lies across that order is first copied into it, which a blocked transpose does several times faster than
/// packing tile by tile. Without the memory for that it is packed after all, since core relies on `map` to need none.
pub(crate) fn with_inputs(
    cpu: &Cpu,
    inputs: &[View<'_>],
    order: &[usize],
    tile: usize,
    launch: &mut dyn FnMut(&[Operand<'_>]) -> Result<()>,
) -> Result<()> {
    let mut operands: Operands<'_> = inputs.iter().map(|input| Operand::input(input, order)).collect();
    if let Some(crossing) = operands.iter().position(Operand::is_transposed)
        && inputs[crossing].layout.numel() >= REORDER_FROM
        && let Ok((reordered, layout)) = reordered(cpu, inputs[crossing], order)
    {
        let mut inputs = inputs.to_vec();
        inputs[crossing] = reordered.view(inputs[crossing].dtype, &layout);
        return with_inputs(cpu, &inputs, order, tile, launch);
    }
    let mut patterns = Vec::new();
    for operand in &mut operands {
        // SAFETY: the patterns outlive the launch.
        patterns.extend(unsafe { operand.unroll(cpu, tile) });
    }
    launch(&operands)
}

/// A copy of `input` with its dimensions in this order in memory.
fn reordered(cpu: &Cpu, input: View<'_>, order: &[usize]) -> Result<(Pooled<u8>, Layout)> {
    let distinct = without_repeats(input.layout);
    let mut strides = PerDim::from_elem(0, order.len());
    let numel = order.iter().rev().fold(1, |stride, &dim| {
        strides[dim] = if distinct.dims()[dim] == 1 { 0 } else { stride };
        stride * distinct.dims()[dim]
    });
    let mut reordered = cpu.scratch::<u8>(numel.saturating_mul(input.dtype.size()))?;
    let [packed, repeated] = [distinct.dims(), input.dims()].map(|dims| Layout::new(dims, &strides, 0));
    copy(cpu, View { layout: &distinct, ..input }, reordered.view_mut(input.dtype, &packed));
    Ok((reordered, repeated))
}

/// The layout with size 1 along its broadcast dimensions.
pub(crate) fn without_repeats(layout: &Layout) -> Layout {
    let dims: PerDim = layout.axes().map(|(size, stride)| if stride == 0 { 1 } else { size }).collect();
    Layout::new(&dims, layout.strides(), layout.offset())
}

/// Converts between views of one shape and any dtypes.
pub(crate) fn convert_view(cpu: &Cpu, source: View<'_>, target: ViewMut<'_>) -> Result<()> {
    cpu.map(&Program::identity(Class::of(source.dtype)), &[source], &mut [target])
}
