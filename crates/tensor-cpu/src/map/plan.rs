//! Decides, once for a launch, where each value of a program lives.

use smallvec::SmallVec;
use tensor_core::backend::{Class, Instruction, Program};

use super::TILE;
use super::loops::{CHUNK, Loops, loops_for};
use super::operand::Operand;
use crate::simd::Isa;

/// Lists that stay off the heap for all but long programs.
pub(super) type PerStep<T> = SmallVec<[T; 32]>;

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub instruction: Instruction,
    /// Its own position in the program.
    pub value: u16,
    /// An output that it may write directly, since nothing reads that output's previous value afterwards.
    pub output: Option<u8>,
    /// Whether a `Previous` must be copied, because it is itself stored, after other outputs may have been.
    pub copied: bool,
    /// Where its result goes otherwise, in bytes from the start of the working memory.
    pub slot: u32,
}

/// A program that is bound to its operands.
pub(crate) struct Plan<'a> {
    pub(super) program: &'a Program,
    pub(super) inputs: &'a [Operand<'a>],
    pub(super) outputs: &'a [Operand<'a>],
    pub(super) isa: Isa,
    pub(super) loops: Loops,
    pub(super) numel: usize,
    /// The steps whose value is the same at every position. They run once, on one chunk.
    pub(super) uniform: PerStep<Step>,
    pub(super) varying: PerStep<Step>,
    pub(super) working_bytes: usize,
}

/// Working memory starts with two tiles of the widest dtype, which conversions go through.
pub(super) const STAGING_BYTES: usize = TILE * 8;

impl<'a> Plan<'a> {
    /// Every operand has `numel` positions.
    pub fn new(
        isa: Isa,
        program: &'a Program,
        numel: usize,
        inputs: &'a [Operand<'a>],
        outputs: &'a [Operand<'a>],
    ) -> Self {
        let (class, instructions) = (program.class, &program.instructions[..]);
        let mut last_use = PerStep::from_elem(0, instructions.len());
        for (position, instruction) in instructions.iter().enumerate() {
            instruction.operands().for_each(|operand| last_use[usize::from(operand)] = position);
        }
        program.results.iter().for_each(|&result| last_use[usize::from(result)] = usize::MAX);
        let mut previous_until = [0; Program::MAX_OPERANDS];
        for (instruction, &last_use) in instructions.iter().zip(&last_use) {
            if let Instruction::Previous(output) = *instruction {
                previous_until[usize::from(output)] = last_use.max(previous_until[usize::from(output)]);
            }
        }

        let (mut uniform, mut varying) = (PerStep::new(), PerStep::new());
        let (mut working_bytes, size) = (2 * STAGING_BYTES, class.dtype().size());
        // The tile of each varying value, until it is released to `free`.
        let (mut tiles, mut free) = (PerStep::<Option<u32>>::new(), PerStep::new());
        for (position, &instruction) in instructions.iter().enumerate() {
            let is_uniform = match instruction {
                Instruction::Input(input) => inputs[usize::from(input)].is_uniform(),
                Instruction::Previous(_) => false,
                _ => instruction.operands().all(|operand| tiles[usize::from(operand)].is_none()),
            };
            let slot = if is_uniform { None } else { free.pop() }.unwrap_or_else(|| {
                let slot = working_bytes as u32;
                working_bytes += size * if is_uniform { CHUNK } else { TILE };
                slot
            });
            tiles.push((!is_uniform).then_some(slot));
            // Only now, so that a loop never overwrites the one chunk of an operand that it is still reading.
            for operand in instruction.operands().map(usize::from).filter(|&operand| last_use[operand] == position) {
                free.extend(tiles[operand].take());
            }
            let direct = |&output: &usize| {
                usize::from(program.results[output]) == position
                    && outputs[output].dtype == class.dtype()
                    && previous_until[output] <= position
            };
            let is_result = last_use[position] == usize::MAX;
            let output = if is_result { (0..outputs.len()).find(direct).map(|output| output as u8) } else { None };
            let step = Step { instruction, value: position as u16, output, copied: is_result, slot };
            if is_uniform { &mut uniform } else { &mut varying }.push(step);
        }
        Plan { program, inputs, outputs, isa, loops: loops_for(isa, class), numel, uniform, varying, working_bytes }
    }

    #[inline]
    pub fn class(&self) -> Class {
        self.program.class
    }

    /// How many elements make a task that is worth handing to another thread.
    pub(super) fn task_length(&self) -> usize {
        use tensor_core::backend::{BinaryOp::*, UnaryOp::*};
        let cost = |step: &Step| match step.instruction {
            Instruction::Unary(Neg | Abs | Sign | BitNot | Floor | Ceil | Trunc | Round, _) => 1,
            Instruction::Unary(..) | Instruction::Binary(FloorDiv | Rem | Fmod | Pow | Atan2, ..) => 6,
            _ => 1,
        };
        let cost: usize = self.varying.iter().map(cost).sum();
        ((1 << 16) / (cost + 1)).next_multiple_of(TILE)
    }
}
