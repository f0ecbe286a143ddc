//! Elementwise ops on complex numbers, each as a formula for the real part and one for the imaginary part.

use std::ops::{Add, Div, Mul, Sub};

use super::pairs::on_pairs;
use crate::args::Arg;
use crate::error::Result;
use crate::formula::Expr;
use crate::pointwise::{Signature, pointwise};
use crate::sort_indices::sort_indices;
use crate::{DType, Tensor};

#[derive(Clone, Copy)]
struct Complex<'f> {
    re: Expr<'f>,
    im: Expr<'f>,
}

type Function = for<'f> fn(Complex<'f>, Complex<'f>) -> Complex<'f>;

/// The op of this name on a complex tensor.
pub(in crate::ops) fn function(name: &str, z: &Tensor) -> Result<Tensor> {
    let formula: Function = match name {
        "abs" => return abs(z),
        "neg" => return z.view_as_real()?.neg()?.view_as_complex(),
        "isnan" => return z.view_as_real()?.isnan()?.any(-1),
        "isinf" => return z.view_as_real()?.isinf()?.any(-1),
        "isfinite" => return z.view_as_real()?.isfinite()?.all(-1),
        "square" => |z, _| z * z,
        "reciprocal" => |z, _| z.real(1.0) / z,
        "exp" => |z, _| z.exp(),
        "log" => |z, _| z.log(),
        "rsqrt" => return z.sqrt()?.reciprocal(),
        "sqrt" => |z, _| z.sqrt(),
        "sin" => |Complex { re, im }, _| Complex { re: re.sin() * im.cosh(), im: re.cos() * im.sinh() },
        "cos" => |Complex { re, im }, _| Complex { re: re.cos() * im.cosh(), im: -re.sin() * im.sinh() },
        "sinh" => |Complex { re, im }, _| Complex { re: re.sinh() * im.cos(), im: re.cosh() * im.sin() },
        "cosh" => |Complex { re, im }, _| Complex { re: re.cosh() * im.cos(), im: re.sinh() * im.sin() },
        _ => return Err(z.dtype().refusal()),
    };
    apply([z.into(), Arg::Scalar(0.into())], z.dtype(), formula)
}

/// Works in the order of memory: a spectrogram is a transposed view, and is read much faster so.
fn abs(z: &Tensor) -> Result<Tensor> {
    let mut order: Vec<usize> = (0..z.rank()).collect();
    sort_indices(&mut order, |dim| std::cmp::Reverse(z.strides()[dim]));
    let z = z.permute(&order)?;
    z.real()?.hypot(z.imag()?)?.movedim(Vec::from_iter(0..order.len()), order)
}

/// The op of this name on two operands that promote to the complex `dtype`.
pub(in crate::ops) fn arithmetic(name: &str, [a, b]: [Arg<'_>; 2], dtype: DType) -> Result<Tensor> {
    if let (Arg::Tensor(a), Arg::Tensor(b)) = (a, b)
        && a.dtype() == dtype
        && b.dtype() == dtype
        && let Some(result) = on_pairs(name, a, b)?
    {
        return Ok(result);
    }
    let formula: Function = match name {
        "rsub" | "rdiv" | "rpow" => return arithmetic(&name[1..], [b, a], dtype),
        "mul" if !a.dtype().is_complex() => return arithmetic(name, [b, a], dtype),
        "mul" if !b.dtype().is_complex() => |a, b| Complex { re: a.re * b.re, im: a.im * b.re },
        "div" if !b.dtype().is_complex() => |a, b| Complex { re: a.re / b.re, im: a.im / b.re },
        "add" => |a, b| a + b,
        "sub" => |a, b| a - b,
        "mul" => |a, b| a * b,
        "div" => |a, b| a / b,
        "pow" => match (a, b) {
            (Arg::Tensor(z), Arg::Scalar(power)) if power.to_f64() == 0.5 => return z.sqrt(),
            (Arg::Tensor(z), Arg::Scalar(power)) if is_small_and_whole(power.to_f64()) => {
                return whole_power(z, power.to_i128());
            }
            _ => |a, b| a.pow(b),
        },
        "eq" | "ne" => {
            let signature = Signature::new(dtype.real(), DType::Bool);
            let equal = part([a, b], signature, &|a, b| a.re.eq(b.re).and(a.im.eq(b.im)))?;
            return if name == "eq" { Ok(equal) } else { equal.logical_not() };
        }
        _ => return Err(dtype.refusal()),
    };
    apply([a, b], dtype, formula)
}

/// Up to this exponent a few products are faster than a logarithm, and exact where they can be.
const GREATEST_WHOLE_POWER: f64 = 64.0;

fn is_small_and_whole(power: f64) -> bool {
    power.fract() == 0.0 && (1.0..=GREATEST_WHOLE_POWER).contains(&power.abs())
}

fn whole_power(z: &Tensor, power: i128) -> Result<Tensor> {
    match power {
        _ if power < 0 => whole_power(z, -power)?.reciprocal(),
        1 => Ok(z.unchanged()),
        _ if power % 2 == 1 => Tensor::mul(z, whole_power(z, power - 1)?),
        _ => whole_power(z, power / 2)?.square(),
    }
}

fn apply(args: [Arg<'_>; 2], dtype: DType, formula: Function) -> Result<Tensor> {
    let real = part(args, dtype.real().into(), &|a, b| formula(a, b).re)?;
    Tensor::complex(&real, &part(args, dtype.real().into(), &|a, b| formula(a, b).im)?)
}

fn part(
    args: [Arg<'_>; 2],
    signature: Signature,
    formula: &dyn for<'f> Fn(Complex<'f>, Complex<'f>) -> Expr<'f>,
) -> Result<Tensor> {
    let split = |arg: Arg<'_>| -> Result<_> {
        arg.tensor().filter(|z| z.dtype().is_complex()).map(|z| Ok([z.real()?, z.imag()?])).transpose()
    };
    let parts = [split(args[0])?, split(args[1])?];
    let [[a, b], [c, d]] = [0, 1].map(|side| match &parts[side] {
        Some(parts) => parts.each_ref().map(Arg::Tensor),
        None => [args[side], Arg::Scalar(0.into())],
    });
    pointwise([a, b, c, d], signature, |[a, b, c, d]| formula(Complex { re: a, im: b }, Complex { re: c, im: d }))
}

impl<'f> Complex<'f> {
    fn real(self, value: f64) -> Complex<'f> {
        Complex { re: self.re.constant(value), im: self.re.constant(0.0) }
    }

    fn is_zero(self) -> Expr<'f> {
        self.re.eq(0.0).and(self.im.eq(0.0))
    }

    /// With the derivatives of a function of `z` whose complex derivative is `slope`.
    fn with_slope(self, z: Complex<'f>, slope: Complex<'f>) -> Complex<'f> {
        let linear = z * Complex { re: slope.re.held(), im: slope.im.held() };
        Complex { re: self.re.with_gradient_of(linear.re), im: self.im.with_gradient_of(linear.im) }
    }

    fn exp(self) -> Complex<'f> {
        // In two halves, since the whole may overflow where its product with a sine does not.
        let half = (self.re * 0.5).exp();
        let is_real = self.im.eq(0.0).and(half.eq(f64::INFINITY));
        Complex { re: half * self.im.cos() * half, im: is_real.select(self.im, half * self.im.sin() * half) }
    }

    fn log(self) -> Complex<'f> {
        let (size, large, small) =
            (self.re.hypot(self.im), self.re.abs().max(self.im.abs()), self.re.abs().min(self.im.abs()));
        // Near the unit circle the size has already rounded off what matters.
        let re = (size - 1.0)
            .abs()
            .lt(0.25)
            .select(((large - 1.0) * (large + 1.0) + small.square()).log1p() * 0.5, size.log());
        Complex { re, im: self.im.atan2(self.re) }.with_slope(self, self.real(1.0) / self)
    }

    /// The greater part is found first, since the other would cancel.
    fn sqrt(self) -> Complex<'f> {
        let (is_left, sign) = (self.re.lt(0.0), self.im.is_negative().select(-1.0, 1.0));
        let large = (self.re.hypot(self.im) * 0.5 + is_left.select(-self.re, self.re) * 0.5).sqrt();
        let small = self.is_zero().select(0.0, self.im * sign / (large * 2.0));
        let root = Complex { re: is_left.select(small, large), im: is_left.select(large, small) * sign };
        root.with_slope(self, self.real(0.5) / root)
    }

    fn pow(self, exponent: Complex<'f>) -> Complex<'f> {
        let power = (self.log() * exponent).exp();
        // At 0 the logarithm fails, and only these three cases have an answer.
        let is_first = exponent.re.eq(1.0).and(exponent.im.eq(0.0));
        let vanishing = exponent.re.gt(0.0).select(0.0, f64::NAN);
        let at_zero = |base: Expr<'f>, one: f64| exponent.is_zero().select(one, is_first.select(base, vanishing));
        Complex {
            re: self.is_zero().select(at_zero(self.re, 1.0), power.re),
            im: self.is_zero().select(at_zero(self.im, 0.0), power.im),
        }
    }
}

impl Add for Complex<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Complex { re: self.re + other.re, im: self.im + other.im }
    }
}

impl Sub for Complex<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Complex { re: self.re - other.re, im: self.im - other.im }
    }
}

impl Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Complex { re: self.re * other.re - self.im * other.im, im: self.re * other.im + self.im * other.re }
    }
}

impl Div for Complex<'_> {
    type Output = Self;

    /// The divisor is scaled first, so that its square neither overflows nor vanishes.
    fn div(self, other: Self) -> Self {
        let scale = other.re.abs().max(other.im.abs()).held();
        let (re, im) = (other.re / scale, other.im / scale);
        let (product, norm) = (self * Complex { re, im: -im }, re.square() + im.square());
        let quotient =
            |dividend, product| other.is_zero().select(Expr::div(dividend, scale), Expr::div(product, norm) / scale);
        Complex { re: quotient(self.re, product.re), im: quotient(self.im, product.im) }
    }
}
