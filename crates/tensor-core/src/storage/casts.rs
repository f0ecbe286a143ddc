//! Sharing one cast of a tensor among the steps of a loop.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::Storage;
use crate::backend::{Layout, lock};
use crate::value::Value;
use crate::{DType, Result};

/// Enough for a weight that is used in several parts. A loop over many parts of one tensor forgets the oldest.
const MAX_REMEMBERED: usize = 16;

/// The casts of a buffer's views that something, usually a graph, still holds.
#[derive(Default)]
pub(super) struct Casts(Mutex<Vec<Cast>>);

struct Cast {
    view: Layout,
    dtype: DType,
    result: Weak<Storage>,
}

impl Casts {
    /// The buffer is about to be written.
    #[inline]
    pub fn forget(&mut self) {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

impl Value {
    /// The contiguous result of `cast`, or of an earlier call for this view and `dtype` if that is still in use.
    pub fn shared_cast(&self, dtype: DType, cast: impl FnOnce() -> Result<Value>) -> Result<Value> {
        let Casts(casts) = &self.storage.casts;
        let matching =
            |cast: &Cast| (cast.dtype == dtype && cast.view == self.layout).then(|| cast.result.upgrade())?;
        if let Some(storage) = lock(casts).iter().find_map(matching) {
            return Ok(Value { storage, layout: Layout::contiguous(self.layout.dims()), dtype });
        }
        let result = cast()?;
        let mut casts = lock(casts);
        casts.retain(|cast| cast.result.strong_count() > 0);
        casts.truncate(MAX_REMEMBERED - 1);
        casts.insert(0, Cast { view: self.layout.clone(), dtype, result: Arc::downgrade(&result.storage) });
        Ok(result)
    }
}
