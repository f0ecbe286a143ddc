//! Functions of one element. Their derivatives follow from their formulas.

use std::f64::consts::FRAC_1_SQRT_2;

use crate::args::Arg;
use crate::backend::UnaryOp;
use crate::call::{Call, op};
use crate::error::{Result, ensure};
use crate::formula::Expr;
use crate::pointwise::{Signature, pointwise};
use crate::slicing::Region;
use crate::{DType, Tensor};

/// The dtypes that an elementwise op takes, and the one that it gives.
#[derive(Clone, Copy)]
pub(super) enum Domain {
    /// Integers and bool give `f32`.
    Real,
    Float,
    /// All but bool.
    Number,
    /// Bool gives `i64`.
    Counting,
    /// Integers, without bool.
    Integer,
    /// Integers and bool.
    Bits,
    Any,
    /// Any dtype gives bool.
    Test,
}

impl Domain {
    #[inline]
    pub fn signature(self, dtype: DType) -> Result<Signature> {
        let allowed = match self {
            Domain::Real => return Ok(dtype.floating().into()),
            Domain::Test => return Ok(Signature::new(dtype, DType::Bool)),
            Domain::Counting if dtype == DType::Bool => return Ok(DType::I64.into()),
            Domain::Float => dtype.is_float(),
            Domain::Number => dtype != DType::Bool,
            Domain::Integer => dtype.is_integer(),
            Domain::Bits => !dtype.is_float(),
            Domain::Any | Domain::Counting => true,
        };
        ensure!(allowed, DType, "not defined for {dtype}");
        Ok(dtype.into())
    }
}

type Function<'a> = &'a dyn for<'f> Fn(Expr<'f>) -> Expr<'f>;

impl Tensor {
    #[track_caller]
    pub(super) fn unary(&self, name: &'static str, domain: Domain, function: Function<'_>) -> Result<Tensor> {
        op(name, self, || match self.dtype().is_complex() {
            true => super::complex::function(name, self),
            false => pointwise([self], domain.signature(self.dtype())?, |[x]| function(x)),
        })
    }

    #[track_caller]
    pub(super) fn unary_in_place(&mut self, name: &'static str, domain: Domain, function: Function<'_>) -> Result<()> {
        let call = Call::enter(name);
        let result = domain.signature(self.dtype()).and_then(|signature| {
            if self.dtype().is_complex() {
                return self.copy_from(&super::complex::function(name.trim_end_matches('_'), self)?);
            }
            self.check_can_hold(signature.result)?;
            self.update_region(&Region::default(), Arg::Scalar(false.into()), signature.class, &|x, _| function(x))
        });
        call.finish(result, self)
    }
}

/// Each row defines a method, its in-place form if it names one, and their examples.
macro_rules! unary_functions {
    ($(
        $(#[$docs:meta])+
        $name:ident $(, $in_place:ident)?: $domain:ident, |$x:ident| $formula:expr, $input:literal => $output:literal;
    )+) => {
        impl Tensor {$(
            $(#[$docs])+
            #[doc = example!(
                concat!("let y = Tensor::new(", $input, ", &cpu)?.", stringify!($name), "()?;"),
                concat!("assert!(y.allclose(Tensor::new(", $output, ", &cpu)?, Tolerance::new(0.0, 1e-4))?);"),
            )]
            #[track_caller]
            pub fn $name(&self) -> Result<Tensor> {
                self.unary(stringify!($name), Domain::$domain, &|$x| $formula)
            }

            unary_functions!(@in_place $name $($in_place)?, $domain, |$x| $formula, $input => $output);
        )+}
    };
    (@in_place $name:ident, $($rest:tt)+) => {};
    (@in_place $name:ident $in_place:ident, $domain:ident, |$x:ident| $formula:expr, $input:literal => $output:literal) => {
        #[doc = concat!("[`", stringify!($name), "`](Tensor::", stringify!($name), ") in place.")]
        #[doc = example!(
            concat!("let mut x = Tensor::new(", $input, ", &cpu)?;"),
            concat!("x.", stringify!($in_place), "()?;"),
            concat!("assert!(x.allclose(Tensor::new(", $output, ", &cpu)?, Tolerance::new(0.0, 1e-4))?);"),
        )]
        #[track_caller]
        pub fn $in_place(&mut self) -> Result<()> {
            self.unary_in_place(stringify!($in_place), Domain::$domain, &|$x| $formula)
        }
    };
}

pub(super) use unary_functions;

/// Integers are whole already.
fn rounded(x: Expr<'_>, op: UnaryOp) -> Expr<'_> {
    if x.is_float() { x.unary(op) } else { x }
}

unary_functions! {
    /// The absolute value. Its gradient at 0 is 0.
    abs, abs_: Number, |x| x.abs(), "[-2, 3]" => "[2, 3]";
    /// The negation.
    neg, neg_: Number, |x| -x, "[-2, 3]" => "[2, -3]";
    /// -1, 0 or 1; 0 for NaN.
    sign, sign_: Any, |x| x.sign(), "[-2, 0, 3]" => "[-1, 0, 1]";
    /// Rounds up.
    ceil, ceil_: Number, |x| rounded(x, UnaryOp::Ceil), "[-1.5, 1.5]" => "[-1.0, 2.0]";
    /// Rounds down.
    floor, floor_: Number, |x| rounded(x, UnaryOp::Floor), "[-1.5, 1.5]" => "[-2.0, 1.0]";
    /// Rounds towards zero.
    trunc, trunc_: Number, |x| rounded(x, UnaryOp::Trunc), "[-1.5, 1.5]" => "[-1.0, 1.0]";
    /// Rounds to the nearest whole number, and halves to the even one.
    round, round_: Number, |x| rounded(x, UnaryOp::Round), "[1.5, 2.5]" => "[2.0, 2.0]";
    /// `x - trunc(x)`
    frac: Float, |x| x - x.trunc(), "[-1.25]" => "[-0.25]";
    /// `x * x`
    square, square_: Counting, |x| x.square(), "[-3]" => "[9]";
    /// `1 / x`
    reciprocal, reciprocal_: Real, |x| 1.0 / x, "[4.0]" => "[0.25]";
    /// The square root.
    sqrt, sqrt_: Real, |x| x.sqrt(), "[9.0]" => "[3.0]";
    /// `1 / sqrt(x)`
    rsqrt, rsqrt_: Real, |x| x.rsqrt(), "[4.0]" => "[0.5]";
    /// `e` to the power of `x`.
    exp, exp_: Real, |x| x.exp(), "[2.0]" => "[7.3891]";
    /// 2 to the power of `x`.
    exp2: Real, |x| x.exp2(), "[3.0]" => "[8.0]";
    /// `exp(x) - 1`, accurate near 0.
    expm1, expm1_: Real, |x| x.expm1(), "[1.0]" => "[1.7183]";
    /// The natural logarithm.
    #[doc(alias = "ln")]
    log, log_: Real, |x| x.log(), "[3.0]" => "[1.0986]";
    /// The logarithm to base 2.
    log2: Real, |x| x.log2(), "[8.0]" => "[3.0]";
    /// The logarithm to base 10.
    log10: Real, |x| x.log10(), "[100.0]" => "[2.0]";
    /// `log(1 + x)`, accurate near 0.
    log1p, log1p_: Real, |x| x.log1p(), "[2.0]" => "[1.0986]";
    /// The sine, of radians.
    sin, sin_: Real, |x| x.sin(), "[1.0]" => "[0.8415]";
    /// The cosine, of radians.
    cos, cos_: Real, |x| x.cos(), "[1.0]" => "[0.5403]";
    /// The tangent, of radians.
    tan: Real, |x| x.tan(), "[1.0]" => "[1.5574]";
    /// The inverse sine.
    asin: Real, |x| x.asin(), "[0.25]" => "[0.2527]";
    /// The inverse cosine.
    acos: Real, |x| x.acos(), "[0.25]" => "[1.3181]";
    /// The inverse tangent.
    atan: Real, |x| x.atan(), "[2.0]" => "[1.1071]";
    /// The hyperbolic sine.
    sinh: Real, |x| x.sinh(), "[1.0]" => "[1.1752]";
    /// The hyperbolic cosine.
    cosh: Real, |x| x.cosh(), "[1.0]" => "[1.5431]";
    /// The hyperbolic tangent.
    tanh, tanh_: Real, |x| x.tanh(), "[1.0]" => "[0.7616]";
    /// The inverse hyperbolic tangent.
    atanh: Real, |x| (x.log1p() - (-x).log1p()) * 0.5, "[0.5]" => "[0.5493]";
    /// The error function.
    erf, erf_: Real, |x| x.erf(), "[1.0]" => "[0.8427]";
    /// `1 - erf(x)`, accurate for large `x`.
    erfc: Real, |x| x.erfc(), "[1.0]" => "[0.1573]";
    /// The standard normal distribution function.
    ndtr: Real, |x| (x * -FRAC_1_SQRT_2).erfc() * 0.5, "[1.0]" => "[0.8413]";
    /// `1 / (1 + exp(-x))`
    sigmoid, sigmoid_: Real, |x| x.sigmoid(), "[0.0]" => "[0.5]";
    /// Whether each element is NaN.
    isnan: Test, |x| x.is_nan(), "[1.0, f64::NAN]" => "[false, true]";
    /// Whether each element is infinite.
    isinf: Test, |x| if x.is_float() { x.abs().eq(f64::INFINITY) } else { x.ne(x) }, "[1.0, f64::INFINITY]" => "[false, true]";
    /// Whether each element is neither infinite nor NaN.
    isfinite: Test, |x| if x.is_float() { x.is_finite() } else { x.eq(x) }, "[1.0, f64::NAN]" => "[true, false]";
    /// Whether each element is 0.
    logical_not: Test, |x| x.eq(0.0), "[0, 2]" => "[true, false]";
    /// Flips every bit of an integer, or negates a bool.
    bitwise_not: Bits, |x| if x.is_float() { x.eq(0.0) } else { x.unary(UnaryOp::BitNot) }, "[1u8]" => "[254u8]";
}

impl Tensor {
    /// `x * scale + shift`, rounded once.
    #[doc = example!("assert_eq!(Tensor::new([1.0f32], &cpu)?.affine(2.0, 0.5)?.item::<f32>()?, 2.5);")]
    #[track_caller]
    pub fn affine(&self, scale: f64, shift: f64) -> Result<Tensor> {
        self.unary("affine", Domain::Real, &|x| x * scale + shift)
    }

    /// Replaces NaN and the two infinities. `None` is the dtype's finite extreme.
    #[doc = example!(
        "let x = Tensor::new([f32::NAN, f32::INFINITY], &cpu)?;",
        "assert_eq!(x.nan_to_num(0.0, None, None)?.to_vec::<f32>()?, [0.0, f32::MAX]);",
    )]
    #[track_caller]
    pub fn nan_to_num(&self, nan: f64, positive: Option<f64>, negative: Option<f64>) -> Result<Tensor> {
        if self.dtype().is_complex() {
            return self.view_as_real()?.nan_to_num(nan, positive, negative)?.view_as_complex();
        }
        if !self.dtype().is_float() {
            return Ok(self.clone());
        }
        let greatest = self.dtype().finfo()?.max;
        let (positive, negative) = (positive.unwrap_or(greatest), negative.unwrap_or(-greatest));
        self.unary("nan_to_num", Domain::Float, &|x| {
            let number = x.is_nan().select(nan, x);
            x.eq(f64::NEG_INFINITY).select(negative, x.eq(f64::INFINITY).select(positive, number))
        })
    }
}
