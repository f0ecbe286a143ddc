//! Negative log-likelihoods of targets under predicted distributions.

use std::f64::consts::TAU;

use tensor_core::internal::{ensure, op, pointwise, require};
use tensor_core::{Result, Tensor};

use super::{Precision, Reduction};

/// `(log(variance) + (mean - target)^2 / variance) / 2`.
#[doc = example!(
    "assert_eq!(loss::GaussianNll::new().compute(&Tensor::new([0.0], &cpu)?, &Tensor::new([2.0], &cpu)?, &Tensor::new([1.0], &cpu)?)?.item::<f64>()?, 2.0);",
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct GaussianNll {
    full: bool,
    eps: f64,
    reduction: Reduction,
}

impl Default for GaussianNll {
    fn default() -> GaussianNll {
        GaussianNll::new()
    }
}

impl GaussianNll {
    /// Without the constant term, and with an `eps` of 1e-6.
    pub fn new() -> GaussianNll {
        GaussianNll { full: false, eps: 1e-6, reduction: Reduction::Mean }
    }

    /// Whether the constant term is added.
    pub fn with_full(self, full: bool) -> GaussianNll {
        GaussianNll { full, ..self }
    }

    /// The least variance. The gradient passes as if it were not raised.
    pub fn with_eps(self, eps: f64) -> GaussianNll {
        GaussianNll { eps, ..self }
    }

    /// What becomes of the losses. The default is their mean.
    pub fn with_reduction(self, reduction: Reduction) -> GaussianNll {
        GaussianNll { reduction, ..self }
    }

    /// `variance` has the shape of `mean`, or that with one dimension of size 1, or without the last.
    #[track_caller]
    pub fn compute(&self, mean: &Tensor, target: &Tensor, variance: &Tensor) -> Result<Tensor> {
        op("gaussian_nll", (mean, target, variance), || {
            let is_per_row = mean.dims().split_last().is_some_and(|(_, rows)| rows == variance.dims());
            let variance = if is_per_row { variance.unsqueeze(-1)? } else { variance.clone() };
            ensure!(variance.rank() == mean.rank(), Shape, "the variance does not fit the mean's shape");
            super::check_fits("variance", &variance, mean)?;
            require(&variance.lt(0)?.logical_not()?, "a variance must not be negative")?;
            let (Precision { wide, result }, constant) =
                (Precision::of(mean, target)?, if self.full { TAU.ln() } else { 0.0 });
            let losses = pointwise([mean, target, &variance], wide, |[mean, target, variance]| {
                let variance = variance.max(self.eps).with_gradient_of(variance);
                (variance.log() + (mean - target).square() / variance + constant) * 0.5
            })?;
            self.reduction.apply(&losses, result)
        })
    }
}

/// `rate - target * log(rate)`, for counts.
#[doc = example!(
    "assert_eq!(loss::PoissonNll::new().compute(&Tensor::new([0.0], &cpu)?, &Tensor::new([3.0], &cpu)?)?.item::<f64>()?, 1.0);",
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct PoissonNll {
    log_input: bool,
    full: bool,
    eps: f64,
    reduction: Reduction,
}

impl Default for PoissonNll {
    fn default() -> PoissonNll {
        PoissonNll::new()
    }
}

impl PoissonNll {
    /// For logarithms of rates, without the term of the target alone.
    pub fn new() -> PoissonNll {
        PoissonNll { log_input: true, full: false, eps: 1e-8, reduction: Reduction::Mean }
    }

    /// Whether the input is the logarithm of the rate, or else the rate.
    pub fn with_log_input(self, log_input: bool) -> PoissonNll {
        PoissonNll { log_input, ..self }
    }

    /// Whether Stirling's approximation of `log(target!)` is added.
    pub fn with_full(self, full: bool) -> PoissonNll {
        PoissonNll { full, ..self }
    }

    /// What is added to a rate before its logarithm is taken, 1e-8 by default.
    pub fn with_eps(self, eps: f64) -> PoissonNll {
        PoissonNll { eps, ..self }
    }

    /// What becomes of the losses. The default is their mean.
    pub fn with_reduction(self, reduction: Reduction) -> PoissonNll {
        PoissonNll { reduction, ..self }
    }

    /// The two broadcast.
    #[track_caller]
    pub fn compute(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        op("poisson_nll", (input, target), || {
            let Precision { wide, result } = Precision::of(input, target)?;
            let losses = pointwise([input, target], wide, |[x, count]| {
                let loss = if self.log_input { x.exp() - count * x } else { x - count * (x + self.eps).log() };
                if self.full {
                    loss + count.le(1.0).select(0.0, count * count.log() - count + (count * TAU).log() * 0.5)
                } else {
                    loss
                }
            })?;
            self.reduction.apply(&losses, result)
        })
    }
}
