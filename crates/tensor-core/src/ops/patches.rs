//! The windows of pictures as columns, and the sum of such columns as a picture.

use super::window::{PerAxis, checked_size};
use crate::autograd::{Retention, record};
use crate::backend::{Layout, ViewMut, Window};
use crate::call::op;
use crate::error::{Result, ensure};
use crate::slicing::Region;
use crate::{Ints, Slice, Tensor, no_grad};

/// The windows of [`Tensor::unfold2d`] and [`Tensor::fold2d`]. Each setting is one number, or one for each dimension. A
/// size converts to it.
#[derive(Clone, Debug)]
#[must_use]
pub struct PatchOptions {
    size: PerAxis,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
}

impl<T: Ints> From<T> for PatchOptions {
    fn from(size: T) -> PatchOptions {
        PatchOptions::new(size)
    }
}

impl PatchOptions {
    /// Windows of this size at every position, without padding.
    pub fn new(size: impl Ints) -> PatchOptions {
        PatchOptions {
            size: PerAxis::new(size),
            stride: PerAxis::new(1),
            padding: PerAxis::new(0),
            dilation: PerAxis::new(1),
        }
    }

    /// The distance from one window to the next.
    pub fn with_stride(self, stride: impl Ints) -> PatchOptions {
        PatchOptions { stride: PerAxis::new(stride), ..self }
    }

    /// The zeros on each side.
    pub fn with_padding(self, padding: impl Ints) -> PatchOptions {
        PatchOptions { padding: PerAxis::new(padding), ..self }
    }

    /// The distance between a window's elements.
    pub fn with_dilation(self, dilation: impl Ints) -> PatchOptions {
        PatchOptions { dilation: PerAxis::new(dilation), ..self }
    }

    fn over(&self, [height, width]: [usize; 2]) -> Result<Patches> {
        let (size, stride) = (self.size.resolve(2, "kernel size", 1)?, self.stride.resolve(2, "stride", 1)?);
        let (dilation, padding) = (self.dilation.resolve(2, "dilation", 1)?, self.padding.resolve(2, "padding", 0)?);
        let window = Window { size, stride, dilation, padding: padding.map(|side| [side; 2]) };
        let [_, rows, columns] = window.output_extent([1, height, width], false)?;
        Ok(Patches { window, picture: [height, width], grid: [rows, columns] })
    }
}

/// The two ops are linear, and each is the other's gradient.
#[derive(Clone, Copy)]
struct Patches {
    window: Window,
    picture: [usize; 2],
    grid: [usize; 2],
}

impl Patches {
    /// `[planes, window.., grid..]` in padded planes.
    fn places(&self, planes: &Layout) -> Layout {
        let (Window { size, stride, dilation, .. }, [plane, row, column]) =
            (self.window, [0, 1, 2].map(|dim| planes.strides()[dim]));
        let strides = [plane, dilation[1] * row, dilation[2] * column, stride[1] * row, stride[2] * column];
        Layout::new(&[planes.dims()[0], size[1], size[2], self.grid[0], self.grid[1]], &strides, planes.offset())
    }

    fn padding(&self, sign: i64) -> [i64; 4] {
        [2, 2, 1, 1].map(|axis| sign * self.window.padding[axis][0] as i64)
    }

    /// From `[planes, height, width]` to `[planes, window.., grid..]`.
    fn unfold(self, planes: &Tensor) -> Result<Tensor> {
        let padded = planes.detach().dequantize()?.pad(self.padding(1), 0)?;
        let places = self.places(padded.layout());
        crate::shape::check_sizes(places.dims())?;
        Ok(record(padded.with_layout(places).copy()?, planes, Retention::Keep, move |step| self.fold(step.grad)))
    }

    fn fold(self, patches: &Tensor) -> Result<Tensor> {
        if patches.dtype().is_complex() {
            return Tensor::complex(&self.fold(&patches.real()?)?, &self.fold(&patches.imag()?)?);
        }
        let dims = [
            patches.dims()[0],
            self.picture[0] + 2 * self.window.padding[1][0],
            self.picture[1] + 2 * self.window.padding[2][0],
        ];
        let sums = no_grad(|| -> Result<Tensor> {
            let mut sums = Tensor::zeros(dims, patches.dtype().widened(), patches.device())?;
            // Neighbouring elements of the windows, up to a stride of them, never meet, and so are added in one pass.
            let apart = |axis: usize| match self.window.dilation[axis] {
                1 => self.window.stride[axis],
                _ => 1,
            };
            let [_, rows, columns] = self.window.size;
            for (row, column) in (0..rows)
                .step_by(apart(1))
                .flat_map(|row| (0..columns).step_by(apart(2)).map(move |column| (row, column)))
            {
                let taps = [Slice::from(..), Slice::from(row..row + apart(1)), Slice::from(column..column + apart(2))];
                let (taps, output) = (Region::resolve(&taps, patches.dims())?, sums.output()?);
                let layout = taps.apply(&self.places(output.layout));
                crate::pointwise::add_into(ViewMut { layout: &layout, ..output }, &patches.region(&taps))?;
            }
            sums.pad(self.padding(-1), 0)?.cast(patches.dtype())
        })?;
        Ok(record(sums, patches, Retention::Keep, move |step| self.unfold(step.grad)))
    }
}

impl Tensor {
    /// Each window of `[n, c, h, w]` as a column of `[n, c * window, windows]`: `torch.nn.functional.unfold`. The batch
    /// dimension may be missing.
    #[doc = example!("assert_eq!(Tensor::ones([8, 3, 5, 5], DType::F32, &cpu)?.unfold2d(2)?.dims(), [8, 12, 16]);")]
    #[track_caller]
    #[doc(alias = "im2col")]
    pub fn unfold2d(&self, options: impl Into<PatchOptions>) -> Result<Tensor> {
        op("unfold2d", self, || {
            ensure!((3..=4).contains(&self.rank()), Shape, "expected 4 dimensions, or 3 without a batch");
            let (batch, [channels, height, width]) =
                (&self.dims()[..self.rank() - 3], [self.size(-3)?, self.size(-2)?, self.size(-1)?]);
            let patches = options.into().over([height, width])?;
            let columns = patches.unfold(&self.flatten(0, -3)?)?;
            let rows = checked_size(
                patches.window.size.iter().map(|&size| size as i128).product::<i128>() * channels as i128,
            )?;
            columns.reshaped(&[batch, &[rows, patches.grid[0] * patches.grid[1]]].concat())
        })
    }

    /// Adds such columns into pictures of `size`, where they overlap too: `torch.nn.functional.fold`.
    #[doc = example!(
        "assert_eq!(Tensor::ones([2, 2], DType::I32, &cpu)?.fold2d([1, 3], [1, 2])?.to_vec::<i32>()?, [1, 2, 1]);",
    )]
    #[track_caller]
    #[doc(alias = "col2im")]
    pub fn fold2d(&self, size: impl Ints, options: impl Into<PatchOptions>) -> Result<Tensor> {
        op("fold2d", self, || {
            ensure!((2..=3).contains(&self.rank()), Shape, "expected 3 dimensions, or 2 without a batch");
            let [_, height, width] = PerAxis::new(size).resolve(2, "output size", 1)?;
            let (patches, batch) = (options.into().over([height, width])?, &self.dims()[..self.rank() - 2]);
            let ([_, tall, wide], [rows, columns]) = (patches.window.size, patches.grid);
            ensure!(
                self.size(-2)?.is_multiple_of(tall * wide),
                Shape,
                "a column does not hold whole windows of {}",
                tall * wide
            );
            ensure!(Some(self.size(-1)?) == rows.checked_mul(columns), Shape, "there are {rows} by {columns} windows");
            let channels = self.size(-2)? / (tall * wide);
            let planes = self.reshaped(&[batch.iter().product::<usize>() * channels, tall, wide, rows, columns])?;
            patches.fold(&planes)?.reshaped(&[batch, &[channels, height, width]].concat())
        })
    }
}
