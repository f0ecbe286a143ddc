//! Element types, and PyTorch's rules for mixing them.

// A new dtype must be given its place in every rule.
#![warn(clippy::wildcard_enum_match_arm)]

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, bail};

/// The type of a tensor's elements.
///
/// ```
/// # use tensor_core::DType;
/// assert_eq!("bf16".parse::<DType>()?, DType::BF16);
/// assert_eq!(DType::U8.promote(DType::I8)?, DType::I16);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum DType {
    /// One byte that holds 0 or 1.
    Bool,
    /// Unsigned, 8 bits.
    U8,
    /// Signed, 8 bits.
    I8,
    /// Unsigned, 16 bits.
    U16,
    /// Signed, 16 bits.
    I16,
    /// Unsigned, 32 bits.
    U32,
    /// Signed, 32 bits.
    I32,
    /// Unsigned, 64 bits.
    U64,
    /// Signed, 64 bits: the type of indices.
    I64,
    /// IEEE half precision, computed in `f32`.
    F16,
    /// The range of `f32` with 8 bits of precision, computed in `f32`.
    BF16,
    /// IEEE single precision: the default for floats.
    F32,
    /// IEEE double precision.
    F64,
    /// A complex number, as two `f32`.
    C64,
    /// A complex number, as two `f64`.
    C128,
}

use DType::*;

/// The kinds of dtype, in the rising order of promotion.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Category {
    Bool,
    Integer,
    Float,
    Complex,
}

impl DType {
    /// Every real dtype. The complex ones, which few ops take, are not among them.
    pub const ALL: &[DType] = &[Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64];

    /// The bytes that one element takes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Bool | U8 | I8 => 1,
            U16 | I16 | F16 | BF16 => 2,
            U32 | I32 | F32 => 4,
            U64 | I64 | F64 | C64 => 8,
            C128 => 16,
        }
    }

    /// The name in lower case, such as `"f32"`.
    pub const fn name(self) -> &'static str {
        match self {
            Bool => "bool",
            U8 => "u8",
            I8 => "i8",
            U16 => "u16",
            I16 => "i16",
            U32 => "u32",
            I32 => "i32",
            U64 => "u64",
            I64 => "i64",
            F16 => "f16",
            BF16 => "bf16",
            F32 => "f32",
            F64 => "f64",
            C64 => "c64",
            C128 => "c128",
        }
    }

    /// Whether this is a floating-point type. Only those and the complex ones have gradients.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self.category(), Category::Float)
    }

    /// Whether this is an integer type, which `bool` is not.
    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(self.category(), Category::Integer)
    }

    /// Whether it is `c64` or `c128`. Neither counts as a float.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self.category(), Category::Complex)
    }

    /// The dtype of a complex number's parts. Any other is its own.
    #[doc = example!("assert_eq!((DType::C64.real(), DType::I8.real()), (DType::F32, DType::I8));")]
    #[inline]
    pub const fn real(self) -> DType {
        match self {
            C64 => F32,
            C128 => F64,
            Bool | U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64 | F16 | BF16 | F32 | F64 => self,
        }
    }

    /// The narrowest complex dtype that promotion can give for it.
    pub(crate) const fn complex(self) -> DType {
        match self {
            F64 | C128 => C128,
            Bool | U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64 | F16 | BF16 | F32 | C64 => C64,
        }
    }

    pub(crate) const fn has_gradients(self) -> bool {
        self.real().is_float()
    }

    /// For a kernel, which only ever sees the parts of complex numbers.
    #[inline]
    pub(crate) fn check_real(self) -> Result<()> {
        if self.is_complex() { Err(self.refusal()) } else { Ok(()) }
    }

    #[cold]
    pub(crate) fn refusal(self) -> Error {
        let advice = "`real`, `imag`, `abs` and `view_as_real` give real tensors";
        Error::new(crate::ErrorKind::DType, format!("not defined for the complex dtype {self}; {advice}"))
    }

    /// Whether values can be negative.
    #[inline]
    pub const fn is_signed(self) -> bool {
        match self {
            Bool | U8 | U16 | U32 | U64 => false,
            I8 | I16 | I32 | I64 | F16 | BF16 | F32 | F64 | C64 | C128 => true,
        }
    }

    /// The dtype that two tensors are combined in. `u64` and a signed integer have none.
    #[inline]
    pub fn promote(self, other: DType) -> Result<DType> {
        if self == other {
            return Ok(self);
        }
        if self.is_complex() || other.is_complex() {
            return Ok(if self.complex() == C128 { C128 } else { other.complex() });
        }
        if self.category() != other.category() {
            return Ok(if self.category() > other.category() { self } else { other });
        }
        let (small, large) = if self.size() <= other.size() { (self, other) } else { (other, self) };
        if self.is_float() {
            return Ok(if small.size() == large.size() { F32 } else { large });
        }
        if small.is_signed() == large.is_signed() || (large.is_signed() && large.size() > small.size()) {
            return Ok(large);
        }
        Ok(match large.size() {
            1 => I16,
            2 => I32,
            4 => I64,
            _ => bail!(DType, "no integer type holds both {self} and {other}"),
        })
    }

    #[inline]
    pub(crate) const fn category(self) -> Category {
        match self {
            Bool => Category::Bool,
            U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64 => Category::Integer,
            F16 | BF16 | F32 | F64 => Category::Float,
            C64 | C128 => Category::Complex,
        }
    }

    /// The dtype that intermediate results are kept in.
    #[inline]
    pub(crate) const fn widened(self) -> DType {
        match self {
            F16 | BF16 => F32,
            Bool | U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64 | F32 | F64 | C64 | C128 => self,
        }
    }

    /// The result of a function such as `exp`.
    #[inline]
    pub(crate) const fn floating(self) -> DType {
        if self.is_float() { self } else { F32 }
    }

    /// The least and greatest value of an integer type or of bool.
    pub(crate) const fn integer_range(self) -> (i128, i128) {
        let bits = if matches!(self, Bool) { 1 } else { self.real().size() * 8 };
        if self.is_signed() { (-(1 << (bits - 1)), (1 << (bits - 1)) - 1) } else { (0, (1 << bits) - 1) }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<DType> {
        let all = || DType::ALL.iter().chain(&[C64, C128]);
        let Some(&dtype) = all().find(|dtype| dtype.name() == name) else {
            let names: Vec<_> = all().map(|dtype| dtype.name()).collect();
            bail!(DType, "unknown dtype {name:?}; the dtypes are {}", names.join(", "))
        };
        Ok(dtype)
    }
}
