//! A tensor's elements without its history, and new buffers for kernels to fill.

use std::sync::Arc;

use crate::backend::{Buffer, Layout, View, ViewMut};
use crate::error::{Result, ensure};
use crate::shape::check_sizes;
use crate::storage::Storage;
use crate::{DType, Device, Tensor};

#[derive(Clone)]
pub(crate) struct Value {
    pub storage: Arc<Storage>,
    pub layout: Layout,
    pub dtype: DType,
}

impl Value {
    /// Complex numbers as reals, `[.., 2]`.
    pub fn parts(&self) -> Value {
        Value { storage: self.storage.clone(), layout: self.layout.of_parts(), dtype: self.dtype.real() }
    }

    /// The reverse, for a layout that [has pairs](Layout::has_pairs).
    pub fn paired(self) -> Value {
        Value { layout: self.layout.of_pairs(), dtype: self.dtype.complex(), storage: self.storage }
    }

    #[inline]
    pub fn device(&self) -> &Device {
        &self.storage.device
    }

    #[inline]
    pub fn view(&self) -> Result<View<'_>> {
        self.view_as(&self.layout)
    }

    #[inline]
    pub fn view_as<'a>(&'a self, layout: &'a Layout) -> Result<View<'a>> {
        self.dtype.check_real()?;
        Ok(View { buffer: self.storage.buffer()?, dtype: self.dtype, layout })
    }

    pub fn with_layout(&self, layout: Layout) -> Value {
        Value { storage: self.storage.clone(), layout, dtype: self.dtype }
    }

    /// The same elements in a contiguous buffer of their own.
    pub fn copied(&self) -> Result<Value> {
        self.copied_like(&Layout::contiguous(self.layout.dims()))
    }

    /// The same elements in a buffer of their own, with the dimensions in the order that `model` has in memory.
    pub fn copied_like(&self, model: &Layout) -> Result<Value> {
        if self.dtype.is_complex() {
            return Ok(self.parts().copied_like(&model.of_parts())?.paired());
        }
        if self.is_encoded() {
            let decoded = self.decoded()?;
            let fills_its_buffer = decoded.view()?.buffer.byte_len() == self.layout.numel() * self.dtype.size();
            return if fills_its_buffer && decoded.layout == model.compacted() {
                Ok(decoded)
            } else {
                decoded.copied_like(model)
            };
        }
        let source = self.view()?;
        let mut copy = Fresh::ordered_like(model, self.dtype, self.device())?;
        self.device().copy(source, copy.view_mut())?;
        Ok(copy.into_value())
    }

    /// Whether a write through this value would change nothing else.
    pub fn is_exclusive(&self) -> bool {
        Arc::strong_count(&self.storage) == 1
            && Arc::weak_count(&self.storage) == 0
            && self.storage.ready().is_some_and(Buffer::is_writable)
            && (self.layout.is_contiguous() || !self.layout.may_overlap())
    }

    /// The value must be exclusive.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let buffer = Arc::get_mut(&mut self.storage).and_then(Storage::buffer_mut);
        ViewMut { buffer: buffer.expect("the value is exclusive"), dtype: self.dtype, layout: &self.layout }
    }
}

/// A new buffer with stale contents, which becomes a tensor once a kernel has filled it.
pub(crate) struct Fresh<'a> {
    pub buffer: Box<dyn Buffer>,
    pub layout: Layout,
    dtype: DType,
    pub device: &'a Device,
}

impl<'a> Fresh<'a> {
    pub fn new(dims: &[usize], dtype: DType, device: &'a Device) -> Result<Fresh<'a>> {
        check_sizes(dims)?;
        dtype.check_real()?;
        check_supported(dtype, device)?;
        let layout = Layout::contiguous(dims);
        Ok(Fresh { buffer: device.backend().allocate(layout.numel() * dtype.size())?, layout, dtype, device })
    }

    /// With the shape, dtype and device of `model`.
    pub fn like(model: &'a Tensor) -> Result<Fresh<'a>> {
        Fresh::new(model.dims(), model.dtype(), model.device())
    }

    /// Without gaps, and with its dimensions in the order in memory that they have in `model`.
    pub fn ordered_like(model: &Layout, dtype: DType, device: &'a Device) -> Result<Fresh<'a>> {
        Ok(Fresh { layout: model.compacted(), ..Fresh::new(model.dims(), dtype, device)? })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.layout.numel() == 0
    }

    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut { buffer: &mut *self.buffer, dtype: self.dtype, layout: &self.layout }
    }

    #[inline]
    pub fn view_mut_as<'b>(&'b mut self, layout: &'b Layout) -> ViewMut<'b> {
        ViewMut { buffer: &mut *self.buffer, dtype: self.dtype, layout }
    }

    #[inline]
    pub fn into_value(self) -> Value {
        Value { storage: Storage::new(self.buffer, self.device), layout: self.layout, dtype: self.dtype }
    }

    #[inline]
    pub fn finish(self) -> Tensor {
        self.into_value().into()
    }
}

#[inline]
pub(crate) fn check_supported(dtype: DType, device: &Device) -> Result<()> {
    ensure!(device.supports(dtype), Unsupported, "device {device} does not support {dtype}");
    Ok(())
}
