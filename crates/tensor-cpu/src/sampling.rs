//! Samples pictures of a few channels at any positions, in `f32`.
//!
//! The pixels and weights of a block of positions are found with vectors, and then serve each channel in turn.

#![allow(unsafe_code)]

use tensor_core::backend::{Outcome, Sampling, View, ViewMut};

use crate::Cpu;
use crate::gemm::{piece, pieces};
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::{Isa, dispatch, inlined};
use crate::threads::Disjoint;

/// With more, core's composition wins: it puts the channels last, and reads whole vectors of them.
const MOST_CHANNELS: usize = 24;
/// An `f32` counts exactly up to here.
const LARGEST_PLANE: usize = 1 << f32::MANTISSA_DIGITS;
/// The positions that are prepared at once.
const BLOCK: usize = 64;
const TASK_POSITIONS: usize = 32 * BLOCK;
const MOST_TAPS: usize = 4;
const CUBIC: f32 = tensor_core::backend::CUBIC_SLOPE as f32;

type Lanes<T> = [T; BLOCK];

/// One tap of each position of a block, along one axis.
#[derive(Clone, Copy)]
struct Tap {
    /// In elements. Outside the picture it is 0, like the rest.
    offsets: Lanes<u32>,
    /// All ones inside.
    masks: Lanes<u32>,
    weights: Lanes<f32>,
    /// The weights' derivatives by the position.
    slopes: Lanes<f32>,
}

impl Tap {
    const OUTSIDE: Tap = Tap { offsets: [0; BLOCK], masks: [0; BLOCK], weights: [0.0; BLOCK], slopes: [0.0; BLOCK] };

    /// `kernel` gives a weight and a slope for the distance from the first pixel that is not after the position.
    #[inline(always)]
    fn set(
        &mut self,
        positions: &Lanes<f32>,
        axis: Axis,
        pixel: impl Fn(f32) -> f32,
        kernel: impl Fn(f32) -> (f32, f32),
    ) {
        for (at, &x) in positions.iter().enumerate() {
            let (pixel, (weight, slope)) = (pixel(x), kernel(x - x.floor()));
            let mask = u32::from((pixel >= 0.0) & (pixel < axis.size as f32)).wrapping_neg();
            // SAFETY: it is 0 or within the axis.
            let pixel = unsafe { masked(pixel, mask).to_int_unchecked::<i32>() };
            (self.offsets[at], self.masks[at]) = (pixel as u32 * axis.stride as u32, mask);
            (self.weights[at], self.slopes[at]) = (masked(weight, mask), masked(slope, mask));
        }
    }
}

#[inline(always)]
fn masked(value: f32, mask: u32) -> f32 {
    f32::from_bits(value.to_bits() & mask)
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    stride: usize,
}

/// The taps of a block along both axes.
struct Taps {
    /// Along the width, and along the height.
    axes: [Axis; 2],
    count: usize,
    all: [[Tap; MOST_TAPS]; 2],
}

impl Taps {
    fn new(sampling: &Sampling<'_>) -> Taps {
        let (height, width) = (sampling.pictures.dims()[2], sampling.pictures.dims()[3]);
        let axes = [Axis { size: width, stride: 1 }, Axis { size: height, stride: width }];
        Taps { axes, count: sampling.taps, all: [[Tap::OUTSIDE; MOST_TAPS]; 2] }
    }

    #[inline(never)]
    fn locate(&mut self, isa: Isa, positions: [&[f32]; 2]) {
        dispatch!(isa, S => for ((taps, axis), positions) in self.all.iter_mut().zip(self.axes).zip(positions) {
            let mut whole = [f32::NAN; BLOCK];
            whole[..positions.len()].copy_from_slice(positions);
            let positions = &whole;
            for (index, tap) in taps[..self.count].iter_mut().enumerate() {
                let offset = (index + 1) as f32 - (self.count / 2) as f32;
                let sign = if offset > 0.0 { -1.0 } else { 1.0 };
                let (pixel, distance) = (inlined!(|x: f32| x.floor() + offset), inlined!(|part: f32| (part - offset) * sign));
                match (self.count, index) {
                    (1, _) => tap.set(positions, axis, inlined!(|x: f32| x.round_ties_even()), inlined!(|_| (1.0, 0.0))),
                    (2, _) => tap.set(positions, axis, pixel, inlined!(|part| (1.0 - distance(part), -sign))),
                    (_, 1 | 2) => tap.set(positions, axis, pixel, inlined!(|part| {
                        let (d, a, b) = (distance(part), CUBIC + 2.0, CUBIC + 3.0);
                        ((d * a - b) * (d * d) + 1.0, (3.0 * a * d - 2.0 * b) * d * sign)
                    })),
                    _ => tap.set(positions, axis, pixel, inlined!(|part| {
                        let d = distance(part);
                        ((d - 1.0) * ((d - 2.0) * (d - 2.0)) * CUBIC, (d - 2.0) * (3.0 * d - 4.0) * CUBIC * sign)
                    })),
                }
            }
        });
    }

    #[inline(always)]
    fn pairs(&self) -> impl Iterator<Item = (&Tap, &Tap)> {
        let [across, down] = self.all.each_ref().map(|taps| &taps[..self.count]);
        down.iter().flat_map(move |y| across.iter().map(move |x| (x, y)))
    }

    /// Calls `visit(position, x, y, value)` for each pair of taps. A value outside the plane is 0.
    #[inline(always)]
    fn for_each_pixel(&self, plane: &[f32], mut visit: impl FnMut(usize, &Tap, &Tap, f32)) {
        assert_eq!(plane.len(), self.axes[0].size * self.axes[1].size);
        for (x, y) in self.pairs() {
            // Apart from the loads, which go one by one, the loops are vectorised.
            let mut values = [0; BLOCK];
            for ((value, x), y) in values.iter_mut().zip(&x.offsets).zip(&y.offsets) {
                *value = x + y;
            }
            for value in std::hint::black_box(&mut values) {
                // SAFETY: each offset is that of a column plus that of a row of the plane.
                *value = unsafe { plane.get_unchecked(*value as usize) }.to_bits();
            }
            for (at, &bits) in std::hint::black_box(&values).iter().enumerate() {
                visit(at, x, y, masked(f32::from_bits(bits), x.masks[at] & y.masks[at]));
            }
        }
    }
}

/// The sizes: of the channels, of a plane, and of the positions in a picture.
fn sizes(sampling: &Sampling<'_>) -> [usize; 3] {
    let dims = sampling.pictures.dims();
    [dims[1], dims[2] * dims[3], sampling.positions[0].dims()[1]]
}

pub(crate) fn forward(cpu: &Cpu, sampling: Sampling<'_>, mut output: ViewMut<'_>) -> Outcome {
    let [channels, area, count] = sizes(&sampling);
    if channels > MOST_CHANNELS || area > LARGEST_PLANE {
        return Outcome::Declined;
    }
    let (pictures, positions) =
        (contiguous::<f32>(&sampling.pictures), sampling.positions.each_ref().map(contiguous::<f32>));
    let (stretches, output) = (count.div_ceil(TASK_POSITIONS), Disjoint::new(contiguous_mut::<f32>(&mut output)));
    cpu.threads.for_each_range(sampling.pictures.dims()[0] * stretches, TASK_POSITIONS.div_ceil(count), |units| {
        let mut taps = Taps::new(&sampling);
        for unit in units {
            let picture = unit / stretches;
            for block in pieces(piece(count, TASK_POSITIONS, unit % stretches), BLOCK) {
                taps.locate(cpu.isa, positions.map(|all| &all[picture * count..][block.clone()]));
                dispatch!(cpu.isa, S => for plane in picture * channels..(picture + 1) * channels {
                    let mut sums = [0.0; BLOCK];
                    taps.for_each_pixel(&pictures[plane * area..][..area], inlined!(|at: usize, x: &Tap, y: &Tap, value: f32| {
                        sums[at] += value * (x.weights[at] * y.weights[at]);
                    }));
                    // SAFETY: these positions of this picture are the task's own.
                    unsafe { output.slice(plane * count + block.start..plane * count + block.end) }.copy_from_slice(&sums[..block.len()]);
                });
            }
        }
    });
    Outcome::Done
}

pub(crate) fn backward(
    cpu: &Cpu,
    sampling: Sampling<'_>,
    grad: View<'_>,
    mut of_pictures: Option<ViewMut<'_>>,
    mut of_positions: Option<[ViewMut<'_>; 2]>,
) -> Outcome {
    let ([channels, area, count], grad) = (sizes(&sampling), contiguous::<f32>(&grad));
    let (pictures, positions) =
        (contiguous::<f32>(&sampling.pictures), sampling.positions.each_ref().map(contiguous::<f32>));
    let [of_xs, of_ys] =
        of_positions.as_mut().map_or([&mut [][..], &mut []], |both| both.each_mut().map(contiguous_mut::<f32>));
    let of_pictures = of_pictures.as_mut().map_or(&mut [][..], contiguous_mut);
    let results = [(of_pictures, channels * area), (of_xs, count), (of_ys, count)];
    cpu.threads.for_each_chunks(sampling.pictures.dims()[0], results, |picture, [of_planes, of_xs, of_ys]| {
        let mut taps = Taps::new(&sampling);
        of_planes.fill(0.0);
        for block in pieces(0..count, BLOCK) {
            taps.locate(cpu.isa, positions.map(|all| &all[picture * count..][block.clone()]));
            let (mut across, mut down, mut grads) = ([0.0; BLOCK], [0.0; BLOCK], [0.0; BLOCK]);
            dispatch!(cpu.isa, S => for channel in 0..channels {
                let plane = picture * channels + channel;
                grads[..block.len()].copy_from_slice(&grad[plane * count..][block.clone()]);
                // The nearest pixel has no slope, whatever its value.
                if !of_xs.is_empty() && taps.count > 1 {
                    taps.for_each_pixel(&pictures[plane * area..][..area], inlined!(|at: usize, x: &Tap, y: &Tap, value: f32| {
                        let term = masked(value * grads[at], x.masks[at] & y.masks[at]);
                        across[at] += term * x.slopes[at] * y.weights[at];
                        down[at] += term * x.weights[at] * y.slopes[at];
                    }));
                }
                let Some(of_plane) = of_planes.get_mut(channel * area..(channel + 1) * area) else { continue };
                for (x, y) in taps.pairs() {
                    let (mut offsets, mut shares) = ([0; BLOCK], [0.0; BLOCK]);
                    for at in 0..BLOCK {
                        offsets[at] = x.offsets[at] + y.offsets[at];
                        shares[at] = masked(grads[at] * (x.weights[at] * y.weights[at]), x.masks[at] & y.masks[at]);
                    }
                    offsets.iter().zip(shares).take(block.len()).for_each(|(&offset, share)| of_plane[offset as usize] += share);
                }
            });
            if !of_xs.is_empty() {
                of_xs[block.clone()].copy_from_slice(&across[..block.len()]);
                of_ys[block.clone()].copy_from_slice(&down[..block.len()]);
            }
        }
    });
    Outcome::Done
}
