//! Resampling to another size, one spatial dimension at a time.

use super::create::host_vec;
use super::pool::{Statistic, adaptive_pool};
use super::window::{PerAxis, extent, factors_along, from_volumes, resized, table, to_volumes};
use crate::call::op;
use crate::error::{Result, ensure};
use crate::{Ints, Tensor};

/// How [`Tensor::interpolate`] finds output `i` when a dimension goes from size `old` to `new`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InterpolateMode {
    /// Input `floor(i * old / new)`.
    Nearest,
    /// Input `floor((i + 0.5) * old / new)`, whose centre is the nearest.
    NearestExact,
    /// From the two inputs around it: PyTorch's `linear`, `bilinear` and `trilinear`.
    #[doc(alias("bilinear", "trilinear"))]
    Linear {
        /// Whether the centres of the outermost elements line up, rather than their outer edges.
        align_corners: bool,
    },
    /// From the four inputs around it, by cubic convolution with `a = -0.75`. It may overshoot.
    #[doc(alias = "bicubic")]
    Cubic {
        /// Whether the centres of the outermost elements line up, rather than their outer edges.
        align_corners: bool,
    },
    /// The mean of the inputs that it touches, as in adaptive average pooling.
    Area,
    /// Linear with PyTorch's `antialias`, as Pillow resizes: the filter widens by the factor that a dimension shrinks
    /// by, so every input counts.
    #[doc(alias = "antialias")]
    LinearAntialias,
    /// Likewise for cubic convolution, here with `a = -0.5`.
    CubicAntialias,
}

impl Tensor {
    /// Resamples `[n, c, ..]`, with one to three spatial dimensions, to `size`: one value for each, or one for all.
    /// The nearest modes take any dtype, and the others floats.
    #[doc = example!(
        "let x = Tensor::new([[[0.0f32, 4.0]]], &cpu)?;",
        "let y = x.interpolate(4, InterpolateMode::Linear { align_corners: false })?;",
        "assert_eq!(y.to_vec::<f32>()?, [0.0, 1.0, 3.0, 4.0]);",
    )]
    #[doc(alias("upsample", "resample"))]
    #[track_caller]
    pub fn interpolate(&self, size: impl Ints, mode: InterpolateMode) -> Result<Tensor> {
        op("interpolate", self, || resample(self, PerAxis::new(size), mode))
    }

    /// [`interpolate`](Tensor::interpolate) of `[n, c, h, w]` with [`InterpolateMode::Nearest`].
    #[doc = example!(
        "let x = Tensor::new([[[[1, 2]]]], &cpu)?;",
        "assert_eq!(x.upsample_nearest2d([2, 4])?.to_vec::<i32>()?, [1, 1, 2, 2, 1, 1, 2, 2]);",
    )]
    #[track_caller]
    pub fn upsample_nearest2d(&self, size: impl Ints) -> Result<Tensor> {
        op("upsample_nearest2d", self, || {
            ensure!(self.rank() == 4, Shape, "expected 4 dimensions");
            resample(self, PerAxis::new(size), InterpolateMode::Nearest)
        })
    }
}

fn resample(input: &Tensor, size: PerAxis, mode: InterpolateMode) -> Result<Tensor> {
    ensure!((3..=5).contains(&input.rank()), Shape, "expected a batch, channels, and 1 to 3 spatial dimensions");
    ensure!(!input.dims()[1..].contains(&0), Shape, "only the batch dimension may be empty");
    let rank = input.rank() - 2;
    let (volumes, sizes) = (to_volumes(input, rank)?, size.resolve(rank, "output size", 1)?);
    let dims = resized(&volumes, volumes.dims()[1], sizes)?;
    let output = match mode {
        InterpolateMode::Nearest => nearest(&volumes, dims, false)?,
        InterpolateMode::NearestExact => nearest(&volumes, dims, true)?,
        InterpolateMode::Linear { align_corners } => filtered(&volumes, dims, Filter::Linear, align_corners)?,
        InterpolateMode::Cubic { align_corners } => filtered(&volumes, dims, Filter::Cubic, align_corners)?,
        InterpolateMode::LinearAntialias => antialiased(&volumes, dims, Filter::Linear)?,
        InterpolateMode::CubicAntialias => antialiased(&volumes, dims, Filter::Cubic)?,
        InterpolateMode::Area => return adaptive_pool(input, size, rank, Statistic::Mean),
    };
    from_volumes(&output, input, rank)
}

/// Each dimension that changes, with its old and new size. The innermost is first, as it is the dearest to gather
/// along, and an input that grows is still small then.
fn changes(input: &Tensor, dims: [usize; 5]) -> impl Iterator<Item = (usize, usize, usize)> {
    (2..5).rev().map(move |dim| (dim, input.dims()[dim], dims[dim])).filter(|(_, old, new)| old != new)
}

fn nearest(input: &Tensor, dims: [usize; 5], centred: bool) -> Result<Tensor> {
    if input.numel() == 0 {
        return input.reshaped(&dims);
    }
    // Whole factors are one copy of a broadcast view, and their gradient is one sum.
    if changes(input, dims).all(|(_, old, new)| new.is_multiple_of(old)) {
        let ([n, c, ..], [d, h, w]) = (dims, extent(input));
        let repeated = [n, c, d, dims[2] / d, h, dims[3] / h, w, dims[4] / w];
        return input.reshaped(&[n, c, d, 1, h, 1, w, 1])?.expanded(&repeated)?.reshaped(&dims);
    }
    // The gradient of a half is summed over all dimensions before it is rounded.
    let mut result = if input.is_tracked() { input.widened()? } else { input.clone() };
    for (dim, old, new) in changes(input, dims) {
        let source = |i: usize| ((2 * i as u128 + u128::from(centred)) * old as u128 / (2 * new as u128)) as i64;
        result = result.index_select(dim, &table(input, new, source)?)?;
    }
    result.cast(input.dtype())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Filter {
    Linear,
    Cubic,
}

impl Filter {
    /// The inputs that count, relative to the last one at or before an output's position.
    fn offsets(self) -> &'static [i64] {
        match self {
            Filter::Linear => &[0, 1],
            Filter::Cubic => &[-1, 0, 1, 2],
        }
    }

    /// The distance from which the weight is 0.
    fn radius(self) -> f64 {
        self.offsets().len() as f64 / 2.0
    }

    /// `a` is the cubic's slope at a distance of 1.
    fn weight(self, distance: f64, a: f64) -> f64 {
        match self {
            _ if distance >= self.radius() => 0.0,
            Filter::Linear => 1.0 - distance,
            Filter::Cubic if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
            Filter::Cubic => a * (distance - 1.0) * (distance - 2.0).powi(2),
        }
    }
}

/// PyTorch follows OpenCV without antialiasing, and Pillow with it.
const CUBIC_SLOPE: f64 = -0.75;
const ANTIALIASED_CUBIC_SLOPE: f64 = -0.5;

fn filtered(input: &Tensor, dims: [usize; 5], filter: Filter, align_corners: bool) -> Result<Tensor> {
    input.check_float()?;
    if input.numel() == 0 {
        return input.reshaped(&dims);
    }
    let mut result = input.widened()?;
    for (dim, old, new) in changes(input, dims) {
        let position = |i: usize| {
            if align_corners {
                return i as f64 * (old - 1) as f64 / (new - 1).max(1) as f64;
            }
            let position = (i as f64 + 0.5) * old as f64 / new as f64 - 0.5;
            if filter == Filter::Linear { position.max(0.0) } else { position }
        };
        let term = |offset: i64| -> Result<Tensor> {
            let source = |i: usize| position(i).floor() as i64 + offset;
            let index = table(input, new, |i| source(i).clamp(0, old as i64 - 1))?;
            let weight = |i: usize| filter.weight((position(i) - source(i) as f64).abs(), CUBIC_SLOPE);
            let weights = factors_along(&result, dim, new, weight)?;
            result.index_select(dim, &index)?.mul(&weights)
        };
        let offsets = filter.offsets();
        result = offsets[1..].iter().try_fold(term(offsets[0])?, |sum, &offset| sum.add(term(offset)?))?;
    }
    result.cast(input.dtype())
}

fn antialiased(input: &Tensor, dims: [usize; 5], filter: Filter) -> Result<Tensor> {
    input.check_float()?;
    if input.numel() == 0 {
        return input.reshaped(&dims);
    }
    let mut result = input.widened()?;
    for (dim, old, new) in changes(input, dims) {
        let scale = old as f64 / new as f64;
        let stretch = scale.max(1.0);
        let (centre, reach) = (|i: usize| (i as f64 + 0.5) * scale, filter.radius() * stretch);
        let sources = |i: usize| (centre(i) - reach + 0.5) as usize..((centre(i) + reach + 0.5) as usize).min(old);
        let weight = |i: usize, source: usize| {
            filter.weight((source as f64 + 0.5 - centre(i)).abs() / stretch, ANTIALIASED_CUBIC_SLOPE)
        };
        let mut totals: Vec<f64> = host_vec(new)?;
        totals.extend((0..new).map(|i| sources(i).map(|source| weight(i, source)).sum::<f64>()));

        // A group of taps gathers about as many elements as the input has, however much it shrinks.
        let group = old.div_ceil(new);
        let term = |first_tap: usize| -> Result<Tensor> {
            let tap = |entry: usize| (entry % new, sources(entry % new).start + first_tap + entry / new);
            let index = table(input, group * new, |entry| tap(entry).1.min(old - 1) as i64)?;
            let weights = factors_along(&result, dim, group * new, |entry| match tap(entry) {
                (i, source) if sources(i).contains(&source) => weight(i, source) / totals[i],
                _ => 0.0,
            })?;
            // A tap that only fills the group must not spread an infinity or a NaN.
            let taps = weights.ne(0.0)?.where_cond(result.index_select(dim, &index)?, 0.0)?;
            taps.unflatten(dim, [group, new])?.mul(weights.unflatten(0, [group, new])?)?.sum(dim)
        };
        let taps = (0..new).map(|i| sources(i).len()).max().unwrap_or(0);
        result = (group..taps).step_by(group).try_fold(term(0)?, |sum, first_tap| sum.add(term(first_tap)?))?;
    }
    result.cast(input.dtype())
}
