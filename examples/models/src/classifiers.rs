//! Two small networks that sort 28 x 28 pictures into ten classes.

use tensor_core::Result;
use tensor_nn::{Activation, BatchNorm2d, Conv2d, Flatten, Init, Linear, MaxPool2d, Sequential};

/// From `[batch, 784]` to logits `[batch, 10]`.
pub fn mlp(init: &mut Init) -> Result<Sequential> {
    Ok(Sequential::new()
        .with(Linear::new(784, 512, init)?)
        .with(Activation::Relu)
        .with(Linear::new(512, 256, init)?)
        .with(Activation::Relu)
        .with(Linear::new(256, 10, init)?))
}

/// From `[batch, 1, 28, 28]` to logits `[batch, 10]`.
pub fn cnn(init: &mut Init) -> Result<Sequential> {
    Ok(Sequential::new()
        .with(Conv2d::new(1, 32, 3, init)?.with_padding(1))
        .with(BatchNorm2d::new(32, init)?)
        .with(Activation::Relu)
        .with(MaxPool2d::new(2))
        .with(Conv2d::new(32, 64, 3, init)?.with_padding(1))
        .with(BatchNorm2d::new(64, init)?)
        .with(Activation::Relu)
        .with(MaxPool2d::new(2))
        .with(Flatten::new())
        .with(Linear::new(64 * 7 * 7, 128, init)?)
        .with(Activation::Relu)
        .with(Linear::new(128, 10, init)?))
}
