//! NumPy's arrays and scalars, whose data lies in the pickle itself.

use std::borrow::Cow;

use tensor_core::internal::{bail, ensure};
use tensor_core::{DType, Result};

use super::value::{Id, Pickle, Value, misdescribed};
use super::view::{Storage, View};
use crate::element::Element;
use crate::{TensorInfo, descr, host};

/// The name of a function of NumPy's core, which version 2 renamed.
fn core_function(global: &str) -> Option<&str> {
    global.strip_prefix("numpy.core.").or(global.strip_prefix("numpy._core."))
}

/// A pickled `ndarray`.
pub struct Array {
    shape: Id,
    dtype: Id,
    order: Order,
    /// Bytes, or a list if the elements are objects.
    pub data: Id,
}

enum Order {
    RowMajor,
    ColumnMajor,
    /// Row-major, and then permuted by this tuple.
    Permuted(Id),
    Masked,
}

impl Pickle {
    pub fn array(&self, id: Id) -> Option<Array> {
        let order = |is_column_major| if is_column_major { Order::ColumnMajor } else { Order::RowMajor };
        let (function, arguments) = self.call(id)?;
        match (core_function(function).unwrap_or(function), arguments, self.state(id)) {
            ("multiarray._reconstruct", _, &[.., shape, dtype, fortran, data]) => {
                let is_column_major = matches!(self.values[fortran], Value::Bool(true) | Value::Int(1));
                Some(Array { shape, dtype, order: order(is_column_major), data })
            }
            ("numeric._frombuffer", &[data, dtype, shape, letter, ref rest @ ..], _) => {
                let axes = rest.first().filter(|_| self.word(letter) == Some("K"));
                let order = axes.map_or(order(self.word(letter) == Some("F")), |&axes| Order::Permuted(axes));
                Some(Array { shape, dtype, order, data })
            }
            ("numpy.ma.core._mareconstruct", _, &[_, shape, dtype, _, data, ..]) => {
                Some(Array { shape, dtype, order: Order::Masked, data })
            }
            _ => None,
        }
    }

    /// Whether an array holds numbers, and not strings, dates, records or objects.
    pub fn is_numeric(&self, array: &Array) -> bool {
        self.type_code(array.dtype).is_some_and(|code| code.starts_with(['b', 'i', 'u', 'f', 'c']))
    }

    pub fn array_view(&self, array: &Array) -> Result<View> {
        let (element, mut dims) = (self.numpy_element(array.dtype)?, self.sizes(array.shape)?);
        TensorInfo::new(element.dtype(), &dims)?;
        let strides_of = |sizes: &mut dyn Iterator<Item = &usize>| -> Vec<usize> {
            sizes.scan(1, |stride, &size| Some(std::mem::replace(stride, *stride * size))).collect()
        };
        let mut strides = strides_of(&mut dims.iter().rev());
        strides.reverse();
        match array.order {
            Order::RowMajor => {}
            Order::ColumnMajor => strides = strides_of(&mut dims.iter()),
            Order::Permuted(axes) => {
                let axes = self.sizes(axes)?;
                if axes.len() != dims.len() || !(0..dims.len()).all(|axis| axes.contains(&axis)) {
                    return Err(misdescribed());
                }
                (dims, strides) = axes.iter().map(|&axis| (dims[axis], strides[axis])).unzip();
            }
            Order::Masked => bail!(Unsupported, "it is a masked array: save `array.filled()`"),
        }
        let info = TensorInfo::new(element.dtype(), &dims)?;
        Ok(View {
            storage: Storage::Inline(array.data),
            element,
            info,
            strides,
            offset: 0,
            negated: false,
            conjugated: false,
        })
    }

    /// A NumPy scalar as the Python value that it equals.
    pub fn scalar(&self, id: Id) -> Option<Value> {
        /// Text takes four bytes for each character.
        const LONGEST: usize = 4096;
        let (function, &[dtype, data]) = self.call(id)? else { return None };
        if core_function(function)? != "multiarray.scalar" || self.string(self.byte_source(data))?.len() > LONGEST {
            return None;
        }
        let mut bytes = self.bytes(data).ok()?.into_owned();
        if self.type_code(dtype)?.starts_with('U') {
            let text = bytes.as_chunks().0.iter().map(|&unit| char::from_u32(u32::from_le_bytes(unit)));
            return Some(Value::Text(text.collect::<Option<String>>()?.into()));
        }
        let element = self.numpy_element(dtype).ok().filter(|element| element.size() == bytes.len())?;
        if let Element::BigEndian(_) = element {
            bytes.reverse();
        }
        let sign = if element.dtype().is_signed() && *bytes.last()? >= 0x80 { -1 } else { 0 };
        let bits = bytes.iter().rfold(sign, |bits, &byte| bits << 8 | i64::from(byte));
        Some(match element.dtype() {
            DType::Bool => Value::Bool(bits != 0),
            DType::F64 => Value::Float(f64::from_bits(bits as u64)),
            // The shortest digits of the `f32`, as NumPy prints it.
            DType::F32 => Value::Float(f32::from_bits(bits as u32).to_string().parse().ok()?),
            dtype if dtype.is_integer() && (dtype != DType::U64 || bits >= 0) => Value::Int(bits),
            _ => return None,
        })
    }

    /// The contents of a `bytes` or a `bytearray`.
    pub fn bytes(&self, id: Id) -> Result<Cow<'_, [u8]>> {
        match &self.values[self.byte_source(id)] {
            Value::Bytes(bytes) => Ok(bytes.into()),
            Value::Text(text) => {
                let mut bytes = host::with_capacity(text.len())?;
                for character in str::from_utf8(text).map_err(|_| misdescribed())?.chars() {
                    bytes.push(character.try_into().map_err(|_| misdescribed())?);
                }
                Ok(bytes.into())
            }
            _ => {
                let is_empty = matches!(self.call(id), Some(("__builtin__.bytes" | "builtins.bytes", [])));
                ensure!(is_empty, Format, "its data is not a string of bytes");
                Ok(Vec::new().into())
            }
        }
    }

    /// Protocol 2 has no bytes, and calls for a string to be encoded as Latin-1.
    pub fn byte_source(&self, id: Id) -> Id {
        if let Some(("_codecs.encode", &[text, _])) = self.call(id) { text } else { id }
    }

    fn type_code(&self, dtype: Id) -> Option<&str> {
        let ("numpy.dtype", &[code, ..]) = self.call(dtype)? else { return None };
        self.word(code)
    }

    fn numpy_element(&self, dtype: Id) -> Result<Element> {
        let order = self.state(dtype).get(1).and_then(|&order| self.word(order));
        let (Some(order), Some(code)) = (order, self.type_code(dtype)) else { return Err(misdescribed()) };
        descr::parse(&format!("{order}{code}"))
    }
}
