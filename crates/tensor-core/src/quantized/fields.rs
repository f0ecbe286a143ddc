//! One block with its fields taken apart, which is how every format is decoded, encoded and repacked.
//!
//! All of it is inlined, so that a backend's copy is optimised even in a debug build, and for a constant format.

#![allow(missing_docs, reason = "only `Quantization` is public; the rest is for the backends")]

use half::{bf16, f16};

use super::format::{Coding, Format, Levels, MAX_GROUPS, MINIMA, Plane, Quantization, SCALES, Scale};
use crate::DType;

/// Decodes whole blocks in GGML's layout.
#[inline]
pub fn decode(quantization: Quantization, bytes: &[u8], values: &mut [f32]) {
    match quantization.coding() {
        Coding::Blocks(format) => {
            let mut fields = Fields::default();
            for (block, values) in bytes.chunks_exact(format.bytes).zip(values.chunks_exact_mut(format.block)) {
                fields.read(format, block);
                fields.decode(format, values);
            }
        }
        Coding::Halves(dtype) => {
            for (&bytes, value) in bytes.as_chunks().0.iter().zip(values) {
                *value = if dtype == DType::F16 {
                    f16::from_le_bytes(bytes).into()
                } else {
                    bf16::from_le_bytes(bytes).into()
                };
            }
        }
    }
}

pub struct Fields {
    /// The bits of the block's scale, and of the `f16` at [`Format::offset_at`].
    pub scale: u16,
    pub offset: u16,
    /// The codes, and from [`SCALES`] and [`MINIMA`] those of the groups.
    pub integers: [u8; MINIMA + MAX_GROUPS],
}

impl Default for Fields {
    #[inline]
    fn default() -> Fields {
        Fields { scale: 0, offset: 0, integers: [0; MINIMA + MAX_GROUPS] }
    }
}

impl Plane {
    /// The first byte and the lowest bit of a run of its integers.
    #[inline(always)]
    fn place(&self, run: usize) -> (usize, usize) {
        let layers = 8 / self.bits;
        (self.at + run / layers * self.run, self.from_bit + run % layers * self.bits)
    }

    /// In each byte, what keeps its bits, and what turns a signed byte into an unsigned one.
    #[inline(always)]
    fn mask_and_sign(&self) -> (u64, u64) {
        (ONES * (0xff >> (8 - self.bits)), if self.bits == 8 { ONES * 0x80 } else { 0 })
    }

    #[inline(always)]
    fn read(&self, bytes: &[u8], integers: &mut [u8]) {
        let ((mask, sign), integers) = (self.mask_and_sign(), &mut integers[self.first..][..self.count]);
        if (self.run, self.bits) == (1, 1) {
            // The product repeats the byte, and the sum carries each kept bit to the top of its copy.
            for (eight, &byte) in integers.as_chunks_mut::<8>().0.iter_mut().zip(&bytes[self.at..]) {
                let spread = (((u64::from(byte) * ONES) & 0x8040_2010_0804_0201) + 0x7f * ONES) >> 7 & ONES;
                *eight = (u64::from_le_bytes(*eight) | spread << self.lowest).to_le_bytes();
            }
            return;
        }
        for (run, integers) in integers.chunks_exact_mut(self.run).enumerate() {
            let (at, bit) = self.place(run);
            add_bits(&bytes[at..at + self.run], integers, |word| (((word ^ sign) >> bit) & mask) << self.lowest);
        }
    }

    #[inline(always)]
    fn write(&self, integers: &[u8], bytes: &mut [u8]) {
        let ((mask, sign), integers) = (self.mask_and_sign(), &integers[self.first..][..self.count]);
        if (self.run, self.bits) == (1, 1) {
            // The product gathers a bit of each byte in the top one.
            for (&eight, byte) in integers.as_chunks::<8>().0.iter().zip(&mut bytes[self.at..]) {
                *byte = (((u64::from_le_bytes(eight) >> self.lowest) & ONES).wrapping_mul(0x0102_0408_1020_4080) >> 56)
                    as u8;
            }
            return;
        }
        for (run, integers) in integers.chunks_exact(self.run).enumerate() {
            let (at, bit) = self.place(run);
            add_bits(integers, &mut bytes[at..at + self.run], |word| (((word >> self.lowest) & mask) << bit) ^ sign);
        }
    }
}

/// A one in each byte.
const ONES: u64 = u64::MAX / 0xff;

/// Sets in each byte of `target` the bits that `moved` makes of its byte in `source`, eight bytes at a time.
#[inline(always)]
fn add_bits(source: &[u8], target: &mut [u8], moved: impl Fn(u64) -> u64) {
    let ((words, rest), (target_words, target_rest)) = (source.as_chunks(), target.as_chunks_mut());
    for (&word, target) in words.iter().zip(target_words) {
        *target = (u64::from_le_bytes(*target) | moved(u64::from_le_bytes(word))).to_le_bytes();
    }
    rest.iter().zip(target_rest).for_each(|(&byte, target)| *target |= moved(byte.into()) as u8);
}

/// Evaluates `$body` for each of a format's planes. Only when that is unrolled is each plane a constant.
macro_rules! for_each_plane {
    ($format:expr, $plane:ident => $body:expr) => {
        for_each_plane!($format, $plane => $body, 0 1 2 3 4 5 6 7)
    };
    ($format:expr, $plane:ident => $body:expr, $($position:literal)+) => {{$(
        if let Some($plane) = $format.planes.get($position) {
            $body;
        }
    )+}};
}

impl Fields {
    /// Takes on the fields of a block in GGML's layout.
    #[inline(always)]
    pub fn read(&mut self, format: &Format, bytes: &[u8]) {
        let half = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        self.scale = if let Scale::Half(at) = format.scale { half(at) } else { bytes[0].into() };
        self.offset = format.offset_at.map_or(0, half);
        self.integers[..format.block].fill(0);
        self.integers[SCALES..].fill(0);
        for_each_plane!(format, plane => plane.read(bytes, &mut self.integers));
    }

    /// The reverse of [`read`](Fields::read).
    #[inline(always)]
    pub fn write(&self, format: &Format, bytes: &mut [u8]) {
        bytes.fill(0);
        match format.scale {
            Scale::Half(at) => bytes[at..at + 2].copy_from_slice(&self.scale.to_le_bytes()),
            Scale::Exponent => bytes[0] = self.scale as u8,
        }
        if let Some(at) = format.offset_at {
            bytes[at..at + 2].copy_from_slice(&self.offset.to_le_bytes());
        }
        for_each_plane!(format, plane => plane.write(&self.integers, bytes));
    }

    /// A group's scale and offset. The products are exact, so no order of them could give other bits.
    #[inline(always)]
    pub(super) fn affine(&self, format: &Format, group: usize) -> (f32, f32) {
        let scale = match (format.scale, u32::from(self.scale)) {
            (Scale::Half(_), _) => f16::from_bits(self.scale).to_f32(),
            (Scale::Exponent, subnormal @ ..2) => f32::from_bits(1 << (21 + subnormal)),
            (Scale::Exponent, exponent) => f32::from_bits((exponent - 1) << 23),
        };
        let offset = f16::from_bits(self.offset).to_f32();
        let Some(zero) = format.group_scale_zero else { return (scale, offset) };
        let [own_scale, minimum] = [SCALES, MINIMA].map(|first| f32::from(self.integers[first + group]));
        (scale * (own_scale - f32::from(zero)), -(offset * minimum))
    }

    /// The block's elements.
    #[inline(always)]
    pub fn decode(&self, format: &Format, values: &mut [f32]) {
        let groups =
            values.chunks_exact_mut(format.group).zip(self.integers[..format.block].chunks_exact(format.group));
        for (group, (values, codes)) in groups.enumerate() {
            let (scale, offset) = self.affine(format, group);
            for (value, &code) in values.iter_mut().zip(codes) {
                let scaled = scale
                    * match format.levels {
                        Levels::Linear(zero) => f32::from(code) - f32::from(zero),
                        Levels::Table(levels) => f32::from(levels[usize::from(code & 15)]),
                    };
                *value = if format.offset_at.is_some() { scaled + offset } else { scaled };
            }
        }
    }
}
