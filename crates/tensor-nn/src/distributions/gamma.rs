//! The gamma distribution, and the beta distribution that two of its samples make.

use tensor_core::internal::{op, pointwise, require, widened};
use tensor_core::{Ints, Result, Rng, Tensor, no_grad};

use super::gamma_sampler::log_of_standard_gamma;
use super::{broadcast, drawn, sample_shape};

/// The gamma distribution, whose mean is its concentration over its rate.
#[derive(Clone, Debug)]
pub struct Gamma {
    concentration: Tensor,
    rate: Tensor,
}

impl Gamma {
    /// Both must be positive.
    #[track_caller]
    pub fn new(concentration: &Tensor, rate: &Tensor) -> Result<Gamma> {
        op("Gamma::new", (concentration, rate), || {
            let [concentration, rate] = broadcast(concentration, rate)?;
            require(&concentration.minimum(&rate)?.gt(0)?, "a concentration and a rate must be positive")?;
            Ok(Gamma { concentration, rate })
        })
    }

    /// The logarithm of the density, at values of at least 0.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("Gamma::log_prob", (&self.rate, value), || {
            require(&value.ge(0)?, "a value must be at least 0")?;
            let (dtype, log_gamma) = (self.rate.dtype().promote(value.dtype())?, wide(&self.concentration)?.lgamma()?);
            pointwise([&self.concentration, &self.rate, value, &log_gamma], dtype, |[a, rate, x, log_gamma]| {
                a * rate.log() + (a - 1.0).xlogy(x) - rate * x - log_gamma
            })
        })
    }

    /// In nats.
    #[track_caller]
    pub fn entropy(&self) -> Result<Tensor> {
        op("Gamma::entropy", (), || {
            let a = wide(&self.concentration)?;
            pointwise(
                [&a, &self.rate, &a.lgamma()?, &a.digamma()?],
                self.rate.dtype(),
                |[a, rate, log_gamma, digamma]| a - rate.log() + log_gamma + (1.0 - a) * digamma,
            )
        })
    }

    /// Draws without history.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints, rng: &mut Rng) -> Result<Tensor> {
        op("Gamma::sample", (), || no_grad(|| self.rsample(shape, rng)))
    }

    /// Draws that have first derivatives. They are never 0.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints, rng: &mut Rng) -> Result<Tensor> {
        let draw = |rng: &mut Rng| {
            let logs = log_of_standard_gamma(
                &wide(&self.concentration)?.expand(sample_shape(&shape, self.rate.dims())?)?,
                rng,
            )?;
            let tiny = self.rate.dtype().finfo()?.tiny;
            pointwise([&logs, &self.rate], self.rate.dtype(), |[log, rate]| (log.exp() / rate).max(tiny))
        };
        op("Gamma::rsample", (), || drawn(rng, draw))
    }
}

/// The beta distribution, whose mean is its first concentration over the sum of the two.
#[derive(Clone, Debug)]
pub struct Beta {
    alpha: Tensor,
    beta: Tensor,
}

impl Beta {
    /// PyTorch's `concentration1` and `concentration0`. Both must be positive.
    #[track_caller]
    pub fn new(alpha: &Tensor, beta: &Tensor) -> Result<Beta> {
        op("Beta::new", (alpha, beta), || {
            let [alpha, beta] = broadcast(alpha, beta)?;
            require(&alpha.minimum(&beta)?.gt(0)?, "a concentration must be positive")?;
            Ok(Beta { alpha, beta })
        })
    }

    /// The two concentrations, and the logarithm of what the density is divided by.
    fn terms(&self) -> Result<[Tensor; 3]> {
        let (a, b) = (wide(&self.alpha)?, wide(&self.beta)?);
        let log_beta = a.lgamma()?.add(b.lgamma()?)?.sub(a.add(&b)?.lgamma()?)?;
        Ok([a, b, log_beta])
    }

    /// The logarithm of the density, at values from 0 to 1.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("Beta::log_prob", (&self.alpha, value), || {
            require(&value.ge(0)?.logical_and(value.le(1)?)?, "a value must be from 0 to 1")?;
            let [a, b, log_beta] = self.terms()?;
            pointwise([&a, &b, &log_beta, value], self.alpha.dtype().promote(value.dtype())?, |[a, b, log_beta, x]| {
                (a - 1.0).xlogy(x) + (b - 1.0).xlogy(1.0 - x) - log_beta
            })
        })
    }

    /// In nats.
    #[track_caller]
    pub fn entropy(&self) -> Result<Tensor> {
        op("Beta::entropy", (), || {
            let [a, b, log_beta] = self.terms()?;
            let term = |x: &Tensor, shift: f64| x.sub(shift)?.mul(x.digamma()?);
            log_beta.sub(term(&a, 1.0)?)?.sub(term(&b, 1.0)?)?.add(term(&a.add(&b)?, 2.0)?)?.cast(self.alpha.dtype())
        })
    }

    /// Draws without history.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints, rng: &mut Rng) -> Result<Tensor> {
        op("Beta::sample", (), || no_grad(|| self.rsample(shape, rng)))
    }

    /// Draws that have first derivatives. They are never 0 or 1.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints, rng: &mut Rng) -> Result<Tensor> {
        let draw = |rng: &mut Rng| {
            let (dims, dtype) = (sample_shape(&shape, self.alpha.dims())?, self.alpha.dtype());
            let mut log = |concentration: &Tensor| log_of_standard_gamma(&wide(concentration)?.expand(&dims)?, rng);
            let (logs, limits) = ([log(&self.alpha)?, log(&self.beta)?], dtype.finfo()?);
            pointwise(logs.each_ref(), dtype, |[a, b]| (a - b).sigmoid().max(limits.tiny).min(1.0 - limits.eps / 2.0))
        };
        op("Beta::rsample", (), || drawn(rng, draw))
    }
}

fn wide(parameter: &Tensor) -> Result<Tensor> {
    parameter.cast(widened(parameter.dtype()))
}
