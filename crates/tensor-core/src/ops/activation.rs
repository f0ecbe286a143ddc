//! Activation functions, with PyTorch's gradients at their kinks.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::unary::{Domain, unary_functions};
use crate::args::result_type;
use crate::call::op;
use crate::error::{Result, ensure};
use crate::formula::Expr;
use crate::pointwise::pointwise;
use crate::{Int, Tensor};

fn relu(x: Expr<'_>) -> Expr<'_> {
    // Testing the output lets the backward pass do without the input.
    let y = x.max(0.0);
    y.with_gradient_of(y.le(0.0).select(0.0, x))
}

fn hardtanh(x: Expr<'_>, low: f64, high: f64) -> Expr<'_> {
    x.max(low).min(high).with_gradient_of(x.le(low).or(x.ge(high)).select(0.0, x))
}

/// PyTorch's `hardsigmoid` has a slope of 1/6 rounded to `f32`, even in `f64`; its `hardswish` has the exact one.
fn hardsigmoid(x: Expr<'_>, slope: f64) -> Expr<'_> {
    ((x + 3.0).max(0.0).min(6.0) / 6.0).with_gradient_of(x.abs().lt(3.0).select(x * slope, 0.0))
}

fn silu(x: Expr<'_>) -> Expr<'_> {
    let gate = x.sigmoid();
    (x * gate).with_slope(x, ((1.0 - gate) * x + 1.0) * gate)
}

fn gelu(x: Expr<'_>) -> Expr<'_> {
    let distribution = ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5;
    let density = (x.square() * -0.5).exp() * (0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
    (distribution * x).with_slope(x, density * x + distribution)
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2u)`, which is cheaper and does not cancel for negative `x`.
fn gelu_tanh(x: Expr<'_>) -> Expr<'_> {
    const LINEAR: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    const CUBIC: f64 = LINEAR * 0.044715;
    let gate = ((x.square() * CUBIC + LINEAR) * x).sigmoid();
    (gate * x).with_slope(x, ((x.square() * (3.0 * CUBIC) + LINEAR) * x * (1.0 - gate) + 1.0) * gate)
}

/// The constants that keep a mean of 0 and a variance of 1.
const SELU_ALPHA: f64 = 1.673_263_242_354_377_3;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

unary_functions! {
    /// The self-normalising [`elu`](Tensor::elu).
    selu: Float, |x| x.le(0.0).select(x.expm1() * SELU_ALPHA, x) * SELU_SCALE, "[-1.0, 1.0]" => "[-1.1113, 1.0507]";
    /// `x / (1 + |x|)`.
    softsign: Float, |x| x / (x.abs() + 1.0), "[3.0]" => "[0.75]";
    /// `max(x, 0)`
    relu, relu_: Number, |x| relu(x), "[-1.0, 2.0]" => "[0.0, 2.0]";
    /// `min(max(x, 0), 6)`
    relu6: Number, |x| hardtanh(x, 0.0, 6.0), "[-1.0, 7.0]" => "[0.0, 6.0]";
    /// `x` times the standard normal distribution function.
    gelu, gelu_: Float, |x| gelu(x), "[1.0]" => "[0.8413]";
    /// GELU with `approximate="tanh"`, as GPT-2 uses it.
    gelu_tanh: Float, |x| gelu_tanh(x), "[1.0]" => "[0.8412]";
    /// `x * sigmoid(x)`
    #[doc(alias = "swish")]
    silu, silu_: Float, |x| silu(x), "[1.0]" => "[0.7311]";
    /// `x * tanh(softplus(x))`
    mish: Float, |x| x * x.softplus().tanh(), "[1.0]" => "[0.8651]";
    /// `relu6(x + 3) / 6`
    hardsigmoid: Float, |x| hardsigmoid(x, (1.0f32 / 6.0).into()), "[1.5]" => "[0.75]";
    /// `x * hardsigmoid(x)`
    hardswish: Float, |x| x * hardsigmoid(x, 1.0 / 6.0), "[1.5]" => "[1.125]";
    /// `log(sigmoid(x))`, without overflow.
    logsigmoid: Float, |x| x.log_sigmoid(), "[-1000.0]" => "[-1000.0]";
}

impl Tensor {
    /// `x` above 0, and else `alpha * (exp(x / alpha) - 1)`.
    #[doc = example!(
        "assert_eq!(Tensor::new([f64::NEG_INFINITY, 1.0], &cpu)?.celu(2.0)?.to_vec::<f64>()?, [-2.0, 1.0]);",
    )]
    #[track_caller]
    pub fn celu(&self, alpha: f64) -> Result<Tensor> {
        op("celu", self, || {
            ensure!(alpha != 0.0, InvalidArgument, "alpha must not be 0");
            self.unary("celu", Domain::Float, &|x| x.le(0.0).select((x / alpha).expm1() * alpha, x))
        })
    }

    /// `x` where it is positive, else `x * negative_slope`.
    #[doc = example!("assert_eq!(Tensor::new([-2.0, 2.0], &cpu)?.leaky_relu(0.5)?.to_vec::<f64>()?, [-1.0, 2.0]);")]
    #[track_caller]
    pub fn leaky_relu(&self, negative_slope: f64) -> Result<Tensor> {
        self.unary("leaky_relu", Domain::Float, &|x| x.gt(0.0).select(x, x * negative_slope))
    }

    /// `x` where it is positive, else `alpha * (exp(x) - 1)`.
    #[doc = example!("assert_eq!(Tensor::new([-99.0, 2.0], &cpu)?.elu(0.5)?.to_vec::<f64>()?, [-0.5, 2.0]);")]
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Result<Tensor> {
        self.unary("elu", Domain::Float, &|x| x.le(0.0).select(x.expm1() * alpha, x))
    }

    /// `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` exceeds `threshold`. PyTorch's defaults are 1 and 20.
    #[doc = example!("assert_eq!(Tensor::new(30.0, &cpu)?.softplus(1.0, 20.0)?.item::<f64>()?, 30.0);")]
    #[track_caller]
    pub fn softplus(&self, beta: f64, threshold: f64) -> Result<Tensor> {
        self.unary("softplus", Domain::Float, &|x| (x * beta).gt(threshold).select(x, (x * beta).softplus() / beta))
    }

    /// Clamps to `low..=high`, with no gradient at the bounds.
    #[doc = example!("assert_eq!(Tensor::new([-2.0, 0.5], &cpu)?.hardtanh(-1.0, 1.0)?.to_vec::<f64>()?, [-1.0, 0.5]);")]
    #[track_caller]
    pub fn hardtanh(&self, low: f64, high: f64) -> Result<Tensor> {
        op("hardtanh", self, || {
            ensure!(low <= high, InvalidArgument, "the lower bound {low} exceeds the upper bound {high}");
            self.unary("hardtanh", Domain::Number, &|x| hardtanh(x, low, high))
        })
    }

    /// Leaky ReLU with learnt slopes: one, or one for each index of dimension 1.
    #[doc = example!(
        "let (x, slopes) = (Tensor::new([[-2.0, -2.0]], &cpu)?, Tensor::new([0.5, 0.25], &cpu)?);",
        "assert_eq!(x.prelu(&slopes)?.to_vec::<f64>()?, [-1.0, -0.5]);",
    )]
    #[track_caller]
    pub fn prelu(&self, weight: &Tensor) -> Result<Tensor> {
        op("prelu", (self, weight), || {
            let channels = self.dims().get(1).copied().unwrap_or(1);
            let fits = weight.rank() <= 1 && [1, channels].contains(&weight.numel());
            ensure!(fits, Shape, "expected one slope, or one for each of {channels} channels");
            let dims: Vec<_> = (0..self.rank()).map(|dim| if dim == 1 { weight.numel() } else { 1 }).collect();
            let signature = Domain::Float.signature(self.dtype())?;
            pointwise([self, &weight.reshaped(&dims)?], signature, |[x, slope]| x.gt(0.0).select(x, x * slope))
        })
    }

    /// The first half of `dim` times the sigmoid of the second.
    #[doc = example!("assert_eq!(Tensor::new([3.0, 0.0], &cpu)?.glu(0)?.item::<f64>()?, 1.5);")]
    #[track_caller]
    pub fn glu(&self, dim: impl Int) -> Result<Tensor> {
        op("glu", self, || {
            let size = self.size(dim)?;
            ensure!(size % 2 == 0, Shape, "a size of {size} cannot be halved");
            let halves = [&self.narrow(dim, 0, size / 2)?, &self.narrow(dim, size / 2, size / 2)?];
            pointwise(halves, Domain::Float.signature(self.dtype())?, |[value, gate]| gate.sigmoid() * value)
        })
    }

    /// `silu(self) * value`: the gate of Llama's feed-forward layers.
    #[doc = example!("assert_eq!(Tensor::new(50.0, &cpu)?.swiglu(&Tensor::new(2.0, &cpu)?)?.item::<f64>()?, 100.0);")]
    #[track_caller]
    pub fn swiglu(&self, value: &Tensor) -> Result<Tensor> {
        op("swiglu", (self, value), || {
            let signature = Domain::Float.signature(result_type(&[self.into(), value.into()])?)?;
            pointwise([self, value], signature, |[gate, value]| silu(gate) * value)
        })
    }
}
