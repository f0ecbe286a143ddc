//! Matrices of halves that stand for wider floats. The float kernels widen them as they read.

use half::{bf16, f16};
use tensor_core::backend::quantized::{Encoding, Packed, QuantizedProduct, ReadRows, decode};
use tensor_core::backend::{Buffer, Layout, Outcome, Product, Products, View, ViewMut};
use tensor_core::{DType, Result};

use crate::memory::{bytes, bytes_mut};
use crate::{Cpu, gemm};

pub(super) fn pack(cpu: &Cpu, encoding: Encoding, read: &mut ReadRows<'_>) -> Result<Box<dyn Buffer>> {
    let mut buffer = cpu.allocate_weights(encoding.rows.saturating_mul(encoding.row_bytes()))?;
    read(bytes_mut(&mut *buffer))?;
    Ok(buffer)
}

fn row_of(matrix: Packed<'_>, row: usize) -> &[u8] {
    &bytes(matrix.buffer)[row * matrix.encoding.row_bytes()..][..matrix.encoding.row_bytes()]
}

pub(super) fn unpack_row(matrix: Packed<'_>, row: usize, bytes: &mut [u8]) {
    bytes.copy_from_slice(row_of(matrix, row));
}

pub(super) fn decode_row(matrix: Packed<'_>, row: usize, values: &mut [f32]) {
    decode(matrix.encoding.quantization, row_of(matrix, row), values);
}

pub(super) fn product(cpu: &Cpu, dtype: DType, product: QuantizedProduct<'_>, output: ViewMut<'_>) -> Result<Outcome> {
    let QuantizedProduct { input, weight, rows, bias } = product;
    if cfg!(target_endian = "big") || ![dtype, DType::F32].contains(&input.dtype) {
        return Ok(Outcome::Declined);
    }
    let columns = weight.encoding.columns;
    let transposed = Layout::new(&[columns, rows.len()], &[1, columns], rows.start * columns);
    let repeated = bias.map(|bias| Layout::new(output.dims(), &[0, bias.layout.strides()[0]], bias.layout.offset()));
    let product = Product {
        left: input,
        right: View { buffer: weight.buffer, dtype, layout: &transposed },
        bias: bias.zip(repeated.as_ref()).map(|(bias, layout)| View { layout, ..bias }),
        alpha: 1.0,
        beta: 0.0,
    };
    match (input.dtype, dtype) {
        (DType::F32, DType::F16) => gemm::by_halves::<f16>(cpu, product, output)?,
        (DType::F32, _) => gemm::by_halves::<bf16>(cpu, product, output)?,
        _ => cpu.matmul(product, output)?,
    }
    Ok(Outcome::Done)
}
