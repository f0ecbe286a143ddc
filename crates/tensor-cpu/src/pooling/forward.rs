//! Max and average pooling, with a vector along each row of outputs.
//!
//! A plane that has padding is first copied into the middle of a padded one, so that the loops meet no edge.

#![allow(unsafe_code)]

use std::sync::OnceLock;

use tensor_core::Result;
use tensor_core::backend::{Outcome, View, ViewMut, Window};

use super::geometry::{Geometry, grid, offset};
use crate::Cpu;
use crate::memory::contiguous_mut;
use crate::simd::{MAX_LANES, Simd, Vector, dispatch, inlined};

/// What the loops need for each plane. Positions are `i32`s, which travel in the lanes of `f32` vectors.
struct Pooling {
    geometry: Geometry,
    /// For each tap, its offset in the padded plane and in the plane.
    taps: Vec<(usize, u32)>,
    /// For each row of outputs, the offset of its first window in the padded plane.
    rows: Vec<usize>,
    /// From one window of a row to the next.
    stride: usize,
    mode: Mode,
}

/// The tables have an entry for each output of a plane, and then a vector's worth of filler.
enum Mode {
    Max,
    /// The position of each window's first tap, and of the first one that meets the input.
    MaxWithWinners {
        corners: Vec<f32>,
        firsts: Vec<f32>,
    },
    Average {
        divisors: Vec<f32>,
    },
}

pub(crate) fn max(
    cpu: &Cpu,
    window: &Window,
    input: View<'_>,
    output: ViewMut<'_>,
    mut winners: Option<ViewMut<'_>>,
) -> Result<Outcome> {
    let geometry = Geometry::new(window, input.dims(), output.dims());
    if !geometry.is_worth_padding() {
        return Ok(Outcome::Declined);
    }
    let table = |position: &dyn Fn([usize; 3]) -> Option<[usize; 3]>| {
        let bits = |index| f32::from_bits(position(index).map_or(0, |at| offset(at, geometry.inputs())) as u32);
        grid(geometry.outputs()).map(bits).chain([0.0; MAX_LANES]).collect()
    };
    let mode = match winners {
        None => Mode::Max,
        Some(_) => Mode::MaxWithWinners {
            corners: table(&|index| {
                Some(geometry.each(index, |side, at| (at * side.stride).wrapping_sub(side.padding[0])))
            }),
            firsts: table(&|index| {
                let [d, h, w] = geometry.each(index, |side, at| side.first_met(at));
                Some([d?, h?, w?])
            }),
        },
    };
    Pooling::new(geometry, mode).run(cpu, input, output, winners.as_mut().map(contiguous_mut).unwrap_or_default())
}

pub(crate) fn average(
    cpu: &Cpu,
    window: &Window,
    count_padding: bool,
    input: View<'_>,
    output: ViewMut<'_>,
) -> Result<Outcome> {
    let geometry = Geometry::new(window, input.dims(), output.dims());
    if !geometry.is_worth_padding() {
        return Ok(Outcome::Declined);
    }
    let mut divisors = geometry.divisors(count_padding);
    divisors.extend([1.0; MAX_LANES]);
    Pooling::new(geometry, Mode::Average { divisors }).run(cpu, input, output, &mut [])
}

impl Pooling {
    fn new(geometry: Geometry, mode: Mode) -> Pooling {
        let (padded, [depth, height, width]) = (geometry.padded(), geometry.outputs());
        let taps =
            grid(geometry.sides.map(|side| side.taps)).map(|tap| geometry.each(tap, |side, tap| tap * side.dilation));
        let rows = grid([depth, height, 1]).map(|row| offset(geometry.each(row, |side, at| at * side.stride), padded));
        Pooling {
            taps: taps.map(|at| (offset(at, padded), offset(at, geometry.inputs()) as u32)).collect(),
            rows: rows.collect(),
            stride: if width == 1 { 1 } else { geometry.sides[2].stride },
            geometry,
            mode,
        }
    }

    fn run(&self, cpu: &Cpu, input: View<'_>, output: ViewMut<'_>, winners: &mut [f32]) -> Result<Outcome> {
        let (step, [inputs, outputs, _]) = (self.geometry.planes_per_task(), self.geometry.plane_sizes());
        let (tasks, input, failure) = (input.dims()[0].div_ceil(step), &*cpu.read_as::<f32>(input)?, OnceLock::new());
        let outcome = cpu.write_as::<f32>(Some(output), &mut |output| {
            let results = [(output, step * outputs), (&mut *winners, step * outputs)];
            cpu.threads.for_each_chunks(tasks, results, |task, [output, winners]| {
                if let Err(error) = self.planes(cpu, &input[task * step * inputs..], output, winners) {
                    failure.get_or_init(|| error);
                }
            });
        });
        failure.into_inner().map_or(outcome, Err)
    }

    /// Pools as many planes as `output` holds.
    fn planes(&self, cpu: &Cpu, input: &[f32], output: &mut [f32], winners: &mut [f32]) -> Result<()> {
        let [inputs, outputs, padded] = self.geometry.plane_sizes();
        // The last vector of a row reads on beyond it.
        let (planes, reach) = (output.len() / outputs, padded.saturating_add(MAX_LANES * self.stride));
        let needs_copy = |plane: usize| padded != inputs || input.len() - plane * inputs < reach;
        let copy = &mut *cpu.scratch(if needs_copy(planes - 1) { reach } else { 0 })?;
        copy.fill(if matches!(self.mode, Mode::Average { .. }) { 0.0 } else { f32::NEG_INFINITY });
        for plane in 0..planes {
            let source = &input[plane * inputs..];
            let source = if needs_copy(plane) { self.pad(&source[..inputs], copy) } else { source };
            let (output, winners) =
                (&mut output[plane * outputs..], winners.get_mut(plane * outputs..).unwrap_or_default());
            dispatch!(cpu.isa, S => match self.stride {
                2 => self.plane::<<S as Simd>::F32>(2, &source[..reach], output, winners),
                stride => self.plane::<<S as Simd>::F32>(stride, &source[..reach], output, winners),
            });
        }
        Ok(())
    }

    fn pad<'a>(&self, plane: &[f32], copy: &'a mut [f32]) -> &'a [f32] {
        let ([_, height, width], padded) = (self.geometry.inputs(), self.geometry.padded());
        for (d, rows) in plane.chunks(height * width).enumerate() {
            let start = offset(self.geometry.each([d, 0, 0], |side, at| at + side.padding[0]), padded);
            copy[start..]
                .chunks_mut(padded[2])
                .zip(rows.chunks(width))
                .for_each(|(to, row)| to[..width].copy_from_slice(row));
        }
        copy
    }

    /// A row's last vector spills into the results after it, which are written later.
    #[inline(always)]
    fn plane<V: Vector<Scalar = f32>>(&self, stride: usize, source: &[f32], output: &mut [f32], winners: &mut [f32]) {
        let (width, taps) = (self.geometry.sides[2].output, &self.taps[..]);
        let last_window = self.rows[self.rows.len() - 1] + (width - 1) * stride;
        assert!(last_window + taps[taps.len() - 1].0 + V::LANES * stride <= source.len());
        // Runs `$body` for each vector of outputs, with its place in the plane and a way to load a tap.
        macro_rules! each_vector {
            (|$at:ident, $load:ident| $body:block) => {
                for (row, &start) in self.rows.iter().enumerate() {
                    let mut column = 0;
                    while column < width {
                        let (windows, $at) =
                            (source.as_ptr().wrapping_add(start + column * stride), row * width + column);
                        // SAFETY: rows and taps ascend, so the assertion covers them all.
                        let $load = inlined!(|tap: usize| unsafe { every::<V>(stride, windows.add(tap)) });
                        $body.store_partial(&mut output[$at..]);
                        column += V::LANES;
                    }
                }
            };
        }
        match &self.mode {
            Mode::Max => each_vector!(|at, load| {
                let mut best = load(0);
                for &(tap, _) in &taps[1..] {
                    best = best.max(load(tap));
                }
                best
            }),
            Mode::MaxWithWinners { corners, firsts } => each_vector!(|at, load| {
                // If tap 0 is in the padding, its -inf stands for the first tap that is not.
                let (corner, mut winner, mut best) = (V::load(&corners[at..]), V::load(&firsts[at..]), load(0));
                for &(tap, position) in &taps[1..] {
                    let value = load(tap);
                    let stays = value.le(best) | best.is_nan();
                    best = V::select(stays, best, value);
                    winner = V::select(stays, winner, corner.bits_add(V::splat_bits(position.into())));
                }
                winner.store_partial(&mut winners[at..]);
                best
            }),
            Mode::Average { divisors } => each_vector!(|at, load| {
                let mut sum = load(0);
                for &(tap, _) in &taps[1..] {
                    sum = sum + load(tap);
                }
                sum / V::load(&divisors[at..])
            }),
        }
    }
}

/// Every `stride`th element: one of each of consecutive windows.
///
/// # Safety
///
/// `LANES * stride` elements must be readable.
#[inline(always)]
unsafe fn every<V: Vector<Scalar = f32>>(stride: usize, source: *const f32) -> V {
    // SAFETY: the caller's promise.
    unsafe {
        match stride {
            1 => V::read(source),
            2 => V::read(source).unzip(V::read(source.add(V::LANES))).0,
            _ => {
                let mut lanes = [0.0; MAX_LANES];
                lanes[..V::LANES].iter_mut().enumerate().for_each(|(lane, value)| *value = *source.add(lane * stride));
                V::load(&lanes)
            }
        }
    }
}
