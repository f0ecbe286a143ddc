//! Translates a program into steps for the accumulator machine of `kernels/interpreter.cuh`.

use smallvec::SmallVec;
use tensor_core::backend::{Class, Instruction, Program, Register};

const CONSTANT: u16 = 0x8000;
const NO_SLOT: u16 = 0xffff;

#[derive(Clone, Copy)]
enum Action {
    Load,
    Store,
    Fetch,
    Unary,
    Binary,
    BinaryReversed,
    Select,
    Round,
}

/// A step whose sources are still registers.
struct Step {
    action: Action,
    detail: u8,
    defines: Option<Register>,
    sources: SmallVec<[Register; 2]>,
}

pub(super) struct Encoding {
    /// The steps, then the constants.
    pub words: Vec<u64>,
    pub steps: usize,
    /// The most values that wait in shared memory at once.
    pub slots: usize,
}

/// The steps so far, and the register that the accumulator holds after them.
#[derive(Default)]
struct Schedule {
    steps: Vec<Step>,
    held: Option<Register>,
}

impl Schedule {
    fn push(&mut self, action: Action, detail: u8, defines: Option<Register>, sources: &[Register]) {
        self.steps.push(Step { action, detail, defines, sources: SmallVec::from_slice(sources) });
        self.held = defines.or(self.held);
    }

    fn hold(&mut self, register: Register) {
        if self.held != Some(register) {
            self.push(Action::Fetch, 0, None, &[register]);
            self.held = Some(register);
        }
    }

    fn compute(&mut self, register: Register, instruction: Instruction, inputs: usize) {
        let (action, detail, accumulator, sources): (_, _, _, &[Register]) = match instruction {
            Instruction::Constant(_) => return,
            Instruction::Input(input) => (Action::Load, input as u8, None, &[]),
            Instruction::Previous(output) => (Action::Load, inputs as u8 + output as u8, None, &[]),
            Instruction::Unary(op, a) => (Action::Unary, op as u8, Some(a), &[]),
            Instruction::RoundTo(dtype, a) => (Action::Round, dtype as u8, Some(a), &[]),
            Instruction::Binary(op, a, b) if self.held == Some(b) => (Action::BinaryReversed, op as u8, Some(b), &[a]),
            Instruction::Binary(op, a, b) => (Action::Binary, op as u8, Some(a), &[b]),
            Instruction::Select(condition, a, b) => (Action::Select, 0, Some(condition), &[a, b]),
        };
        if let Some(operand) = accumulator {
            self.hold(operand);
        }
        self.push(action, detail, Some(register), sources);
    }
}

impl Encoding {
    /// For a map, whose operands are `inputs` inputs and then the outputs.
    pub fn storing(program: &Program, inputs: usize) -> Encoding {
        let mut schedule = Encoding::schedule(program, inputs);
        // Stores come last, so that every `Previous` has been read. The one that needs no fetch goes first.
        let mut stores: SmallVec<[_; 4]> = program.results.iter().copied().zip(inputs..).collect();
        stores.sort_by_key(|&(result, _)| schedule.held != Some(result));
        for (result, operand) in stores {
            schedule.hold(result);
            schedule.push(Action::Store, operand as u8, None, &[]);
        }
        Encoding::assemble(program, &schedule.steps)
    }

    /// For a reduction, which takes the one result from the accumulator.
    pub fn yielding(program: &Program) -> Encoding {
        let mut schedule = Encoding::schedule(program, 0);
        schedule.hold(program.results[0]);
        Encoding::assemble(program, &schedule.steps)
    }

    fn schedule(program: &Program, inputs: usize) -> Schedule {
        let mut schedule = Schedule::default();
        for (register, &instruction) in (0..).zip(&program.instructions) {
            schedule.compute(register, instruction, inputs);
        }
        schedule
    }

    /// Gives a slot to each value that a later step fetches, until its last such step.
    fn assemble(program: &Program, steps: &[Step]) -> Encoding {
        let mut last_reader = vec![None; program.instructions.len()];
        for (index, step) in steps.iter().enumerate() {
            step.sources.iter().for_each(|&source| last_reader[source as usize] = Some(index));
        }

        let mut slots = SmallVec::<[Register; 16]>::new();
        let mut words = Vec::with_capacity(steps.len() + program.constants.len());
        for (index, step) in steps.iter().enumerate() {
            let mut sources = [0; 2];
            for (source, &register) in sources.iter_mut().zip(&step.sources) {
                *source = match program.instructions[register as usize] {
                    Instruction::Constant(constant) => CONSTANT | (steps.len() as u16 + constant),
                    _ => slots.iter().position(|&kept| kept == register).expect("a value is kept until it is read")
                        as u16,
                };
            }
            let keep =
                step.defines.filter(|&register| last_reader[register as usize].is_some()).map_or(NO_SLOT, |register| {
                    let free = slots.iter().position(|&kept| last_reader[kept as usize] <= Some(index));
                    match free {
                        Some(slot) => slots[slot] = register,
                        None => slots.push(register),
                    }
                    free.unwrap_or(slots.len() - 1) as u16
                });
            let head = u16::from_le_bytes([step.action as u8, step.detail]);
            words.push(bytemuck::cast([head, keep, sources[0], sources[1]]));
        }

        let narrow = |&bits: &u64| u64::from((f64::from_bits(bits) as f32).to_bits());
        match program.class {
            Class::F32 => words.extend(program.constants.iter().map(narrow)),
            _ => words.extend(&program.constants),
        }
        Encoding { words, steps: steps.len(), slots: slots.len() }
    }

    /// The shared memory of one thread.
    pub fn bytes_per_thread(&self) -> usize {
        self.slots * super::map::PACK_BYTES
    }
}

#[cfg(test)]
mod tests {
    use tensor_core::backend::BinaryOp::{Add, Mul};

    use super::*;
    use crate::kernels::formula::Formula;

    #[test]
    fn a_long_chain_reuses_its_slots() {
        let mut formula = Formula::new(Class::F32);
        let mut value = formula.input(0);
        for input in 1..8 {
            let (other, factor) = (formula.input(input), formula.constant(0.5));
            let sum = formula.binary(Add, value, other);
            value = formula.binary(Mul, sum, factor);
        }
        let encoding = Encoding::storing(&formula.finish(value), 8);
        assert_eq!((encoding.steps, encoding.slots), (8 + 14 + 1, 1));
    }
}
