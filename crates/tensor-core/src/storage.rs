//! A buffer that tensors share, or the promise of one.

mod casts;
mod partial_writes;

use std::sync::{Arc, Mutex, Weak};

use casts::Casts;
use partial_writes::PartialWrites;

use crate::backend::Buffer;
use crate::fusion::Deferred;
use crate::{Device, Result, Tensor};

pub(crate) struct Storage {
    pub device: Device,
    contents: Contents,
    /// The [`AppendOnly`](crate::ops::AppendOnly) that last wrote it, if any.
    pub owner: Mutex<Weak<Mutex<Tensor>>>,
    casts: Casts,
    partial_writes: PartialWrites,
}

enum Contents {
    Ready(Box<dyn Buffer>),
    Deferred(Box<Deferred>),
    /// The buffer went on to another storage, just before this one was dropped.
    Donated,
}

impl Storage {
    #[inline]
    pub fn new(buffer: Box<dyn Buffer>, device: &Device) -> Arc<Storage> {
        device.tally().allocated(buffer.byte_len());
        Storage::with_contents(Contents::Ready(buffer), device)
    }

    pub fn deferred(deferred: Deferred, device: &Device) -> Arc<Storage> {
        Storage::with_contents(Contents::Deferred(Box::new(deferred)), device)
    }

    #[inline]
    fn with_contents(contents: Contents, device: &Device) -> Arc<Storage> {
        let (owner, casts, partial_writes) = Default::default();
        Arc::new(Storage { device: device.clone(), contents, owner, casts, partial_writes })
    }

    #[inline]
    pub fn ready(&self) -> Option<&dyn Buffer> {
        match &self.contents {
            Contents::Ready(buffer) => Some(&**buffer),
            Contents::Deferred(deferred) => deferred.result.get().map(|buffer| &**buffer),
            Contents::Donated => None,
        }
    }

    #[inline]
    pub fn pending(&self) -> Option<&Deferred> {
        match &self.contents {
            Contents::Deferred(deferred) if deferred.result.get().is_none() => Some(deferred),
            _ => None,
        }
    }

    /// The buffer, computed now if it was deferred.
    #[inline]
    pub fn buffer(self: &Arc<Self>) -> Result<&dyn Buffer> {
        if let Some(buffer) = self.ready() {
            return Ok(buffer);
        }
        crate::fusion::evaluate(self)?;
        Ok(self.ready().expect("evaluation stores the result"))
    }

    /// `None` while it is pending.
    #[inline]
    pub fn buffer_mut(&mut self) -> Option<&mut dyn Buffer> {
        self.casts.forget();
        match &mut self.contents {
            Contents::Ready(buffer) => Some(&mut **buffer),
            Contents::Deferred(deferred) => deferred.result.get_mut().map(|buffer| &mut **buffer as _),
            Contents::Donated => None,
        }
    }

    /// Gives up the buffer, which still counts as live.
    pub fn donate(mut self) -> Option<Box<dyn Buffer>> {
        match std::mem::replace(&mut self.contents, Contents::Donated) {
            Contents::Ready(buffer) => Some(buffer),
            Contents::Deferred(deferred) => deferred.result.into_inner(),
            Contents::Donated => None,
        }
    }
}

impl Drop for Storage {
    #[inline]
    fn drop(&mut self) {
        if let Some(buffer) = self.ready() {
            self.device.tally().freed(buffer.byte_len());
        }
    }
}
