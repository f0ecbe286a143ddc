//! Variance, norms and `logsumexp`: reductions that are composed of sums and extremes.

use super::reduce::Reduction;
use crate::DType;
use crate::backend::ReduceOp;
use crate::call::op;
use crate::error::{Result, ensure};
use crate::pointwise::pointwise;
use crate::{Dims, Tensor};

impl Tensor {
    /// The sum in which NaN counts as 0.
    #[doc = example!("assert_eq!(Tensor::new([1.0, f64::NAN], &cpu)?.nansum(..)?.item::<f64>()?, 1.0);")]
    #[track_caller]
    pub fn nansum(&self, dims: impl Dims) -> Result<Tensor> {
        op("nansum", self, || match self.dtype().is_float() {
            true => pointwise([self], self.dtype(), |[x]| x.is_nan().select(0.0, x))?.sum(dims),
            false => self.masked_fill(&self.isnan()?, 0)?.sum(dims),
        })
    }

    /// The mean of the elements that are not NaN, or NaN if there are none.
    #[doc = example!("assert_eq!(Tensor::new([1.0, f64::NAN, 3.0], &cpu)?.nanmean(..)?.item::<f64>()?, 2.0);")]
    #[track_caller]
    pub fn nanmean(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("nanmean", dims, |reduction| {
            self.check_float()?;
            let (is_nan, wide) = (self.isnan()?, self.dtype().widened());
            let sum = reduction.sum(&self.masked_fill(&is_nan, 0)?, wide)?;
            sum.div(reduction.sum(&is_nan.logical_not()?, DType::I64)?)?.cast(self.dtype())
        })
    }

    /// The sample variance over `dims`, which divides by `n - 1`.
    #[doc = example!("assert_eq!(Tensor::new([1.0, 3.0], &cpu)?.var(..)?.item::<f64>()?, 2.0);")]
    #[track_caller]
    pub fn var(&self, dims: impl Dims) -> Result<Tensor> {
        self.var_with_correction(dims, 1)
    }

    /// The variance that divides by `n - correction`: 0 gives the population's.
    #[doc = example!("assert_eq!(Tensor::new([1.0, 3.0], &cpu)?.var_with_correction(.., 0)?.item::<f64>()?, 1.0);")]
    #[track_caller]
    pub fn var_with_correction(&self, dims: impl Dims, correction: usize) -> Result<Tensor> {
        self.reducing("var", dims, |reduction| self.variance(&reduction, correction)?.cast(self.dtype()))
    }

    /// The sample standard deviation over `dims`. Where it is 0, so is its gradient.
    #[doc = example!("assert_eq!(Tensor::new([1.0, 3.0, 5.0], &cpu)?.std(..)?.item::<f64>()?, 2.0);")]
    #[track_caller]
    pub fn std(&self, dims: impl Dims) -> Result<Tensor> {
        self.std_with_correction(dims, 1)
    }

    /// The root of [`var_with_correction`](Tensor::var_with_correction).
    #[doc = example!("assert_eq!(Tensor::new([1.0, 5.0], &cpu)?.std_with_correction(.., 0)?.item::<f64>()?, 2.0);")]
    #[track_caller]
    pub fn std_with_correction(&self, dims: impl Dims, correction: usize) -> Result<Tensor> {
        self.reducing("std", dims, |reduction| {
            pointwise([&self.variance(&reduction, correction)?], self.dtype(), |[v]| v.eq(0.0).select(0.0, v.sqrt()))
        })
    }

    fn variance(&self, reduction: &Reduction, correction: usize) -> Result<Tensor> {
        self.check_float()?;
        let (x, mean_of) = (self.widened()?, |x: &Tensor| reduction.keeping().sum_over(x, reduction.count as f64));
        // Centring twice removes the first mean's rounding error, which would count as variance.
        let shifted = x.sub(mean_of(&x.detach())?)?;
        let squares = shifted.sub(mean_of(&shifted)?)?.square()?;
        reduction.sum_over(&squares, reduction.count.saturating_sub(correction) as f64)
    }

    /// `log(sum(exp(x)))` over `dims`, without overflow.
    #[doc = example!("assert_eq!(Tensor::new([1000.0, 0.0], &cpu)?.logsumexp(..)?.item::<f64>()?, 1000.0);")]
    #[track_caller]
    pub fn logsumexp(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("logsumexp", dims, |reduction| {
            let dtype = self.dtype().floating();
            let x = self.cast(dtype.widened())?;
            if reduction.count == 0 {
                return reduction.sum(&x, dtype)?.log();
            }
            let shift =
                reduction.keeping().extreme(ReduceOp::Max, &x.detach())?.nan_to_num(0.0, Some(0.0), Some(0.0))?;
            let sum = reduction.sum(&x.sub(&shift)?.exp()?, x.dtype())?;
            pointwise([&sum, &shift.reshaped(sum.dims())?], dtype, |[sum, shift]| sum.log() + shift)
        })
    }

    /// `sum(|x|^order)^(1 / order)` over `dims`. Order 0 counts the elements that are not 0, and an infinite order gives
    /// the greatest or the least magnitude. The gradient at 0 is 0.
    #[doc = example!("assert_eq!(Tensor::new([3.0, -4.0], &cpu)?.vector_norm(f64::INFINITY, ..)?.item::<f64>()?, 4.0);")]
    #[track_caller]
    pub fn vector_norm(&self, order: f64, dims: impl Dims) -> Result<Tensor> {
        self.reducing("vector_norm", dims, |reduction| self.norm_over(order, &reduction))
    }

    fn norm_over(&self, order: f64, reduction: &Reduction) -> Result<Tensor> {
        if self.dtype().is_complex() {
            return self.abs()?.norm_over(order, reduction);
        }
        self.check_float()?;
        ensure!(reduction.count > 0 || order >= 0.0, Shape, "no elements have no norm of order {order}");
        if order.is_infinite() {
            return reduction.extreme(if order > 0.0 { ReduceOp::Max } else { ReduceOp::Min }, &self.abs()?);
        }
        let wide = self.dtype().widened();
        let terms = pointwise([self], wide, |[x]| match order {
            0.0 => x.ne(0.0),
            1.0 => x.abs(),
            2.0 => x.square(),
            _ => x.eq(0.0).select(0f64.powf(order), x.abs().pow(order)),
        })?;
        pointwise([&reduction.sum(&terms, wide)?], self.dtype(), |[sum]| match order {
            0.0 | 1.0 => sum,
            2.0 => sum.eq(0.0).select(0.0, sum.sqrt()),
            _ => sum.eq(0.0).select(0f64.powf(1.0 / order), sum.pow(1.0 / order)),
        })
    }

    /// The L2 norm of all elements.
    #[doc = example!("assert_eq!(Tensor::new([3.0, -4.0], &cpu)?.norm()?.item::<f64>()?, 5.0);")]
    #[track_caller]
    pub fn norm(&self) -> Result<Tensor> {
        op("norm", self, || self.vector_norm(2.0, ..))
    }

    /// The sum of absolute values over `dims`, of integers too.
    #[doc = example!("assert_eq!(Tensor::new([3, -4], &cpu)?.abs_sum(..)?.item::<i64>()?, 7);")]
    #[track_caller]
    pub fn abs_sum(&self, dims: impl Dims) -> Result<Tensor> {
        op("abs_sum", self, || self.cast(super::reduce::accumulator_dtype(self.dtype()))?.abs()?.sum(dims))
    }
}
