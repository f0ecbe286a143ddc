//! Translates a program for an accumulator machine, on which most values never leave the vector registers.

use smallvec::SmallVec;
use tensor_core::DType;
use tensor_core::backend::Instruction::{self, Binary, RoundTo, Select, Unary};
use tensor_core::backend::{BinaryOp, Class, Program, Register, UnaryOp};

use crate::math::Vectorized;

/// Lists that stay off the heap for all but long programs.
pub(super) type PerStep<T> = SmallVec<[T; 24]>;

/// An operation on the accumulator. A `Register` names the memory of an instruction's value; those after the
/// program's last name its outputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Op {
    Load(Register),
    Store(Register),
    /// A store that goes past the cache.
    Stream(Register),
    /// Runs this instruction element by element, from memory to memory. The accumulator is lost.
    Call(Register),
    Add(Register),
    Sub(Register),
    SubFrom(Register),
    Mul(Register),
    Div(Register),
    DivInto(Register),
    Max(Register),
    Min(Register),
    Eq(Register),
    Ne(Register),
    Lt(Register),
    Le(Register),
    Gt(Register),
    Ge(Register),
    Select(Register, Register),
    /// Compares the first two, and keeps the accumulator where that holds. Elsewhere it takes the third.
    KeepIfEq(Register, Register, Register),
    KeepIfLt(Register, Register, Register),
    KeepIfLe(Register, Register, Register),
    /// The reverse.
    ReplaceIfEq(Register, Register, Register),
    ReplaceIfLt(Register, Register, Register),
    ReplaceIfLe(Register, Register, Register),
    BitsAdd(Register),
    BitsSub(Register),
    BitAnd(Register),
    BitOr(Register),
    BitXor(Register),
    Neg,
    Abs,
    Sqrt,
    Sign,
    Floor,
    Ceil,
    Trunc,
    Round,
    /// One of the longer or rarer vector functions.
    Function(Function),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    IsNonzero,
    Exp,
    Exp2,
    Erf,
    Erfc,
    Sigmoid,
    // The rest are for `f32` only.
    Expm1,
    Log,
    Log2,
    Log10,
    Log1p,
    Sin,
    Cos,
    Tanh,
    RoundToF16,
    RoundToBf16,
}

/// The instruction as an op on the one operand that is returned with it: `held`, if that is possible.
fn select(
    instruction: Instruction,
    class: Class,
    vectorized: Vectorized,
    held: Option<Register>,
) -> Option<(Register, Op)> {
    use BinaryOp::*;
    let is_f32 = class == Class::F32;
    Some(match instruction {
        Binary(op, a, b) if !class.is_float() => (
            a,
            match op {
                Add => Op::BitsAdd(b),
                Sub => Op::BitsSub(b),
                BitAnd => Op::BitAnd(b),
                BitOr => Op::BitOr(b),
                BitXor => Op::BitXor(b),
                _ => return None,
            },
        ),
        _ if !class.is_float() => return None,
        Binary(op @ (Add | Sub | Mul | Div | Eq | Ne | Lt | Le), a, b) if held == Some(b) => (
            b,
            match op {
                Add => Op::Add(a),
                Sub => Op::SubFrom(a),
                Mul => Op::Mul(a),
                Div => Op::DivInto(a),
                Eq => Op::Eq(a),
                Ne => Op::Ne(a),
                Lt => Op::Gt(a),
                _ => Op::Ge(a),
            },
        ),
        Binary(op, a, b) => (
            a,
            match op {
                Add => Op::Add(b),
                Sub => Op::Sub(b),
                Mul => Op::Mul(b),
                Div => Op::Div(b),
                Max => Op::Max(b),
                Min => Op::Min(b),
                Eq => Op::Eq(b),
                Ne => Op::Ne(b),
                Lt => Op::Lt(b),
                Le => Op::Le(b),
                _ => return None,
            },
        ),
        Select(condition, a, b) => (condition, Op::Select(a, b)),
        Unary(UnaryOp::Neg, a) => (a, Op::Neg),
        Unary(UnaryOp::Abs, a) => (a, Op::Abs),
        Unary(UnaryOp::Sqrt, a) => (a, Op::Sqrt),
        Unary(UnaryOp::Sign, a) => (a, Op::Sign),
        Unary(UnaryOp::Floor, a) => (a, Op::Floor),
        Unary(UnaryOp::Ceil, a) => (a, Op::Ceil),
        Unary(UnaryOp::Trunc, a) => (a, Op::Trunc),
        Unary(UnaryOp::Round, a) => (a, Op::Round),
        Unary(op, a) => (
            a,
            Op::Function(match op {
                UnaryOp::Exp if vectorized.any() => Function::Exp,
                UnaryOp::Exp2 if vectorized == Vectorized::All => Function::Exp2,
                UnaryOp::Erf if vectorized == Vectorized::All => Function::Erf,
                UnaryOp::Erfc if vectorized == Vectorized::All => Function::Erfc,
                UnaryOp::Sigmoid if vectorized == Vectorized::All => Function::Sigmoid,
                _ if !(vectorized.any() && is_f32) => return None,
                UnaryOp::Expm1 => Function::Expm1,
                UnaryOp::Log => Function::Log,
                UnaryOp::Log1p => Function::Log1p,
                UnaryOp::Tanh => Function::Tanh,
                UnaryOp::Erf => Function::Erf,
                UnaryOp::Sigmoid => Function::Sigmoid,
                _ if vectorized != Vectorized::All => return None,
                UnaryOp::Log2 => Function::Log2,
                UnaryOp::Log10 => Function::Log10,
                UnaryOp::Sin => Function::Sin,
                UnaryOp::Cos => Function::Cos,
                _ => return None,
            }),
        ),
        RoundTo(DType::Bool, a) => (a, Op::Function(Function::IsNonzero)),
        RoundTo(DType::F16, a) if is_f32 => (a, Op::Function(Function::RoundToF16)),
        RoundTo(DType::BF16, a) if is_f32 => (a, Op::Function(Function::RoundToBf16)),
        _ => return None,
    })
}

/// A `Select` on a comparison of floats. As one op it spares making, storing and testing the truth value.
#[derive(Clone, Copy)]
struct Choice {
    test: BinaryOp,
    /// The two that are compared, and the values for true and for false.
    operands: [Register; 4],
}

impl Choice {
    fn of(program: &Program, instruction: Instruction) -> Option<Choice> {
        use BinaryOp::{Eq, Le, Lt, Ne};
        let Select(condition, yes, no) = instruction else { return None };
        match program.instructions[usize::from(condition)] {
            _ if !program.class.is_float() => None,
            Binary(Ne, a, b) => Some(Choice { test: Eq, operands: [a, b, no, yes] }),
            Binary(test @ (Eq | Lt | Le), a, b) => Some(Choice { test, operands: [a, b, yes, no] }),
            _ => None,
        }
    }

    /// As [`select`].
    fn op(self, held: Option<Register>) -> (Register, Op) {
        let [a, b, yes, no] = self.operands;
        match (self.test, held == Some(no)) {
            (BinaryOp::Eq, false) => (yes, Op::KeepIfEq(a, b, no)),
            (BinaryOp::Lt, false) => (yes, Op::KeepIfLt(a, b, no)),
            (_, false) => (yes, Op::KeepIfLe(a, b, no)),
            (BinaryOp::Eq, true) => (no, Op::ReplaceIfEq(a, b, yes)),
            (BinaryOp::Lt, true) => (no, Op::ReplaceIfLt(a, b, yes)),
            (_, true) => (no, Op::ReplaceIfLe(a, b, yes)),
        }
    }
}

/// Outputs are written last, when every `Previous` has been read. Those with a bit in `streamed` go past the cache.
pub(super) fn translate(program: &Program, vectorized: Vectorized, streamed: u32, code: &mut PerStep<Op>) {
    let (instructions, mut held) = (&program.instructions[..], None);
    let uses = &mut PerStep::from_elem(0u16, instructions.len())[..];
    let mut count_use = |value: Register| uses[usize::from(value)] += 1;
    for &instruction in instructions {
        match Choice::of(program, instruction) {
            Some(choice) => choice.operands.into_iter().for_each(&mut count_use),
            None => instruction.operands().for_each(&mut count_use),
        }
    }
    program.results.iter().copied().for_each(count_use);
    // A computed value is stored unless its one use takes it straight from the accumulator.
    let take = |code: &mut PerStep<Op>, held: Option<Register>, wanted: Option<Register>| {
        code.extend(held.filter(|&value| held != wanted || uses[usize::from(value)] > 1).map(Op::Store));
        code.extend(wanted.filter(|_| held != wanted).map(Op::Load));
    };
    for (position, &instruction) in (0..).zip(instructions) {
        let is_unused_float = program.class.is_float() && uses[usize::from(position)] == 0;
        if instruction.operands().next().is_none() || is_unused_float {
            continue;
        }
        let selected = Choice::of(program, instruction)
            .map(|choice| choice.op(held))
            .or_else(|| select(instruction, program.class, vectorized, held));
        take(code, held, selected.map(|(first, _)| first));
        code.push(selected.map_or(Op::Call(position), |(_, op)| op));
        held = selected.map(|_| position);
    }
    let last = program.results.iter().position(|&result| held == Some(result));
    for output in last.into_iter().chain((0..program.results.len()).filter(|&output| Some(output) != last)) {
        take(code, held.take(), Some(program.results[output]));
        let register = (instructions.len() + output) as Register;
        code.push(if streamed >> output & 1 == 1 { Op::Stream(register) } else { Op::Store(register) });
    }
}
