//! From a picture's bytes to what a network reads: resized, cropped and normalised.

mod settings;

use tensor_core::{DType, InterpolateMode, Result, Tensor, s};

use crate::Pretrained;
use crate::checkpoint::Checkpoint;
use crate::error::{bail, ensure};

/// A photograph is narrowed in strips of this many values, whose floats stay in the cache.
const STRIP_VALUES: usize = 1 << 18;
/// The most pixels after resizing. Only a picture hundreds of times as long as it is wide comes near.
const MAX_PIXELS: usize = 1 << 25;
/// How much red, green and blue add to grey, by ITU-R 601.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

/// Prepares pictures as a model's `preprocessor_config.json`, or timm's `pretrained_cfg`, says.
///
/// ```no_run
/// # use tensor_core::Tensor;
/// # use tensor_models::{ImageEncoder, ImageProcessor};
/// # let (cpu, rgb, height, width) = (tensor_cpu::device(), vec![0u8; 3], 1, 1);
/// let name = "facebook/dinov2-small";
/// let pixels = ImageProcessor::load(name)?.prepare(&Tensor::from_vec(rgb, [height, width, 3], &cpu)?)?;
/// let tokens = ImageEncoder::load(name, &cpu)?.hidden_states(&pixels.unsqueeze(0)?)?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ImageProcessor {
    resize: Option<Resize>,
    filter: InterpolateMode,
    crops: Vec<Crop>,
    scale: f64,
    /// These two have a value for each of the network's channels.
    mean: Vec<f32>,
    deviation: Vec<f32>,
}

/// Sizes are a height and a width.
#[derive(Clone, Copy, Debug)]
enum Resize {
    Exactly([usize; 2]),
    /// The shorter side gets this size, and the other keeps its proportion.
    Shorter(usize),
    /// The smallest picture of the same proportions that covers this size.
    Covering([usize; 2]),
}

impl Resize {
    fn of(self, [height, width]: [usize; 2]) -> [usize; 2] {
        match self {
            Resize::Exactly(size) => size,
            Resize::Shorter(side) => [height, width].map(|old| old.saturating_mul(side) / height.min(width)),
            Resize::Covering(size) => {
                let ratio = (height as f64 / size[0] as f64).min(width as f64 / size[1] as f64);
                [height, width].map(|old| (old as f64 / ratio).round_ties_even() as usize)
            }
        }
    }
}

/// The middle of a picture. One that is too small gets a black border.
#[derive(Clone, Copy, Debug)]
struct Crop {
    size: [usize; 2],
    /// Torchvision rounds a margin of half a pixel to even, and Transformers rounds it down.
    rounds_to_even: bool,
}

impl Crop {
    fn apply(self, planes: &Tensor) -> Result<Tensor> {
        let margins = |dim: usize| {
            let spare = planes.dims()[1 + dim] as i64 - self.size[dim] as i64;
            let before = if self.rounds_to_even && spare > 0 {
                (spare as f64 / 2.0).round_ties_even() as i64
            } else {
                spare / 2
            };
            [-before, before - spare]
        };
        planes.pad([margins(1), margins(0)].concat(), 0.0)
    }
}

impl ImageProcessor {
    /// Reads the model's settings.
    pub fn load(source: impl Into<Pretrained>) -> Result<ImageProcessor> {
        ImageProcessor::from_checkpoint(&Checkpoint::open(source)?)
    }

    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint) -> Result<ImageProcessor> {
        settings::read(checkpoint)
    }

    /// From `u8` of the shape `[height, width, channels]`, as a decoder of PNG or JPEG gives them, to `f32` of the
    /// shape `[channels, height, width]` on the same device. Grey and colour are converted into each other.
    pub fn prepare(&self, picture: &Tensor) -> Result<Tensor> {
        ensure!(picture.dtype() == DType::U8, DType, "a picture must be u8, not {}", picture.dtype());
        let (&[height @ (1..), width @ (1..), channels], wanted) = (picture.dims(), self.mean.len()) else {
            bail!(Shape, "a picture must be [height, width, channels] and not empty, but is {}", picture.shape())
        };
        let is_convertible = channels == wanted || matches!((channels, wanted), (1, 3) | (3, 1));
        ensure!(is_convertible, Shape, "the picture has {channels} channels, but the model takes {wanted}");
        let size = self.resize.map_or([height, width], |resize| resize.of([height, width]));
        ensure!(
            size[0].saturating_mul(size[1]) <= MAX_PIXELS,
            InvalidArgument,
            "a picture of {height} x {width} would become {} x {}, over the limit of {MAX_PIXELS} pixels",
            size[0],
            size[1]
        );

        let strips = picture.split((STRIP_VALUES / (width.max(size[1]) * channels)).max(1), 0)?;
        let narrowed = strips.iter().map(|strip| self.resized(&self.planes(strip)?, [strip.size(0)?, size[1]]));
        let resized = self.resized(&Tensor::cat(&narrowed.collect::<Result<Vec<_>>>()?, 1)?, size)?;
        let cropped = self.crops.iter().try_fold(resized, |planes, crop| crop.apply(&planes))?;
        let per_channel = |values: &[f32]| Tensor::from_slice(values, [wanted, 1, 1], picture.device());
        cropped.mul(self.scale)?.sub(per_channel(&self.mean)?)?.div(per_channel(&self.deviation)?)
    }

    /// Floats `[channels, height, width]`, and grey if the network is.
    fn planes(&self, picture: &Tensor) -> Result<Tensor> {
        let values = picture.cast(DType::F32)?;
        if self.mean.len() < picture.size(2)? {
            return values.mul(Tensor::new(LUMA, picture.device())?)?.sum(2)?.round()?.unsqueeze(0);
        }
        values.permute([2, 0, 1])
    }

    /// Pillow resizes the width and then the height, and goes back to bytes after each.
    fn resized(&self, planes: &Tensor, size: [usize; 2]) -> Result<Tensor> {
        let bytes = planes.unsqueeze(0)?.interpolate(size, self.filter)?.add(0.5)?.floor()?.clamp(0.0..=255.0)?;
        bytes.evaluate()?;
        bytes.slice(s![0])
    }
}
