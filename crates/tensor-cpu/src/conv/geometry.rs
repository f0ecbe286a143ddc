//! The sizes of a convolution, and which inputs each tap of its window meets.

use std::ops::Range;

use tensor_core::backend::{Convolution, Window};

#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub images: usize,
    pub groups: usize,
    /// The channels of one group.
    pub inputs: usize,
    pub outputs: usize,
    pub input_size: [usize; 3],
    pub output_size: [usize; 3],
    pub window: Window,
}

/// What one tap meets along a stretch of a row of the output: padding, then inputs a stride apart, then padding.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub tap: usize,
    /// Counted from the first position that was asked for.
    pub start: usize,
    pub length: usize,
    pub padding: usize,
    pub count: usize,
    /// Where the first of the `count` inputs lies in its plane.
    pub input: usize,
}

impl Geometry {
    pub fn new(convolution: &Convolution, input: &[usize], output: &[usize]) -> Geometry {
        let (groups, size) = (convolution.groups, |dims: &[usize]| [dims[2], dims[3], dims[4]]);
        let mut geometry = Geometry {
            images: input[0],
            groups,
            inputs: input[1] / groups,
            outputs: output[1] / groups,
            input_size: size(input),
            output_size: size(output),
            window: convolution.window,
        };
        if geometry.is_pointwise() {
            // One long row makes for long runs.
            geometry.input_size = [1, 1, geometry.input_plane()];
            geometry.output_size = geometry.input_size;
        }
        geometry
    }

    /// Whether each output depends on the input at its own position alone.
    pub fn is_pointwise(&self) -> bool {
        let Window { size, stride, padding, .. } = self.window;
        size == [1; 3] && stride == [1; 3] && padding == [[0; 2]; 3] && self.input_size == self.output_size
    }

    /// The convolution from the output back to the input, if there is one: its filters are these, flipped.
    pub fn adjoint(&self) -> Option<Geometry> {
        let mut window = Some(self.window).filter(|window| window.stride == [1; 3])?;
        for dim in 0..3 {
            let reach = (window.size[dim] - 1) * window.dilation[dim];
            window.padding[dim] =
                [reach.checked_sub(window.padding[dim][0])?, reach.checked_sub(window.padding[dim][1])?];
        }
        let (inputs, outputs, input_size, output_size) = (self.outputs, self.inputs, self.output_size, self.input_size);
        Some(Geometry { inputs, outputs, input_size, output_size, window, ..*self })
    }

    pub fn taps(&self) -> usize {
        self.window.size.iter().product()
    }

    pub fn input_plane(&self) -> usize {
        self.input_size.iter().product()
    }

    pub fn output_plane(&self) -> usize {
        self.output_size.iter().product()
    }

    /// Where a channel of a group starts in the input.
    pub fn input_offset(&self, image: usize, group: usize, channel: usize) -> usize {
        ((image * self.groups + group) * self.inputs + channel) * self.input_plane()
    }

    pub fn output_offset(&self, image: usize, group: usize, channel: usize) -> usize {
        ((image * self.groups + group) * self.outputs + channel) * self.output_plane()
    }

    /// The runs that cover these positions of an output plane: tap by tap, and for each in ascending order.
    pub fn runs(&self, positions: Range<usize>) -> Vec<Run> {
        let Window { size, stride, dilation, padding } = self.window;
        let ([_, height, width], [_, input_height, input_width]) = (self.output_size, self.input_size);
        let rows = positions.start / width..positions.end.div_ceil(width);
        let meet = |dim: usize, output: usize, tap: usize| {
            (output * stride[dim] + tap * dilation[dim])
                .checked_sub(padding[dim][0])
                .filter(|&at| at < self.input_size[dim])
        };
        let mut runs = Vec::with_capacity(self.taps() * rows.len());
        for tap in 0..self.taps() {
            let taps = [tap / (size[1] * size[2]), tap / size[2] % size[1], tap % size[2]];
            let reach =
                |input: usize| (input + padding[2][0]).saturating_sub(taps[2] * dilation[2]).div_ceil(stride[2]);
            let inside = reach(0)..reach(input_width);
            let (mut z, mut y) = (rows.start / height, rows.start % height);
            for row in rows.clone() {
                let (left, right) =
                    (positions.start.saturating_sub(row * width), width.min(positions.end - row * width));
                let start = row * width + left - positions.start;
                let (first, end) = (inside.start.max(left), inside.end.min(right));
                let mut run = Run { tap, start, length: right - left, padding: 0, count: 0, input: 0 };
                if first < end
                    && let (Some(z), Some(y), Some(x)) =
                        (meet(0, z, taps[0]), meet(1, y, taps[1]), meet(2, first, taps[2]))
                {
                    let input = (z * input_height + y) * input_width + x;
                    run = Run { padding: first - left, count: end - first, input, ..run };
                }
                runs.push(run);
                (z, y) = if y + 1 < height { (z, y + 1) } else { (z + 1, 0) };
            }
        }
        runs
    }
}
