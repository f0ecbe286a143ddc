//! Samples of the gamma distribution and their derivatives, on the device and in a fixed number of passes.

use tensor_core::internal::{pointwise, record_linear, without_derivative};
use tensor_core::{Result, Rng, Tensor, no_grad};

/// A candidate is accepted at least 95 times in 100, so all of these fail once in 10^13.
const ROUNDS: usize = 10;
/// The integral of a derivative is a sum over these logarithms of its variable, which gets it to about 1e-6.
const FIRST_NODE: f64 = -14.0;
const LAST_NODE: f64 = 4.5;
const NODE_STEP: f64 = 0.25;

/// The logarithm of a sample of rate 1 for each concentration, by Marsaglia and Tsang's method. For a small
/// concentration the sample itself would underflow.
pub(super) fn log_of_standard_gamma(concentration: &Tensor, rng: &mut Rng) -> Result<Tensor> {
    let (alpha, dtype) = (concentration.detach(), concentration.dtype());
    // The method needs a concentration of at least 1. A sample for `alpha + 1` times `u^(1 / alpha)` is one for
    // `alpha`.
    let d = pointwise([&alpha], dtype, |[alpha]| alpha + alpha.lt(1.0) - 1.0 / 3.0)?;
    let mut log_cube = alpha.zeros_like()?;
    for _ in 0..ROUNDS {
        log_cube = pointwise(
            [&log_cube, &d, &rng.normal_like(&alpha)?, &rng.uniform_like(&alpha)?],
            dtype,
            |[earlier, d, z, u]| {
                let log = (z / (d * 9.0).sqrt()).log1p() * 3.0;
                // A NaN, from a root below 0, fails the comparison.
                (-u).log1p().lt(z.square() * 0.5 + d * (log - log.expm1())).select(log, earlier)
            },
        )?;
        log_cube.evaluate()?;
    }
    let logs = pointwise([&log_cube, &d, &alpha, &rng.uniform_like(&alpha)?], dtype, |[log_cube, d, alpha, u]| {
        log_cube + d.log() + alpha.lt(1.0).select((-u).log1p() / alpha, 0.0)
    })?;
    let (tracked, saved) = (concentration.clone(), logs.clone());
    Ok(record_linear(logs, [Some(concentration), None], move |_, grad| {
        without_derivative(no_grad(|| slope(&alpha, &saved))?, &tracked).mul(grad)
    }))
}

/// How the logarithm of a sample moves with the concentration while its quantile stays: the distribution function's
/// derivative over the density. That is an integral over either tail of `(log t - digamma) t^alpha exp(-t)`, here in
/// `u = |log t - log x|`, and on the side where the terms have one sign.
fn slope(alpha: &Tensor, logs: &Tensor) -> Result<Tensor> {
    let (dtype, excess) = (alpha.dtype(), logs.sub(alpha.digamma()?)?);
    let side = pointwise([logs, &excess], dtype, |[log, excess]| log.min(excess).gt(0.0).select(1.0, -1.0))?;
    let decay = pointwise([alpha, logs, &side], dtype, |[alpha, log, side]| {
        side.gt(0.0)
            .select((log.exp() - alpha).max((log * 0.5).exp()), (alpha - log.exp()).max(alpha.min(alpha.sqrt())))
    })?;
    let nodes = Tensor::arange(FIRST_NODE, LAST_NODE, NODE_STEP, dtype, alpha.device())?.exp()?;
    let columns = [alpha, &logs.exp()?, &excess, &side, &decay].map(|tensor| tensor.unsqueeze(-1));
    let [alpha, x, excess, side, decay] = columns;
    let terms = pointwise(
        [&alpha?, &x?, &excess?, &side?, &decay?, &nodes],
        dtype,
        |[alpha, x, excess, side, decay, node]| {
            let u = node / decay;
            (side * excess + u) * (side * u * alpha - x * (side * u).expm1()).exp() * u * NODE_STEP
        },
    )?;
    terms.sum(-1)
}
