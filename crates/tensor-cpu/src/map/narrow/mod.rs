//! Programs on bools and integers, in the narrowest lanes that serve.
//!
//! In its class each such value would take 32 or 64 bits, and converting would cost many times the work. Here every
//! instruction is one loop over a tile in the L1 cache, and the last one writes the output itself.

mod lanes;
mod ranges;

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use lanes::Runs;
use ranges::Narrowing;
use smallvec::SmallVec;
use tensor_core::DType;
use tensor_core::backend::{Class, Instruction, Program};

use super::code::PerStep;
use super::operand::{Operand, Place};
use super::working_memory::WorkingMemory;
use crate::Cpu;
use crate::convert::resize_integers;
use crate::copy::with_bits;
use crate::simd::{CACHE_LINE, Isa};
use crate::threads::pieces;

/// The bytes of a register: enough to spread the cost of finding a tile, with several registers still in L1.
const TILE_BYTES: usize = 4 << 10;
/// Packing may run over the end of a tile by a line.
const SLOT_BYTES: usize = TILE_BYTES + CACHE_LINE;
/// Of one operand. Less would not pay for handing a task to another thread.
const TASK_BYTES: usize = 64 << 10;

pub(super) struct NarrowLaunch<'a> {
    program: &'a Program,
    narrowing: Narrowing,
}

impl<'a> NarrowLaunch<'a> {
    /// `None` if the program needs its class.
    #[inline]
    pub fn new(
        program: &'a Program,
        inputs: impl Iterator<Item = DType> + Clone,
        outputs: impl Iterator<Item = DType> + Clone,
    ) -> Option<Self> {
        if outputs.clone().chain(inputs.clone()).any(DType::is_float) || program.class == Class::U64 {
            return None;
        }
        let (inputs, outputs): (SmallVec<[_; 8]>, SmallVec<[_; 8]>) = (inputs.collect(), outputs.collect());
        Some(NarrowLaunch { program, narrowing: ranges::narrowing(program, &inputs, &outputs)? })
    }

    /// The positions of a tile.
    pub fn tile(&self) -> usize {
        TILE_BYTES / self.narrowing.lane.size()
    }

    /// Every operand has `numel` positions.
    pub fn run(&self, cpu: &Cpu, numel: usize, inputs: &[Operand<'_>], outputs: &[Operand<'_>]) {
        let size = self.narrowing.lane.size();
        cpu.threads.for_each_range(numel, TASK_BYTES / size, |positions| {
            let mut memory = WorkingMemory::new((self.program.instructions.len() + 1) * SLOT_BYTES);
            let mut task = Task { launch: self, isa: cpu.isa, slots: memory.start(), registers: PerStep::new() };
            // SAFETY: the memory has a slot for each instruction and one more. No other task has these positions, and
            // outputs overlap nothing.
            unsafe {
                task.fill_constants(positions.len().min(self.tile()));
                pieces(positions, self.tile()).for_each(|tile| task.run(&tile, inputs, outputs));
            }
        });
    }
}

/// The safety of its methods is argued where it is made.
struct Task<'a> {
    launch: &'a NarrowLaunch<'a>,
    isa: Isa,
    slots: *mut u8,
    /// Where each instruction's values are.
    registers: PerStep<*const u8>,
}

impl Task<'_> {
    fn slot(&self, register: usize) -> *mut u8 {
        self.slots.wrapping_add(register * SLOT_BYTES)
    }

    /// For elements that are both scattered and converted.
    fn staging(&self) -> *mut u8 {
        self.slot(self.launch.program.instructions.len())
    }

    unsafe fn fill_constants(&self, length: usize) {
        let NarrowLaunch { program, narrowing } = self.launch;
        for (register, instruction) in program.instructions.iter().enumerate() {
            if let Instruction::Constant(index) = *instruction {
                let value = ranges::constant(program, index).expect("the narrowing has read it");
                // SAFETY: a slot holds a tile.
                with_bits!(narrowing.lane.size(), T => unsafe {
                    from_raw_parts_mut(self.slot(register).cast::<T>(), length).fill(value as T)
                });
            }
        }
    }

    unsafe fn run(&mut self, tile: &Range<usize>, inputs: &[Operand<'_>], outputs: &[Operand<'_>]) {
        let &NarrowLaunch { program, narrowing: Narrowing { lane, ref originals, ends_in_truth } } = self.launch;
        let (bytes, last) = (tile.len() * lane.size(), usize::from(originals[originals.len() - 1]));
        let direct = match outputs {
            [only] if only.dtype.size() == lane.size() => match only.place(tile) {
                Place::Consecutive(start, _) if only.dtype != DType::Bool || ends_in_truth => Some(start),
                _ => None,
            },
            _ => None,
        };
        self.registers.clear();
        // SAFETY: each register is its own slot or a tile of an operand, and an output's old elements are copied.
        unsafe {
            for (register, &instruction) in program.instructions.iter().enumerate() {
                let values = match instruction {
                    Instruction::Input(index) => self.load(&inputs[usize::from(index)], tile, self.slot(register)),
                    Instruction::Previous(index) => {
                        let (old, slot) =
                            (self.load(&outputs[usize::from(index)], tile, self.slot(register)), self.slot(register));
                        slot.copy_from(old, bytes);
                        slot
                    }
                    Instruction::Constant(_) => self.slot(register),
                    _ if usize::from(originals[register]) != register => {
                        self.registers[usize::from(originals[register])]
                    }
                    _ => {
                        let target = direct.filter(|_| register == last).unwrap_or(self.slot(register));
                        let values = |operand: u16| from_raw_parts(self.registers[usize::from(operand)], bytes);
                        let mut operands = instruction.operands().map(values);
                        let first = operands.next().expect("it is no load and no constant");
                        let sources = [first, operands.next().unwrap_or(first), operands.next().unwrap_or(first)];
                        lanes::run(
                            self.isa,
                            instruction,
                            lane,
                            Runs { sources, target: from_raw_parts_mut(target, bytes) },
                        );
                        target
                    }
                };
                self.registers.push(values);
            }
            for (output, &result) in outputs.iter().zip(&program.results) {
                self.store(self.registers[usize::from(result)], output, tile);
            }
        }
    }

    /// Finds the elements where they are if it can, and else puts them in the slot.
    unsafe fn load(&self, operand: &Operand<'_>, tile: &Range<usize>, slot: *mut u8) -> *const u8 {
        let (lane, dtype, length) = (self.launch.narrowing.lane, operand.dtype, tile.len());
        // SAFETY: the places are within the operand, and a slot holds a tile.
        unsafe {
            let start = match operand.place(tile) {
                Place::Consecutive(start, _) => start,
                Place::Repeated(_) | Place::Scattered => {
                    let packed = if dtype.size() == lane.size() { slot } else { self.staging() };
                    operand.pack(self.isa, tile.clone(), packed);
                    packed
                }
            };
            if dtype.size() == lane.size() {
                return start;
            }
            let (source, target) =
                (from_raw_parts(start, length * dtype.size()), from_raw_parts_mut(slot, length * lane.size()));
            resize_integers(self.isa, dtype, source, lane, target);
        }
        slot
    }

    unsafe fn store(&self, values: *const u8, output: &Operand<'_>, tile: &Range<usize>) {
        let (lane, dtype, length) = (self.launch.narrowing.lane, output.dtype, tile.len());
        // SAFETY: the places are within the output, and `values` is the output's place or apart from it.
        unsafe {
            let convert = |to: *mut u8| {
                let source = from_raw_parts(values, length * lane.size());
                resize_integers(self.isa, lane, source, dtype, from_raw_parts_mut(to, length * dtype.size()));
            };
            match output.place(tile) {
                Place::Consecutive(start, _) if start.cast_const() == values => {}
                Place::Consecutive(start, _) => convert(start),
                Place::Repeated(_) | Place::Scattered => {
                    convert(self.staging());
                    output.unpack(tile.clone(), self.staging());
                }
            }
        }
    }
}
