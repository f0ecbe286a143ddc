//! The distributions of a class, and of a yes or no.

use tensor_core::internal::{ensure, op, pointwise, raised, require, widened};
use tensor_core::{DType, Ints, Keep, Result, Rng, Tensor};

use super::{drawn, sample_shape};

/// A distribution over the classes along the last dimension.
#[derive(Clone, Debug)]
pub struct Categorical {
    /// Normalised, and never a half.
    log_probs: Tensor,
    /// What is sampled from, if it was given in place of logits.
    weights: Option<Tensor>,
    dtype: DType,
}

impl Categorical {
    /// The logits need not be normalised, and minus infinity rules a class out.
    #[track_caller]
    pub fn from_logits(logits: &Tensor) -> Result<Categorical> {
        op("Categorical::from_logits", logits, || {
            ensure!(logits.size(-1)? > 0, Shape, "there are no classes");
            let (dtype, log_probs) = (raised(logits)?.dtype(), logits.cast(widened(logits.dtype()))?.log_softmax(-1)?);
            require(&log_probs.eq(&log_probs)?, "some class must be possible, and no logit NaN or infinity")?;
            Ok(Categorical { log_probs, weights: None, dtype })
        })
    }

    /// From weights, which need not add up to 1. A class of weight 0 is never sampled, but as in PyTorch its
    /// log-probability is that of the dtype's epsilon.
    #[track_caller]
    pub fn from_probs(probs: &Tensor) -> Result<Categorical> {
        op("Categorical::from_probs", probs, || {
            ensure!(probs.dtype().is_float(), DType, "the probabilities must be floats");
            require(&probs.ge(0)?, "a probability must be at least 0")?;
            let weights = probs.cast(widened(probs.dtype()))?;
            let logits = weights.div(weights.sum(Keep(-1))?)?.clamp_min(weights.dtype().finfo()?.eps)?.log()?;
            Ok(Categorical {
                weights: Some(weights.detach()),
                dtype: raised(probs)?.dtype(),
                ..Categorical::from_logits(&logits)?
            })
        })
    }

    /// Of integer classes.
    #[track_caller]
    pub fn log_prob(&self, classes: &Tensor) -> Result<Tensor> {
        op("Categorical::log_prob", (&self.log_probs, classes), || {
            let classes = classes.unsqueeze(-1)?;
            let mut dims = self.log_probs.shape().broadcast(classes.dims())?.to_vec();
            let log_probs = self.log_probs.expand(&dims)?;
            dims[log_probs.rank() - 1] = 1;
            log_probs.gather(-1, &classes.expand(dims)?)?.squeeze(-1)?.cast(self.dtype)
        })
    }

    /// In nats.
    #[track_caller]
    pub fn entropy(&self) -> Result<Tensor> {
        op("Categorical::entropy", (), || {
            let terms = pointwise([&self.log_probs], self.log_probs.dtype(), |[log]| {
                log.eq(f64::NEG_INFINITY).select(0.0, -log * log.exp())
            })?;
            terms.sum(-1)?.cast(self.dtype)
        })
    }

    /// The expectation, under this one, of the logarithm of its probability over the other's.
    #[track_caller]
    pub fn kl_divergence(&self, other: &Categorical) -> Result<Tensor> {
        op("Categorical::kl_divergence", (&self.log_probs, &other.log_probs), || {
            ensure!(self.log_probs.size(-1)? == other.log_probs.size(-1)?, Shape, "the two have other classes");
            let dtype = self.dtype.promote(other.dtype)?;
            let terms = pointwise([&self.log_probs, &other.log_probs], widened(dtype), |[p, q]| {
                p.eq(f64::NEG_INFINITY).select(0.0, q.eq(f64::NEG_INFINITY).select(f64::INFINITY, p.exp() * (p - q)))
            })?;
            terms.sum(-1)?.cast(dtype)
        })
    }

    /// Classes, as `i64`. Each is where a uniform number falls among the running sums.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints, rng: &mut Rng) -> Result<Tensor> {
        let draw = |rng: &mut Rng| {
            let probs = self.weights.clone().map_or_else(|| self.log_probs.detach().exp(), Ok)?;
            let classes = probs.size(-1)?;
            let dims = sample_shape(&shape, &probs.dims()[..probs.rank() - 1])?;
            let sums = probs.reshape((-1, classes))?.cumsum(1)?;
            let (rows, totals) = (sums.size(0)?, sums.narrow(1, classes - 1, 1)?);
            let uniform =
                rng.uniform([rows, dims.iter().product::<usize>() / rows.max(1)], sums.dtype(), sums.device())?;
            // From above 0 up to the total, so that a class that is ruled out is never the first to reach it.
            sums.searchsorted(&uniform.rsub(1)?.mul(totals)?, false)?.t()?.reshape(dims)
        };
        op("Categorical::sample", (), || drawn(rng, draw))
    }
}

/// The distribution of a 1 or a 0.
#[derive(Clone, Debug)]
pub struct Bernoulli {
    /// Never a half.
    logits: Tensor,
    /// What is sampled from, if it was given in place of logits.
    probs: Option<Tensor>,
    dtype: DType,
}

impl Bernoulli {
    /// From the logarithms of the odds of a 1.
    #[track_caller]
    pub fn from_logits(logits: &Tensor) -> Result<Bernoulli> {
        op("Bernoulli::from_logits", logits, || {
            ensure!(logits.dtype().is_float(), DType, "the logits must be floats");
            require(&logits.eq(logits)?, "a logit must not be NaN")?;
            Ok(Bernoulli { logits: logits.cast(widened(logits.dtype()))?, probs: None, dtype: raised(logits)?.dtype() })
        })
    }

    /// From the probabilities of a 1. As in PyTorch, log-probabilities count them as at least the dtype's epsilon from
    /// 0 and 1, so that a saturated sigmoid gives a finite loss.
    #[track_caller]
    pub fn from_probs(probs: &Tensor) -> Result<Bernoulli> {
        op("Bernoulli::from_probs", probs, || {
            ensure!(probs.dtype().is_float(), DType, "the probabilities must be floats");
            require(&probs.ge(0)?.logical_and(probs.le(1)?)?, "a probability must be from 0 to 1")?;
            let wide = probs.cast(widened(probs.dtype()))?;
            let logits = wide.logit(Some(wide.dtype().finfo()?.eps))?;
            Ok(Bernoulli { logits, probs: Some(wide.detach()), dtype: raised(probs)?.dtype() })
        })
    }

    /// Of values that are 0 or 1.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("Bernoulli::log_prob", (&self.logits, value), || {
            require(&value.eq(0)?.logical_or(value.eq(1)?)?, "a value must be 0 or 1")?;
            pointwise([&self.logits, value], self.dtype, |[logit, x]| {
                (x.select(logit, -logit).log_sigmoid())
                    .with_gradient_of(x * logit.held() + logit * (x - logit.sigmoid()).held())
            })
        })
    }

    /// In nats.
    #[track_caller]
    pub fn entropy(&self) -> Result<Tensor> {
        op("Bernoulli::entropy", (), || {
            pointwise([&self.logits], self.dtype, |[logit]| {
                logit
                    .is_finite()
                    .select(-(logit.sigmoid() * logit.log_sigmoid() + (-logit).sigmoid() * (-logit).log_sigmoid()), 0.0)
            })
        })
    }

    /// Zeros and ones, in the parameters' dtype.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints, rng: &mut Rng) -> Result<Tensor> {
        let draw = |rng: &mut Rng| {
            let uniform =
                rng.uniform(sample_shape(&shape, self.logits.dims())?, self.logits.dtype(), self.logits.device())?;
            uniform.lt(self.probs.clone().map_or_else(|| self.logits.detach().sigmoid(), Ok)?)?.cast(self.dtype)
        };
        op("Bernoulli::sample", (), || drawn(rng, draw))
    }
}
