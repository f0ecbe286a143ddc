//! The affine layers.

use tensor_core::internal::{ensure, op};
use tensor_core::{Ints, Result, Tensor};

use crate::module::optional;
use crate::{Fill, Init, Layer, Module, Param};

/// `x @ weight.t() + bias` along the last dimension.
#[doc = example!(
    "let layer = Linear::new(3, 5, init)?.without_bias();",
    "assert_eq!(layer.forward(&Tensor::ones([7, 2, 3], DType::F32, &cpu)?)?.dims(), [7, 2, 5]);",
)]
#[derive(Debug, Module)]
pub struct Linear {
    weight: Param,
    bias: Option<Param>,
}

impl Linear {
    /// A layer with a bias.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize, init: &mut Init) -> Result<Linear> {
        Linear::with_optional_bias(inputs, outputs, true, init)
    }

    #[track_caller]
    pub(super) fn with_optional_bias(inputs: usize, outputs: usize, bias: bool, init: &mut Init) -> Result<Linear> {
        let fill = Fill::for_fan_in(inputs);
        let weight = init.param([outputs, inputs], fill)?;
        Ok(Linear { weight, bias: if bias { Some(init.param(outputs, fill)?) } else { None } })
    }

    /// A layer on existing parameters: how a language model's head shares its embedding's weight.
    ///
    /// A parameter has no history, so no gradient reaches what [`Param::new`] was given. For a computed weight, call
    /// [`Tensor::linear`].
    #[doc = example!(
        "let words = Embedding::new(100, 8, init)?;",
        "let head = Linear::from_params(words.weight().share(), None)?;",
        "assert_eq!((words, head).parameter_count(), 800);",
    )]
    #[track_caller]
    pub fn from_params(weight: Param, bias: Option<Param>) -> Result<Linear> {
        op("Linear::from_params", (), || {
            let shape = weight.shape();
            ensure!(shape.len() == 2, Shape, "the weight must be [outputs, inputs], not {shape}");
            if let Some(bias) = bias.as_ref().map(Param::shape) {
                ensure!(bias[..] == shape[..1], Shape, "a bias of shape {bias} does not fit a weight of shape {shape}");
            }
            Ok(Linear { weight, bias })
        })
    }

    /// Drops the bias.
    #[must_use]
    pub fn without_bias(self) -> Linear {
        Linear { bias: None, ..self }
    }

    /// The width of the input.
    pub fn in_features(&self) -> usize {
        self.weight.shape()[1]
    }

    /// The width of the output.
    pub fn out_features(&self) -> usize {
        self.weight.shape()[0]
    }

    /// `[outputs, inputs]`.
    pub fn weight(&self) -> &Param {
        &self.weight
    }

    /// `[outputs]`.
    pub fn bias(&self) -> Option<&Param> {
        self.bias.as_ref()
    }
}

impl Layer for Linear {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight.tensor()?, optional(self.bias.as_ref())?.as_ref())
    }
}

/// Adds a learnt tensor, which broadcasts against the input.
#[doc = example!(
    "let layer = Bias::new([3, 1, 1], init)?;",
    "assert_eq!(layer.forward(&Tensor::ones([2, 3, 8, 8], DType::F32, &cpu)?)?.dims(), [2, 3, 8, 8]);",
)]
#[derive(Debug, Module)]
pub struct Bias {
    bias: Param,
}

impl Bias {
    /// Zeros of this shape: `features`, or `[channels, 1, 1]` for pictures.
    #[track_caller]
    pub fn new(shape: impl Ints, init: &mut Init) -> Result<Bias> {
        Ok(Bias { bias: init.param(shape, Fill::Constant(0.0))? })
    }

    /// What it adds.
    pub fn bias(&self) -> &Param {
        &self.bias
    }
}

impl Layer for Bias {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.add(self.bias.tensor()?)
    }
}
