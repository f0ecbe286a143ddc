//! Keeping a loop of partial writes in place although it also reads parts of the tensor.
//!
//! In `x.set(i, x.get(i - 1)?)` the view is alive during the write, which therefore copies all of `x`, and so does every
//! later turn. Once two writes have had to, small views of the new buffer are copies themselves, which no program can
//! tell. They may add up to the buffer's size, so they never cost more than the copy that they are to avoid.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::backend::ViewMut;
use crate::value::Value;
use crate::{Result, Tensor};

/// Copying a larger share of the buffer would save too little.
const MIN_PARTS_IN_BUFFER: usize = 4;

#[derive(Default)]
pub(crate) struct PartialWrites {
    /// Whether the buffer is a copy that a partial write had to make.
    forced: AtomicBool,
    /// The bytes that may still be handed out as copies in place of views.
    allowance: AtomicUsize,
}

impl Tensor {
    /// As [`output`](Tensor::output), for a write that leaves most elements alone.
    pub(crate) fn output_for_part(&mut self) -> Result<ViewMut<'_>> {
        self.evaluate()?;
        if !self.is_exclusive() {
            let forced_before = self.value().storage.partial_writes.forced.load(Relaxed);
            let bytes = self.output()?.buffer.byte_len();
            let PartialWrites { forced, allowance } = &self.value().storage.partial_writes;
            forced.store(true, Relaxed);
            allowance.store(if forced_before { bytes } else { 0 }, Relaxed);
        }
        self.output()
    }
}

impl Value {
    /// This view, or a copy of it if it would probably make the next write copy the whole buffer.
    #[inline]
    pub fn copied_if_in_the_way(self) -> Value {
        let allowance = &self.storage.partial_writes.allowance;
        if allowance.load(Relaxed) == 0 {
            return self;
        }
        let bytes = self.layout.numel() * self.dtype.size();
        let is_small = self.storage.ready().is_some_and(|buffer| bytes <= buffer.byte_len() / MIN_PARTS_IN_BUFFER);
        if is_small && allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok() {
            // Without the memory for a copy, the view serves as well.
            return self.copied_like(&self.layout).unwrap_or(self);
        }
        self
    }
}
