//! Differentiates a formula. This is the one table of derivatives that all elementwise ops share.
//!
//! An element depends on one number of each input, so the gradient is the output's gradient times a slope, in either
//! order. Carrying it forwards from the input lets `select` discard the branch not taken after its derivative is
//! formed, so `0 * inf` never arises from one.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use smallvec::SmallVec;

use super::{Expr, Formula, Override};
use crate::backend::{BinaryOp, Instruction, Program, Register, UnaryOp};

/// The program for one input's gradient, and what each of its inputs is.
pub(crate) struct Derivative {
    pub program: Program,
    pub sources: SmallVec<[Source; 4]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Gradient,
    Output,
    Input(usize),
}

const GRADIENT: u16 = u16::MAX;
const OUTPUT: u16 = u16::MAX - 1;

impl Formula {
    /// The derivative of `result` by `input`. It reads the op's output if `exact_output` allows that and no input is
    /// needed then, since the next op usually keeps that output anyway.
    pub(crate) fn derivative(&self, result: Expr<'_>, input: usize, exact_output: bool) -> Derivative {
        let known = vec![None; self.draft.borrow().instructions.len()];
        let seed = self.push(Instruction::Input(GRADIENT));
        let tangent = Tangents { formula: self, input: input as u16, seed, known }.of(result.register);
        let tangent = tangent.unwrap_or_else(|| seed.constant(0.0));

        let from_output = exact_output.then(|| self.lower(&[tangent], Some((result.register, OUTPUT))));
        let from_output = from_output.filter(|(_, inputs)| inputs.iter().all(|&input| input >= OUTPUT));
        let (program, inputs) = from_output.unwrap_or_else(|| self.lower(&[tangent], None));
        let source = |input| match input {
            GRADIENT => Source::Gradient,
            OUTPUT => Source::Output,
            _ => Source::Input(input.into()),
        };
        Derivative { program, sources: inputs.into_iter().map(source).collect() }
    }
}

/// `None` is a tangent that is 0 everywhere.
type Tangent<'f> = Option<Expr<'f>>;

struct Tangents<'f> {
    formula: &'f Formula,
    input: u16,
    seed: Expr<'f>,
    known: Vec<Option<Tangent<'f>>>,
}

impl<'f> Tangents<'f> {
    fn of(&mut self, register: Register) -> Tangent<'f> {
        let tangent = self.known[usize::from(register)].unwrap_or_else(|| self.derive(register));
        self.known[usize::from(register)] = Some(tangent);
        tangent
    }

    fn derive(&mut self, register: Register) -> Tangent<'f> {
        let formula = self.formula;
        let (instruction, overridden) = {
            let draft = formula.draft.borrow();
            (
                draft.instructions[usize::from(register)],
                draft.overrides.iter().rfind(|(of, _)| *of == register).copied(),
            )
        };
        match overridden {
            Some((_, Override::SameAs(surrogate))) => return self.of(surrogate),
            Some((_, Override::Slope { of, slope })) => return Some(self.of(of)? * formula.at(slope)),
            None => {}
        }
        let y = formula.at(register);
        match instruction {
            Instruction::Input(input) => (input == self.input).then_some(self.seed),
            Instruction::Previous(_) | Instruction::Constant(_) => None,
            Instruction::RoundTo(dtype, x) => self.of(x).filter(|_| dtype.is_float()),
            Instruction::Unary(op, x) => unary(op, self.of(x)?, formula.at(x), y),
            // Not asking for the operands' tangents lets a surrogate compare the very value that it stands for.
            Instruction::Binary(BinaryOp::Eq | BinaryOp::Ne | BinaryOp::Lt | BinaryOp::Le, ..) => None,
            Instruction::Binary(op, a, b) => binary(op, [self.of(a), self.of(b)], [formula.at(a), formula.at(b)], y),
            Instruction::Select(condition, a, b) => {
                let (a, b) = (self.of(a), self.of(b));
                a.or(b)?;
                let zero = y.constant(0.0);
                Some(formula.at(condition).select(a.unwrap_or(zero), b.unwrap_or(zero)))
            }
        }
    }
}

/// The tangent of `y = op(x)`, given the tangent `t` of `x`.
fn unary<'f>(op: UnaryOp, t: Expr<'f>, x: Expr<'f>, y: Expr<'f>) -> Tangent<'f> {
    use UnaryOp::*;
    Some(match op {
        Sign | BitNot | Floor | Ceil | Trunc | Round => return None,
        Neg => -t,
        Abs => t * x.sign(),
        Sqrt => t / (y + y),
        Exp => t * y,
        Exp2 => t * y * LN_2,
        Expm1 => t * x.exp(),
        Log => t / x,
        Log2 => t / (x * LN_2),
        Log10 => t / (x * LN_10),
        Log1p => t / (x + 1.0),
        Sin => t * x.cos(),
        Cos => -t * x.sin(),
        Tan => t * (y.square() + 1.0),
        Asin => t / ((1.0 - x) * (1.0 + x)).sqrt(),
        Acos => -t / ((1.0 - x) * (1.0 + x)).sqrt(),
        Atan => t / (x.square() + 1.0),
        Sinh => t * x.cosh(),
        Cosh => t * x.sinh(),
        Tanh => t * (1.0 - y.square()),
        Erf => t * (-x.square()).exp() * FRAC_2_SQRT_PI,
        Erfc => t * (-x.square()).exp() * -FRAC_2_SQRT_PI,
        Sigmoid => t * (1.0 - y) * y,
    })
}

/// The tangent of `y = op(a, b)`.
fn binary<'f>(op: BinaryOp, [ta, tb]: [Tangent<'f>; 2], [a, b]: [Expr<'f>; 2], y: Expr<'f>) -> Tangent<'f> {
    use BinaryOp::*;
    // Equal operands share the gradient of an extreme.
    let unless = |loses: Expr<'f>, t: Expr<'f>| loses.select(0.0, a.eq(b).select(t * 0.5, t));
    let (by_a, by_b) = match op {
        FloorDiv | Eq | Ne | Lt | Le | BitAnd | BitOr | BitXor | Shl | Shr => (None, None),
        Add => (ta, tb),
        Sub => (ta, tb.map(|t| -t)),
        Mul => (ta.map(|t| t * b), tb.map(|t| t * a)),
        Div => (ta.map(|t| t / b), tb.map(|t| -t * (y / b))),
        Rem => (ta, tb.map(|t| -t * a.floor_divide(b))),
        Fmod => (ta, tb.map(|t| -t * (a / b).trunc())),
        Pow => (
            ta.map(|t| b.eq(0.0).select(0.0, t * (b * a.pow(b - 1.0)))),
            tb.map(|t| a.eq(0.0).and(b.ge(0.0)).select(0.0, t * (y * a.log()))),
        ),
        Atan2 => {
            let over_radius = |value: Expr<'f>| {
                let squared = a.square() + b.square();
                squared.eq(0.0).select(0.0, value / squared)
            };
            (ta.map(|t| over_radius(t * b)), tb.map(|t| over_radius(-t * a)))
        }
        Max => (ta.map(|t| unless(a.lt(b), t)), tb.map(|t| unless(b.lt(a), t))),
        Min => (ta.map(|t| unless(b.lt(a), t)), tb.map(|t| unless(a.lt(b), t))),
    };
    by_a.into_iter().chain(by_b).reduce(|first, second| first + second)
}
