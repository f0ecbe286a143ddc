//! Brings each tile of a launch's operands to where the code can use it, runs the code, and stores the results.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use bytemuck::Pod;
use smallvec::SmallVec;
use tensor_core::backend::{Class, Instruction};

use super::code::PerStep;
use super::execute::{BLOCK, Location, Tile, Upcoming};
use super::operand::{Operand, Place};
use super::plan::MapPlan;
use super::working_memory::WorkingMemory;
use crate::convert::{narrow, widen};
use crate::simd::finish_streaming;

/// An `Input` or a `Previous`.
struct Load<'a> {
    operand: &'a Operand<'a>,
    register: usize,
    slot: *mut u8,
    /// Whether it must be read before the code runs, since it is stored after other outputs may have been.
    copied: bool,
    /// The element that the slot's first block repeats, or null. A value for each channel serves several tiles.
    repeated: Cell<*const u8>,
}

/// One thread's state for a plan.
pub(crate) struct Machine<'a> {
    plan: &'a MapPlan<'a>,
    /// Owns what the pointers below point to.
    _memory: WorkingMemory,
    /// A slot of the widest dtype, for elements that are both scattered and converted.
    staging: *mut u8,
    /// A slot for each result, used unless the code can write the output itself.
    results: *mut u8,
    /// The bytes of one element of the class.
    size: usize,
    loads: SmallVec<[Load<'a>; 4]>,
    registers: PerStep<Location>,
    upcoming: SmallVec<[Upcoming; 4]>,
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        if self.plan.streams {
            finish_streaming();
        }
    }
}

impl<'a> Machine<'a> {
    #[inline]
    pub fn new(plan: &'a MapPlan<'a>) -> Self {
        let (program, size) = (plan.program, plan.class().dtype().size());
        // Packing may run over the end of a tile.
        let slot_length = plan.tile + BLOCK;
        let room = |instruction: &Instruction| match instruction {
            Instruction::Input(_) | Instruction::Previous(_) => slot_length * size,
            _ => BLOCK * size,
        };
        let fixed = slot_length * (8 + size * program.results.len());
        let mut memory = WorkingMemory::new(fixed + program.instructions.iter().map(room).sum::<usize>());
        let staging = memory.start();
        let (results, mut slot) = (staging.wrapping_add(slot_length * 8), staging.wrapping_add(fixed));
        let mut machine = Machine {
            plan,
            _memory: memory,
            staging,
            results,
            size,
            loads: SmallVec::new(),
            registers: PerStep::new(),
            upcoming: plan.upcoming(),
        };
        for (register, instruction) in program.instructions.iter().enumerate() {
            let load = |operand, copied| Load { operand, register, slot, copied, repeated: Cell::new(ptr::null()) };
            match *instruction {
                Instruction::Input(index) => machine.loads.push(load(&plan.inputs[usize::from(index)], false)),
                Instruction::Previous(index) => {
                    let is_result = program.results.contains(&(register as u16));
                    machine.loads.push(load(&plan.outputs[usize::from(index)], is_result));
                }
                // SAFETY: the slot holds a block.
                Instruction::Constant(index) => unsafe {
                    match (program.class, program.constants[usize::from(index)]) {
                        (Class::F32, bits) => *slot.cast() = [f64::from_bits(bits) as f32; BLOCK],
                        (_, bits) => *slot.cast() = [bits; BLOCK],
                    }
                },
                _ => {}
            }
            machine.registers.push(Location::block(slot));
            slot = slot.wrapping_add(room(instruction));
        }
        for result in 0..program.results.len() {
            machine.registers.push(Location::tile(machine.result_slot(result)));
        }
        machine
    }

    /// The most positions that it runs at once.
    #[inline]
    pub fn tile(&self) -> usize {
        self.plan.tile
    }

    /// The one result of a plan without outputs, at up to a tile of positions. `T` is the class's type.
    #[inline]
    pub fn evaluate<T: Pod>(&mut self, positions: Range<usize>) -> &[T] {
        assert!(self.plan.outputs.is_empty() && size_of::<T>() == self.size);
        // SAFETY: there are no outputs to race for. The result stays as it is while `self` is borrowed.
        unsafe {
            let values = self.load_all(&positions).unwrap_or_else(|| {
                self.execute(&positions);
                self.results
            });
            from_raw_parts(values.cast(), positions.len())
        }
    }

    /// Whether any integer divisor is 0 at these positions.
    ///
    /// # Safety
    ///
    /// Nothing may write these positions of the outputs. This does not, provided that `run` was never called.
    pub(super) unsafe fn divides_by_zero(&mut self, positions: Range<usize>) -> bool {
        // SAFETY: the caller's promise; the results' registers still name their slots.
        unsafe {
            self.load_all(&positions);
            self.execute(&positions)
        }
    }

    /// Computes and stores up to a tile of positions: from a multiple of that on, if the plan streams.
    ///
    /// # Safety
    ///
    /// Nothing else may touch these positions of the outputs, here and below.
    pub(super) unsafe fn run(&mut self, positions: Range<usize>) {
        let (plan, first) = (self.plan, self.plan.program.instructions.len());
        // SAFETY: the caller's promise. The code writes an output itself only if the tile is whole blocks.
        unsafe {
            if let (Some(values), [output], false) = (self.load_all(&positions), plan.outputs, plan.streams) {
                return self.store(values, output, &positions);
            }
            for (index, output) in plan.outputs.iter().enumerate() {
                let direct = output.dtype == plan.class().dtype() && positions.len().is_multiple_of(BLOCK);
                self.registers[first + index].start = match direct.then(|| output.place(&positions)) {
                    Some(Place::Consecutive(start, _)) => start,
                    _ => self.result_slot(index),
                };
            }
            self.execute(&positions);
            for (index, output) in plan.outputs.iter().enumerate() {
                if self.registers[first + index].start == self.result_slot(index) {
                    if plan.streams {
                        finish_streaming();
                    }
                    self.store(self.result_slot(index), output, &positions);
                }
            }
        }
    }

    #[inline]
    unsafe fn execute(&self, positions: &Range<usize>) -> bool {
        let MapPlan { isa, program, ref code, .. } = *self.plan;
        let (registers, upcoming) = (&self.registers, &self.upcoming);
        let tile = Tile { isa, program, code, registers, upcoming, position: positions.start, length: positions.len() };
        // SAFETY: each register is a slot, or was checked to cover whole blocks. Only an output and its `Previous` meet.
        unsafe { (self.plan.execute)(&tile) }
    }

    /// Returns the values, if the program does nothing but load them and they are consecutive.
    #[inline]
    unsafe fn load_all(&mut self, positions: &Range<usize>) -> Option<*mut u8> {
        assert!(!positions.is_empty() && positions.len() <= self.plan.tile && positions.end <= self.plan.numel);
        for load in &self.loads {
            // SAFETY: the caller's promise, and the assertion.
            self.registers[load.register] = unsafe { self.load(load, positions) };
        }
        let only = self.registers[0];
        (self.plan.program.instructions.len() == 1 && only.mask != 0).then_some(only.start)
    }

    /// Finds the elements where they are if it can, and else puts them in the slot.
    #[inline(always)]
    unsafe fn load(&self, load: &Load<'_>, positions: &Range<usize>) -> Location {
        let (&Load { operand, slot, copied, .. }, last_repeated) = (load, load.repeated.replace(ptr::null()));
        let (class, dtype, length) = (self.plan.class(), operand.dtype, positions.len());
        let same = dtype == class.dtype();
        // SAFETY: the places are within the operand, and the slots have room for `length` and a block.
        unsafe {
            let convert = |from: *const u8, count: usize| {
                let target = from_raw_parts_mut(slot, count * self.size);
                widen(self.plan.isa, dtype, from_raw_parts(from, count * dtype.size()), class, target);
            };
            match operand.place(positions) {
                Place::Consecutive(start, readable)
                    if same && !copied && readable >= length.next_multiple_of(BLOCK) =>
                {
                    return Location::tile(start);
                }
                Place::Consecutive(start, _) => convert(start, length),
                Place::Repeated(mut only) => {
                    load.repeated.set(only);
                    if only == last_repeated {
                        return Location::block(slot);
                    }
                    if !same {
                        convert(only, 1);
                        only = slot;
                    }
                    match class {
                        Class::F32 => *slot.cast() = [*only.cast::<u32>(); BLOCK],
                        _ => *slot.cast() = [*only.cast::<u64>(); BLOCK],
                    }
                    return Location::block(slot);
                }
                Place::Scattered if same => operand.pack(self.plan.isa, positions.clone(), slot),
                Place::Scattered => {
                    operand.pack(self.plan.isa, positions.clone(), self.staging);
                    convert(self.staging, length);
                }
            }
        }
        Location::tile(slot)
    }

    unsafe fn store(&self, values: *const u8, output: &Operand<'_>, positions: &Range<usize>) {
        let (class, dtype, length) = (self.plan.class(), output.dtype, positions.len());
        // SAFETY: the places are within the output, and `values` is apart from it.
        unsafe {
            let convert = |to: *mut u8| {
                let target = from_raw_parts_mut(to, length * dtype.size());
                narrow(self.plan.isa, class, from_raw_parts(values, length * self.size), dtype, target);
            };
            match output.place(positions) {
                Place::Consecutive(start, _) => convert(start),
                _ if dtype == class.dtype() => output.unpack(positions.clone(), values),
                _ => {
                    convert(self.staging);
                    output.unpack(positions.clone(), self.staging);
                }
            }
        }
    }

    #[inline]
    fn result_slot(&self, index: usize) -> *mut u8 {
        self.results.wrapping_add(index * (self.plan.tile + BLOCK) * self.size)
    }
}
