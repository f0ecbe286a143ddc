//! Elementwise ops written as arithmetic on [`Expr`], which becomes a backend's program and its derivatives.

mod functions;
mod special;
mod tangent;

use std::cell::RefCell;

use smallvec::SmallVec;
pub(crate) use tangent::{Derivative, Source};

use crate::backend::{BinaryOp, Class, Instruction, Program, Register, UnaryOp};
use crate::{DType, Scalar};

/// The instructions written so far. Those that no result needs are dropped in the end.
pub struct Formula {
    class: Class,
    draft: RefCell<Draft>,
}

#[derive(Default)]
struct Draft {
    instructions: SmallVec<[Instruction; 16]>,
    constants: SmallVec<[u64; 4]>,
    overrides: SmallVec<[(Register, Override); 1]>,
}

/// A first derivative other than the one that follows from a register's instruction.
#[derive(Clone, Copy)]
enum Override {
    SameAs(Register),
    Slope { of: Register, slope: Register },
}

/// One element's value at some point of a formula. Comparisons give 0 or 1.
#[derive(Clone, Copy)]
pub struct Expr<'f> {
    formula: &'f Formula,
    register: Register,
}

/// An [`Expr`] or a constant.
pub trait Term<'f>: Copy {
    /// As a value of `formula`.
    fn in_formula(self, formula: &'f Formula) -> Expr<'f>;
}

impl<'f> Term<'f> for Expr<'f> {
    #[inline]
    fn in_formula(self, _: &'f Formula) -> Expr<'f> {
        self
    }
}

impl<'f> Term<'f> for f64 {
    fn in_formula(self, formula: &'f Formula) -> Expr<'f> {
        formula.constant(self.into())
    }
}

#[doc(hidden)]
impl<'f> Term<'f> for Scalar {
    fn in_formula(self, formula: &'f Formula) -> Expr<'f> {
        formula.constant(self)
    }
}

impl Formula {
    #[inline]
    pub(crate) fn new(class: Class) -> Formula {
        Formula { class, draft: RefCell::default() }
    }

    /// A formula with the instructions of `program`, and its first result.
    pub(crate) fn from_program(program: &Program) -> Formula {
        let (instructions, constants) = (program.instructions[..].into(), program.constants[..].into());
        Formula { class: program.class, draft: RefCell::new(Draft { instructions, constants, ..Draft::default() }) }
    }

    #[inline]
    pub(crate) fn at(&self, register: Register) -> Expr<'_> {
        Expr { formula: self, register }
    }

    /// Out of line, since every operator in every formula comes here.
    #[inline(never)]
    pub(crate) fn push(&self, instruction: Instruction) -> Expr<'_> {
        let instructions = &mut self.draft.borrow_mut().instructions;
        instructions.push(instruction);
        self.at((instructions.len() - 1) as Register)
    }

    /// Equal constants stay apart, so that the program's structure does not depend on their values.
    #[inline(never)]
    pub(crate) fn constant(&self, value: Scalar) -> Expr<'_> {
        let slot = self.draft.borrow().constants.len() as u16;
        self.draft.borrow_mut().constants.push(value.bits_in(self.class));
        self.push(Instruction::Constant(slot))
    }

    /// The program for `results`, and which of the formula's inputs each of its inputs is. If `known` names a
    /// register, that is read from the given input instead of computed.
    #[inline]
    pub(crate) fn lower(&self, results: &[Expr<'_>], known: Option<(Register, u16)>) -> (Program, SmallVec<[u16; 8]>) {
        const UNUSED: Register = Register::MAX;
        let draft = self.draft.borrow();
        let instruction_at = |register: usize| match known {
            Some((known, input)) if usize::from(known) == register => Instruction::Input(input),
            _ => draft.instructions[register],
        };
        let mut renamed = SmallVec::<[Register; 32]>::from_elem(UNUSED, draft.instructions.len());
        let renamed = &mut renamed[..];
        results.iter().for_each(|result| renamed[usize::from(result.register)] = 0);
        for register in (0..renamed.len()).rev() {
            if renamed[register] != UNUSED {
                instruction_at(register).operands().for_each(|operand| renamed[usize::from(operand)] = 0);
            }
        }

        let (mut program, mut inputs) = (Program::empty(self.class), SmallVec::new());
        for register in 0..renamed.len() {
            if renamed[register] == UNUSED {
                continue;
            }
            let instruction = match instruction_at(register) {
                Instruction::Input(input) => {
                    inputs.push(input);
                    Instruction::Input(inputs.len() as u16 - 1)
                }
                Instruction::Constant(slot) => program.add_constant(draft.constants[usize::from(slot)]),
                other => other.with_operands(|operand| renamed[usize::from(operand)]),
            };
            renamed[register] = program.push(instruction);
        }
        results.iter().for_each(|result| program.results.push(renamed[usize::from(result.register)]));
        (program, inputs)
    }
}

impl Program {
    #[inline]
    pub(crate) fn empty(class: Class) -> Program {
        Program { class, instructions: SmallVec::new(), constants: SmallVec::new(), results: SmallVec::new() }
    }

    #[inline]
    pub(crate) fn push(&mut self, instruction: Instruction) -> Register {
        self.instructions.push(instruction);
        (self.instructions.len() - 1) as Register
    }

    /// The instruction that reads the new constant.
    pub(crate) fn add_constant(&mut self, bits: u64) -> Instruction {
        self.constants.push(bits);
        Instruction::Constant(self.constants.len() as u16 - 1)
    }
}

impl<'f> Expr<'f> {
    /// A constant of the same formula.
    pub fn constant(self, value: impl Into<Scalar>) -> Expr<'f> {
        self.formula.constant(value.into())
    }

    /// Whether the formula computes in floats.
    pub fn is_float(self) -> bool {
        self.formula.class.is_float()
    }

    /// Whether series need the terms for `f64`.
    pub(crate) fn is_double(self) -> bool {
        self.formula.class == Class::F64
    }

    #[inline]
    pub(crate) fn unary(self, op: UnaryOp) -> Expr<'f> {
        self.formula.push(Instruction::Unary(op, self.register))
    }

    #[inline]
    pub(crate) fn binary(self, op: BinaryOp, other: impl Term<'f>) -> Expr<'f> {
        self.formula.push(Instruction::Binary(op, self.register, other.in_formula(self.formula).register))
    }

    /// `chosen` where this is not 0. Neither the value nor the derivative of the other branch has any effect, even
    /// if it is infinite or NaN.
    pub fn select(self, chosen: impl Term<'f>, otherwise: impl Term<'f>) -> Expr<'f> {
        let (chosen, otherwise) = (chosen.in_formula(self.formula), otherwise.in_formula(self.formula));
        self.formula.push(Instruction::Select(self.register, chosen.register, otherwise.register))
    }

    /// What a tensor of `dtype` would hold.
    pub fn round_to(self, dtype: DType) -> Expr<'f> {
        if dtype == self.formula.class.dtype() {
            return self;
        }
        self.formula.push(Instruction::RoundTo(dtype, self.register))
    }

    /// This value, whose first derivative is taken from `surrogate`: how an op fixes its gradient at a kink.
    pub fn with_gradient_of(self, surrogate: impl Term<'f>) -> Expr<'f> {
        self.overridden(Override::SameAs(surrogate.in_formula(self.formula).register))
    }

    /// This value, as a function of `of` alone with the derivative `slope`: how an op gives a stable or short form.
    pub fn with_slope(self, of: Expr<'f>, slope: Expr<'f>) -> Expr<'f> {
        self.overridden(Override::Slope { of: of.register, slope: slope.register })
    }

    fn overridden(self, derivative: Override) -> Expr<'f> {
        self.formula.draft.borrow_mut().overrides.push((self.register, derivative));
        self
    }
}
