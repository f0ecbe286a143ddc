//! The normal distribution.

use std::f64::consts::TAU;

use tensor_core::internal::{op, pointwise, require, widened};
use tensor_core::{Ints, Result, Rng, Tensor, no_grad};

use super::{broadcast, drawn, sample_shape};

/// The normal distribution.
#[derive(Clone, Debug)]
pub struct Normal {
    loc: Tensor,
    scale: Tensor,
}

impl Normal {
    /// With these means and positive standard deviations.
    #[track_caller]
    pub fn new(loc: &Tensor, scale: &Tensor) -> Result<Normal> {
        op("Normal::new", (loc, scale), || {
            let [loc, scale] = broadcast(loc, scale)?;
            require(&scale.gt(0)?.logical_and(loc.eq(&loc)?)?, "a scale must be positive, and a mean a number")?;
            Ok(Normal { loc, scale })
        })
    }

    /// The logarithm of the density.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("Normal::log_prob", (&self.loc, value), || {
            require(&value.eq(value)?, "a value must not be NaN")?;
            pointwise([&self.loc, &self.scale, value], self.loc.dtype().promote(value.dtype())?, |[loc, scale, x]| {
                ((x - loc) / scale).square() * -0.5 - scale.log() - 0.5 * TAU.ln()
            })
        })
    }

    /// In nats.
    #[track_caller]
    pub fn entropy(&self) -> Result<Tensor> {
        op("Normal::entropy", (), || {
            pointwise([&self.scale], self.loc.dtype(), |[scale]| scale.log() + 0.5 * (1.0 + TAU.ln()))
        })
    }

    /// The expectation, under this one, of the logarithm of its density over the other's.
    #[track_caller]
    pub fn kl_divergence(&self, other: &Normal) -> Result<Tensor> {
        op("Normal::kl_divergence", (&self.loc, &other.loc), || {
            let args = [&self.loc, &self.scale, &other.loc, &other.scale];
            pointwise(args, self.loc.dtype().promote(other.loc.dtype())?, |[loc, scale, other_loc, other_scale]| {
                let ratio = scale / other_scale;
                (ratio.square() + ((loc - other_loc) / other_scale).square() - 1.0) * 0.5 - ratio.log()
            })
        })
    }

    /// Draws without history.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints, rng: &mut Rng) -> Result<Tensor> {
        op("Normal::sample", (), || no_grad(|| self.rsample(shape, rng)))
    }

    /// Draws that have gradients.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints, rng: &mut Rng) -> Result<Tensor> {
        let draw = |rng: &mut Rng| {
            let noise =
                rng.normal(sample_shape(&shape, self.loc.dims())?, widened(self.loc.dtype()), self.loc.device())?;
            pointwise([&self.loc, &self.scale, &noise], self.loc.dtype(), |[loc, scale, noise]| noise * scale + loc)
        };
        op("Normal::rsample", (), || drawn(rng, draw))
    }
}
