//! Autocast through layers, and loss scaling.

use tensor_core::{DType, Result, Tensor, autocast};
use tensor_nn::optim::*;
use tensor_nn::*;

use crate::fixture::*;
use crate::optimizers::{ALL, gradients_of};

#[test]
fn autocast_computes_in_halves_and_keeps_f32_weights_and_losses() -> Result<()> {
    let init = &mut init();
    let attention = AttentionConfig::new(8, 2).with_causal(true);
    let model = Sequential::new()
        .with(Conv1d::new(4, 4, 1, init)?)
        .with(BatchNorm1d::new(4, init)?)
        .with(TransformerBlock::new(BlockConfig::new(attention, 8), init)?)
        .with(Lstm::new(RecurrentConfig::new(8, 4), init)?)
        .with(Gru::new(RecurrentConfig::new(4, 4), init)?)
        .with(Flatten::new())
        .with(Linear::new(16, 3, init)?);
    let (x, classes) = (wave32(&[2, 4, 8], 0.0), Tensor::new([0i64, 2], init.device())?);
    let exact = values(&loss::cross_entropy(&model.forward(&x)?, &classes)?);
    for half in [DType::BF16, DType::F16] {
        let logits = autocast(half, || model.forward(&x))?;
        let loss = autocast(half, || loss::cross_entropy(&logits, &classes))?;
        assert_eq!((logits.dtype(), loss.dtype()), (half, DType::F32));
        assert_close(&loss, &exact, 0.02);
        let gradients = loss.backward()?;
        assert!(model.parameters().iter().all(|param| gradients[param].dtype() == DType::F32));
    }
    Ok(())
}

#[test]
fn scaling_rescues_a_gradient_that_f16_would_lose() -> Result<()> {
    let (layer, x) = (Linear::new(1, 1, &mut init())?, Tensor::ones([1, 1], DType::F32, &tensor_cpu::device())?);
    let loss = || autocast(DType::F16, || layer.forward(&x))?.cast(DType::F32)?.sum(..)?.mul(1e-8);
    assert_eq!(values(&loss()?.backward()?[layer.weight()]), [0.0]);
    assert_close(&LossScaler::new(x.device())?.backward(&loss()?)?[layer.weight()], &[1e-8], 1e-11);
    Ok(())
}

#[test]
fn a_skipped_step_leaves_no_trace_and_the_host_never_waits() -> Result<()> {
    for build in ALL {
        let device = separate_device();
        let start = wave32(&[3], 0.0).to_device(&device)?;
        let (scaled, plain) = (Param::new(&start)?, Param::new(&start)?);
        let (mut optimizer, mut reference) = (build(scaled.parameters()), build(plain.parameters()));
        let mut scaler = LossScaler::new(&device)?.with_scale(64.0)?.with_growth_interval(2);
        let (before, mut scales) = (device.counters(), Vec::new());
        for factor in [f64::INFINITY, 1.0, f64::NAN, -2.0, 3.0, 0.5] {
            let mut gradients = gradients_of(&scaled, start.add(1.0)?.mul(factor)?);
            clip_grad_value(&mut gradients, 100.0)?;
            scaler.step(&mut *optimizer, &gradients)?;
            scales.push(scaler.scale().clone());
            if factor.is_finite() {
                reference.step(&gradients_of(&plain, gradients[&scaled].clone()))?;
            }
        }
        let after = device.counters();
        assert_eq!((after.downloads, after.uploads, after.waits), (before.downloads, before.uploads, before.waits));
        assert_eq!(values(&Tensor::stack(&scales, 0)?), [32.0, 32.0, 16.0, 16.0, 32.0, 32.0]);
        assert_close(&scaled.tensor()?, &values(&plain.tensor()?), 1e-6);
    }
    Ok(())
}

#[test]
fn scaling_rescues_the_gradient_of_an_f16_parameter() -> Result<()> {
    let param = Param::new(&Tensor::ones(1, DType::F16, &tensor_cpu::device())?)?;
    let loss = param.tensor()?.cast(DType::F32)?.mul(1e-8)?;
    let mut scaler = LossScaler::new(loss.device())?;
    let gradients = scaler.backward(&loss)?;
    assert_close(&gradients[&param], &[1e-8], 1e-11);
    scaler.step(&mut Sgd::new(param.parameters()).with_lr(5e7), &gradients)?;
    assert_close(&param.tensor()?, &[0.5], 1e-3);
    Ok(())
}

#[test]
fn two_optimizers_in_one_iteration_adjust_the_factor_once() -> Result<()> {
    let device = tensor_cpu::device();
    for (pushes, expected) in
        [([1.0, 1.0], 64.0), ([f32::NAN, 1.0], 32.0), ([1.0, f32::NAN], 32.0), ([f32::NAN; 2], 32.0)]
    {
        let params = [Param::new(&wave32(&[], 0.0))?, Param::new(&wave32(&[], 0.0))?];
        let [mut first, mut second] = params.each_ref().map(|param| Sgd::new(param.parameters()).with_lr(1.0));
        let gradients =
            |which: usize| Tensor::new(pushes[which], &device).map(|push| gradients_of(&params[which], push));
        let mut scaler = LossScaler::new(&device)?.with_scale(64.0)?.with_growth_interval(2);
        scaler.step_without_update(&mut first, &gradients(0)?)?;

        let mut resumed = LossScaler::new(&device)?.with_growth_interval(2);
        resumed.load_state_dict(&scaler.state_dict())?;
        resumed.step(&mut second, &gradients(1)?)?;
        assert_eq!(values(resumed.scale()), [expected]);
        let stepped = params.map(|param| values(&param.tensor().unwrap()) == [-1.0]);
        assert_eq!(stepped, pushes.map(f32::is_finite));
    }
    Ok(())
}

#[test]
fn every_layer_takes_any_mix_of_dtypes_under_autocast() -> Result<()> {
    let block = BlockConfig::new(AttentionConfig::new(8, 2).with_causal(true), 8);
    let dtypes = [DType::F32, DType::BF16, DType::F16];
    for (weights, input) in dtypes.into_iter().flat_map(|weights| dtypes.map(|input| (weights, input))) {
        let init = &mut init().with_dtype(weights);
        let layers = Sequential::new()
            .with(Linear::new(8, 8, init)?)
            .with(Bias::new(8, init)?)
            .with(Conv1d::new(4, 4, 1, init)?)
            .with(ConvTranspose1d::new(4, 4, 1, init)?)
            .with(PRelu::new(4, init)?)
            .with(BatchNorm1d::new(4, init)?)
            .with(GroupNorm::new(2, 4, init)?)
            .with(LayerNorm::new(8, init)?)
            .with(RmsNorm::new(8, init)?)
            .with(SwiGlu::new(8, 8, init)?)
            .with(TransformerBlock::new(block, init)?)
            .with(Lstm::new(RecurrentConfig::new(8, 4).with_bidirectional(true), init)?)
            .with(Gru::new(RecurrentConfig::new(8, 8), init)?);
        let x = wave32(&[2, 4, 8], 0.0).cast(input)?;
        for layer in layers.layers() {
            let loss = autocast(DType::BF16, || loss::mse(&layer.forward(&x)?, &x))?;
            let gradients = loss.backward()?;
            assert!(
                layer.parameters().iter().all(|param| gradients[param].dtype() == weights),
                "{}",
                layer.type_name()
            );
        }
    }
    Ok(())
}
