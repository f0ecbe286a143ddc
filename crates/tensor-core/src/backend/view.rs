//! A kernel's operands: a buffer, with the dtype and layout to read it by.

use std::any::Any;

use super::{Buffer, Layout};
use crate::{DType, Error, ErrorKind, Result};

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

/// The check that [`Elementwise::map`](super::Elementwise::map) starts with. A kernel walks every view by the first
/// output's shape, so a smaller view would be read or written past its end.
#[inline]
pub fn check_one_shape(inputs: &[View<'_>], outputs: &[ViewMut<'_>]) -> Result<()> {
    let [first, others @ ..] = outputs else { return Err(Error::new(ErrorKind::Shape, "a map needs an output")) };
    let expected = first.dims();
    for dims in inputs.iter().map(View::dims).chain(others.iter().map(ViewMut::dims)) {
        // Comparing the slices would call `memcmp`, which shows in the time of a tiny op.
        if dims.len() != expected.len() || dims.iter().zip(expected).any(|(a, b)| a != b) {
            return Err(shapes_differ(dims, expected));
        }
    }
    Ok(())
}

#[cold]
fn shapes_differ(dims: &[usize], expected: &[usize]) -> Error {
    Error::new(ErrorKind::Shape, format!("the views of a map must have one shape, not {dims:?} and {expected:?}"))
}
