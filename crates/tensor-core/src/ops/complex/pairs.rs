//! Complex arithmetic on the pairs as they are stored, which spares taking them apart and joining the results.

use smallvec::smallvec;

use crate::Tensor;
use crate::autograd::{Retention, record_joint};
use crate::backend::Backend;
use crate::error::Result;
use crate::value::Fresh;

/// A shorter operand would start again too often to fill vectors.
const SHORTEST_CYCLE: usize = 16;

/// For two tensors of one complex dtype. `None` if the op or the layouts need a formula for each part.
pub(super) fn on_pairs(name: &str, a: &Tensor, b: &Tensor) -> Result<Option<Tensor>> {
    a.check_same_device(b)?;
    // The error must name the shapes of the complex tensors.
    a.shape().broadcast(b.dims())?;
    match name {
        "add" => a.view_as_real()?.add(b.view_as_real()?)?.view_as_complex().map(Some),
        "sub" => a.view_as_real()?.sub(b.view_as_real()?)?.view_as_complex().map(Some),
        "mul" if a.dims().ends_with(b.dims()) => product(a, b),
        "mul" if b.dims().ends_with(a.dims()) => product(b, a),
        _ => Ok(None),
    }
}

fn product(long: &Tensor, short: &Tensor) -> Result<Option<Tensor>> {
    if long.numel() == 0 || short.numel() < SHORTEST_CYCLE || !long.is_contiguous() || !short.is_contiguous() {
        return Ok(None);
    }
    let (left, right) = (long.view_as_real()?, short.view_as_real()?);
    let mut output = Fresh::like(&left)?;
    let multiply = |backend: &dyn Backend| backend.complex_product(left.input()?, right.input()?, output.view_mut());
    if !long.device().try_launch("complex_product", multiply)? {
        return Ok(None);
    }
    let (long, short) = (long.clone(), short.clone());
    let product = record_joint(output.finish(), &[Some(&left), Some(&right)], Retention::Free, move |step| {
        let through = |other: &Tensor| step.grad.view_as_complex()?.mul(other.conj()?)?.view_as_real();
        Ok(smallvec![step.if_needed(0, || through(&short))?, step.if_needed(1, || through(&long))?])
    });
    product.view_as_complex().map(Some)
}
