//! A program of its own with one test, since that changes the environment.

#![allow(unsafe_code)]

use tensor_core::{ConvOptions, DType, Device, Quantization, Result, Rng};
use tensor_cpu::Builder;

fn convolve(device: &Device) -> Result<Vec<f32>> {
    let mut rng = Rng::new(0);
    let (x, weight) =
        (rng.normal([1, 32, 32, 32], DType::F32, device)?, rng.normal([32, 32, 3, 3], DType::F32, device)?);
    x.conv2d(&weight, None, ConvOptions::new())?.to_vec()
}

fn multiply(device: &Device) -> Result<Vec<f32>> {
    let x = Rng::new(0).normal([4, 64], DType::F32, device)?;
    x.linear(&x.quantize(Quantization::Q8_0)?, None)?.to_vec()
}

#[test]
fn a_variable_turns_a_faster_method_off_unless_the_builder_says_otherwise() -> Result<()> {
    type Method = (&'static str, fn(Builder, bool) -> Builder, fn(&Device) -> Result<Vec<f32>>);
    let methods: [Method; 2] = [
        ("TENSOR_WINOGRAD", Builder::with_winograd, convolve),
        ("TENSOR_ROUND_ACTIVATIONS", Builder::with_activation_rounding, multiply),
    ];
    for (name, ..) in methods {
        // SAFETY: no other thread reads the environment.
        let set = |value| unsafe { std::env::set_var(name, value) };
        set("never");
        assert_eq!(Builder::new().build().unwrap_err().to_string(), format!("{name} must be 0 or 1, not \"never\""));
        set("0");
    }
    for (_, with, run) in methods {
        let plain = run(&with(Builder::new(), false).build()?)?;
        assert!(run(&tensor_cpu::device())? == plain && run(&Builder::new().build()?)? == plain);
        assert!(run(&with(Builder::new(), true).build()?)? != plain);
    }
    Ok(())
}
