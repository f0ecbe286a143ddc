//! The host's side of `kernels/window.cuh`, and pooling.

use bytemuck::{Pod, Zeroable};
use tensor_core::Result;
use tensor_core::backend::{self, Outcome};

use super::library::Ptx;
use super::{Array, one_thread_each};
use crate::Cuda;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Window {
    pub planes: usize,
    /// For depth, height and width: input, output, size, stride, dilation, and the padding before and after.
    axes: [[u32; 7]; 3],
    pub taps: u32,
    pub inputs: u32,
    pub outputs: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct PoolArguments {
    window: Window,
    source: u64,
    target: u64,
    winners: u64,
    count_padding: u64,
}

impl Window {
    /// Between arrays whose last three dimensions are depth, height and width. `None` if a position within a plane
    /// might not fit in 32 bits.
    pub fn new(window: &backend::Window, input: &Array, output: &Array) -> Option<Window> {
        let (planes, &input) = input.dims().split_last_chunk::<3>()?;
        let &output = output.dims().last_chunk::<3>()?;
        let fitting = |number: usize| (number <= i32::MAX as usize).then_some(number as u32);
        let volume = |sizes: [usize; 3]| fitting(sizes.into_iter().fold(1, usize::saturating_mul));
        let mut axes = [[0; 7]; 3];
        for (d, axis) in axes.iter_mut().enumerate() {
            let (size, stride, dilation, [before, after]) =
                (window.size[d], window.stride[d], window.dilation[d], window.padding[d]);
            let spans = [input[d], before, after, output[d].saturating_mul(stride), size.saturating_mul(dilation)];
            fitting(spans.into_iter().fold(0, usize::saturating_add))?;
            *axis = [input[d], output[d], size, stride, dilation, before, after].map(|number| number as u32);
        }
        let planes = planes.iter().product();
        Some(Window { planes, axes, taps: volume(window.size)?, inputs: volume(input)?, outputs: volume(output)? })
    }
}

/// Which pooling, with what it needs.
pub(super) enum Pooling {
    /// The address of the winners, or 0.
    Max {
        winners: u64,
    },
    Average {
        count_padding: bool,
    },
}

impl Cuda {
    /// Going `backward`, `source` is the gradient of the output, and `target` that of the input.
    pub(super) fn pool(
        &self,
        window: &backend::Window,
        pooling: Pooling,
        backward: bool,
        source: Array,
        target: Array,
    ) -> Result<Outcome> {
        let window =
            if backward { Window::new(window, &target, &source) } else { Window::new(window, &source, &target) };
        let Some(window) = window else { return Ok(Outcome::Declined) };
        let (stems, winners, count_padding) = match pooling {
            Pooling::Max { winners } => (["max_pool", "max_pool_backward"], winners, 0),
            Pooling::Average { count_padding } => (["avg_pool", "avg_pool_backward"], 0, count_padding.into()),
        };
        let arguments =
            PoolArguments { window, source: source.address(), target: target.address(), winners, count_padding };
        let kernel = Ptx::Pool.typed(stems[usize::from(backward)], target.dtype);
        self.launch(kernel, one_thread_each(target.numel()), &arguments).map(|()| Outcome::Done)
    }
}
