//! Mixed precision: which ops compute in a half dtype, and which stay in `f32`.

use std::cell::Cell;

use crate::call::{self, op};
use crate::error::{Result, ensure};
use crate::scope::with_cell;
use crate::{DType, Tensor};

thread_local! {
    static TARGET: Cell<Option<DType>> = const { Cell::new(None) };
}

/// Runs `body` in mixed precision on this thread.
///
/// Products, convolutions and attention cast their float inputs to `dtype`, which is `F16` or `BF16`; norms, softmax
/// and losses compute and answer in `f32`. `f64` is left alone. Parameters stay `f32`, and so do their gradients.
/// `F32` turns mixed precision off again for a part of the body.
#[doc = example!(
    "let w = Tensor::ones([2, 2], DType::F32, &cpu)?.requires_grad()?;",
    "let y = autocast(DType::BF16, || w.matmul(&w))?;",
    "assert_eq!(y.dtype(), DType::BF16);",
    "assert_eq!(y.sum(..)?.backward()?[&w].dtype(), DType::F32);",
)]
#[track_caller]
pub fn autocast<T>(dtype: DType, body: impl FnOnce() -> Result<T>) -> Result<T> {
    op("autocast", (), || {
        ensure!(dtype.widened() == DType::F32, DType, "the dtype must be f16, bf16 or f32, not {dtype}");
        Ok(())
    })?;
    with_target(Some(dtype).filter(|&dtype| dtype != DType::F32), body)
}

pub(crate) fn target() -> Option<DType> {
    TARGET.get()
}

pub(crate) fn with_target<T>(target: Option<DType>, body: impl FnOnce() -> T) -> T {
    with_cell(&TARGET, target, body)
}

/// Only the op that the user called decides: the products inside a factorisation's gradient are not cast down.
fn cast_for_op(tensor: &Tensor, choose: impl FnOnce(DType) -> DType) -> Result<Tensor> {
    match target() {
        Some(target) if tensor.dtype().widened() == DType::F32 && call::is_outermost() => tensor.cast(choose(target)),
        _ => Ok(tensor.clone()),
    }
}

/// An input of a product, a convolution or attention.
pub fn lowered(tensor: &Tensor) -> Result<Tensor> {
    cast_for_op(tensor, |target| target)
}

/// An input of a norm, a softmax or a loss.
pub fn raised(tensor: &Tensor) -> Result<Tensor> {
    cast_for_op(tensor, |_| DType::F32)
}
