//! Elementwise arithmetic, comparisons, logic and casts. Those that shapes are computed with also run on the host.

use tensor_core::{DType, Result, Tensor};

use super::{Kernel, kernel, widened};
use crate::error::{bail, ensure};
use crate::graph::Spec;
use crate::run::{Args, Host, Item, Number};

/// `$a.$method($b)`, with a lone number on the host as a constant of the op, which takes no memory and no upload.
macro_rules! with_operand {
    ($args:ident, $a:literal, $method:ident, $b:literal) => {
        match lone_number($args, $b, $a)? {
            Some(number) => $args.tensor($a)?.$method(number),
            None => $args.tensor($a)?.$method($args.tensor($b)?),
        }
    };
}

/// The input `index`, if it is one number on the host that adds no dimension to the input `other`.
fn lone_number(args: &Args<'_>, index: usize, other: usize) -> Result<Option<tensor_core::Scalar>> {
    let (rank, is_float) = (args.dims(other)?.len(), args.dtype(other)?.is_float());
    let fits = |host: &&Host| host.dims().len() <= rank && (is_float || !host.dtype().is_float());
    Ok(args.host(index).filter(fits).and_then(Host::scalar))
}

/// The result on the host, if both inputs are there. It has their dtype, unless another is given.
fn on_host(args: &Args<'_>, dtype: Option<DType>, function: impl Fn(Number, Number) -> Option<Number>) -> Option<Item> {
    let (a, b) = (args.host(0)?, args.host(1).filter(|b| Some(b.dtype()) == args.dtype(0).ok())?);
    Host::zip([a, b], dtype.unwrap_or(a.dtype()), |[a, b]| function(a, b)).map(Item::Host)
}

fn arithmetic(
    on_ints: fn(i64, i64) -> Option<i64>,
    on_floats: fn(f64, f64) -> f64,
    on_device: fn(&Args<'_>) -> Result<Tensor>,
) -> Result<Kernel> {
    kernel(move |args| {
        let result = on_host(args, None, |a, b| match (a, b) {
            (Number::Int(a), Number::Int(b)) => on_ints(a, b).map(Number::Int),
            _ => Some(Number::Float(on_floats(a.float(), b.float()))),
        });
        result.map_or_else(|| on_device(args).map(Item::from), Ok)
    })
}

pub fn add(_: &Spec) -> Result<Kernel> {
    arithmetic(
        i64::checked_add,
        |a, b| a + b,
        |args| match args.host(0) {
            Some(_) => with_operand!(args, 1, add, 0),
            None => with_operand!(args, 0, add, 1),
        },
    )
}

pub fn sub(_: &Spec) -> Result<Kernel> {
    arithmetic(
        i64::checked_sub,
        |a, b| a - b,
        |args| match args.host(0) {
            Some(_) => with_operand!(args, 1, rsub, 0),
            None => with_operand!(args, 0, sub, 1),
        },
    )
}

pub fn mul(_: &Spec) -> Result<Kernel> {
    arithmetic(
        i64::checked_mul,
        |a, b| a * b,
        |args| match args.host(0) {
            Some(_) => with_operand!(args, 1, mul, 0),
            None => with_operand!(args, 0, mul, 1),
        },
    )
}

/// Integers are rounded towards zero.
pub fn div(_: &Spec) -> Result<Kernel> {
    arithmetic(
        i64::checked_div,
        |a, b| a / b,
        |args| {
            if args.dtype(0)?.is_float() {
                return with_operand!(args, 0, div, 1);
            }
            let (a, b) = (args.tensor(0)?, args.tensor(1)?);
            a.sub(a.fmod(&b)?)?.floor_divide(b)
        },
    )
}

pub fn modulo(spec: &Spec) -> Result<Kernel> {
    if spec.flag("fmod")? {
        return arithmetic(i64::checked_rem, |a, b| a % b, |args| with_operand!(args, 0, fmod, 1));
    }
    arithmetic(
        |a, b| a.checked_rem(b).map(|rest| if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest }),
        |a, b| if a % b != 0.0 && (a < 0.0) != (b < 0.0) { a % b + b } else { a % b },
        |args| with_operand!(args, 0, remainder, 1),
    )
}

/// The exponent may be of any dtype, and the result is of the base's.
pub fn pow(_: &Spec) -> Result<Kernel> {
    kernel(|args| {
        let (base, dtype) = (args.tensor(0)?, args.dtype(0)?);
        match lone_number(args, 1, 0)? {
            Some(exponent) if exponent.to_f64() == 2.0 => base.square(),
            Some(exponent) if dtype.is_float() => base.pow(exponent),
            _ if dtype.is_float() => widened(&base).and_then(|base| base.pow(args.tensor(1)?.cast(base.dtype())?)),
            _ if args.dtype(1)?.is_float() => {
                let exact = if base.device().supports(DType::F64) { DType::F64 } else { DType::F32 };
                base.cast(exact)?.pow(args.tensor(1)?.cast(exact)?)
            }
            _ => base.pow(args.tensor(1)?.cast(dtype)?),
        }?
        .cast(dtype)
    })
}

macro_rules! tests {
    ($($name:ident = $method:ident, |$a:ident, $b:ident| $holds:expr;)+) => {$(
        pub fn $name(_: &Spec) -> Result<Kernel> {
            kernel(|args| {
                let result = on_host(args, Some(DType::Bool), |$a, $b| Some(Number::Int(($holds).into())));
                result.map_or_else(|| with_operand!(args, 0, $method, 1).map(Item::from), Ok)
            })
        }
    )+};
}

tests! {
    equal = eq, |a, b| a.eq(&b);
    less = lt, |a, b| a.lt(&b);
    less_or_equal = le, |a, b| a.le(&b);
    greater = gt, |a, b| a.gt(&b);
    greater_or_equal = ge, |a, b| a.ge(&b);
    and = logical_and, |a, b| a.int() & b.int();
    or = logical_or, |a, b| a.int() | b.int();
    xor = logical_xor, |a, b| a.ne(&b);
}

pub fn bitwise(function: fn(&Tensor, Tensor) -> Result<Tensor>) -> Result<Kernel> {
    kernel(move |args| function(&args.tensor(0)?, args.tensor(1)?))
}

pub fn bit_shift(spec: &Spec) -> Result<Kernel> {
    spec.required("direction", Spec::text)?;
    let is_left = spec.choice("direction", &[("LEFT", true), ("RIGHT", false)])?;
    bitwise(if is_left { Tensor::bitwise_left_shift } else { Tensor::bitwise_right_shift })
}

pub fn unary(function: fn(&Tensor) -> Result<Tensor>) -> Result<Kernel> {
    kernel(move |args| function(&args.tensor(0)?)?.cast(args.dtype(0)?))
}

/// One whose result is exact, and so the same on the host.
pub fn exact_unary(on_host: fn(Number) -> Option<Number>, on_device: fn(&Tensor) -> Result<Tensor>) -> Result<Kernel> {
    kernel(move |args| match args.host(0).and_then(|x| Host::zip([x], x.dtype(), |[x]| on_host(x))) {
        Some(result) => Ok(Item::Host(result)),
        None => on_device(&args.tensor(0)?).map(Item::from),
    })
}

fn of_float(number: Number, function: fn(f64) -> f64) -> Option<Number> {
    if let Number::Float(value) = number { Some(Number::Float(function(value))) } else { None }
}

pub fn neg(_: &Spec) -> Result<Kernel> {
    exact_unary(|x| of_float(x, |x| -x).or_else(|| x.int().checked_neg().map(Number::Int)), Tensor::neg)
}

pub fn not(_: &Spec) -> Result<Kernel> {
    exact_unary(|x| Some(Number::Int((x.int() == 0).into())), Tensor::logical_not)
}

pub fn sqrt(_: &Spec) -> Result<Kernel> {
    exact_unary(|x| of_float(x, f64::sqrt), Tensor::sqrt)
}

pub fn reciprocal(_: &Spec) -> Result<Kernel> {
    exact_unary(|x| of_float(x, f64::recip), Tensor::reciprocal)
}

pub fn floor(_: &Spec) -> Result<Kernel> {
    exact_unary(|x| of_float(x, f64::floor), Tensor::floor)
}

pub fn ceil(_: &Spec) -> Result<Kernel> {
    exact_unary(|x| of_float(x, f64::ceil), Tensor::ceil)
}

/// Unlike PyTorch's, it passes NaN on.
pub fn sign(x: &Tensor) -> Result<Tensor> {
    x.isnan()?.where_cond(x, x.sign()?)
}

pub fn is_nan(_: &Spec) -> Result<Kernel> {
    kernel(|args| args.tensor(0)?.isnan())
}

pub fn is_inf(spec: &Spec) -> Result<Kernel> {
    let detects = (spec.int_or("detect_negative", 1)? != 0, spec.int_or("detect_positive", 1)? != 0);
    kernel(move |args| {
        let x = args.tensor(0)?;
        match detects {
            (true, true) => x.isinf(),
            (true, false) => x.eq(f64::NEG_INFINITY),
            (false, true) => x.eq(f64::INFINITY),
            (false, false) => Tensor::zeros(x.dims(), DType::Bool, x.device()),
        }
    })
}

/// `function` of the first two inputs, of that and the third, and so on.
fn folded(args: &Args<'_>, function: fn(&Tensor, Tensor) -> Result<Tensor>) -> Result<Tensor> {
    (1..args.count()).try_fold(args.tensor(0)?, |total, index| function(&total, args.tensor(index)?))
}

fn extreme(on_ints: fn(i64, i64) -> i64, on_device: fn(&Tensor, Tensor) -> Result<Tensor>) -> Result<Kernel> {
    kernel(move |args| {
        let result = on_host(args, None, |a, b| match (a, b) {
            (Number::Int(a), Number::Int(b)) if args.count() == 2 => Some(Number::Int(on_ints(a, b))),
            _ => None,
        });
        result.map_or_else(|| folded(args, on_device).map(Item::from), Ok)
    })
}

pub fn max(_: &Spec) -> Result<Kernel> {
    extreme(i64::max, Tensor::maximum)
}

pub fn min(_: &Spec) -> Result<Kernel> {
    extreme(i64::min, Tensor::minimum)
}

pub fn sum(_: &Spec) -> Result<Kernel> {
    kernel(|args| folded(args, Tensor::add))
}

pub fn mean(_: &Spec) -> Result<Kernel> {
    kernel(|args| {
        folded(args, |total, next| widened(total)?.add(widened(&next)?))?.div(args.count())?.cast(args.dtype(0)?)
    })
}

pub fn select(_: &Spec) -> Result<Kernel> {
    kernel(|args| {
        if let (Some(condition), Some(a), Some(b)) = (args.host(0), args.host(1), args.host(2))
            && let Some(result) =
                Host::zip([condition, a, b], a.dtype(), |[c, a, b]| Some(if c.int() != 0 { a } else { b }))
        {
            return Ok(Item::Host(result));
        }
        Ok(args.tensor(0)?.where_cond(args.tensor(1)?, args.tensor(2)?)?.into())
    })
}

/// If the bounds cross, the upper one wins.
pub fn clip(spec: &Spec) -> Result<Kernel> {
    let given = if spec.opset < 11 { [spec.float("min")?, spec.float("max")?] } else { [None; 2] };
    kernel(move |args| {
        let mut x = args.tensor(0)?;
        if let Some(low) = given[0] {
            x = x.clamp_min(low)?;
        }
        if let Some(high) = given[1] {
            x = x.clamp_max(high)?;
        }
        if args.has(1) {
            x = args
                .host(1)
                .and_then(Host::scalar)
                .map_or_else(|| x.clamp_min(args.tensor(1)?), |low| x.clamp_min(low))?;
        }
        if args.has(2) {
            x = args
                .host(2)
                .and_then(Host::scalar)
                .map_or_else(|| x.clamp_max(args.tensor(2)?), |high| x.clamp_max(high))?;
        }
        Ok(x)
    })
}

fn converted(args: &Args<'_>, dtype: DType) -> Result<Item> {
    if args.dtype(0)? == dtype {
        return Ok(args.item(0).clone());
    }
    match args.host(0).and_then(|x| Host::zip([x], dtype, |[x]| Some(x))) {
        Some(result) => Ok(result.into()),
        None => Ok(args.tensor(0)?.cast(dtype)?.into()),
    }
}

/// Both are about 8-bit floats only.
const CAST_SETTINGS: &[&str] = &["saturate", "round_mode"];

pub fn cast(spec: &Spec) -> Result<Kernel> {
    spec.ignore(CAST_SETTINGS);
    let dtype = spec.required("to", Spec::dtype)?;
    kernel(move |args| converted(args, dtype))
}

pub fn cast_like(spec: &Spec) -> Result<Kernel> {
    spec.ignore(CAST_SETTINGS);
    kernel(|args| converted(args, args.dtype(1)?))
}

/// It goes through the host, and no gradient passes it.
pub fn bit_cast(spec: &Spec) -> Result<Kernel> {
    let dtype = spec.required("to", Spec::dtype)?;
    kernel(move |args| {
        let x = args.tensor(0)?;
        ensure!(x.dtype().size() == dtype.size(), DType, "{} and {dtype} differ in width", x.dtype());
        if x.is_tracked() && tensor_core::autograd::is_grad_enabled() && dtype.is_float() {
            bail!(Autograd, "it has no derivative");
        }
        Tensor::from_bytes(&x.detach().to_bytes()?, x.dims(), dtype, x.device())
    })
}
