//! What a recipe may keep alive.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::storage::Storage;
use crate::value::Value;

/// The most bytes that a recipe holds for each byte of its result. It lets `a * b + c` wait, with a few broadcast
/// operands on top, but not a mask of `f32` values, which is a quarter of their size.
const MAX_HELD_RATIO: f64 = 3.5;

/// Whether a result of `bytes` may wait, given that it holds the whole buffers behind `inputs` until then.
pub(super) fn may_keep_alive(inputs: &[Value], bytes: usize) -> bool {
    let limit = (bytes as f64 * MAX_HELD_RATIO) as usize;
    let (mut found, mut next, mut held) = (SmallVec::<[Arc<Storage>; 8]>::new(), 0, 0);
    add_new(&mut found, inputs);
    while let Some(storage) = found.get(next) {
        if let Some(recipe) = storage.recipe() {
            // Something else may yet compute it, and then its result is held in place of its inputs.
            if recipe.shape.numel() * recipe.dtype.size() > limit {
                return false;
            }
            add_new(&mut found, &recipe.inputs);
        } else if let Some(buffer) = storage.ready() {
            held += buffer.byte_len();
            // Read-only memory is a mapped file, which may be rewritten once its last tensor has been dropped.
            if held > limit || !buffer.is_writable() {
                return false;
            }
        }
        next += 1;
    }
    true
}

fn add_new(found: &mut SmallVec<[Arc<Storage>; 8]>, inputs: &[Value]) {
    for Value { storage, .. } in inputs {
        if !found.iter().any(|known| Arc::ptr_eq(known, storage)) {
            found.push(storage.clone());
        }
    }
}
