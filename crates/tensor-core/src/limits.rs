//! The limits of a dtype's numbers.

use std::ops::RangeInclusive;

use crate::DType;
use crate::error::{Result, ensure};

/// What [`DType::finfo`] gives.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct FloatInfo {
    /// The most negative finite number.
    pub min: f64,
    /// The greatest finite number.
    pub max: f64,
    /// The distance from 1 to the next number.
    pub eps: f64,
    /// The least positive normal number.
    pub tiny: f64,
}

impl DType {
    /// The limits of a float, or of a complex number's parts.
    #[doc = example!(
        "assert_eq!(DType::F16.finfo()?.min, -65504.0);",
        "assert_eq!(DType::F32.finfo()?.tiny, f32::MIN_POSITIVE.into());",
    )]
    pub fn finfo(self) -> Result<FloatInfo> {
        ensure!(self.real().is_float(), DType, "{self} is no float; `iinfo` has the limits of integers");
        let (max, eps) = self.real().float_limits();
        let tiny = match self.real() {
            DType::F16 => half::f16::MIN_POSITIVE.into(),
            DType::F64 => f64::MIN_POSITIVE,
            _ => f32::MIN_POSITIVE.into(),
        };
        Ok(FloatInfo { min: -max, max, eps, tiny })
    }

    /// The values of an integer dtype.
    #[doc = example!("assert_eq!(DType::I8.iinfo()?, -128..=127);")]
    pub fn iinfo(self) -> Result<RangeInclusive<i128>> {
        ensure!(self.is_integer(), DType, "{self} is no integer; `finfo` has the limits of floats");
        let (least, greatest) = self.integer_range();
        Ok(least..=greatest)
    }
}
