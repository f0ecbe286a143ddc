//! Padding and cropping.

use tensor_core::{DType, PadMode, Result, Scalar, Tensor};

use super::axes::{axes_or_all, positions};
use super::shape::ListOrInput;
use super::{Kernel, kernel};
use crate::error::ensure;
use crate::graph::Spec;
use crate::limits::saturated_size;

/// `amounts` has a pair for each of the last dimensions, in their order.
pub fn padded(x: &Tensor, amounts: &[[i64; 2]], mode: impl Into<PadMode>) -> Result<Tensor> {
    let first = amounts.iter().position(|&pair| pair != [0, 0]).unwrap_or(amounts.len());
    x.pad(amounts[first..].iter().rev().flatten().copied().collect::<Vec<_>>(), mode)
}

/// Mirrors or repeats an axis as often as it takes, which `Tensor::pad` does only once.
fn periodic(x: &Tensor, axis: usize, [before, after]: [i64; 2], mode: PadMode) -> Result<Tensor> {
    let size = x.dims()[axis] as i64;
    let total = size.saturating_add(before).saturating_add(after);
    ensure!(size > 0, Shape, "an empty axis can only be padded with a constant");
    let places = positions(saturated_size(total), x.device())?.sub(before)?;
    let indices = match mode {
        PadMode::Reflect => places.remainder((2 * size - 2).max(1))?.sub(size - 1)?.abs()?.rsub(size - 1)?,
        _ => places.remainder(size)?,
    };
    x.index_select(axis, &indices)
}

pub fn pad(spec: &Spec) -> Result<Kernel> {
    use PadMode::{Circular, Reflect, Replicate};
    let modes = [("constant", None), ("reflect", Some(Reflect)), ("edge", Some(Replicate)), ("wrap", Some(Circular))];
    let (mode, pads) = (spec.choice("mode", &modes)?, ListOrInput::new(spec, "pads", 1)?);
    let value = if spec.opset < 11 { spec.float("value")? } else { None };
    kernel(move |args| {
        let (mut x, pads) = (args.tensor(0)?, pads.require(args)?);
        let axes = axes_or_all(args.optional_ints(3)?.as_deref(), x.rank())?;
        ensure!(pads.len() == 2 * axes.len(), Shape, "expected two amounts for each of {} axes", axes.len());
        let mut amounts = vec![[0; 2]; x.rank()];
        for (position, &axis) in axes.iter().enumerate() {
            amounts[axis] = [pads[position], pads[position + axes.len()]];
        }
        let Some(mode) = mode else {
            let is_given = args.has(2) && !args.dims(2)?.contains(&0);
            if is_given && args.host(2).is_none() {
                // A value that was computed may need a gradient, and reading it would wait for the device.
                let is_inside = Tensor::ones((), DType::Bool, x.device())?.expand(x.dims())?;
                let value = args.tensor(2)?.reshape(())?.cast(x.dtype())?;
                return padded(&is_inside, &amounts, false)?.where_cond(padded(&x, &amounts, 0)?, value);
            }
            let given = args.host(2).filter(|_| is_given).map(|host| host.only().map(|_| host.scalar())).transpose()?;
            return padded(&x, &amounts, given.flatten().or(value.map(Scalar::from)).unwrap_or(0.into()));
        };
        // The crop comes first, so what is cut off is not repeated.
        x = padded(&x, &amounts.iter().map(|pair| pair.map(|side| side.min(0))).collect::<Vec<_>>(), 0)?;
        for (axis, pair) in amounts.iter_mut().enumerate() {
            *pair = pair.map(|side| side.max(0));
            if mode != Replicate && pair[0].max(pair[1]) >= (x.dims()[axis] as i64).max(1) {
                x = periodic(&x, axis, std::mem::take(pair), mode)?;
            }
        }
        padded(&x, &amounts, mode)
    })
}

pub fn center_crop_pad(spec: &Spec) -> Result<Kernel> {
    let axes = spec.ints("axes")?;
    kernel(move |args| {
        let (x, sizes) = (args.tensor(0)?, args.sizes(1)?);
        let axes = axes_or_all(axes.as_deref(), x.rank())?;
        ensure!(sizes.len() == axes.len(), Shape, "expected a size for each of {} axes", axes.len());
        let mut amounts = vec![[0; 2]; x.rank()];
        for (axis, size) in axes.into_iter().zip(sizes) {
            let change = size as i64 - x.dims()[axis] as i64;
            amounts[axis] = [change / 2, change - change / 2];
        }
        padded(&x, &amounts, 0)
    })
}
