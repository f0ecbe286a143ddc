//! Inputs for the tests, and comparisons of their results.

use tensor_core::{DType, Device, Ints, Result, Tensor};

/// 0, 1, 2, ... as `f32`.
pub fn counting(shape: impl Ints, device: &Device) -> Result<Tensor> {
    let shape = tensor_core::internal::resolve_shape(&shape)?;
    Tensor::arange(0, shape.numel(), 1, DType::F32, device)?.reshape(&shape)
}

/// In row-major order.
pub fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.detach().to_device(&tensor_cpu::device())?.cast(DType::F64)?.to_vec()
}

/// As [`values`], for closures and threads, where a failed read may as well panic.
#[track_caller]
pub fn elements(tensor: &Tensor) -> Vec<f64> {
    values(tensor).unwrap()
}

/// The gradients of the sum of `function`'s result.
pub fn gradients(inputs: &[&Tensor], function: impl FnOnce(&[Tensor]) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    let leaves = inputs.iter().map(|input| input.requires_grad()).collect::<Result<Vec<_>>>()?;
    tensor_core::autograd::grad(&function(&leaves)?.sum(..)?, &leaves)
}

/// NaN needs NaN, and an infinity the same one. Anything else may be off by `tolerance * (1 + |want|)`.
#[track_caller]
pub fn assert_within(got: &Tensor, want: &[f64], tolerance: f64) {
    let got = values(got).unwrap();
    assert_eq!(got.len(), want.len());
    for (index, (&got, &want)) in got.iter().zip(want).enumerate() {
        let close = want.is_finite() && (got - want).abs() <= tolerance * (1.0 + want.abs());
        assert!(close || got == want || got.is_nan() && want.is_nan(), "element {index} is {got}, not {want}");
    }
}

/// To the precision of `f32`.
#[track_caller]
pub fn assert_values<const N: usize>(got: &Tensor, want: [impl Into<f64>; N]) {
    assert_within(got, &want.map(Into::into), 1e-6);
}

/// A test for each row, which hands the shapes of the inputs and the function to the module's own `check`.
macro_rules! rows {
    ($($name:ident: |$($input:ident $shape:tt),+| $call:expr;)+) => {$(
        #[test]
        fn $name() -> Result<()> {
            check(&[$(&$shape),+], |inputs| {
                let [$($input),+] = inputs else { unreachable!() };
                $call
            })
        }
    )+};
}
pub(crate) use rows;
