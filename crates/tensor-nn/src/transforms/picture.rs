//! What a picture is, and giving each of a batch its own random choices.

use std::ops::RangeInclusive;

use tensor_core::internal::{bail, ensure, op, widened};
use tensor_core::{DType, Result, Rng, Tensor};

/// Channels, height and width.
pub(super) fn picture_dims(pictures: &Tensor) -> Result<[usize; 3]> {
    let dtype = pictures.dtype();
    ensure!(dtype.is_float() || dtype == DType::U8, DType, "pictures are floats or u8, not {dtype}");
    let Some(&dims) = pictures.dims().last_chunk() else { bail!(Shape, "pictures are [.., channels, height, width]") };
    ensure!(!dims.contains(&0), Shape, "the pictures have no pixels");
    Ok(dims)
}

/// What `pictures` are computed in.
pub(super) fn float_dtype(pictures: &Tensor) -> DType {
    if pictures.dtype() == DType::U8 { DType::F32 } else { widened(pictures.dtype()) }
}

/// `numbers` in that dtype, and on the device of `pictures`.
pub(super) fn constants(numbers: &[f64], shape: [usize; 3], pictures: &Tensor) -> Result<Tensor> {
    match float_dtype(pictures) {
        DType::F64 => Tensor::from_slice(numbers, shape, pictures.device()),
        DType::F32 => Tensor::from_vec(numbers.iter().map(|&number| number as f32).collect(), shape, pictures.device()),
        dtype => bail!(DType, "pictures cannot be computed in {dtype}"),
    }
}

/// `change` of the pictures as `[count, channels, height, width]`, with their own dimensions in front again.
pub(super) fn as_batch(pictures: &Tensor, change: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let [channels, height, width] = picture_dims(pictures)?;
    let batch = &pictures.dims()[..pictures.rank() - 3];
    let changed = change(pictures.reshape([batch.iter().product(), channels, height, width])?)?;
    changed.reshape([batch, &changed.dims()[1..]].concat())
}

/// An op that draws from `rng`, and leaves it where it was if it fails.
#[track_caller]
pub(super) fn random_op<T>(
    name: &'static str,
    pictures: &Tensor,
    rng: &mut Rng,
    body: impl FnOnce(&mut Rng) -> Result<T>,
) -> Result<T> {
    let before = rng.clone();
    op(name, pictures, || body(rng)).inspect_err(|_| *rng = before)
}

/// `change` of each picture in turn, as a batch of one.
pub(super) fn each_picture(pictures: &Tensor, mut change: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    as_batch(pictures, |batch| match batch.dims()[0] {
        0 | 1 => change(&batch),
        _ => Tensor::cat(&batch.split(1, 0)?.iter().map(change).collect::<Result<Vec<_>>>()?, 0),
    })
}

/// A number spread evenly over `range`, short of its end.
pub(super) fn draw(range: &RangeInclusive<f64>, rng: &mut Rng) -> f64 {
    let fraction = (rng.next_u64() >> 11) as f64 / (1u64 << 53) as f64;
    range.start() + fraction * (range.end() - range.start())
}

/// One of `0..=most`.
pub(super) fn draw_whole(most: usize, rng: &mut Rng) -> usize {
    ((u128::from(rng.next_u64()) * (most as u128 + 1)) >> 64) as usize
}

pub(super) fn check_positive_range(name: &str, range: &RangeInclusive<f64>) -> Result<()> {
    let is_valid = *range.start() > 0.0 && !range.is_empty() && range.end().is_finite();
    ensure!(is_valid, InvalidArgument, "the {name} {range:?} is no range of positive numbers");
    Ok(())
}
