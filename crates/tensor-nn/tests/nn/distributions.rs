//! Samples have their distributions' moments, and reparameterised ones the derivatives of those.

use tensor_core::autograd::{Backward, grad};
use tensor_core::{DType, Result, Rng, Tensor};
use tensor_nn::distributions::*;

use crate::fixture::*;

const DRAWS: usize = 20_000;

/// Expects each column's mean within five standard errors.
#[track_caller]
fn assert_mean(samples: &Tensor, want: &[f64]) -> Result<()> {
    let samples = samples.detach().cast(DType::F64)?;
    let errors = values(&samples.std(0)?.div((DRAWS as f64).sqrt())?);
    for ((mean, error), want) in values(&samples.mean(0)?).into_iter().zip(errors).zip(want) {
        assert!((mean - want).abs() <= 5.0 * error + 1e-6, "{mean} is not {want} within {error}");
    }
    Ok(())
}

/// A copy of the parameters for each draw, so that each has a gradient of its own.
fn parameters<const N: usize>(values: [f32; N]) -> Result<Tensor> {
    Tensor::new(values, &tensor_cpu::device())?.expand([DRAWS, N])?.requires_grad()
}

fn slopes(samples: &Tensor, parameter: &Tensor) -> Result<Tensor> {
    Ok(Backward::new(&samples.sum(..)?).with_retain_graph(true).grad(&[parameter])?.remove(0))
}

#[test]
fn normal_samples() -> Result<()> {
    let (loc, scale) = (parameters([-1.0, 3.0])?, parameters([0.5, 2.0])?);
    let x = Normal::new(&loc, &scale)?.rsample((), &mut Rng::new(0))?;
    assert_mean(&x, &[-1.0, 3.0])?;
    assert_mean(&x.square()?, &[1.25, 13.0])?;
    assert_mean(&slopes(&x.square()?, &scale)?, &[1.0, 4.0])?;
    assert!(!Normal::new(&loc, &scale)?.sample(2, &mut Rng::new(0))?.is_tracked());
    Ok(())
}

#[test]
fn gamma_samples_at_small_and_large_concentrations() -> Result<()> {
    let shapes = [0.02, 0.5, 1.0, 3.0, 500.0];
    let (concentration, rate) = (parameters(shapes)?, parameters([2.0])?);
    let (x, shapes) = (Gamma::new(&concentration, &rate)?.rsample((), &mut Rng::new(1))?, shapes.map(f64::from));
    assert_mean(&x, &shapes.map(|a| a / 2.0))?;
    assert_mean(&x.square()?, &shapes.map(|a| a * (a + 1.0) / 4.0))?;
    assert_mean(&slopes(&x, &concentration)?, &[0.5; 5])?;
    assert_mean(&slopes(&x.square()?, &concentration)?, &shapes.map(|a| (2.0 * a + 1.0) / 4.0))?;
    assert_mean(&slopes(&x, &rate)?, &[-shapes.iter().sum::<f64>() / 4.0])?;
    let slope = Backward::new(&x.sum(..)?).with_create_graph(true).grad(&[&concentration])?.remove(0);
    assert_refused(grad(&slope.sum(..)?, &[&concentration]), "no derivative");
    Ok(())
}

#[test]
fn beta_samples_stay_inside_their_interval() -> Result<()> {
    let (alpha, beta) = (parameters([0.01, 2.0, 50.0])?, parameters([0.03, 6.0, 50.0])?);
    let distribution = Beta::new(&alpha, &beta)?;
    let x = distribution.rsample((), &mut Rng::new(2))?;
    assert_mean(&x, &[0.25, 0.25, 0.5])?;
    assert_mean(&x.square()?, &[0.25 * 1.01 / 1.04, 0.25 * 3.0 / 9.0, 0.5 * 51.0 / 101.0])?;
    assert_mean(&slopes(&x, &alpha)?, &[0.03 / 0.0016, 6.0 / 64.0, 0.005])?;
    assert!(distribution.log_prob(&x)?.isfinite()?.all(..)?.item::<bool>()?);
    Ok(())
}

#[test]
fn discrete_samples_have_their_frequencies_and_never_what_is_ruled_out() -> Result<()> {
    let (weights, rng) =
        (Tensor::new([[0f32, 1.0, 3.0, 0.0], [2.0, 0.0, 1.0, 1.0]], &tensor_cpu::device())?, &mut Rng::new(3));
    let classes = Categorical::from_probs(&weights)?.sample(DRAWS, rng)?;
    assert_mean(&classes.one_hot(4)?.flatten(1, 2)?, &[0.0, 0.25, 0.75, 0.0, 0.5, 0.0, 0.25, 0.25])?;
    let coins = Bernoulli::from_probs(&weights.get(0)?.div(3)?)?;
    assert_mean(&coins.sample(DRAWS, rng)?, &[0.0, 1.0 / 3.0, 1.0, 0.0])?;
    let unlikely = coins.log_prob(&weights.get(0)?.eq(0)?)?.slice(tensor_core::s![2..])?;
    assert_close(&unlikely.narrow(0, 0, 1)?, &[-15.942], 1e-3);
    assert_mean(
        &weights.get(0)?.log()?.expand([DRAWS, 4])?.gumbel_softmax(0.5, true, 1, rng)?,
        &[0.0, 0.25, 0.75, 0.0],
    )?;
    assert_refused(Categorical::from_probs(&weights.neg()?), "a probability must be at least 0");
    assert_refused(Normal::new(&weights, &weights), "a scale must be positive");
    Ok(())
}
