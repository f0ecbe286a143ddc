//! What the workspace's other crates need beyond the public API. It may change in any release.

pub use crate::args::{Arg, resolve_dim, resolve_shape};
pub use crate::autocast::{lowered, matched, raised, without_autocast};
use crate::autograd::Backward;
pub use crate::autograd::eager_sum::eager_sum;
pub use crate::autograd::replay::{is_recomputing, is_replayed, observed};
pub use crate::autograd::substitution::{substitute, with_substitutes};
pub use crate::backend::{Class, HostMemory, RecurrentCell, with_element};
use crate::backend::{View, ViewMut};
pub use crate::call::{Operands, op};
pub use crate::error::{bail, ensure, formatted_error};
pub use crate::formula::{Expr, Term};
pub use crate::fusion::without_fusion;
pub use crate::ops::{
    AppendOnly, alignment_paths, class_losses, from_host_memory, from_reader, record_linear, stand_in,
};
pub use crate::ops::{RecurrentScan, recurrent_step, rotate_and_append};
pub use crate::pointwise::{Signature, pointwise, update};
pub use crate::quantized::from_quantized_reader;
pub use crate::sort_indices::sort_indices;
pub use crate::state_dict::{check_no_gaps, mark_gap};
pub use crate::undo::{Undo, on_failure};
pub use crate::updates::Updates;
use crate::{DType, Device, Gradients, Ints, Result, Tensor, TensorId};

/// The tensor's buffer, computed first if it was deferred.
pub fn view(tensor: &Tensor) -> Result<View<'_>> {
    tensor.input()
}

/// The tensor's buffer for writing, after a copy if a write could show in another tensor.
pub fn view_mut(tensor: &mut Tensor) -> Result<ViewMut<'_>> {
    tensor.output()
}

/// A tensor with stale elements, which costs no pass over its memory.
pub fn uninitialized(shape: impl Ints, dtype: DType, device: &Device) -> Result<Tensor> {
    Ok(crate::value::Fresh::new(&resolve_shape(&shape)?, dtype, device)?.finish())
}

/// The same floats as a leaf under a given id: how a parameter keeps its identity when its value is replaced.
#[track_caller]
pub fn leaf_with_id(tensor: &Tensor, id: TensorId) -> Tensor {
    let _call = crate::call::Call::enter("requires_grad");
    tensor.leaf_with_id(id)
}

/// Does all that could make an [`update`] of this tensor fail, so that several can be updated as one whole.
pub fn make_writable(tensor: &mut Tensor) -> Result<()> {
    tensor.output_of_any_dtype().map(drop)
}

/// [`Backward::run`] and then `finish`, as one call that can be tried again. If `finish` fails it must change nothing.
pub fn backward_then(backward: Backward<'_>, finish: impl FnOnce(&mut Gradients) -> Result<()>) -> Result<Gradients> {
    backward.run_then(finish)
}

/// An id that nothing else has.
pub fn new_id() -> TensorId {
    TensorId::next()
}

/// `output`, recorded so that a backward pass from it to `input` is an error.
pub fn without_derivative(output: Tensor, input: &Tensor) -> Tensor {
    output.without_derivative(input)
}

/// `f32` for halves, else the dtype itself.
pub fn widened(dtype: DType) -> DType {
    dtype.widened()
}

/// Fails with `rule` unless all of `condition` holds. A GPU does not wait, and reports that at its next read.
pub fn require(condition: &Tensor, rule: &'static str) -> Result<()> {
    condition.require(rule)
}
