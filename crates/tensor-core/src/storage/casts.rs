//! Sharing one cast of a tensor among the steps of a loop.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::Storage;
use crate::backend::{Layout, lock};
use crate::value::Value;
use crate::{DType, Result};

/// The casts of a buffer's views that something, usually a graph, still holds. Most buffers never have one.
#[derive(Default)]
pub(super) struct Casts(Mutex<Option<Box<Table>>>);

#[derive(Default)]
struct Table {
    results: HashMap<(Layout, DType), Weak<Storage>>,
    /// How many were alive when the others were last swept out.
    survivors: usize,
}

impl Casts {
    /// The buffer is about to be written.
    #[inline]
    pub fn forget(&mut self) {
        *self.0.get_mut().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl Value {
    /// The contiguous result of `cast`, or of an earlier call for this view and `dtype` if that is still in use.
    pub fn shared_cast(&self, dtype: DType, cast: impl FnOnce() -> Result<Value>) -> Result<Value> {
        let (Casts(casts), key) = (&self.storage.casts, (self.layout.clone(), dtype));
        if let Some(storage) = lock(casts).as_ref().and_then(|table| table.results.get(&key)?.upgrade()) {
            return Ok(Value { storage, layout: Layout::contiguous(self.layout.dims()), dtype });
        }
        let result = cast()?;
        let mut casts = lock(casts);
        let Table { results, survivors } = &mut **casts.get_or_insert_default();
        if results.len() > 2 * *survivors {
            results.retain(|_, result| result.strong_count() > 0);
            *survivors = results.len();
        }
        results.insert(key, Arc::downgrade(&result.storage));
        Ok(result)
    }
}
