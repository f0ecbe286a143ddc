//! Reading and moving the part of an encoded storage that a view covers.

use std::ops::Range;

use super::from_quantized_reader;
use crate::backend::Layout;
use crate::backend::quantized::Packed;
use crate::error::{Result, ensure};
use crate::ops::host_vec;
use crate::value::{Fresh, Value};
use crate::{DType, Device, Tensor};

impl Value {
    #[inline]
    pub fn is_encoded(&self) -> bool {
        self.storage.encoded_columns().is_some()
    }

    /// The same elements in a plain buffer, which for an encoded storage is a new one.
    #[inline]
    pub fn decoded(&self) -> Result<Value> {
        self.storage.encoded_columns().map_or_else(|| Ok(self.clone()), |columns| self.decoded_matrix(columns))
    }

    fn decoded_matrix(&self, columns: usize) -> Result<Value> {
        let covered = self.covered_rows(columns);
        let layout = self.layout_from(covered.start, columns);
        if let Some(decoded) = self.decoded_on_device(covered.clone(), None)? {
            return Ok(decoded.with_layout(layout));
        }
        let mut rows = host_vec(covered.len())?;
        rows.extend(covered);
        Ok(self.decoded_rows(&rows)?.with_layout(layout))
    }

    /// The view on another device, still quantized. `None` if it is not.
    pub fn moved_encoded(&self, device: &Device) -> Result<Option<Value>> {
        let Some(matrix @ Packed { encoding, .. }) = self.storage.packed() else { return Ok(None) };
        let rows = self.covered_rows(encoding.columns);
        let (shape, mut next) = ([rows.len(), encoding.columns], rows.start);
        let moved = from_quantized_reader(shape, encoding.quantization, self.dtype, device, &mut |bytes| {
            self.device().backend().unpack(matrix, next, bytes)?;
            next += bytes.len() / encoding.row_bytes();
            Ok(())
        })?;
        Ok(Some(moved.value().with_layout(self.layout_from(rows.start, encoding.columns))))
    }

    /// The rows that the integers in `index` name, as a matrix. `None` unless this is a matrix of whole encoded rows.
    pub fn looked_up(&self, index: &Tensor) -> Result<Option<Value>> {
        let Some(own) = self.whole_rows() else { return Ok(None) };
        if let Some(decoded) = self.decoded_on_device(own.clone(), Some(&index.reshape(-1)?))? {
            return Ok(Some(decoded));
        }
        let mut rows = host_vec(index.numel())?;
        for row in index.cast(DType::I64)?.to_vec::<i64>()? {
            let size = own.len();
            ensure!((0..size as i64).contains(&row), Index, "index {row} is out of range for size {size}");
            rows.push(own.start + row as usize);
        }
        self.decoded_rows(&rows).map(Some)
    }

    /// The rows of the encoded storage that this is, if it is a matrix of some.
    pub fn whole_rows(&self) -> Option<Range<usize>> {
        let (columns, layout) = (self.storage.encoded_columns()?, &self.layout);
        let is_aligned = layout.is_contiguous() && layout.offset().is_multiple_of(columns);
        (is_aligned && matches!(*layout.dims(), [_, own] if own == columns)).then(|| self.covered_rows(columns))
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
    pub(super) fn covered_rows(&self, columns: usize) -> Range<usize> {
        if self.layout.numel() == 0 {
            0..0
        } else {
            self.layout.offset() / columns..self.layout.end().div_ceil(columns)
        }
    }

    /// The view's layout in a storage that starts at this row.
    fn layout_from(&self, row: usize, columns: usize) -> Layout {
        let offset = if self.layout.numel() == 0 { 0 } else { self.layout.offset() - row * columns };
        Layout::new(self.layout.dims(), self.layout.strides(), offset)
    }

    /// `rows`, or those of them that `index` names, if the backend decodes them without the host.
    fn decoded_on_device(&self, rows: Range<usize>, index: Option<&Tensor>) -> Result<Option<Value>> {
        let (device, count) = (self.device(), index.map_or(rows.len(), Tensor::numel));
        let Some(matrix) = self.storage.packed().filter(|_| count > 0) else { return Ok(None) };
        let index = index.map(Tensor::input).transpose()?;
        let mut decoded = Fresh::new(&[count, matrix.encoding.columns], self.dtype, device)?;
        let ran =
            device.try_launch("decode", |backend| backend.decode_rows(matrix, rows, index, decoded.view_mut()))?;
        Ok(ran.then(|| decoded.into_value()))
    }

    fn decoded_rows(&self, rows: &[usize]) -> Result<Value> {
        match (self.storage.packed(), self.storage.prepacked()) {
            (Some(matrix), _) => self.dequantized_rows(matrix, rows),
            (None, weight) => self.unpacked_rows(weight.expect("the storage is encoded"), rows),
        }
    }

    fn dequantized_rows(&self, matrix: Packed<'_>, rows: &[usize]) -> Result<Value> {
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
