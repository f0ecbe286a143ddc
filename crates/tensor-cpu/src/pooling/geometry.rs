//! Where the windows of a pooling lie, in a plane and in its padded copy.

use std::ops::Range;

use tensor_core::backend::Window;

/// One of depth, height and width.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [usize; 2],
}

impl Side {
    /// The length of the padded copy, which holds the input and all that the windows reach.
    pub fn padded(&self) -> usize {
        ((self.output - 1) * self.stride + (self.taps - 1) * self.dilation + 1).max(self.padding[0] + self.input)
    }

    /// The first input that this output's window meets.
    pub fn first_met(&self, output: usize) -> Option<usize> {
        let start = output * self.stride;
        let tap = self.padding[0].saturating_sub(start).div_ceil(self.dilation);
        Some(start + tap * self.dilation - self.padding[0]).filter(|&input| tap < self.taps && input < self.input)
    }

    /// The inputs that an undilated window meets.
    pub fn met(&self, output: usize) -> Range<usize> {
        let clamp = |padded: usize| padded.saturating_sub(self.padding[0]).min(self.input);
        clamp(output * self.stride)..clamp(output * self.stride + self.taps)
    }

    /// How many taps of an undilated window count towards its average.
    fn counted(&self, output: usize, count_padding: bool) -> usize {
        let end = self.padding[0] + self.input + self.padding[1];
        if count_padding { end.saturating_sub(output * self.stride).min(self.taps) } else { self.met(output).len() }
    }
}

pub(super) struct Geometry {
    pub sides: [Side; 3],
}

/// All indices below these sizes, in row-major order.
pub(super) fn grid([depth, height, width]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..depth).flat_map(move |d| (0..height).flat_map(move |h| (0..width).map(move |w| [d, h, w])))
}

/// The row-major offset of an index. It wraps, so that an index may be negative.
pub(super) fn offset(index: [usize; 3], sizes: [usize; 3]) -> usize {
    index.into_iter().zip(sizes).fold(0, |offset, (index, size)| offset.wrapping_mul(size).wrapping_add(index))
}

impl Geometry {
    /// Both shapes are `[planes, d, h, w]`.
    pub fn new(window: &Window, input: &[usize], output: &[usize]) -> Geometry {
        let side = |dim: usize| Side {
            input: input[dim + 1],
            output: output[dim + 1],
            taps: window.size[dim],
            stride: window.stride[dim],
            dilation: window.dilation[dim],
            padding: window.padding[dim],
        };
        Geometry { sides: std::array::from_fn(side) }
    }

    pub fn inputs(&self) -> [usize; 3] {
        self.sides.map(|side| side.input)
    }

    pub fn outputs(&self) -> [usize; 3] {
        self.sides.map(|side| side.output)
    }

    pub fn padded(&self) -> [usize; 3] {
        self.sides.map(|side| side.padded())
    }

    /// The elements of an input plane, an output plane and a padded one.
    pub fn plane_sizes(&self) -> [usize; 3] {
        [self.inputs(), self.outputs(), self.padded()].map(|sizes| sizes.into_iter().fold(1, usize::saturating_mul))
    }

    /// Not if the padded plane would be nearly all padding. Core's composition visits only the taps that meet the input.
    pub fn is_worth_padding(&self) -> bool {
        const SMALL_PLANE: usize = 1 << 16;
        const MOST_GROWTH: usize = 16;
        let [inputs, outputs, padded] = self.plane_sizes();
        padded <= SMALL_PLANE.max(inputs.max(outputs).saturating_mul(MOST_GROWTH))
    }

    /// `index` with each element mapped by its side.
    pub fn each<T>(&self, index: [usize; 3], map: impl Fn(&Side, usize) -> T) -> [T; 3] {
        std::array::from_fn(|dim| map(&self.sides[dim], index[dim]))
    }

    /// For each output of a plane.
    pub fn divisors(&self, count_padding: bool) -> Vec<f32> {
        let counts = |index| self.each(index, |side, output| side.counted(output, count_padding));
        grid(self.outputs()).map(|index| counts(index).iter().product::<usize>() as f32).collect()
    }

    /// How many planes make a task.
    pub fn planes_per_task(&self) -> usize {
        ((1 << 14) / self.plane_sizes()[0]).max(1)
    }
}
