//! Pooling: the options, the checks, and the backends' kernels.

mod separable;

use separable::Windows;
use smallvec::smallvec;

use super::window::{
    PerAxis, channels_last, checked_size, extent, from_volumes, has_channels_last, resized, to_volumes,
};
use crate::autograd::{Retention, Step, is_recording, record, record_fused};
use crate::backend::{Layout, Window};
use crate::call::op;
use crate::error::{Result, ensure};
use crate::value::Fresh;
use crate::{DType, Ints, Keep, Tensor, s};

/// How a pooling window slides. A list has one value for each spatial dimension, or one for all. A kernel size
/// converts to it.
#[doc = example!(
    "let x = Tensor::new([[1.0f32, 9.0, 2.0, 3.0, 4.0]], &cpu)?;",
    "let options = PoolOptions::new(3).with_stride(2).with_padding(1);",
    "assert_eq!(x.max_pool1d(options)?.to_vec::<f32>()?, [9.0, 9.0, 4.0]);",
)]
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct PoolOptions {
    kernel: PerAxis,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
    count_include_pad: bool,
}

impl<T: Ints> From<T> for PoolOptions {
    fn from(kernel: T) -> PoolOptions {
        PoolOptions::new(kernel)
    }
}

impl PoolOptions {
    /// Windows of this size, side by side, without padding.
    pub fn new(kernel: impl Ints) -> PoolOptions {
        let (kernel, padding, dilation) = (PerAxis::new(kernel), PerAxis::new(0), PerAxis::new(1));
        PoolOptions { kernel, stride: kernel, padding, dilation, ceil_mode: false, count_include_pad: true }
    }

    /// The distance from one window to the next.
    pub fn with_stride(self, stride: impl Ints) -> PoolOptions {
        PoolOptions { stride: PerAxis::new(stride), ..self }
    }

    /// A border on both sides, of at most half the kernel size. It never wins a maximum, and is 0 in an average.
    pub fn with_padding(self, padding: impl Ints) -> PoolOptions {
        PoolOptions { padding: PerAxis::new(padding), ..self }
    }

    /// The distance from one tap of a window to the next. It is only for max pooling.
    pub fn with_dilation(self, dilation: impl Ints) -> PoolOptions {
        PoolOptions { dilation: PerAxis::new(dilation), ..self }
    }

    /// Whether a last window that passes the end is kept. By default it is not.
    pub fn with_ceil_mode(self, ceil_mode: bool) -> PoolOptions {
        PoolOptions { ceil_mode, ..self }
    }

    /// Whether the padding counts in the divisor of an average. By default it does.
    pub fn with_count_include_pad(self, count_include_pad: bool) -> PoolOptions {
        PoolOptions { count_include_pad, ..self }
    }

    fn window(&self, rank: usize) -> Result<Window> {
        let (size, padding) = (self.kernel.resolve(rank, "kernel size", 1)?, self.padding.resolve(rank, "padding", 0)?);
        ensure!(
            (0..3).all(|axis| padding[axis] <= size[axis] / 2),
            InvalidArgument,
            "the padding {:?} is more than half the kernel size {:?}",
            self.padding,
            self.kernel
        );
        let (stride, dilation) = (self.stride.resolve(rank, "stride", 1)?, self.dilation.resolve(rank, "dilation", 1)?);
        Ok(Window { size, stride, dilation, padding: padding.map(|side| [side; 2]) })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Statistic {
    Max,
    Mean,
}

fn checked_volumes(input: &Tensor, rank: usize, statistic: Statistic) -> Result<Tensor> {
    let volumes = to_volumes(input, rank)?;
    ensure!(!volumes.dims()[1..].contains(&0), Shape, "only the batch dimension may be empty");
    if statistic == Statistic::Mean {
        input.check_float()?;
    }
    Ok(volumes)
}

fn pool(input: &Tensor, options: PoolOptions, rank: usize, statistic: Statistic) -> Result<Tensor> {
    let (volumes, window) = (checked_volumes(input, rank, statistic)?, options.window(rank)?);
    let sizes = window.output_extent(extent(&volumes), options.ceil_mode)?;
    let output = match statistic {
        Statistic::Max => max_pool(&volumes, window, sizes)?,
        Statistic::Mean => avg_pool(&volumes, window, sizes, options.count_include_pad)?,
    };
    from_volumes(&output, input, rank)
}

pub(super) fn adaptive_pool(input: &Tensor, size: PerAxis, rank: usize, statistic: Statistic) -> Result<Tensor> {
    let (volumes, sizes) = (checked_volumes(input, rank, statistic)?, size.resolve(rank, "output size", 0)?);
    let sizes = std::array::from_fn(|axis| if axis < 3 - rank { 1 } else { sizes[axis] });
    let dims = resized(&volumes, volumes.dims()[1], sizes)?;
    if sizes.contains(&0) {
        return from_volumes(&volumes.slice(s![..., ..1, ..1, ..1])?.expanded(&dims)?, input, rank);
    }
    let from = extent(&volumes);
    let tile = std::array::from_fn(|axis| from[axis] / sizes[axis]);
    let is_tiled = (0..3).all(|axis| tile[axis] * sizes[axis] == from[axis] && i32::try_from(tile[axis]).is_ok());
    let window = Window { size: tile, stride: tile, dilation: [1; 3], padding: [[0; 2]; 3] };
    let output = match statistic {
        Statistic::Mean if sizes == [1; 3] => volumes.mean(Keep([2, 3, 4]))?,
        Statistic::Mean if is_tiled => avg_pool(&volumes, window, sizes, false)?,
        Statistic::Mean => Windows::Adaptive.mean(&volumes, sizes, false)?,
        Statistic::Max if is_tiled => max_pool(&volumes, window, sizes)?,
        Statistic::Max => Windows::Adaptive.max(&volumes, sizes)?,
    };
    from_volumes(&output, input, rank)
}

/// A contiguous `[n, c, d, h, w]` as the kernels take it.
fn planes(volumes: &Tensor) -> Result<Tensor> {
    volumes.detach().contiguous()?.flatten(0, 1)
}

/// A contiguous `[n, c, d, h, w]` as the kernels fill it.
fn plane_layout(dims: &[usize]) -> Layout {
    Layout::contiguous(&[dims[0] * dims[1], dims[2], dims[3], dims[4]])
}

/// Fewer channels do not fill a vector, and are better moved to the front.
const MIN_CHANNELS_LAST: usize = 16;

fn max_pool(input: &Tensor, window: Window, sizes: [usize; 3]) -> Result<Tensor> {
    let (dims, device) = (resized(input, input.dims()[1], sizes)?, input.device());
    if let Some(kernels) = device.backend().inference()
        && has_channels_last(input)
        && input.dtype() == DType::F32
        && input.dims()[1] >= MIN_CHANNELS_LAST
        && !is_recording([input])
    {
        let (source, mut output) = (input.dequantize()?, Fresh::new(&dims, DType::F32, device)?);
        output.layout = channels_last(dims);
        device.launch("max_pool", |_| kernels.max_pool_channels_last(&window, source.input()?, output.view_mut()))?;
        // Callers read the result as a slice, whatever the input's layout.
        return output.finish().contiguous();
    }
    match max_pool_by_kernel(input, window, dims, false)? {
        Some((output, _)) => Ok(output),
        None => Windows::Sliding(window).max(input, sizes),
    }
}

/// The maxima, and if they are wanted or a gradient needs them, their `i32` places as planes.
fn max_pool_by_kernel(
    input: &Tensor,
    window: Window,
    dims: [usize; 5],
    wants_winners: bool,
) -> Result<Option<(Tensor, Option<Tensor>)>> {
    let winners_fit = i32::try_from(extent(input).iter().product::<usize>()).is_ok();
    if !input.dtype().is_float() || input.numel() == 0 || !winners_fit {
        return Ok(None);
    }
    let (source, layout, device) = (planes(input)?, plane_layout(&dims), input.device());
    let mut output = Fresh::new(&dims, input.dtype(), device)?;
    let needs_winners = wants_winners || is_recording([input]);
    let mut winners = needs_winners.then(|| Fresh::new(layout.dims(), DType::I32, device)).transpose()?;
    if !device.try_launch("max_pool", |backend| {
        backend.max_pool(&window, source.input()?, output.view_mut_as(&layout), winners.as_mut().map(Fresh::view_mut))
    })? {
        return Ok(None);
    }
    let Some(winners) = winners.map(Fresh::finish) else { return Ok(Some((output.finish(), None))) };
    // The winners give derivatives of every order, so the input is not saved.
    let (shape, saved) = (input.shape().clone(), winners.clone());
    let rule = move |step: &Step<'_>| max_pool_backward(step, &window, &saved, &shape);
    Ok(Some((record(output.finish(), input, Retention::Free, rule), Some(winners))))
}

fn max_pool_backward(step: &Step<'_>, window: &Window, winners: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let (dtype, device, layout) = (step.grad.dtype(), step.grad.device(), plane_layout(dims));
    if !step.higher_order {
        let (grad, mut result) = (planes(step.grad)?, Fresh::new(dims, dtype, device)?);
        let done = device.try_launch("max_pool_backward", |backend| {
            backend.max_pool_backward(window, winners.input()?, grad.input()?, result.view_mut_as(&layout))
        })?;
        if done {
            return Ok(result.finish());
        }
    }
    let index = winners.cast(DType::I64)?.flatten(1, -1)?;
    let zeros = Tensor::zeros(layout.dims(), dtype.widened(), device)?.flatten(1, -1)?;
    zeros.scatter_add(1, &index, &step.grad.widened()?.reshaped(index.dims())?)?.reshaped(dims)
}

fn avg_pool(input: &Tensor, window: Window, sizes: [usize; 3], count_padding: bool) -> Result<Tensor> {
    ensure!(window.dilation == [1; 3], InvalidArgument, "dilation is only for max pooling");
    let dims = resized(input, input.dims()[1], sizes)?;
    let composed = move |input: &Tensor| Windows::Sliding(window).mean(input, sizes, count_padding);
    if input.numel() == 0 {
        return composed(input);
    }
    let (source, mut output) = (planes(input)?, Fresh::new(&dims, input.dtype(), input.device())?);
    let done = input.device().try_launch("avg_pool", |backend| {
        backend.avg_pool(&window, count_padding, source.input()?, output.view_mut_as(&plane_layout(&dims)))
    })?;
    if !done {
        return composed(input);
    }
    let shape = input.shape().clone();
    Ok(record_fused(
        output.finish(),
        [Some(input)],
        move |step, _| {
            let (grad, device) = (planes(step.grad)?, step.grad.device());
            let mut result = Fresh::new(&shape, grad.dtype(), device)?;
            let done = device.try_launch("avg_pool_backward", |backend| {
                backend.avg_pool_backward(
                    &window,
                    count_padding,
                    grad.input()?,
                    result.view_mut_as(&plane_layout(&shape)),
                )
            })?;
            Ok(done.then(|| smallvec![Some(result.finish())]))
        },
        move |[input]| composed(input.as_ref().expect("the input was given")),
    ))
}

macro_rules! pools {
    ($($rank:literal $layout:literal $input:literal -> $output:literal: $($kind:ident $name:ident $statistic:ident),+;)+) => {
        $($(pools!(@$kind $name $statistic $rank $layout $input $output);)+)+
    };
    (@what Max) => { "The maximum, where NaN beats any number and the first of equals gets the gradient," };
    (@what Mean) => { "The mean" };
    (@sliding $name:ident $statistic:ident $rank:literal $layout:literal $input:literal $output:literal) => {
        #[doc = concat!(pools!(@what $statistic), " of each window of `", $layout, "`.")]
        /// The batch dimension `n` may be left out.
        #[doc = example!(
            concat!("let x = Tensor::ones(", $input, ", DType::F32, &cpu)?;"),
            concat!("assert_eq!(x.", stringify!($name), "(2)?.dims(), ", $output, ");"),
        )]
        #[track_caller]
        pub fn $name(&self, options: impl Into<PoolOptions>) -> Result<Tensor> {
            op(stringify!($name), self, || pool(self, options.into(), $rank, Statistic::$statistic))
        }
    };
    (@adaptive $name:ident $statistic:ident $rank:literal $layout:literal $input:literal $output:literal) => {
        #[doc = concat!(pools!(@what $statistic), " of windows that spread evenly over `", $layout, "`.")]
        /// `size` is how many there are along each spatial dimension. The batch dimension `n` may be left out.
        #[doc = example!(
            concat!("let x = Tensor::ones(", $input, ", DType::F32, &cpu)?;"),
            concat!("assert_eq!(x.", stringify!($name), "(3)?.dims(), ", $output, ");"),
        )]
        #[track_caller]
        pub fn $name(&self, size: impl Ints) -> Result<Tensor> {
            op(stringify!($name), self, || adaptive_pool(self, PerAxis::new(size), $rank, Statistic::$statistic))
        }
    };
}

impl Tensor {
    /// [`max_pool2d`](Tensor::max_pool2d), and for each maximum its `i64` place `row * width + column` in its plane.
    #[doc = example!(
        "let (values, places) = Tensor::new([[[1.0, 2.0], [4.0, 3.0]]], &cpu)?.max_pool2d_with_indices(2)?;",
        "assert_eq!(values.max_unpool2d(&places, 2, None)?.to_vec::<f64>()?, [0.0, 0.0, 4.0, 0.0]);",
    )]
    #[track_caller]
    pub fn max_pool2d_with_indices(&self, options: impl Into<PoolOptions>) -> Result<(Tensor, Tensor)> {
        op("max_pool2d_with_indices", self, || {
            let (options, volumes) = (options.into(), checked_volumes(self, 2, Statistic::Max)?);
            let window = options.window(2)?;
            let sizes = window.output_extent(extent(&volumes), options.ceil_mode)?;
            let dims = resized(&volumes, volumes.dims()[1], sizes)?;
            let (maxima, places) = match max_pool_by_kernel(&volumes, window, dims, true)? {
                Some((maxima, Some(winners))) => (maxima, winners.cast(DType::I64)?.reshaped(&dims)?),
                _ => {
                    let windows = Windows::Sliding(window);
                    (windows.max(&volumes, sizes)?, windows.places_of_maxima(&volumes.detach(), sizes)?)
                }
            };
            Ok((from_volumes(&maxima, self, 2)?, from_volumes(&places, self, 2)?))
        })
    }

    /// Puts pooled values back at their `indices`, among zeros. Without a `size`, it is the least that gives them.
    #[doc = example!(
        "let (values, places) = (Tensor::new([[[5]]], &cpu)?, Tensor::new([[[1]]], &cpu)?);",
        "assert_eq!(values.max_unpool2d(&places, 2, None)?.to_vec::<i32>()?, [0, 5, 0, 0]);",
    )]
    #[track_caller]
    pub fn max_unpool2d(
        &self,
        indices: &Tensor,
        options: impl Into<PoolOptions>,
        size: Option<[usize; 2]>,
    ) -> Result<Tensor> {
        op("max_unpool2d", (self, indices), || {
            let (window, from) = (options.into().window(2)?, extent(&to_volumes(self, 2)?));
            ensure!(indices.dims() == self.dims(), Shape, "expected an index for each value");
            let least = |axis: usize| {
                checked_size((window.reach(axis, from[axis]) - 2 * window.padding[axis][0] as i128).max(0))
            };
            let size = size.map_or_else(|| Ok::<_, crate::Error>([least(1)?, least(2)?]), Ok)?;
            let zeros = Tensor::zeros([&self.dims()[..self.rank() - 2], &size].concat(), self.dtype(), self.device())?;
            zeros.flatten(-2, -1)?.scatter(-1, &indices.flatten(-2, -1)?, self.flatten(-2, -1)?)?.reshaped(zeros.dims())
        })
    }

    pools! {
        1 "[n, c, w]" "[1, 2, 7]" -> "[1, 2, 3]":
            sliding max_pool1d Max, sliding avg_pool1d Mean,
            adaptive adaptive_max_pool1d Max, adaptive adaptive_avg_pool1d Mean;
        2 "[n, c, h, w]" "[1, 2, 6, 7]" -> "[1, 2, 3, 3]":
            sliding max_pool2d Max, sliding avg_pool2d Mean,
            adaptive adaptive_max_pool2d Max, adaptive adaptive_avg_pool2d Mean;
        3 "[n, c, d, h, w]" "[1, 2, 6, 6, 7]" -> "[1, 2, 3, 3, 3]":
            sliding max_pool3d Max, sliding avg_pool3d Mean,
            adaptive adaptive_max_pool3d Max, adaptive adaptive_avg_pool3d Mean;
    }
}
