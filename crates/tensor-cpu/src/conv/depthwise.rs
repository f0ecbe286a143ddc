//! Convolutions in which each channel has a filter of its own.
//!
//! A task transposes the planes of a few channels so that a vector holds one position of each. Then every lane works,
//! whatever the stride, the padding and the size of the image.

use tensor_core::Result;

use super::geometry::{Geometry, Run};
use crate::Cpu;
use crate::gemm::{Matrix, MatrixMut, Tile, convert, copied, piece, pieces};
use crate::memory::Pooled;
use crate::simd::{Real, Simd, Vector, dispatch};
use crate::threads::Disjoint;

/// The vectors of channels that a task takes.
const VECTORS: usize = 2;
/// All taps visit about this many positions before they move on, so that these stay in the nearest cache.
const STRETCH: usize = 96;

pub(super) fn suits(geometry: &Geometry) -> bool {
    geometry.inputs == 1 && geometry.outputs == 1 && geometry.groups >= 8
}

/// Which of the three tensors is computed from the other two.
#[derive(Clone, Copy)]
enum Unknown {
    Output,
    Input,
    Weight,
}

struct Depthwise<'a> {
    cpu: &'a Cpu,
    geometry: &'a Geometry,
    /// The channels that a task takes.
    width: usize,
    /// Those that meet the input, with starts that count from the plane's.
    runs: Vec<Run>,
}

impl<'a> Depthwise<'a> {
    fn new<R: Real>(cpu: &'a Cpu, geometry: &'a Geometry) -> Self {
        let row = geometry.output_size[2];
        let stretch = if row <= 2 * STRETCH { STRETCH.next_multiple_of(row) } else { STRETCH };
        let runs = pieces(0..geometry.output_plane(), stretch).flat_map(|positions| {
            let runs = geometry.runs(positions.clone()).into_iter().filter(|run| run.count > 0);
            runs.map(move |run| Run { start: positions.start + run.start + run.padding, ..run })
        });
        Depthwise { cpu, geometry, width: VECTORS * Tile::of::<R>(cpu.isa).lanes, runs: runs.collect() }
    }

    fn blocks(&self) -> usize {
        self.geometry.groups.div_ceil(self.width)
    }

    /// The planes, of `length` elements each, that a task takes.
    fn range(&self, task: usize, length: usize) -> std::ops::Range<usize> {
        let (groups, image) = (self.geometry.groups, task / self.blocks());
        let channels = piece(groups, self.width, task % self.blocks());
        (image * groups + channels.start) * length..(image * groups + channels.end) * length
    }

    /// A task's planes as `[length, width]`.
    fn load<R: Real>(&self, tensor: &[R], task: usize, length: usize) -> Result<Pooled<R>> {
        let (planes, mut buffer) = (&tensor[self.range(task, length)], self.cpu.scratch(length * self.width)?);
        if planes.len() < buffer.len() {
            buffer.fill(R::ZERO);
        }
        let planes = Matrix::row_major(planes, [planes.len() / length, length], length);
        copied(self.cpu.isa, planes.transposed(), &mut buffer, self.width);
        Ok(buffer)
    }

    fn zeros<R: Real>(&self, length: usize) -> Result<Pooled<R>> {
        let mut buffer = self.cpu.scratch(length * self.width)?;
        buffer.fill(R::ZERO);
        Ok(buffer)
    }

    /// Fills `result`, which has `images` planes of `length` for each channel, from what `compute` gives each task.
    fn fill<R: Real>(
        &self,
        result: &mut [R],
        length: usize,
        compute: &(dyn Fn(usize) -> Result<Pooled<R>> + Sync),
    ) -> Result<()> {
        let (images, result) = (result.len() / (self.geometry.groups * length), Disjoint::new(result));
        self.cpu.threads.try_for_each(images * self.blocks(), |task| {
            #[allow(unsafe_code)]
            // SAFETY: the ranges of two tasks do not meet.
            let planes = unsafe { result.slice(self.range(task, length)) };
            let shape = [length, planes.len() / length];
            let sums = compute(task)?;
            convert(
                self.cpu.isa,
                Matrix::row_major(&sums, shape, self.width),
                MatrixMut::new(planes, shape, [1, length]),
            );
            Ok(())
        })
    }

    /// Adds to the unknown one of the three transposed tensors.
    fn accumulate<R: Real>(&self, unknown: Unknown, input: &mut [R], weight: &mut [R], output: &mut [R]) {
        let step = self.geometry.window.stride[2];
        dispatch!(self.cpu.isa, S => for run in &self.runs {
            accumulate_run::<R, S>(unknown, run, step, input, weight, output);
        });
    }
}

#[inline(always)]
fn accumulate_run<R: Real, S: Simd>(
    unknown: Unknown,
    run: &Run,
    step: usize,
    input: &mut [R],
    weight: &mut [R],
    output: &mut [R],
) {
    let lanes = R::Vector::<S>::LANES;
    let width = VECTORS * lanes;
    let tap = &mut weight[run.tap * width..][..width];
    let factors: [R::Vector<S>; VECTORS] = [Vector::load(tap), Vector::load(&tap[lanes..])];
    let outputs = output[run.start * width..][..run.count * width].chunks_exact_mut(width);
    let inputs = &mut input[run.input * width..];
    let pairs = outputs.zip((0..run.count).map(|index| index * step * width));
    match unknown {
        Unknown::Output => {
            for (output, at) in pairs {
                add_product::<R::Vector<S>>(output, &inputs[at..][..width], factors);
            }
        }
        Unknown::Input => {
            for (output, at) in pairs {
                add_product::<R::Vector<S>>(&mut inputs[at..][..width], output, factors);
            }
        }
        Unknown::Weight => {
            let mut sums = [R::Vector::<S>::zero(); VECTORS];
            for (output, at) in pairs {
                let input = &inputs[at..][..width];
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = R::Vector::<S>::load(&input[index * lanes..])
                        .mul_add(Vector::load(&output[index * lanes..]), *sum);
                }
            }
            for index in 0..VECTORS {
                (factors[index] + sums[index]).store(&mut tap[index * lanes..]);
            }
        }
    }
}

#[inline(always)]
fn add_product<V: Vector>(sums: &mut [V::Scalar], terms: &[V::Scalar], factors: [V; VECTORS]) {
    for (index, factor) in factors.into_iter().enumerate() {
        let sum = &mut sums[index * V::LANES..];
        V::load(&terms[index * V::LANES..]).mul_add(factor, V::load(sum)).store(sum);
    }
}

pub(super) fn forward<R: Real>(
    cpu: &Cpu,
    geometry: &Geometry,
    [input, weight]: [&[R]; 2],
    bias: Option<&[R]>,
    output: &mut [R],
) -> Result<()> {
    let plan = Depthwise::new::<R>(cpu, geometry);
    plan.fill(output, geometry.output_plane(), &|task| {
        let (block, mut sums) = (task % plan.blocks(), plan.zeros(geometry.output_plane())?);
        if let Some(bias) = bias {
            let bias = plan.load(bias, block, 1)?;
            copied(cpu.isa, Matrix::row_major(&bias, [geometry.output_plane(), plan.width], 0), &mut sums, plan.width);
        }
        let (mut input, mut weight) =
            (plan.load(input, task, geometry.input_plane())?, plan.load(weight, block, geometry.taps())?);
        plan.accumulate(Unknown::Output, &mut input, &mut weight, &mut sums);
        Ok(sums)
    })
}

pub(super) fn backward_input<R: Real>(
    cpu: &Cpu,
    geometry: &Geometry,
    [grad, weight]: [&[R]; 2],
    result: &mut [R],
) -> Result<()> {
    let plan = Depthwise::new::<R>(cpu, geometry);
    plan.fill(result, geometry.input_plane(), &|task| {
        let (mut sums, mut grad) =
            (plan.zeros(geometry.input_plane())?, plan.load(grad, task, geometry.output_plane())?);
        plan.accumulate(
            Unknown::Input,
            &mut sums,
            &mut plan.load(weight, task % plan.blocks(), geometry.taps())?,
            &mut grad,
        );
        Ok(sums)
    })
}

/// Each image gives a gradient of its own, and these are added in order.
pub(super) fn backward_weight<R: Real>(
    cpu: &Cpu,
    geometry: &Geometry,
    [input, grad]: [&[R]; 2],
    result: &mut [R],
) -> Result<()> {
    let plan = Depthwise::new::<R>(cpu, geometry);
    let mut partials = cpu.scratch(geometry.images * result.len())?;
    plan.fill(&mut partials, geometry.taps(), &|task| {
        let (mut sums, mut grad) = (plan.zeros(geometry.taps())?, plan.load(grad, task, geometry.output_plane())?);
        plan.accumulate(Unknown::Weight, &mut plan.load(input, task, geometry.input_plane())?, &mut sums, &mut grad);
        Ok(sums)
    })?;
    result.fill(R::ZERO);
    for partial in partials.chunks(result.len()) {
        result.iter_mut().zip(partial).for_each(|(sum, &term)| *sum += term);
    }
    Ok(())
}
