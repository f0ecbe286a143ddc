//! Softmax, its gradient, and its statistics.

use bytemuck::{Pod, Zeroable};
use tensor_core::Result;
use tensor_core::backend::Outcome;

use super::Array;
use super::library::Ptx;
use super::rows::Rows;
use crate::Cuda;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SoftmaxArguments {
    rows: Rows,
    input: u64,
    output: u64,
    max: u64,
    log_sum: u64,
    log: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SoftmaxBackwardArguments {
    rows: Rows,
    output: u64,
    grad: u64,
    result: u64,
    log: u64,
}

impl Cuda {
    /// Writes either the output or the two statistics; the other addresses are 0.
    pub(super) fn softmax_rows(&self, input: &Array, log: bool, [output, max, log_sum]: [u64; 3]) -> Result<Outcome> {
        let Some((rows, config)) = Rows::new(input.shape(), input.dtype) else { return Ok(Outcome::Declined) };
        let arguments = SoftmaxArguments { rows, input: input.address(), output, max, log_sum, log: log.into() };
        self.launch(Ptx::Softmax.typed("softmax", input.dtype), config, &arguments).map(|()| Outcome::Done)
    }

    pub(super) fn softmax_rows_backward(&self, output: &Array, log: bool, grad: u64, result: u64) -> Result<Outcome> {
        let Some((rows, config)) = Rows::new(output.shape(), output.dtype) else { return Ok(Outcome::Declined) };
        let arguments = SoftmaxBackwardArguments { rows, output: output.address(), grad, result, log: log.into() };
        self.launch(Ptx::Softmax.typed("softmax_backward", output.dtype), config, &arguments).map(|()| Outcome::Done)
    }
}
