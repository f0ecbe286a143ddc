//! Running sums and products.

use super::reduce::accumulator_dtype;
use crate::args::resolve_dim;
use crate::autograd::{Retention, record};
use crate::backend::{Layout, ReduceOp};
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
            Ok(record(products, self, Retention::Free, move |step| input.cumprod_gradient(step.grad, dim)))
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
