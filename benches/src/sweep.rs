//! Products and convolutions of awkward shapes, so that no kernel is fast only for the other groups' sizes.

use tensor_core::{ConvOptions, Result, Tensor};

use crate::compute::matmul;
use crate::setup::{Setup, Step, forward};

workloads![
    matmul_odd,
    matmul_odd_small,
    matmul_left_transposed,
    matmul_both_transposed,
    matmul_few_rows,
    matmul_few_rows_transposed,
    matmul_few_columns,
    matmul_one_row,
    matmul_shallow,
    matmul_deep,
    matmul_batch_of_tiny,
    conv_stem,
    conv_strided,
    conv_strided_train,
    conv1x1,
    conv1x1_strided,
    conv1x1_small_train,
    conv5x5_odd,
    conv_grouped,
    conv_depthwise,
    conv_depthwise_7x7,
    conv_depthwise_strided_train,
];

#[derive(PartialEq)]
enum Passes {
    Forward,
    Both,
}

/// Pads by half the window, and takes the groups from the channels.
fn convolution(setup: &mut Setup, input: &[usize], weight: &[usize], stride: usize, passes: Passes) -> Result<Step> {
    let options = ConvOptions::new().with_stride(stride).with_padding(weight[3] / 2).with_groups(input[1] / weight[1]);
    let inputs = [setup.randn(input)?, setup.randn(weight)?];
    let convolve = move |[x, weight]: &[Tensor; 2]| x.conv2d(weight, None, options);
    if passes == Passes::Both { setup.forward_backward(inputs, convolve) } else { forward(inputs, convolve) }
}

fn matmul_odd(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[509, 521])?, setup.randn(&[521, 503])?], matmul)
}

fn matmul_odd_small(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[33, 65])?, setup.randn(&[65, 31])?], matmul)
}

fn matmul_left_transposed(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[1000, 300])?.t()?, setup.randn(&[1000, 700])?], matmul)
}

fn matmul_both_transposed(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[500, 600])?.t()?, setup.randn(&[400, 500])?.t()?], matmul)
}

fn matmul_few_rows(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[8, 2048])?, setup.randn(&[2048, 2048])?], matmul)
}

fn matmul_few_rows_transposed(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[5, 2000])?, setup.randn(&[3000, 2000])?.t()?], matmul)
}

fn matmul_few_columns(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[4096, 500])?, setup.randn(&[500, 10])?], matmul)
}

fn matmul_one_row(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[1, 3000])?, setup.randn(&[3000, 1000])?], matmul)
}

fn matmul_shallow(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[2048, 8])?, setup.randn(&[8, 2048])?], matmul)
}

fn matmul_deep(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[20000, 64])?.t()?, setup.randn(&[20000, 48])?], matmul)
}

fn matmul_batch_of_tiny(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[4000, 8, 8])?, setup.randn(&[4000, 8, 8])?], matmul)
}

fn conv_stem(setup: &mut Setup) -> Result<Step> {
    convolution(setup, &[4, 3, 224, 224], &[64, 3, 7, 7], 2, Passes::Forward)
}

fn conv_strided(setup: &mut Setup) -> Result<Step> {
    convolution(setup, &[8, 64, 56, 56], &[128, 64, 3, 3], 2, Passes::Forward)
}

fn conv_strided_train(setup: &mut Setup) -> Result<Step> {
    convolution(setup, &[8, 64, 56, 56], &[128, 64, 3, 3], 2, Passes::Both)
}

fn conv1x1(setup: &mut Setup) -> Result<Step> {
    convolution(setup, &[8, 256, 56, 56], &[64, 256, 1, 1], 1, Passes::Forward)
}

fn conv1x1_strided(setup: &mut Setup) -> Result<Step> {
    convolution(setup, &[8, 512, 14, 14], &[1024, 512, 1, 1], 2, Passes::Forward)
}

fn conv1x1_small_train(setup: &mut Setup) -> Result<Step> {
    convolution(setup, &[16, 1024, 7, 7], &[256, 1024, 1, 1], 1, Passes::Both)
}

fn conv5x5_odd(setup: &mut Setup) -> Result<Step> {
    convolution(setup, &[7, 21, 45, 37], &[35, 21, 5, 5], 1, Passes::Forward)
}

fn conv_grouped(setup: &mut Setup) -> Result<Step> {
    convolution(setup, &[4, 128, 56, 56], &[128, 4, 3, 3], 1, Passes::Forward)
}

fn conv_depthwise(setup: &mut Setup) -> Result<Step> {
    convolution(setup, &[1, 32, 112, 112], &[32, 1, 3, 3], 1, Passes::Forward)
}

fn conv_depthwise_7x7(setup: &mut Setup) -> Result<Step> {
    convolution(setup, &[8, 384, 14, 14], &[384, 1, 7, 7], 1, Passes::Forward)
}

fn conv_depthwise_strided_train(setup: &mut Setup) -> Result<Step> {
    convolution(setup, &[8, 144, 56, 56], &[144, 1, 3, 3], 2, Passes::Both)
}
