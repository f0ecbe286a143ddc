//! GGML's numbers for the types of tensors.

use tensor_core::internal::bail;
use tensor_core::{DType, Quantization, Result, Tensor};

use crate::TensorInfo;

#[derive(Clone, Copy, PartialEq)]
pub enum TensorType {
    Plain(DType),
    Quantized(Quantization),
}

use TensorType::{Plain, Quantized};

const SUPPORTED: [(u32, TensorType); 21] = [
    (0, Plain(DType::F32)),
    (1, Plain(DType::F16)),
    (2, Quantized(Quantization::Q4_0)),
    (3, Quantized(Quantization::Q4_1)),
    (6, Quantized(Quantization::Q5_0)),
    (7, Quantized(Quantization::Q5_1)),
    (8, Quantized(Quantization::Q8_0)),
    (10, Quantized(Quantization::Q2_K)),
    (11, Quantized(Quantization::Q3_K)),
    (12, Quantized(Quantization::Q4_K)),
    (13, Quantized(Quantization::Q5_K)),
    (14, Quantized(Quantization::Q6_K)),
    (20, Quantized(Quantization::IQ4_NL)),
    (23, Quantized(Quantization::IQ4_XS)),
    (24, Plain(DType::I8)),
    (25, Plain(DType::I16)),
    (26, Plain(DType::I32)),
    (27, Plain(DType::I64)),
    (28, Plain(DType::F64)),
    (30, Plain(DType::BF16)),
    (39, Quantized(Quantization::MXFP4)),
];

/// Known only so that they can be refused by name.
const UNSUPPORTED: [(u32, &str); 16] = [
    (9, "Q8_1"),
    (15, "Q8_K"),
    (16, "IQ2_XXS"),
    (17, "IQ2_XS"),
    (18, "IQ3_XXS"),
    (19, "IQ1_S"),
    (21, "IQ3_S"),
    (22, "IQ2_S"),
    (29, "IQ1_M"),
    (31, "Q4_0_4_4"),
    (32, "Q4_0_4_8"),
    (33, "Q4_0_8_8"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (40, "NVFP4"),
    (41, "Q1_0"),
];

impl TensorType {
    pub fn from_code(code: u32) -> Result<TensorType> {
        match (SUPPORTED.iter().find(|known| known.0 == code), UNSUPPORTED.iter().find(|known| known.0 == code)) {
            (Some(&(_, kind)), _) => Ok(kind),
            (_, Some((_, name))) => bail!(Unsupported, "unsupported type {name}"),
            _ => bail!(Unsupported, "unknown type {code}"),
        }
    }

    pub fn code(self) -> Option<u32> {
        let stored = match self {
            Quantized(Quantization::F16) => Plain(DType::F16),
            Quantized(Quantization::BF16) => Plain(DType::BF16),
            _ => self,
        };
        SUPPORTED.iter().find(|known| known.1 == stored).map(|known| known.0)
    }

    pub fn info(self, dims: &[usize]) -> Result<TensorInfo> {
        match self {
            Plain(dtype) => TensorInfo::new(dtype, dims),
            Quantized(quantization) => TensorInfo::quantized(quantization, dims),
        }
    }

    /// A view that cuts or crosses blocks, such as a transpose, can only be stored decoded.
    pub fn of(tensor: &Tensor) -> TensorType {
        let is_whole = |quantization: &Quantization| {
            let sizes = [tensor.storage_offset(), tensor.dims().last().copied().unwrap_or(1)];
            tensor.is_contiguous() && sizes.iter().all(|size| size.is_multiple_of(quantization.block_size()))
        };
        tensor.quantization().filter(is_whole).map_or(Plain(tensor.dtype()), Quantized)
    }
}
