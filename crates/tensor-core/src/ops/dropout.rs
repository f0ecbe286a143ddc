//! Dropout.

use crate::error::{Result, ensure};
use crate::pointwise::pointwise;
use crate::{DType, Rng, Tensor};

impl Tensor {
    /// Zeroes each element with probability `p`, and scales the others by `1 / (1 - p)`.
    #[doc = example!(
        "let dropped = Tensor::ones([99], DType::F32, &cpu)?.dropout(0.5, &mut Rng::new(0))?;",
        "assert_eq!((dropped.min()?.item::<f32>()?, dropped.max()?.item::<f32>()?), (0.0, 2.0));",
    )]
    #[track_caller]
    pub fn dropout(&self, p: f64, rng: &mut Rng) -> Result<Tensor> {
        rng.op("dropout", self, |rng| {
            self.check_float()?;
            ensure!((0.0..=1.0).contains(&p), InvalidArgument, "the probability {p} is outside 0..=1");
            if p == 0.0 {
                return Ok(self.unchanged());
            }
            // The backward pass keeps the mask, which as bool is a quarter of the size.
            let kept = rng.uniform(self.shape(), DType::F32, self.device())?.ge(p)?.evaluated()?;
            let scale = if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 };
            pointwise([self, &kept], self.dtype(), |[x, kept]| x * (kept * scale))
        })
    }
}
