//! An op on an empty tensor takes no time and no memory, however large the other dimensions are.

use tensor_core::InterpolateMode::{Area, Cubic, Linear, Nearest, NearestExact};
use tensor_core::{ConvOptions, DType, PadMode, PoolOptions, Result, Tensor, autograd};

use crate::device;

const VAST: usize = 1 << 40;
/// The largest size that an option can name.
const LARGE: usize = i32::MAX as usize;

/// Checks the shapes of the result and of the gradient, and that nothing but a few weights was allocated.
#[track_caller]
fn check(from: &[usize], to: &[usize], function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<()> {
    let device = device();
    for dtype in [DType::F32, DType::F16] {
        let x = Tensor::zeros(from, dtype, &device)?.requires_grad()?;
        let y = function(&x)?;
        assert_eq!((y.dims(), y.dtype()), (to, dtype));
        assert_eq!(autograd::grad(&y.sum(..)?, &[&x])?[0].dims(), from);
    }
    assert!(device.counters().peak_bytes < 1 << 20);
    Ok(())
}

#[test]
fn pooling_returns_at_once() -> Result<()> {
    let (line, same) = ([0, 1, VAST], PoolOptions::new(3).with_stride(1).with_padding(1));
    check(&line, &[0, 1, VAST / 2], |x| x.max_pool1d(2))?;
    check(&line, &line, |x| x.max_pool1d(1))?;
    check(&line, &[0, 1, VAST - 2], |x| x.max_pool1d(same.with_dilation(2)))?;
    check(&line, &line, |x| x.avg_pool1d(same.with_count_include_pad(false)))?;
    check(&[0, 2, VAST, 4], &[0, 2, VAST / 2, 2], |x| x.max_pool2d(2))?;
    check(&[0, 2, VAST, 4, 4], &[0, 2, VAST / 2, 2, 2], |x| x.avg_pool3d(2))?;
    check(&[0, VAST, 4], &[0, VAST, 2], |x| x.max_pool1d(2))?;
    for size in [0, 1, 3, 1 << 20, LARGE] {
        check(&line, &[0, 1, size], |x| x.adaptive_max_pool1d(size))?;
        check(&line, &[0, 1, size], |x| x.adaptive_avg_pool1d(size))?;
    }
    assert_eq!(Tensor::zeros(line, DType::I32, &device())?.max_pool1d(2)?.dims(), [0, 1, VAST / 2]);
    Ok(())
}

#[test]
fn convolution_returns_at_once() -> Result<()> {
    let (ones, options) = (|x: &Tensor, dims: &[usize]| Tensor::ones(dims, x.dtype(), x.device()), ConvOptions::new());
    check(&[0, 2, VAST], &[0, 4, VAST - 2], |x| x.conv1d(&ones(x, &[4, 2, 3])?, Some(&ones(x, &[4])?), options))?;
    check(&[0, 2, VAST, 3], &[0, 4, VAST - 2, 1], |x| x.conv2d(&ones(x, &[4, 2, 3, 3])?, None, options))?;
    check(&[VAST, 0, 3], &[VAST, 0, 1], |x| x.conv1d(&ones(x, &[0, 0, 3])?, None, options))?;
    check(&[0, 4, VAST], &[0, 2, VAST + 2], |x| {
        x.conv_transpose1d(&ones(x, &[4, 2, 3])?, Some(&ones(x, &[2])?), options)
    })?;

    let x = Tensor::zeros([0, 2, VAST], DType::F32, &device())?;
    let leaves = [ones(&x, &[4, 2, 3])?.requires_grad()?, ones(&x, &[4])?.requires_grad()?];
    let grads = autograd::grad(&x.conv1d(&leaves[0], Some(&leaves[1]), options)?.sum(..)?, &leaves)?;
    assert_eq!((grads[0].to_vec::<f32>()?, grads[1].to_vec::<f32>()?), (vec![0.0; 24], vec![0.0; 4]));
    Ok(())
}

#[test]
fn interpolation_returns_at_once() -> Result<()> {
    for mode in [Nearest, NearestExact, Linear { align_corners: true }, Cubic { align_corners: false }, Area] {
        check(&[0, 1, VAST], &[0, 1, LARGE], |x| x.interpolate(LARGE, mode))?;
        check(&[0, 1, 3, VAST], &[0, 1, LARGE, 5], |x| x.interpolate([LARGE, 5], mode))?;
    }
    Ok(())
}

#[test]
fn padding_returns_at_once() -> Result<()> {
    for mode in [PadMode::from(1), PadMode::Reflect, PadMode::Replicate, PadMode::Circular] {
        check(&[0, 1, VAST], &[0, 1, VAST + 3], |x| x.pad([1, 2], mode))?;
        check(&[0, VAST, 3], &[0, VAST - 1, 4], |x| x.pad([0, 1, -2, 1], mode))?;
    }
    check(&[0, 1, 2], &[0, 1, VAST + 2], |x| x.pad([VAST, 0], PadMode::Replicate))?;
    assert!(Tensor::zeros([0, 2], DType::F32, &device())?.pad([i64::MAX, i64::MAX], PadMode::Replicate).is_err());
    Ok(())
}

#[test]
fn unfolding_returns_at_once() -> Result<()> {
    check(&[0, VAST], &[0, VAST - 2, 3], |x| x.unfold(1, 3, 1)?.contiguous())?;
    check(&[VAST, 0], &[VAST / 2, 0, 2], |x| x.unfold(0, 2, 2)?.contiguous())
}
