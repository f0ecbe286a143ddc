//! How many updates a parameter has had.

use tensor_core::internal::{Arg, pointwise};
use tensor_core::{Result, Tensor};

use crate::module::Form;

/// A number that the host knows, or that only the device does.
#[derive(Clone, Debug)]
pub(super) enum Number {
    Host(f64),
    /// With no dimensions.
    Device(Tensor),
}

impl Number {
    pub fn computed(tensor: Tensor) -> Result<Number> {
        tensor.evaluate().map(|()| Number::Device(tensor))
    }

    pub fn arg(&self) -> Arg<'_> {
        match self {
            Number::Host(value) => Arg::Scalar((*value).into()),
            Number::Device(tensor) => Arg::Tensor(tensor),
        }
    }
}

/// A count that moves to the device at the first conditional step, since the host never learns if that was taken.
#[derive(Clone, Debug)]
pub(super) struct Steps(pub Number);

impl Steps {
    /// The count after one more step, or after `taken`, a bool on the device of `moments`. A count on the device has their
    /// dtype; one that stops growing at 2²⁴ has long stopped mattering.
    pub fn advanced(&self, taken: Option<&Tensor>, moments: &Form) -> Result<Steps> {
        let count = match (&self.0, taken) {
            (Number::Host(count), None) => return Ok(Steps(Number::Host(count + 1.0))),
            (Number::Host(count), Some(_)) => Number::Host(*count),
            (Number::Device(count), _) => Number::Device(moments.adopt(count)?),
        };
        let increment = taken.map_or(Arg::Scalar(1.0.into()), Arg::Tensor);
        Number::computed(pointwise([count.arg(), increment], moments.dtype, |[count, increment]| count + increment)?)
            .map(Steps)
    }

    /// `1 / (1 - decay^steps)`: what undoes the bias of a running average that started at zero.
    pub fn debias(&self, decay: f64) -> Result<Number> {
        Ok(match &self.0 {
            Number::Host(count) => Number::Host(-(count * decay.ln()).exp_m1().recip()),
            Number::Device(count) => {
                Number::computed(pointwise([count], count.dtype(), |[count]| -1.0 / (count * decay.ln()).expm1())?)?
            }
        })
    }
}
