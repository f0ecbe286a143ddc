//! Resampling to another size, one spatial dimension at a time.

use super::blend::blend;
use super::create::host_vec;
use super::pool::{Statistic, adaptive_pool};
use super::stft::float_table;
use super::window::{PerAxis, extent, from_volumes, resized, table, to_volumes};
use crate::autograd::{Retention, record};
use crate::backend::CUBIC_SLOPE;
use crate::call::op;
use crate::error::{Result, ensure};
use crate::{DType, Ints, Tensor};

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
    /// The nearest modes take any dtype, and the others floats or `u8`, which is rounded after each dimension as in
    /// Pillow.
    #[doc = example!(
        "let x = Tensor::new([[[0.0f32, 4.0]]], &cpu)?;",
        "let y = x.interpolate(4, InterpolateMode::Linear { align_corners: false })?;",
        "assert_eq!(y.to_vec::<f32>()?, [0.0, 1.0, 3.0, 4.0]);",
    )]
    #[doc(alias("upsample", "resample"))]
    #[track_caller]
    pub fn interpolate(&self, size: impl Ints, mode: InterpolateMode) -> Result<Tensor> {
        op("interpolate", self, || resample(self, PerAxis::new(size), None, mode))
    }

    /// The same to `floor(size * factor)`, with one factor for each spatial dimension or one for all. Unless corners
    /// are aligned, positions scale by the factor itself, as with PyTorch's `scale_factor`.
    #[doc = example!(
        "assert_eq!(Tensor::ones([1, 1, 5, 4], DType::F32, &cpu)?.interpolate_by(&[1.5], InterpolateMode::Nearest)?.dims(), [1, 1, 7, 6]);",
    )]
    #[track_caller]
    #[doc(alias = "scale_factor")]
    pub fn interpolate_by(&self, factors: &[f64], mode: InterpolateMode) -> Result<Tensor> {
        op("interpolate_by", self, || {
            let (spatial, count) = (self.dims().get(2..).unwrap_or_default(), factors.len());
            ensure!(
                count == 1 || count == spatial.len(),
                InvalidArgument,
                "there are {count} factors for {} dimensions",
                spatial.len()
            );
            ensure!(
                factors.iter().all(|factor| factor.is_finite() && *factor > 0.0),
                InvalidArgument,
                "the factors {factors:?} must be positive"
            );
            let factors: Vec<f64> = factors.iter().copied().cycle().take(spatial.len()).collect();
            let sizes: Vec<_> =
                spatial.iter().zip(&factors).map(|(&size, factor)| (size as f64 * factor) as usize).collect();
            resample(self, PerAxis::new(sizes), Some(&factors), mode)
        })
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
            resample(self, PerAxis::new(size), None, InterpolateMode::Nearest)
        })
    }
}

fn resample(input: &Tensor, size: PerAxis, factors: Option<&[f64]>, mode: InterpolateMode) -> Result<Tensor> {
    ensure!((3..=5).contains(&input.rank()), Shape, "expected a batch, channels, and 1 to 3 spatial dimensions");
    ensure!(!input.dims()[1..].contains(&0), Shape, "only the batch dimension may be empty");
    let rank = input.rank() - 2;
    let (volumes, sizes) = (to_volumes(input, rank)?, size.resolve(rank, "output size", 1)?);
    let dims = resized(&volumes, volumes.dims()[1], sizes)?;
    if mode == InterpolateMode::Area {
        let means = adaptive_pool(&as_floats(input)?, size, rank, Statistic::Mean)?;
        return as_given(&means, input.dtype());
    }
    if input.numel() == 0 {
        return from_volumes(&volumes.reshaped(&dims)?, input, rank);
    }
    // The innermost is first, as it is the dearest to gather along, and an input that grows is still small then.
    let change = |dim: usize| {
        let (old, new) = (volumes.dims()[dim], dims[dim]);
        let factor = factors.map(|factors| factors[dim + rank - 5]).filter(|factor| old as f64 * factor != new as f64);
        Change { dim, old, new, step: factor.map(f64::recip) }
    };
    let mut changes: Vec<_> = (5 - rank..5).rev().map(change).collect();
    changes.retain(|change| {
        change.old != change.new || (change.step.is_some() && matches!(mode, InterpolateMode::Cubic { .. }))
    });
    // One that shrinks goes the other way. Bytes keep Pillow's order, since they are rounded in between.
    if input.dtype() != DType::U8 && volumes.numel() > dims.iter().product() {
        changes.reverse();
    }
    let each = |filter: &dyn Fn(&Tensor, Change) -> Result<Tensor>| {
        let round = |result: Tensor| {
            if input.dtype() == DType::U8 { as_floats(&as_given(&result, DType::U8)?) } else { Ok(result) }
        };
        changes
            .iter()
            .try_fold(as_floats(&volumes)?.widened()?, |result, &change| round(filter(&result, change)?))?
            .cast(input.dtype())
    };
    let output = match mode {
        InterpolateMode::Linear { align_corners } => {
            each(&|x, change| filtered(x, change, Filter::Linear, align_corners))?
        }
        InterpolateMode::Cubic { align_corners } => {
            each(&|x, change| filtered(x, change, Filter::Cubic, align_corners))?
        }
        InterpolateMode::LinearAntialias => each(&|x, change| antialiased(x, change, Filter::Linear))?,
        InterpolateMode::CubicAntialias => each(&|x, change| antialiased(x, change, Filter::Cubic))?,
        _ => nearest(&volumes, dims, &changes, mode == InterpolateMode::NearestExact)?,
    };
    from_volumes(&output, input, rank)
}

/// A dimension that is resampled.
#[derive(Clone, Copy)]
struct Change {
    dim: usize,
    old: usize,
    new: usize,
    /// The distance between outputs, in inputs, unless it is `old / new`.
    step: Option<f64>,
}

fn as_floats(input: &Tensor) -> Result<Tensor> {
    if input.dtype() == DType::U8 { input.cast(DType::F32) } else { input.check_float().map(|()| input.clone()) }
}

fn as_given(result: &Tensor, dtype: DType) -> Result<Tensor> {
    if dtype == DType::U8 { result.add(0.5)?.clamp(0..=255)?.cast(dtype) } else { Ok(result.clone()) }
}

fn nearest(input: &Tensor, dims: [usize; 5], changes: &[Change], centred: bool) -> Result<Tensor> {
    if changes.iter().all(|change| change.step.is_none() && change.new.is_multiple_of(change.old)) {
        return repeated(input, dims);
    }
    // The gradient of a half is summed over all dimensions before it is rounded.
    let mut result = if input.is_tracked() { input.widened()? } else { input.clone() };
    for &Change { dim, old, new, step } in changes {
        let source = |i: usize| match step {
            // In `f32`, as PyTorch has it.
            Some(step) => (((i as f32 + if centred { 0.5 } else { 0.0 }) * step as f32) as i64).min(old as i64 - 1),
            None => ((2 * i as u128 + u128::from(centred)) * old as u128 / (2 * new as u128)) as i64,
        };
        result = result.index_select(dim, &table(input, new, source)?)?;
    }
    result.cast(input.dtype())
}

/// Enlarges by whole factors. Each row is widened once and then copied.
fn repeated(input: &Tensor, dims @ [n, c, ..]: [usize; 5]) -> Result<Tensor> {
    /// Pooling sums in order, so a larger window would lose accuracy.
    const LARGEST_POOLED: usize = 16;
    let [d, h, w] = extent(input);
    let factors = [dims[2] / d, dims[3] / h, dims[4] / w];
    let wide = input.packed_as(&[n * c * d * h, w, 1])?.expanded(&[n * c * d * h, w, factors[2]])?;
    let rows = wide.reshaped(&[n * c * d, 1, h, 1, dims[4]])?;
    let output = rows.expanded(&[n * c * d, factors[0], h, factors[1], dims[4]])?.reshaped(&dims)?;
    Ok(record(output, input, Retention::Keep, move |step| {
        // Pooling is the faster, and for such a window its mean is the sum to the bit.
        let (count, grad) = (factors.iter().product::<usize>(), step.grad.widened()?);
        if count.is_power_of_two() && count <= LARGEST_POOLED && !grad.dtype().is_complex() {
            return grad.avg_pool3d(factors)?.mul(count);
        }
        grad.reshaped(&[n, c, d, factors[0], h, factors[1], w, factors[2]])?.sum([3, 5, 7])
    }))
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

/// With antialiasing PyTorch follows Pillow.
const ANTIALIASED_CUBIC_SLOPE: f64 = -0.5;

fn filtered(
    input: &Tensor,
    Change { dim, old, new, step }: Change,
    filter: Filter,
    align_corners: bool,
) -> Result<Tensor> {
    let position = |i: usize| {
        if align_corners {
            return i as f64 * (old - 1) as f64 / (new - 1).max(1) as f64;
        }
        let centre = i as f64 + 0.5;
        let position = step.map_or(centre * old as f64 / new as f64, |step| centre * step) - 0.5;
        if filter == Filter::Linear { position.max(0.0) } else { position }
    };
    let (offsets, taps) = (filter.offsets(), filter.offsets().len());
    let source = |entry: usize| position(entry / taps).floor() as i64 + offsets[entry % taps];
    let weight = |entry: usize| filter.weight((position(entry / taps) - source(entry) as f64).abs(), CUBIC_SLOPE);
    blend_along(input, dim, [new, taps], |entry| source(entry).clamp(0, old as i64 - 1), weight)
}

fn antialiased(input: &Tensor, Change { dim, old, new, step }: Change, filter: Filter) -> Result<Tensor> {
    let scale = step.unwrap_or(old as f64 / new as f64);
    let stretch = scale.max(1.0);
    let (centre, reach) = (|i: usize| (i as f64 + 0.5) * scale, filter.radius() * stretch);
    let sources = |i: usize| (centre(i) - reach + 0.5) as usize..((centre(i) + reach + 0.5) as usize).min(old);
    let weight = |i: usize, source: usize| {
        filter.weight((source as f64 + 0.5 - centre(i)).abs() / stretch, ANTIALIASED_CUBIC_SLOPE)
    };
    let mut totals: Vec<f64> = host_vec(new)?;
    totals.extend((0..new).map(|i| sources(i).map(|source| weight(i, source)).sum::<f64>()));

    let taps = (0..new).map(|i| sources(i).len()).max().unwrap_or(0).max(1);
    let tap = |entry: usize| {
        let (i, source) = (entry / taps, sources(entry / taps).start + entry % taps);
        Some((source, weight(i, source) / totals[i]))
            .filter(|&(_, weight)| sources(i).contains(&source) && weight != 0.0)
    };
    let source = |entry: usize| tap(entry).map_or(-1, |(source, _)| source as i64);
    blend_along(input, dim, [new, taps], source, |entry| tap(entry).map_or(0.0, |(_, weight)| weight))
}

/// `source` and `weight` describe the taps of each new index in turn.
fn blend_along(
    input: &Tensor,
    dim: usize,
    [new, taps]: [usize; 2],
    source: impl Fn(usize) -> i64,
    weight: impl Fn(usize) -> f64,
) -> Result<Tensor> {
    let weights = float_table(&[1, new, taps], input.dtype(), input.device(), weight)?;
    let rows = table(input, weights.numel(), source)?.reshaped(weights.dims())?;
    let (before, after) = (&input.dims()[..dim], &input.dims()[dim + 1..]);
    let planes = input.reshaped(&[before.iter().product(), input.dims()[dim], after.iter().product()])?;
    blend(&planes, &rows, &weights)?.reshaped(&[before, &[new], after].concat())
}
