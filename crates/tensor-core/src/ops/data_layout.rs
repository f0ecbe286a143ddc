//! Named orders of the batch, channel and spatial dimensions.

use crate::call::op;
use crate::error::{Result, ensure};
use crate::shape::PerDim;
use crate::{Shape, Tensor};

/// An order of the batch (N), channel (C), depth (D), height (H) and width (W) dimensions. Convolutions and pooling
/// take the orders that start with `Nc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each name spells its order")]
pub enum DataLayout {
    Ncw,
    Nwc,
    Cwn,
    Nchw,
    Nhwc,
    Chwn,
    Ncdhw,
    Ndhwc,
    Cdhwn,
}

impl DataLayout {
    /// The letters, such as `"NHWC"`.
    pub fn name(self) -> &'static str {
        ["NCW", "NWC", "CWN", "NCHW", "NHWC", "CHWN", "NCDHW", "NDHWC", "CDHWN"][self as usize]
    }

    /// The sizes of a shape in this order, rearranged into the order `to`.
    ///
    /// ```
    /// # use tensor_core::DataLayout;
    /// assert_eq!(*DataLayout::Nchw.convert_shape(&[8, 3, 32, 64], DataLayout::Nhwc)?, [8, 32, 64, 3]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    #[track_caller]
    pub fn convert_shape(self, dims: &[usize], to: DataLayout) -> Result<Shape> {
        op("convert_shape", (), || Ok(self.permutation(dims, to)?.iter().map(|&dim| dims[dim]).collect()))
    }

    fn permutation(self, dims: &[usize], to: DataLayout) -> Result<PerDim> {
        let (from, to) = (self.name(), to.name());
        ensure!(from.len() == to.len(), Shape, "{from} and {to} differ in their number of dimensions");
        ensure!(from.len() == dims.len(), Shape, "shape {dims:?} cannot be {from}");
        Ok(to.chars().filter_map(|letter| from.find(letter)).collect())
    }
}

impl Tensor {
    /// The view with its dimensions rearranged from one named order into another. `contiguous` moves the elements too.
    #[doc = example!(
        "let pictures = Tensor::zeros([8, 32, 64, 3], DType::U8, &cpu)?;",
        "assert_eq!(pictures.convert_layout(DataLayout::Nhwc, DataLayout::Nchw)?.dims(), [8, 3, 32, 64]);",
    )]
    #[track_caller]
    pub fn convert_layout(&self, from: DataLayout, to: DataLayout) -> Result<Tensor> {
        op("convert_layout", self, || Ok(self.permuted(from.permutation(self.dims(), to)?)))
    }
}
