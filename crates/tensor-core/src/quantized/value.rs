//! Reading and moving the part of an encoded storage that a view covers.

use std::ops::Range;

use super::from_quantized_reader;
use crate::backend::Layout;
use crate::backend::quantized::{Encoding, Packed};
use crate::error::{Result, ensure};
use crate::ops::host_vec;
use crate::value::{Fresh, Value};
use crate::{DType, Device, Tensor};

impl Value {
    #[inline]
    pub fn is_encoded(&self) -> bool {
        self.storage.packed().is_some()
    }

    /// The same elements in a plain buffer, which for an encoded storage is a new one.
    #[inline]
    pub fn decoded(&self) -> Result<Value> {
        let Some(matrix) = self.storage.packed() else { return Ok(self.clone()) };
        let covered = self.covered_rows(matrix.encoding);
        let mut rows = host_vec(covered.len())?;
        rows.extend(covered.clone());
        Ok(self.decoded_rows(matrix, &rows)?.with_layout(self.layout_from(covered.start, matrix.encoding)))
    }

    /// The view on another device, still encoded. `None` if it is not.
    pub fn moved_encoded(&self, device: &Device) -> Result<Option<Value>> {
        let Some(matrix @ Packed { encoding, .. }) = self.storage.packed() else { return Ok(None) };
        let rows = self.covered_rows(encoding);
        let (shape, mut next) = ([rows.len(), encoding.columns], rows.start);
        let moved = from_quantized_reader(shape, encoding.quantization, self.dtype, device, &mut |bytes| {
            self.device().backend().unpack(matrix, next, bytes)?;
            next += bytes.len() / encoding.row_bytes();
            Ok(())
        })?;
        Ok(Some(moved.value().with_layout(self.layout_from(rows.start, encoding))))
    }

    /// The rows that the integers in `index` name, as a matrix. `None` unless this is a matrix of whole encoded rows.
    /// It waits for a GPU.
    pub fn looked_up(&self, index: &Tensor) -> Result<Option<Value>> {
        let Some((matrix, own)) = self.storage.packed().zip(self.whole_rows()) else { return Ok(None) };
        let mut rows = host_vec(index.numel())?;
        for row in index.cast(DType::I64)?.to_vec::<i64>()? {
            let size = own.len();
            ensure!((0..size as i64).contains(&row), Index, "index {row} is out of range for size {size}");
            rows.push(own.start + row as usize);
        }
        self.decoded_rows(matrix, &rows).map(Some)
    }

    /// The rows of the encoded storage that this is, if it is a matrix of some.
    pub(super) fn whole_rows(&self) -> Option<Range<usize>> {
        let (encoding, layout) = (self.storage.packed()?.encoding, &self.layout);
        let is_aligned = layout.is_contiguous() && layout.offset().is_multiple_of(encoding.columns);
        (is_aligned && matches!(*layout.dims(), [_, columns] if columns == encoding.columns))
            .then(|| self.covered_rows(encoding))
    }

    /// Where the view lies among the storage's bytes in GGML's layout, if it is a run of whole blocks.
    pub(super) fn block_range(&self) -> Option<Range<usize>> {
        let (quantization, layout) = (self.storage.packed()?.encoding.quantization, &self.layout);
        let is_whole = [layout.offset(), *layout.dims().last()?]
            .iter()
            .all(|count| count.is_multiple_of(quantization.block_size()));
        let start = quantization.bytes_of(layout.offset());
        (is_whole && layout.is_contiguous()).then(|| start..start + quantization.bytes_of(layout.numel()))
    }

    /// From the row of the view's first element to that of its last.
    pub(super) fn covered_rows(&self, Encoding { columns, .. }: Encoding) -> Range<usize> {
        if self.layout.numel() == 0 {
            0..0
        } else {
            self.layout.offset() / columns..self.layout.end().div_ceil(columns)
        }
    }

    /// The view's layout in a storage that starts at this row.
    fn layout_from(&self, row: usize, encoding: Encoding) -> Layout {
        let offset = if self.layout.numel() == 0 { 0 } else { self.layout.offset() - row * encoding.columns };
        Layout::new(self.layout.dims(), self.layout.strides(), offset)
    }

    fn decoded_rows(&self, matrix: Packed<'_>, rows: &[usize]) -> Result<Value> {
        let (device, dims) = (self.device(), [rows.len(), matrix.encoding.columns]);
        let mut decoded = Fresh::new(&dims, DType::F32, device)?;
        if !decoded.is_empty() {
            device.launch("decode", |backend| match decoded.buffer.host_bytes_mut() {
                Some(bytes) => backend.decode(matrix, rows, bytemuck::cast_slice_mut(bytes)),
                None => {
                    let mut values = host_vec(dims[0] * dims[1])?;
                    values.resize(dims[0] * dims[1], 0.0);
                    backend.decode(matrix, rows, &mut values)?;
                    backend.upload(bytemuck::cast_slice(&values), &mut *decoded.buffer)
                }
            })?;
        }
        Ok(decoded.finish().cast(self.dtype)?.evaluated()?.value().clone())
    }
}
