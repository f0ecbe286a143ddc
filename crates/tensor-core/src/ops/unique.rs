//! The distinct elements or slices of a tensor. Their number is a size, so a GPU waits for it.

use crate::call::op;
use crate::error::{Result, bail};
use crate::{DType, Dims, Tensor};

/// What [`Tensor::unique_all`] and [`Tensor::unique_consecutive`] give.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unique {
    /// The distinct elements or slices.
    pub values: Tensor,
    /// For each of the input's, its `i64` place among them.
    pub inverse: Tensor,
    /// How often each occurs, as `i64`.
    pub counts: Tensor,
}

impl Tensor {
    /// The distinct elements, ascending.
    #[doc = example!("assert_eq!(Tensor::new([[3, 1], [3, 2]], &cpu)?.unique()?.to_vec::<i32>()?, [1, 2, 3]);")]
    #[track_caller]
    pub fn unique(&self) -> Result<Tensor> {
        op("unique", self, || {
            if let Some(values) = self.distinct_by_marking()? {
                return Ok(values);
            }
            let (sorted, _) = self.reshape(-1)?.sort(0, false)?;
            sorted.masked_select(&starts_of_runs(&sorted.unsqueeze(1)?)?)
        })
    }

    /// The distinct slices along `dim` in lexicographic order, or with `..` the distinct elements, with their counts.
    #[doc = example!(
        "let found = Tensor::new([3, 1, 3], &cpu)?.unique_all(..)?;",
        "assert_eq!((found.inverse.to_vec::<i64>()?, found.counts.to_vec::<i64>()?), (vec![1, 0, 1], vec![1, 2]));",
    )]
    #[track_caller]
    pub fn unique_all(&self, dim: impl Dims) -> Result<Unique> {
        op("unique_all", self, || self.distinct(&dim.to_dims().dims, true))
    }

    /// The same without sorting: only equal neighbours count as one.
    #[doc = example!(
        "assert_eq!(Tensor::new([3, 3, 1, 3], &cpu)?.unique_consecutive(..)?.values.to_vec::<i32>()?, [3, 1, 3]);",
    )]
    #[track_caller]
    pub fn unique_consecutive(&self, dim: impl Dims) -> Result<Unique> {
        op("unique_consecutive", self, || self.distinct(&dim.to_dims().dims, false))
    }

    /// Labels and ids lie in a narrow range, and marking them in a table of it is much faster than sorting.
    fn distinct_by_marking(&self) -> Result<Option<Tensor>> {
        /// A place in the table is a byte, so it is then no larger than the order of a sort.
        const PLACES_PER_ELEMENT: u64 = 8;
        if !self.dtype().is_integer() || self.dtype() == DType::U64 || self.numel() == 0 {
            return Ok(None);
        }
        let values = self.reshape(-1)?.cast(DType::I64)?;
        let (least, greatest) = (values.min()?.item::<i64>()?, values.max()?.item::<i64>()?);
        if greatest.abs_diff(least) / PLACES_PER_ELEMENT >= self.numel() as u64 {
            return Ok(None);
        }
        let marks = Tensor::zeros(greatest - least + 1, DType::Bool, self.device())?.index_fill(
            0,
            &values.sub(least)?,
            true,
        )?;
        marks.nonzero()?.reshape(-1)?.add(least)?.cast(self.dtype()).map(Some)
    }

    fn distinct(&self, dims: &[i64], sorts: bool) -> Result<Unique> {
        let (source, dim) = match dims {
            [] => (self.reshape(-1)?, 0),
            &[dim] => (self.clone(), self.existing_dim(dim)?),
            _ => bail!(Shape, "expected one dimension or `..`, not {dims:?}"),
        };
        let count = source.dims()[dim];
        let rows = source.detach().movedim(dim, 0)?.reshaped(&[count, source.numel() / count.max(1)])?;
        let mut order = Tensor::positions(count, self.device())?;
        // Sorts are stable, so the first column goes last.
        for column in rows.iter(1)?.rev().filter(|_| sorts) {
            order = order.take(&column.take(&order)?.argsort(0, false)?)?;
        }
        let is_start = starts_of_runs(&rows.index_select(0, &order)?)?;
        let starts = is_start.nonzero()?.reshape(-1)?;
        let inverse = order.zeros_like()?.index_copy(0, &order, &is_start.cumsum(0)?.sub(1)?)?;
        Ok(Unique {
            values: source.index_select(dim, &order.take(&starts)?)?,
            inverse: if dims.is_empty() { inverse.reshaped(self.dims())? } else { inverse },
            counts: starts.pad([0, 1], count)?.diff(1, 0)?,
        })
    }
}

/// Whether each row differs from the one before it.
fn starts_of_runs(rows: &Tensor) -> Result<Tensor> {
    let Some(pairs) = rows.dims()[0].checked_sub(1) else { return Tensor::zeros(0, DType::Bool, rows.device()) };
    let differs = rows.narrow(0, 1, pairs)?.ne(rows.narrow(0, 0, pairs)?)?;
    if rows.dims()[1] == 1 { differs.squeeze(1)? } else { differs.any(1)? }.pad([1, 0], true)
}
