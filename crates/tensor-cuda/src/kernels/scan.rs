//! Running sums and products.

use bytemuck::{Pod, Zeroable};
use tensor_core::backend::ReduceOp;
use tensor_core::{DType, Result};

use super::library::Ptx;
use super::lines::Lines;
use super::{Array, THREADS};
use crate::Cuda;

const PER_THREAD: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ScanArguments {
    lines: Lines,
    input: u64,
    output: u64,
    totals: u64,
    multiplies: u64,
}

impl Cuda {
    /// Along the middle of a contiguous `[outer, length, inner]`. `output` may be `input`.
    pub(super) fn scan_array(&self, op: ReduceOp, input: &Array, output: &Array) -> Result<()> {
        let shape @ [outer, _, inner] = input.shape();
        let (lines, config) = Lines::new(shape, PER_THREAD..=PER_THREAD, THREADS);
        // Wrapping arithmetic does not depend on the sign.
        let kernel = Ptx::Scan.typed("scan", if input.dtype.is_float() { input.dtype } else { DType::U64 });
        let multiplies = (op == ReduceOp::Prod).into();
        let mut arguments = ScanArguments { lines, input: input.address(), output: 0, totals: 0, multiplies };

        let totals;
        if lines.splits > 1 {
            totals = self.scratch(input.dtype, &[outer, lines.splits, inner])?;
            arguments.totals = totals.address();
            self.launch(kernel, config, &arguments)?;
            self.scan_array(op, &totals, &totals)?;
        }
        self.launch(kernel, config, &ScanArguments { output: output.address(), ..arguments })
    }
}
