//! The few layers between an encoder's hidden states and its logits.

use tensor_core::{Keep, Result, Tensor};
use tensor_nn::{Dropout, Init, Lambda, Layer, Module};

use super::{Name, Norm, linear};
use crate::activation::Activation;
use crate::named::{Named, Unnumbered};

/// What a head makes of hidden states `[batch, length, width]`, before its steps.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reads {
    EveryToken,
    FirstToken,
    /// Over the tokens that are no padding.
    Mean,
    /// The first token and the mean of the others, side by side.
    FirstAndMean,
    /// The mean of each of a convolutional network's channels, `[batch, channels, height, width]`.
    ChannelMeans,
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Dense { name: Name, outputs: usize, bias: bool },
    Activate(Activation),
    Normalize(Name, Norm),
    Drop(f64),
}

impl Step {
    pub fn dense(name: Name, outputs: usize) -> Step {
        Step::Dense { name, outputs, bias: true }
    }
}

#[derive(Clone)]
pub(crate) struct HeadDescription {
    pub reads: Reads,
    pub steps: Vec<Step>,
}

impl HeadDescription {
    pub fn new(reads: Reads, steps: impl Into<Vec<Step>>) -> Self {
        HeadDescription { reads, steps: steps.into() }
    }

    /// The names of its matrices, which tell whether a file has this head.
    pub fn matrices(&self) -> impl Iterator<Item = String> {
        self.steps.iter().filter_map(|step| match step {
            Step::Dense { name, .. } => Some(format!("{name}.weight")),
            _ => None,
        })
    }
}

#[derive(Module)]
pub(crate) struct Head {
    #[module(flatten)]
    steps: Unnumbered<Named<Box<dyn Layer>>>,
    #[module(skip)]
    reads: Reads,
}

impl Head {
    pub fn new(description: &HeadDescription, width: usize, init: &mut Init) -> Result<Head> {
        let mut width = if description.reads == Reads::FirstAndMean { 2 * width } else { width };
        let mut steps = Vec::<Named<Box<dyn Layer>>>::new();
        for (position, &step) in description.steps.iter().enumerate() {
            steps.push(match step {
                Step::Dense { name, outputs, bias } => {
                    Named::new(name, Box::new(linear(std::mem::replace(&mut width, outputs), outputs, bias, init)?))
                }
                Step::Activate(activation) => Named::new("", Box::new(Lambda::new(activation))),
                Step::Normalize(name, norm) => Named::new(name, norm.build(width, init)?),
                Step::Drop(p) => Named::new(format!("dropout{position}"), Box::new(Dropout::new(p, init)?)),
            });
        }
        Ok(Head { steps: Unnumbered(steps), reads: description.reads })
    }

    /// Adds a last step, under names of its own.
    pub fn push(&mut self, layer: impl Layer + 'static) {
        self.steps.0.push(Named::new("", Box::new(layer)));
    }

    pub fn forward(&self, hidden: &Tensor, is_token: Option<&Tensor>) -> Result<Tensor> {
        let read = match (self.reads, is_token) {
            (Reads::EveryToken, _) => hidden.clone(),
            (Reads::FirstToken, _) => hidden.select(1, 0)?,
            (Reads::Mean, None) => hidden.mean(1)?,
            (Reads::Mean, Some(is_token)) => {
                let counts = is_token.sum(Keep(1))?.clamp_min(1)?.unsqueeze(-1)?;
                is_token.unsqueeze(-1)?.where_cond(hidden.div(counts)?, 0.0)?.sum(1)?
            }
            (Reads::FirstAndMean, _) => Tensor::cat(&[hidden.select(1, 0)?, hidden.slice_dim(1, 1..)?.mean(1)?], 1)?,
            (Reads::ChannelMeans, _) => hidden.mean([2, 3])?,
        };
        self.steps.0.iter().try_fold(read, |x, step| step.forward(&x))
    }
}
