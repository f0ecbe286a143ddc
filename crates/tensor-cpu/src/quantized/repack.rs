//! Moves blocks from GGML's rows into panels, and reads rows back.

use tensor_core::Result;
use tensor_core::backend::Buffer;
use tensor_core::backend::quantized::{Encoding, FORMATS, Fields, Format, Packed, ReadRows, with_format};

use super::panel::{self, Lines, ROWS};
use crate::Cpu;
use crate::memory::{bytes, bytes_mut};

/// The bytes that are read and then repacked at a time: they stay in the L2 cache in between.
const STAGED_BYTES: usize = 256 << 10;

/// Reads one row of a matrix.
pub(super) type RowReader<T> = fn(Packed<'_>, usize, &mut [T]);

pub(super) fn panel_bytes(format: &Format, columns: usize) -> usize {
    columns / format.block * Lines::of(format).end
}

pub(super) fn pack(cpu: &Cpu, format: &Format, encoding: Encoding, read: &mut ReadRows<'_>) -> Result<Box<dyn Buffer>> {
    let (row_bytes, panel_bytes) = (encoding.row_bytes(), panel_bytes(format, encoding.columns));
    let mut buffer = cpu.allocate_weights(encoding.rows.div_ceil(ROWS).saturating_mul(panel_bytes))?;
    let panels_at_once = (STAGED_BYTES / panel_bytes).max(cpu.threads.count());
    let mut staged = cpu.scratch::<u8>((panels_at_once * ROWS).min(encoding.rows) * row_bytes)?;
    let fill = with_format!(format, F => fill_panel::<F> as fn(&[u8], usize, &mut [u8]));
    for (turn, panels) in bytes_mut(&mut *buffer).chunks_mut(panels_at_once * panel_bytes).enumerate() {
        let rows = (encoding.rows - turn * panels_at_once * ROWS).min(panels_at_once * ROWS);
        let staged = &mut staged[..rows * row_bytes];
        read(staged)?;
        let staged = &*staged;
        cpu.threads.for_each_chunk(panels, panel_bytes, |panel, target| {
            fill(&staged[panel * ROWS * row_bytes..], row_bytes, target);
        });
    }
    Ok(buffer)
}

pub(super) fn unpacker(format: &Format) -> RowReader<u8> {
    with_format!(format, F => unpack_row::<F> as RowReader<u8>)
}

pub(super) fn decoder(format: &Format) -> RowReader<f32> {
    with_format!(format, F => decode_row::<F> as RowReader<f32>)
}

/// The blocks of the panel that holds `row`.
#[inline(always)]
fn blocks_around<'a>(matrix: Packed<'a>, row: usize, block_bytes: usize) -> impl Iterator<Item = &'a [u8]> {
    let length = matrix.buffer.byte_len() / matrix.encoding.rows.div_ceil(ROWS);
    bytes(matrix.buffer)[row / ROWS * length..][..length].chunks_exact(block_bytes)
}

/// Interleaves up to [`ROWS`] rows.
fn fill_panel<const F: usize>(rows: &[u8], row_bytes: usize, panel: &mut [u8]) {
    let (format, mut fields) = (const { &FORMATS[F] }, Fields::default());
    if rows.len() < ROWS * row_bytes {
        // Stale scales could be subnormal, which is slow.
        panel.fill(0);
    }
    for (position, block) in panel.chunks_exact_mut(Lines::of(format).end).enumerate() {
        for (row, bytes) in rows.chunks_exact(row_bytes).enumerate().take(ROWS) {
            fields.read(format, &bytes[position * format.bytes..][..format.bytes]);
            panel::store(format, &fields, row, block);
        }
    }
}

/// Calls `visit` with each block of a row.
fn for_each_block<const F: usize>(matrix: Packed<'_>, row: usize, mut visit: impl FnMut(usize, &Fields)) {
    let (format, mut fields) = (const { &FORMATS[F] }, Fields::default());
    for (position, block) in blocks_around(matrix, row, Lines::of(format).end).enumerate() {
        panel::load(format, block, row % ROWS, &mut fields);
        visit(position, &fields);
    }
}

fn decode_row<const F: usize>(matrix: Packed<'_>, row: usize, values: &mut [f32]) {
    for_each_block::<F>(matrix, row, |position, fields| {
        let format = const { &FORMATS[F] };
        fields.decode(format, &mut values[position * format.block..][..format.block]);
    });
}

fn unpack_row<const F: usize>(matrix: Packed<'_>, row: usize, bytes: &mut [u8]) {
    for_each_block::<F>(matrix, row, |position, fields| {
        let format = const { &FORMATS[F] };
        fields.write(format, &mut bytes[position * format.bytes..][..format.bytes]);
    });
}
