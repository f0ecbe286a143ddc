//! Elements as files store them: in either byte order, or as 8-bit floats, which load as `bf16`.

use tensor_core::internal::from_reader;
use tensor_core::{DType, Device, Result, Tensor, bf16};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Element {
    LittleEndian(DType),
    BigEndian(DType),
    Float8(Float8),
}

impl Element {
    pub fn new(dtype: DType, big_endian: bool) -> Element {
        if big_endian { Element::BigEndian(dtype) } else { Element::LittleEndian(dtype) }
    }

    /// The dtype that it loads as.
    pub fn dtype(self) -> DType {
        match self {
            Element::LittleEndian(dtype) | Element::BigEndian(dtype) => dtype,
            Element::Float8(_) => DType::BF16,
        }
    }

    /// Its bytes in the file.
    pub fn size(self) -> usize {
        if let Element::Float8(_) = self { 1 } else { self.dtype().size() }
    }

    /// The tensor whose stored bytes `fill` supplies. They are converted in the tensor's own memory.
    pub fn read(self, dims: &[usize], device: &Device, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Tensor> {
        from_reader(dims, self.dtype(), device, |bytes| match self {
            Element::LittleEndian(_) => fill(bytes),
            Element::BigEndian(dtype) => fill(bytes).map(|()| swap_bytes(bytes, dtype)),
            Element::Float8(format) => {
                let count = bytes.len() / 2;
                fill(&mut bytes[..count]).map(|()| format.widen(bytes))
            }
        })
    }
}

fn swap_bytes(bytes: &mut [u8], dtype: DType) {
    fn swap<const N: usize>(bytes: &mut [u8]) {
        bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|element| element.reverse());
    }
    match dtype.real().size() {
        2 => swap::<2>(bytes),
        4 => swap::<4>(bytes),
        8 => swap::<8>(bytes),
        _ => {}
    }
}

/// Named by the bits of the exponent and the mantissa. `bf16` holds every value of each exactly.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Float8 {
    E4M3,
    E5M2,
    /// No infinity, and the bits of -0 are the one NaN.
    E4M3Fnuz,
    E5M2Fnuz,
    /// A power of two without a sign.
    E8M0,
}

impl Float8 {
    /// Each with its name in PyTorch and in safetensors.
    pub const ALL: [(Float8, &str, &str); 5] = [
        (Float8::E4M3, "float8_e4m3fn", "F8_E4M3"),
        (Float8::E5M2, "float8_e5m2", "F8_E5M2"),
        (Float8::E4M3Fnuz, "float8_e4m3fnuz", "F8_E4M3FNUZ"),
        (Float8::E5M2Fnuz, "float8_e5m2fnuz", "F8_E5M2FNUZ"),
        (Float8::E8M0, "float8_e8m0fnu", "F8_E8M0"),
    ];

    fn decode(self, bits: u8) -> f64 {
        let sign = if bits < 0x80 { 1.0 } else { -1.0 };
        let (mantissa_bits, bias) = match (self, bits) {
            (Float8::E4M3, 0x7f | 0xff)
            | (Float8::E5M2, 0x7d..=0x7f | 0xfd..=0xff)
            | (Float8::E4M3Fnuz | Float8::E5M2Fnuz, 0x80)
            | (Float8::E8M0, 0xff) => return f64::NAN,
            (Float8::E5M2, 0x7c | 0xfc) => return sign * f64::INFINITY,
            (Float8::E8M0, _) => return 2f64.powi(i32::from(bits) - 127),
            (Float8::E4M3, _) => (3, 7),
            (Float8::E5M2, _) => (2, 15),
            (Float8::E4M3Fnuz, _) => (3, 8),
            (Float8::E5M2Fnuz, _) => (2, 16),
        };
        let (exponent, mantissa) = (i32::from(bits & 0x7f) >> mantissa_bits, bits & ((1 << mantissa_bits) - 1));
        let significand = if exponent == 0 { mantissa } else { mantissa | 1 << mantissa_bits };
        sign * f64::from(significand) * 2f64.powi(exponent.max(1) - bias - mantissa_bits)
    }

    /// Turns the first half of `bytes` into `bf16` that fill them. Going backwards, no unread byte is overwritten.
    fn widen(self, bytes: &mut [u8]) {
        let table: [_; 256] = std::array::from_fn(|bits| bf16::from_f64(self.decode(bits as u8)).to_le_bytes());
        for index in (0..bytes.len() / 2).rev() {
            let wide = table[usize::from(bytes[index])];
            bytes[2 * index..][..2].copy_from_slice(&wide);
        }
    }
}
