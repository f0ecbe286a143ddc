//! 3x3 convolutions in `f32` by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications.
//!
//! Tiles of the image and the filters are mapped to 36 points, where the convolution is a matrix product over the
//! channels. An infinity or NaN would spread over its whole tile, so each function returns whether all its results are
//! finite. If not, the caller computes them again directly.

#![allow(unsafe_code)]

mod slab;
mod tiles;
mod transform;
mod weight;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use slab::Slab;
use tensor_core::Result;
use tiles::{Planes, Spectrum, Tiling, whole_vectors};
use transform::{Map, OUTPUT_SIDE, POINTS, Squares, scale, transform};
pub(super) use weight::backward_weight;

use super::geometry::Geometry;
use crate::Cpu;
use crate::gemm::{Matrix, Panels, Tile, Update, copied, even_step, multiply, piece, pieces};
use crate::threads::Disjoint;

const TAPS: usize = 9;
/// The channels that are mapped together.
const CHANNELS: usize = 64;
/// The most that is kept of an operand at the points, for all threads to read.
const SHARED_BYTES: usize = 4 << 20;

pub(super) fn suits(geometry: &Geometry) -> bool {
    let (&Geometry { images, groups, inputs, outputs, window, .. }, [depth, height, width]) =
        (geometry, geometry.output_size);
    let flat = depth == 1 && geometry.input_size[0] == 1 && window.padding[0][0] == 0;
    let plain = window.size == [1, 3, 3] && window.stride[1..] == [1, 1] && window.dilation[1..] == [1, 1];
    // In multiplications for each pair of channels: mapping a tile or a filter takes as long as about 300.
    let tiles = images * height.div_ceil(OUTPUT_SIDE) * width.div_ceil(OUTPUT_SIDE);
    let cost = tiles * (POINTS + 300 / inputs + 300 / outputs) + 240;
    flat && plain && groups == 1 && inputs.min(outputs) >= 16 && cost < images * height * width * TAPS
}

fn planes(channels: usize, [_, height, width]: [usize; 3], padding: [isize; 2]) -> Planes {
    Planes { channels, size: [height, width], padding }
}

fn padding(geometry: &Geometry) -> [isize; 2] {
    [1, 2].map(|dim| geometry.window.padding[dim][0] as isize)
}

pub(super) fn forward(
    cpu: &Cpu,
    geometry: &Geometry,
    [input, weight]: [&[f32]; 2],
    bias: Option<&[f32]>,
    output: &mut [f32],
) -> Result<bool> {
    let from = planes(geometry.inputs, geometry.input_size, padding(geometry));
    let to = planes(geometry.outputs, geometry.output_size, [0; 2]);
    Correlation { cpu, images: geometry.images, from, to, source: input, weight, adjoint: false, bias }.run(output)
}

pub(super) fn backward_input(
    cpu: &Cpu,
    geometry: &Geometry,
    [grad, weight]: [&[f32]; 2],
    result: &mut [f32],
) -> Result<bool> {
    let from = planes(geometry.outputs, geometry.output_size, padding(geometry).map(|padding| 2 - padding));
    let to = planes(geometry.inputs, geometry.input_size, [0; 2]);
    Correlation { cpu, images: geometry.images, from, to, source: grad, weight, adjoint: true, bias: None }.run(result)
}

struct Correlation<'a> {
    cpu: &'a Cpu,
    images: usize,
    from: Planes,
    to: Planes,
    source: &'a [f32],
    weight: &'a [f32],
    /// Whether the weight is `[from, to, 3, 3]` and flipped, rather than `[to, from, 3, 3]`.
    adjoint: bool,
    bias: Option<&'a [f32]>,
}

impl Correlation<'_> {
    /// Whichever of the filters and the images is smaller at the points is mapped first, for all tasks to read. Each
    /// task maps its own part of the other, and uses it while it is in the cache.
    fn run(&self, result: &mut [f32]) -> Result<bool> {
        let (result, finite) = (Disjoint::new(result), AtomicBool::new(true));
        let tiles = self.images * self.to.size.iter().map(|size| size.div_ceil(OUTPUT_SIDE)).product::<usize>();
        if tiles > self.to.channels && self.from.channels * self.to.channels * POINTS * size_of::<f32>() <= SHARED_BYTES
        {
            self.with_shared_filters(&result, &finite)?;
        } else {
            self.with_shared_images(&result, &finite)?;
        }
        Ok(finite.into_inner())
    }

    /// Takes a block of the filters to the points, as `[from, to]`.
    fn map_filters(
        &self,
        from: Range<usize>,
        to: Range<usize>,
        (target, spectrum): (&mut [f32], Spectrum),
    ) -> Result<()> {
        let (isa, width) = (self.cpu.isa, whole_vectors(self.cpu, to.len()));
        let mut taps = self.cpu.scratch::<f32>(from.len() * TAPS * width)?;
        if width > to.len() {
            taps.fill(0.0);
        }
        if self.adjoint {
            for (channel, taps) in from.clone().zip(taps.chunks_mut(TAPS * width)) {
                let data = &self.weight[(channel * self.to.channels + to.start) * TAPS..];
                copied(isa, Matrix { data, shape: [TAPS, to.len()], strides: [1, TAPS] }, taps, width);
            }
        } else {
            let data = &self.weight[(to.start * self.from.channels + from.start) * TAPS..];
            let (shape, strides) = ([from.len() * TAPS, to.len()], [1, self.from.channels * TAPS]);
            copied(isa, Matrix { data, shape, strides }, &mut taps, width);
        }
        let tap = |index: usize| if self.adjoint { TAPS - 1 - index } else { index };
        let squares = Squares::new(3, TAPS * width, |row, column| tap(3 * row + column) * width);
        transform(isa, Map::FromFilter, (&taps, &squares), (target, &spectrum.squares()), [from.len(), width], None);
        Ok(())
    }

    fn with_shared_filters(&self, result: &Disjoint<'_, f32>, finite: &AtomicBool) -> Result<()> {
        let (cpu, depth, panel) = (self.cpu, self.from.channels, Tile::of::<f32>(self.cpu.isa).columns);
        let filter_layout = Spectrum::new(cpu, depth, panel);
        let mut filters = cpu.scratch::<f32>(self.to.channels.div_ceil(panel) * filter_layout.len())?;
        cpu.threads.try_for_each_chunk(&mut filters, filter_layout.len(), |index, target| {
            self.map_filters(0..depth, piece(self.to.channels, panel, index), (target, filter_layout))
        })?;

        // Larger blocks read the filters less often, and smaller ones share the work more evenly.
        let tiling = Tiling::new(self.images, self.to.size, if self.images >= 8 { 64 } else { 32 });
        let columns = even_step(self.to.channels, CHANNELS, panel);
        let (image_layout, sum_layout) = (tiling.spectrum(cpu, depth), tiling.spectrum(cpu, columns));
        cpu.threads.try_for_each(tiling.blocks(), |index| {
            let block = tiling.block(index);
            let (mut images, mut sums) = (cpu.scratch(image_layout.len())?, cpu.scratch(sum_layout.len())?);
            self.from.analyse(cpu, Map::FromInput, self.source, (&block, 0..depth), (&mut images, image_layout))?;
            for channels in pieces(0..self.to.channels, columns) {
                let (tiles, width) = (block.tiles(), whole_vectors(cpu, channels.len()));
                for point in 0..POINTS {
                    let data =
                        &filters[channels.start / panel * filter_layout.len() + point * filter_layout.point_stride..];
                    let right =
                        Panels { data, shape: [depth, width], row_stride: panel, panel_stride: filter_layout.len() };
                    let (left, sums) = (
                        image_layout.at(&images, point, [tiles, depth]),
                        sum_layout.at_mut(&mut sums, point, [tiles, width]),
                    );
                    multiply(cpu.isa, left, right, sums, Update { alpha: scale(point), ..Update::ASSIGN });
                }
                // SAFETY: no other task has this block.
                if !unsafe { self.to.synthesise(cpu, (&sums, sum_layout), self.bias, (&block, channels), result) }? {
                    finite.store(false, Relaxed);
                }
            }
            Ok(())
        })
    }

    fn with_shared_images(&self, result: &Disjoint<'_, f32>, finite: &AtomicBool) -> Result<()> {
        let (cpu, panel) = (self.cpu, Tile::of::<f32>(self.cpu.isa).columns.max(16));
        let tiling = Tiling::new(self.images, self.to.size, 64);
        let (filter_layout, sum_layout) = (Spectrum::new(cpu, CHANNELS, panel), tiling.spectrum(cpu, panel));
        for blocks in pieces(0..tiling.blocks(), Slab::capacity(cpu, &tiling, self.from.channels)) {
            let images = Slab::new(cpu, &tiling, blocks.clone(), Map::FromInput, self.from, self.source)?;
            cpu.threads.try_for_each(self.to.channels.div_ceil(panel), |index| {
                let channels = piece(self.to.channels, panel, index);
                let width = whole_vectors(cpu, channels.len());
                let (mut filters, mut sums) =
                    (cpu.scratch(filter_layout.len())?, cpu.scratch(blocks.len() * sum_layout.len())?);
                for depth in pieces(0..self.from.channels, CHANNELS) {
                    self.map_filters(depth.clone(), channels.clone(), (&mut filters, filter_layout))?;
                    for (block, sums) in blocks.clone().zip(sums.chunks_mut(sum_layout.len())) {
                        let tiles = tiling.block(block).tiles();
                        for point in 0..POINTS {
                            let right =
                                Panels::in_place(cpu.isa, filter_layout.at(&filters, point, [depth.len(), width]));
                            let update = Update { alpha: scale(point), ..Update::ASSIGN }.for_part(depth.start == 0);
                            let left = images.at(block, point, tiles, depth.start, depth.len());
                            multiply(cpu.isa, left, right, sum_layout.at_mut(sums, point, [tiles, width]), update);
                        }
                    }
                }
                for (block, sums) in blocks.clone().zip(sums.chunks(sum_layout.len())) {
                    let part = (&tiling.block(block), channels.clone());
                    // SAFETY: no other task has these channels.
                    if !unsafe { self.to.synthesise(cpu, (sums, sum_layout), self.bias, part, result) }? {
                        finite.store(false, Relaxed);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
