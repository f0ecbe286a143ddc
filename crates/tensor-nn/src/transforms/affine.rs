//! Flips, rotations, shifts, zooms and shears.

use std::ops::RangeInclusive;

use tensor_core::internal::{ensure, op};
use tensor_core::{DType, GridMode, GridOptions, Result, Rng, Tensor};

use super::picture::{
    as_batch, check_positive_range, constants, draw, each_picture, float_dtype, picture_dims, random_op,
};

/// Mirrors each picture left to right, with probability `p`.
#[doc = example!(
    "let picture = Tensor::new([[[1u8, 2, 3]]], &cpu)?;",
    "assert_eq!(transforms::random_hflip(&picture, 1.0, &mut Rng::new(0))?.to_vec::<u8>()?, [3, 2, 1]);",
)]
#[doc(alias("RandomHorizontalFlip", "hflip"))]
#[track_caller]
pub fn random_hflip(pictures: &Tensor, p: f64, rng: &mut Rng) -> Result<Tensor> {
    random_op("random_hflip", pictures, rng, |rng| random_flip(pictures, -1, p, rng))
}

/// Turns each picture upside down, with probability `p`.
#[doc = example!(
    "let picture = Tensor::new([[[1u8, 2], [3, 4]]], &cpu)?;",
    "assert_eq!(transforms::random_vflip(&picture, 1.0, &mut Rng::new(0))?.to_vec::<u8>()?, [3, 4, 1, 2]);",
)]
#[doc(alias("RandomVerticalFlip", "vflip"))]
#[track_caller]
pub fn random_vflip(pictures: &Tensor, p: f64, rng: &mut Rng) -> Result<Tensor> {
    random_op("random_vflip", pictures, rng, |rng| random_flip(pictures, -2, p, rng))
}

fn random_flip(pictures: &Tensor, dim: i64, p: f64, rng: &mut Rng) -> Result<Tensor> {
    ensure!((0.0..=1.0).contains(&p), InvalidArgument, "the probability must be in 0..=1, not {p}");
    each_picture(pictures, |picture| if draw(&(0.0..=1.0), rng) < p { picture.flip(dim) } else { Ok(picture.clone()) })
}

/// A map of pictures around their centres, which keeps their size. What comes in from outside is 0.
#[doc = example!(
    "let picture = Tensor::new([[[1u8, 2], [3, 4]]], &cpu)?;",
    "assert_eq!(transforms::Affine::new(90.0).apply(&picture)?.to_vec::<u8>()?, [3, 1, 4, 2]);",
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct Affine {
    degrees: f64,
    translation: [f64; 2],
    scale: f64,
    shear: [f64; 2],
    mode: GridMode,
}

impl Affine {
    /// A clockwise rotation, which takes the nearest pixel.
    pub fn new(degrees: f64) -> Affine {
        Affine { degrees, translation: [0.0; 2], scale: 1.0, shear: [0.0; 2], mode: GridMode::Nearest }
    }

    /// Then a shift by so many pixels to the right, and down.
    pub fn with_translation(self, right: f64, down: f64) -> Affine {
        Affine { translation: [right, down], ..self }
    }

    /// A zoom by this factor.
    pub fn with_scale(self, scale: f64) -> Affine {
        Affine { scale, ..self }
    }

    /// First a shear by so many degrees along the width, and along the height.
    pub fn with_shear(self, x: f64, y: f64) -> Affine {
        Affine { shear: [x, y], ..self }
    }

    /// How it samples between pixels.
    pub fn with_mode(self, mode: GridMode) -> Affine {
        Affine { mode, ..self }
    }

    /// The mapped pictures.
    #[track_caller]
    pub fn apply(&self, pictures: &Tensor) -> Result<Tensor> {
        op("Affine", pictures, || warp(pictures, self.mode, |_| self.clone()))
    }

    /// From a place in the output to its source, with each side running from -1 to 1.
    fn inverse(&self, [height, width]: [f64; 2]) -> Result<[f64; 6]> {
        let (turn, [shear_x, shear_y]) = (self.degrees.to_radians(), self.shear.map(f64::to_radians));
        // Where the rotation and the shear send the two axes. They keep areas, so the inverse is the adjugate.
        let across = [(turn - shear_y).cos(), (turn - shear_y).sin()].map(|part| part / shear_y.cos());
        let down = [-turn.sin() - across[0] * shear_x.tan(), turn.cos() - across[1] * shear_x.tan()];
        let row = |[x, y]: [f64; 2], side: f64| {
            let shift = -2.0 * (x * self.translation[0] + y * self.translation[1]);
            [x * width, y * height, shift].map(|entry| entry / (side * self.scale))
        };
        let ([a, b, c], [d, e, f]) = (row([down[1], -down[0]], width), row([-across[1], across[0]], height));
        let is_valid = self.scale > 0.0 && (a + b + c + d + e + f + self.scale).is_finite();
        ensure!(is_valid, InvalidArgument, "the numbers must be finite and the scale above 0, in {self:?}");
        Ok([a, b, c, d, e, f])
    }
}

/// Maps each picture by what `choose` gives for its height and width.
fn warp(pictures: &Tensor, mode: GridMode, mut choose: impl FnMut([f64; 2]) -> Affine) -> Result<Tensor> {
    let ([_, height, width], dtype) = (picture_dims(pictures)?, pictures.dtype());
    let (sides, wide) = ([height as f64, width as f64], float_dtype(pictures));
    as_batch(pictures, |batch| {
        let count = batch.dims()[0];
        if count == 0 {
            return Ok(batch);
        }
        let maps = (0..count).map(|_| choose(sides).inverse(sides)).collect::<Result<Vec<_>>>()?.into_flattened();
        let grid = constants(&maps, [count, 2, 3], &batch)?.affine_grid(batch.dims(), false)?;
        let sampled = batch.cast(wide)?.grid_sample(&grid, GridOptions::new().with_mode(mode))?;
        if dtype == DType::U8 { sampled.round()?.clamp(0.0..=255.0)? } else { sampled }.cast(dtype)
    })
}

/// An [`Affine`] map of its own for each picture.
#[doc = example!(
    "let augment = transforms::RandomAffine::new(15.0).with_translation(0.1, 0.1).with_scale(0.9..=1.1);",
    "let pictures = Tensor::ones([8, 1, 28, 28], DType::F32, &cpu)?;",
    "assert_eq!(augment.apply(&pictures, &mut Rng::new(0))?.dims(), [8, 1, 28, 28]);",
)]
#[doc(alias = "RandomRotation")]
#[derive(Clone, Debug)]
#[must_use]
pub struct RandomAffine {
    degrees: f64,
    translation: [f64; 2],
    scale: RangeInclusive<f64>,
    shear: [f64; 2],
    mode: GridMode,
}

impl RandomAffine {
    /// Rotations by up to `degrees` either way, which take the nearest pixel.
    pub fn new(degrees: f64) -> Self {
        RandomAffine { degrees, translation: [0.0; 2], scale: 1.0..=1.0, shear: [0.0; 2], mode: GridMode::Nearest }
    }

    /// Shifts by whole pixels, either way, of up to these shares of the width and of the height.
    pub fn with_translation(self, x: f64, y: f64) -> Self {
        RandomAffine { translation: [x, y], ..self }
    }

    /// Zooms by a factor in this range.
    pub fn with_scale(self, scale: RangeInclusive<f64>) -> Self {
        RandomAffine { scale, ..self }
    }

    /// Shears either way by up to so many degrees along the width, and along the height.
    pub fn with_shear(self, x: f64, y: f64) -> Self {
        RandomAffine { shear: [x, y], ..self }
    }

    /// How it samples between pixels.
    pub fn with_mode(self, mode: GridMode) -> Self {
        RandomAffine { mode, ..self }
    }

    /// The mapped pictures.
    #[track_caller]
    pub fn apply(&self, pictures: &Tensor, rng: &mut Rng) -> Result<Tensor> {
        random_op("RandomAffine", pictures, rng, |rng| {
            let (RandomAffine { degrees, translation: [x, y], shear, mode, .. }, scale) = (self, &self.scale);
            check_positive_range("scale", scale)?;
            let are_shares = self.translation.iter().all(|share| (0.0..=1.0).contains(share));
            ensure!(are_shares, InvalidArgument, "the translation is in shares of the sides, not {x} and {y}");
            warp(pictures, *mode, |[height, width]| {
                let [degrees, right, down, shear_x, shear_y] =
                    [*degrees, x * width, y * height, shear[0], shear[1]].map(|most| draw(&(-most..=most), rng));
                let shifted = Affine::new(degrees).with_translation(right.round(), down.round());
                shifted.with_scale(draw(scale, rng)).with_shear(shear_x, shear_y)
            })
        })
    }
}
