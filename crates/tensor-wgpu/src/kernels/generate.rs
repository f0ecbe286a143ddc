//! Counting, and random numbers.

use tensor_core::Result;
use tensor_core::backend::{Class, Distribution, Draw, Generate, ViewMut};

use crate::Wgpu;

impl Generate for Wgpu {
    fn iota(&self, output: ViewMut<'_>) -> Result<()> {
        self.launch("iota", Class::I64).write("output", output.as_view()).run(output.layout.numel())
    }

    fn random(&self, draw: Draw, distribution: Distribution, output: ViewMut<'_>) -> Result<()> {
        let count = output.layout.numel();
        let kernel = if distribution == Distribution::Bits { "random_bits" } else { "random_floats" };
        self.launch(kernel, Class::of(output.dtype))
            .flag("NORMAL", distribution == Distribution::Normal)
            .write("output", output.as_view())
            .wide("seed", draw.seed)
            .wide("stream", draw.stream)
            .wide("first_block", draw.first_block)
            .word("count", count)
            .run(count.div_ceil(size_of::<[u32; 4]>() / output.dtype.size()))
    }
}
