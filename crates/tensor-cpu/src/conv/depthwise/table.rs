//! The depthwise kernels. One table, of what each tap meets at each position, stands for all of the geometry.

#![allow(unsafe_code)]

use tensor_core::Result;

use crate::Cpu;
use crate::conv::geometry::Geometry;
use crate::gemm::piece;
use crate::memory::Pooled;
use crate::simd::{Real, Vector};

/// The outputs that stay in registers while all taps pass.
pub(super) const POSITIONS: usize = 6;

type Pixel<V> = [V; 2];

pub(super) struct Table {
    /// As `[positions / POSITIONS, taps]`, where the pixels start in the input.
    starts: Pooled<[u32; POSITIONS]>,
    taps: usize,
    /// The elements of a pixel.
    width: usize,
    /// The start of the pixel after the last, which stands for all padding.
    padding: usize,
}

impl Table {
    pub fn new(cpu: &Cpu, geometry: &Geometry, width: usize) -> Result<Table> {
        const TASK_ROWS: usize = 128;
        let (taps, plane, padding) = (geometry.taps(), geometry.output_plane(), geometry.input_plane() * width);
        let (mut starts, step) = (cpu.scratch(plane.div_ceil(POSITIONS) * taps)?, geometry.window.stride[2]);
        cpu.threads.for_each_chunk(&mut starts, TASK_ROWS * taps, |task, starts| {
            starts.fill([padding as u32; POSITIONS]);
            for run in geometry.runs(piece(plane, TASK_ROWS * POSITIONS, task)) {
                for (index, position) in (run.start + run.padding..).take(run.count).enumerate() {
                    starts[position / POSITIONS * taps + run.tap][position % POSITIONS] =
                        ((run.input + index * step) * width) as u32;
                }
            }
        });
        Ok(Table { starts, taps, width, padding })
    }

    /// The table's rows, once it is certain that their pixels lie within `input`.
    #[inline(always)]
    fn rows<V: Vector>(&self, input: &[V::Scalar]) -> impl Iterator<Item = &[[u32; POSITIONS]]> + use<'_, V> {
        assert!(2 * V::LANES == self.width && input.len() >= self.padding + self.width);
        self.starts.chunks_exact(self.taps)
    }

    #[inline(always)]
    pub fn convolve<V: Vector>(&self, [input, weight, bias]: [&[V::Scalar]; 3], output: &mut [V::Scalar]) {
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
    pub fn spread<V: Vector>(&self, [grad, weight, _]: [&[V::Scalar]; 3], result: &mut [V::Scalar]) {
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
    pub fn correlate<V: Vector>(&self, [input, grad, _]: [&[V::Scalar]; 3], result: &mut [V::Scalar]) {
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
