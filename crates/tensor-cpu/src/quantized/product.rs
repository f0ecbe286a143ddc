//! Sharing a quantized product among the threads.

#![allow(unsafe_code)]

use tensor_core::Result;
use tensor_core::backend::quantized::{Format, QuantizedProduct};
use tensor_core::backend::{Outcome, ViewMut};

use super::inputs::{self, Run};
use super::kernel;
use super::panel::{ROWS, RUN};
use super::repack::panel_bytes;
use crate::Cpu;
use crate::memory::bytes;
use crate::simd::dots::DotSet;
use crate::threads::Disjoint;

/// The rows of inputs that share one unpacking of the weights, which then takes a twentieth of the time. Their runs
/// still fit the L2 cache at 8,192 columns.
const TILE: usize = 32;
/// The weights in a task. With one row of inputs they take a few microseconds to arrive from memory.
const TASK_BYTES: usize = 32 << 10;

pub(super) fn run(
    cpu: &Cpu,
    set: DotSet,
    format: &Format,
    product: QuantizedProduct<'_>,
    output: ViewMut<'_>,
) -> Result<Outcome> {
    let QuantizedProduct { input, weight, rows, bias } = product;
    let (count, columns, panel_bytes) =
        (input.dims()[0], weight.encoding.columns, panel_bytes(format, weight.encoding.columns));
    let (values, bias) = (cpu.read_as::<f32>(input)?, bias.map(|bias| cpu.read_as::<f32>(bias)).transpose()?);
    let (mut runs, tile_runs) = (cpu.scratch::<Run>(count * columns / RUN)?, TILE * columns / RUN);
    cpu.threads.for_each_chunk(&mut runs, tile_runs, |tile, runs| {
        inputs::round(cpu.isa, &values[tile * TILE * columns..][..runs.len() * RUN], columns, runs);
    });

    let (kernel, packed) = (kernel::select(set, format), bytes(weight.buffer));
    let (panels, tiles) = (rows.start / ROWS..rows.end.div_ceil(ROWS), count.div_ceil(TILE));
    let panels_in_task = (TASK_BYTES / panel_bytes).max(1);
    cpu.write_as::<f32>(Some(output), &mut |output| {
        let output = Disjoint::new(output);
        // Neighbouring tasks share their weights, which so come from memory once.
        cpu.threads.for_each(panels.len().div_ceil(panels_in_task) * tiles, |task| {
            let (tile, first_panel) = (task % tiles, panels.start + task / tiles * panels_in_task);
            let (height, mut sums) = (TILE.min(count - tile * TILE), [[0.0; ROWS]; TILE]);
            let (runs, sums) = (&runs[tile * tile_runs..][..height * columns / RUN], &mut sums[..height]);
            for panel in first_panel..panels.end.min(first_panel + panels_in_task) {
                // A view may begin and end inside a panel.
                let wanted = rows.start.max(panel * ROWS)..rows.end.min((panel + 1) * ROWS);
                let (lanes, first) =
                    (wanted.start % ROWS..wanted.start % ROWS + wanted.len(), wanted.start - rows.start);
                let mut start = [0.0; ROWS];
                if let Some(bias) = &bias {
                    start[lanes.clone()].copy_from_slice(&bias[first..][..lanes.len()]);
                }
                sums.fill(start);
                kernel(&packed[panel * panel_bytes..][..panel_bytes], runs, sums);
                for (sums, row) in sums.iter().zip(tile * TILE..) {
                    let at = row * rows.len() + first;
                    // SAFETY: no other task has this tile and this panel.
                    let target = unsafe { output.slice(at..at + lanes.len()) };
                    match <&mut [f32; ROWS]>::try_from(&mut *target) {
                        Ok(whole) => *whole = *sums,
                        Err(_) => target.copy_from_slice(&sums[lanes.clone()]),
                    }
                }
            }
        });
    })
}
