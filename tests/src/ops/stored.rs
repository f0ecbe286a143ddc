//! The corpus's tensors, and how a result is compared with one. No arithmetic of the library takes part.

use safetensors::SafeTensors;
use tensor_core::{DType, Device, Tensor, bf16, f16};

use crate::Verdict;

/// A float passes if `|got - want| <= atol + rtol * |want|`.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

pub struct Stored<'a> {
    dtype: DType,
    dims: Vec<usize>,
    bytes: &'a [u8],
}

/// Skips the case if the device lacks the dtype.
pub fn require(dtype: DType, device: &Device) -> Result<(), Verdict> {
    if device.supports(dtype) { Ok(()) } else { Err(Verdict::Skipped(format!("the device lacks {dtype}"))) }
}

impl<'a> Stored<'a> {
    pub fn find(key: &str, file: &SafeTensors<'a>, device: &Device) -> Result<Stored<'a>, Verdict> {
        let view = file.tensor(key).map_err(|error| error.to_string())?;
        let dtype = view.dtype().to_string().to_lowercase().parse()?;
        require(dtype, device)?;
        Ok(Stored { dtype, dims: view.shape().to_vec(), bytes: view.data() })
    }

    pub fn upload(&self, device: &Device) -> tensor_core::Result<Tensor> {
        Tensor::from_bytes(self.bytes, &self.dims, self.dtype, device)
    }

    /// The error says how `got` differs.
    pub fn compare(&self, got: &Tensor, tolerance: Tolerance) -> Result<(), String> {
        if (got.dtype(), got.dims()) != (self.dtype, &self.dims[..]) {
            return Err(format!("got {}{:?}, want {}{:?}", got.dtype(), got.dims(), self.dtype, self.dims));
        }
        let got = got.to_bytes().map_err(|error| error.to_string())?;
        if got.len() != self.bytes.len() {
            return Err(format!("got {} bytes, want {}", got.len(), self.bytes.len()));
        }
        let count = got.len() / self.dtype.size();
        let pairs = numbers(&got, self.dtype).zip(numbers(self.bytes, self.dtype));
        let mut wrong = pairs.enumerate().filter(|(_, (got, want))| !got.matches(*want, tolerance));
        match wrong.next() {
            None => Ok(()),
            Some((index, (got, want))) => {
                Err(format!("element {index} is {got}, want {want} ({} of {count} differ)", 1 + wrong.count()))
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Number {
    Integer(i128),
    Float(f64),
}

fn numbers(bytes: &[u8], dtype: DType) -> impl Iterator<Item = Number> {
    bytes.chunks_exact(dtype.size()).map(move |element| {
        let bits = element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let unused = 64 - 8 * dtype.size();
        match dtype {
            DType::F16 => Number::Float(f16::from_bits(bits as u16).into()),
            DType::BF16 => Number::Float(bf16::from_bits(bits as u16).into()),
            DType::F32 => Number::Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Number::Float(f64::from_bits(bits)),
            _ if dtype.is_signed() => Number::Integer(((bits << unused).cast_signed() >> unused).into()),
            _ => Number::Integer(bits.into()),
        }
    })
}

impl Number {
    fn matches(self, want: Number, Tolerance { rtol, atol }: Tolerance) -> bool {
        match (self, want) {
            (Number::Float(got), Number::Float(want)) if want.is_nan() => got.is_nan(),
            (Number::Float(got), Number::Float(want)) if want.is_finite() => {
                (got - want).abs() <= atol + rtol * want.abs()
            }
            _ => self == want,
        }
    }
}

impl std::fmt::Display for Number {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Number::Integer(value) => write!(formatter, "{value}"),
            Number::Float(value) => write!(formatter, "{value:?}"),
        }
    }
}
