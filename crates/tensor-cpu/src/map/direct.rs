//! The short cut for one arithmetic op on a few contiguous `f32`s, where planning would take longer than the work.

use tensor_core::DType;
use tensor_core::backend::Instruction::{Binary, Constant, Input, Previous};
use tensor_core::backend::{BinaryOp, Class, Program, View, ViewMut};

use crate::memory::{elements, elements_mut};

const MOST_ELEMENTS: usize = 1024;

enum Argument<'a> {
    Elements(&'a [f32]),
    Constant(f32),
    Output,
}

/// `None`, with nothing written, if the launch is not of that kind.
#[inline]
pub(super) fn try_run(program: &Program, inputs: &[View<'_>], outputs: &mut [ViewMut<'_>]) -> Option<()> {
    let ([output], &[.., Binary(op, a, b)]) = (outputs, &program.instructions[..]) else { return None };
    let numel = output.layout.numel();
    if program.class != Class::F32
        || numel > MOST_ELEMENTS
        || output.dtype != DType::F32
        || !output.layout.is_contiguous()
    {
        return None;
    }
    let argument = |register: u16| match program.instructions[usize::from(register)] {
        Input(index) => {
            let input = &inputs[usize::from(index)];
            (input.dtype == DType::F32 && input.layout.is_contiguous()).then(|| Argument::Elements(elements(input)))
        }
        Constant(index) => Some(Argument::Constant(f64::from_bits(program.constants[usize::from(index)]) as f32)),
        Previous(_) => Some(Argument::Output),
        _ => None,
    };
    let (a, b, output) = (argument(a)?, argument(b)?, &mut elements_mut(output)[..numel]);
    match op {
        BinaryOp::Add => apply(a, b, output, |a, b| a + b),
        BinaryOp::Sub => apply(a, b, output, |a, b| a - b),
        BinaryOp::Mul => apply(a, b, output, |a, b| a * b),
        BinaryOp::Div => apply(a, b, output, |a, b| a / b),
        BinaryOp::Max => apply(a, b, output, |a, b| if a.is_nan() | (a > b) { a } else { b }),
        _ => None,
    }
}

#[inline]
fn apply(a: Argument<'_>, b: Argument<'_>, output: &mut [f32], op: impl Fn(f32, f32) -> f32) -> Option<()> {
    use Argument::{Constant, Elements, Output};
    let output = output.iter_mut();
    match (a, b) {
        (Elements(a), Elements(b)) => output.zip(a).zip(b).for_each(|((to, &a), &b)| *to = op(a, b)),
        (Elements(a), Constant(b)) => output.zip(a).for_each(|(to, &a)| *to = op(a, b)),
        (Constant(a), Elements(b)) => output.zip(b).for_each(|(to, &b)| *to = op(a, b)),
        (Output, Elements(b)) => output.zip(b).for_each(|(to, &b)| *to = op(*to, b)),
        (Output, Constant(b)) => output.for_each(|to| *to = op(*to, b)),
        _ => return None,
    }
    Some(())
}
