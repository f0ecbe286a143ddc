//! A single number given to an op.

use std::fmt;

use crate::backend::Class;
use crate::error::{Result, ensure};
use crate::{DType, bf16, f16};

/// A bool, an integer or a float. Any of Rust's converts to it.
///
/// As in PyTorch only its kind affects a result's dtype: `2` leaves an `i8` tensor `i8`, and `2.0` makes it `f32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scalar(pub(crate) Number);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Bool(bool),
    Integer(i128),
    Float(f64),
}

impl Scalar {
    /// The value, rounded if it is an integer beyond 2^53.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self.0 {
            Number::Bool(value) => value.into(),
            Number::Integer(value) => value as f64,
            Number::Float(value) => value,
        }
    }

    /// The value, truncated if it is a float.
    #[inline]
    pub(crate) fn to_i128(self) -> i128 {
        match self.0 {
            Number::Bool(value) => value.into(),
            Number::Integer(value) => value,
            Number::Float(value) => value as i128,
        }
    }

    /// The default dtype of its kind.
    #[inline]
    pub(crate) fn dtype(self) -> DType {
        match self.0 {
            Number::Bool(_) => DType::Bool,
            Number::Integer(_) => DType::I64,
            Number::Float(_) => DType::F32,
        }
    }

    /// The form that programs keep their constants in.
    #[inline]
    pub(crate) fn bits_in(self, class: Class) -> u64 {
        if class.is_float() { self.to_f64().to_bits() } else { self.to_i128() as u64 }
    }

    pub(crate) fn fits(self, dtype: DType) -> bool {
        !dtype.is_integer() || {
            let (least, greatest) = dtype.integer_range();
            self.to_f64().is_finite() && (least..=greatest).contains(&self.to_i128())
        }
    }

    /// The value to store in a tensor of `dtype`. One that an integer dtype cannot hold is an error, not wrapped.
    pub(crate) fn stored_as(self, dtype: DType) -> Result<Scalar> {
        ensure!(self.fits(dtype), InvalidArgument, "the value {self} does not fit in {dtype}");
        Ok(if dtype == DType::Bool { (self.to_f64() != 0.0).into() } else { self })
    }
}

macro_rules! scalar_from {
    ($variant:ident($value:ident => $convert:expr): $($T:ty),+) => {$(
        impl From<$T> for Scalar {
            #[inline]
            fn from($value: $T) -> Scalar {
                Scalar(Number::$variant($convert))
            }
        }
    )+};
}

scalar_from!(Bool(value => value): bool);
scalar_from!(Integer(value => value as i128): u8, i8, u16, i16, u32, i32, u64, i64, usize, isize);
scalar_from!(Float(value => value.into()): f16, bf16, f32);
scalar_from!(Float(value => value): f64);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Number::Bool(value) => write!(f, "{value}"),
            Number::Integer(value) => write!(f, "{value}"),
            Number::Float(value) => write!(f, "{value:?}"),
        }
    }
}
