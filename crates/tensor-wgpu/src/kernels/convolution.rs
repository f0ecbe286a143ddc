//! A convolution and its two gradients as matrix products, whose right operand is gathered as it is read.
//!
//! | Pass | Rows | Columns | Depth |
//! |---|---|---|---|
//! | Forward | output channels | images, output positions | input channels, taps |
//! | Input gradient | input channels | images, input positions | output channels, taps |
//! | Weight gradient | output channels | input channels, taps | images, output positions |
//!
//! Groups are the batch.

use tensor_core::backend::{Convolution, Product, View};

use super::product::{Contraction, Patches};
use crate::walk::Walk;

/// The sizes of one group.
#[derive(Clone, Copy)]
struct Sizes {
    images: usize,
    inputs: usize,
    outputs: usize,
    input_volume: [usize; 3],
    output_volume: [usize; 3],
    taps: [usize; 3],
}

impl Sizes {
    fn of(convolution: &Convolution, input: View<'_>, output: View<'_>) -> Sizes {
        let volume = |view: View<'_>| [2, 3, 4].map(|dim| view.dims()[dim]);
        Sizes {
            images: input.dims()[0],
            inputs: input.dims()[1] / convolution.groups,
            outputs: output.dims()[1] / convolution.groups,
            input_volume: volume(input),
            output_volume: volume(output),
            taps: convolution.window.size,
        }
    }

    /// The elements of one channel of the input, of the output and of the weight.
    fn planes(&self) -> [usize; 3] {
        [self.input_volume, self.output_volume, self.taps].map(|sizes| sizes.iter().product())
    }
}

/// `count` planes that are `stride` apart, and in each a grid of coordinates that are `steps` apart.
fn spots(count: usize, stride: usize, sizes: [usize; 3], steps: [usize; 3]) -> Walk {
    let [depth, height, width] = steps;
    let grid = [(sizes[0], [0, depth, 0, 0]), (sizes[1], [0, 0, height, 0]), (sizes[2], [0, 0, 0, width])];
    [(count, [stride, 0, 0, 0])].into_iter().chain(grid).collect()
}

fn walk<const N: usize>(axes: [(usize, [usize; 4]); N]) -> Walk {
    axes.into_iter().collect()
}

fn input_patches(convolution: &Convolution, sizes: &Sizes) -> Option<Patches> {
    let origin = convolution.window.padding.map(|[before, _]| before.wrapping_neg());
    Some(Patches { origin, spacing: [1; 3], sizes: sizes.input_volume })
}

fn plain<'a>(left: View<'a>, right: View<'a>, bias: Option<View<'a>>) -> Product<'a> {
    Product { left, right, bias, alpha: 1.0, beta: 0.0 }
}

pub(super) fn forward<'a>(
    convolution: &Convolution,
    input: View<'a>,
    weight: View<'a>,
    bias: Option<View<'a>>,
    output: View<'a>,
) -> Contraction<'a> {
    let (Convolution { window, groups }, sizes) = (*convolution, Sizes::of(convolution, input, output));
    let (Sizes { images, inputs, outputs, .. }, [input_plane, output_plane, taps]) = (sizes, sizes.planes());
    Contraction {
        product: plain(weight, input, bias),
        output,
        batches: walk([(groups, [outputs * inputs * taps, inputs * input_plane, outputs * output_plane, outputs])]),
        rows: walk([(outputs, [inputs * taps, 0, output_plane, 1])]),
        columns: walk([(images, [0, 0, groups * outputs * output_plane, 0]), (output_plane, [0, 0, 1, 0])]),
        left_depths: walk([(inputs * taps, [1, 0, 0, 0])]),
        column_spots: spots(images, groups * inputs * input_plane, sizes.output_volume, window.stride),
        depth_spots: spots(inputs, input_plane, sizes.taps, window.dilation),
        patches: input_patches(convolution, &sizes),
    }
}

/// Input `i` and tap `t` meet output `(i + padding - t * dilation) / stride`, if that is whole.
pub(super) fn input_gradient<'a>(
    convolution: &Convolution,
    grad: View<'a>,
    weight: View<'a>,
    result: View<'a>,
) -> Contraction<'a> {
    let (Convolution { window, groups }, sizes) = (*convolution, Sizes::of(convolution, result, grad));
    let (Sizes { images, inputs, outputs, .. }, [input_plane, output_plane, taps]) = (sizes, sizes.planes());
    let origin = window.padding.map(|[before, _]| before);
    Contraction {
        product: plain(weight, grad, None),
        output: result,
        batches: walk([(groups, [outputs * inputs * taps, outputs * output_plane, inputs * input_plane, 0])]),
        rows: walk([(inputs, [taps, 0, input_plane, 0])]),
        columns: walk([(images, [0, 0, groups * inputs * input_plane, 0]), (input_plane, [0, 0, 1, 0])]),
        left_depths: walk([(outputs, [inputs * taps, 0, 0, 0]), (taps, [1, 0, 0, 0])]),
        column_spots: spots(images, groups * outputs * output_plane, sizes.input_volume, [1; 3]),
        depth_spots: spots(outputs, output_plane, sizes.taps, window.dilation.map(usize::wrapping_neg)),
        patches: Some(Patches { origin, spacing: window.stride, sizes: sizes.output_volume }),
    }
}

pub(super) fn weight_gradient<'a>(
    convolution: &Convolution,
    input: View<'a>,
    grad: View<'a>,
    result: View<'a>,
) -> Contraction<'a> {
    let (Convolution { window, groups }, sizes) = (*convolution, Sizes::of(convolution, input, grad));
    let (Sizes { images, inputs, outputs, .. }, [input_plane, output_plane, taps]) = (sizes, sizes.planes());
    Contraction {
        product: plain(grad, input, None),
        output: result,
        batches: walk([(groups, [outputs * output_plane, inputs * input_plane, outputs * inputs * taps, 0])]),
        rows: walk([(outputs, [output_plane, 0, inputs * taps, 0])]),
        columns: walk([(inputs * taps, [0, 0, 1, 0])]),
        left_depths: walk([(images, [groups * outputs * output_plane, 0, 0, 0]), (output_plane, [1, 0, 0, 0])]),
        column_spots: spots(inputs, input_plane, sizes.taps, window.dilation),
        depth_spots: spots(images, groups * inputs * input_plane, sizes.output_volume, window.stride),
        patches: input_patches(convolution, &sizes),
    }
}
