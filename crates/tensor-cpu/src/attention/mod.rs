//! Attention, a block of scores at a time: the whole matrix of them is never stored.

mod backward;
mod decode;
mod dropout;
mod forward;
mod heads;
mod scores;
mod soft_cap;
#[cfg(test)]
mod tests;

use half::{bf16, f16};
use heads::{Heads, Outputs};
use tensor_core::backend::{Attention, AttentionGradients, View, ViewMut};
use tensor_core::{DType, Result};

use crate::Cpu;
use crate::simd::Float;

/// For each query, `statistics` gets the largest score and the inverse of the softmax's divisor; zeros if it sees no key.
pub(crate) fn forward(
    cpu: &Cpu,
    attention: Attention<'_>,
    output: ViewMut<'_>,
    statistics: Option<ViewMut<'_>>,
) -> Result<()> {
    fn run<T: Float>(
        cpu: &Cpu,
        attention: Attention<'_>,
        mut output: ViewMut<'_>,
        mut statistics: Option<ViewMut<'_>>,
    ) -> Result<()> {
        let (heads, output) = (Heads::<T>::new(cpu, attention), Outputs::new(&mut output));
        // The backward pass computes the scores again in blocks, and must meet the same bits.
        if decode::suits(&heads) && statistics.is_none() {
            decode::run(&heads, &output)
        } else {
            forward::run(&heads, &output, statistics.as_mut().map(Outputs::new).as_ref())
        }
    }
    match output.dtype {
        DType::F16 => run::<f16>(cpu, attention, output, statistics),
        DType::BF16 => run::<bf16>(cpu, attention, output, statistics),
        DType::F32 => run::<f32>(cpu, attention, output, statistics),
        _ => run::<f64>(cpu, attention, output, statistics),
    }
}

pub(crate) fn backward(
    cpu: &Cpu,
    attention: Attention<'_>,
    output: View<'_>,
    statistics: View<'_>,
    grad: View<'_>,
    gradients: AttentionGradients<'_>,
) -> Result<()> {
    let saved = backward::Saved { output, statistics, grad };
    match output.dtype {
        DType::F16 => backward::run(&Heads::<f16>::new(cpu, attention), saved, gradients),
        DType::BF16 => backward::run(&Heads::<bf16>::new(cpu, attention), saved, gradients),
        DType::F32 => backward::run(&Heads::<f32>::new(cpu, attention), saved, gradients),
        _ => backward::run(&Heads::<f64>::new(cpu, attention), saved, gradients),
    }
}
