//! GGML's block formats, each described by one row of a table.
//!
//! An element is `scale * level + offset`. Its code picks the level, and its group has the scale and the offset. A block
//! is one group, or several whose scales are small integers times the block's.

#![allow(missing_docs, reason = "only `Quantization` is public; the rest is for the backends")]

use std::fmt;
use std::str::FromStr;

use crate::DType;
use crate::error::{Error, Result, bail};

/// A way to store floats in a few bits each, in blocks along the last dimension. These are GGML's, byte for byte.
#[doc = example!(
    "let quantization: Quantization = \"q4_0\".parse()?;",
    "assert_eq!((quantization.block_size(), quantization.block_bytes()), (32, 18));",
)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, reason = "these are the names that everyone knows")]
#[non_exhaustive]
pub enum Quantization {
    /// 4.5 bits for each element.
    Q4_0,
    /// 5 bits, with an offset.
    Q4_1,
    /// 5.5 bits.
    Q5_0,
    /// 6 bits, with an offset.
    Q5_1,
    /// 8.5 bits.
    Q8_0,
    /// 2.625 bits, in blocks of 256. It can be read, but not made.
    Q2_K,
    /// 3.4375 bits, in blocks of 256. It can be read, but not made.
    Q3_K,
    /// 4.5 bits, in blocks of 256.
    Q4_K,
    /// 5.5 bits, in blocks of 256.
    Q5_K,
    /// 6.5625 bits, in blocks of 256.
    Q6_K,
    /// 4.5 bits, on unevenly spaced levels. It can be read, but not made.
    IQ4_NL,
    /// 4.25 bits, on those levels in blocks of 256. It can be read, but not made.
    IQ4_XS,
    /// 4.25 bits: floats of 4 bits with a shared exponent. It can be read, but not made.
    MXFP4,
    /// 16 bits: an `f16` for each element. Unlike a [`cast`](crate::Tensor::cast) it keeps the tensor's dtype, so that
    /// weights take half the memory while everything else is computed in `f32`.
    F16,
    /// The same with a `bf16`.
    BF16,
}

/// How a [`Quantization`] stores the elements.
#[derive(Clone, Copy)]
pub enum Coding {
    Blocks(&'static Format),
    /// Each by itself, as a little-endian float of this dtype.
    Halves(DType),
}

use Quantization::*;

impl Quantization {
    /// The elements in a block. The last dimension of a quantized tensor is a multiple of it.
    pub const fn block_size(self) -> usize {
        if let Coding::Blocks(format) = self.coding() { format.block } else { 1 }
    }

    /// The bytes of a block.
    pub const fn block_bytes(self) -> usize {
        if let Coding::Blocks(format) = self.coding() { format.bytes } else { 2 }
    }

    /// This one if its blocks divide a row of `columns`, or else the one with smaller blocks that llama.cpp falls back
    /// to, if those do.
    #[doc = example!("assert_eq!(Quantization::Q4_K.fitting(576), Some(Quantization::Q5_0));")]
    pub fn fitting(self, columns: usize) -> Option<Quantization> {
        let fallback = match self {
            Q2_K | Q3_K => Q4_0,
            IQ4_XS => IQ4_NL,
            Q4_K => Q5_0,
            Q5_K => Q5_1,
            Q6_K => Q8_0,
            Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | IQ4_NL | MXFP4 | F16 | BF16 => self,
        };
        [self, fallback].into_iter().find(|choice| columns.is_multiple_of(choice.block_size()))
    }

    #[doc(hidden)]
    pub const fn coding(self) -> Coding {
        match self {
            F16 => Coding::Halves(DType::F16),
            BF16 => Coding::Halves(DType::BF16),
            _ => Coding::Blocks(&FORMATS[self as usize]),
        }
    }

    /// The bytes of this many elements, which make whole blocks.
    #[doc(hidden)]
    pub const fn bytes_of(self, elements: usize) -> usize {
        (elements / self.block_size()).saturating_mul(self.block_bytes())
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

/// Takes the name in either case.
impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Quantization> {
        let all = || FORMATS.iter().map(|format| format.quantization).chain([F16, BF16]);
        let Some(found) = all().find(|known| known.to_string().eq_ignore_ascii_case(name)) else {
            let names: Vec<_> = all().map(|known| known.to_string()).collect();
            bail!(InvalidArgument, "unknown quantization {name:?}; the choices are {}", names.join(", "))
        };
        Ok(found)
    }
}

/// The most elements and groups that a block has.
pub const MAX_BLOCK: usize = 256;
pub const MAX_GROUPS: usize = 16;
/// Where the groups' scales and minima start among a block's small integers, which begin with its codes.
pub const SCALES: usize = MAX_BLOCK;
pub const MINIMA: usize = SCALES + MAX_GROUPS;

#[derive(Clone, Copy)]
pub struct Format {
    pub quantization: Quantization,
    pub block: usize,
    pub bytes: usize,
    pub group: usize,
    pub code_bits: usize,
    pub levels: Levels,
    pub scale: Scale,
    /// What is taken from a group's stored scale. `None` if the block is one group.
    pub group_scale_zero: Option<u8>,
    /// Where an `f16` lies: the offset of a block of one group, and else minus the factor of its groups' minima.
    pub offset_at: Option<usize>,
    pub(super) planes: &'static [Plane],
}

#[derive(Clone, Copy)]
pub enum Levels {
    /// The code, less this.
    Linear(u8),
    Table(&'static [i8; 16]),
}

/// How a block's scale is stored.
#[derive(Clone, Copy)]
pub enum Scale {
    /// An `f16` at this byte.
    Half(usize),
    /// The first byte is `e` in `2^(e - 128)`.
    Exponent,
}

/// Some bits of consecutive small integers. The first `run` of those share out `run` bytes from byte `at`, the next
/// `run` take the bits above in the same bytes, and when these are full the next bytes begin.
#[derive(Clone, Copy)]
pub(super) struct Plane {
    pub first: usize,
    pub count: usize,
    /// The lowest of the integers' bits that it has, and how many. All 8 are stored signed, and read with 128 added.
    pub lowest: usize,
    pub bits: usize,
    pub at: usize,
    pub run: usize,
    /// The bit in each byte at which it starts.
    pub from_bit: usize,
}

const fn plane([first, count]: [usize; 2], [lowest, bits]: [usize; 2], at: usize, run: usize) -> Plane {
    Plane { first, count, lowest, bits, at, run, from_bit: 0 }
}

const fn from_bit(from_bit: usize, plane: Plane) -> Plane {
    Plane { from_bit, ..plane }
}

const SMALL: [usize; 2] = [0, 32];
const LARGE: [usize; 2] = [0, MAX_BLOCK];

const UNEVEN: Levels = Levels::Table(&[-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]);
/// Twice the values of a float with two bits of exponent and one of mantissa.
const FP4: Levels = Levels::Table(&[0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]);

/// Eight scales and eight minima of six bits, in the bytes 4 to 15.
const SIX_BITS: [Plane; 6] = [
    plane([SCALES, 4], [0, 6], 4, 4),
    plane([MINIMA, 4], [0, 6], 8, 4),
    plane([SCALES + 4, 4], [0, 4], 12, 4),
    from_bit(4, plane([MINIMA + 4, 4], [0, 4], 12, 4)),
    from_bit(6, plane([SCALES + 4, 4], [4, 2], 4, 4)),
    from_bit(6, plane([MINIMA + 4, 4], [4, 2], 8, 4)),
];

const fn small(quantization: Quantization, bytes: usize, code_bits: usize, planes: &'static [Plane]) -> Format {
    let (levels, scale) = (Levels::Linear(1 << (code_bits - 1)), Scale::Half(0));
    let (block, group, group_scale_zero, offset_at) = (32, 32, None, None);
    Format { quantization, block, bytes, group, code_bits, levels, scale, group_scale_zero, offset_at, planes }
}

impl Format {
    const fn with_offset_at(self, at: usize) -> Format {
        Format { levels: Levels::Linear(0), offset_at: Some(at), ..self }
    }

    const fn with_groups(self, group: usize, scale_zero: u8, scale_at: usize) -> Format {
        Format { block: MAX_BLOCK, group, group_scale_zero: Some(scale_zero), scale: Scale::Half(scale_at), ..self }
    }

    pub const fn groups(&self) -> usize {
        self.block / self.group
    }
}

/// In the order of [`Quantization`].
pub const FORMATS: [Format; 13] = {
    const Q2: [Plane; 2] = [plane([SCALES, 32], [0, 4], 0, 16), plane(LARGE, [0, 2], 16, 32)];
    const Q3: [Plane; 4] = [
        plane(LARGE, [2, 1], 0, 32),
        plane(LARGE, [0, 2], 32, 32),
        plane([SCALES, 16], [0, 4], 96, 8),
        plane([SCALES, 16], [4, 2], 104, 4),
    ];
    const Q4: [Plane; 7] = {
        let [a, b, c, d, e, f] = SIX_BITS;
        [a, b, c, d, e, f, plane(LARGE, [0, 4], 16, 32)]
    };
    const Q5: [Plane; 8] = {
        let [a, b, c, d, e, f] = SIX_BITS;
        [a, b, c, d, e, f, plane(LARGE, [4, 1], 16, 32), plane(LARGE, [0, 4], 48, 32)]
    };
    const Q6: [Plane; 3] =
        [plane(LARGE, [0, 4], 0, 64), plane(LARGE, [4, 2], 128, 32), plane([SCALES, 16], [0, 8], 192, 16)];
    const XS: [Plane; 3] =
        [plane([SCALES, 8], [4, 2], 2, 1), plane([SCALES, 8], [0, 4], 4, 1), plane(LARGE, [0, 4], 8, 16)];
    [
        small(Q4_0, 18, 4, &const { [plane(SMALL, [0, 4], 2, 16)] }),
        small(Q4_1, 20, 4, &const { [plane(SMALL, [0, 4], 4, 16)] }).with_offset_at(2),
        small(Q5_0, 22, 5, &const { [plane(SMALL, [4, 1], 2, 1), plane(SMALL, [0, 4], 6, 16)] }),
        small(Q5_1, 24, 5, &const { [plane(SMALL, [4, 1], 4, 1), plane(SMALL, [0, 4], 8, 16)] }).with_offset_at(2),
        small(Q8_0, 34, 8, &const { [plane(SMALL, [0, 8], 2, 32)] }),
        small(Q2_K, 84, 2, &Q2).with_groups(16, 0, 80).with_offset_at(82),
        small(Q3_K, 110, 3, &Q3).with_groups(16, 32, 108),
        small(Q4_K, 144, 4, &Q4).with_groups(32, 0, 0).with_offset_at(2),
        small(Q5_K, 176, 5, &Q5).with_groups(32, 0, 0).with_offset_at(2),
        small(Q6_K, 210, 6, &Q6).with_groups(16, 128, 208),
        Format { levels: UNEVEN, ..small(IQ4_NL, 18, 4, &const { [plane(SMALL, [0, 4], 2, 16)] }) },
        Format { levels: UNEVEN, ..small(IQ4_XS, 136, 4, &XS).with_groups(32, 32, 0) },
        Format { levels: FP4, scale: Scale::Exponent, ..small(MXFP4, 17, 4, &const { [plane(SMALL, [0, 4], 1, 16)] }) },
    ]
};

/// Evaluates `$body` with the constant `$F` standing for the position of `$format` in [`FORMATS`], so that code
/// which is generic over that is compiled for each format.
#[doc(hidden)]
#[macro_export]
macro_rules! __with_format {
    ($format:expr, $F:ident => $body:expr) => {
        $crate::__with_format!(@arms $format.quantization, $F, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12)
    };
    (@arms $quantization:expr, $F:ident, $body:expr, $($position:literal)+) => {
        match $quantization as usize {
            $($position => {
                const $F: usize = $position;
                $body
            })+
            _ => unreachable!("the crates pin each other's version, so every format is listed"),
        }
    };
}

pub use __with_format as with_format;
