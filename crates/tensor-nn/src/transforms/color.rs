//! Changes of the pixels' values.

use tensor_core::internal::{Expr, ensure, op, pointwise};
use tensor_core::{DType, Keep, Result, Rng, Tensor};

use super::picture::{constants, draw, draw_whole, each_picture, float_dtype, picture_dims, random_op};

/// Bytes as `f32` from 0 to 1. Floats stay as they are.
#[doc = example!("assert_eq!(transforms::to_float(&Tensor::new([[[0u8, 255]]], &cpu)?)?.to_vec::<f32>()?, [0.0, 1.0]);")]
#[doc(alias("ToTensor", "ToDtype"))]
#[track_caller]
pub fn to_float(pictures: &Tensor) -> Result<Tensor> {
    op("to_float", pictures, || {
        picture_dims(pictures)?;
        if pictures.dtype() == DType::U8 { pictures.cast(DType::F32)?.div(255.0) } else { Ok(pictures.clone()) }
    })
}

/// `(x - mean) / deviation` of float pictures, with a number for each channel or one for all.
#[doc = example!(
    "let picture = Tensor::new([[[0.0f32, 1.0]]], &cpu)?;",
    "assert_eq!(transforms::normalize(&picture, &[0.5], &[0.25])?.to_vec::<f32>()?, [-2.0, 2.0]);",
)]
#[track_caller]
pub fn normalize(pictures: &Tensor, mean: &[f64], deviation: &[f64]) -> Result<Tensor> {
    op("normalize", pictures, || {
        let ([channels, ..], dtype) = (picture_dims(pictures)?, pictures.dtype());
        ensure!(dtype.is_float(), DType, "bytes need `to_float` first");
        ensure!(!deviation.contains(&0.0), InvalidArgument, "a deviation of {deviation:?} is 0");
        let by_channel = |numbers: &[f64]| {
            let is_valid = [1, channels].contains(&numbers.len()) && numbers.iter().all(|number| number.is_finite());
            ensure!(is_valid, InvalidArgument, "{numbers:?} is not a finite number for each of {channels} channels");
            channel_constants(numbers, pictures)
        };
        pointwise([pictures, &by_channel(mean)?, &by_channel(deviation)?], dtype, |[x, mean, deviation]| {
            (x - mean) / deviation
        })
    })
}

fn channel_constants(numbers: &[f64], pictures: &Tensor) -> Result<Tensor> {
    constants(numbers, [numbers.len(), 1, 1], pictures)
}

/// Red, green and blue, or `None` for a gray picture.
fn primaries(pictures: &Tensor) -> Result<Option<[Tensor; 3]>> {
    let [channels, ..] = picture_dims(pictures)?;
    ensure!(
        channels == 1 || channels == 3,
        Shape,
        "pictures are [.., 1 or 3, height, width], not of {channels} channels"
    );
    Ok(pictures.split(1, -3)?.try_into().ok())
}

fn luminance(pictures: &Tensor) -> Result<Tensor> {
    let Some(primaries) = primaries(pictures)? else { return pictures.cast(float_dtype(pictures)) };
    pointwise(primaries.each_ref(), float_dtype(pictures), |[red, green, blue]| {
        // ITU-R 601's weights.
        let gray = red * 0.2989 + green * 0.587 + blue * 0.114;
        if pictures.dtype() == DType::U8 { gray.floor() } else { gray }
    })
}

/// Pictures like these, from a formula in floats. Bytes are rounded down.
fn recolored<const N: usize>(
    pictures: &Tensor,
    args: [&Tensor; N],
    formula: impl for<'f> FnOnce([Expr<'f>; N]) -> Expr<'f>,
) -> Result<Tensor> {
    let (wide, white) = (float_dtype(pictures), if pictures.dtype() == DType::U8 { 255.0 } else { 1.0 });
    pointwise(args, wide, |args| formula(args).max(0.0).min(white))?.cast(pictures.dtype())
}

/// `factor` times as far from `base`.
fn stretched(pictures: &Tensor, base: &Tensor, factor: f64) -> Result<Tensor> {
    ensure!((0.0..f64::INFINITY).contains(&factor), InvalidArgument, "the factor {factor} is negative or not finite");
    recolored(pictures, [pictures, base], |[x, base]| x * factor + base * (1.0 - factor))
}

/// Pictures that are `factor` times as bright.
#[doc = example!(
    "let picture = Tensor::new([[[50u8, 200]]], &cpu)?;",
    "assert_eq!(transforms::adjust_brightness(&picture, 2.0)?.to_vec::<u8>()?, [100, 255]);",
)]
#[track_caller]
pub fn adjust_brightness(pictures: &Tensor, factor: f64) -> Result<Tensor> {
    op("adjust_brightness", pictures, || {
        primaries(pictures).and_then(|_| stretched(pictures, &channel_constants(&[0.0], pictures)?, factor))
    })
}

/// Pictures that are `factor` times as far from their own mean gray.
#[doc = example!(
    "let picture = Tensor::new([[[100u8, 120]]], &cpu)?;",
    "assert_eq!(transforms::adjust_contrast(&picture, 2.0)?.to_vec::<u8>()?, [90, 130]);",
)]
#[track_caller]
pub fn adjust_contrast(pictures: &Tensor, factor: f64) -> Result<Tensor> {
    op("adjust_contrast", pictures, || stretched(pictures, &luminance(pictures)?.mean(Keep([-2, -1]))?, factor))
}

/// Pictures whose pixels are `factor` times as far from gray.
#[doc = example!(
    "let red = Tensor::new([[[255u8]], [[0]], [[0]]], &cpu)?;",
    "assert_eq!(transforms::adjust_saturation(&red, 0.0)?.to_vec::<u8>()?, [76; 3]);",
)]
#[track_caller]
pub fn adjust_saturation(pictures: &Tensor, factor: f64) -> Result<Tensor> {
    op("adjust_saturation", pictures, || {
        let saturated = stretched(pictures, &luminance(pictures)?, factor)?;
        // The formula could round a gray picture down.
        Ok(if picture_dims(pictures)?[0] == 1 { pictures.clone() } else { saturated })
    })
}

/// Pictures whose hues are turned by `shift` of the colour wheel, from -0.5 to 0.5.
#[doc = example!(
    "let red = Tensor::new([[[255u8]], [[0]], [[0]]], &cpu)?;",
    "assert_eq!(transforms::adjust_hue(&red, 0.5)?.to_vec::<u8>()?, [0, 255, 255]);",
)]
#[track_caller]
pub fn adjust_hue(pictures: &Tensor, shift: f64) -> Result<Tensor> {
    /// torchvision takes bytes to 0..=1 and back by a factor just under 256, so that each has an equal share.
    const BYTE_GAIN: f64 = 255.999 / 255.0;
    op("adjust_hue", pictures, || {
        ensure!((-0.5..=0.5).contains(&shift), InvalidArgument, "the shift must be in -0.5..=0.5, not {shift}");
        let Some([red, green, blue]) = primaries(pictures)? else { return Ok(pictures.clone()) };
        // In sixths of the wheel, how far each channel's trapezoid is ahead of the hue.
        let phases = channel_constants(&[5.0, 3.0, 1.0].map(|phase| phase + 6.0 * shift), pictures)?;
        let gain = if pictures.dtype() == DType::U8 { BYTE_GAIN } else { 1.0 };
        recolored(pictures, [&red, &green, &blue, &phases], |[red, green, blue, phase]| {
            let value = red.max(green).max(blue);
            let chroma = value - red.min(green).min(blue);
            let unless_red = value.eq(green).select(blue - red + chroma * 2.0, red - green + chroma * 4.0);
            let place = value.eq(red).select(green - blue, unless_red) / chroma.eq(0.0).select(1.0, chroma) + phase;
            let place = place - (place / 6.0).floor() * 6.0;
            (value - chroma * place.min(4.0 - place).max(0.0).min(1.0)) * gain
        })
    })
}

/// Random changes of brightness, contrast, saturation and hue, in a random order. [The module](super) has an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct ColorJitter {
    amounts: [f64; 4],
}

impl ColorJitter {
    /// The first three give factors within that much of 1, and not below 0. `hue`, at most 0.5, is the greatest shift.
    pub fn new(brightness: f64, contrast: f64, saturation: f64, hue: f64) -> ColorJitter {
        ColorJitter { amounts: [brightness, contrast, saturation, hue] }
    }

    /// The changed pictures.
    #[track_caller]
    pub fn apply(&self, pictures: &Tensor, rng: &mut Rng) -> Result<Tensor> {
        type Adjust = fn(&Tensor, f64) -> Result<Tensor>;
        random_op("ColorJitter", pictures, rng, |rng| {
            let [brightness, contrast, saturation, hue] = self.amounts;
            let is_valid = hue <= 0.5 && self.amounts.iter().all(|amount| (0.0..f64::INFINITY).contains(amount));
            ensure!(is_valid, InvalidArgument, "of {:?}, none may be negative, nor the hue above 0.5", self.amounts);
            let factors = |amount: f64| (1.0 - amount).max(0.0)..=1.0 + amount;
            each_picture(pictures, |picture| {
                let mut remaining = vec![
                    (adjust_brightness as Adjust, factors(brightness)),
                    (adjust_contrast, factors(contrast)),
                    (adjust_saturation, factors(saturation)),
                    (adjust_hue, -hue..=hue),
                ];
                remaining.retain(|(_, range)| range.start() < range.end());
                (0..remaining.len()).rev().try_fold(picture.clone(), |picture, last| {
                    let (adjust, range) = remaining.swap_remove(draw_whole(last, rng));
                    adjust(&picture, draw(&range, rng))
                })
            })
        })
    }
}
