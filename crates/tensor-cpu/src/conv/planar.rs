//! A filter for each channel, with vectors along the rows, where the channels are too few to fill the lanes.

#![allow(unsafe_code)]

use tensor_core::Result;

use super::geometry::Geometry;
use crate::Cpu;
use crate::gemm::{TASK_WORK, even_step, piece, pieces};
use crate::simd::{MAX_LANES, Real, Vector, dispatch};
use crate::threads::Disjoint;

/// The vectors of outputs that are summed at once, to hide the latency of each.
const ABREAST: usize = 8;
/// Shorter rows would be mostly padding.
const SHORTEST_ROW: usize = 24;
/// The outputs of a block. Its inputs stay in the first-level cache, unless the filter is very large.
const BLOCK: usize = 4096;
const WIDEST_BLOCK: usize = 1024;
/// A window that reaches further would have a block copy more than it uses.
const WIDEST_REACH: usize = 1024;

pub(super) fn suits(geometry: &Geometry) -> bool {
    let (window, [depth, _, width]) = (geometry.window, geometry.output_size);
    let is_flat = depth == 1 && geometry.input_size[0] == 1 && window.size[0] == 1 && window.padding[0] == [0; 2];
    let is_dense = window.stride == [1; 3] && window.dilation == [1; 3] && window.size[2] <= WIDEST_REACH;
    let pays = width >= SHORTEST_ROW && !super::depthwise::suits(geometry);
    geometry.inputs == 1 && geometry.outputs == 1 && is_flat && is_dense && pays
}

pub(super) fn forward<R: Real>(
    cpu: &Cpu,
    geometry: &Geometry,
    [input, weight]: [&[R]; 2],
    bias: Option<&[R]>,
    output: &mut [R],
) -> Result<()> {
    let ([_, height, width], [_, input_height, input_width]) = (geometry.output_size, geometry.input_size);
    let ([_, tall, wide], [_, [top, _], [left, _]]) = (geometry.window.size, geometry.window.padding);
    let columns = even_step(width, WIDEST_BLOCK, 1);
    let (rows, stride) = (even_step(height, BLOCK / columns, 1), columns + wide - 1);
    let (down, across, output) = (height.div_ceil(rows), width.div_ceil(columns), Disjoint::new(output));
    let (blocks, per_task) =
        (geometry.images * geometry.groups * down * across, TASK_WORK.div_ceil(rows * columns * tall * wide));
    cpu.threads.try_for_each(blocks.div_ceil(per_task), |task| {
        // A block is summed as one long row, whose results between the real rows are dropped.
        let length = (rows * stride).next_multiple_of(ABREAST * MAX_LANES);
        let mut scratch = cpu.scratch::<R>(2 * length + tall * stride)?;
        let (sums, padded) = scratch.split_at_mut(length);
        for block in piece(blocks, per_task, task) {
            let (plane, ys, xs) = (
                block / across / down,
                piece(height, rows, block / across % down),
                piece(width, columns, block % across),
            );
            let (source, channel) = (&input[plane * geometry.input_plane()..], plane % geometry.groups);
            let met = xs.start.max(left)..(xs.end + wide - 1).min(left + input_width);
            padded.fill(R::ZERO);
            for y in (ys.start.max(top)..(ys.end + tall - 1).min(top + input_height)).filter(|_| !met.is_empty()) {
                let inputs = &source[(y - top) * input_width + met.start - left..][..met.len()];
                padded[(y - ys.start) * stride + met.start - xs.start..][..met.len()].copy_from_slice(inputs);
            }
            let (filter, bias) =
                (&weight[channel * tall * wide..][..tall * wide], bias.map_or(R::ZERO, |all| all[channel]));
            let used = (ys.len() - 1) * stride + xs.len();
            dispatch!(cpu.isa, S => for part in pieces(0..used, ABREAST * R::Vector::<S>::LANES) {
                correlate::<R::Vector<S>>(&padded[part.start..], filter, [wide, stride], bias, &mut sums[part.start..]);
            });
            for (y, sums) in ys.zip(sums.chunks(stride)) {
                let start = (plane * height + y) * width;
                // SAFETY: each block is one task's.
                unsafe { output.slice(start + xs.start..start + xs.end) }.copy_from_slice(&sums[..xs.len()]);
            }
        }
        Ok(())
    })
}

/// Sets the first [`ABREAST`] vectors of `target`.
#[inline(always)]
fn correlate<V: Vector>(
    source: &[V::Scalar],
    filter: &[V::Scalar],
    [wide, stride]: [usize; 2],
    bias: V::Scalar,
    target: &mut [V::Scalar],
) {
    let mut sums = [V::splat(bias); ABREAST];
    for (row, weights) in filter.chunks_exact(wide).enumerate() {
        for (inputs, &weight) in source[row * stride..].windows(ABREAST * V::LANES).zip(weights) {
            for (sum, inputs) in sums.iter_mut().zip(inputs.chunks_exact(V::LANES)) {
                *sum = V::load(inputs).mul_add(V::splat(weight), *sum);
            }
        }
    }
    for (sum, target) in sums.iter().zip(target.chunks_exact_mut(V::LANES)) {
        sum.store(target);
    }
}
