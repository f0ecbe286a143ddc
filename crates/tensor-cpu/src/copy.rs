//! Copies between layouts.

use tensor_core::backend::{View, ViewMut};

pub(crate) fn copy(_: &crate::Cpu, _: View<'_>, _: ViewMut<'_>) {
    todo!()
}
