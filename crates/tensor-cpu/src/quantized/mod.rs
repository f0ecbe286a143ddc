//! Quantized matrices: repacking them into panels, and reading them back.

mod inputs;
mod kernel;
mod panel;
mod product;
#[cfg(test)]
mod tests;

use panel::{Lines, ROWS};
use tensor_core::backend::quantized::{
    Encoding, FORMATS, Fields, Packed, QuantizedProduct, ReadRows, encode, with_format,
};
use tensor_core::backend::{Buffer, Memory, Outcome, QuantizedKernels, ViewMut};
use tensor_core::{DType, Quantization, Result};

use crate::Cpu;
use crate::memory::{bytes, bytes_mut};
use crate::simd::dots::DotSet;

/// The bytes that are read and then repacked at a time: they stay in the L2 cache in between.
const STAGED_BYTES: usize = 256 << 10;
/// The elements in a task of encoding or decoding.
const TASK_ELEMENTS: usize = 1 << 14;

fn panel_bytes(Encoding { quantization, columns, .. }: Encoding) -> usize {
    columns / quantization.block_size() * Lines::of(quantization.format()).end
}

/// The blocks of the panel that holds `row`.
#[inline(always)]
fn blocks_around<'a>(matrix: Packed<'a>, row: usize, block_bytes: usize) -> impl Iterator<Item = &'a [u8]> {
    let length = panel_bytes(matrix.encoding);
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
    let format = matrix.encoding.quantization.format();
    for_each_block::<F>(matrix, row, |position, fields| {
        fields.write(format, &mut bytes[position * format.bytes..][..format.bytes]);
    });
}

impl QuantizedKernels for Cpu {
    fn pack(&self, encoding: Encoding, read: &mut ReadRows<'_>) -> Result<Box<dyn Buffer>> {
        let (row_bytes, panel_bytes) = (encoding.row_bytes(), panel_bytes(encoding));
        let mut buffer = self.allocate(encoding.rows.div_ceil(ROWS).saturating_mul(panel_bytes))?;
        let panels_at_once = (STAGED_BYTES / panel_bytes).max(self.threads.count());
        let mut staged = self.scratch::<u8>((panels_at_once * ROWS).min(encoding.rows) * row_bytes)?;
        let fill = with_format!(encoding.quantization, F => fill_panel::<F> as fn(&[u8], usize, &mut [u8]));
        for (turn, panels) in bytes_mut(&mut *buffer).chunks_mut(panels_at_once * panel_bytes).enumerate() {
            let rows = (encoding.rows - turn * panels_at_once * ROWS).min(panels_at_once * ROWS);
            let staged = &mut staged[..rows * row_bytes];
            read(staged)?;
            let staged = &*staged;
            self.threads.for_each_chunk(panels, panel_bytes, |panel, target| {
                fill(&staged[panel * ROWS * row_bytes..], row_bytes, target);
            });
        }
        Ok(buffer)
    }

    fn unpack(&self, matrix: Packed<'_>, first: usize, bytes: &mut [u8]) -> Result<()> {
        let unpack =
            with_format!(matrix.encoding.quantization, F => unpack_row::<F> as fn(Packed<'_>, usize, &mut [u8]));
        let (row_bytes, rows) = (matrix.encoding.row_bytes(), TASK_ELEMENTS.div_ceil(matrix.encoding.columns));
        self.threads.for_each_chunk(bytes, rows * row_bytes, |task, bytes| {
            bytes
                .chunks_exact_mut(row_bytes)
                .zip(first + task * rows..)
                .for_each(|(bytes, row)| unpack(matrix, row, bytes));
        });
        Ok(())
    }

    fn decode(&self, matrix: Packed<'_>, rows: &[usize], values: &mut [f32]) -> Result<()> {
        let decode =
            with_format!(matrix.encoding.quantization, F => decode_row::<F> as fn(Packed<'_>, usize, &mut [f32]));
        let (columns, count) = (matrix.encoding.columns, TASK_ELEMENTS.div_ceil(matrix.encoding.columns));
        self.threads.for_each_chunk(values, count * columns, |task, values| {
            values
                .chunks_exact_mut(columns)
                .zip(&rows[task * count..])
                .for_each(|(values, &row)| decode(matrix, row, values));
        });
        Ok(())
    }

    fn encode(&self, quantization: Quantization, values: &[f32], bytes: &mut [u8]) -> Result<()> {
        let format = quantization.format();
        self.threads.try_for_each_chunk(bytes, format.bytes_of(TASK_ELEMENTS), |task, bytes| {
            encode(format, &values[task * TASK_ELEMENTS..], bytes)
        })
    }

    fn quantized_product(&self, product: QuantizedProduct<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        // Whoever computes in `f64` wants every digit.
        if !self.fused || !self.rounds_activations || output.dtype == DType::F64 {
            return Ok(Outcome::Declined);
        }
        product::run(self, DotSet::best(self.isa), product, output)
    }
}
