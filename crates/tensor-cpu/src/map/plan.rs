//! What the threads of a launch share: the program, translated and bound to its operands.

use bytemuck::Pod;
use smallvec::SmallVec;
use tensor_core::DType;
use tensor_core::backend::{Class, Instruction, Program};

use super::code::{Op, PerStep, translate};
use super::execute::{Execute, Upcoming, for_class};
use super::operand::Operand;
use super::{LONG_TILE, MANY_TILES, TILE};
use crate::simd::Isa;
use crate::topology::last_cache;

/// A launch that moves more bytes would flush its own output from the last cache, so it may as well spare reading those
/// lines in before it overwrites them. Up to a quarter over the cache's size, enough of them stay.
pub(super) fn stream_from() -> usize {
    last_cache() / 4 * 5
}

/// Fewer positions are likely to lie in the second-level cache, which needs no prefetching.
const PREFETCH_FROM: usize = 1 << 16;
/// So many operands and a result fit the L1 cache in long tiles, even if they are converted.
const MOST_IN_LONG_TILES: usize = 2;

pub(crate) struct MapPlan<'a> {
    pub(super) program: &'a Program,
    pub(super) inputs: &'a [Operand<'a>],
    pub(super) outputs: &'a [Operand<'a>],
    pub(super) numel: usize,
    /// The most positions that a machine runs at once.
    pub tile: usize,
    pub(super) isa: Isa,
    pub(super) code: PerStep<Op>,
    pub(super) execute: Execute,
    /// Whether any output is written past the cache.
    pub(super) streams: bool,
}

impl<'a> MapPlan<'a> {
    /// Every operand has `numel` positions. A plan without outputs is for [`super::Machine::evaluate`].
    #[inline]
    pub fn new(
        isa: Isa,
        program: &'a Program,
        numel: usize,
        inputs: &'a [Operand<'a>],
        outputs: &'a [Operand<'a>],
    ) -> Self {
        let (execute, vectorized) = for_class(isa, program.class);
        let dense = inputs.iter().chain(outputs).filter(|operand| operand.dense_start().is_some());
        let is_huge = numel.saturating_mul(dense.map(|operand| operand.dtype.size()).sum()) >= stream_from();
        let can_stream = |&index: &usize| {
            outputs[index].dtype == program.class.dtype()
                && outputs[index].dense_start().is_some_and(|start| start.addr().is_multiple_of(64))
                && !program.instructions.contains(&Instruction::Previous(index as u16))
        };
        let streamed = if is_huge && !program.can_fail() {
            (0..outputs.len()).filter(can_stream).map(|index| 1 << index).sum()
        } else {
            0
        };
        let mut plan = MapPlan {
            program,
            inputs,
            outputs,
            numel,
            tile: TILE,
            isa,
            code: PerStep::new(),
            execute,
            streams: streamed != 0,
        };
        translate(program, vectorized, streamed, &mut plan.code);
        plan
    }

    #[inline]
    pub fn class(&self) -> Class {
        self.program.class
    }

    /// For a plan without outputs. A few dense inputs take tiles that spread the cost of each further.
    pub fn with_longest_tiles(mut self) -> Self {
        let is_dense = |input: &Operand<'_>| input.dense_start().is_some();
        if self.numel >= MANY_TILES && self.inputs.len() <= MOST_IN_LONG_TILES && self.inputs.iter().all(is_dense) {
            self.tile = LONG_TILE;
        }
        self
    }

    /// All elements as they are stored, if the program only reads an input that is dense.
    pub fn stored_values(&self) -> Option<(DType, &'a [u8])> {
        let &[Instruction::Input(index)] = &self.program.instructions[..] else { return None };
        let input = &self.inputs[usize::from(index)];
        // SAFETY: a dense operand holds `numel` consecutive elements, and an input is not written.
        Some((input.dtype, unsafe {
            std::slice::from_raw_parts(input.dense_start()?, self.numel * input.dtype.size())
        }))
    }

    /// Those elements, if they have the class's type `T`.
    pub fn plain_values<T: Pod>(&self) -> Option<&'a [T]> {
        self.stored_values()
            .filter(|&(dtype, _)| dtype == self.class().dtype())
            .map(|(_, bytes)| bytemuck::cast_slice(bytes))
    }

    /// An operand that is converted is read a whole tile at a time, so it is fetched that far ahead.
    pub(super) fn upcoming(&self) -> SmallVec<[Upcoming; 4]> {
        if self.numel < PREFETCH_FROM {
            return SmallVec::new();
        }
        let ahead = |operand: &Operand<'_>| {
            let (size, distance) =
                (operand.dtype.size(), if operand.dtype == self.class().dtype() { TILE } else { self.tile });
            Some(Upcoming { start: operand.dense_start()?.wrapping_add(distance * size), size })
        };
        self.inputs.iter().chain(if self.streams { &[] } else { self.outputs }).filter_map(ahead).collect()
    }

    /// How many elements make a task that is worth handing to another thread.
    pub(super) fn task_length(&self) -> usize {
        let cost = |op: &Op| match op {
            Op::Call(_) if self.class().is_float() => 200,
            Op::Call(_) | Op::Function(_) => 16,
            Op::Div(_) | Op::DivInto(_) | Op::Sqrt => 6,
            _ => 1,
        };
        ((1 << 17) / (4 + self.code.iter().map(cost).sum::<usize>())).next_multiple_of(self.tile).max(self.tile)
    }
}
