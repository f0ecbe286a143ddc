//! Convolutions in which each channel has a filter of its own.
//!
//! The planes of a few channels are transposed, so that a pixel is two vectors and every lane works, whatever the
//! size of the image. One table, which says what each tap meets at each position, stands for all of the geometry.

#![allow(unsafe_code)]

use std::ops::Range;

use tensor_core::Result;

use super::geometry::Geometry;
use crate::Cpu;
use crate::gemm::{Matrix, MatrixMut, Tile, add_up, convert, copied, piece};
use crate::memory::Pooled;
use crate::simd::{MAX_LANES, Real, Vector, dispatch};
use crate::threads::Disjoint;

/// The outputs that stay in registers while all taps pass.
const POSITIONS: usize = 6;

type Pixel<V> = [V; 2];

pub(super) fn suits(geometry: &Geometry) -> bool {
    let indexable = geometry.input_plane() < u32::MAX as usize / (2 * MAX_LANES);
    geometry.inputs == 1 && geometry.outputs == 1 && geometry.groups >= 8 && indexable
}

/// A tensor has a plane of `length` elements for each channel, and perhaps for each image.
#[derive(Clone, Copy)]
struct Planes {
    length: usize,
    per_image: bool,
}

const BIAS: Planes = Planes { length: 1, per_image: false };

/// Those of the input, the weight and the output.
fn planes(geometry: &Geometry) -> [Planes; 3] {
    [(geometry.input_plane(), true), (geometry.taps(), false), (geometry.output_plane(), true)]
        .map(|(length, per_image)| Planes { length, per_image })
}

struct Depthwise<'a> {
    cpu: &'a Cpu,
    geometry: &'a Geometry,
    /// The channels that are transposed together.
    width: usize,
    /// As `[positions / POSITIONS, taps]`, where the pixels start in the transposed input. Padding is the pixel after
    /// the last.
    table: Pooled<[u32; POSITIONS]>,
}

impl<'a> Depthwise<'a> {
    fn new<R: Real>(cpu: &'a Cpu, geometry: &'a Geometry) -> Result<Self> {
        const TASK_BLOCKS: usize = 256;
        let (width, taps, plane) = (2 * Tile::of::<R>(cpu.isa).lanes, geometry.taps(), geometry.output_plane());
        let mut table = cpu.scratch(plane.div_ceil(POSITIONS) * taps)?;
        cpu.threads.for_each_chunk(&mut table, TASK_BLOCKS * taps, |task, table| {
            table.fill([(geometry.input_plane() * width) as u32; POSITIONS]);
            for run in geometry.runs(piece(plane, TASK_BLOCKS * POSITIONS, task)) {
                for index in 0..run.count {
                    let (position, input) =
                        (run.start + run.padding + index, run.input + index * geometry.window.stride[2]);
                    table[position / POSITIONS * taps + run.tap][position % POSITIONS] = (input * width) as u32;
                }
            }
        });
        Ok(Depthwise { cpu, geometry, width, table })
    }

    fn units_per_image(&self) -> usize {
        self.geometry.groups.div_ceil(self.width)
    }

    /// Where in a tensor the planes of some channels lie. They are numbered as in `0..images * units_per_image`.
    fn range(&self, unit: usize, planes: Planes) -> Range<usize> {
        let (groups, image) = (self.geometry.groups, if planes.per_image { unit / self.units_per_image() } else { 0 });
        let channels = piece(groups, self.width, unit % self.units_per_image());
        (image * groups + channels.start) * planes.length..(image * groups + channels.end) * planes.length
    }

    /// Runs `kernel` on the pixels of each image and range of channels. An empty source stands for zeros. After its
    /// last pixel, each source has `POSITIONS` more that are zeros, and the result as many that are ignored.
    fn run<R: Real>(
        &self,
        sources: [(&[R], Planes); 3],
        (result, planes): (&mut [R], Planes),
        kernel: &(dyn Fn([&[R]; 3], &mut [R]) + Sync),
    ) -> Result<()> {
        let (cpu, width, result) = (self.cpu, self.width, Disjoint::new(result));
        let (units, room) =
            (self.geometry.images * self.units_per_image(), |planes: Planes| (planes.length + POSITIONS) * width);
        let per_task = units.div_ceil(4 * cpu.threads.count());
        cpu.threads.try_for_each(units.div_ceil(per_task), |task| {
            let mut scratch =
                cpu.scratch::<R>(sources.iter().map(|source| room(source.1)).sum::<usize>() + room(planes))?;
            for unit in piece(units, per_task, task) {
                let (sums, mut rest) = scratch.split_at_mut(room(planes));
                let loaded = sources.map(|(tensor, planes)| {
                    let (pixels, length);
                    ((pixels, rest), length) = (std::mem::take(&mut rest).split_at_mut(room(planes)), planes.length);
                    let source = tensor.get(self.range(unit, planes)).unwrap_or_default();
                    pixels[if source.len() < length * width { 0 } else { length * width }..].fill(R::ZERO);
                    if !source.is_empty() {
                        copied(
                            cpu.isa,
                            Matrix::row_major(source, [source.len() / length, length], length).transposed(),
                            pixels,
                            width,
                        );
                    }
                    &*pixels
                });
                kernel(loaded, sums);
                // SAFETY: the result has planes for each image, so the ranges of two units do not meet.
                let target = unsafe { result.slice(self.range(unit, planes)) };
                let shape = [planes.length, target.len() / planes.length];
                convert(cpu.isa, Matrix::row_major(sums, shape, width), MatrixMut::new(target, shape, [1, shape[0]]));
            }
            Ok(())
        })
    }

    /// The table's rows, once it is certain that their pixels lie within `input`.
    #[inline(always)]
    fn rows<V: Vector>(&self, input: &[V::Scalar]) -> impl Iterator<Item = &[[u32; POSITIONS]]> + use<'_, 'a, V> {
        assert!(2 * V::LANES == self.width && input.len() >= (self.geometry.input_plane() + 1) * self.width);
        self.table.chunks_exact(self.geometry.taps())
    }

    #[inline(always)]
    fn convolve<V: Vector>(&self, [input, weight, bias]: [&[V::Scalar]; 3], output: &mut [V::Scalar]) {
        for (row, output) in self.rows::<V>(input).zip(output.chunks_exact_mut(POSITIONS * 2 * V::LANES)) {
            let mut sums = [load::<V>(bias); POSITIONS];
            for (starts, tap) in row.iter().zip(weight.chunks_exact(2 * V::LANES)) {
                for (sum, &start) in sums.iter_mut().zip(starts) {
                    // SAFETY: `rows` has checked the table against the input.
                    *sum = add_product(*sum, load(tap), load(unsafe { pixel::<V>(input, start) }));
                }
            }
            for (position, sum) in sums.into_iter().enumerate() {
                store(sum, &mut output[position * 2 * V::LANES..]);
            }
        }
    }

    /// Sets the input's gradient.
    #[inline(always)]
    fn spread<V: Vector>(&self, [grad, weight, _]: [&[V::Scalar]; 3], result: &mut [V::Scalar]) {
        result.fill(Real::ZERO);
        for (row, grad) in self.rows::<V>(result).zip(grad.chunks_exact(POSITIONS * 2 * V::LANES)) {
            for (starts, tap) in row.iter().zip(weight.chunks_exact(2 * V::LANES)) {
                for (grad, &start) in grad.chunks_exact(2 * V::LANES).zip(starts) {
                    // SAFETY: `rows` has checked the table against the result.
                    let sum = unsafe { result.get_unchecked_mut(start as usize..start as usize + 2 * V::LANES) };
                    store(add_product::<V>(load(sum), load(tap), load(grad)), sum);
                }
            }
        }
    }

    /// Sets the weight's gradient.
    #[inline(always)]
    fn correlate<V: Vector>(&self, [input, grad, _]: [&[V::Scalar]; 3], result: &mut [V::Scalar]) {
        result.fill(Real::ZERO);
        for (row, grad) in self.rows::<V>(input).zip(grad.chunks_exact(POSITIONS * 2 * V::LANES)) {
            for (starts, tap) in row.iter().zip(result.chunks_exact_mut(2 * V::LANES)) {
                let mut sum = [V::zero(); 2];
                for (grad, &start) in grad.chunks_exact(2 * V::LANES).zip(starts) {
                    // SAFETY: `rows` has checked the table against the input.
                    sum = add_product(sum, load(grad), load(unsafe { pixel::<V>(input, start) }));
                }
                let [low, high] = load::<V>(tap);
                store([low + sum[0], high + sum[1]], tap);
            }
        }
    }
}

/// # Safety
///
/// The pixel must lie within `pixels`.
#[inline(always)]
unsafe fn pixel<V: Vector>(pixels: &[V::Scalar], start: u32) -> &[V::Scalar] {
    // SAFETY: the caller's promise.
    unsafe { pixels.get_unchecked(start as usize..start as usize + 2 * V::LANES) }
}

#[inline(always)]
fn load<V: Vector>(channels: &[V::Scalar]) -> Pixel<V> {
    [V::load(channels), V::load(&channels[V::LANES..])]
}

#[inline(always)]
fn store<V: Vector>([low, high]: Pixel<V>, channels: &mut [V::Scalar]) {
    low.store(channels);
    high.store(&mut channels[V::LANES..]);
}

#[inline(always)]
fn add_product<V: Vector>(sum: Pixel<V>, left: Pixel<V>, right: Pixel<V>) -> Pixel<V> {
    [left[0].mul_add(right[0], sum[0]), left[1].mul_add(right[1], sum[1])]
}

pub(super) fn forward<R: Real>(
    cpu: &Cpu,
    geometry: &Geometry,
    [input, weight]: [&[R]; 2],
    bias: Option<&[R]>,
    output: &mut [R],
) -> Result<()> {
    let (plan, [x, w, y]) = (Depthwise::new::<R>(cpu, geometry)?, planes(geometry));
    plan.run([(input, x), (weight, w), (bias.unwrap_or_default(), BIAS)], (output, y), &|sources, sums| {
        dispatch!(cpu.isa, S => plan.convolve::<R::Vector<S>>(sources, sums));
    })
}

pub(super) fn backward_input<R: Real>(
    cpu: &Cpu,
    geometry: &Geometry,
    [grad, weight]: [&[R]; 2],
    result: &mut [R],
) -> Result<()> {
    let (plan, [x, w, y]) = (Depthwise::new::<R>(cpu, geometry)?, planes(geometry));
    plan.run([(grad, y), (weight, w), (&[], BIAS)], (result, x), &|sources, sums| {
        dispatch!(cpu.isa, S => plan.spread::<R::Vector<S>>(sources, sums));
    })
}

/// Each image gives a gradient of its own, and these are added in order.
pub(super) fn backward_weight<R: Real>(
    cpu: &Cpu,
    geometry: &Geometry,
    [input, grad]: [&[R]; 2],
    result: &mut [R],
) -> Result<()> {
    let (plan, [x, w, y]) = (Depthwise::new::<R>(cpu, geometry)?, planes(geometry));
    let mut partials = cpu.scratch(geometry.images * result.len())?;
    plan.run(
        [(input, x), (grad, y), (&[], BIAS)],
        (&mut partials, Planes { per_image: true, ..w }),
        &|sources, sums| {
            dispatch!(cpu.isa, S => plan.correlate::<R::Vector<S>>(sources, sums));
        },
    )?;
    result.fill(R::ZERO);
    add_up(result, partials.chunks(result.len()));
    Ok(())
}
