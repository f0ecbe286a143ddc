//! Running sums and products.

use super::reduce::accumulator_dtype;
use super::softmax::around;
use crate::DType;
use crate::args::resolve_dim;
use crate::autograd::{Retention, record};
use crate::backend::{Backend, Layout, ReduceOp};
use crate::call::op;
use crate::value::Fresh;
use crate::{Int, Result, Tensor};

impl Tensor {
    /// The running sum along `dim`. Integers and bool give `i64`.
    #[doc = example!("assert_eq!(Tensor::new([1, 2, 3], &cpu)?.cumsum(0)?.to_vec::<i64>()?, [1, 3, 6]);")]
    #[track_caller]
    pub fn cumsum(&self, dim: impl Int) -> Result<Tensor> {
        op("cumsum", self, || {
            let dim = resolve_dim(dim, self.rank())?;
            if self.dtype().is_complex() {
                return self.at_least_1d()?.view_as_real()?.cumsum(dim)?.view_as_complex()?.reshaped(self.dims());
            }
            let sums = self.scanned(ReduceOp::Sum, dim)?;
            Ok(record(sums, self, Retention::Keep, move |step| step.grad.flip(dim)?.cumsum(dim)?.flip(dim)))
        })
    }

    /// The running product along `dim`. Integers and bool give `i64`.
    #[doc = example!("assert_eq!(Tensor::new([2, 3, 4], &cpu)?.cumprod(0)?.to_vec::<i64>()?, [2, 6, 24]);")]
    #[track_caller]
    pub fn cumprod(&self, dim: impl Int) -> Result<Tensor> {
        op("cumprod", self, || {
            let (dim, input) = (resolve_dim(dim, self.rank())?, self.clone());
            let products = self.scanned(ReduceOp::Prod, dim)?;
            let saved = products.detach();
            Ok(record(products, self, Retention::Free, move |step| {
                if !step.higher_order && saved.is_seen_normal() {
                    let sums = saved.mul(step.grad)?.flip(dim)?.cumsum(dim)?.flip(dim)?;
                    if sums.is_seen_normal() {
                        return sums.div(&input);
                    }
                }
                input.cumprod_gradient(step.grad, dim)
            }))
        })
    }

    fn scanned(&self, kind: ReduceOp, dim: usize) -> Result<Tensor> {
        let dtype = accumulator_dtype(self.dtype());
        let input = self.detach().cast(dtype.widened())?.contiguous()?;
        if self.numel() <= 1 {
            return input.cast(dtype);
        }
        let dims = self.dims();
        let rows = input.reshaped(&[dims[..dim].iter().product(), dims[dim], dims[dim + 1..].iter().product()])?;
        let (mut output, layout, rows) = (Fresh::like(&input)?, Layout::contiguous(rows.dims()), rows.input()?);
        self.device().launch("scan", |backend| backend.scan(kind, rows, output.view_mut_as(&layout)))?;
        output.finish().cast(dtype)
    }

    /// Element `k` is `products_before[k] * tail[k]`, where `tail[k] = grad[k] + x[k + 1] * tail[k + 1]`. Solving that
    /// by doubling divides by nothing, so zeros need no special case in any derivative.
    fn cumprod_gradient(&self, grad: &Tensor, dim: usize) -> Result<Tensor> {
        if self.numel() <= 1 {
            return Ok(grad.clone());
        }
        let x = self.widened()?.transpose(dim, -1)?;
        let ahead = |values: &Tensor, distance: i64| values.pad([-distance, distance], 0);
        let (mut tail, mut factor, mut distance) = (grad.widened()?.transpose(dim, -1)?, ahead(&x, 1)?, 1);
        while distance < self.dims()[dim] as i64 {
            tail = tail.add(factor.mul(ahead(&tail, distance)?)?)?;
            factor = factor.mul(ahead(&factor, distance)?)?;
            distance *= 2;
        }
        x.products_before()?.mul(tail)?.transpose(dim, -1)
    }

    fn products_before(&self) -> Result<Tensor> {
        self.pad([1, -1], 1)?.cumprod(-1)
    }

    /// For each element, the product of the others along `dim`, without dividing.
    pub(crate) fn products_of_others(&self, dim: impl Int) -> Result<Tensor> {
        if self.numel() == 0 {
            return Ok(self.clone());
        }
        let x = self.transpose(dim, -1)?;
        x.products_before()?.mul(x.flip(-1)?.products_before()?.flip(-1)?)?.transpose(dim, -1)
    }
}

/// A scan along `dim` in a logarithmic number of passes. `combine` is given the results that end a distance earlier,
/// those that they go before, and the distance.
pub(super) fn by_doubling(
    mut values: Tensor,
    dim: usize,
    combine: impl Fn(&Tensor, &Tensor, usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let length = if values.numel() == 0 { 0 } else { values.dims()[dim] };
    for distance in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < length) {
        let later = combine(
            &values.narrow(dim, 0, length - distance)?,
            &values.narrow(dim, distance, length - distance)?,
            distance,
        )?;
        values = Tensor::cat(&[values.narrow(dim, 0, distance)?, later], dim)?;
    }
    Ok(values)
}

impl Tensor {
    /// The greatest so far along `dim`, and its index. The last of equal values wins, and NaN beats any number.
    #[doc = example!(
        "let (values, indices) = Tensor::new([1, 3, 2, 3], &cpu)?.cummax(0)?;",
        "assert_eq!((values.to_vec::<i32>()?, indices.to_vec::<i64>()?), (vec![1, 3, 3, 3], vec![0, 1, 1, 3]));",
    )]
    #[track_caller]
    pub fn cummax(&self, dim: impl Int) -> Result<(Tensor, Tensor)> {
        op("cummax", self, || self.running_extreme(resolve_dim(dim, self.rank())?, true))
    }

    /// The least so far, likewise.
    #[doc = example!("assert_eq!(Tensor::new([2, 3, 1], &cpu)?.cummin(0)?.0.to_vec::<i32>()?, [2, 2, 1]);")]
    #[track_caller]
    pub fn cummin(&self, dim: impl Int) -> Result<(Tensor, Tensor)> {
        op("cummin", self, || self.running_extreme(resolve_dim(dim, self.rank())?, false))
    }

    fn running_extreme(&self, dim: usize, greatest: bool) -> Result<(Tensor, Tensor)> {
        let values = self.detach().at_least_1d()?;
        if values.numel() > 0 && self.dtype() != DType::U64 && !self.dtype().is_complex() {
            let (dims, dtype) = (around(values.dims(), dim), accumulator_dtype(self.dtype()).widened());
            let (lines, mut found) =
                (values.cast(dtype)?.packed_as(&dims)?, Fresh::new(&dims, DType::I64, self.device())?);
            let find = |backend: &dyn Backend| backend.running_extreme(lines.input()?, greatest, found.view_mut());
            if self.device().try_launch("running_extreme", find)? {
                let indices = found.finish().reshaped(self.dims())?;
                return Ok((self.gather(dim, &indices)?, indices));
            }
        }
        let extreme =
            |earlier: &Tensor, own: &Tensor| if greatest { earlier.maximum(own) } else { earlier.minimum(own) };
        let is_record = by_doubling(values.clone(), dim, |earlier, own, _| extreme(earlier, own))?
            .eq(&values)?
            .logical_or(values.isnan()?)?;
        let positions = Tensor::positions(values.dims()[dim], self.device())?;
        let positions = positions.reshaped(&[positions.dims(), &vec![1; values.rank() - dim - 1]].concat())?;
        let indices = by_doubling(positions.mul(&is_record)?, dim, |earlier, own, _| earlier.maximum(own))?
            .reshaped(self.dims())?;
        Ok((self.gather(dim, &indices)?, indices))
    }

    /// The logarithm of the running sum of the exponentials, without overflow.
    #[doc = example!(
        "assert_eq!(Tensor::new([1000.0, 0.0], &cpu)?.logcumsumexp(0)?.to_vec::<f64>()?, [1000.0, 1000.0]);",
    )]
    #[track_caller]
    pub fn logcumsumexp(&self, dim: impl Int) -> Result<Tensor> {
        op("logcumsumexp", self, || {
            let (dim, dtype) = (resolve_dim(dim, self.rank())?, self.dtype().floating());
            self.dtype().check_real()?;
            let sums =
                by_doubling(self.cast(dtype.widened())?.at_least_1d()?, dim, |earlier, own, _| earlier.logaddexp(own))?;
            sums.cast(dtype)?.reshaped(self.dims())
        })
    }

    /// Each element less the one before it along `dim`, `order` times over. For bools it is their exclusive or.
    /// PyTorch's `prepend` and `append` are a [`cat`](Tensor::cat) first.
    #[doc = example!("assert_eq!(Tensor::new([1, 4, 9], &cpu)?.diff(1, -1)?.to_vec::<i32>()?, [3, 5]);")]
    #[track_caller]
    pub fn diff(&self, order: usize, dim: impl Int) -> Result<Tensor> {
        op("diff", self, || {
            let size = self.size(dim)?;
            (size - order.min(size)..size).rev().try_fold(self.unchanged(), |values, length| {
                let (earlier, later) = (values.narrow(dim, 0, length)?, values.narrow(dim, 1, length)?);
                if self.dtype() == DType::Bool { later.ne(earlier) } else { later.sub(earlier) }
            })
        })
    }
}
