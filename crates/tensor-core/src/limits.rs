//! The limits of a dtype's numbers.

use std::ops::RangeInclusive;

use crate::error::{Result, bail, ensure};
use crate::{DType, bf16, f16};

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
        use DType::*;
        let (max, eps, tiny) = match self {
            F16 => (f16::MAX.into(), f16::EPSILON.into(), f16::MIN_POSITIVE.into()),
            BF16 => (bf16::MAX.into(), bf16::EPSILON.into(), bf16::MIN_POSITIVE.into()),
            F32 | C64 => (f32::MAX.into(), f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
            F64 | C128 => (f64::MAX, f64::EPSILON, f64::MIN_POSITIVE),
            Bool | U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64 => {
                bail!(DType, "{self} is no float; `iinfo` has the limits of integers")
            }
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
