//! One arithmetic op on floats of one dtype, as a single loop over memory.
//!
//! Such a launch has nothing to keep in registers between ops, so planning it and bringing it through the L1 cache in
//! tiles would only add to its memory traffic. Halves are widened and rounded on the way.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use half::{bf16, f16};
use tensor_core::DType;
use tensor_core::backend::Instruction::{self, Binary, Constant, Input, Previous, Unary};
use tensor_core::backend::{BinaryOp, Class, Layout, PerDim, Program, Register, UnaryOp, View, ViewMut};

use super::plan::stream_from;
use crate::Cpu;
use crate::memory::{elements, elements_mut};
use crate::simd::{Float, Real, Simd, Vector, VectorOf, dispatch, inlined};
use crate::threads::Disjoint;
use crate::walk::Walk;

/// Of the output. Less would not pay for handing a task to another thread.
const TASK_BYTES: usize = 64 << 10;
/// A shorter run is mostly a partial vector, and the interpreter packs several into a tile instead.
const MIN_RUN: usize = 64;
/// From here on a partial vector more is cheap, even one of halves.
const LONG_RUN: usize = 256;

#[derive(Clone, Copy)]
enum Argument<'a, T: Float> {
    Input(&'a [T], &'a Layout),
    Constant(T::Real),
    /// What the output held.
    Output,
}

/// `None`, with nothing written, if the launch is not of that kind.
#[inline]
pub(super) fn try_run(cpu: &Cpu, program: &Program, inputs: &[View<'_>], outputs: &mut [ViewMut<'_>]) -> Option<()> {
    use BinaryOp::{Add, Div, Max, Min, Mul, Sub};
    let ([output], &[.., op]) = (outputs, &program.instructions[..]) else { return None };
    let operands = match op {
        Binary(Add | Sub | Mul | Div | Max | Min, a, b) => [a, b],
        Unary(UnaryOp::Abs | UnaryOp::Neg, a) => [a, a],
        _ => return None,
    };
    let is_result = usize::from(program.results[0]) + 1 == program.instructions.len();
    if !is_result || program.class != Class::of(output.dtype) || !output.layout.is_contiguous() {
        return None;
    }
    let launch = OneOp { cpu, program, inputs, op, operands };
    match output.dtype {
        DType::F16 => launch.run::<f16>(output),
        DType::BF16 => launch.run::<bf16>(output),
        DType::F32 => launch.run::<f32>(output),
        DType::F64 => launch.run::<f64>(output),
        _ => None,
    }
}

struct OneOp<'a> {
    cpu: &'a Cpu,
    program: &'a Program,
    inputs: &'a [View<'a>],
    op: Instruction,
    operands: [Register; 2],
}

impl<'a> OneOp<'a> {
    fn run<T: Float>(&self, output: &mut ViewMut<'_>) -> Option<()> {
        let (numel, op, isa) = (output.layout.numel(), self.op, self.cpu.isa);
        let arguments =
            [self.argument(self.operands[0], output.dtype)?, self.argument(self.operands[1], output.dtype)?];
        let layouts =
            arguments.map(|argument| if let Argument::<T>::Input(_, layout) = argument { Some(layout) } else { None });
        let is_dense = layouts.map(|layout| layout.is_some_and(Layout::is_contiguous));
        let (task_length, streams) =
            (TASK_BYTES / size_of::<T>(), 1 + usize::from(is_dense[0]) + usize::from(is_dense[1]));
        // The interpreter can write past the cache.
        if numel == 0 || (numel > task_length && numel.saturating_mul(streams * size_of::<T>()) >= stream_from()) {
            return None;
        }
        let walk = match [0, 1].map(|side| is_dense[side] || layouts[side].is_none()) {
            [true, true] => Walk::line(numel),
            _ => runs(output.dims(), layouts, if size_of::<T>() < size_of::<T::Real>() { LONG_RUN } else { MIN_RUN })?,
        };
        let output = Disjoint::new(&mut elements_mut::<T>(output)[..numel]);
        let task = |positions: std::ops::Range<usize>| {
            // SAFETY: no other task has these positions.
            let mut target = unsafe { output.slice(positions.clone()) }.as_mut_ptr();
            dispatch!(isa, S => walk.for_each_run(positions, inlined!(|offsets: [usize; 2], length: usize| {
                let source = inlined!(|side: usize| match arguments[side] {
                    Argument::Input(all, _) if walk.inner().strides[side] == 0 => {
                        Source::Splat(VectorOf::<T, S>::splat(all[offsets[side]].widen()))
                    }
                    Argument::Input(all, _) => Source::Elements(all[offsets[side]..][..length].as_ptr()),
                    Argument::Constant(value) => Source::Splat(VectorOf::<T, S>::splat(value)),
                    Argument::Output => Source::Elements(target.cast_const()),
                });
                // SAFETY: the runs follow one another in the task's part of the output, and the inputs were sliced.
                unsafe { Run::<T, S> { sources: [source(0), source(1)], target, length }.compute(op) };
                target = target.wrapping_add(length);
            })));
        };
        if numel <= task_length {
            task(0..numel);
        } else {
            self.cpu.threads.for_each_range(numel, task_length, task);
        }
        Some(())
    }

    #[inline]
    fn argument<T: Float>(&self, register: Register, dtype: DType) -> Option<Argument<'a, T>> {
        match self.program.instructions[usize::from(register)] {
            Input(index) => {
                let input = Some(&self.inputs[usize::from(index)]).filter(|input| input.dtype == dtype)?;
                Some(Argument::Input(elements(input), input.layout))
            }
            Constant(index) => {
                let value = f64::from_bits(self.program.constants[usize::from(index)]);
                Some(Argument::Constant(T::Real::from_f64(value)))
            }
            Previous(_) => Some(Argument::Output),
            _ => None,
        }
    }
}

/// The walk of the two inputs, if its runs have this length at least, and are consecutive elements or one element.
#[inline(never)]
fn runs(dims: &[usize], layouts: [Option<&Layout>; 2], least: usize) -> Option<Walk<2>> {
    let (none, order) = (PerDim::from_elem(0, dims.len()), PerDim::from_iter(0..dims.len()));
    let walk = Walk::new(dims, layouts.map(|layout| layout.map_or(&none[..], Layout::strides)), &order);
    // The interpreter writes a short row that only repeats out several times over, which is faster still.
    let is_bias = matches!(walk.axes(), [row, rows] if row.strides == [1, 1] && rows.strides.contains(&0));
    (walk.inner().size >= if is_bias { LONG_RUN } else { least }
        && walk.inner().strides.iter().all(|&stride| stride <= 1))
    .then_some(walk)
}

enum Source<T: Float, S: Simd> {
    Elements(*const T),
    Splat(VectorOf<T, S>),
}

impl<T: Float, S: Simd> Source<T, S> {
    /// Up to a vector of elements, which must be readable.
    #[inline(always)]
    unsafe fn load(&self, first: usize, count: usize) -> VectorOf<T, S> {
        match *self {
            // SAFETY: the caller's promise.
            Source::Elements(start) => T::load_partial::<S>(unsafe { from_raw_parts(start.add(first), count) }),
            Source::Splat(vector) => vector,
        }
    }
}

/// Consecutive elements. A source is the target itself, or apart from it.
struct Run<T: Float, S: Simd> {
    sources: [Source<T, S>; 2],
    target: *mut T,
    length: usize,
}

impl<T: Float, S: Simd> Run<T, S> {
    /// The sources must be readable and the target writable, for the whole length.
    #[inline(always)]
    unsafe fn compute(&self, op: Instruction) {
        // SAFETY: the caller's promise.
        unsafe {
            match op {
                Binary(BinaryOp::Add, ..) => self.apply(inlined!(|a, b| a + b)),
                Binary(BinaryOp::Sub, ..) => self.apply(inlined!(|a, b| a - b)),
                Binary(BinaryOp::Mul, ..) => self.apply(inlined!(|a, b| a * b)),
                Binary(BinaryOp::Div, ..) => self.apply(inlined!(|a, b| a / b)),
                Binary(BinaryOp::Max, ..) => self.apply(inlined!(|a: VectorOf<T, S>, b| a.max(b))),
                Binary(..) => self.apply(inlined!(|a: VectorOf<T, S>, b| a.min(b))),
                Unary(UnaryOp::Abs, _) => self.apply(inlined!(|a: VectorOf<T, S>, _| a.abs())),
                _ => self.apply(inlined!(|a: VectorOf<T, S>, _| -a)),
            }
        }
    }

    #[inline(always)]
    unsafe fn apply(&self, op: impl Fn(VectorOf<T, S>, VectorOf<T, S>) -> VectorOf<T, S>) {
        let lanes = VectorOf::<T, S>::LANES;
        // SAFETY: the caller's promise. The sources are read before the target is borrowed.
        let step = inlined!(|first: usize, count: usize| unsafe {
            let result = op(self.sources[0].load(first, count), self.sources[1].load(first, count));
            T::store_partial::<S>(result, from_raw_parts_mut(self.target.add(first), count));
        });
        // A store across two cache lines costs as much as two, so the first is cut short at a boundary.
        let head = if self.length < LONG_RUN { 0 } else { self.target.addr().wrapping_neg() / size_of::<T>() % lanes };
        let (vectors, tail) = ((self.length - head) / lanes, (self.length - head) % lanes);
        for vector in 0..vectors {
            step(head + vector * lanes, lanes);
        }
        for (first, count) in [(0, head), (self.length - tail, tail)] {
            if count > 0 {
                step(first, count);
            }
        }
    }
}
