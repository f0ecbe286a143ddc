//! Probability distributions, whose parameters are tensors that broadcast.
//!
//! A parameter or a value outside its domain is an error. A GPU does not wait to find that out, and reports it at its
//! next read. `sample` has no history. Where there is `rsample`, it has the parameters' gradients. Both put `shape` in
//! front of the parameters' own. Halves are computed in `f32`.
#![doc = example!(
    "use tensor_nn::distributions::Normal;",
    "",
    "let (mean, deviation) = (Tensor::new([1.0f32, 2.0], &cpu)?.requires_grad()?, Tensor::new(0.5f32, &cpu)?);",
    "let policy = Normal::new(&mean, &deviation)?;",
    "let actions = policy.sample(8, &mut Rng::new(0))?;",
    "assert_eq!(policy.log_prob(&actions)?.sum(..)?.backward()?[&mean].dims(), [2]);",
)]

mod discrete;
mod gamma;
mod gamma_sampler;
mod normal;

pub use discrete::{Bernoulli, Categorical};
pub use gamma::{Beta, Gamma};
pub use normal::Normal;
use tensor_core::internal::{ensure, raised, resolve_shape};
use tensor_core::{Ints, Result, Rng, Tensor};

/// Two parameters in one shape and float dtype.
fn broadcast(first: &Tensor, second: &Tensor) -> Result<[Tensor; 2]> {
    let (shape, dtype) = (first.shape().broadcast(second.dims())?, raised(first)?.dtype().promote(second.dtype())?);
    ensure!(dtype.is_float(), DType, "the parameters must be floats, not {dtype}");
    Ok([first.cast(dtype)?.expand(&shape)?, second.cast(dtype)?.expand(&shape)?])
}

fn sample_shape(shape: &impl Ints, own: &[usize]) -> Result<Vec<usize>> {
    Ok([&resolve_shape(shape)?, own].concat())
}

/// Draws from a copy, so that a call that fails leaves `rng` where it was.
fn drawn(rng: &mut Rng, draw: impl FnOnce(&mut Rng) -> Result<Tensor>) -> Result<Tensor> {
    let mut copy = rng.clone();
    draw(&mut copy).inspect(|_| *rng = copy)
}
