//! The gradients of pooling: each output's is added to the inputs that made it.

use std::ops::Range;

use tensor_core::Result;
use tensor_core::backend::{Outcome, View, ViewMut, Window};

use super::geometry::{Geometry, grid, offset};
use crate::Cpu;
use crate::memory::contiguous;

/// Calls `add(outputs, plane)` for each zeroed plane of `result`, with the range of that plane's outputs.
fn each_plane(
    cpu: &Cpu,
    geometry: &Geometry,
    result: ViewMut<'_>,
    add: &(dyn Fn(Range<usize>, &mut [f32]) + Sync),
) -> Result<Outcome> {
    let [inputs, outputs, _] = geometry.plane_sizes();
    let step = geometry.planes_per_task();
    cpu.write_as::<f32>(Some(result), &mut |result| {
        cpu.threads.for_each_chunk(result, step * inputs, |task, result| {
            for (index, plane) in (task * step..).zip(result.chunks_mut(inputs)) {
                plane.fill(0.0);
                add(index * outputs..(index + 1) * outputs, plane);
            }
        });
    })
}

pub(crate) fn max(
    cpu: &Cpu,
    window: &Window,
    winners: View<'_>,
    grad: View<'_>,
    result: ViewMut<'_>,
) -> Result<Outcome> {
    let geometry = Geometry::new(window, result.dims(), grad.dims());
    let (winners, grad) = (contiguous::<u32>(&winners), &*cpu.read_as::<f32>(grad)?);
    each_plane(cpu, &geometry, result, &|outputs, plane| {
        winners[outputs.clone()].iter().zip(&grad[outputs]).for_each(|(&winner, grad)| plane[winner as usize] += grad);
    })
}

pub(crate) fn average(
    cpu: &Cpu,
    window: &Window,
    count_padding: bool,
    grad: View<'_>,
    result: ViewMut<'_>,
) -> Result<Outcome> {
    let geometry = Geometry::new(window, result.dims(), grad.dims());
    let (grad, divisors) = (&*cpu.read_as::<f32>(grad)?, geometry.divisors(count_padding));
    let ([depth, height, width], [.., columns]) = (geometry.outputs(), geometry.sides);
    let spans: Vec<_> = (0..width).map(|column| columns.met(column)).collect();
    each_plane(cpu, &geometry, result, &|outputs, plane| {
        let rows = grad[outputs].chunks(width).zip(divisors.chunks(width));
        for ((grads, divisors), index) in rows.zip(grid([depth, height, 1])) {
            let [deep, high, _] = geometry.each(index, |side, at| side.met(at));
            for (d, h) in deep.flat_map(|d| high.clone().map(move |h| (d, h))) {
                let row = &mut plane[offset([d, h, 0], geometry.inputs())..];
                for ((grad, divisor), span) in grads.iter().zip(divisors).zip(&spans) {
                    row[span.clone()].iter_mut().for_each(|sum| *sum += grad / divisor);
                }
            }
        }
    })
}
