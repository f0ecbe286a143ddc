//! Cross entropy for yes-or-no targets.

use tensor_core::internal::{Arg, ensure, op, pointwise};
use tensor_core::{Result, Tensor};

use super::{Precision, Reduction, check_fits};

/// The mean of [`BinaryCrossEntropy::on_probabilities`].
#[track_caller]
pub fn binary_cross_entropy(probabilities: &Tensor, target: &Tensor) -> Result<Tensor> {
    BinaryCrossEntropy::on_probabilities().compute(probabilities, target)
}

/// The mean of [`BinaryCrossEntropy::on_logits`].
#[track_caller]
pub fn binary_cross_entropy_with_logits(logits: &Tensor, target: &Tensor) -> Result<Tensor> {
    BinaryCrossEntropy::on_logits().compute(logits, target)
}

/// `-(target * log(p) + (1 - target) * log(1 - p))`, for a target of the input's shape.
#[derive(Clone, Debug)]
#[must_use]
pub struct BinaryCrossEntropy {
    logits: bool,
    weight: Option<Tensor>,
    positive_weight: Option<Tensor>,
    reduction: Reduction,
}

impl BinaryCrossEntropy {
    /// The input is `p`. Logarithms are clamped at -100, and a `p` outside `0..=1` gives NaN.
    pub fn on_probabilities() -> Self {
        BinaryCrossEntropy { logits: false, weight: None, positive_weight: None, reduction: Reduction::Mean }
    }

    /// `p` is the sigmoid of the input, which is accurate for any input.
    pub fn on_logits() -> Self {
        BinaryCrossEntropy { logits: true, ..Self::on_probabilities() }
    }

    /// A factor for each element's loss, which broadcasts to the input.
    pub fn with_weight(self, weight: &Tensor) -> Self {
        BinaryCrossEntropy { weight: Some(weight.clone()), ..self }
    }

    /// A factor for the `log(p)` term alone, which broadcasts to the input.
    pub fn with_pos_weight(self, weight: &Tensor) -> Self {
        BinaryCrossEntropy { positive_weight: Some(weight.clone()), ..self }
    }

    /// Something other than the mean.
    pub fn with_reduction(self, reduction: Reduction) -> Self {
        BinaryCrossEntropy { reduction, ..self }
    }

    /// The loss.
    #[track_caller]
    pub fn compute(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        op("binary_cross_entropy", (input, target), || {
            ensure!(input.dims() == target.dims(), Shape, "the input and the target differ in shape");
            let Precision { wide, result } = Precision::of(input, target)?;
            let (weight, positive) = (factor(&self.weight, input)?, factor(&self.positive_weight, input)?);
            let losses =
                pointwise([input.into(), target.into(), weight, positive], wide, |[x, target, weight, positive]| {
                    let (log_yes, log_no) = if self.logits {
                        (x.log_sigmoid(), (-x).log_sigmoid())
                    } else {
                        // PyTorch's slope: where a logarithm is clamped, the gradient is huge rather than 0.
                        let variance = (x * (1.0 - x)).max(1e-12);
                        let (log_yes, log_no) = (x.log().max(-100.0), (-x).log1p().max(-100.0));
                        (log_yes.with_slope(x, (1.0 - x) / variance), log_no.with_slope(x, -x / variance))
                    };
                    ((target - 1.0) * log_no - target * positive * log_yes) * weight
                })?;
            self.reduction.apply(&losses, result)
        })
    }
}

fn factor<'a>(weight: &'a Option<Tensor>, input: &Tensor) -> Result<Arg<'a>> {
    let Some(weight) = weight else { return Ok(Arg::Scalar(1.0.into())) };
    check_fits("weight", weight, input)?;
    Ok(Arg::Tensor(weight))
}
