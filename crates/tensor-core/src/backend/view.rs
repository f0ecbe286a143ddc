//! A kernel's operands: a buffer, with the dtype and layout to read it by.

use std::any::Any;

use super::{Buffer, Layout};
use crate::DType;

const FOREIGN: &str = "core passes a backend only its own buffers";

/// An input of a kernel.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub buffer: &'a dyn Buffer,
    pub dtype: DType,
    pub layout: &'a Layout,
}

/// An output of a kernel.
pub struct ViewMut<'a> {
    pub buffer: &'a mut dyn Buffer,
    pub dtype: DType,
    pub layout: &'a Layout,
}

impl<'a> View<'a> {
    #[inline]
    pub fn dims(&self) -> &'a [usize] {
        self.layout.dims()
    }

    /// The buffer as the backend's own type.
    #[inline]
    pub fn buffer_as<B: Buffer>(&self) -> &'a B {
        (self.buffer as &dyn Any).downcast_ref().expect(FOREIGN)
    }
}

impl<'a> ViewMut<'a> {
    #[inline]
    pub fn dims(&self) -> &'a [usize] {
        self.layout.dims()
    }

    /// The buffer as the backend's own type.
    #[inline]
    pub fn buffer_as<B: Buffer>(&mut self) -> &mut B {
        (&mut *self.buffer as &mut dyn Any).downcast_mut().expect(FOREIGN)
    }

    #[inline]
    pub fn as_view(&self) -> View<'_> {
        View { buffer: self.buffer, dtype: self.dtype, layout: self.layout }
    }

    #[inline]
    pub fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut { buffer: self.buffer, dtype: self.dtype, layout: self.layout }
    }
}
