//! Reading pictures between their pixels.

use tensor_core::{ConvOptions, DType, GridMode, GridOptions, GridPadding, Result, Tensor};

use super::axes::positions;
use super::reduce::as_floats;
use super::window::{Slide, windows};
use super::{Convolution, Kernel, kernel, widened};
use crate::error::ensure;
use crate::graph::Spec;
use crate::limits::saturated_size;

pub fn affine_grid(spec: &Spec) -> Result<Kernel> {
    let aligns = spec.flag("align_corners")?;
    kernel(move |args| args.tensor(0)?.affine_grid(args.sizes(1)?, aligns))
}

pub fn grid_sample(spec: &Spec) -> Result<Kernel> {
    use GridMode::{Bicubic, Bilinear, Nearest};
    use GridPadding::{Border, Reflection, Zeros};
    let modes =
        [("linear", Bilinear), ("bilinear", Bilinear), ("nearest", Nearest), ("cubic", Bicubic), ("bicubic", Bicubic)];
    let (mode, aligns) = (spec.choice("mode", &modes)?, spec.flag("align_corners")?);
    let padding = spec.choice("padding_mode", &[("zeros", Zeros), ("border", Border), ("reflection", Reflection)])?;
    let options = GridOptions::new().with_mode(mode).with_padding(padding).with_align_corners(aligns);
    kernel(move |args| {
        let x = args.tensor(0)?;
        let (wide, grid) = (as_floats(&x)?, args.tensor(1)?);
        let grid = grid.cast(wide.dtype())?;
        if x.rank() == 4 {
            return wide.grid_sample(&grid, options.clone())?.cast(x.dtype());
        }
        ensure!(mode != Bicubic, Unsupported, "cubic sampling is for pictures only");
        sample_by_corners(&wide, &grid, mode, padding, aligns)?.cast(x.dtype())
    })
}

/// For any number of axes: a gather for each corner around the positions.
fn sample_by_corners(x: &Tensor, grid: &Tensor, mode: GridMode, padding: GridPadding, aligns: bool) -> Result<Tensor> {
    let rank = x.rank().saturating_sub(2);
    let fits = (1..=3).contains(&rank) && grid.rank() == x.rank() && grid.dims()[rank + 1] == rank;
    ensure!(fits && grid.dims()[0] == x.dims()[0], Shape, "a grid {} does not fit {}", grid.shape(), x.shape());
    let points = grid.flatten(1, rank)?;
    let origin = points.select(2, 0)?.zeros_like()?;
    let mut corners = vec![(origin.cast(DType::I64)?, origin.ones_like()?)];
    for (axis, &size) in x.dims()[2..].iter().enumerate() {
        let (last, margin) = (size as f64 - 1.0, if aligns { 0.0 } else { 0.5 });
        let span = last + 2.0 * margin;
        let mut position = points.select(2, rank - 1 - axis)?.affine(span / 2.0, last / 2.0)?;
        if padding == GridPadding::Reflection && span > 0.0 {
            position = position.add(margin)?.remainder(2.0 * span)?.sub(span)?.abs()?.rsub(span - margin)?;
        }
        if padding != GridPadding::Zeros {
            position = position.clamp(0.0..=last)?;
        }
        let (below, mut next) = (position.floor()?, Vec::new());
        let taps = match mode {
            GridMode::Nearest => vec![(position.round()?, position.ones_like()?)],
            _ => vec![(below.clone(), below.add(1)?.sub(&position)?), (below.add(1)?, position.sub(&below)?)],
        };
        for (index, weight) in taps {
            let is_inside = index.ge(0)?.logical_and(index.le(last)?)?;
            let (index, weight) = (is_inside.where_cond(index, 0)?.cast(DType::I64)?, is_inside.where_cond(weight, 0)?);
            for (place, product) in &corners {
                next.push((place.mul(size)?.add(&index)?, product.mul(&weight)?));
            }
        }
        corners = next;
    }
    let (planes, mut sum) = (x.flatten(2, -1)?, origin.unsqueeze(1)?);
    for (place, weight) in corners {
        sum = sum.add(planes.take_along_dim(&place.unsqueeze(1)?, 2)?.mul(weight.unsqueeze(1)?)?)?;
    }
    sum.unflatten(2, &grid.dims()[1..=rank])
}

/// A convolution whose taps are moved by given offsets. They are sampled first, and then multiplied.
pub fn deform_conv(spec: &Spec) -> Result<Kernel> {
    let (convolution, sets) = (Convolution::new(spec)?, spec.count("offset_group")?.unwrap_or(1));
    let rank = convolution.window.kernel.len();
    ensure!(matches!(rank, 0 | 2), Unsupported, "a window of {rank} dimensions");
    kernel(move |args| {
        let (x, weight, offsets) = (widened(&args.tensor(0)?)?, widened(&args.tensor(1)?)?, widened(&args.tensor(2)?)?);
        let ((batch, channels, height, width), (filters, ..)) = (x.dims4()?, weight.dims4()?);
        let slides = convolution.window.over(x.dims(), &weight.dims()[2..])?;
        let (rows, columns) = (slides[0].places(height)?, slides[1].places(width)?);
        let taps = slides[0].kernel * slides[1].kernel;
        let offsets = offsets.reshape([batch, sets, slides[0].kernel, slides[1].kernel, 2, rows, columns])?;
        // From -1 to 1, as a grid has it.
        let coordinate = |axis: usize, size: usize, shape: [usize; 4]| {
            let Slide { pads, .. } = slides[axis];
            let line = positions(saturated_size(size as i64 + pads[0] + pads[1]), x.device())?
                .sub(pads[0])?
                .reshape([1, 1, -1])?;
            let regular = windows(&line, &[Slide { pads: [0; 2], ..slides[axis] }], 0)?.mt()?.reshape(shape)?;
            offsets.select(4, axis)?.add(regular.cast(x.dtype())?)?.affine(2.0 / size as f64, 1.0 / size as f64 - 1.0)
        };
        let across = coordinate(1, width, [1, slides[1].kernel, 1, columns])?;
        let grid = Tensor::stack(&[across, coordinate(0, height, [slides[0].kernel, 1, rows, 1])?], -1)?;
        let pictures = x.reshape([batch, sets, channels / sets, height, width])?.flatten(0, 1)?;
        let mut samples =
            pictures.grid_sample(&grid.flatten(4, 5)?.flatten(2, 3)?.flatten(0, 1)?, GridOptions::new())?;
        if let Some(mask) = args.optional(4)? {
            samples = samples.mul(widened(&mask)?.reshape([batch * sets, 1, taps, rows * columns])?)?;
        }
        let samples = samples.reshape([batch, channels * taps, rows, columns])?;
        let weight = weight.reshape([filters, weight.dims()[1] * taps, 1, 1])?;
        let bias = args.optional(3)?.as_ref().map(widened).transpose()?;
        samples.conv2d(&weight, bias.as_ref(), ConvOptions::new().with_groups(convolution.groups))?.cast(args.dtype(0)?)
    })
}
