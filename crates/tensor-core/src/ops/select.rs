//! Choosing between values, element by element: by a mask, or by bounds.

use std::ops::{RangeFrom, RangeInclusive, RangeToInclusive};

use super::unary::Domain;
use crate::args::{Arg, result_type};
use crate::call::{Call, op};
use crate::error::{Result, ensure};
use crate::formula::Expr;
use crate::pointwise::{Signature, pointwise, update};
use crate::{DType, Operand, Tensor, autograd};

/// The bounds of [`Tensor::clamp`]: `low..=high`, `low..` or `..=high`, of numbers or of tensors.
#[diagnostic::on_unimplemented(note = "both bounds are included, so write `low..=high`, `low..` or `..=high`")]
pub trait Bounds: sealed::Bounds {}

mod sealed {
    pub trait Bounds {
        fn to_args(&self) -> [Option<super::Arg<'_>>; 2];
    }
}

macro_rules! bounds {
    ($($Range:ident: |$range:ident| $args:expr;)+) => {$(
        impl<T: Operand> Bounds for $Range<T> {}

        impl<T: Operand> sealed::Bounds for $Range<T> {
            fn to_args(&self) -> [Option<Arg<'_>>; 2] {
                let $range = self;
                $args
            }
        }
    )+};
}

bounds! {
    RangeInclusive: |range| [Some(range.start().to_arg()), Some(range.end().to_arg())];
    RangeFrom: |range| [Some(range.start.to_arg()), None];
    RangeToInclusive: |range| [None, Some(range.end.to_arg())];
}

/// As in PyTorch, a value on a bound gets no gradient if the bounds are numbers, and shares it if they are tensors.
fn clamp<'f>(x: Expr<'f>, limits: [Expr<'f>; 2], bounds: [Option<Arg<'_>>; 2]) -> Expr<'f> {
    let [low, high] = [0, 1].map(|side| bounds[side].map(|_| limits[side]));
    let raised = low.map_or(x, |low| x.max(low));
    let clamped = high.map_or(raised, |high| raised.min(high));
    if bounds.iter().flatten().all(|bound| bound.tensor().is_none()) {
        let inside = low.map(|low| x.gt(low)).into_iter().chain(high.map(|high| x.lt(high))).reduce(Expr::and);
        return inside.map_or(x, |inside| clamped.with_gradient_of(inside.select(x, 0.0)));
    }
    let (Some(low), Some(high)) = (low, high) else { return clamped };
    let shared = x.eq(low).select((x + low) * 0.5, x.eq(high).select((x + high) * 0.5, x));
    let within = low.lt(high).select(shared, x);
    clamped.with_gradient_of(x.gt(high).or(high.lt(low)).select(high, x.lt(low).select(low, within)))
}

pub(super) fn check_mask(mask: &Tensor) -> Result<()> {
    ensure!(mask.dtype() == DType::Bool, DType, "the mask must be bool, not {}", mask.dtype());
    Ok(())
}

impl Tensor {
    /// PyTorch's `where`: `chosen` where this bool tensor is true, and `otherwise` elsewhere.
    #[doc = example!(
        "let x = Tensor::new([-1, 2], &cpu)?;",
        "assert_eq!(x.gt(0)?.where_cond(&x, 9)?.to_vec::<i32>()?, [9, 2]);",
    )]
    #[doc(alias = "where")]
    #[track_caller]
    pub fn where_cond(&self, chosen: impl Operand, otherwise: impl Operand) -> Result<Tensor> {
        let args = [self.into(), chosen.to_arg(), otherwise.to_arg()];
        op("where_cond", &args[..], || choose(args, result_type(&args[1..])?))
    }

    /// `value` where the bool `mask` is true. The dtype stays.
    #[doc = example!(
        "let x = Tensor::new([-1, 2], &cpu)?;",
        "assert_eq!(x.masked_fill(&x.lt(0)?, 9)?.to_vec::<i32>()?, [9, 2]);",
    )]
    #[track_caller]
    pub fn masked_fill(&self, mask: &Tensor, value: impl Operand) -> Result<Tensor> {
        op("masked_fill", (self, mask), || {
            choose([mask.into(), self.storable(value.to_arg())?, self.into()], self.dtype())
        })
    }

    /// Limits the elements to `bounds`. If those cross, the upper one wins. NaN stays NaN.
    #[doc = example!(
        "let x = Tensor::new([-5, 0, 5], &cpu)?;",
        "assert_eq!(x.clamp(-1..=1)?.to_vec::<i32>()?, [-1, 0, 1]);",
        "assert_eq!(x.clamp(0..)?.to_vec::<i32>()?, [0, 0, 5]);",
    )]
    #[doc(alias = "clip")]
    #[track_caller]
    pub fn clamp(&self, bounds: impl Bounds) -> Result<Tensor> {
        self.clamped("clamp", bounds.to_args())
    }

    /// `clamp(low..)`
    #[doc = example!("assert_eq!(Tensor::new([-5, 5], &cpu)?.clamp_min(0)?.to_vec::<i32>()?, [0, 5]);")]
    #[track_caller]
    pub fn clamp_min(&self, low: impl Operand) -> Result<Tensor> {
        self.clamped("clamp_min", [Some(low.to_arg()), None])
    }

    /// `clamp(..=high)`
    #[doc = example!("assert_eq!(Tensor::new([-5, 5], &cpu)?.clamp_max(0)?.to_vec::<i32>()?, [-5, 0]);")]
    #[track_caller]
    pub fn clamp_max(&self, high: impl Operand) -> Result<Tensor> {
        self.clamped("clamp_max", [None, Some(high.to_arg())])
    }

    /// [`clamp`](Tensor::clamp) in place.
    #[doc = example!(
        "let mut x = Tensor::new([-5, 5], &cpu)?;",
        "x.clamp_(-1..=1)?;",
        "assert_eq!(x.to_vec::<i32>()?, [-1, 1]);",
    )]
    #[track_caller]
    pub fn clamp_(&mut self, bounds: impl Bounds) -> Result<()> {
        let (call, bounds) = (Call::enter("clamp_"), bounds.to_args());
        let result = self.clamp_in_place(bounds);
        call.finish(result, &(&*self, &bounds[..]))
    }

    fn clamp_in_place(&mut self, bounds: [Option<Arg<'_>>; 2]) -> Result<()> {
        let (limits, signature) = self.clamp_arguments(bounds)?;
        self.check_can_hold(signature.result)?;
        if autograd::is_recording(limits.iter().filter_map(|limit| limit.tensor()).chain([&*self])) {
            let clamped = self.clamped("clamp_", bounds)?;
            return self.copy_from(&clamped);
        }
        update([self], limits, signature.class, |[x], [a, b]| [clamp(x, [a, b], bounds)])
    }

    #[track_caller]
    fn clamped(&self, name: &'static str, bounds: [Option<Arg<'_>>; 2]) -> Result<Tensor> {
        op(name, (self, &bounds[..]), || {
            let ([a, b], signature) = self.clamp_arguments(bounds)?;
            pointwise([self.into(), a, b], signature, |[x, a, b]| clamp(x, [a, b], bounds))
        })
    }

    /// A missing bound becomes `false`, which affects neither shape nor dtype.
    fn clamp_arguments<'a>(&self, bounds: [Option<Arg<'a>>; 2]) -> Result<([Arg<'a>; 2], Signature)> {
        let [low, high] = bounds.map(|bound| bound.unwrap_or(Arg::Scalar(false.into())));
        let signature = Domain::Number.signature(result_type(&[self.into(), low, high])?)?;
        for bound in [low, high] {
            if let Arg::Scalar(bound) = bound {
                bound.stored_as(signature.class.dtype())?;
            }
        }
        Ok(([low, high], signature))
    }

    /// `value` in a form that a program of this tensor's class can load and store.
    pub(super) fn storable<'a>(&self, value: Arg<'a>) -> Result<Arg<'a>> {
        match value {
            Arg::Scalar(scalar) => scalar.stored_as(self.dtype()).map(Arg::Scalar),
            Arg::Tensor(tensor) => self.check_can_hold(tensor.dtype()).map(|()| value),
        }
    }
}

fn choose(args: [Arg<'_>; 3], dtype: DType) -> Result<Tensor> {
    args[0].tensor().map(check_mask).transpose()?;
    for arg in args {
        if let Arg::Scalar(scalar) = arg {
            scalar.stored_as(dtype)?;
        }
    }
    if let (Arg::Tensor(mask), true) = (args[0], dtype.is_complex()) {
        let parts = |arg| super::complex::operand(arg, dtype, mask.device())?.view_as_real();
        return mask.for_both_parts().where_cond(parts(args[1])?, parts(args[2])?)?.view_as_complex();
    }
    pointwise(args, dtype, |[mask, chosen, otherwise]| mask.select(chosen, otherwise))
}
