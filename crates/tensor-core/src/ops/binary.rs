//! Arithmetic and logic on two operands, which broadcast and promote.

use super::unary::Domain;
use crate::args::{Arg, result_type};
use crate::backend::{BinaryOp, Class, Instruction, Program};
use crate::call::op;
use crate::error::{Result, ensure};
use crate::formula::Expr;
use crate::pointwise::pointwise;
use crate::value::Fresh;
use crate::{Operand, Tensor, autograd, fusion};

#[track_caller]
fn binary(
    name: &'static str,
    args: [Arg<'_>; 2],
    domain: Domain,
    function: for<'f> fn(Expr<'f>, Expr<'f>) -> Expr<'f>,
) -> Result<Tensor> {
    op(name, &args[..], || match result_type(&args)? {
        dtype if dtype.is_complex() => super::complex::arithmetic(name, args, dtype),
        dtype => pointwise(args, domain.signature(dtype)?, |[a, b]| function(a, b)),
    })
}

/// Whether there is nothing to promote, broadcast, defer or record.
#[inline]
fn is_small_and_plain(a: &Tensor, b: &Tensor) -> bool {
    a.dtype() == b.dtype()
        && a.dtype().is_float()
        && a.dims().iter().eq(b.dims())
        && fusion::is_small(a.numel())
        && a.device() == b.device()
        && !(a.value().is_encoded() || b.value().is_encoded())
        && !autograd::is_recording([a, b])
}

/// On a few elements, writing and lowering a formula would take a third of the time.
fn run_directly(opcode: BinaryOp, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let mut program = Program::empty(Class::of(a.dtype()));
    let (left, right) = (program.push(Instruction::Input(0)), program.push(Instruction::Input(1)));
    let result = program.push(Instruction::Binary(opcode, left, right));
    program.results.push(result);
    let (inputs, mut output) = ([a.input()?, b.input()?], Fresh::like(a)?);
    a.device().launch("map", |backend| backend.map(&program, &inputs, &mut [output.view_mut()]))?;
    Ok(output.finish())
}

/// Bools compute in a float class, which has no bit operations.
fn bitwise<'f>(a: Expr<'f>, on_integers: BinaryOp, on_bools: BinaryOp, b: Expr<'f>) -> Expr<'f> {
    a.binary(if a.is_float() { on_bools } else { on_integers }, b)
}

macro_rules! binary_functions {
    ($(
        $(#[$docs:meta])+
        $name:ident $(($opcode:ident))?: $domain:ident, |$a:ident, $b:ident| $formula:expr, $input:literal, $other:literal => $output:literal;
    )+) => {$(
        $(#[$docs])+
        #[doc = example!(
            concat!("let y = Tensor::new(", $input, ", &cpu)?.", stringify!($name), "(", $other, ")?;"),
            concat!("assert!(y.equal(&Tensor::new(", $output, ", &cpu)?)?);"),
        )]
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Result<Tensor> {
            $(if let Arg::Tensor(other) = other.to_arg() && is_small_and_plain(self, other) {
                return op(stringify!($name), (self, other), || run_directly(BinaryOp::$opcode, self, other));
            })?
            binary(stringify!($name), [self.into(), other.to_arg()], Domain::$domain, |$a, $b| $formula)
        }
    )+};
}

impl Tensor {
    binary_functions! {
        /// `log(exp(self) + exp(other))`, without overflow.
        logaddexp: Real, |a, b| a.logaddexp(b), "[1000.0]", "0.0" => "[1000.0]";
        /// `self * log(other)`, which is 0 where `self` is, unless `other` is NaN.
        xlogy: Real, |a, b| a.xlogy(b), "[0.0]", "0.0" => "[0.0]";
        /// `sqrt(self^2 + other^2)`, without overflow.
        hypot: Real, |a, b| a.hypot(b), "[3.0]", "4.0" => "[5.0]";
        /// The size of `self` with the sign of `other`, in which -0 is negative.
        copysign: Real, |a, b| b.is_negative().select(-a.abs(), a.abs()), "[3.0]", "-0.0" => "[-3.0]";
        /// The greater, where a number beats NaN.
        fmax: Any, |a, b| b.is_nan().select(a, a.is_nan().select(b, a.max(b))), "[f64::NAN, 5.0]", "3.0" => "[3.0, 5.0]";
        /// The lesser, likewise.
        fmin: Any, |a, b| b.is_nan().select(a, a.is_nan().select(b, a.min(b))), "[f64::NAN, 1.0]", "3.0" => "[3.0, 1.0]";
        /// `self + other`. Integers wrap.
        add(Add): Any, |a, b| a + b, "[1, 2]", "10" => "[11, 12]";
        /// `self - other`
        sub(Sub): Number, |a, b| a - b, "[1, 2]", "10" => "[-9, -8]";
        /// `other - self`
        rsub: Number, |a, b| b - a, "[1, 2]", "10" => "[9, 8]";
        /// `self * other`
        mul(Mul): Any, |a, b| a * b, "[1, 2]", "10" => "[10, 20]";
        /// `self / other`. Integers give `f32`; [`floor_divide`](Tensor::floor_divide) keeps them whole.
        div(Div): Real, |a, b| a / b, "[1, 2]", "4" => "[0.25f32, 0.5]";
        /// `other / self`
        rdiv: Real, |a, b| b / a, "[1, 2]", "4" => "[4.0f32, 2.0]";
        /// The quotient rounded down. An integer divisor of 0 is an error, here and for the remainders.
        floor_divide: Number, |a, b| a.floor_divide(b), "[7, -7]", "2" => "[3, -4]";
        /// The remainder with the sign of `other`, as in Python.
        remainder: Number, |a, b| a.remainder(b), "[7, -7]", "3" => "[1, 2]";
        /// The remainder with the sign of `self`, as in C and Rust.
        fmod: Number, |a, b| a.fmod(b), "[7, -7]", "3" => "[1, -1]";
        /// `other` to the power of `self`.
        rpow: Number, |a, b| b.pow(a), "[0, 3]", "2" => "[1, 8]";
        /// The angle of the point whose `y` is `self` and whose `x` is `other`.
        atan2: Real, |a, b| a.atan2(b), "[0.0]", "1.0" => "[0.0]";
        /// The greater of the two, or NaN if either is. Equal values share the gradient.
        maximum: Any, |a, b| a.max(b), "[1, 5]", "3" => "[3, 5]";
        /// The lesser of the two, or NaN if either is. Equal values share the gradient.
        minimum: Any, |a, b| a.min(b), "[1, 5]", "3" => "[1, 3]";
        /// Whether neither is 0.
        logical_and: Test, |a, b| a.ne(0.0).and(b.ne(0.0)), "[0, 5]", "true" => "[false, true]";
        /// Whether either is not 0.
        logical_or: Test, |a, b| a.ne(0.0).or(b.ne(0.0)), "[0, 5]", "false" => "[false, true]";
        /// Whether exactly one is not 0.
        logical_xor: Test, |a, b| a.ne(0.0).ne(b.ne(0.0)), "[0, 5]", "true" => "[true, false]";
        /// `self & other`
        bitwise_and: Bits, |a, b| bitwise(a, BinaryOp::BitAnd, BinaryOp::Mul, b), "[6]", "3" => "[2]";
        /// `self | other`
        bitwise_or: Bits, |a, b| bitwise(a, BinaryOp::BitOr, BinaryOp::Max, b), "[6]", "3" => "[7]";
        /// `self ^ other`
        bitwise_xor: Bits, |a, b| bitwise(a, BinaryOp::BitXor, BinaryOp::Ne, b), "[6]", "3" => "[5]";
        /// `self << other`
        bitwise_left_shift: Integer, |a, b| a.binary(BinaryOp::Shl, b), "[3]", "2" => "[12]";
        /// `self >> other`, which keeps the sign.
        bitwise_right_shift: Integer, |a, b| a.binary(BinaryOp::Shr, b), "[-12]", "2" => "[-3]";
    }

    /// `self` to the power of `exponent`.
    #[doc = example!("assert_eq!(Tensor::new([2, 3], &cpu)?.pow(3)?.to_vec::<i32>()?, [8, 27]);")]
    #[doc(alias("powf", "powi"))]
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Result<Tensor> {
        let args = [self.into(), exponent.to_arg()];
        op("pow", &args[..], || {
            check_exponent(args)?;
            binary("pow", args, Domain::Number, |base, exponent| base.pow(exponent))
        })
    }

    /// `self + weight * (end - self)`, exact at both ends.
    #[doc = example!("assert_eq!(Tensor::new([2.0], &cpu)?.lerp(10.0, 0.25)?.item::<f64>()?, 4.0);")]
    #[track_caller]
    pub fn lerp(&self, end: impl Operand, weight: impl Operand) -> Result<Tensor> {
        let args = [self.into(), end.to_arg(), weight.to_arg()];
        op("lerp", &args[..], || {
            pointwise(args, Domain::Float.signature(result_type(&args)?)?, |[start, end, weight]| {
                lerp(start, end, weight)
            })
        })
    }
}

/// Each half counts from its own end, so that both ends are exact.
pub(super) fn lerp<'f>(start: Expr<'f>, end: Expr<'f>, weight: Expr<'f>) -> Expr<'f> {
    let span = end - start;
    weight.abs().lt(0.5).select(span * weight + start, end - span * (1.0 - weight))
}

pub(super) fn check_exponent(args: [Arg<'_>; 2]) -> Result<()> {
    let negative = matches!(args[1], Arg::Scalar(exponent) if exponent.to_f64() < 0.0);
    ensure!(!negative || result_type(&args)?.has_gradients(), InvalidArgument, "integers have no negative powers");
    Ok(())
}
