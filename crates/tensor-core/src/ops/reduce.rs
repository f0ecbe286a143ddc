//! Sums, products and extremes over dimensions.

use crate::args::{DimList, resolve_dims, resolve_shape};
use crate::autograd::{Retention, record};
use crate::backend::{Class, Layout, ReduceOp};
use crate::call::op;
use crate::error::{Result, bail, ensure};
use crate::pointwise::{Signature, pointwise};
use crate::shape::PerDim;
use crate::sort_indices::sort_indices;
use crate::value::Fresh;
use crate::{DType, Dims, Ints, Keep, Tensor, fusion};

/// The dimensions that a reduction runs over, and the shapes that follow.
#[derive(Clone)]
pub(super) struct Reduction {
    mask: u64,
    /// The input's shape with 1 for each reduced size.
    pub kept: PerDim,
    pub result: PerDim,
    /// The number of elements that go into each of the result.
    pub count: usize,
}

impl Reduction {
    pub fn new(tensor: &Tensor, dims: &DimList) -> Result<Reduction> {
        let named = resolve_dims(&dims.dims, tensor.rank())?;
        Ok(Reduction::of(tensor.dims(), dims.keep, |dim| named.is_empty() || named.contains(&dim)))
    }

    fn of(sizes: &[usize], keep: bool, is_reduced: impl Fn(usize) -> bool) -> Reduction {
        let mut reduction = Reduction { mask: 0, kept: sizes.into(), result: PerDim::new(), count: 1 };
        for (dim, &size) in sizes.iter().enumerate() {
            if is_reduced(dim) {
                reduction.mask |= 1 << dim;
                reduction.count *= size;
                reduction.kept[dim] = 1;
            }
            if keep || !is_reduced(dim) {
                reduction.result.push(reduction.kept[dim]);
            }
        }
        reduction
    }

    /// The same, with the reduced dimensions kept.
    pub fn keeping(&self) -> Reduction {
        Reduction { result: self.kept.clone(), ..self.clone() }
    }

    /// `tensor` as `[other dimensions.., count]`, and the order that its dimensions were put in.
    pub fn rows(&self, tensor: &Tensor) -> Result<(Tensor, PerDim)> {
        let mut order: PerDim = (0..tensor.rank()).collect();
        sort_indices(&mut order, |dim| self.mask >> dim & 1);
        let others = &order[..order.len() - self.mask.count_ones() as usize];
        let dims: PerDim = others.iter().map(|&dim| tensor.dims()[dim]).chain([self.count]).collect();
        Ok((tensor.permuted(order.clone()).reshaped(&dims)?, order))
    }

    /// Autograd does not see this.
    fn run(&self, kind: ReduceOp, input: &Tensor, class: Class, dtype: DType) -> Result<Tensor> {
        let mut output = Fresh::new(&self.result, dtype, input.device())?;
        match kind {
            ReduceOp::Sum if self.count == 0 => return output.filled(0),
            ReduceOp::Prod if self.count == 0 => return output.filled(1),
            _ => ensure!(self.count > 0, Shape, "there is no extreme of no elements"),
        }
        if !output.is_empty() {
            fusion::reduce(kind, input.value(), class, self.mask, output.view_mut_as(&Layout::contiguous(&self.kept)))?;
        }
        Ok(output.finish())
    }

    pub fn sum(&self, input: &Tensor, dtype: DType) -> Result<Tensor> {
        if input.dtype().is_complex() {
            let with_parts = |dims: &PerDim| dims.iter().copied().chain([2]).collect();
            let of_parts = Reduction { kept: with_parts(&self.kept), result: with_parts(&self.result), ..*self };
            return of_parts.sum(&input.view_as_real()?, dtype.real())?.view_as_complex();
        }
        let sum = self.run(ReduceOp::Sum, input, accumulator_class(input.dtype()), dtype)?;
        let (kept, shape) = (self.kept.clone(), input.shape().clone());
        Ok(record(sum, input, Retention::Keep, move |step| step.grad.reshaped(&kept)?.expanded(&shape)))
    }

    /// The sum divided by `divisor`, rounded once.
    pub fn sum_over(&self, input: &Tensor, divisor: f64) -> Result<Tensor> {
        pointwise([&self.sum(input, input.dtype().widened())?], input.dtype(), |[sum]| sum / divisor)
    }

    pub fn extreme(&self, kind: ReduceOp, input: &Tensor) -> Result<Tensor> {
        let extreme = self.run(kind, input, Signature::from(input.dtype()).class, input.dtype())?;
        let (reduction, values, found) = (self.keeping(), input.detach(), extreme.detach());
        Ok(record(extreme, input, Retention::Free, move |step| {
            let (dtype, kept) = (values.dtype(), &reduction.kept);
            let ties = pointwise([&values, &found.reshaped(kept)?], dtype, |[x, y]| x.eq(y).or(x.is_nan()))?;
            let count = reduction.sum(&ties, dtype.widened())?;
            pointwise([&step.grad.reshaped(kept)?, &ties, &count], dtype, |[grad, tie, count]| {
                tie.select(grad / count, 0.0)
            })
        }))
    }

    /// Over several dimensions the position counts in their row-major order.
    pub fn position(&self, kind: ReduceOp, input: &Tensor) -> Result<Tensor> {
        let class = Signature::from(input.dtype()).class;
        if self.mask.count_ones() == 1 {
            return self.run(kind, input, class, DType::I64);
        }
        let (rows, _) = self.rows(&input.detach())?;
        let last = Reduction::of(rows.dims(), false, |dim| dim + 1 == rows.rank());
        last.run(kind, &rows, class, DType::I64)?.reshaped(&self.result)
    }
}

fn accumulator_class(dtype: DType) -> Class {
    Class::of(accumulator_dtype(dtype))
}

/// Integers and bool add up in `i64`.
pub(super) fn accumulator_dtype(dtype: DType) -> DType {
    if dtype.has_gradients() { dtype } else { DType::I64 }
}

impl Tensor {
    /// Whether the host can see that none of these products met a zero or left the range. Dividing one by a factor then
    /// gives the product of the others.
    pub(super) fn is_seen_normal(&self) -> bool {
        self.as_slice::<f32>().is_ok_and(|all| all.iter().fold(true, |are, product| are & product.is_normal()))
            || self.as_slice::<f64>().is_ok_and(|all| all.iter().fold(true, |are, product| are & product.is_normal()))
    }

    #[track_caller]
    pub(super) fn reducing<T>(
        &self,
        name: &'static str,
        dims: impl Dims,
        body: impl FnOnce(Reduction) -> Result<T>,
    ) -> Result<T> {
        op(name, self, || body(Reduction::new(self, &dims.to_dims())?))
    }

    /// The sum over `dims`. Integers and bool give `i64`; halves add up in `f32`.
    #[doc = example!(
        "let x = Tensor::new([[1, 2], [3, 4]], &cpu)?;",
        "assert_eq!(x.sum(0)?.to_vec::<i64>()?, [4, 6]);",
        "assert_eq!(x.sum(..)?.item::<i64>()?, 10);",
    )]
    #[track_caller]
    pub fn sum(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("sum", dims, |reduction| reduction.sum(self, accumulator_dtype(self.dtype())))
    }

    /// The mean of floats over `dims`.
    #[doc = example!("assert_eq!(Tensor::new([[1.0, 2.0], [3.0, 4.0]], &cpu)?.mean(-1)?.to_vec::<f64>()?, [1.5, 3.5]);")]
    #[track_caller]
    pub fn mean(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("mean", dims, |reduction| {
            if self.dtype().is_complex() {
                return reduction.sum(self, self.dtype())?.div(reduction.count as f64);
            }
            self.check_float()?;
            reduction.sum_over(self, reduction.count as f64)
        })
    }

    /// Sums over the dimensions that broadcasting `shape` to this tensor's would repeat.
    #[doc = example!("assert_eq!(Tensor::new([[1, 2], [3, 4]], &cpu)?.sum_to_size([2, 1])?.to_vec::<i64>()?, [3, 7]);")]
    #[track_caller]
    pub fn sum_to_size(&self, shape: impl Ints) -> Result<Tensor> {
        op("sum_to_size", self, || self.summed_to(&resolve_shape(&shape)?, accumulator_dtype(self.dtype())))
    }

    pub(crate) fn summed_to(&self, dims: &[usize], dtype: DType) -> Result<Tensor> {
        if dims == self.dims() {
            return self.cast(dtype);
        }
        let target = Layout::contiguous(dims);
        let repeated = target.broadcast_to(self.dims())?;
        if target.numel() == self.numel() {
            return self.cast(dtype)?.reshaped(dims);
        }
        let reduction = Reduction::of(self.dims(), true, |dim| repeated.strides()[dim] == 0);
        Reduction { result: dims.into(), ..reduction }.sum(self, dtype)
    }

    /// The product over `dims`. Integers and bool give `i64`.
    #[doc = example!("assert_eq!(Tensor::new([2, 3, 4], &cpu)?.prod(..)?.item::<i64>()?, 24);")]
    #[track_caller]
    pub fn prod(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("prod", dims, |reduction| {
            let dtype = self.dtype();
            let product = reduction.run(ReduceOp::Prod, self, accumulator_class(dtype), accumulator_dtype(dtype))?;
            let (input, saved) = (self.clone(), product.clone());
            Ok(record(product, self, Retention::Free, move |step| {
                if !step.higher_order && saved.is_seen_normal() {
                    let (product, grad) = (saved.reshaped(&reduction.kept)?, step.grad.reshaped(&reduction.kept)?);
                    return pointwise([&product, &input, &grad], dtype, |[product, x, grad]| product / x * grad);
                }
                let (rows, order) = reduction.rows(&input.widened()?)?;
                let sizes: PerDim = order.iter().map(|&dim| input.dims()[dim]).collect();
                let others = rows.products_of_others(-1)?.reshaped(&sizes)?;
                let restored = others.movedim((0..order.len()).collect::<Vec<_>>(), &order[..])?;
                restored.mul(step.grad.reshaped(&reduction.kept)?)
            }))
        })
    }

    /// The greatest value over `dims`, or NaN if there is one. Equal extremes share the gradient.
    #[doc = example!("assert_eq!(Tensor::new([[1, 4], [3, 2]], &cpu)?.amax(0)?.to_vec::<i32>()?, [3, 4]);")]
    #[track_caller]
    pub fn amax(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("amax", dims, |reduction| reduction.extreme(ReduceOp::Max, self))
    }

    /// The least value over `dims`, or NaN if there is one. Equal extremes share the gradient.
    #[doc = example!("assert_eq!(Tensor::new([[1, 4], [3, 2]], &cpu)?.amin(0)?.to_vec::<i32>()?, [1, 2]);")]
    #[track_caller]
    pub fn amin(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("amin", dims, |reduction| reduction.extreme(ReduceOp::Min, self))
    }

    /// The greatest element: `amax(..)`.
    #[doc = example!("assert_eq!(Tensor::new([[1, 4], [3, 2]], &cpu)?.max()?.item::<i32>()?, 4);")]
    #[track_caller]
    pub fn max(&self) -> Result<Tensor> {
        op("max", self, || self.amax(..))
    }

    /// The least element: `amin(..)`.
    #[doc = example!("assert_eq!(Tensor::new([[1, 4], [3, 2]], &cpu)?.min()?.item::<i32>()?, 1);")]
    #[track_caller]
    pub fn min(&self) -> Result<Tensor> {
        op("min", self, || self.amin(..))
    }

    /// The `i64` position of the first greatest value, or of the first NaN. Over several dimensions it counts in their
    /// row-major order.
    #[doc = example!("assert_eq!(Tensor::new([[1, 4], [3, 2]], &cpu)?.argmax(-1)?.to_vec::<i64>()?, [1, 0]);")]
    #[track_caller]
    pub fn argmax(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("argmax", dims, |reduction| reduction.position(ReduceOp::ArgMax, self))
    }

    /// As [`argmax`](Tensor::argmax), for the least value.
    #[doc = example!("assert_eq!(Tensor::new([[5, 4], [1, 2]], &cpu)?.argmin(..)?.item::<i64>()?, 2);")]
    #[track_caller]
    pub fn argmin(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("argmin", dims, |reduction| reduction.position(ReduceOp::ArgMin, self))
    }

    /// PyTorch's `max(dim)`: the values at [`argmax`](Tensor::argmax), which alone get a gradient, and the positions.
    #[doc = example!(
        "let (values, positions) = Tensor::new([[1, 4], [3, 2]], &cpu)?.max_dim(1)?;",
        "assert_eq!((values.to_vec::<i32>()?, positions.to_vec::<i64>()?), (vec![4, 3], vec![1, 0]));",
    )]
    #[track_caller]
    pub fn max_dim(&self, dim: impl Dims) -> Result<(Tensor, Tensor)> {
        self.reducing("max_dim", dim, |reduction| self.chosen(&reduction, |rows| rows.argmax(Keep(-1))))
    }

    /// PyTorch's `min(dim)`: the values at [`argmin`](Tensor::argmin), and the positions.
    #[doc = example!("assert_eq!(Tensor::new([[1, 4], [3, 2]], &cpu)?.min_dim(1)?.0.to_vec::<i32>()?, [1, 2]);")]
    #[track_caller]
    pub fn min_dim(&self, dim: impl Dims) -> Result<(Tensor, Tensor)> {
        self.reducing("min_dim", dim, |reduction| self.chosen(&reduction, |rows| rows.argmin(Keep(-1))))
    }

    /// The values at the position that `choose` gives for each of the reduction's rows, and those positions.
    pub(super) fn chosen(
        &self,
        reduction: &Reduction,
        choose: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        if reduction.count == 0 {
            bail!(Shape, "there are no elements to choose from");
        }
        let (rows, _) = reduction.rows(self)?;
        let positions = choose(&rows)?;
        Ok((rows.gather(-1, &positions)?.reshaped(&reduction.result)?, positions.reshaped(&reduction.result)?))
    }

    /// Whether any element over `dims` is not 0.
    #[doc = example!("assert_eq!(Tensor::new([[0, 4], [0, 0]], &cpu)?.any(1)?.to_vec::<bool>()?, [true, false]);")]
    #[track_caller]
    pub fn any(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("any", dims, |reduction| {
            reduction.run(ReduceOp::Sum, &self.cast(DType::Bool)?, Class::F32, DType::Bool)
        })
    }

    /// Whether no element over `dims` is 0.
    #[doc = example!("assert_eq!(Tensor::new([[0, 4], [1, 2]], &cpu)?.all(1)?.to_vec::<bool>()?, [false, true]);")]
    #[track_caller]
    pub fn all(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("all", dims, |reduction| {
            reduction.run(ReduceOp::Prod, &self.cast(DType::Bool)?, Class::F32, DType::Bool)
        })
    }

    /// How many elements over `dims` are not 0.
    #[doc = example!("assert_eq!(Tensor::new([0.5, 0.0, -1.0], &cpu)?.count_nonzero(..)?.item::<i64>()?, 2);")]
    #[track_caller]
    pub fn count_nonzero(&self, dims: impl Dims) -> Result<Tensor> {
        self.reducing("count_nonzero", dims, |reduction| reduction.sum(&self.cast(DType::Bool)?, DType::I64))
    }
}
