//! The projections and norms that a decoder is made of.

use tensor_core::{DType, Result, Tensor};
use tensor_nn::{Dropout, Fill, Init, Layer, LayerNorm, Linear, Module, Param, RmsNorm};

use super::description::{Description, NormKind};

#[derive(Debug, Module)]
pub(super) enum Projection {
    Linear(Linear),
    /// GPT-2's `Conv1D`, whose weight is `[inputs, outputs]`.
    Transposed {
        weight: Param,
        bias: Option<Param>,
    },
}

impl Projection {
    pub fn new(inputs: usize, outputs: usize, bias: bool, description: &Description, init: &mut Init) -> Result<Self> {
        let transposed = description.names.transposed;
        let shape = if transposed { [inputs, outputs] } else { [outputs, inputs] };
        let weight = init.param(shape, Fill::Normal(description.deviation))?;
        let bias = bias.then(|| init.param(outputs, Fill::Constant(0.0))).transpose()?;
        Ok(if transposed {
            Projection::Transposed { weight, bias }
        } else {
            Projection::Linear(Linear::from_params(weight, bias)?)
        })
    }
}

impl Layer for Projection {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Projection::Linear(linear) => linear.forward(x),
            Projection::Transposed { weight, bias } => {
                x.linear(&weight.tensor()?.t()?, bias.as_ref().map(Param::tensor).transpose()?.as_ref())
            }
        }
    }
}

#[derive(Debug, Module)]
pub(super) enum Norm {
    Layer(LayerNorm),
    Rms(RmsNorm),
    RmsPlusOne {
        weight: Param,
        #[module(skip)]
        eps: f64,
    },
}

impl Norm {
    pub fn new(width: usize, &Description { norm, eps, .. }: &Description, init: &mut Init) -> Result<Norm> {
        Ok(match norm {
            NormKind::Layer => Norm::Layer(LayerNorm::new(width, init)?.with_eps(eps)),
            NormKind::Rms => Norm::Rms(RmsNorm::new(width, init)?.with_eps(eps)),
            NormKind::RmsPlusOne => Norm::RmsPlusOne { weight: init.param(width, Fill::Constant(0.0))?, eps },
        })
    }
}

impl Layer for Norm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Norm::Layer(norm) => norm.forward(x),
            Norm::Rms(norm) => norm.forward(x),
            Norm::RmsPlusOne { weight, eps } => {
                // In a half, adding 1 would round away most of a small weight.
                let wide = x.dtype().promote(DType::F32)?;
                let gain = weight.tensor()?.cast(wide)?.add(1.0)?;
                x.cast(wide)?.rms_norm(gain.numel(), Some(&gain), *eps)?.cast(x.dtype())
            }
        }
    }
}

/// No layer at all for a probability of 0.
pub(super) fn dropout(probability: f64, init: &mut Init) -> Result<Option<Dropout>> {
    (probability > 0.0).then(|| Dropout::new(probability, init)).transpose()
}

/// Applies a layer that a family may lack.
pub(super) fn through(layer: Option<&impl Layer>, x: Tensor) -> Result<Tensor> {
    match layer {
        Some(layer) => layer.forward(&x),
        None => Ok(x),
    }
}
