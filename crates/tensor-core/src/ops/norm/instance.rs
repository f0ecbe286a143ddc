//! Instance norm: each channel of each sample by its own statistics.

use super::{channel_count, check_parameter};
use crate::Tensor;
use crate::autograd::replay::is_recomputing;
use crate::backend::Class;
use crate::call::op;
use crate::error::{Result, ensure};
use crate::pointwise::update;

impl Tensor {
    /// Normalises each channel of each sample of `[n, c, ..]`. A `running` mean and variance move by `momentum` towards
    /// the batch's average ones; [`batch_norm`](Tensor::batch_norm) then normalises by those.
    #[doc = example!(
        "let y = Tensor::new([[[1.0, 3.0]]], &cpu)?.instance_norm(None, None, None, 0.1, 1e-12)?;",
        "assert_eq!(y.round()?.to_vec::<f64>()?, [-1.0, 1.0]);",
    )]
    #[track_caller]
    pub fn instance_norm(
        &self,
        running: Option<(&mut Tensor, &mut Tensor)>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        momentum: f64,
        eps: f64,
    ) -> Result<Tensor> {
        op("instance_norm", (self, weight, bias), || {
            let channels = channel_count(self)?;
            ensure!(self.dims()[2..].iter().product::<usize>() != 1, Shape, "a channel needs more than one value");
            let output = self.group_norm(channels.max(1), weight, bias, eps)?;
            let Some((mean, var)) = running else { return Ok(output) };
            check_parameter(self, mean, &[channels], "running mean")?;
            check_parameter(self, var, &[channels], "running variance")?;
            if self.numel() > 0 && !is_recomputing() {
                let values = self.detach().widened()?.flatten(2, -1)?;
                let batch = [&values.mean([0, 2])?.evaluated()?, &values.var(2)?.mean(0)?.evaluated()?];
                update([mean, var], batch, Class::of(values.dtype()), |old, new| {
                    [0, 1].map(|which| old[which] * (1.0 - momentum) + new[which] * momentum)
                })?;
            }
            Ok(output)
        })
    }
}
