//! The dtype that a model computes in, and how its matrices are stored.

use tensor_core::{DType, Quantization, Result, Tensor};

use crate::error::ensure;

/// What llama.cpp gives a head, whose errors reach the logits undamped.
const HEAD: Quantization = Quantization::Q6_K;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Precision {
    pub dtype: DType,
    pub quantization: Option<Quantization>,
}

/// What a parameter is, as far as quantizing goes. Only those of two dimensions are quantized.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Products sum along its rows.
    Matrix,
    /// They sum along its columns.
    Transposed,
    Head,
    /// It is small, and its errors matter much.
    Exact,
}

impl Default for Precision {
    fn default() -> Precision {
        Precision { dtype: DType::F32, quantization: None }
    }
}

impl Precision {
    pub fn checked(self) -> Result<Precision> {
        ensure!(self.dtype.is_float(), DType, "a model's dtype must be a float, not {}", self.dtype);
        self.quantization.map_or(Ok(()), Quantization::check_encodable).map(|()| self)
    }

    /// What a parameter of these dimensions is quantized to.
    pub fn quantization_of(self, dims: &[usize], role: Role) -> Option<Quantization> {
        let bits = |kind: Quantization| 8.0 * kind.block_bytes() as f64 / kind.block_size() as f64;
        match (self.quantization?, dims, role) {
            (wanted, &[_, columns], Role::Head) if bits(wanted) < bits(HEAD) => HEAD.fitting(columns),
            (wanted, &[_, columns], Role::Matrix | Role::Head) => wanted.fitting(columns),
            (wanted, &[rows, _], Role::Transposed) => wanted.fitting(rows),
            _ => None,
        }
    }

    /// Refuses a quantization that would change none of these parameters.
    pub fn check_applies(self, mut parameters: impl Iterator<Item = Option<Quantization>>) -> Result<()> {
        let applies = self.quantization.is_none() || parameters.any(|quantization| quantization.is_some());
        ensure!(applies, Unsupported, "the model has no matrix whose rows can be cut into blocks of 32");
        Ok(())
    }
}

impl Role {
    /// Quantizes so that products work from the encoding.
    pub fn quantize(self, tensor: &Tensor, quantization: Quantization) -> Result<Tensor> {
        match self {
            Role::Transposed => tensor.t()?.quantize(quantization)?.t(),
            _ => tensor.quantize(quantization),
        }
    }
}
