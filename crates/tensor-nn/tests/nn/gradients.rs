//! Every layer gives every parameter, and its input, the gradient that finite differences give.

use tensor_core::{DType, InterpolateMode, PoolOptions, Result, Rng, RotaryOptions, Tensor, no_grad};
use tensor_nn::*;

use crate::fixture::{init64, values, wave};

/// Compares along two random directions for each tensor, at random values so that no weight is a special 0 or 1.
#[track_caller]
fn check(layer: impl Layer, x: Tensor) -> Result<()> {
    const STEP: f64 = 1e-6;
    let (mut rng, input) = (Rng::new(3), x.dtype().is_float().then(|| Param::new(&x)).transpose()?);
    let mut checked = layer.named_parameters();
    for (_, param) in &checked {
        param.set(&rng.normal_like(&param.tensor()?)?.mul(0.5)?)?;
    }
    checked.extend(input.as_ref().map(|input| ("the input".to_owned(), input.share())));

    let streams = layer.training_state();
    let loss = || {
        // Dropout must drop the same elements every time.
        let mut state = layer.training_state();
        state.metadata_mut().clone_from(streams.metadata());
        layer.load_training_state(&state)?;
        let y = layer.forward(&input.as_ref().map_or(Ok(x.clone()), Param::tensor)?)?;
        y.mul(wave(y.dims(), 0.3))?.sum(..)
    };
    let gradients = loss()?.backward()?;
    for (name, param) in checked.iter().flat_map(|entry| [entry, entry]) {
        let gradient = gradients.get(param).unwrap_or_else(|| panic!("{name} has no gradient"));
        let (value, direction) = (param.tensor()?.detach(), rng.normal_like(gradient)?);
        let moved = |step: f64| {
            param.set(&value.add(direction.mul(step)?)?)?;
            no_grad(loss)?.item::<f64>()
        };
        let numeric = (moved(STEP)? - moved(-STEP)?) / (2.0 * STEP);
        let analytic = gradient.mul(&direction)?.sum(..)?.item::<f64>()?;
        assert!((analytic - numeric).abs() < 1e-6 * (1.0 + numeric.abs()), "{name}: {analytic} against {numeric}");
        param.set(&value)?;
    }
    Ok(())
}

#[test]
fn linear_layers_and_embeddings() -> Result<()> {
    let init = &mut init64();
    check(Linear::new(3, 4, init)?, wave(&[2, 5, 3], 0.1))?;
    check(Linear::new(3, 4, init)?.without_bias(), wave(&[3], 0.1))?;
    check(Bias::new([3, 1], init)?, wave(&[2, 3, 4], 0.1))?;
    check(SwiGlu::new(3, 5, init)?, wave(&[2, 3], 0.1))?;
    let ids = Tensor::new([[1i64, 4], [1, 0]], init.device())?;
    check(Embedding::new(5, 3, init)?, ids.clone())?;

    let words = Embedding::new(5, 3, init)?;
    let head = Linear::from_params(words.weight().share(), None)?;
    check(Sequential::new().with(words).with(Activation::Tanh).with(head), ids)
}

#[test]
fn convolutions() -> Result<()> {
    let init = &mut init64();
    check(Conv1d::new(2, 3, 4, init)?.with_same_padding(), wave(&[2, 2, 7], 0.1))?;
    check(Conv2d::grouped(4, 2, [2, 3], 2, init)?.with_stride(2).with_padding(1), wave(&[2, 4, 5, 6], 0.1))?;
    check(Conv3d::new(2, 2, 2, init)?.with_dilation([1, 2, 1]), wave(&[1, 2, 3, 4, 3], 0.1))?;
    check(ConvTranspose1d::new(2, 3, 3, init)?.with_stride(2).with_output_padding(1), wave(&[2, 2, 4], 0.1))?;
    check(ConvTranspose2d::grouped(4, 2, 2, 2, init)?.with_padding([1, 0]), wave(&[2, 4, 3, 3], 0.1))?;
    check(ConvTranspose3d::new(1, 2, 2, init)?.without_bias(), wave(&[1, 1, 2, 3, 2], 0.1))
}

#[test]
fn norms() -> Result<()> {
    let init = &mut init64();
    check(LayerNorm::new([3, 4], init)?, wave(&[2, 3, 4], 0.1))?;
    check(LayerNorm::new(4, init)?.without_bias(), wave(&[3, 4], 0.1))?;
    check(RmsNorm::new(4, init)?, wave(&[2, 3, 4], 0.1))?;
    check(GroupNorm::new(2, 4, init)?, wave(&[2, 4, 3], 0.1))?;
    check(BatchNorm1d::new(3, init)?, wave(&[5, 3], 0.1))?;
    check(BatchNorm2d::new(3, init)?, wave(&[2, 3, 2, 4], 0.1))?;
    check(BatchNorm3d::new(2, init)?, wave(&[2, 2, 2, 3, 2], 0.1))?;
    let evaluating = BatchNorm1d::new(3, init)?;
    evaluating.eval();
    check(evaluating, wave(&[2, 3, 4], 0.1))
}

#[test]
fn attention_and_blocks() -> Result<()> {
    let (init, plain) = (&mut init64(), AttentionConfig::new(8, 4));
    let llama = plain.with_kv_heads(2).with_causal(true).with_rotary(RotaryOptions::new()).with_bias(false);
    for config in [plain, plain.with_dropout(0.3), llama, llama.with_separate_projections(true).with_bias(true)] {
        check(MultiHeadAttention::new(config, init)?, wave(&[2, 3, 8], 0.1))?;
        let cross =
            |attention: &MultiHeadAttention, x: &Tensor| attention.forward_cross(x, &x.narrow(1, 0, 2)?.sin()?, None);
        check(Lambda::over(MultiHeadAttention::new(config, init)?, cross), wave(&[2, 3, 8], 0.1))?;
    }
    let through_a_cache = |attention: &MultiHeadAttention, x: &Tensor| {
        let mut cache = KvCache::new();
        attention.forward_with(&x.narrow(1, 0, 2)?, None, Some(&mut cache))?;
        attention.forward_with(&x.narrow(1, 2, 1)?, None, Some(&mut cache))
    };
    check(Lambda::over(MultiHeadAttention::new(llama, init)?, through_a_cache), wave(&[2, 3, 8], 0.1))?;
    check(TransformerBlock::new(BlockConfig::new(plain, 6).with_dropout(0.2), init)?, wave(&[2, 3, 8], 0.1))?;
    let modern = BlockConfig::new(llama, 6).with_norm_first(true).with_rms_norm(true).with_swiglu();
    check(TransformerBlock::new(modern, init)?, wave(&[2, 3, 8], 0.1))
}

#[test]
fn recurrent_layers() -> Result<()> {
    let (init, plain) = (&mut init64(), RecurrentConfig::new(3, 2));
    let deep = plain.with_layers(2).with_bidirectional(true).with_batch_first(true).with_dropout(0.25);
    for config in [plain.with_bias(false), deep] {
        check(Lstm::new(config, init)?, wave(&[3, 3, 3], 0.1))?;
        check(Gru::new(config, init)?, wave(&[3, 3, 3], 0.1))?;
    }
    Ok(())
}

#[test]
fn activations_and_dropout() -> Result<()> {
    use Activation::*;
    let (init, x) = (&mut init64(), wave(&[3, 4], 0.1).mul(14.0)?);
    let plain = [
        Identity,
        Relu,
        Relu6,
        Gelu,
        GeluTanh,
        Silu,
        Mish,
        Sigmoid,
        LogSigmoid,
        Tanh,
        Softplus,
        Hardsigmoid,
        Hardswish,
    ];
    let with_settings =
        [ClippedRelu(1.0), LeakyRelu(0.1), Elu(0.5), Hardtanh(-2.0, 3.0), Glu(1), Softmax(0), LogSoftmax(1)];
    for activation in plain.into_iter().chain(with_settings) {
        check(activation, x.clone())?;
    }
    check(PRelu::new(4, init)?, x.clone())?;
    check(Dropout::new(0.5, init)?, x)
}

#[test]
fn layers_that_resize() -> Result<()> {
    let (line, picture, volume) = (wave(&[2, 2, 7], 0.1), wave(&[1, 2, 5, 4], 0.1), wave(&[1, 1, 4, 4, 3], 0.1));
    let padded = PoolOptions::new(3).with_stride(2).with_padding(1);
    check(Sequential::new().with(MaxPool1d::new(padded)).with(AvgPool1d::new(2)), line.clone())?;
    check(Sequential::new().with(AvgPool2d::new(padded)).with(MaxPool2d::new(2)), picture.clone())?;
    check(Sequential::new().with(AvgPool3d::new(padded)).with(MaxPool3d::new(2)), volume.clone())?;
    check(Sequential::new().with(AdaptiveMaxPool1d::new(3)).with(AdaptiveAvgPool1d::new(2)), line.clone())?;
    check(Sequential::new().with(AdaptiveAvgPool2d::new([3, 2])).with(AdaptiveMaxPool2d::new(2)), picture.clone())?;
    check(Sequential::new().with(AdaptiveAvgPool3d::new(3)).with(AdaptiveMaxPool3d::new(2)), volume)?;
    check(Upsample::by(2, InterpolateMode::Nearest), line)?;
    check(Upsample::to([7, 9], InterpolateMode::Linear { align_corners: true }), picture.clone())?;
    check(Sequential::new().with(Flatten::new()).with(Reshape::new([4, -1])), picture)
}

#[test]
fn the_check_notices_a_wrong_gradient() {
    let wrong = Lambda::over(Linear::new(2, 2, &mut init64()).unwrap(), |layer, x| {
        let y = layer.forward(x)?;
        y.mul(y.detach())
    });
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(wrong, wave(&[2], 0.1)))).is_err());
}

#[test]
fn the_padding_row_is_zero_and_gets_no_gradient() -> Result<()> {
    let words = Embedding::new(3, 2, &mut init64())?.with_padding_index(1)?;
    let y = words.forward(&Tensor::new([1i64, 2, 2], &tensor_cpu::device())?)?;
    assert_eq!((y.dtype(), &values(&y)[..2]), (DType::F64, &[0.0, 0.0][..]));
    assert_eq!(values(&y.sum(..)?.backward()?[words.weight()]), [0.0, 0.0, 0.0, 0.0, 2.0, 2.0]);
    Ok(())
}
