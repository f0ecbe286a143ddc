//! Counting and random numbers.

use bytemuck::{Pod, Zeroable};
use tensor_core::Result;
use tensor_core::backend::{Distribution, Draw, Generate, ViewMut};

use super::library::Ptx;
use super::{Array, one_thread_each};
use crate::Cuda;

/// The bytes of one block of the stream, which one thread makes.
const BLOCK_BYTES: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct IotaArguments {
    output: u64,
    count: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RandomArguments {
    output: u64,
    count: usize,
    seed: u64,
    stream: u64,
    first_block: u64,
    normal: u64,
}

impl Generate for Cuda {
    fn iota(&self, output: ViewMut<'_>) -> Result<()> {
        let output = Array::from(output);
        let arguments = IotaArguments { output: output.address(), count: output.numel() };
        self.launch(Ptx::Generate.kernel("iota"), one_thread_each(arguments.count), &arguments)
    }

    fn random(&self, draw: Draw, distribution: Distribution, output: ViewMut<'_>) -> Result<()> {
        let (output, Draw { seed, stream, first_block }) = (Array::from(output), draw);
        let (count, normal) = (output.numel(), (distribution == Distribution::Normal).into());
        let arguments = RandomArguments { output: output.address(), count, seed, stream, first_block, normal };
        let blocks = (count * output.dtype.size()).div_ceil(BLOCK_BYTES);
        self.launch(Ptx::Generate.typed("random", output.dtype), one_thread_each(blocks), &arguments)
    }
}
