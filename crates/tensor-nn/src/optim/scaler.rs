//! Loss scaling, which keeps small `f16` gradients from rounding to zero.

use tensor_core::autograd::Backward;
use tensor_core::internal::{Arg, Class, backward_then, ensure, make_writable, op, update};
use tensor_core::{DType, Device, Gradients, Result, StateDict, Tensor, no_grad};

use super::Optimizer;
use super::clip::update_all;

/// Multiplies the loss by a large factor before the backward pass, and divides the gradients by it afterwards.
///
/// A step whose gradients overflowed is skipped and halves the factor; a long run of good steps doubles it. All of that
/// is decided on the device, so the host never waits. `bf16` has the range of `f32`, and needs none of this.
#[doc = example!(
    "use tensor_nn::optim::{AdamW, LossScaler};",
    "",
    "let model = Linear::new(4, 2, init)?;",
    "let (x, labels) = (Tensor::ones([3, 4], DType::F32, &cpu)?, Tensor::new([0i64, 1, 1], &cpu)?);",
    "let (mut optimizer, mut scaler) = (AdamW::new(model.parameters()), LossScaler::new(&cpu)?);",
    "",
    "let loss = autocast(DType::F16, || loss::cross_entropy(&model.forward(&x)?, &labels))?;",
    "let gradients = scaler.backward(&loss)?;",
    "scaler.step(&mut optimizer, &gradients)?;",
)]
#[doc(alias = "GradScaler")]
#[derive(Clone, Debug)]
pub struct LossScaler {
    scale: Tensor,
    /// Good steps since the scale last changed.
    streak: Tensor,
    /// Whether every step since the factor was last adjusted was finite, if there has been one.
    verdict: Option<Tensor>,
    growth_interval: usize,
}

impl LossScaler {
    /// A factor of 65,536, which doubles after 2,000 good steps in a row.
    #[track_caller]
    pub fn new(device: &Device) -> Result<LossScaler> {
        let (scale, streak) = (Tensor::full((), 65536.0, DType::F32, device)?, Tensor::zeros((), DType::F32, device)?);
        Ok(LossScaler { scale, streak, verdict: None, growth_interval: 2000 })
    }

    /// Another first factor. A power of two changes no bits of the gradients.
    #[track_caller]
    pub fn with_scale(self, scale: f32) -> Result<LossScaler> {
        op("with_scale", (), || {
            ensure!(
                scale.is_normal() && scale > 0.0,
                InvalidArgument,
                "the scale must be positive and finite, not {scale}"
            );
            Ok(LossScaler { scale: self.scale.full_like(scale)?, ..self })
        })
    }

    /// How many good steps in a row double the factor.
    #[must_use]
    pub fn with_growth_interval(self, growth_interval: usize) -> LossScaler {
        LossScaler { growth_interval, ..self }
    }

    /// The current factor.
    pub fn scale(&self) -> &Tensor {
        &self.scale
    }

    /// The gradients of `loss`, already divided by the factor again: accumulate and clip them as usual. Those of `f16`
    /// tensors come back in `f32`, or the division would lose what the factor has saved.
    #[track_caller]
    pub fn backward(&self, loss: &Tensor) -> Result<Gradients> {
        op("backward", loss, || {
            ensure!(loss.numel() == 1, Autograd, "a loss with several elements needs a sum first");
            let seed = self.scale.to_device(loss.device())?.reshape(loss.shape())?;
            backward_then(Backward::new(loss).with_seed(&seed), |gradients| {
                for (_, gradient) in gradients.iter_mut().filter(|(_, gradient)| gradient.dtype() == DType::F16) {
                    *gradient = gradient.cast(DType::F32)?;
                }
                update_all(gradients, Arg::Tensor(&self.scale), |gradient, scale| gradient / scale)
            })
        })
    }

    /// Steps `optimizer` if every gradient is finite, and adjusts the factor. Returns whether it stepped, as a bool on
    /// the device.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized), gradients: &Gradients) -> Result<Tensor> {
        op("step", (), || [&mut self.scale, &mut self.streak].into_iter().try_for_each(make_writable))?;
        let finite = self.step_without_update(optimizer, gradients)?;
        let (verdict, interval) = (self.verdict.take().unwrap_or_else(|| finite.clone()), self.growth_interval as f64);
        update([&mut self.scale, &mut self.streak], [&verdict], Class::F32, |[scale, streak], [finite]| {
            let streak = (streak + 1.0) * finite;
            let grows = streak.ge(interval);
            // Neither infinity nor 0 could ever be left again.
            let grown = grows.and((scale * 2.0).is_finite()).select(scale * 2.0, scale);
            [finite.select(grown, (scale * 0.5).max(f64::from(f32::MIN_POSITIVE))), grows.select(0.0, streak)]
        })?;
        Ok(finite)
    }

    /// For every optimizer of an iteration but the last: as [`step`](LossScaler::step), but the factor is left for that
    /// to adjust, once. An overflow in any of them halves it.
    #[doc = example!(
        "use tensor_nn::optim::{LossScaler, Sgd};",
        "",
        "let (body, head) = (Linear::new(4, 2, init)?, Linear::new(2, 1, init)?);",
        "let (mut first, mut second) = (Sgd::new(body.parameters()), Sgd::new(head.parameters()));",
        "let (mut scaler, x) = (LossScaler::new(&cpu)?, Tensor::full([1, 4], f32::INFINITY, DType::F32, &cpu)?);",
        "",
        "let gradients = scaler.backward(&head.forward(&body.forward(&x)?)?)?;",
        "scaler.step_without_update(&mut first, &gradients)?;",
        "scaler.step(&mut second, &gradients)?;",
        "assert_eq!(scaler.scale().item::<f32>()?, 32768.0);",
    )]
    #[track_caller]
    pub fn step_without_update(
        &mut self,
        optimizer: &mut (impl Optimizer + ?Sized),
        gradients: &Gradients,
    ) -> Result<Tensor> {
        let (finite, verdict) = op("step", (), || {
            let finite = no_grad(|| self.all_finite(gradients))?;
            let verdict = self.verdict.as_ref().map_or(Ok(finite.clone()), |earlier| earlier.logical_and(&finite))?;
            verdict.evaluate().map(|()| (finite, verdict))
        })?;
        optimizer.step_if(gradients, &finite)?;
        self.verdict = Some(verdict);
        Ok(finite)
    }

    fn all_finite(&self, gradients: &Gradients) -> Result<Tensor> {
        ensure!(!gradients.is_empty(), InvalidArgument, "there are no gradients");
        let verdicts =
            gradients.iter().map(|(_, gradient)| gradient.isfinite()?.all(..)?.to_device(self.scale.device()));
        Tensor::stack(&verdicts.collect::<Result<Vec<_>>>()?, 0)?.all(..)
    }

    /// The factor and the run of good steps.
    pub fn state_dict(&self) -> StateDict {
        let verdict = self.verdict.clone().map(|verdict| ("finite", verdict));
        [("scale", self.scale.clone()), ("streak", self.streak.clone())].into_iter().chain(verdict).collect()
    }

    /// Restores a [`state_dict`](LossScaler::state_dict).
    #[track_caller]
    pub fn load_state_dict(&mut self, dict: &StateDict) -> Result<()> {
        let read = |name, dtype| dict.require(name)?.reshape(())?.cast(dtype)?.to_device(self.scale.device());
        (self.scale, self.streak, self.verdict) = op("load_state_dict", (), || {
            let verdict = dict.get("finite").map(|_| read("finite", DType::Bool)).transpose()?;
            Ok((read("scale", DType::F32)?, read("streak", DType::F32)?, verdict))
        })?;
        Ok(())
    }
}
