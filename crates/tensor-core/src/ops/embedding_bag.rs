//! Looking up bags of rows, and reducing each.

use crate::args::resolve_index;
use crate::autograd::is_recording;
use crate::backend::Bags;
use crate::call::op;
use crate::error::{Result, bail, ensure};
use crate::value::Fresh;
use crate::{DType, ScatterReduce, Tensor};

/// How [`Tensor::embedding_bag`] reduces a bag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BagMode {
    /// The sum of its rows.
    Sum,
    /// Their mean.
    #[default]
    Mean,
    /// The greatest of each column. The first of equals gets the gradient.
    Max,
}

/// The choices of [`Tensor::embedding_bag`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BagOptions {
    mode: BagMode,
    offsets: Option<Tensor>,
    weights: Option<Tensor>,
    padding_index: Option<i64>,
}

impl BagOptions {
    /// Each row of a matrix of indices is a bag.
    pub fn new(mode: BagMode) -> BagOptions {
        BagOptions { mode, ..BagOptions::default() }
    }

    /// Where each bag starts in a vector of indices. The first is 0, and the last bag ends with the vector.
    pub fn with_offsets(self, offsets: &Tensor) -> BagOptions {
        BagOptions { offsets: Some(offsets.clone()), ..self }
    }

    /// A factor for each index, in a sum.
    pub fn with_weights(self, weights: &Tensor) -> BagOptions {
        BagOptions { weights: Some(weights.clone()), ..self }
    }

    /// An index that is left out of its bag.
    pub fn with_padding_index(self, index: i64) -> BagOptions {
        BagOptions { padding_index: Some(index), ..self }
    }
}

impl Tensor {
    /// A row for each bag of rows of this table. An empty bag gives zeros.
    #[doc = example!(
        "let (table, indices) = (Tensor::new([[1.0], [2.0], [4.0]], &cpu)?, Tensor::new([0, 2, 1], &cpu)?);",
        "let options = BagOptions::new(BagMode::Sum).with_offsets(&Tensor::new([0, 2], &cpu)?);",
        "assert_eq!(table.embedding_bag(&indices, options)?.to_vec::<f64>()?, [5.0, 2.0]);",
    )]
    #[track_caller]
    pub fn embedding_bag(&self, indices: &Tensor, options: BagOptions) -> Result<Tensor> {
        let BagOptions { mode, offsets, weights, padding_index } = &options;
        op("embedding_bag", (self, indices, offsets, weights), || {
            let ((count, width), flat) = (self.dims2()?, indices.reshape(-1)?);
            self.check_float()?;
            if let Some(weights) = weights {
                ensure!(*mode == BagMode::Sum, InvalidArgument, "weights are only for sums");
                ensure!(weights.dims() == indices.dims(), Shape, "expected a weight for each index");
            }
            if let Some(reduced) = self.bags_by_kernel(indices, &options)? {
                return Ok(reduced);
            }
            let positions = Tensor::positions(flat.numel(), self.device())?;
            let (bags, mut bag_of) = match (indices.dims(), offsets) {
                (&[bags, size], None) => (bags, Tensor::positions(bags, self.device())?.repeat_interleave(size, 0)?),
                ([length], Some(offsets)) if offsets.rank() == 1 && offsets.dtype().is_integer() => {
                    let offsets = offsets.cast(DType::I64)?;
                    let bounds = offsets.pad([0, 1], *length)?;
                    let rises = bounds.diff(1, 0)?.ge(0)?.all(..)?;
                    rises
                        .logical_and(offsets.slice(crate::s![..1])?.eq(0)?)?
                        .require("the offsets must rise from 0 to at most the number of indices")?;
                    (offsets.numel(), offsets.searchsorted(&positions, true)?.sub(1)?.clamp_min(0)?)
                }
                _ => bail!(Shape, "expected a matrix of indices, or a vector of them and one of integer offsets"),
            };
            // Padding goes to one more bag.
            if let &Some(index) = padding_index {
                bag_of = bag_of.masked_fill(&flat.eq(resolve_index(index, count)?)?, bags)?;
            }
            let mut rows = self.embedding(&flat)?.widened()?;
            if let Some(weights) = weights {
                rows = rows.mul(weights.cast(rows.dtype())?.reshaped(&[flat.numel(), 1])?)?;
            }
            let (zeros, index) =
                (Tensor::zeros([bags + 1, width], rows.dtype(), self.device())?, rows.spread_index(0, &bag_of)?);
            let reduced = match mode {
                BagMode::Sum => zeros.scatter_add(0, &index, &rows)?,
                BagMode::Mean => zeros.scatter_reduce(0, &index, &rows, ScatterReduce::Mean, false)?,
                BagMode::Max => {
                    let greatest = zeros.scatter_reduce(0, &index, &rows.detach(), ScatterReduce::Max, false)?;
                    let is_greatest = rows.eq(greatest.gather(0, &index)?)?.logical_or(rows.isnan()?)?;
                    // One more row, of zeros, is for the empty bags.
                    let (none, places) = (flat.numel(), is_greatest.where_cond(positions.unsqueeze(1)?, flat.numel())?);
                    let first = Tensor::full(zeros.shape(), none, DType::I64, self.device())?.scatter_reduce(
                        0,
                        &index,
                        &places,
                        ScatterReduce::Min,
                        true,
                    )?;
                    rows.pad([0, 0, 0, 1], 0)?.gather(0, &first)?
                }
            };
            reduced.narrow(0, 0, bags)?.cast(self.dtype())
        })
    }

    /// `None` leaves the work, and the naming of any fault in the arguments, to the composition.
    fn bags_by_kernel(&self, indices: &Tensor, options: &BagOptions) -> Result<Option<Tensor>> {
        let BagOptions { mode, offsets, weights, padding_index } = options;
        let ((count, width), device, is_max) = (self.dims2()?, self.device(), *mode == BagMode::Max);
        let is_tracked = is_recording([self].into_iter().chain(weights));
        let is_plain = self.dtype() == DType::F32 && self.is_contiguous() && !self.value().is_encoded();
        let is_here = [indices].into_iter().chain(offsets).chain(weights).all(|other| other.device() == device);
        if (is_tracked && !is_max) || !is_plain || !is_here || !indices.dtype().is_integer() || indices.numel() == 0 {
            return Ok(None);
        }
        let bounds = match (indices.dims(), offsets) {
            (&[bags, size], None) => Tensor::positions(bags + 1, device)?.mul(size)?,
            ([length], Some(offsets)) if offsets.rank() == 1 && offsets.dtype().is_integer() => {
                offsets.cast(DType::I64)?.pad([0, 1], *length)?
            }
            _ => return Ok(None),
        };
        let packed = |tensor: &Tensor, dtype| tensor.cast(dtype)?.packed_as(&[tensor.numel()]);
        let (indices, bounds) = (packed(indices, DType::I64)?, packed(&bounds, DType::I64)?);
        let weights = weights.as_ref().map(|weights| packed(weights, DType::F32)).transpose()?;
        let skipped = padding_index.map(|index| resolve_index(index, count)).transpose()?;
        let mut output =
            Fresh::new(&[bounds.numel() - 1, width], if is_max { DType::I64 } else { DType::F32 }, device)?;
        let bags = Bags {
            table: self.input()?,
            indices: indices.input()?,
            bounds: bounds.input()?,
            weights: weights.as_ref().map(Tensor::input).transpose()?,
            skipped,
            averages: *mode == BagMode::Mean,
        };
        if output.is_empty()
            || count == 0
            || !device.try_launch("reduce_bags", |backend| backend.reduce_bags(bags, output.view_mut()))?
        {
            return Ok(None);
        }
        let output = output.finish();
        Ok(Some(if is_max { output.ge(0)?.where_cond(self.gather(0, &output.clamp_min(0)?)?, 0.0)? } else { output }))
    }
}
