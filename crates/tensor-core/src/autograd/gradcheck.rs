//! Checks gradients against finite differences.

use super::{Backward, enable_grad};
use crate::call::{op, user_code};
use crate::error::{Result, ensure};
use crate::{DType, Rng, Tensor};

/// Checks the first derivatives of `function` at `inputs`, with [`GradCheck`]'s defaults.
#[doc = example!(
    "let x = Tensor::new([0.5, -1.5], &cpu)?;",
    "autograd::gradcheck(|x| x[0].tanh(), &[&x])?;",
    "assert!(autograd::gradcheck(|x| x[0].mul(x[0].detach()), &[&x]).is_err());",
)]
#[track_caller]
pub fn gradcheck(function: impl Fn(&[Tensor]) -> Result<Tensor>, inputs: &[impl AsRef<Tensor>]) -> Result<()> {
    GradCheck::new().run(function, inputs)
}

/// Compares a function's whole Jacobian with central differences, so it is for small inputs.
///
/// Float inputs must be `f64`, and each is checked; others are passed as they are. The error names the first entry that
/// is wrong.
#[doc = example!(
    "let x = Tensor::new([0.5, -1.5], &cpu)?;",
    "autograd::GradCheck::new().with_second_order(true).run(|x| x[0].softmax(0), &[&x])?;",
)]
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GradCheck {
    step: f64,
    rtol: f64,
    atol: f64,
    second_order: bool,
}

type Function<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

impl Default for GradCheck {
    fn default() -> GradCheck {
        GradCheck { step: 1e-6, rtol: 1e-3, atol: 1e-5, second_order: false }
    }
}

impl GradCheck {
    /// PyTorch's settings: a step of 1e-6, `rtol` 1e-3 and `atol` 1e-5.
    pub fn new() -> GradCheck {
        GradCheck::default()
    }

    /// How far each element is moved, both ways.
    pub fn with_step(self, step: f64) -> Self {
        GradCheck { step, ..self }
    }

    /// An entry may be off by `atol + rtol * |difference quotient|`.
    pub fn with_tolerance(self, rtol: f64, atol: f64) -> Self {
        GradCheck { rtol, atol, ..self }
    }

    /// Also checks the gradients of the gradients.
    #[doc(alias = "gradgradcheck")]
    pub fn with_second_order(self, second_order: bool) -> Self {
        GradCheck { second_order, ..self }
    }

    /// Runs the check.
    #[track_caller]
    pub fn run(self, function: impl Fn(&[Tensor]) -> Result<Tensor>, inputs: &[impl AsRef<Tensor>]) -> Result<()> {
        let inputs: Vec<Tensor> = inputs.iter().map(|input| input.as_ref().detach()).collect();
        op("gradcheck", &inputs[..], || enable_grad(|| self.check(&|inputs| user_code(|| function(inputs)), &inputs)))
    }

    fn check(self, function: Function<'_>, inputs: &[Tensor]) -> Result<()> {
        inputs.iter().try_for_each(|input| input.dtype().check_real())?;
        let floats: Vec<_> = inputs.iter().map(Tensor::dtype).filter(|dtype| dtype.is_float()).collect();
        ensure!(!floats.is_empty(), DType, "there is no float input to check");
        ensure!(floats.iter().all(|&dtype| dtype == DType::F64), DType, "finite differences need f64 inputs");
        let output = self.check_jacobian(function, inputs)?;
        if !self.second_order {
            return Ok(());
        }
        // The first gradients, side by side, as a function of the inputs and of the seed.
        let first_gradients = |inputs_and_seed: &[Tensor]| {
            let (inputs, seed) = inputs_and_seed.split_at(inputs.len());
            let tracked: Vec<_> = inputs.iter().filter(|input| input.is_tracked()).collect();
            let gradients = vector_jacobian(&function(inputs)?, &seed[0], &tracked, true)?;
            Tensor::cat(&gradients.iter().map(|gradient| gradient.reshape(-1)).collect::<Result<Vec<_>>>()?, 0)
        };
        let extended = [inputs, &[Rng::new(0).normal_like(&output)?]].concat();
        self.check_jacobian(&first_gradients, &extended).map(drop).map_err(|error| error.context("second derivatives"))
    }

    /// Returns the function's value.
    fn check_jacobian(self, function: Function<'_>, inputs: &[Tensor]) -> Result<Tensor> {
        let track = |input: &Tensor| if input.dtype().is_float() { input.requires_grad() } else { Ok(input.clone()) };
        let inputs = inputs.iter().map(track).collect::<Result<Vec<_>>>()?;
        let (positions, tracked): (Vec<_>, Vec<_>) = inputs.iter().enumerate().filter(|(_, x)| x.is_tracked()).unzip();
        let output = function(&inputs)?;
        ensure!(output.dtype() == DType::F64, DType, "finite differences need an f64 output, not {}", output.dtype());

        let mut rows = Vec::new();
        for seed in Tensor::eye(output.numel(), output.numel(), DType::F64, output.device())?.unbind(0)? {
            let gradients = vector_jacobian(&output, &seed.reshape(output.shape())?, &tracked, false)?;
            rows.push(gradients.iter().map(Tensor::to_vec::<f64>).collect::<Result<Vec<_>>>()?);
        }
        for (column, (position, input)) in positions.into_iter().zip(tracked).enumerate() {
            let elements = input.to_vec::<f64>()?;
            for element in 0..elements.len() {
                let moved_by = |step: f64| {
                    let (mut elements, mut inputs) = (elements.clone(), inputs.clone());
                    elements[element] += step;
                    inputs[position] = Tensor::from_vec(elements, input.shape(), input.device())?.requires_grad()?;
                    function(&inputs)?.to_vec::<f64>()
                };
                let differences = moved_by(self.step)?.into_iter().zip(moved_by(-self.step)?);
                for (row, ((above, below), gradients)) in differences.zip(&rows).enumerate() {
                    let (analytic, numeric) = (gradients[column][element], (above - below) / (2.0 * self.step));
                    ensure!(
                        (analytic - numeric).abs() <= self.atol + self.rtol * numeric.abs(),
                        Autograd,
                        "the derivative of output element {row} by element {element} of input {position} is \
                         {analytic}, but finite differences give {numeric}"
                    );
                }
            }
        }
        Ok(output.detach())
    }
}

fn vector_jacobian(output: &Tensor, seed: &Tensor, inputs: &[&Tensor], create_graph: bool) -> Result<Vec<Tensor>> {
    if !output.is_tracked() {
        return inputs.iter().map(|input| input.zeros_like()).collect();
    }
    let pass = Backward::new(output).with_seed(seed).with_retain_graph(true).with_create_graph(create_graph);
    pass.with_allow_unused(true).grad(inputs)
}
