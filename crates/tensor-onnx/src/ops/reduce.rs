//! Reductions and running totals.

use tensor_core::{DType, Keep, Result, Scalar, Tensor};

use super::axes::{axes_of, axis_of};
use super::pad::padded;
use super::shape::ListOrInput;
use super::{Kernel, kernel, widened};
use crate::graph::Spec;
use crate::run::{Host, Item, Number};

type Axes<'a> = Keep<&'a [usize]>;

/// `function` keeps the reduced axes, and may answer in a wider dtype.
pub fn reduce(spec: &Spec, function: fn(&Tensor, Axes<'_>) -> Result<Tensor>) -> Result<Kernel> {
    let (axes, keeps) = (ListOrInput::new(spec, "axes", 1)?, spec.int_or("keepdims", 1)? != 0);
    let none_means_none = spec.flag("noop_with_empty_axes")?;
    kernel(move |args| {
        let mut x = args.tensor(0)?;
        let mut axes = axes_of(&axes.get(args)?.unwrap_or_default(), x.rank())?;
        if axes.is_empty() && !none_means_none {
            axes.extend(0..x.rank());
        }
        // What a reduction does to each element, such as squaring it, it does even along no axis.
        let is_along_none = axes.is_empty();
        if is_along_none {
            x = x.unsqueeze(0)?;
            axes.push(0);
        }
        let result = function(&x, Keep(&axes))?.cast(x.dtype())?;
        if keeps && !is_along_none { Ok(result) } else { result.squeeze(axes) }
    })
}

/// The number of elements of a shape is computed this way.
pub fn reduce_prod(spec: &Spec) -> Result<Kernel> {
    let (on_device, keeps) = (reduce(spec, |x, axes| x.prod(axes))?, spec.int_or("keepdims", 1)? != 0);
    let is_whole =
        !spec.has_input(1) && !spec.flag("noop_with_empty_axes")? && spec.ints("axes")?.is_none_or(|a| a == [0]);
    kernel(move |args| match args.host(0).filter(|x| is_whole && x.dims().len() == 1 && x.dtype().is_integer()) {
        Some(x) => {
            let product = x.numbers().iter().fold(1, |product: i64, number| product.wrapping_mul(number.int()));
            Ok(Item::Host(Host::new(x.dtype(), if keeps { &[1] } else { &[] }, [Number::Int(product)])).into())
        }
        None => on_device(args),
    })
}

/// Integers become the most exact floats that the device has.
pub fn as_floats(x: &Tensor) -> Result<Tensor> {
    match x.dtype().is_float() {
        true => widened(x),
        false => x.cast(if x.device().supports(DType::F64) { DType::F64 } else { DType::F32 }),
    }
}

pub fn mean(x: &Tensor, axes: Axes<'_>) -> Result<Tensor> {
    if x.dtype().is_float() { x.mean(axes) } else { as_floats(x)?.mean(axes) }
}

pub fn l1(x: &Tensor, axes: Axes<'_>) -> Result<Tensor> {
    x.abs()?.sum(axes)
}

pub fn l2(x: &Tensor, axes: Axes<'_>) -> Result<Tensor> {
    as_floats(x)?.vector_norm(2.0, axes)
}

pub fn sum_square(x: &Tensor, axes: Axes<'_>) -> Result<Tensor> {
    widened(x)?.square()?.sum(axes)
}

pub fn log_sum(x: &Tensor, axes: Axes<'_>) -> Result<Tensor> {
    as_floats(x)?.sum(axes)?.log()
}

pub fn log_sum_exp(x: &Tensor, axes: Axes<'_>) -> Result<Tensor> {
    if x.numel() == 0 { log_sum(x, axes) } else { as_floats(x)?.logsumexp(axes) }
}

/// The least and the greatest value of a dtype.
pub fn extremes(dtype: DType) -> [Scalar; 2] {
    match dtype.iinfo() {
        Ok(range) => [(*range.start() as i64).into(), (*range.end() as u64).into()],
        Err(_) if dtype == DType::Bool => [false.into(), true.into()],
        Err(_) => [f64::NEG_INFINITY.into(), f64::INFINITY.into()],
    }
}

/// The greatest of no elements is the least value that there is.
pub fn max(x: &Tensor, axes: Axes<'_>) -> Result<Tensor> {
    if x.numel() == 0 { x.sum(axes)?.cast(x.dtype())?.full_like(extremes(x.dtype())[0]) } else { x.amax(axes) }
}

pub fn min(x: &Tensor, axes: Axes<'_>) -> Result<Tensor> {
    if x.numel() == 0 { x.sum(axes)?.cast(x.dtype())?.full_like(extremes(x.dtype())[1]) } else { x.amin(axes) }
}

/// `neutral` is the total of no elements.
pub fn running(spec: &Spec, function: fn(&Tensor, usize) -> Result<Tensor>, neutral: i64) -> Result<Kernel> {
    let (is_exclusive, is_reversed) = (spec.flag("exclusive")?, spec.flag("reverse")?);
    kernel(move |args| {
        let x = args.tensor(0)?;
        let axis = axis_of(args.int(1)?, x.rank())?;
        let in_order = |x: Tensor| if is_reversed { x.flip(axis) } else { Ok(x) };
        let mut x = in_order(x)?;
        if is_exclusive && x.numel() > 0 {
            let mut shift = vec![[0; 2]; x.rank()];
            shift[axis] = [1, -1];
            x = padded(&x, &shift, neutral)?;
        }
        in_order(function(&x, axis)?.cast(x.dtype())?)
    })
}
