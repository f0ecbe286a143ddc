//! Runs a plan on one tile at a time.

use std::cell::Cell;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use bytemuck::Pod;
use tensor_core::backend::{Class, Instruction};

use super::TILE;
use super::loops::{CHUNK, Source, Tile};
use super::operand::{Operand, Place};
use super::plan::{PerStep, Plan, STAGING_BYTES, Step};
use crate::convert::{narrow, widen};

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "it is read through pointers")] [u8; 64]);

thread_local! {
    /// Kept between launches, so that it stays allocated and in the cache.
    static WORKING_MEMORY: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) };
}

/// One thread's state for a plan.
pub(crate) struct Machine<'a> {
    plan: &'a Plan<'a>,
    /// Owns what `working` points to.
    memory: Vec<CacheLine>,
    working: *mut u8,
    /// The bytes of one element of the class.
    size: usize,
    /// Where the value of each instruction is, for the current tile.
    values: PerStep<Source>,
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        // This fails only while the thread ends, and then the memory is freed.
        _ = WORKING_MEMORY.try_with(|kept| kept.set(std::mem::take(&mut self.memory)));
    }
}

impl<'a> Machine<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        let mut memory = WORKING_MEMORY.try_with(Cell::take).unwrap_or_default();
        memory.resize(memory.len().max(plan.working_bytes.div_ceil(64)), CacheLine([0; 64]));
        let values = PerStep::from_elem(Source::UNUSED, plan.program.instructions.len());
        let size = plan.class().dtype().size();
        let mut machine = Machine { plan, working: memory.as_mut_ptr().cast(), memory, size, values };
        for step in &plan.uniform {
            let slot = machine.slot(step);
            // SAFETY: the slot holds a chunk, as do those of the operands, which are uniform too. Position 0 exists.
            unsafe {
                match step.instruction {
                    Instruction::Constant(index) => {
                        fill_chunk(plan.class(), plan.program.constants[usize::from(index)], slot)
                    }
                    Instruction::Input(index) => {
                        _ = machine.load(&plan.inputs[usize::from(index)], &(0..1), slot, false)
                    }
                    instruction => machine.compute(instruction, slot, CHUNK),
                }
            }
            machine.values[usize::from(step.value)] = Source { start: slot, step: 0 };
        }
        machine
    }

    /// The one result of a plan without outputs, at up to [`TILE`] positions. `T` is the class's type.
    #[inline]
    pub fn evaluate<T: Pod>(&mut self, positions: Range<usize>) -> &[T] {
        assert!(self.plan.outputs.is_empty() && size_of::<T>() == self.size);
        // SAFETY: there are no outputs to race for. The result stays as it is while `self` is borrowed.
        unsafe {
            self.run_steps(&positions, false);
            from_raw_parts(self.spread(self.plan.program.results[0], positions.len()).cast(), positions.len())
        }
    }

    /// Whether the integer divisor of any step is 0 at these positions. It writes no output.
    pub(super) fn divides_by_zero(&mut self, positions: Range<usize>) -> bool {
        assert!(positions.len() <= TILE && positions.end <= self.plan.numel);
        self.plan.uniform.iter().map(|step| (step, false)).chain(self.plan.varying.iter().map(|step| (step, true))).any(|(step, varies)| {
            // SAFETY: outputs are written only once the whole launch is checked. The divisor is an earlier value.
            unsafe {
                if varies {
                    self.run_step(step, &positions, false);
                }
                matches!(step.instruction, Instruction::Binary(op, _, divisor) if op.divides()
                    && from_raw_parts(self.spread(divisor, positions.len()).cast::<u64>(), positions.len()).contains(&0))
            }
        })
    }

    /// Computes and stores up to [`TILE`] positions.
    ///
    /// # Safety
    ///
    /// Nothing else may touch these positions of the outputs, here and below.
    pub(super) unsafe fn run(&mut self, positions: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            self.run_steps(&positions, positions.len().is_multiple_of(CHUNK));
            for (output, &result) in self.plan.outputs.iter().zip(&self.plan.program.results) {
                self.store(self.spread(result, positions.len()), output, &positions);
            }
        }
    }

    unsafe fn run_steps(&mut self, positions: &Range<usize>, direct: bool) {
        assert!(!positions.is_empty() && positions.len() <= TILE && positions.end <= self.plan.numel);
        for step in &self.plan.varying {
            // SAFETY: the caller's promise, and the assertion.
            unsafe { self.run_step(step, positions, direct) };
        }
    }

    /// With `direct` it may write an output, which takes whole chunks.
    #[inline(always)]
    unsafe fn run_step(&mut self, step: &Step, positions: &Range<usize>, direct: bool) {
        let (plan, slot) = (self.plan, self.slot(step));
        // SAFETY: the slot holds a tile that no live value is in. The plan names an output only if it has the class's
        // dtype, and if the only reader of its old contents that is left is this loop, which reads before it writes.
        self.values[usize::from(step.value)] = unsafe {
            match step.instruction {
                Instruction::Input(index) => self.load(&plan.inputs[usize::from(index)], positions, slot, false),
                Instruction::Previous(index) => {
                    self.load(&plan.outputs[usize::from(index)], positions, slot, step.copied)
                }
                instruction => {
                    let target = match step
                        .output
                        .filter(|_| direct)
                        .map(|index| plan.outputs[usize::from(index)].place(positions))
                    {
                        Some(Place::Consecutive(first, _)) => first,
                        _ => slot,
                    };
                    self.compute(instruction, target, positions.len());
                    Source { start: target, step: CHUNK * self.size }
                }
            }
        };
    }

    #[inline(always)]
    unsafe fn compute(&self, instruction: Instruction, target: *mut u8, length: usize) {
        let value = |register: u16| self.values[usize::from(register)];
        let sources = match instruction {
            Instruction::Binary(_, a, b) => [value(a), value(b), Source::UNUSED],
            Instruction::Unary(_, a) | Instruction::RoundTo(_, a) => [value(a), Source::UNUSED, Source::UNUSED],
            Instruction::Select(a, b, c) => [value(a), value(b), value(c)],
            _ => unreachable!("{instruction:?} has no operands"),
        };
        // SAFETY: every value covers whole chunks, and the caller vouches for the target.
        (self.plan.loops)(instruction, &unsafe { Tile::new(sources, target, length) });
    }

    /// Finds the elements where they are if it can, and else puts them in `slot`.
    #[inline]
    unsafe fn load(&self, operand: &Operand<'_>, positions: &Range<usize>, slot: *mut u8, copied: bool) -> Source {
        let (class, dtype, length) = (self.plan.class(), operand.dtype, positions.len());
        let (same, step) = (dtype == class.dtype(), CHUNK * self.size);
        // SAFETY: the places are within the operand, and the slot and the staging tile have room for `length`.
        unsafe {
            let convert = |from: *const u8, count: usize| {
                let target = from_raw_parts_mut(slot, count * self.size);
                widen(self.plan.isa, dtype, from_raw_parts(from, count * dtype.size()), class, target);
            };
            match operand.place(positions) {
                Place::Consecutive(first, readable)
                    if same && !copied && readable >= length.next_multiple_of(CHUNK) =>
                {
                    return Source { start: first, step };
                }
                Place::Consecutive(first, _) => convert(first, length),
                Place::Repeated(only) => {
                    if !same {
                        convert(only, 1);
                    }
                    repeat(self.size, if same { only } else { slot }, slot, CHUNK);
                    return Source { start: slot, step: 0 };
                }
                Place::Scattered if same => operand.pack(positions.clone(), slot),
                Place::Scattered => {
                    operand.pack(positions.clone(), self.working);
                    convert(self.working, length);
                }
            }
        }
        Source { start: slot, step }
    }

    #[inline]
    unsafe fn store(&self, values: *const u8, output: &Operand<'_>, positions: &Range<usize>) {
        let (class, dtype, length) = (self.plan.class(), output.dtype, positions.len());
        // SAFETY: the places are within the output, and `values` is either exactly there or apart from it.
        unsafe {
            let convert = |to: *mut u8| {
                let target = from_raw_parts_mut(to, length * dtype.size());
                narrow(self.plan.isa, class, from_raw_parts(values, length * self.size), dtype, target);
            };
            match output.place(positions) {
                Place::Consecutive(first, _) if first.cast_const() == values => {}
                Place::Consecutive(first, _) => convert(first),
                _ if dtype == class.dtype() => output.unpack(positions.clone(), values),
                _ => {
                    convert(self.working);
                    output.unpack(positions.clone(), self.working);
                }
            }
        }
    }

    /// A value as consecutive elements, which one that takes a single chunk is not.
    #[inline]
    unsafe fn spread(&self, register: u16, length: usize) -> *const u8 {
        let value = self.values[usize::from(register)];
        if value.step != 0 {
            return value.start;
        }
        let staging = self.working.wrapping_add(STAGING_BYTES);
        // SAFETY: the second staging tile has room for `length`.
        unsafe { repeat(self.size, value.start, staging, length) };
        staging
    }

    #[inline]
    fn slot(&self, step: &Step) -> *mut u8 {
        self.working.wrapping_add(step.slot as usize)
    }
}

/// Writes `count` copies of an element of 4 or 8 bytes.
#[inline]
unsafe fn repeat(size: usize, element: *const u8, target: *mut u8, count: usize) {
    // SAFETY: the caller vouches for both pointers. The element is read before anything is written.
    unsafe {
        if size == 4 {
            let bits = *element.cast::<u32>();
            from_raw_parts_mut(target.cast(), count).fill(bits);
        } else {
            let bits = *element.cast::<u64>();
            from_raw_parts_mut(target.cast(), count).fill(bits);
        }
    }
}

/// Writes a chunk of one of a program's constants.
#[inline]
unsafe fn fill_chunk(class: Class, constant: u64, target: *mut u8) {
    // SAFETY: the caller vouches for the target.
    unsafe {
        match class {
            Class::F32 => *target.cast() = [f64::from_bits(constant) as f32; CHUNK],
            _ => *target.cast() = [constant; CHUNK],
        }
    }
}
