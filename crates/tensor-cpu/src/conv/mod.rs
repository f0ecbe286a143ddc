//! Convolution and its two gradients: which method computes them, and in which type.

mod depthwise;
mod direct;
mod geometry;
mod patches;
mod planar;
mod pointwise;
pub(crate) mod prepacked;
#[cfg(test)]
mod tests;
mod winograd;

use geometry::Geometry;
use half::{bf16, f16};
use tensor_core::backend::{Convolution, View, ViewMut};
use tensor_core::{DType, Result};

use crate::Cpu;
use crate::gemm::{Matrix, MatrixMut, convert};
use crate::memory::{Pooled, contiguous, contiguous_mut};
use crate::simd::{Float, Real};

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// From the input and the weight.
    Forward,
    /// From the output's gradient and the weight.
    BackwardInput,
    /// From the input and the output's gradient.
    BackwardWeight,
}

pub(crate) fn forward(
    cpu: &Cpu,
    convolution: &Convolution,
    input: View<'_>,
    weight: View<'_>,
    bias: Option<View<'_>>,
    output: ViewMut<'_>,
) -> Result<()> {
    let geometry = Geometry::new(convolution, input.dims(), output.dims());
    Call { cpu, pass: Pass::Forward, geometry, operands: [input, weight], bias }.run(output)
}

pub(crate) fn backward_input(
    cpu: &Cpu,
    convolution: &Convolution,
    grad: View<'_>,
    weight: View<'_>,
    result: ViewMut<'_>,
) -> Result<()> {
    let geometry = Geometry::new(convolution, result.dims(), grad.dims());
    Call { cpu, pass: Pass::BackwardInput, geometry, operands: [grad, weight], bias: None }.run(result)
}

pub(crate) fn backward_weight(
    cpu: &Cpu,
    convolution: &Convolution,
    input: View<'_>,
    grad: View<'_>,
    result: ViewMut<'_>,
) -> Result<()> {
    let geometry = Geometry::new(convolution, input.dims(), grad.dims());
    Call { cpu, pass: Pass::BackwardWeight, geometry, operands: [input, grad], bias: None }.run(result)
}

struct Call<'a> {
    cpu: &'a Cpu,
    pass: Pass,
    geometry: Geometry,
    operands: [View<'a>; 2],
    bias: Option<View<'a>>,
}

impl Call<'_> {
    fn run(&self, mut result: ViewMut<'_>) -> Result<()> {
        if self.pass != Pass::BackwardWeight && pointwise::suits(&self.geometry) {
            let adjoint = self.pass == Pass::BackwardInput;
            return pointwise::multiply(self.cpu, &self.geometry, adjoint, self.operands, self.bias, result);
        }
        let (operands, bias) = (self.operands.each_ref(), self.bias.as_ref());
        match result.dtype {
            DType::F16 => self.halves::<f16>(contiguous_mut(&mut result)),
            DType::BF16 => self.halves::<bf16>(contiguous_mut(&mut result)),
            DType::F32 => self.run_f32(operands.map(contiguous), bias.map(contiguous), contiguous_mut(&mut result)),
            _ => self.reals::<f64>(operands.map(contiguous), bias.map(contiguous), contiguous_mut(&mut result)),
        }
    }

    /// A convolution reads each element many times, so halves are widened once, beforehand.
    fn halves<T: Float<Real = f32>>(&self, result: &mut [T]) -> Result<()> {
        let widen = |view: View<'_>| -> Result<Pooled<f32>> {
            let mut wide = self.cpu.scratch(view.layout.numel())?;
            cast::<T, f32>(self.cpu, contiguous(&view), &mut wide);
            Ok(wide)
        };
        let (first, second, bias) =
            (widen(self.operands[0])?, widen(self.operands[1])?, self.bias.map(widen).transpose()?);
        let mut wide = self.cpu.scratch(result.len())?;
        self.run_f32([&first, &second], bias.as_deref(), &mut wide)?;
        cast::<f32, T>(self.cpu, &wide, result);
        Ok(())
    }

    fn run_f32(&self, operands: [&[f32]; 2], bias: Option<&[f32]>, result: &mut [f32]) -> Result<()> {
        let (cpu, geometry) = (self.cpu, &self.geometry);
        let done = cpu.winograd
            && winograd::suits(geometry, self.pass)
            && match self.pass {
                Pass::Forward => winograd::forward(cpu, geometry, operands, bias, result)?,
                Pass::BackwardInput => winograd::backward_input(cpu, geometry, operands, result)?,
                Pass::BackwardWeight => winograd::backward_weight(cpu, geometry, operands, result)?,
            };
        if done { Ok(()) } else { self.reals(operands, bias, result) }
    }

    fn reals<R: Real>(&self, operands: [&[R]; 2], bias: Option<&[R]>, result: &mut [R]) -> Result<()> {
        let (cpu, geometry) = (self.cpu, &self.geometry);
        let depthwise = depthwise::suits(geometry);
        let forward = |cpu, geometry: &Geometry, operands: [&[R]; 2], bias, result: &mut [R]| match depthwise {
            _ if planar::suits(geometry) => planar::forward(cpu, geometry, operands, bias, result),
            true => depthwise::forward(cpu, geometry, operands, bias, result),
            false => direct::forward(cpu, geometry, operands, bias, result),
        };
        match self.pass {
            Pass::Forward => forward(cpu, geometry, operands, bias, result),
            // Gathering is faster than scattering, unless it means unfolding more channels than the other would fold.
            Pass::BackwardInput => {
                match geometry
                    .adjoint()
                    .filter(|adjoint| depthwise || planar::suits(adjoint) || geometry.outputs < geometry.inputs.min(32))
                {
                    Some(adjoint) => forward(cpu, &adjoint, [operands[0], &self.flipped(operands[1])?], None, result),
                    None if depthwise => depthwise::backward_input(cpu, geometry, operands, result),
                    None => direct::backward_input(cpu, geometry, operands, result),
                }
            }
            Pass::BackwardWeight if depthwise => depthwise::backward_weight(cpu, geometry, operands, result),
            Pass::BackwardWeight => direct::backward_weight(cpu, geometry, operands, result),
        }
    }

    /// The weight of [`Geometry::adjoint`].
    fn flipped<R: Real>(&self, weight: &[R]) -> Result<Pooled<R>> {
        let (Geometry { inputs, outputs, .. }, taps) = (self.geometry, self.geometry.taps());
        let mut flipped = self.cpu.scratch(weight.len())?;
        for (index, filter) in flipped.chunks_mut(taps).enumerate() {
            let (group, input, output) = (index / outputs / inputs, index / outputs % inputs, index % outputs);
            filter.copy_from_slice(&weight[((group * outputs + output) * inputs + input) * taps..][..taps]);
            filter.reverse();
        }
        Ok(flipped)
    }
}

fn cast<A: Float, B: Float<Real = A::Real>>(cpu: &Cpu, source: &[A], target: &mut [B]) {
    const TASK_ELEMENTS: usize = 1 << 15;
    cpu.threads.for_each_chunk(target, TASK_ELEMENTS, |task, target| {
        let shape = [1, target.len()];
        convert(
            cpu.isa,
            Matrix::row_major(&source[task * TASK_ELEMENTS..], shape, 0),
            MatrixMut::row_major(target, shape, 0),
        );
    });
}
