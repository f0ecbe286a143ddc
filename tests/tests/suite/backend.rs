//! The backends' interface is hidden but safe, so it refuses what would take a kernel out of bounds.

use tensor_core::backend::{Class, Layout, Program, View, ViewMut};
use tensor_core::{DType, ErrorKind, Result};

use crate::device;

#[test]
fn map_refuses_views_of_different_shapes() -> Result<()> {
    let device = device();
    let (backend, copy, dtype) = (device.backend(), Program::identity(Class::F32), DType::F32);
    let mut copy_twice = copy.clone();
    copy_twice.results.push(copy.results[0]);
    let whole = Layout::contiguous(&[4, 8]);
    let (source, mut first, mut second) = (backend.allocate(128)?, backend.allocate(128)?, backend.allocate(128)?);
    for dims in [&[1, 8][..], &[8, 4], &[32], &[4, 8, 1], &[]] {
        let other = Layout::contiguous(dims);
        for [a, b, c] in [[&other, &whole, &whole], [&whole, &other, &whole], [&whole, &whole, &other]] {
            let mut outputs =
                [ViewMut { buffer: &mut *first, dtype, layout: b }, ViewMut { buffer: &mut *second, dtype, layout: c }];
            let error = backend.map(&copy_twice, &[View { buffer: &*source, dtype, layout: a }], &mut outputs);
            assert_eq!(error.unwrap_err().kind(), ErrorKind::Shape, "{dims:?}");
        }
    }
    assert!(backend.map(&copy, &[View { buffer: &*source, dtype, layout: &whole }], &mut []).is_err());
    Ok(())
}
