//! Normalisation of rows, of groups of channels, and of batches.

use smallvec::smallvec;

use crate::args::{Arg, resolve_dim, resolve_shape};
use crate::autocast::raised;
use crate::autograd::checkpoint::is_recomputing;
use crate::autograd::{InputGradients, Step, record_fused};
use crate::backend::{Backend, Class, NormGradients, NormStatistics, Outcome, RowNorm, View};
use crate::call::op;
use crate::error::{Result, bail, ensure};
use crate::pointwise::{pointwise, update};
use crate::shape::PerDim;
use crate::value::Fresh;
use crate::{DType, Int, Ints, Keep, Tensor};

impl Tensor {
    /// Gives the last dimensions, whose sizes are `normalized_shape`, mean 0 and variance 1; then applies `weight` and
    /// `bias`, which have that shape.
    #[doc = example!(
        "let x = Tensor::new([[1.0f32, 5.0]], &cpu)?;",
        "assert_eq!(x.layer_norm(2, None, None, 0.0)?.to_vec::<f32>()?, [-1.0, 1.0]);",
    )]
    #[track_caller]
    pub fn layer_norm(
        &self,
        normalized_shape: impl Ints,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        op("layer_norm", (self, weight, bias), || {
            Rows { centred: true, eps }.over(self, &resolve_shape(&normalized_shape)?, weight, bias)
        })
    }

    /// Divides the last dimensions, whose sizes are `normalized_shape`, by their root mean square; then applies
    /// `weight`, which has that shape.
    #[doc = example!(
        "let x = Tensor::new([[-4.0f32, 4.0]], &cpu)?;",
        "assert_eq!(x.rms_norm(2, None, 0.0)?.to_vec::<f32>()?, [-1.0, 1.0]);",
    )]
    #[track_caller]
    pub fn rms_norm(&self, normalized_shape: impl Ints, weight: Option<&Tensor>, eps: f64) -> Result<Tensor> {
        op("rms_norm", (self, weight), || {
            Rows { centred: false, eps }.over(self, &resolve_shape(&normalized_shape)?, weight, None)
        })
    }

    /// Normalises each of `groups` runs of channels, in each sample of `[n, channels, ..]`. `weight` and `bias` have
    /// one element for each channel.
    #[doc = example!(
        "let x = Tensor::new([[1.0f32, 5.0, 8.0, 6.0]], &cpu)?;",
        "assert_eq!(x.group_norm(2, None, None, 0.0)?.to_vec::<f32>()?, [-1.0, 1.0, 1.0, -1.0]);",
    )]
    #[track_caller]
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        op("group_norm", (self, weight, bias), || {
            let input = raised(self)?;
            let (channels, (weight, bias)) = (channel_count(&input)?, channel_affine(&input, weight, bias)?);
            ensure!(groups > 0 && channels % groups == 0, Shape, "{channels} channels do not form {groups} groups");
            let normal = if input.numel() == 0 {
                input.clone()
            } else {
                let count = input.dims()[0] * groups;
                let rows = input.widened()?.reshaped(&[count, input.numel() / count])?;
                Rows { centred: true, eps }.apply(&rows, None, None)?.reshaped(input.dims())?
            };
            affine(&normal, weight.as_ref(), bias.as_ref(), input.dtype())
        })
    }

    /// Batch norm in evaluation: normalises each channel of `[n, channels, ..]` by a given mean and variance.
    #[doc = example!(
        "let (mean, var) = (Tensor::new([1.0f32], &cpu)?, Tensor::new([4.0f32], &cpu)?);",
        "let x = Tensor::new([[1.0f32], [5.0]], &cpu)?;",
        "assert_eq!(x.batch_norm(&mean, &var, None, None, 0.0)?.to_vec::<f32>()?, [0.0, 2.0]);",
    )]
    #[track_caller]
    pub fn batch_norm(
        &self,
        mean: &Tensor,
        var: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        op("batch_norm", (self, mean, var, weight, bias), || {
            let input = raised(self)?;
            let (weight, bias) = channel_affine(&input, weight, bias)?;
            let (mean, var) = (per_channel(&input, mean, "mean")?, per_channel(&input, var, "variance")?);
            standardized(&input, &mean, &inverse_deviation(&var, eps)?, weight.as_ref(), bias.as_ref())
        })
    }

    /// Batch norm in training: normalises each channel of `[n, channels, ..]` by the batch's own mean and variance.
    /// The `running` mean and unbiased variance, if given, move towards the batch's by the fraction `momentum`.
    #[doc = example!(
        "let (mut mean, mut var) = (Tensor::new([0.0f32], &cpu)?, Tensor::new([1.0f32], &cpu)?);",
        "let x = Tensor::new([[1.0f32], [5.0]], &cpu)?;",
        "let y = x.batch_norm_train(Some((&mut mean, &mut var)), None, None, 0.5, 0.0)?;",
        "assert_eq!(y.to_vec::<f32>()?, [-1.0, 1.0]);",
        "assert_eq!((mean.item::<f32>()?, var.item::<f32>()?), (1.5, 4.5));",
    )]
    #[track_caller]
    pub fn batch_norm_train(
        &self,
        running: Option<(&mut Tensor, &mut Tensor)>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        momentum: f64,
        eps: f64,
    ) -> Result<Tensor> {
        op("batch_norm_train", (self, weight, bias), || {
            let input = raised(self)?;
            let (channels, (weight, bias)) = (channel_count(&input)?, channel_affine(&input, weight, bias)?);
            if let Some((mean, var)) = &running {
                check_parameter(&input, mean, &[channels], "running mean")?;
                check_parameter(&input, var, &[channels], "running variance")?;
            }
            if input.numel() == 0 {
                return affine(&input, weight.as_ref(), bias.as_ref(), input.dtype());
            }
            let count = (input.numel() / channels) as f64;
            ensure!(count > 1.0, Shape, "training needs more than one value for each channel");

            let (output, Moments { mean, variance }) = train(&input, weight.as_ref(), bias.as_ref(), eps)?;
            if let Some((running_mean, running_var)) = running.filter(|_| !is_recomputing()) {
                let batch = [&mean.packed_as(&[channels])?, &variance.packed_as(&[channels])?];
                update(
                    [running_mean, running_var],
                    batch,
                    Class::of(mean.dtype()),
                    |[old_mean, old_var], [mean, var]| {
                        let (kept, unbiased) = (1.0 - momentum, count / (count - 1.0));
                        [old_mean * kept + mean * momentum, old_var * kept + var * (momentum * unbiased)]
                    },
                )?;
            }
            Ok(output)
        })
    }

    /// Divides by the `p`-norm along `dim`, or by `eps` where that is larger.
    #[doc = example!(
        "let x = Tensor::new([1.0f32, -3.0], &cpu)?;",
        "assert_eq!(x.normalize(1.0, 0, 1e-12)?.to_vec::<f32>()?, [0.25, -0.75]);",
    )]
    #[track_caller]
    pub fn normalize(&self, p: f64, dim: impl Int, eps: f64) -> Result<Tensor> {
        op("normalize", self, || {
            self.check_float()?;
            let (input, dim) = (raised(self)?, resolve_dim(dim, self.rank())?);
            let wide = input.widened()?;
            let length = wide.vector_norm(p, Keep(dim))?.clamp_min(eps)?;
            pointwise([&wide, &length], input.dtype(), |[x, length]| x / length)
        })
    }
}

/// A half input may have `f32` parameters, and the reverse.
fn check_parameter(input: &Tensor, parameter: &Tensor, dims: &[usize], name: &str) -> Result<()> {
    input.check_same_device(parameter)?;
    let (dtype, wanted) = (parameter.dtype(), input.dtype());
    ensure!(dtype.widened() == wanted.widened(), DType, "the {name} is {dtype}, but the input is {wanted}");
    ensure!(parameter.dims() == dims, Shape, "the {name} must have shape {dims:?}, not {}", parameter.shape());
    Ok(())
}

fn or_constant(tensor: Option<&Tensor>, constant: f64) -> Arg<'_> {
    tensor.map_or(Arg::Scalar(constant.into()), Arg::Tensor)
}

fn affine(input: &Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>, dtype: DType) -> Result<Tensor> {
    let args = [Arg::Tensor(input), or_constant(weight, 1.0), or_constant(bias, 0.0)];
    pointwise(args, dtype, |[x, weight, bias]| x * weight + bias)
}

fn inverse_deviation(variance: &Tensor, eps: f64) -> Result<Tensor> {
    pointwise([variance], variance.dtype(), |[variance]| (variance + eps).rsqrt())
}

fn view_of(tensor: Option<&Tensor>) -> Result<Option<View<'_>>> {
    tensor.map(Tensor::input).transpose()
}

/// Runs a norm's backward kernel, which sees the input as `dims`, and each parameter as `[dims[1]]`.
fn norm_gradients(
    kernel: &'static str,
    step: &Step<'_>,
    inputs: &[Option<Tensor>; 3],
    dims: &[usize],
    run: impl FnOnce(&dyn Backend, View<'_>, NormGradients<'_>) -> Result<Outcome>,
) -> Result<Option<InputGradients>> {
    let (dtype, device, grad) = (step.grad.dtype(), step.grad.device(), step.grad.packed_as(dims)?);
    let wanted = |input, dims: &[usize], dtype| step.needs(input).then(|| Fresh::new(dims, dtype, device)).transpose();
    let mut results =
        [wanted(0, dims, dtype)?, wanted(1, &dims[1..2], dtype.widened())?, wanted(2, &dims[1..2], dtype.widened())?];
    let [input, weight, bias] = results.each_mut().map(|result| result.as_mut().map(Fresh::view_mut));
    let grad = grad.input()?;
    if !device.try_launch(kernel, |backend| run(backend, grad, NormGradients { input, weight, bias }))? {
        return Ok(None);
    }
    let mut gradients: InputGradients = smallvec![];
    for (result, input) in results.into_iter().zip(inputs) {
        let pair = result.zip(input.as_ref());
        gradients.push(pair.map(|(result, input)| result.finish().reshaped(input.dims())).transpose()?);
    }
    Ok(Some(gradients))
}

/// Layer norm, or RMS norm if not `centred`.
#[derive(Clone, Copy)]
struct Rows {
    centred: bool,
    eps: f64,
}

impl Rows {
    fn over(self, input: &Tensor, shape: &[usize], weight: Option<&Tensor>, bias: Option<&Tensor>) -> Result<Tensor> {
        input.check_float()?;
        ensure!(!shape.is_empty(), Shape, "the normalized shape must have at least one dimension");
        ensure!(input.dims().ends_with(shape), Shape, "the input's shape must end in the normalized shape {shape:?}");
        let (input, length) = (raised(input)?, shape.iter().product());
        let flattened = |parameter: &Tensor, name: &str| {
            check_parameter(&input, parameter, shape, name)?;
            raised(parameter)?.reshaped(&[length])
        };
        let weight = weight.map(|weight| flattened(weight, "weight")).transpose()?;
        let bias = bias.map(|bias| flattened(bias, "bias")).transpose()?;
        let rows = input.reshaped(&[input.dims()[..input.rank() - shape.len()].iter().product(), length])?;
        self.apply(&rows, weight.as_ref(), bias.as_ref())?.reshaped(input.dims())
    }

    /// Of `[rows, length]`.
    fn apply(self, input: &Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>) -> Result<Tensor> {
        let (Rows { centred, eps }, dtype, device) = (self, input.dtype(), input.device());
        if input.numel() == 0 {
            return affine(input, weight, bias, dtype);
        }
        if weight.into_iter().chain(bias).any(|parameter| parameter.dtype() != dtype) {
            return self.composed(input, weight, bias);
        }
        let (input, count) = (input.contiguous()?, &input.dims()[..1]);
        let (weight, bias) = (weight.map(Tensor::contiguous).transpose()?, bias.map(Tensor::contiguous).transpose()?);
        let (weight, bias) = (weight.as_ref(), bias.as_ref());

        let (norm, shift) = (RowNorm { input: input.input()?, weight: view_of(weight)?, centred, eps }, view_of(bias)?);
        let statistic = || Fresh::new(count, dtype.widened(), device);
        let (mut output, mut mean, mut scale) = (Fresh::new(input.dims(), dtype, device)?, statistic()?, statistic()?);
        let statistics = NormStatistics { mean: mean.view_mut(), inverse_deviation: scale.view_mut() };
        if !device.try_launch("row_norm", |backend| backend.row_norm(norm, shift, output.view_mut(), statistics))? {
            drop(output);
            return self.composed(&input, weight, bias);
        }

        let (mean, scale) = (mean.finish(), scale.finish());
        Ok(record_fused(
            output.finish(),
            [Some(&input), weight, bias],
            move |step, inputs| {
                let [Some(input), weight, _] = inputs else { return Ok(None) };
                let norm = RowNorm { input: input.input()?, weight: view_of(weight.as_ref())?, centred, eps };
                let statistics = NormStatistics { mean: mean.input()?, inverse_deviation: scale.input()? };
                norm_gradients("row_norm_backward", step, inputs, input.dims(), |backend, grad, gradients| {
                    backend.row_norm_backward(norm, statistics, grad, gradients)
                })
            },
            move |[input, weight, bias]| {
                self.composed(input.as_ref().expect("the input was given"), weight.as_ref(), bias.as_ref())
            },
        ))
    }

    fn composed(self, input: &Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>) -> Result<Tensor> {
        let wide = input.widened()?;
        let deviations = if self.centred { wide.sub(wide.mean(Keep(1))?)? } else { wide };
        let scale = inverse_deviation(&deviations.square()?.mean(Keep(1))?, self.eps)?;
        affine(&deviations.mul(scale)?, weight, bias, input.dtype())
    }
}

fn channel_count(input: &Tensor) -> Result<usize> {
    input.check_float()?;
    let [_, channels, ..] = *input.dims() else { bail!(Shape, "the input must have shape [n, channels, ..]") };
    Ok(channels)
}

/// The shape of one value for each channel, which broadcasts against `input`.
fn channel_shape(input: &Tensor) -> PerDim {
    input.dims().iter().enumerate().map(|(dim, &size)| if dim == 1 { size } else { 1 }).collect()
}

/// Checks a vector of one value for each channel, widens it, and gives it [`channel_shape`].
fn per_channel(input: &Tensor, values: &Tensor, name: &str) -> Result<Tensor> {
    check_parameter(input, values, &[channel_count(input)?], name)?;
    values.widened()?.reshaped(&channel_shape(input))
}

fn channel_affine(
    input: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
) -> Result<(Option<Tensor>, Option<Tensor>)> {
    let weight = weight.map(|weight| per_channel(input, weight, "weight")).transpose()?;
    Ok((weight, bias.map(|bias| per_channel(input, bias, "bias")).transpose()?))
}

/// One map over the input, left pending so that it fuses with the activation after it.
fn standardized(
    input: &Tensor,
    mean: &Tensor,
    inverse_deviation: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let scale = weight.map_or_else(|| Ok(inverse_deviation.clone()), |weight| inverse_deviation.mul(weight))?;
    let args = [Arg::Tensor(input), Arg::Tensor(mean), Arg::Tensor(&scale), or_constant(bias, 0.0)];
    pointwise(args, input.dtype(), |[x, mean, scale, bias]| (x - mean) * scale + bias)
}

/// Of each channel, in [`channel_shape`]. The variance is the population's.
struct Moments {
    mean: Tensor,
    variance: Tensor,
}

fn train(input: &Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>, eps: f64) -> Result<(Tensor, Moments)> {
    let (input, shape, device) = (input.contiguous()?, channel_shape(input), input.device());
    let dims = [input.dims()[0], input.dims()[1], input.dims()[2..].iter().product()];
    let planes = input.packed_as(&dims)?;
    let (source, moment) = (planes.input()?, || Fresh::new(&dims[1..2], input.dtype().widened(), device));
    let (mut mean, mut variance) = (moment()?, moment()?);
    if !device.try_launch("channel_moments", |backend| {
        backend.channel_moments(source, mean.view_mut(), variance.view_mut())
    })? {
        return composed_train(&input, weight, bias, eps);
    }

    let (mean, variance) = (mean.finish(), variance.finish());
    let scale = inverse_deviation(&variance, eps)?;
    let moments = Moments { mean: mean.reshaped(&shape)?, variance: variance.reshaped(&shape)? };
    let (plain_weight, plain_bias) = (weight.map(Tensor::detach), bias.map(Tensor::detach));
    let output = standardized(
        &input.detach(),
        &moments.mean,
        &scale.reshaped(&shape)?,
        plain_weight.as_ref(),
        plain_bias.as_ref(),
    )?;
    let output = record_fused(
        output,
        [Some(&input), weight, bias],
        move |step, inputs| {
            let weight = inputs[1].as_ref().map(|weight| weight.packed_as(&dims[1..2])).transpose()?;
            let (planes, weight) = (planes.input()?, view_of(weight.as_ref())?);
            let statistics = NormStatistics { mean: mean.input()?, inverse_deviation: scale.input()? };
            norm_gradients("batch_norm_backward", step, inputs, &dims, |backend, grad, gradients| {
                backend.batch_norm_backward(planes, weight, statistics, grad, gradients)
            })
        },
        move |[input, weight, bias]| {
            Ok(composed_train(input.as_ref().expect("the input was given"), weight.as_ref(), bias.as_ref(), eps)?.0)
        },
    );
    Ok((output, moments))
}

fn composed_train(
    input: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    eps: f64,
) -> Result<(Tensor, Moments)> {
    let (wide, others) = (input.widened()?, (0..input.rank()).filter(|&dim| dim != 1).collect::<Vec<_>>());
    let mean = wide.mean(Keep(&others))?;
    let variance = wide.sub(&mean)?.square()?.mean(Keep(&others))?;
    let output = standardized(&wide, &mean, &inverse_deviation(&variance, eps)?, weight, bias)?;
    Ok((output.cast(input.dtype())?, Moments { mean, variance }))
}
