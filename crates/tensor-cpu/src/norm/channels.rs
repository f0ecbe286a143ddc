//! Batch norm over `[n, channels, positions]`, a channel at a time.

use std::ops::Range;

use tensor_core::Result;
use tensor_core::backend::{NormGradients, NormStatistics, Outcome, View, ViewMut};

use super::rows_per_task;
use super::spans::{Moments, Span, for_each, sums};
use crate::Cpu;
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::{Simd, Vector, dispatch, inlined};
use crate::threads::Disjoint;

/// With fewer positions, vectors are better laid across the channels, as core's composition does.
const FEWEST_POSITIONS: usize = 16;

#[derive(Clone, Copy)]
struct Planes {
    samples: usize,
    channels: usize,
    positions: usize,
}

impl Planes {
    fn new(input: &View<'_>) -> Option<Planes> {
        let &[samples, channels, positions] = input.dims() else { unreachable!("core passes three dimensions") };
        (positions >= FEWEST_POSITIONS).then_some(Planes { samples, channels, positions })
    }

    fn channels_per_task(self) -> usize {
        rows_per_task(self.samples * self.positions)
    }

    #[inline(always)]
    fn of(self, channel: usize) -> impl Iterator<Item = Range<usize>> {
        let start = move |sample| (sample * self.channels + channel) * self.positions;
        (0..self.samples).map(move |sample| start(sample)..start(sample) + self.positions)
    }
}

pub(crate) fn moments(cpu: &Cpu, input: View<'_>, mut mean: ViewMut<'_>, mut variance: ViewMut<'_>) -> Result<Outcome> {
    let Some(planes) = Planes::new(&input) else { return Ok(Outcome::Declined) };
    let (input, step) = (&*cpu.read_as::<f32>(input)?, planes.channels_per_task());
    let outputs = [(contiguous_mut::<f32>(&mut mean), step), (contiguous_mut(&mut variance), step)];
    cpu.threads.for_each_chunks(planes.channels.div_ceil(step), outputs, |task, [means, variances]| {
        for (channel, (mean, variance)) in (task * step..).zip(means.iter_mut().zip(variances)) {
            let mut moments = Moments::default();
            dispatch!(cpu.isa, S => for plane in planes.of(channel) {
                moments.add::<<S as Simd>::F32>(&input[plane]);
            });
            (*mean, *variance) = (moments.mean as f32, moments.variance() as f32);
        }
    });
    Ok(Outcome::Done)
}

#[allow(unsafe_code)]
pub(crate) fn backward(
    cpu: &Cpu,
    input: View<'_>,
    weight: Option<View<'_>>,
    statistics: NormStatistics<View<'_>>,
    grad: View<'_>,
    mut gradients: NormGradients<'_>,
) -> Result<Outcome> {
    let Some(planes) = Planes::new(&input) else { return Ok(Outcome::Declined) };
    let (x, dy, step) = (&*cpu.read_as::<f32>(input)?, &*cpu.read_as::<f32>(grad)?, planes.channels_per_task());
    let (means, scales) = (contiguous::<f32>(&statistics.mean), contiguous::<f32>(&statistics.inverse_deviation));
    let weights = weight.as_ref().map(contiguous::<f32>);
    cpu.write_as::<f32>(gradients.input, &mut |dx| {
        let dx = (!dx.is_empty()).then(|| Disjoint::new(dx));
        let outputs = [&mut gradients.weight, &mut gradients.bias]
            .map(|gradient| (gradient.as_mut().map(contiguous_mut::<f32>).unwrap_or_default(), step));
        cpu.threads.for_each_chunks(planes.channels.div_ceil(step), outputs, |task, mut outputs| {
            for (index, channel) in (task * step..planes.channels).take(step).enumerate() {
                let (mean, scale, weight) = (means[channel], scales[channel], weights.map_or(1.0, |all| all[channel]));
                let channel = Channel { planes, channel, x, dy, mean };
                let [along, sum] = dispatch!(cpu.isa, S => channel.sums::<<S as Simd>::F32>());
                for (output, value) in outputs.iter_mut().zip([along * f64::from(scale), sum]) {
                    if let Some(output) = output.get_mut(index) {
                        *output = value as f32;
                    }
                }
                let Some(dx) = &dx else { continue };
                let count = (planes.samples * planes.positions) as f64;
                let factors = [sum / count, along * f64::from(scale).powi(2) / count, f64::from(scale * weight)];
                dispatch!(cpu.isa, S => for plane in planes.of(channel.channel) {
                    // SAFETY: the planes of a channel are one task's.
                    channel.write::<<S as Simd>::F32>(plane.clone(), factors, unsafe { dx.slice(plane) });
                });
            }
        });
    })
}

struct Channel<'a> {
    planes: Planes,
    channel: usize,
    x: &'a [f32],
    dy: &'a [f32],
    mean: f32,
}

impl Channel<'_> {
    /// Of `dy * (x - mean)`, and of `dy`.
    #[inline(always)]
    fn sums<V: Vector<Scalar = f32>>(&self) -> [f64; 2] {
        let (mut totals, mean) = ([0.0; 2], V::splat(self.mean));
        for plane in self.planes.of(self.channel) {
            let (x, dy) = (&self.x[plane.clone()], &self.dy[plane]);
            let [along, sum] =
                sums(x.len(), inlined!(|at: Span| [(at.load::<V>(x) - mean) * at.load(dy), at.load(dy)]));
            totals = [totals[0] + along, totals[1] + sum];
        }
        totals
    }

    /// `dx = (dy - shift - (x - mean) * slope) * scale`
    #[inline(always)]
    fn write<V: Vector<Scalar = f32>>(&self, plane: Range<usize>, [shift, slope, scale]: [f64; 3], dx: &mut [f32]) {
        let (x, dy, dx) = (&self.x[plane.clone()], &self.dy[plane.clone()], &mut dx[..plane.len()]);
        let (mean, shift, slope, scale) =
            (V::splat(self.mean), V::constant(shift), V::constant(slope), V::constant(scale));
        for_each::<V>(
            x.len(),
            inlined!(|at: Span| {
                at.store(dx, (at.load::<V>(x) - mean).neg_mul_add(slope, at.load::<V>(dy) - shift) * scale);
            }),
        );
    }
}
