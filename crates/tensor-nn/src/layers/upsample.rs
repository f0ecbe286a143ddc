//! The layers that change the size of pictures.

use tensor_core::internal::{ensure, op};
use tensor_core::{InterpolateMode, Ints, Result, Tensor};

use crate::{Layer, Module, tap};

/// Resamples every dimension after `[batch, channels]`.
#[doc = example!(
    "let layer = Upsample::by(2, InterpolateMode::Nearest);",
    "assert_eq!(layer.forward(&Tensor::ones([1, 3, 4, 5], DType::F32, &cpu)?)?.dims(), [1, 3, 8, 10]);",
)]
#[derive(Clone, Debug, Module)]
pub struct Upsample {
    #[module(skip)]
    target: Target,
    #[module(skip)]
    mode: InterpolateMode,
}

#[derive(Clone, Debug)]
enum Target {
    Factor(usize),
    Fractions(Vec<f64>),
    Size(Vec<i64>),
}

impl Upsample {
    /// To `factor` times the input's size.
    pub fn by(factor: usize, mode: InterpolateMode) -> Upsample {
        Upsample { target: Target::Factor(factor), mode }
    }

    /// By any factors, one for each spatial dimension or one for all. Sizes are rounded down.
    pub fn by_factors(factors: &[f64], mode: InterpolateMode) -> Upsample {
        Upsample { target: Target::Fractions(factors.into()), mode }
    }

    /// To a fixed size.
    pub fn to(size: impl Ints, mode: InterpolateMode) -> Upsample {
        Upsample { target: Target::Size(size.to_list().to_vec()), mode }
    }
}

impl Layer for Upsample {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = op("upsample", x, || {
            ensure!(x.rank() > 2, Shape, "the input must be [batch, channels, ..]");
            match &self.target {
                Target::Fractions(factors) => x.interpolate_by(factors, self.mode),
                Target::Size(size) => x.interpolate(size, self.mode),
                Target::Factor(factor) => x.interpolate(
                    x.dims()[2..].iter().map(|size| size.saturating_mul(*factor)).collect::<Vec<_>>(),
                    self.mode,
                ),
            }
        })?;
        Ok(tap(self, x, y))
    }
}

/// Turns channels into blocks of pixels, as [`Tensor::pixel_shuffle`] does.
#[derive(Clone, Debug, Module)]
pub struct PixelShuffle {
    #[module(skip)]
    factor: usize,
}

impl PixelShuffle {
    /// With blocks of this side.
    pub fn new(factor: usize) -> PixelShuffle {
        PixelShuffle { factor }
    }
}

impl Layer for PixelShuffle {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(tap(self, x, x.pixel_shuffle(self.factor)?))
    }
}

/// Turns blocks of pixels into channels, as [`Tensor::pixel_unshuffle`] does.
#[derive(Clone, Debug, Module)]
pub struct PixelUnshuffle {
    #[module(skip)]
    factor: usize,
}

impl PixelUnshuffle {
    /// With blocks of this side.
    pub fn new(factor: usize) -> PixelUnshuffle {
        PixelUnshuffle { factor }
    }
}

impl Layer for PixelUnshuffle {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(tap(self, x, x.pixel_unshuffle(self.factor)?))
    }
}
