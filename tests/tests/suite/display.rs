//! `Display`, against what PyTorch prints for the same tensors.

use tensor_core::{DType, Result, Tensor};

use crate::expect::counting;

#[test]
fn tensors_print_as_in_pytorch() -> Result<()> {
    let cpu = &tensor_cpu::device();
    assert_eq!(
        Tensor::new([[0.5f32, -12.0], [3.25, 100.0]], cpu)?.to_string(),
        "\
tensor([[  0.5000, -12.0000],
        [  3.2500, 100.0000]])"
    );
    assert_eq!(Tensor::new([1f32, -20.0], cpu)?.to_string(), "tensor([  1., -20.])");
    assert_eq!(
        Tensor::new([[1i64, -200], [30, 4]], cpu)?.to_string(),
        "\
tensor([[   1, -200],
        [  30,    4]])"
    );
    assert_eq!(Tensor::new(2.5f32, cpu)?.to_string(), "tensor(2.5000)");
    assert_eq!(counting([0], cpu)?.to_string(), "tensor([])");
    assert_eq!(Tensor::new([f32::NAN, f32::NEG_INFINITY, 1.5], cpu)?.to_string(), "tensor([   nan,   -inf, 1.5000])");
    assert_eq!(Tensor::new([f32::NAN, f32::INFINITY], cpu)?.to_string(), "tensor([nan, inf])");
    assert_eq!(Tensor::new([1e-5f32, -2.0, 3e10], cpu)?.to_string(), "tensor([ 1.0000e-05, -2.0000e+00,  3.0000e+10])");
    assert_eq!(
        counting([2, 1, 2], cpu)?.to_string(),
        "\
tensor([[[0., 1.]],

        [[2., 3.]]])"
    );
    assert_eq!(
        counting([20], cpu)?.to_string(),
        "\
tensor([ 0.,  1.,  2.,  3.,  4.,  5.,  6.,  7.,  8.,  9., 10., 11., 12., 13.,
        14., 15., 16., 17., 18., 19.])"
    );
    assert_eq!(
        counting([2000], cpu)?.cast(DType::I64)?.to_string(),
        "tensor([   0,    1,    2,  ..., 1997, 1998, 1999])"
    );
    assert_eq!(
        counting([40, 50], cpu)?.cast(DType::I64)?.t()?.to_string(),
        "\
tensor([[   0,   50,  100,  ..., 1850, 1900, 1950],
        [   1,   51,  101,  ..., 1851, 1901, 1951],
        [   2,   52,  102,  ..., 1852, 1902, 1952],
        ...,
        [  47,   97,  147,  ..., 1897, 1947, 1997],
        [  48,   98,  148,  ..., 1898, 1948, 1998],
        [  49,   99,  149,  ..., 1899, 1949, 1999]])"
    );
    Ok(())
}

#[test]
fn precision_can_be_set_and_what_the_values_do_not_show_is_named() -> Result<()> {
    let cpu = &tensor_cpu::device();
    assert_eq!(format!("{:.1}", Tensor::new([0.26, 10.0], cpu)?), "tensor([ 0.3, 10.0], dtype=f64)");
    assert_eq!(counting([0, 3], cpu)?.to_string(), "tensor([], shape=[0, 3])");
    assert_eq!(counting([1], cpu)?.requires_grad()?.exp()?.to_string(), "tensor([1.], grad_fn=exp)");
    Ok(())
}

#[test]
fn only_the_corners_of_a_vast_tensor_are_read() -> Result<()> {
    let text = counting([1], &crate::device())?.expand([1 << 20, 1 << 20])?.to_string();
    assert_eq!(text.matches("0.").count(), 36, "{text}");
    Ok(())
}
