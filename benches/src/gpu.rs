//! Workloads that are large enough for a GPU.

use models::{Gpt, GptConfig};
use tensor_core::{DType, Result};

use crate::compute::matmul;
use crate::memory::chain;
use crate::model::{init, training};
use crate::setup::{Setup, Step, forward};

workloads![matmul_8192_bf16, chain_256m, gpt2_step_bf16];

fn matmul_8192_bf16(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn_as(DType::BF16, &[8192, 8192])?, setup.randn_as(DType::BF16, &[8192, 8192])?], matmul)
}

fn chain_256m(setup: &mut Setup) -> Result<Step> {
    let dims = &[16384, 16384];
    forward([setup.randn(dims)?, setup.randn(dims)?, setup.randn(dims)?], chain)
}

fn gpt2_step_bf16(setup: &mut Setup) -> Result<Step> {
    let model = Gpt::new(GptConfig::gpt2(), &mut init(setup))?;
    training(model, setup.randint(50257, &[16, 1024])?, setup.randint(50257, &[16, 1024])?, DType::BF16)
}
