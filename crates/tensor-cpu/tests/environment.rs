//! A program of its own with one test, since that changes the environment.

#![allow(unsafe_code)]

use tensor_core::{ConvOptions, DType, Device, Result, Rng};
use tensor_cpu::Builder;

fn convolve(device: &Device) -> Result<Vec<f32>> {
    let mut rng = Rng::new(0);
    let (x, weight) =
        (rng.normal([1, 32, 32, 32], DType::F32, device)?, rng.normal([32, 32, 3, 3], DType::F32, device)?);
    x.conv2d(&weight, None, ConvOptions::new())?.to_vec()
}

#[test]
fn a_variable_turns_winograd_off_unless_the_builder_says_otherwise() -> Result<()> {
    // SAFETY: no other thread reads the environment.
    let set = |value| unsafe { std::env::set_var("TENSOR_WINOGRAD", value) };
    set("never");
    assert_eq!(Builder::new().build().unwrap_err().to_string(), "TENSOR_WINOGRAD must be 0 or 1, not \"never\"");
    set("0");
    let direct = convolve(&Builder::new().with_winograd(false).build()?)?;
    assert!(convolve(&tensor_cpu::device())? == direct && convolve(&Builder::new().build()?)? == direct);
    assert!(convolve(&Builder::new().with_winograd(true).build()?)? != direct);
    Ok(())
}
