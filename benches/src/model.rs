//! Whole networks, from the examples and tensor-models.

use models::{Gpt, GptConfig, cnn, mlp};
use tensor_core::{DType, Result, Tensor, autocast, no_grad};
use tensor_models::ImageEncoder;
use tensor_nn::loss::cross_entropy;
use tensor_nn::optim::{AdamW, Optimizer};
use tensor_nn::{Init, Layer, Module};

use crate::setup::{Setup, Step, forward};

workloads![mlp_step, cnn_step, gpt_step, resnet18_infer, gpt2_prefill, gpt2_decode];

pub(crate) fn init(setup: &Setup) -> Init {
    Init::random(0, &setup.device)
}

/// Forward, cross entropy, backward and one AdamW update. `precision` is autocast's; `f32` leaves it off.
pub(crate) fn training(model: impl Layer + 'static, inputs: Tensor, labels: Tensor, precision: DType) -> Result<Step> {
    let mut optimizer = AdamW::new(model.parameters()).with_lr(1e-3);
    Ok(Box::new(move || {
        let loss = || cross_entropy(&model.forward(&inputs)?.flatten(0, -2)?, &labels.flatten(0, -1)?);
        let loss = autocast(precision, loss)?;
        loss.evaluate()?;
        optimizer.step(&loss.backward()?)
    }))
}

/// Feeds `length` tokens to GPT-2, whose caches hold `cached` and have room for 256.
fn gpt2_inference(setup: &mut Setup, cached: usize, length: usize) -> Result<Step> {
    let (model, ids) = (Gpt::new(GptConfig::gpt2(), &mut init(setup))?, setup.randint(50257, &[1, length])?);
    let mut caches = model.caches(256);
    for cache in &mut caches {
        cache.append(&setup.randn(&[1, 12, 256, 64])?, &setup.randn(&[1, 12, 256, 64])?)?;
    }
    Ok(Box::new(move || {
        caches.iter_mut().for_each(|cache| cache.truncate(cached));
        no_grad(|| model.next_logits(&ids, &mut caches))?.evaluate()
    }))
}

fn mlp_step(setup: &mut Setup) -> Result<Step> {
    training(mlp(&mut init(setup))?, setup.randn(&[128, 784])?, setup.randint(10, &[128])?, DType::F32)
}

fn cnn_step(setup: &mut Setup) -> Result<Step> {
    training(cnn(&mut init(setup))?, setup.randn(&[64, 1, 28, 28])?, setup.randint(10, &[64])?, DType::F32)
}

fn gpt_step(setup: &mut Setup) -> Result<Step> {
    let model = Gpt::new(GptConfig::new(256, 128, 256, 4, 4), &mut init(setup))?;
    training(model, setup.randint(256, &[8, 128])?, setup.randint(256, &[8, 128])?, DType::F32)
}

fn resnet18_infer(setup: &mut Setup) -> Result<Step> {
    let model = ImageEncoder::from_config(r#"{"architecture": "resnet18"}"#, &mut init(setup))?;
    model.eval();
    forward([setup.randn(&[1, 3, 224, 224])?], move |[image]| no_grad(|| model.logits(image)))
}

fn gpt2_prefill(setup: &mut Setup) -> Result<Step> {
    gpt2_inference(setup, 0, 128)
}

fn gpt2_decode(setup: &mut Setup) -> Result<Step> {
    gpt2_inference(setup, 128, 1)
}
