//! Lets a kernel that is written for contiguous `f32` or `f64` serve the halves and other layouts too, through copies.

use std::ops::Deref;

use tensor_core::Result;
use tensor_core::backend::{Layout, Outcome, View, ViewMut};

use crate::Cpu;
use crate::map::convert_view;
use crate::memory::{Pooled, contiguous, contiguous_mut};
use crate::simd::Real;

pub(crate) enum Elements<'a, R: Real> {
    Borrowed(&'a [R]),
    Widened(Pooled<R>),
}

impl<R: Real> Deref for Elements<'_, R> {
    type Target = [R];

    #[inline]
    fn deref(&self) -> &[R] {
        match self {
            Elements::Borrowed(values) => values,
            Elements::Widened(values) => values,
        }
    }
}

impl Cpu {
    pub(crate) fn read_as<'a, R: Real>(&self, view: View<'a>) -> Result<Elements<'a, R>> {
        if view.dtype == R::DTYPE && view.layout.is_contiguous() {
            return Ok(Elements::Borrowed(contiguous(&view)));
        }
        let mut values = self.scratch(view.layout.numel())?;
        convert_view(self, view, values.view_mut(R::DTYPE, &Layout::contiguous(view.dims())))?;
        Ok(Elements::Widened(values))
    }

    /// Has `kernel` fill the view, or an empty slice if there is none.
    pub(crate) fn write_as<R: Real>(
        &self,
        view: Option<ViewMut<'_>>,
        kernel: &mut dyn FnMut(&mut [R]),
    ) -> Result<Outcome> {
        match view {
            None => kernel(&mut []),
            Some(mut view) if view.dtype == R::DTYPE && view.layout.is_contiguous() => {
                kernel(contiguous_mut(&mut view))
            }
            Some(view) => {
                let mut values = self.scratch(view.layout.numel())?;
                kernel(&mut values);
                convert_view(self, values.view(R::DTYPE, &Layout::contiguous(view.dims())), view)?;
            }
        }
        Ok(Outcome::Done)
    }
}
