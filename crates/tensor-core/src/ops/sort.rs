//! Sorting, and the order statistics that follow from it.

use std::ops::Range;

use crate::args::{non_negative, resolve_dim};
use crate::backend::{Backend, Layout};
use crate::call::op;
use crate::error::{Result, ensure};
use crate::shape::PerDim;
use crate::value::Fresh;
use crate::{DType, Dims, Int, Ints, Keep, Tensor};

/// What [`Tensor::quantile`] gives for a rank that falls between two elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuantileMethod {
    /// The point on the line between them.
    #[default]
    Linear,
    /// The lesser.
    Lower,
    /// The greater.
    Higher,
    /// The nearer; at a tie, the one of even rank.
    Nearest,
    /// Their mean.
    Midpoint,
}

impl Tensor {
    /// The `i64` positions that sort along `dim`. Equal values keep their order, and NaN is the greatest.
    #[doc = example!("assert_eq!(Tensor::new([3, 1, 2], &cpu)?.argsort(0, false)?.to_vec::<i64>()?, [1, 2, 0]);")]
    #[track_caller]
    pub fn argsort(&self, dim: impl Int, descending: bool) -> Result<Tensor> {
        op("argsort", self, || self.sorting_order(resolve_dim(dim, self.rank())?, descending))
    }

    fn sorting_order(&self, dim: usize, descending: bool) -> Result<Tensor> {
        let keys = self.detach().transpose(dim, -1)?.contiguous()?;
        let mut order = Fresh::new(keys.dims(), DType::I64, self.device())?;
        if !order.is_empty() {
            let rows = keys.reshape((-1, keys.dims().last().copied().unwrap_or(1)))?;
            let (layout, rows) = (Layout::contiguous(rows.dims()), rows.input()?);
            self.device().launch("argsort", |backend| backend.argsort(rows, descending, order.view_mut_as(&layout)))?;
        }
        order.finish().transpose(dim, -1)
    }

    /// The part `ranks` of [`argsort`](Tensor::argsort) along the last dimension, which may take no whole sort.
    fn positions_of_ranks(&self, ranks: Range<usize>, descending: bool) -> Result<Tensor> {
        let (keys, mut dims) = (self.detach().contiguous()?, PerDim::from_slice(self.dims()));
        let length = std::mem::replace(&mut dims[self.rank() - 1], ranks.len());
        let mut positions = Fresh::new(&dims, DType::I64, self.device())?;
        if positions.is_empty() {
            return Ok(positions.finish());
        }
        let rows = keys.reshape((-1, length))?;
        let (layout, rows) = (Layout::contiguous(&[rows.dims()[0], ranks.len()]), rows.input()?);
        let select =
            |backend: &dyn Backend| backend.select_ranks(rows, descending, ranks.start, positions.view_mut_as(&layout));
        if self.device().try_launch("select_ranks", select)? {
            return Ok(positions.finish());
        }
        keys.argsort(-1, descending)?.narrow(-1, ranks.start, ranks.len())
    }

    /// The values in the order of [`argsort`](Tensor::argsort), and that order.
    #[doc = example!("assert_eq!(Tensor::new([3, 1, 2], &cpu)?.sort(0, true)?.0.to_vec::<i32>()?, [3, 2, 1]);")]
    #[track_caller]
    pub fn sort(&self, dim: impl Int, descending: bool) -> Result<(Tensor, Tensor)> {
        op("sort", self, || {
            let order = self.argsort(dim, descending)?;
            Ok((self.gather(dim, &order)?, order))
        })
    }

    /// The values in the stable order that sorts `keys` along `dim`, and the sorted keys. The keys have the same shape,
    /// or are a vector with one key for each index of `dim`.
    #[doc = example!(
        "let (values, _keys) = Tensor::new([10, 20, 30], &cpu)?.sort_by_key(&Tensor::new([2, 1, 2], &cpu)?, 0, false)?;",
        "assert_eq!(values.to_vec::<i32>()?, [20, 10, 30]);",
    )]
    #[track_caller]
    pub fn sort_by_key(&self, keys: &Tensor, dim: impl Int, descending: bool) -> Result<(Tensor, Tensor)> {
        op("sort_by_key", (self, keys), || {
            if keys.dims() == self.dims() {
                let (keys, order) = keys.sort(dim, descending)?;
                return Ok((self.gather(dim, &order)?, keys));
            }
            ensure!(keys.dims() == [self.size(dim)?], Shape, "expected a key for each element, or for each index");
            let (keys, order) = keys.sort(0, descending)?;
            Ok((self.index_select(dim, &order)?, keys))
        })
    }

    /// [`sort`](Tensor::sort) within consecutive segments of `dim`, whose `lengths` must add up to its size. Positions
    /// count from the start of the dimension.
    #[doc = example!(
        "let (values, _order) = Tensor::new([9, 8, 3, 1, 2], &cpu)?.segmented_sort([2, 3], 0, false)?;",
        "assert_eq!(values.to_vec::<i32>()?, [8, 9, 1, 2, 3]);",
    )]
    #[track_caller]
    pub fn segmented_sort(&self, lengths: impl Ints, dim: impl Int, descending: bool) -> Result<(Tensor, Tensor)> {
        op("segmented_sort", self, || {
            let (lengths, size, device) = (lengths.to_list(), self.size(dim)?, self.device());
            let total = non_negative(&lengths, "list of lengths")?.into_iter().fold(0, usize::saturating_add);
            ensure!(total == size, Shape, "the lengths add up to {total}, not {size}");
            let segment =
                Tensor::positions(lengths.len(), device)?.repeat_interleave(Tensor::new(&lengths[..], device)?, 0)?;
            // Sorting by value and then, stably, by segment takes two sorts however many segments there are.
            let by_value = self.argsort(dim, descending)?;
            let (order, _) = by_value.sort_by_key(&segment.take(&by_value)?, dim, false)?;
            Ok((self.gather(dim, &order)?, order))
        })
    }

    /// The `k` largest or smallest values along `dim`, the most extreme first, and their positions.
    #[doc = example!("assert_eq!(Tensor::new([3, 9, 1, 5], &cpu)?.topk(2, 0, true)?.1.to_vec::<i64>()?, [1, 3]);")]
    #[track_caller]
    pub fn topk(&self, k: usize, dim: impl Int, largest: bool) -> Result<(Tensor, Tensor)> {
        op("topk", self, || {
            let dim = resolve_dim(dim, self.rank())?;
            let size = self.dims().get(dim).copied().unwrap_or(1);
            ensure!(k <= size, InvalidArgument, "there are no {k} values among {size}");
            let order = match self.rank() {
                0 => self.argsort(dim, largest)?,
                _ => self.detach().transpose(dim, -1)?.positions_of_ranks(0..k, largest)?.transpose(dim, -1)?,
            };
            Ok((self.gather(dim, &order)?, order))
        })
    }

    /// The median of all elements: the lower of two middles, or NaN if there is one or there are no floats.
    #[doc = example!("assert_eq!(Tensor::new([[4, 1], [3, 2]], &cpu)?.median()?.item::<i32>()?, 2);")]
    #[track_caller]
    pub fn median(&self) -> Result<Tensor> {
        op("median", self, || {
            if self.numel() == 0 && self.dtype().is_float() { self.mean(..) } else { Ok(self.median_dim(..)?.0) }
        })
    }

    /// PyTorch's `median(dim)`: the medians and their positions.
    #[doc = example!("assert_eq!(Tensor::new([[4, 1, 2]], &cpu)?.median_dim(1)?.1.to_vec::<i64>()?, [2]);")]
    #[track_caller]
    pub fn median_dim(&self, dim: impl Dims) -> Result<(Tensor, Tensor)> {
        self.reducing("median_dim", dim, |reduction| {
            self.chosen(&reduction, |rows| {
                let middle = (reduction.count - 1) / 2;
                rows.unless_nan(&rows.positions_of_ranks(middle..middle + 1, false)?)
            })
        })
    }

    /// The value below which the fraction `q` of the floats over `dims` lies, or NaN if there is one.
    #[doc = example!(
        "let x = Tensor::new([0.0, 10.0], &cpu)?;",
        "assert_eq!(x.quantile(0.25, 0, QuantileMethod::Linear)?.item::<f64>()?, 2.5);",
    )]
    #[track_caller]
    pub fn quantile(&self, q: f64, dims: impl Dims, method: QuantileMethod) -> Result<Tensor> {
        self.reducing("quantile", dims, |reduction| {
            self.check_float()?;
            ensure!((0.0..=1.0).contains(&q), InvalidArgument, "the fraction {q} is outside 0..=1");
            ensure!(reduction.count > 0, Shape, "there is no quantile of no elements");
            let (rows, _) = reduction.rows(self)?;
            let rank = q * (reduction.count - 1) as f64;
            let (below, above) = (rank.floor() as usize, rank.ceil() as usize);
            let neighbours = rows.gather(-1, &rows.unless_nan(&rows.positions_of_ranks(below..above + 1, false)?)?)?;
            let at = |rank: f64| neighbours.narrow(-1, rank as usize - below, 1);
            let value = match method {
                QuantileMethod::Lower => at(rank.floor()),
                QuantileMethod::Higher => at(rank.ceil()),
                QuantileMethod::Nearest => at(rank.round_ties_even()),
                QuantileMethod::Linear => at(rank.floor())?.lerp(at(rank.ceil())?, rank.fract()),
                QuantileMethod::Midpoint => at(rank.floor())?.lerp(at(rank.ceil())?, 0.5),
            };
            value?.reshaped(&reduction.result)
        })
    }

    /// The `k`-th smallest along `dim`, counting from 1, and its index.
    #[doc = example!("assert_eq!(Tensor::new([5, 1, 3], &cpu)?.kthvalue(2, 0)?.0.item::<i32>()?, 3);")]
    #[track_caller]
    pub fn kthvalue(&self, k: usize, dim: impl Dims) -> Result<(Tensor, Tensor)> {
        self.reducing("kthvalue", dim, |reduction| {
            ensure!(
                (1..=reduction.count).contains(&k),
                InvalidArgument,
                "k is {k}, but must be in 1..={}",
                reduction.count
            );
            self.chosen(&reduction, |rows| rows.positions_of_ranks(k - 1..k, false))
        })
    }

    /// In each row these positions, or else that of the first NaN.
    fn unless_nan(&self, positions: &Tensor) -> Result<Tensor> {
        self.isnan()?.any(Keep(-1))?.where_cond(self.argmax(Keep(-1))?, positions)
    }
}
