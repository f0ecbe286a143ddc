//! Other shapes for the same elements. These ops share memory, unless their docs say otherwise.

use crate::args::{non_negative, resolve_dim, resolve_dims, resolve_shape};
use crate::autograd::{Retention, record};
use crate::backend::{Combine, Layout, MAX_RANK, OutOfRange};
use crate::call::op;
use crate::error::{Result, bail, ensure};
use crate::shape::{PerDim, check_sizes};
use crate::{Int, Ints, Tensor};

/// Sizes with the product `numel`, of which one may be given as -1.
fn infer_sizes(sizes: &[i64], numel: usize) -> Result<PerDim> {
    let free = sizes.iter().position(|&size| size == -1);
    let mut known = PerDim::from_slice(sizes);
    free.into_iter().for_each(|free| known[free] = 1);
    ensure!(known.iter().all(|&size| size >= 0), Shape, "shape {sizes:?} may hold one -1, and no other negative size");
    let mut resolved = resolve_shape(&&known[..])?;
    if let Some(free) = free {
        ensure!(resolved.numel() > 0, Shape, "-1 could be any size in shape {sizes:?}");
        resolved.0[free] = numel / resolved.numel();
    }
    ensure!(resolved.numel() == numel, Shape, "shape {sizes:?} does not hold {numel} elements");
    Ok(resolved.0)
}

impl Tensor {
    /// The elements in row-major order under another shape, in which one size may be -1. It copies if strides cannot
    /// express the result.
    #[doc = example!(
        "let batch: usize = 2;",
        "assert_eq!(Tensor::zeros([2, 3, 4], DType::F32, &cpu)?.reshape((batch, -1))?.dims(), [2, 12]);",
    )]
    #[track_caller]
    pub fn reshape(&self, shape: impl Ints) -> Result<Tensor> {
        op("reshape", self, || self.reshaped(&infer_sizes(&shape.to_list(), self.numel())?))
    }

    /// [`reshape`](Tensor::reshape), but an error where that would copy.
    #[doc = example!(
        "let x = Tensor::zeros([2, 3], DType::F32, &cpu)?;",
        "assert!(x.view(6).is_ok() && x.t()?.view(6).is_err());",
    )]
    #[track_caller]
    pub fn view(&self, shape: impl Ints) -> Result<Tensor> {
        op("view", self, || {
            let (dims, strides) = (infer_sizes(&shape.to_list(), self.numel())?, self.strides());
            ensure!(
                self.layout().reshaped(&dims).is_some(),
                Shape,
                "strides {strides:?} need a copy to become {dims:?}; `reshape` makes one"
            );
            self.reshaped(&dims)
        })
    }

    /// `dims` must hold as many elements.
    pub(crate) fn reshaped(&self, dims: &[usize]) -> Result<Tensor> {
        if dims == self.dims() {
            return Ok(self.unchanged());
        }
        check_sizes(dims)?;
        let value = match self.layout().reshaped(dims) {
            Some(layout) => self.value().with_layout(layout),
            None => self.value().copied()?.with_layout(Layout::contiguous(dims)),
        };
        let original = self.shape().clone();
        Ok(record(value.into(), self, Retention::Keep, move |step| step.grad.reshaped(&original)))
    }

    /// Merges the dimensions from `start` to `end`, both included. It copies where `reshape` would.
    #[doc = example!("assert_eq!(Tensor::zeros([2, 3, 4], DType::F32, &cpu)?.flatten(1, -1)?.dims(), [2, 12]);")]
    #[track_caller]
    pub fn flatten(&self, start: impl Int, end: impl Int) -> Result<Tensor> {
        op("flatten", self, || {
            let (start, end) = (resolve_dim(start, self.rank())?, resolve_dim(end, self.rank())?);
            ensure!(start <= end, Shape, "the first dimension, {start}, comes after the last, {end}");
            let dims = if self.rank() == 0 { &[1] } else { self.dims() };
            self.reshaped(&[&dims[..start], &[dims[start..=end].iter().product()], &dims[end + 1..]].concat())
        })
    }

    /// Splits one dimension into several, of which one may be -1.
    #[doc = example!("assert_eq!(Tensor::zeros([2, 12], DType::F32, &cpu)?.unflatten(1, [3, -1])?.dims(), [2, 3, 4]);")]
    #[track_caller]
    pub fn unflatten(&self, dim: impl Int, sizes: impl Ints) -> Result<Tensor> {
        op("unflatten", self, || {
            let (dim, dims, sizes) = (self.existing_dim(dim)?, self.dims(), sizes.to_list());
            ensure!(!sizes.is_empty(), Shape, "there must be at least one size");
            self.reshaped(&[&dims[..dim], &infer_sizes(&sizes, dims[dim])?, &dims[dim + 1..]].concat())
        })
    }

    /// Drops those of `dims` that have size 1; `..` looks at all.
    #[doc = example!(
        "let x = Tensor::zeros([1, 3, 1], DType::F32, &cpu)?;",
        "assert_eq!(x.squeeze(0)?.dims(), [3, 1]);",
        "assert_eq!(x.squeeze(..)?.dims(), [3]);",
    )]
    #[track_caller]
    pub fn squeeze(&self, dims: impl crate::Dims) -> Result<Tensor> {
        op("squeeze", self, || {
            let dims = dims.to_dims();
            let named = resolve_dims(&dims.dims, self.rank())?;
            let stays = |&(dim, &size): &(usize, &usize)| size != 1 || !(dims.all || named.contains(&dim));
            self.reshaped(&self.dims().iter().enumerate().filter(stays).map(|(_, &size)| size).collect::<PerDim>())
        })
    }

    /// Adds a dimension of size 1, which becomes dimension `dim`.
    #[doc = example!("assert_eq!(Tensor::zeros([3], DType::F32, &cpu)?.unsqueeze(-1)?.dims(), [3, 1]);")]
    #[track_caller]
    pub fn unsqueeze(&self, dim: impl Int) -> Result<Tensor> {
        op("unsqueeze", self, || {
            let mut dims = PerDim::from_slice(self.dims());
            dims.insert(resolve_dim(dim, self.rank() + 1)?, 1);
            self.reshaped(&dims)
        })
    }

    /// Reorders the dimensions: dimension `i` of the result is dimension `order[i]` of this.
    #[doc = example!("assert_eq!(Tensor::zeros([2, 3, 4], DType::F32, &cpu)?.permute([2, 0, 1])?.dims(), [4, 2, 3]);")]
    #[track_caller]
    pub fn permute(&self, order: impl Ints) -> Result<Tensor> {
        op("permute", self, || {
            let order = resolve_dims(&order.to_list(), self.rank())?;
            ensure!(order.len() == self.rank(), Shape, "the order {order:?} must name every dimension");
            Ok(self.permuted(order))
        })
    }

    pub(crate) fn permuted(&self, order: PerDim) -> Tensor {
        record(self.with_layout(self.layout().permuted(&order)), self, Retention::Keep, move |step| {
            let mut inverse = order.clone();
            order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
            Ok(step.grad.permuted(inverse))
        })
    }

    /// Swaps two dimensions.
    #[doc = example!("assert_eq!(Tensor::zeros([2, 3, 4], DType::F32, &cpu)?.transpose(0, -1)?.dims(), [4, 3, 2]);")]
    #[track_caller]
    pub fn transpose(&self, first: impl Int, second: impl Int) -> Result<Tensor> {
        op("transpose", self, || {
            let (first, second) = (resolve_dim(first, self.rank())?, resolve_dim(second, self.rank())?);
            let swapped = |dim| {
                if dim == first {
                    second
                } else if dim == second {
                    first
                } else {
                    dim
                }
            };
            Ok(self.permuted((0..self.rank()).map(swapped).collect()))
        })
    }

    /// The transpose of a matrix. A vector or a 0-d tensor stays as it is.
    #[doc = example!("assert_eq!(Tensor::zeros([2, 3], DType::F32, &cpu)?.t()?.dims(), [3, 2]);")]
    #[track_caller]
    pub fn t(&self) -> Result<Tensor> {
        op("t", self, || {
            ensure!(self.rank() <= 2, Shape, "expected at most 2 dimensions; `mt` transposes a batch of matrices");
            self.transpose(0, -1)
        })
    }

    /// The transpose of each matrix in the last two dimensions.
    #[doc = example!("assert_eq!(Tensor::zeros([5, 2, 3], DType::F32, &cpu)?.mt()?.dims(), [5, 3, 2]);")]
    #[doc(alias = "mT")]
    #[track_caller]
    pub fn mt(&self) -> Result<Tensor> {
        op("mt", self, || self.transpose(-2, -1))
    }

    /// Moves dimensions to new places. The others keep their order.
    #[doc = example!("assert_eq!(Tensor::zeros([2, 3, 4], DType::F32, &cpu)?.movedim(0, -1)?.dims(), [3, 4, 2]);")]
    #[track_caller]
    pub fn movedim(&self, source: impl Ints, destination: impl Ints) -> Result<Tensor> {
        op("movedim", self, || {
            let from = resolve_dims(&source.to_list(), self.rank())?;
            let to = resolve_dims(&destination.to_list(), self.rank())?;
            ensure!(from.len() == to.len(), Shape, "sources {from:?} and destinations {to:?} differ in number");
            let mut others = (0..self.rank()).filter(|dim| !from.contains(dim));
            let origin =
                |place| to.iter().position(|&to| to == place).map(|moved| from[moved]).or_else(|| others.next());
            Ok(self.permuted((0..self.rank()).filter_map(origin).collect()))
        })
    }

    /// Repeats the elements along dimensions of size 1 and new leading ones. A size of -1 keeps a dimension as it is.
    #[doc = example!("assert_eq!(Tensor::zeros([3, 1], DType::F32, &cpu)?.expand([2, -1, 4])?.dims(), [2, 3, 4]);")]
    #[doc(alias = "broadcast_to")]
    #[track_caller]
    pub fn expand(&self, shape: impl Ints) -> Result<Tensor> {
        op("expand", self, || {
            let mut sizes = shape.to_list();
            for (size, &own) in sizes.iter_mut().rev().zip(self.dims().iter().rev()).filter(|(size, _)| **size == -1) {
                *size = own as i64;
            }
            self.expanded(&non_negative(&sizes, "shape")?)
        })
    }

    /// Broadcasts to a shape, such as another tensor's.
    #[doc = example!(
        "let other = Tensor::zeros([2, 2], DType::F32, &cpu)?;",
        "assert_eq!(Tensor::new([1, 2], &cpu)?.broadcast_as(other.shape())?.to_vec::<i32>()?, [1, 2, 1, 2]);",
    )]
    #[doc(alias = "expand_as")]
    #[track_caller]
    pub fn broadcast_as(&self, shape: impl Ints) -> Result<Tensor> {
        op("broadcast_as", self, || self.expanded(&resolve_shape(&shape)?))
    }

    /// Repeats the whole tensor along new leading dimensions.
    #[doc = example!("assert_eq!(Tensor::zeros([3], DType::F32, &cpu)?.broadcast_left([4, 5])?.dims(), [4, 5, 3]);")]
    #[track_caller]
    pub fn broadcast_left(&self, leading: impl Ints) -> Result<Tensor> {
        op("broadcast_left", self, || self.expanded(&[&resolve_shape(&leading)?, self.dims()].concat()))
    }

    pub(crate) fn expanded(&self, dims: &[usize]) -> Result<Tensor> {
        if dims == self.dims() {
            return Ok(self.unchanged());
        }
        let expanded = self.with_layout(self.layout().broadcast_to(dims)?);
        Ok(record(expanded, self, Retention::Keep, |step| Ok(step.grad.clone())))
    }

    /// Every `step`th window of `size` indices along `dim`, with the indices of a window as a new last dimension.
    #[doc = example!("assert_eq!(Tensor::new([1, 2, 3, 4], &cpu)?.unfold(0, 2, 1)?.to_vec::<i32>()?, [1, 2, 2, 3, 3, 4]);")]
    #[track_caller]
    pub fn unfold(&self, dim: impl Int, size: usize, step: usize) -> Result<Tensor> {
        op("unfold", self, || {
            let dim = resolve_dim(dim, self.rank())?;
            let length = self.dims().get(dim).copied().unwrap_or(1);
            ensure!(step > 0, InvalidArgument, "the step must be positive");
            ensure!(size <= length, Shape, "a window of {size} is longer than dimension {dim}");
            if self.rank() == 0 {
                return self.reshaped(&[1])?.narrow(0, 0, size);
            }
            self.restrided(|layout| {
                let windows = layout.sliced(dim, 0, (length - size) / step + 1, step);
                windows.inserted(layout.rank(), size, layout.strides()[dim])
            })
        })
    }

    /// The view whose element `[i, j, ..]` is element `offset + i * strides[0] + j * strides[1] + ..` of this tensor
    /// in row-major order. It may overlap itself, and it is an error if it reaches past the last element. A tensor
    /// that is not contiguous is copied first.
    #[doc = example!(
        "let x = Tensor::new([0, 1, 2, 3, 4], &cpu)?;",
        "assert_eq!(x.as_strided([2, 2], [1, 2], 1)?.to_vec::<i32>()?, [1, 3, 2, 4]);",
        "assert!(x.as_strided([2, 2], [1, 2], 2).is_err());",
    )]
    #[track_caller]
    pub fn as_strided(&self, shape: impl Ints, strides: impl Ints, offset: usize) -> Result<Tensor> {
        op("as_strided", self, || {
            let (shape, mut strides) = (resolve_shape(&shape)?, non_negative(&strides.to_list(), "list of strides")?);
            ensure!(shape.len() == strides.len(), Shape, "shape {shape} and strides {strides:?} differ in length");
            if shape.numel() == 0 {
                return self.reshape(-1)?.narrow(0, 0, 0)?.reshaped(&shape);
            }
            let reach =
                |last: usize, (size, stride): (&usize, &usize)| last.checked_add((size - 1).checked_mul(*stride)?);
            if shape.iter().zip(&strides).try_fold(offset, reach).is_none_or(|last| last >= self.numel()) {
                bail!(Index, "shape {shape}, strides {strides:?} and offset {offset} reach past the last element");
            }
            strides.iter_mut().zip(&*shape).filter(|(_, size)| **size == 1).for_each(|(stride, _)| *stride = 1);
            self.contiguous()?.restrided(|layout| Layout::new(&shape, &strides, layout.offset() + offset))
        })
    }

    /// The view that `rearrange` makes of a layout, whatever that layout's strides.
    pub(crate) fn restrided(&self, rearrange: impl Fn(&Layout) -> Layout) -> Result<Tensor> {
        let (layout, original) = (rearrange(self.layout()), self.shape().clone());
        ensure!(layout.rank() <= MAX_RANK, Shape, "the result would have more than {MAX_RANK} dimensions");
        check_sizes(layout.dims())?;
        let places = rearrange(&Layout::contiguous(&original));
        Ok(record(self.with_layout(layout), self, Retention::Keep, move |step| {
            step.grad.summed_into(&places, &original)
        }))
    }

    /// Zeros of shape `dims`, with each element of this added at its place in `places`: the adjoint of a view.
    pub(crate) fn summed_into(&self, places: &Layout, dims: &[usize]) -> Result<Tensor> {
        if self.dtype().is_complex() {
            return self.view_as_real()?.summed_into(&places.of_parts(), &[dims, &[2]].concat())?.view_as_complex();
        }
        let (numel, device) = (dims.iter().product(), self.device());
        let overlapping = places.may_overlap();
        let dtype = if overlapping { self.dtype().widened() } else { self.dtype() };
        let mut sum = Tensor::zeros(numel, dtype, device)?;
        if overlapping {
            let index = Tensor::positions(numel, device)?.with_layout(places.clone()).reshape(-1)?;
            sum.scatter_in_place(0, &index, &self.detach().cast(dtype)?.reshape(-1)?, Combine::Add, OutOfRange::Fail)?;
        } else {
            self.write_into(crate::backend::ViewMut { layout: places, ..sum.output()? })?;
        }
        let places = places.clone();
        Ok(record(sum.cast(self.dtype())?.reshaped(dims)?, self, Retention::Keep, move |step| {
            step.grad.as_strided(places.dims(), places.strides(), places.offset())
        }))
    }
}
