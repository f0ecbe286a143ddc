//! Comparisons.

use crate::args::{Arg, result_type};
use crate::backend::Class;
use crate::call::op;
use crate::error::{Result, ensure};
use crate::formula::Expr;
use crate::pointwise::{Signature, pointwise};
use crate::{DType, Operand, Tensor};

#[track_caller]
fn compare(name: &'static str, args: [Arg<'_>; 2], test: for<'f> fn(Expr<'f>, Expr<'f>) -> Expr<'f>) -> Result<Tensor> {
    op(name, &args[..], || {
        let common = result_type(&args)?;
        if common.is_complex() {
            return super::complex::arithmetic(name, args, common);
        }
        let mut signature = Signature::new(common, DType::Bool);
        // A negative number would wrap among u64s, and a huge one among i64s.
        if matches!(args[1], Arg::Scalar(scalar) if !scalar.fits(signature.class.dtype())) {
            signature.class = Class::F32;
        }
        pointwise(args, signature, |operands| {
            // Both are compared as the common dtype would hold them: an f16 0.1 equals the scalar 0.1.
            let [a, b] = [0, 1].map(|side| match args[side].dtype() != common && common.is_float() {
                true => operands[side].round_to(common),
                false => operands[side],
            });
            test(a, b)
        })
    })
}

macro_rules! comparisons {
    ($($name:ident $symbol:literal $output:literal;)+) => {$(
        #[doc = concat!("`self ", $symbol, " other` for each element, as bool.")]
        #[doc = example!(
            concat!("assert_eq!(Tensor::new([1, 2, 3], &cpu)?.", stringify!($name), "(2)?.to_vec::<bool>()?, ", $output, ");"),
        )]
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Result<Tensor> {
            compare(stringify!($name), [self.into(), other.to_arg()], |a, b| a.$name(b))
        }
    )+};
}

/// How far apart two numbers may be and still count as close: `|a - b| <= atol + rtol * |b|`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Tolerance {
    rtol: f64,
    atol: f64,
    equal_nan: bool,
}

impl Tolerance {
    /// A relative and an absolute tolerance. The default is PyTorch's 1e-5 and 1e-8.
    pub fn new(rtol: f64, atol: f64) -> Tolerance {
        Tolerance { rtol, atol, equal_nan: false }
    }

    /// Counts NaN as close to NaN.
    pub fn with_equal_nan(self, equal_nan: bool) -> Tolerance {
        Tolerance { equal_nan, ..self }
    }
}

impl Default for Tolerance {
    fn default() -> Tolerance {
        Tolerance::new(1e-5, 1e-8)
    }
}

impl Tensor {
    comparisons! {
        eq "==" "[false, true, false]";
        ne "!=" "[true, false, true]";
        lt "<" "[true, false, false]";
        le "<=" "[true, true, false]";
        gt ">" "[false, false, true]";
        ge ">=" "[false, true, true]";
    }

    /// Whether the two have the same shape and equal elements.
    #[doc = example!("assert!(Tensor::new([1, 2], &cpu)?.equal(&Tensor::new([1.0, 2.0], &cpu)?)?);")]
    #[track_caller]
    pub fn equal(&self, other: &Tensor) -> Result<bool> {
        op("equal", (self, other), || Ok(self.dims() == other.dims() && self.eq(other)?.all(..)?.item()?))
    }

    /// Whether each element is within `tolerance` of `other`. An infinity is close only to itself.
    #[doc = example!(
        "let close = Tensor::new([1.0, 1.5], &cpu)?.isclose(1.05, Tolerance::new(0.0, 0.1))?;",
        "assert_eq!(close.to_vec::<bool>()?, [true, false]);",
    )]
    #[track_caller]
    pub fn isclose(&self, other: impl Operand, tolerance: Tolerance) -> Result<Tensor> {
        let (args, Tolerance { rtol, atol, equal_nan }) = ([self.into(), other.to_arg()], tolerance);
        op("isclose", &args[..], || {
            ensure!(
                rtol >= 0.0 && atol >= 0.0,
                InvalidArgument,
                "the tolerances {rtol} and {atol} must not be negative"
            );
            let common = result_type(&args)?;
            if common.is_complex() {
                let (other, self_is_nan) = (super::complex::operand(args[1], common, self.device())?, self.isnan()?);
                let distance = self.sub(&other)?.abs()?;
                let is_near = distance.isfinite()?.logical_and(distance.le(other.abs()?.affine(rtol, atol)?)?)?;
                let are_nan = self_is_nan.logical_and(other.isnan()?)?.logical_and(equal_nan)?;
                return is_near.logical_or(self.eq(&other)?)?.logical_or(are_nan);
            }
            let class = if common.is_float() { Class::of(common) } else { self.device().finest_class() };
            pointwise(args, Signature { class, result: DType::Bool }, |[a, b]| {
                let distance = (a - b).abs();
                let close = a.eq(b).or(distance.is_finite().and(distance.le(b.abs() * rtol + atol)));
                if equal_nan { close.or(a.is_nan().and(b.is_nan())) } else { close }
            })
        })
    }

    /// Whether every element [`isclose`](Tensor::isclose).
    #[doc = example!("assert!(Tensor::new([0.1 + 0.2], &cpu)?.allclose(0.3, Tolerance::default())?);")]
    #[track_caller]
    pub fn allclose(&self, other: impl Operand, tolerance: Tolerance) -> Result<bool> {
        op("allclose", (self, other.to_arg()), || self.isclose(other.to_arg(), tolerance)?.all(..)?.item())
    }
}
