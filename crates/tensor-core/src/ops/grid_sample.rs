//! Sampling pictures at any positions, and the positions of an affine map.

use smallvec::smallvec;

use super::blend::blend;
use crate::args::resolve_shape;
use crate::autocast::{promoted, without_autocast};
use crate::autograd::record_fused;
use crate::backend::{CUBIC_SLOPE, Sampling};
use crate::call::op;
use crate::error::{Result, ensure};
use crate::formula::Expr;
use crate::pointwise::{Signature, pointwise};
use crate::value::Fresh;
use crate::{DType, Ints, Tensor};

/// How [`Tensor::grid_sample`] finds a value between pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridMode {
    /// From the four pixels around it.
    #[default]
    Bilinear,
    /// The nearest pixel's.
    Nearest,
    /// From the sixteen around it, by cubic convolution with `a = -0.75`.
    Bicubic,
}

/// What lies outside the picture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest pixel of its border.
    Border,
    /// Its mirror images.
    Reflection,
}

/// The choices of [`Tensor::grid_sample`]. The defaults are PyTorch's.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GridOptions {
    mode: GridMode,
    padding: GridPadding,
    align_corners: bool,
}

impl GridOptions {
    /// Bilinear, with zeros outside, and corners that are not aligned.
    pub fn new() -> GridOptions {
        GridOptions::default()
    }

    /// How to interpolate.
    pub fn with_mode(self, mode: GridMode) -> GridOptions {
        GridOptions { mode, ..self }
    }

    /// What lies outside.
    pub fn with_padding(self, padding: GridPadding) -> GridOptions {
        GridOptions { padding, ..self }
    }

    /// Whether -1 and 1 are the centres of the outermost pixels, rather than their outer edges.
    pub fn with_align_corners(self, align_corners: bool) -> GridOptions {
        GridOptions { align_corners, ..self }
    }

    /// A position in pixels, brought inside as the padding says. On the border it has no slope.
    fn padded<'f>(&self, x: Expr<'f>, size: f64) -> Expr<'f> {
        let (start, span) = if self.align_corners { (0.0, size - 1.0) } else { (-0.5, size) };
        let x = match self.padding {
            GridPadding::Zeros => return x,
            GridPadding::Reflection if span > 0.0 => {
                let distance = x.lt(start).select(start - x, x - start).fmod(2.0 * span);
                distance.lt(span).select(distance, 2.0 * span - distance) + start
            }
            _ => x,
        };
        x.le(0.0).select(0.0, x.ge(size - 1.0).select(size - 1.0, x))
    }

    /// Coordinates along a dimension of this size, in pixels.
    fn positions(&self, coordinates: &Tensor, size: usize) -> Result<Tensor> {
        let size = size as f64;
        pointwise([coordinates], coordinates.dtype(), |[x]| {
            let x = if self.align_corners { (x + 1.0) * ((size - 1.0) / 2.0) } else { (x + 1.0) * (size / 2.0) - 0.5 };
            if self.mode == GridMode::Bicubic { x } else { self.padded(x, size) }
        })?
        .evaluated()
    }

    /// The first tap's distance from the pixel before a position, and the number of taps along a dimension.
    fn reach(&self) -> (i64, usize) {
        match self.mode {
            GridMode::Nearest => (0, 1),
            GridMode::Bilinear => (0, 2),
            GridMode::Bicubic => (-1, 4),
        }
    }

    /// For positions along a dimension, the pixel and the weight of each tap, both `[taps, positions]`. A pixel outside
    /// is -1.
    fn taps(&self, positions: &Tensor, size: usize) -> Result<[Tensor; 2]> {
        let ((first, count), positions) = (self.reach(), positions.reshaped(&[positions.numel()])?);
        let (dtype, size, is_cubic) = (positions.dtype(), size as f64, self.mode == GridMode::Bicubic);
        let offsets = Tensor::arange(first, first + count as i64, 1, dtype, positions.device())?.unsqueeze(1)?;
        let pixels = pointwise([&positions.detach(), &offsets], Signature::new(dtype, DType::I64), |[x, offset]| {
            let pixel = if self.mode == GridMode::Nearest { x.round() } else { x.floor() } + offset;
            let pixel = if is_cubic { self.padded(pixel, size) } else { pixel };
            pixel.ge(0.0).and(pixel.lt(size)).select(pixel, -1.0)
        })?;
        let weights = pointwise([&positions, &offsets], dtype, |[x, offset]| {
            let distance = offset.gt(0.0).select(offset - (x - x.floor()), x - x.floor() - offset);
            let near = (distance * (CUBIC_SLOPE + 2.0) - (CUBIC_SLOPE + 3.0)) * distance.square() + 1.0;
            match self.mode {
                GridMode::Nearest => x.constant(1.0),
                GridMode::Bilinear => 1.0 - distance,
                GridMode::Bicubic => (offset - 0.5)
                    .abs()
                    .lt(1.0)
                    .select(near, (distance - 1.0) * (distance - 2.0).square() * CUBIC_SLOPE),
            }
        })?;
        Ok([pixels, weights])
    }

    /// Samples `[n, channels, height, width]` at positions `[n, count]`, for a result `[n, channels, count]`.
    fn composed(&self, [pictures, xs, ys]: [&Tensor; 3]) -> Result<Tensor> {
        let ((_, _, height, width), (n, count)) = (pictures.dims4()?, xs.dims2()?);
        let ([xs, x_weights], [ys, y_weights]) = (self.taps(xs, width)?, self.taps(ys, height)?);
        let by_position = |taps: Tensor| taps.permute([2, 0, 1])?.reshaped(&[n, count, xs.dims()[0].pow(2)]);
        let pixels = pointwise([&ys.unsqueeze(1)?, &xs], DType::I64, |[y, x]| {
            x.min(y).lt(0.0).select(-1.0, y * x.constant(width) + x)
        })?;
        let weights = y_weights.unsqueeze(1)?.mul(&x_weights)?;
        // With the channels last, a tap reads one row.
        blend(&pictures.flatten(2, 3)?.mt()?, &by_position(pixels)?, &by_position(weights)?)?.mt()
    }

    /// The same, if the backend has a kernel for it.
    fn by_kernel(&self, operands @ [pictures, xs, ys]: [&Tensor; 3]) -> Result<Option<Tensor>> {
        let ((n, channels, ..), device, taps) = (pictures.dims4()?, pictures.device(), self.reach().1);
        // The kernel knows no padding but zeros, and a cubic filter pads each tap by itself.
        let pads_taps = self.mode == GridMode::Bicubic && self.padding != GridPadding::Zeros;
        if pads_taps || pictures.numel() == 0 || xs.numel() == 0 {
            return Ok(None);
        }
        let packed = [pictures.detach().contiguous()?.dequantize()?, xs.detach(), ys.detach()];
        let mut output = Fresh::new(&[n, channels, xs.dims()[1]], pictures.dtype(), device)?;
        if !device.try_launch("sample", |backend| backend.sample(sampling(&packed, taps)?, output.view_mut()))? {
            return Ok(None);
        }
        let options = self.clone();
        Ok(Some(record_fused(
            output.finish(),
            operands.map(Some),
            move |step, _| {
                let (grad, [pictures, xs, ys]) = (step.grad.contiguous()?, &packed);
                let mut of_pictures = step.needs(0).then(|| Fresh::like(pictures)).transpose()?;
                let mut of_positions = if step.needs(1) { Some([Fresh::like(xs)?, Fresh::like(ys)?]) } else { None };
                let is_done = grad.device().try_launch("sample_backward", |backend| {
                    let of_positions = of_positions.as_mut().map(|both| both.each_mut().map(Fresh::view_mut));
                    let of_pictures = of_pictures.as_mut().map(Fresh::view_mut);
                    backend.sample_backward(sampling(&packed, taps)?, grad.input()?, of_pictures, of_positions)
                })?;
                let [of_xs, of_ys] = of_positions.map_or([None, None], |both| both.map(|fresh| Some(fresh.finish())));
                Ok(is_done.then(|| smallvec![of_pictures.map(Fresh::finish), of_xs, of_ys]))
            },
            move |operands| options.composed(operands.each_ref().map(|given| given.as_ref().expect("all were given"))),
        )))
    }
}

fn sampling([pictures, xs, ys]: &[Tensor; 3], taps: usize) -> Result<Sampling<'_>> {
    Ok(Sampling { pictures: pictures.input()?, positions: [xs.input()?, ys.input()?], taps })
}

impl Tensor {
    /// Samples pictures `[n, c, h, w]` at the positions `[n, rows, columns, 2]`, and gives `[n, c, rows, columns]`. A
    /// position is `x` along the width and then `y`, each from -1 to 1.
    #[doc = example!(
        "let (picture, centre) = (Tensor::new([[[[0.0, 4.0]]]], &cpu)?, Tensor::new([[[[0.0, 0.0]]]], &cpu)?);",
        "assert_eq!(picture.grid_sample(&centre, GridOptions::new())?.item::<f64>()?, 2.0);",
    )]
    #[track_caller]
    pub fn grid_sample(&self, grid: &Tensor, options: GridOptions) -> Result<Tensor> {
        op("grid_sample", (self, grid), || {
            let [input, grid] = promoted([self, grid])?;
            input.check_float().and(input.check_same_kind(&grid))?;
            let ((count, _, height, width), (grids, rows, columns, pair)) = (input.dims4()?, grid.dims4()?);
            ensure!(grids == count && pair == 2, Shape, "the grid must have the shape [{count}, rows, columns, 2]");
            ensure!(height > 0 && width > 0, Shape, "the pictures are empty");
            let (pictures, grid) = (input.widened()?, grid.widened()?.flatten(1, 2)?);
            let (xs, ys) =
                (options.positions(&grid.select(2, 0)?, width)?, options.positions(&grid.select(2, 1)?, height)?);
            let operands = [&pictures, &xs, &ys];
            let samples = options.by_kernel(operands)?.map_or_else(|| options.composed(operands), Ok)?;
            samples.unflatten(2, [rows, columns])?.cast(input.dtype())
        })
    }

    /// The grid that applies these affine maps to pictures of `size`: from `[n, 2, 3]` and `[n, c, h, w]` to
    /// `[n, h, w, 2]`, or likewise in three dimensions.
    #[doc = example!(
        "let identity = Tensor::eye(2, 3, DType::F64, &cpu)?.unsqueeze(0)?;",
        "assert_eq!(identity.affine_grid([1, 1, 1, 2], false)?.to_vec::<f64>()?, [-0.5, 0.0, 0.5, 0.0]);",
    )]
    #[track_caller]
    pub fn affine_grid(&self, size: impl Ints, align_corners: bool) -> Result<Tensor> {
        op("affine_grid", self, || {
            let size = resolve_shape(&size)?;
            ensure!(
                (4..=5).contains(&size.len()) && size.numel() > 0,
                Shape,
                "expected 4 or 5 positive sizes, not {size}"
            );
            let (spatial, rank, dtype) = (&size[2..], size.len() - 2, self.dtype().widened());
            ensure!(
                self.dims() == [size[0], rank, rank + 1],
                Shape,
                "the maps must have the shape [{}, {rank}, {}]",
                size[0],
                rank + 1
            );
            self.check_float()?;
            let axis = |&size: &usize| {
                let end = if align_corners && size > 1 { 1.0 } else { 1.0 - 1.0 / size as f64 };
                Tensor::linspace(-end, end, size, dtype, self.device())
            };
            let mut coordinates = Tensor::meshgrid(&spatial.iter().map(axis).collect::<Result<Vec<_>>>()?)?;
            coordinates.reverse();
            let points = Tensor::stack(&coordinates, -1)?.flatten(0, -2)?.pad([0, 1], 1)?;
            without_autocast(|| points.matmul(&self.widened()?.mt()?))?.unflatten(1, spatial)?.cast(self.dtype())
        })
    }
}
