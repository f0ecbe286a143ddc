//! Single ops whose limit is arithmetic.

use tensor_core::{AttentionOptions, ConvOptions, DType, Result, Tensor};

use crate::setup::{Setup, Step, forward};

workloads![matmul_1024, matmul_128, matmul_f64, matmul_skinny, bmm_attention, conv3x3, conv3x3_train, attention_train];

pub(crate) fn matmul([left, right]: &[Tensor; 2]) -> Result<Tensor> {
    left.matmul(right)
}

fn padded_conv([x, weight]: &[Tensor; 2]) -> Result<Tensor> {
    x.conv2d(weight, None, ConvOptions::new().with_padding(1))
}

fn matmul_1024(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[1024, 1024])?, setup.randn(&[1024, 1024])?], matmul)
}

fn matmul_128(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[128, 128])?, setup.randn(&[128, 128])?], matmul)
}

fn matmul_f64(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn_as(DType::F64, &[512, 512])?, setup.randn_as(DType::F64, &[512, 512])?], matmul)
}

fn matmul_skinny(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[1, 768])?, setup.randn(&[3072, 768])?], |[x, weight]| x.linear(weight, None))
}

fn bmm_attention(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[48, 128, 64])?, setup.randn(&[48, 64, 128])?], |[left, right]| left.bmm(right))
}

fn conv3x3(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[16, 64, 56, 56])?, setup.randn(&[64, 64, 3, 3])?], padded_conv)
}

fn conv3x3_train(setup: &mut Setup) -> Result<Step> {
    let inputs = [setup.randn(&[16, 64, 56, 56])?, setup.randn(&[64, 64, 3, 3])?];
    setup.forward_backward(inputs, padded_conv)
}

fn attention_train(setup: &mut Setup) -> Result<Step> {
    let dims = &[2, 8, 512, 64];
    let inputs = [setup.randn(dims)?, setup.randn(dims)?, setup.randn(dims)?];
    setup.forward_backward(inputs, |[query, key, value]| {
        query.scaled_dot_product_attention(key, value, AttentionOptions::new().with_causal(true))
    })
}
