//! Ops whose limit is memory, or the cost of a call.

use tensor_core::{Result, Tensor};
use tensor_nn::loss::cross_entropy;

use crate::setup::{Setup, Step, forward};

workloads![
    add_tiny,
    add_4m,
    chain_4m,
    chain_4m_train,
    transpose_copy,
    sum_rows,
    sum_cols,
    softmax,
    layer_norm_train,
    cross_entropy_train
];

const SQUARE: &[usize] = &[2048, 2048];

pub(crate) fn chain([a, b, c]: &[Tensor; 3]) -> Result<Tensor> {
    Ok((a * b + c).tanh()? * 0.5 + a)
}

fn add_tiny(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[16])?, setup.randn(&[16])?], |[a, b]| a.add(b))
}

fn add_4m(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(SQUARE)?, setup.randn(SQUARE)?], |[a, b]| a.add(b))
}

fn chain_4m(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(SQUARE)?, setup.randn(SQUARE)?, setup.randn(SQUARE)?], chain)
}

fn chain_4m_train(setup: &mut Setup) -> Result<Step> {
    let inputs = [setup.randn(SQUARE)?, setup.randn(SQUARE)?, setup.randn(SQUARE)?];
    setup.forward_backward(inputs, chain)
}

fn transpose_copy(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(SQUARE)?], |[x]| x.t()?.contiguous())
}

fn sum_rows(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(SQUARE)?], |[x]| x.sum(1))
}

fn sum_cols(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(SQUARE)?], |[x]| x.sum(0))
}

fn softmax(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[4096, 1024])?], |[x]| x.softmax(-1))
}

fn layer_norm_train(setup: &mut Setup) -> Result<Step> {
    let inputs = [setup.randn(&[4096, 768])?, setup.randn(&[768])?, setup.randn(&[768])?];
    setup.forward_backward(inputs, |[x, weight, bias]| x.layer_norm(768, Some(weight), Some(bias), 1e-5))
}

fn cross_entropy_train(setup: &mut Setup) -> Result<Step> {
    let (logits, labels) = (setup.randn(&[256, 50257])?, setup.randint(50257, &[256])?);
    setup.forward_backward([logits], move |[logits]| cross_entropy(logits, &labels))
}
