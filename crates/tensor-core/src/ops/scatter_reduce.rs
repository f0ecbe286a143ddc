//! Reducing the values that go to one place.

use smallvec::smallvec;

use super::index_write::scattered_part;
use super::scan::by_doubling;
use crate::args::resolve_dim;
use crate::autograd::{Retention, record_joint};
use crate::backend::{Layout, ViewMut};
use crate::call::op;
use crate::error::Result;
use crate::pointwise::pointwise;
use crate::{DType, Int, Scalar, Tensor};

/// How [`Tensor::scatter_reduce`] combines values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScatterReduce {
    /// Their sum.
    Sum,
    /// Their product.
    Prod,
    /// Their mean, which for integers is rounded down.
    Mean,
    /// The greatest. Equal ones share the gradient evenly.
    Max,
    /// The least, likewise.
    Min,
}

impl Tensor {
    /// As [`scatter`](Tensor::scatter), but the values for one place are reduced, with the one that is there if
    /// `include_self`. A place that gets none keeps its own.
    #[doc = example!(
        "let (index, source) = (Tensor::new([0, 0, 2], &cpu)?, Tensor::new([1, 5, -3], &cpu)?);",
        "let greatest = Tensor::new([9, 9, 9], &cpu)?.scatter_reduce(0, &index, &source, ScatterReduce::Max, false)?;",
        "assert_eq!(greatest.to_vec::<i32>()?, [5, 9, -3]);",
    )]
    #[track_caller]
    pub fn scatter_reduce(
        &self,
        dim: impl Int,
        index: &Tensor,
        source: &Tensor,
        reduce: ScatterReduce,
        include_self: bool,
    ) -> Result<Tensor> {
        op("scatter_reduce", (self, index, source), || {
            let [target, source] = crate::autocast::promoted([self, source])?;
            target.check_same_kind(&source)?;
            let (dim, dtype, index) = (resolve_dim(dim, self.rank())?, target.dtype(), index.at_least_1d()?);
            let (target, source) = (target.at_least_1d()?.widened()?, source.at_least_1d()?.widened()?);
            let Some(part) = target.indexed_part(dim, &index)? else {
                return target.scatter_add(dim, &index, &source)?.cast(dtype)?.reshaped(self.dims());
            };
            let source = scattered_part(source, &index)?;
            let places = Places { dim, index, covered: part.dims().into() };

            let (least, greatest) = match dtype.has_gradients() {
                true => (f64::NEG_INFINITY.into(), f64::INFINITY.into()),
                false => (Scalar::from(dtype.integer_range().0 as i64), Scalar::from(dtype.integer_range().1 as u64)),
            };
            let neutral = match reduce {
                ScatterReduce::Sum | ScatterReduce::Mean => 0.into(),
                ScatterReduce::Prod => 1.into(),
                ScatterReduce::Max => least,
                ScatterReduce::Min => greatest,
            };
            let count = || places.counts(&target);
            let start = if include_self { target.clone() } else { target.masked_fill(&count()?.gt(0)?, neutral)? };
            let result = match reduce {
                ScatterReduce::Sum => start.scatter_add(dim, &places.index, &source)?,
                ScatterReduce::Mean => {
                    let (sum, count) =
                        (start.scatter_add(dim, &places.index, &source)?, count()?.add(include_self)?.clamp_min(1)?);
                    if dtype.has_gradients() { sum.div(&count)? } else { sum.cast(DType::I64)?.floor_divide(&count)? }
                }
                ScatterReduce::Prod => places.combined(&start, &source, neutral, |a, b| a.mul(b))?,
                _ => places.extreme(&start, &source, neutral, reduce == ScatterReduce::Max)?,
            };
            result.cast(dtype)?.reshaped(self.dims())
        })
    }
}

struct Places {
    dim: usize,
    index: Tensor,
    /// The part of the target that the index can reach.
    covered: Vec<usize>,
}

impl Places {
    /// The index, with one position of each other dimension along which it only repeats.
    fn distinct(&self) -> Result<Tensor> {
        let mut repeated = (0..self.index.rank()).filter(|&dim| dim != self.dim && self.index.strides()[dim] == 0);
        repeated.try_fold(self.index.clone(), |index, dim| index.narrow(dim, 0, 1))
    }

    /// How many values go to each place of `target`.
    fn counts(&self, target: &Tensor) -> Result<Tensor> {
        let (index, device) = (self.distinct()?, target.device());
        let mut dims = index.dims().to_vec();
        dims[self.dim] = self.covered[self.dim];
        let ones = Tensor::ones((), DType::I32, device)?.expanded(index.dims())?;
        let counts = Tensor::zeros(dims, DType::I32, device)?.scatter_add(self.dim, &index, &ones)?;
        (0..target.rank())
            .try_fold(counts.expanded(&self.covered)?, |counts, dim| counts.fitted(dim, target.dims()[dim]))
    }

    /// Sorts the values by place, scans each run of one place, and keeps the runs' ends.
    fn combined(
        &self,
        start: &Tensor,
        source: &Tensor,
        neutral: Scalar,
        combine: fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (dim, size, length) = (self.dim, self.covered[self.dim], source.dims()[self.dim]);
        let (places, order) = self.distinct()?.cast(DType::I64)?.sort(dim, false)?;
        let runs = by_doubling(source.gather(dim, &order.expanded(source.dims())?)?, dim, |earlier, own, distance| {
            let is_same =
                places.narrow(dim, 0, length - distance)?.eq(places.narrow(dim, distance, length - distance)?)?;
            combine(&is_same.where_cond(earlier, neutral)?, own)
        })?;
        // Each place looks up the end of its run, which is the one position there that adds its number.
        let is_end = places
            .ne(Tensor::cat(&[places.narrow(dim, 1, length - 1)?, places.narrow(dim, 0, 1)?.full_like(-1)?], dim)?)?;
        let numbers = places.ones_like()?.cumsum(dim)?.mul(&is_end)?;
        let ends = places
            .narrow(dim, 0, 0)?
            .fitted(dim, size)?
            .scatter_add(dim, &places, &numbers)?
            .expanded(&self.covered)?;
        let runs = Tensor::cat(&[runs.narrow(dim, 0, 1)?.full_like(neutral)?, runs], dim)?;
        let amounts: Vec<_> =
            start.dims().iter().zip(&self.covered).rev().flat_map(|(all, covered)| [0, all - covered]).collect();
        combine(start, &runs.gather(dim, &ends)?.pad(amounts, neutral)?)
    }

    fn extreme(self, start: &Tensor, source: &Tensor, neutral: Scalar, greatest: bool) -> Result<Tensor> {
        let (mut result, values, device) = (start.detach().copy()?, source.detach().dequantize()?, start.device());
        let output = result.output()?;
        let layout = Layout::new(&self.covered, output.layout.strides(), output.layout.offset());
        let (target, index) = (ViewMut { layout: &layout, ..output }, self.index.input()?);
        if !device.try_launch("scatter_extreme", |backend| {
            backend.scatter_extreme(target, self.dim, index, values.input()?, greatest)
        })? {
            result = self.combined(
                &result,
                &values,
                neutral,
                if greatest { |a, b| a.maximum(b) } else { |a, b| a.minimum(b) },
            )?;
        }
        let (own, found) = (start.detach(), result.clone());
        Ok(record_joint(result, &[Some(start), Some(source)], Retention::Free, move |step| {
            let is_tie = |values: &Tensor, found: &Tensor| {
                pointwise([values, found], values.dtype(), |[x, y]| x.eq(y).or(x.is_nan()))
            };
            let (own_ties, ties) = (is_tie(&own, &found)?, is_tie(&values, &found.gather(self.dim, &self.index)?)?);
            let share = step.grad.div(own_ties.scatter_add(self.dim, &self.index, &ties)?)?;
            let among = |ties: &Tensor, share: &Tensor| {
                pointwise([ties, share], share.dtype(), |[tie, share]| tie.select(share, 0.0))
            };
            Ok(smallvec![
                step.if_needed(0, || among(&own_ties, &share))?,
                step.if_needed(1, || among(&ties, &share.gather(self.dim, &self.index)?))?,
            ])
        }))
    }
}
