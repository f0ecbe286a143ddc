//! Quantized matrices. Blocks are repacked into panels, and halves stay in their rows.

mod halves;
mod inputs;
mod kernel;
mod panel;
mod product;
mod repack;
#[cfg(test)]
mod tests;

use repack::RowReader;
use tensor_core::backend::quantized::{Coding, Encoding, Packed, QuantizedProduct, ReadRows, encode};
use tensor_core::backend::{Buffer, Outcome, QuantizedKernels, ViewMut};
use tensor_core::{DType, Quantization, Result};

use crate::Cpu;
use crate::simd::dots::DotSet;

/// The elements in a task of encoding or decoding.
const TASK_ELEMENTS: usize = 1 << 14;

impl Cpu {
    /// Fills `target` with rows of `length`. `row_at` tells which of the matrix's goes to each place.
    fn read_rows<T: Send>(
        &self,
        (matrix, read): (Packed<'_>, RowReader<T>),
        (target, length): (&mut [T], usize),
        row_at: impl Fn(usize) -> usize + Sync,
    ) {
        let count = TASK_ELEMENTS.div_ceil(matrix.encoding.columns);
        self.threads.for_each_chunk(target, count * length, |task, rows| {
            rows.chunks_exact_mut(length).zip(task * count..).for_each(|(row, place)| read(matrix, row_at(place), row));
        });
    }
}

impl QuantizedKernels for Cpu {
    fn pack(&self, encoding: Encoding, read: &mut ReadRows<'_>) -> Result<Box<dyn Buffer>> {
        match encoding.quantization.coding() {
            Coding::Blocks(format) => repack::pack(self, format, encoding, read),
            Coding::Halves(_) => halves::pack(self, encoding, read),
        }
    }

    fn unpack(&self, matrix: Packed<'_>, first: usize, bytes: &mut [u8]) -> Result<()> {
        let unpack = match matrix.encoding.quantization.coding() {
            Coding::Blocks(format) => repack::unpacker(format),
            Coding::Halves(_) => halves::unpack_row,
        };
        self.read_rows((matrix, unpack), (bytes, matrix.encoding.row_bytes()), |place| first + place);
        Ok(())
    }

    fn decode(&self, matrix: Packed<'_>, rows: &[usize], values: &mut [f32]) -> Result<()> {
        let decode = match matrix.encoding.quantization.coding() {
            Coding::Blocks(format) => repack::decoder(format),
            Coding::Halves(_) => halves::decode_row,
        };
        self.read_rows((matrix, decode), (values, matrix.encoding.columns), |place| rows[place]);
        Ok(())
    }

    fn encode(&self, quantization: Quantization, values: &[f32], bytes: &mut [u8]) -> Result<()> {
        self.threads.try_for_each_chunk(bytes, quantization.bytes_of(TASK_ELEMENTS), |task, bytes| {
            encode(quantization, &values[task * TASK_ELEMENTS..], bytes)
        })
    }

    fn quantized_product(&self, product: QuantizedProduct<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        match product.weight.encoding.quantization.coding() {
            // Whoever computes in `f64` wants every digit.
            _ if !self.fused || output.dtype == DType::F64 => Ok(Outcome::Declined),
            Coding::Halves(dtype) => halves::product(self, dtype, product, output),
            Coding::Blocks(_) if !self.rounds_activations => Ok(Outcome::Declined),
            Coding::Blocks(format) => product::run(self, DotSet::best(self.isa), format, product, output),
        }
    }
}
