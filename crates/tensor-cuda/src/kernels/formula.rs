//! Writes the small programs with which this backend finishes its own kernels' work.

use smallvec::smallvec;
use tensor_core::backend::{BinaryOp, Class, Instruction, Program, Register};

pub(super) struct Formula(Program);

impl Formula {
    pub fn new(class: Class) -> Formula {
        Formula(Program { class, instructions: smallvec![], constants: smallvec![], results: smallvec![] })
    }

    pub fn push(&mut self, instruction: Instruction) -> Register {
        self.0.instructions.push(instruction);
        (self.0.instructions.len() - 1) as Register
    }

    pub fn input(&mut self, input: u16) -> Register {
        self.push(Instruction::Input(input))
    }

    /// A whole number in an integer class.
    pub fn constant(&mut self, value: f64) -> Register {
        self.0.constants.push(if self.0.class.is_float() { value.to_bits() } else { value as i128 as u64 });
        self.push(Instruction::Constant((self.0.constants.len() - 1) as u16))
    }

    pub fn binary(&mut self, op: BinaryOp, left: Register, right: Register) -> Register {
        self.push(Instruction::Binary(op, left, right))
    }

    pub fn with_input(&mut self, op: BinaryOp, left: Register, input: u16) -> Register {
        let right = self.input(input);
        self.binary(op, left, right)
    }

    pub fn with_constant(&mut self, op: BinaryOp, left: Register, value: f64) -> Register {
        let right = self.constant(value);
        self.binary(op, left, right)
    }

    pub fn finish(mut self, result: Register) -> Program {
        self.0.results.push(result);
        self.0
    }
}
