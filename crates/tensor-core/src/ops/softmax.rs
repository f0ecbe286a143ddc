//! Softmax, its logarithm, and the core of cross entropy.

use smallvec::smallvec;

use crate::Rng;
use crate::args::resolve_dim;
use crate::autocast::raised;
use crate::autograd::{Retention, is_recording, record, record_fused};
use crate::backend::ViewMut;
use crate::call::op;
use crate::error::{Result, bail, ensure};
use crate::pointwise::pointwise;
use crate::value::Fresh;
use crate::{Int, Keep, Tensor};

impl Tensor {
    /// `exp(x) / sum(exp(x))` along `dim`, without overflow. A row of -inf gives NaN.
    #[doc = example!("assert_eq!(Tensor::new([-3e4f32, -3e4], &cpu)?.softmax(-1)?.to_vec::<f32>()?, [0.5, 0.5]);")]
    #[track_caller]
    pub fn softmax(&self, dim: impl Int) -> Result<Tensor> {
        op("softmax", self, || softmax(&raised(self)?, resolve_dim(dim, self.rank())?, false))
    }

    /// The logarithm of [`softmax`](Tensor::softmax), which stays finite where that underflows.
    #[doc = example!("assert_eq!(Tensor::new([0.0f32, 200.0], &cpu)?.log_softmax(0)?.to_vec::<f32>()?, [-200.0, 0.0]);")]
    #[track_caller]
    pub fn log_softmax(&self, dim: impl Int) -> Result<Tensor> {
        op("log_softmax", self, || softmax(&raised(self)?, resolve_dim(dim, self.rank())?, true))
    }

    /// The softmax of these logits plus Gumbel noise, over `temperature`: a differentiable sample of a class. If
    /// `hard`, the result is one-hot, and still has the soft one's gradient.
    #[doc = example!(
        "let sample = Tensor::new([0.0, f64::NEG_INFINITY], &cpu)?.gumbel_softmax(0.5, true, 0, &mut Rng::new(0))?;",
        "assert_eq!(sample.to_vec::<f64>()?, [1.0, 0.0]);",
    )]
    #[track_caller]
    pub fn gumbel_softmax(&self, temperature: f64, hard: bool, dim: impl Int, rng: &mut Rng) -> Result<Tensor> {
        rng.op("gumbel_softmax", self, |rng| {
            self.check_float()?;
            ensure!(temperature > 0.0, InvalidArgument, "the temperature must be positive, not {temperature}");
            let (dtype, wide) = (raised(self)?.dtype(), self.dtype().widened());
            let (uniform, tiny) = (rng.uniform(self.shape(), wide, self.device())?, wide.finfo()?.tiny);
            let noisy = pointwise([self, &uniform], wide, |[x, u]| (x - (-u.max(tiny).log()).log()) / temperature)?;
            let soft = noisy.softmax(dim)?;
            if !hard || self.numel() == 0 {
                return soft.cast(dtype);
            }
            let one_hot = soft.zeros_like()?.scatter(dim, &noisy.argmax(Keep([dim]))?, 1)?;
            pointwise([&one_hot, &soft], dtype, |[one_hot, soft]| (one_hot * 1.0).with_gradient_of(soft))
        })
    }

    /// Writes [`softmax`](Tensor::softmax) into `out`, which has this tensor's shape, dtype and device. On the CPU it
    /// allocates nothing if both are contiguous and `out` is uniquely owned.
    #[doc = example!(
        "let mut out = Tensor::zeros([2], DType::F32, &cpu)?;",
        "Tensor::new([7.0f32, 7.0], &cpu)?.softmax_into(0, &mut out)?;",
        "assert_eq!(out.to_vec::<f32>()?, [0.5, 0.5]);",
    )]
    #[track_caller]
    pub fn softmax_into(&self, dim: impl Int, out: &mut Tensor) -> Result<()> {
        op("softmax_into", self, || {
            let dim = resolve_dim(dim, self.rank())?;
            self.check_float()?;
            self.check_same_kind(out)?;
            ensure!(out.dims() == self.dims(), Shape, "the output has shape {}, not {}", out.shape(), self.shape());
            let is_direct = self.numel() > 0 && out.is_contiguous() && !is_recording([self, &*out]);
            if is_direct && launch_softmax(self, dim, false, out.output()?)? {
                return Ok(());
            }
            out.copy_from(&softmax(self, dim, false)?)
        })
    }
}

/// The sizes before, along and after `dim`.
pub(super) fn around(dims: &[usize], dim: usize) -> [usize; 3] {
    match dims.get(dim) {
        Some(&length) => [dims[..dim].iter().product(), length, dims[dim + 1..].iter().product()],
        None => [1; 3],
    }
}

/// `output` must be contiguous.
fn launch_softmax(input: &Tensor, dim: usize, log: bool, output: ViewMut<'_>) -> Result<bool> {
    let dims = around(input.dims(), dim);
    let Some(layout) = output.layout.reshaped(&dims) else { return Ok(false) };
    let rows = input.packed_as(&dims)?;
    let (source, output) = (rows.input()?, ViewMut { buffer: output.buffer, dtype: output.dtype, layout: &layout });
    input.device().try_launch("softmax", |backend| backend.softmax(source, log, output))
}

fn softmax(input: &Tensor, dim: usize, log: bool) -> Result<Tensor> {
    input.check_float()?;
    if input.numel() == 0 {
        return Ok(input.unchanged());
    }
    let mut fresh = Fresh::like(input)?;
    let output = if launch_softmax(input, dim, log, fresh.view_mut())? {
        fresh.finish()
    } else {
        drop(fresh);
        composed_softmax(&input.detach(), dim, log)?
    };
    // The gradient needs only the output, so the input can be freed.
    let saved = output.detach();
    Ok(record(output, input, Retention::Free, move |step| {
        if !step.higher_order
            && let Some(gradient) = fused_gradient(&saved, step.grad, dim, log)?
        {
            return Ok(gradient);
        }
        composed_gradient(&step.reattach(&saved), step.grad, dim, log)
    }))
}

fn composed_softmax(input: &Tensor, dim: usize, log: bool) -> Result<Tensor> {
    let wide = input.widened()?;
    let max = wide.amax(Keep(dim))?;
    let sum = wide.sub(&max)?.exp()?.sum(Keep(dim))?;
    if log {
        pointwise([input, &max, &sum.log()?], input.dtype(), |[x, max, log_sum]| x - max - log_sum)
    } else {
        pointwise([input, &max, &sum], input.dtype(), |[x, max, sum]| (x - max).exp() / sum)
    }
}

fn fused_gradient(output: &Tensor, grad: &Tensor, dim: usize, log: bool) -> Result<Option<Tensor>> {
    let (dims, device) = (around(output.dims(), dim), output.device());
    let (rows, grad_rows) = (output.packed_as(&dims)?, grad.packed_as(&dims)?);
    let (rows, grad_rows, mut result) = (rows.input()?, grad_rows.input()?, Fresh::new(&dims, output.dtype(), device)?);
    let ran = device
        .try_launch("softmax_backward", |backend| backend.softmax_backward(rows, grad_rows, log, result.view_mut()))?;
    ran.then(|| result.finish().reshaped(output.dims())).transpose()
}

fn composed_gradient(output: &Tensor, grad: &Tensor, dim: usize, log: bool) -> Result<Tensor> {
    if log {
        let total = grad.widened()?.sum(Keep(dim))?;
        pointwise([output, grad, &total], output.dtype(), |[y, grad, total]| grad - y.exp() * total)
    } else {
        let expected = grad.widened()?.mul(output)?.sum(Keep(dim))?;
        pointwise([output, grad, &expected], output.dtype(), |[y, grad, expected]| y * (grad - expected))
    }
}

/// The cross entropy of each row of `logits`, `[rows, classes]`, with its class in `targets`, `[rows]`. Halves give
/// `f32`. The probabilities are never stored.
#[track_caller]
pub fn class_losses(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    /// The gradient compares class numbers as floats.
    const MAX_EXACT_CLASSES: usize = 1 << f32::MANTISSA_DIGITS;

    op("cross_entropy", (logits, targets), || {
        logits.check_float()?;
        logits.check_same_device(targets)?;
        ensure!(targets.dtype().is_integer(), DType, "the targets must be integers, not {}", targets.dtype());
        let &[rows, classes] = logits.dims() else { bail!(Shape, "the logits must have shape [rows, classes]") };
        ensure!(targets.dims() == [rows], Shape, "expected one target for each of {rows} rows");
        let (targets, wide, device) = (targets.reshaped(&[rows, 1])?, logits.dtype().widened(), logits.device());
        if logits.numel() == 0 || classes > MAX_EXACT_CLASSES {
            return composed_losses(logits, &targets);
        }

        let packed = logits.packed_as(&[rows, classes])?;
        let source = packed.input()?;
        let (mut max, mut log_sum) = (Fresh::new(&[rows], wide, device)?, Fresh::new(&[rows], wide, device)?);
        if !device.try_launch("softmax_statistics", |backend| {
            backend.softmax_statistics(source, max.view_mut(), log_sum.view_mut())
        })? {
            return composed_losses(logits, &targets);
        }
        let (max, log_sum) = (max.finish().reshaped(&[rows, 1])?, log_sum.finish().reshaped(&[rows, 1])?);
        let chosen = packed.gather(1, &targets)?;
        let losses = pointwise([&chosen, &max, &log_sum], wide, |[chosen, max, log_sum]| max - chosen + log_sum)?;

        let saved_targets = targets.clone();
        Ok(record_fused(
            losses.reshaped(&[rows])?,
            [Some(logits)],
            move |step, [logits]| {
                let Some(logits) = logits else { return Ok(None) };
                let (class, target) = (Tensor::positions(classes, logits.device())?.cast(wide)?, targets.cast(wide)?);
                // Left pending, the cast would be repeated for every row.
                class.evaluate()?;
                let args = [logits, &max, &log_sum, &class, &target, &step.grad.reshaped(&[rows, 1])?];
                let gradient = pointwise(args, logits.dtype(), |[x, max, log_sum, class, target, grad]| {
                    ((x - max - log_sum).exp() - class.eq(target)) * grad
                })?;
                Ok(Some(smallvec![Some(gradient)]))
            },
            move |[logits]| composed_losses(logits.as_ref().expect("the logits were given"), &saved_targets),
        ))
    })
}

fn composed_losses(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    softmax(&logits.widened()?, 1, true)?.gather(1, targets)?.neg()?.reshaped(&logits.dims()[..1])
}

impl Tensor {
    /// Untracked and contiguous under another shape: the form in which a fused kernel takes its operands.
    pub(super) fn packed_as(&self, dims: &[usize]) -> Result<Tensor> {
        self.detach().contiguous()?.reshaped(dims)
    }
}
