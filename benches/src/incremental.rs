//! A 40,960-256-32-1 network after four of its inputs change: recomputed, and updated. PyTorch has no twin of these.

use std::sync::Arc;

use tensor_core::{DType, Result, Tensor, no_grad, s};
use tensor_nn::incremental::IncrementalLinear;
use tensor_nn::{Activation, Init, Layer, Linear, Sequential};

use crate::setup::{Setup, Step};

workloads![nnue_dense, nnue_incremental];

const INPUTS: usize = 40_960;

fn network(setup: &Setup) -> Result<(Arc<Linear>, Sequential)> {
    let init = &mut Init::random(0, &setup.device);
    let first = Arc::new(Linear::new(INPUTS, 256, init)?);
    let network = Sequential::new()
        .with(Arc::clone(&first))
        .with(Activation::ClippedRelu(1.0))
        .with(Linear::new(256, 32, init)?)
        .with(Activation::ClippedRelu(1.0))
        .with(Linear::new(32, 1, init)?);
    Ok((first, network))
}

/// Four changes at each call. They wander over all inputs, so that their weights are not in the nearest caches.
fn moves() -> impl FnMut() -> [(usize, f32); 4] {
    let mut index = 0;
    move || {
        [1.0, -1.0, 1.0, -1.0].map(|change| {
            index = (index + 7919) % INPUTS;
            (index, change)
        })
    }
}

fn nnue_dense(setup: &mut Setup) -> Result<Step> {
    let ((_, network), mut next) = (network(setup)?, moves());
    let mut input = Tensor::zeros(INPUTS, DType::F32, &setup.device)?;
    Ok(Box::new(move || {
        next().into_iter().try_for_each(|(index, change)| input.slice_mut(s![index])?.add_(change))?;
        no_grad(|| network.forward(&input))?.evaluate()
    }))
}

fn nnue_incremental(setup: &mut Setup) -> Result<Step> {
    let ((first, network), mut next) = (network(setup)?, moves());
    let layer = IncrementalLinear::new(&first)?;
    let mut accumulator = layer.partial_forward(&Tensor::zeros(INPUTS, DType::F32, &setup.device)?)?;
    Ok(Box::new(move || {
        layer.forward_diff(&mut accumulator, &next())?;
        no_grad(|| network.forward_range(1.., accumulator.output()))?.evaluate()
    }))
}
