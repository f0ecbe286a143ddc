//! Reading elements, rows and slices, and the views that go with them.

use tensor_core::{DType, DataLayout, ErrorKind, Result, Tensor, s};

use crate::device;
use crate::expect::{counting, elements};

#[test]
fn get_and_set_reach_elements_and_rows_of_a_view() -> Result<()> {
    let device = device();
    let mut x = counting([2, 3], &device)?.t()?;
    assert_eq!((x.get([2, -1])?.item::<f32>()?, elements(&x.get(1)?)), (5.0, vec![1.0, 4.0]));
    x.set([0, 1], 9)?;
    x.set(-1, Tensor::new([7, 8], &device)?)?;
    assert_eq!(x.to_vec::<f32>()?, [0.0, 9.0, 1.0, 4.0, 7.0, 8.0]);
    Ok(())
}

#[test]
fn slices_are_pythons() -> Result<()> {
    let (x, two) = (counting([3, 5], &device())?, 2usize);
    let cases: [(Tensor, &[usize], &[f64]); 7] = [
        (x.slice(s![1])?, &[5], &[5.0, 6.0, 7.0, 8.0, 9.0]),
        (x.slice(s![-1, 1..;3])?, &[2], &[11.0, 14.0]),
        (x.slice(s![..;2, two..-1])?, &[2, 2], &[2.0, 3.0, 12.0, 13.0]),
        (x.slice(s![..., -2])?, &[3], &[3.0, 8.0, 13.0]),
        (x.slice(s![0, -2..=-1])?, &[2], &[3.0, 4.0]),
        (x.slice(s![-99..1, 4..99])?, &[1, 1], &[4.0]),
        (x.slice(s![two..1])?, &[0, 5], &[]),
    ];
    for (slice, dims, expected) in cases {
        assert_eq!((slice.dims(), &elements(&slice)[..]), (dims, expected));
    }
    Ok(())
}

#[test]
fn iteration_goes_along_any_dimension_from_either_end() -> Result<()> {
    let x = counting([2, 3], &device())?;
    assert_eq!(
        x.iter(-1)?.rev().map(|column| elements(&column)).collect::<Vec<_>>(),
        [[2.0, 5.0], [1.0, 4.0], [0.0, 3.0]]
    );
    assert_eq!((x.iter(0)?.len(), x.narrow(0, 0, 0)?.iter(0)?.len()), (2, 0));
    Ok(())
}

#[test]
fn sizes_unpack_only_at_their_own_rank() -> Result<()> {
    let x = counting([2, 3, 4], &device())?;
    assert_eq!((x.dims3()?, x.get(0)?.dims2()?, x.get([0, 0])?.dims1()?), ((2, 3, 4), (3, 4), 4));
    assert_eq!(x.broadcast_left([5, 6])?.dims5()?, (5, 6, 2, 3, 4));
    assert!(x.dims0().is_err() && x.dims2().is_err() && x.dims4().is_err());
    Ok(())
}

#[test]
fn views_move_no_data_and_view_refuses_to() -> Result<()> {
    let device = device();
    let x = counting([2, 3], &device)?;
    x.evaluate()?;
    let before = device.counters();
    let views = [x.view([3, -1])?, x.as_strided([2, 2], [1, 1], 3)?, x.get(1)?.broadcast_as([2, 3])?];
    assert_eq!(device.counters(), before);
    assert_eq!(views.map(|view| elements(&view)), [elements(&x), vec![3.0, 4.0, 4.0, 5.0], [3.0, 4.0, 5.0].repeat(2)]);
    assert_eq!(x.t()?.view([6]).unwrap_err().kind(), ErrorKind::Shape);
    assert!(x.as_strided([2, 2], [1, 1], 4).is_err() && x.as_strided([3, 3], [i64::MAX, i64::MAX], 0).is_err());
    Ok(())
}

#[test]
fn host_slices_borrow_contiguous_data_and_never_write_through_to_another_tensor() -> Result<()> {
    let x = counting([2, 3], &tensor_cpu::device())?;
    assert_eq!(x.get(1)?.as_slice::<f32>()?, [3.0, 4.0, 5.0]);
    assert!(x.t()?.as_slice::<f32>().is_err() && x.as_slice::<i32>().is_err());
    let mut row = x.get(1)?;
    row.as_mut_slice::<f32>()?[0] = -1.0;
    assert_eq!((elements(&row), x.get([1, 0])?.item::<f32>()?), (vec![-1.0, 4.0, 5.0], 3.0));
    assert_ne!(x.copy()?.as_slice::<f32>()?.as_ptr(), x.as_slice::<f32>()?.as_ptr());
    assert_eq!(x.t()?.map(|value: f32| value as u8 * 2)?.to_vec::<u8>()?, [0, 6, 2, 8, 4, 10]);
    Ok(())
}

#[test]
fn a_view_and_its_gradient_move_between_devices() -> Result<()> {
    let (here, there) = (device(), tensor_cpu::Builder::new().build()?);
    let x = counting([2, 3], &here)?.requires_grad()?;
    let moved = x.t()?.narrow(0, 1, 2)?.to_device(&there)?;
    assert_eq!((moved.device(), elements(&moved)), (&there, vec![1.0, 4.0, 2.0, 5.0]));
    let gradient = &moved.square()?.sum(..)?.backward()?[&x];
    assert_eq!((gradient.device(), elements(gradient)), (&here, vec![0.0, 2.0, 4.0, 0.0, 8.0, 10.0]));
    Ok(())
}

#[test]
fn named_layouts_convert_shapes_and_tensors() -> Result<()> {
    use DataLayout::*;
    assert_eq!(*Ncw.convert_shape(&[2, 3, 4], Cwn)?, [3, 4, 2]);
    assert_eq!(*Ndhwc.convert_shape(&[2, 3, 4, 5, 6], Cdhwn)?, [6, 3, 4, 5, 2]);
    assert!(Nchw.convert_shape(&[2, 3, 4], Nhwc).is_err() && Nchw.convert_shape(&[1; 4], Nwc).is_err());
    let image = counting([1, 2, 1, 3], &device())?.cast(DType::U8)?.convert_layout(Nchw, Nhwc)?;
    assert_eq!((image.dims(), image.to_vec::<u8>()?), (&[1, 1, 3, 2][..], vec![0, 3, 1, 4, 2, 5]));
    Ok(())
}
