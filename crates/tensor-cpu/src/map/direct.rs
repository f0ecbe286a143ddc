//! The short cut for one op on a few contiguous `f32`s, where planning would take longer than the work.

use tensor_core::DType;
use tensor_core::backend::{Class, Instruction, Program, View, ViewMut};

use super::loops::{CHUNK, Source, Tile, loops_for};
use crate::memory::{bytes, bytes_mut};
use crate::simd::Isa;

const MOST_ELEMENTS: usize = 4096;

/// False, with nothing written, if the launch is not of that kind.
#[inline]
pub(super) fn try_run(isa: Isa, program: &Program, inputs: &[View<'_>], outputs: &mut [ViewMut<'_>]) -> bool {
    let ([output], [leaves @ .., op]) = (outputs, &program.instructions[..]) else { return false };
    let numel = output.layout.numel();
    let single_op = program.class == Class::F32 && (1..=3).contains(&leaves.len());
    if !single_op || numel > MOST_ELEMENTS || output.dtype != DType::F32 || !output.layout.is_contiguous() {
        return false;
    }
    let range = |offset: usize| offset * 4..(offset + numel) * 4;
    let target = bytes_mut(output.buffer)[range(output.layout.offset())].as_mut_ptr();
    let mut constants = [[0f32; CHUNK]; 3];
    let mut values = [Source::UNUSED; 3];
    for ((leaf, value), constant) in leaves.iter().zip(&mut values).zip(&mut constants) {
        *value = match *leaf {
            Instruction::Input(index) => {
                let input = &inputs[usize::from(index)];
                if input.dtype != DType::F32 || !input.layout.is_contiguous() {
                    return false;
                }
                Source { start: bytes(input.buffer)[range(input.layout.offset())].as_ptr(), step: CHUNK * 4 }
            }
            Instruction::Previous(_) => Source { start: target, step: CHUNK * 4 },
            Instruction::Constant(index) => {
                constant.fill(f64::from_bits(program.constants[usize::from(index)]) as f32);
                Source { start: constant.as_ptr().cast(), step: 0 }
            }
            _ => return false,
        };
    }
    let mut sources = [Source::UNUSED; 3];
    sources.iter_mut().zip(op.operands()).for_each(|(source, operand)| *source = values[usize::from(operand)]);

    let (loops, rest) = (loops_for(isa, Class::F32), numel % CHUNK);
    // SAFETY: each source and the target hold `numel` elements, or are a chunk of a constant.
    loops(*op, &unsafe { Tile::new(sources, target, numel - rest) });
    if rest > 0 {
        let (mut padded, mut result) = ([[0f32; CHUNK]; 3], [0f32; CHUNK]);
        // SAFETY: as above, and the padded copies are whole chunks.
        unsafe {
            for (source, padded) in sources.iter_mut().zip(&mut padded).filter(|(source, _)| source.step != 0) {
                source.start.cast::<f32>().add(numel - rest).copy_to_nonoverlapping(padded.as_mut_ptr(), rest);
                source.start = padded.as_ptr().cast();
            }
            loops(*op, &Tile::new(sources, result.as_mut_ptr().cast(), rest));
            target.cast::<f32>().add(numel - rest).copy_from_nonoverlapping(result.as_ptr(), rest);
        }
    }
    true
}
