//! Pooling. A window that PyTorch has too runs on its kernel, and any other as a reduction over a view.

use tensor_core::{DType, Keep, PoolOptions, Result, Tensor};

use super::axes::positions;
use super::pad::padded;
use super::window::{Slide, Window, each, windows};
use super::{Kernel, kernel, rounded_once, widened};
use crate::error::ensure;
use crate::graph::Spec;
use crate::limits::table_size;

struct Pooling {
    window: Window,
    rounds_up: bool,
}

impl Pooling {
    fn new(spec: &Spec) -> Result<Pooling> {
        spec.required("kernel_shape", Spec::ints)?;
        let window = Window::new(spec)?;
        // The kernels list a window's taps, and padding lets a window be larger than any input.
        table_size(&window.kernel)?;
        Ok(Pooling { window, rounds_up: spec.flag("ceil_mode")? })
    }

    fn slides(&self, x: &Tensor) -> Result<Vec<Slide>> {
        self.window.over(x.dims(), &self.window.kernel)
    }

    /// The options of the kernels, if they can express the window.
    fn options(&self, slides: &[Slide]) -> Option<PoolOptions> {
        let is_usual = |slide: &Slide| slide.is_symmetric() && slide.pads[0] as usize <= slide.kernel / 2;
        (slides.len() <= 3 && slides.iter().all(is_usual)).then(|| {
            let options = PoolOptions::new(&self.window.kernel).with_stride(each(slides, |slide| slide.stride));
            options.with_padding(each(slides, |slide| slide.pads[0])).with_ceil_mode(self.rounds_up)
        })
    }

    /// With the padding after each axis that a last, partial window takes. None starts in the padding.
    fn rounded(&self, x: &Tensor, slides: &[Slide]) -> Vec<Slide> {
        let mut slides = slides.to_vec();
        for (slide, &size) in slides.iter_mut().zip(&x.dims()[2..]).filter(|_| self.rounds_up) {
            let room = size as i64 + slide.pads[0] + slide.pads[1] - slide.span() as i64;
            let missing = (-room).rem_euclid(slide.stride as i64);
            if room + missing < size as i64 + slide.pads[0] {
                slide.pads[1] += missing;
            }
        }
        slides
    }
}

/// The windows with their taps as one last dimension.
fn flat_windows(x: &Tensor, slides: &[Slide], border: f64) -> Result<Tensor> {
    windows(x, slides, border)?.flatten(x.rank(), -1)
}

fn average(x: &Tensor, options: PoolOptions) -> Result<Tensor> {
    match x.rank() {
        3 => x.avg_pool1d(options),
        4 => x.avg_pool2d(options),
        _ => x.avg_pool3d(options),
    }
}

fn window_sums(x: &Tensor, slides: &[Slide]) -> Result<Tensor> {
    if slides.len() > 3 || slides.iter().any(|slide| slide.dilation > 1) {
        return windows(x, slides, 0)?.sum((x.rank()..x.rank() + slides.len()).collect::<Vec<_>>());
    }
    let options = PoolOptions::new(each(slides, |slide| slide.kernel)).with_stride(each(slides, |slide| slide.stride));
    let taps: f64 = slides.iter().map(|slide| slide.kernel as f64).product();
    average(&padded(x, &each(slides, |slide| slide.pads), 0)?, options)?.mul(taps)
}

pub fn max_pool(spec: &Spec) -> Result<Kernel> {
    let (pooling, is_column_major, wants_places) =
        (Pooling::new(spec)?, spec.flag("storage_order")?, spec.wants_output(1));
    kernel(move |args| {
        // The integers that it takes have 8 bits.
        let dtype = args.dtype(0)?;
        let x = args.tensor(0)?.cast(if dtype.is_float() { dtype } else { DType::F32 })?;
        let slides = pooling.slides(&x)?;
        let rounded = pooling.rounded(&x, &slides);
        if let Some(options) =
            pooling.options(&slides).filter(|_| wants_places && slides.len() == 2 && !is_column_major)
        {
            let options = options.with_dilation(each(&slides, |slide| slide.dilation));
            let ((greatest, places), (batch, channels, height, width)) =
                (x.max_pool2d_with_indices(options)?, x.dims4()?);
            let planes = positions(batch * channels, x.device())?.reshape([batch, channels, 1, 1])?;
            return Ok(vec![greatest.cast(dtype)?, places.add(planes.mul(height * width)?)?]);
        }
        if wants_places || slides.len() > 3 {
            let (greatest, taps) = flat_windows(&x, &rounded, f64::NEG_INFINITY)?.max_dim(Keep(-1))?;
            let places = flat_windows(&element_places(&x, is_column_major)?, &rounded, -1.0)?.gather(-1, &taps)?;
            return Ok(vec![greatest.squeeze(-1)?.cast(dtype)?, places.squeeze(-1)?]);
        }
        let (x, options) = match pooling.options(&slides) {
            Some(options) => (x, options),
            None => {
                let options = PoolOptions::new(&pooling.window.kernel).with_stride(each(&slides, |slide| slide.stride));
                (padded(&x, &each(&rounded, |slide| slide.pads), f64::NEG_INFINITY)?, options)
            }
        };
        let options = options.with_dilation(each(&slides, |slide| slide.dilation));
        let greatest = match slides.len() {
            1 => x.max_pool1d(options),
            2 => x.max_pool2d(options),
            _ => x.max_pool3d(options),
        };
        Ok(vec![greatest?.cast(dtype)?])
    })
}

/// Each element's place in the whole tensor, with the spatial axes counted in either order.
fn element_places(x: &Tensor, is_column_major: bool) -> Result<Tensor> {
    let mut order: Vec<_> = (0..x.rank()).collect();
    if is_column_major {
        order[2..].reverse();
    }
    positions(x.numel(), x.device())?.reshape(x.permute(&order)?.dims())?.permute(order)
}

pub fn average_pool(spec: &Spec) -> Result<Kernel> {
    let average = averaging(spec)?;
    kernel(move |args| average(&args.tensor(0)?))
}

pub fn averaging(spec: &Spec) -> Result<impl Fn(&Tensor) -> Result<Tensor> + use<>> {
    let (pooling, counts_padding) = (Pooling::new(spec)?, spec.flag("count_include_pad")?);
    Ok(move |x: &Tensor| {
        let slides = pooling.slides(x)?;
        if let Some(options) = pooling.options(&slides).filter(|_| slides.iter().all(|slide| slide.dilation == 1)) {
            return average(x, options.with_count_include_pad(counts_padding));
        }
        let (wide, mut rounded) = (widened(x)?, pooling.rounded(x, &slides));
        let sums = window_sums(&wide, &rounded)?;
        let mut counted = Tensor::ones([&[1, 1], &x.dims()[2..]].concat(), wide.dtype(), x.device())?;
        if counts_padding {
            counted = padded(&counted, &each(&slides, |slide| slide.pads), 1)?;
            rounded.iter_mut().zip(&slides).for_each(|(all, own)| all.pads = [0, all.pads[1] - own.pads[1]]);
        }
        sums.div(window_sums(&counted, &rounded)?)?.cast(x.dtype())
    })
}

pub fn lp_pool(spec: &Spec) -> Result<Kernel> {
    let (pooling, order) = (Pooling::new(spec)?, spec.count("p")?.unwrap_or(2) as f64);
    rounded_once(move |x| {
        window_sums(&x.abs()?.pow(order)?, &pooling.rounded(x, &pooling.slides(x)?))?.pow(1.0 / order)
    })
}

fn spatial_axes(x: &Tensor) -> Result<Keep<Vec<usize>>> {
    ensure!(x.rank() >= 3, Shape, "expected shape [batch, channels, ..], not {}", x.shape());
    Ok(Keep((2..x.rank()).collect()))
}

pub fn global_average(x: &Tensor) -> Result<Tensor> {
    x.mean(spatial_axes(x)?)
}

pub fn global_max(x: &Tensor) -> Result<Tensor> {
    x.amax(spatial_axes(x)?)
}

pub fn global_lp_pool(spec: &Spec) -> Result<Kernel> {
    let order = spec.count("p")?.unwrap_or(2) as f64;
    kernel(move |args| args.tensor(0).and_then(|x| x.vector_norm(order, spatial_axes(&x)?)))
}

/// The indices count in the least shape that pools to the input's.
pub fn max_unpool(spec: &Spec) -> Result<Kernel> {
    // ONNX's tests count the indices in the least shape even then, and `MaxPool` counts them in the output's.
    ensure!(!spec.has_input(2), Unsupported, "an output_shape");
    let pooling = Pooling::new(spec)?;
    kernel(move |args| {
        let (x, places) = (args.tensor(0)?, args.tensor(1)?);
        let mut dims = x.dims().iter().map(|&size| size as i64).collect::<Vec<_>>();
        for (size, slide) in dims.iter_mut().skip(2).zip(pooling.slides(&x)?) {
            let reach = (*size - 1).saturating_mul(slide.stride as i64).saturating_add(slide.span() as i64);
            *size = reach - slide.pads[0] - slide.pads[1];
        }
        let zeros = Tensor::zeros(&dims, x.dtype(), x.device())?.flatten(0, -1)?;
        zeros.scatter(0, &places.flatten(0, -1)?, x.flatten(0, -1)?)?.reshape(&dims)
    })
}
