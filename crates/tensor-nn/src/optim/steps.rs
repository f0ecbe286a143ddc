//! How many updates a parameter has had.

use tensor_core::internal::{Arg, Class, pointwise, update};
use tensor_core::{DType, Device, Result, Tensor};

/// A number that the host knows, or that only the device does.
#[derive(Clone, Debug)]
pub(super) enum Number {
    Host(f64),
    /// With no dimensions.
    Device(Tensor),
}

impl Number {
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
    /// Counts one step, or `taken`, a bool on the parameter's device. A count on the device is in `dtype`; one that stops
    /// growing at 2²⁴ has long stopped mattering.
    pub fn advance(&mut self, taken: Option<&Tensor>, dtype: DType, device: &Device) -> Result<()> {
        if let (Number::Host(count), Some(_)) = (&self.0, taken) {
            self.0 = Number::Device(Tensor::full((), *count, dtype, device)?);
        }
        match &mut self.0 {
            Number::Host(count) => *count += 1.0,
            Number::Device(count) => {
                let increment = taken.map_or(Arg::Scalar(1.0.into()), Arg::Tensor);
                update([count], [increment], Class::of(dtype), |[count], [increment]| [count + increment])?;
            }
        }
        Ok(())
    }

    /// `1 / (1 - decay^steps)`: what undoes the bias of a running average that started at zero.
    pub fn debias(&self, decay: f64) -> Result<Number> {
        Ok(match &self.0 {
            Number::Host(count) => Number::Host(-(count * decay.ln()).exp_m1().recip()),
            Number::Device(count) => {
                Number::Device(pointwise([count], count.dtype(), |[count]| -1.0 / (count * decay.ln()).expm1())?)
            }
        })
    }
}
