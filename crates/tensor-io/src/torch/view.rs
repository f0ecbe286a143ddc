//! The allow-list: reads a pickled call to one of PyTorch's `_rebuild_*` functions as a view of a storage.

use tensor_core::internal::{bail, ensure};
use tensor_core::{DType, Result};

use super::value::{Id, Pickle, Value, misdescribed};
use crate::element::{Element, Float8};
use crate::{TensorInfo, limits};

/// The class of a typed storage, and the dtype's own name.
const DTYPES: [(&str, &str, DType); 15] = [
    ("BoolStorage", "bool", DType::Bool),
    ("ByteStorage", "uint8", DType::U8),
    ("CharStorage", "int8", DType::I8),
    ("UInt16Storage", "uint16", DType::U16),
    ("ShortStorage", "int16", DType::I16),
    ("UInt32Storage", "uint32", DType::U32),
    ("IntStorage", "int32", DType::I32),
    ("UInt64Storage", "uint64", DType::U64),
    ("LongStorage", "int64", DType::I64),
    ("HalfStorage", "float16", DType::F16),
    ("BFloat16Storage", "bfloat16", DType::BF16),
    ("FloatStorage", "float32", DType::F32),
    ("DoubleStorage", "float64", DType::F64),
    ("ComplexFloatStorage", "complex64", DType::C64),
    ("ComplexDoubleStorage", "complex128", DType::C128),
];

/// Where a view's elements are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Storage {
    /// In the file, under this key.
    Record(String),
    /// In the pickle.
    Inline(Id),
}

pub struct View {
    pub storage: Storage,
    pub element: Element,
    pub info: TensorInfo,
    pub strides: Vec<usize>,
    pub offset: usize,
    /// The storage holds the values with the opposite sign.
    pub negated: bool,
    /// It holds their complex conjugates.
    pub conjugated: bool,
}

impl View {
    /// The bytes that the storage must have, unless that overflows.
    pub fn reach(&self) -> Option<usize> {
        if self.info.byte_len() == 0 {
            return Some(0);
        }
        let mut steps = self.info.shape().iter().zip(&self.strides);
        let last =
            steps.try_fold(self.offset, |last, (size, &stride)| last.checked_add(stride.checked_mul(size - 1)?))?;
        last.checked_add(1)?.checked_mul(self.element.size())
    }
}

/// The pickle's reference to a storage.
pub struct StorageId<'a> {
    pub class: &'a str,
    pub key: &'a str,
    /// Before PyTorch 0.4 a storage could be a part of another: a key, an offset and a length.
    part: &'a [Id],
}

/// Whether a call to this makes a tensor, of a kind that we read or not.
pub fn makes_tensor(function: &str) -> bool {
    function.starts_with("torch._utils._rebuild_")
        || function.starts_with("torch._tensor._rebuild_")
        || function.starts_with("torch.tensor._rebuild_")
        || function == "torch.nn.parameter.Parameter"
}

impl Pickle {
    pub fn storage(&self, id: Id) -> Option<StorageId<'_>> {
        let Value::Persistent(fields) = self.values[id] else { return None };
        let &[kind, class, key, ref rest @ ..] = self.items(fields) else { return None };
        let part = rest.get(2).map_or(&[][..], |&part| self.items(part));
        let storage = StorageId { class: short_name(self.global(class)?), key: self.word(key)?, part };
        (self.word(kind)? == "storage").then_some(storage)
    }

    /// The view that a tensor or an array is.
    pub fn view(&self, id: Id, big_endian: bool) -> Result<View> {
        if let Some(array) = self.array(id) {
            return self.array_view(&array);
        }
        ensure!(self.storage(id).is_none(), Unsupported, "it is a bare storage, not a tensor");
        let mut call = self.call(id);
        // Parameters, and tensors with attributes, wrap the call that makes the tensor.
        for _ in 0..limits::NESTING {
            let (function, arguments) = call.filter(|call| makes_tensor(call.0)).ok_or_else(misdescribed)?;
            call = match (short_name(function), arguments) {
                ("_rebuild_parameter" | "_rebuild_parameter_with_state" | "Parameter", &[inner, ..]) => {
                    self.call(inner)
                }
                ("_rebuild_from_type" | "_rebuild_from_type_v2", &[inner, _, rest, ..]) => {
                    self.global(inner).map(|inner| (inner, self.items(rest)))
                }
                ("_rebuild_device_tensor_from_cpu_tensor", &[inner, ..]) => self.call(inner),
                ("_rebuild_tensor" | "_rebuild_tensor_v2", _) => {
                    return self.rebuild(arguments, None, arguments.get(6), big_endian);
                }
                ("_rebuild_tensor_v3", &[_, _, _, _, _, _, dtype, ..]) => {
                    let dtype = short_name(self.global(dtype).ok_or_else(misdescribed)?);
                    return self.rebuild(arguments, Some(dtype), arguments.get(7), big_endian);
                }
                ("_rebuild_qtensor", _) => bail!(Unsupported, "it is quantized: save `tensor.dequantize()`"),
                ("_rebuild_sparse_tensor", _) => bail!(Unsupported, "it is sparse: save `tensor.to_dense()`"),
                ("_rebuild_meta_tensor_no_storage", _) => bail!(Unsupported, "it is a meta tensor, which has no data"),
                _ => bail!(Unsupported, "it is a special kind of tensor ({function}): save a plain one"),
            };
        }
        Err(misdescribed())
    }

    fn rebuild(&self, arguments: &[Id], dtype: Option<&str>, flags: Option<&Id>, big_endian: bool) -> Result<View> {
        let &[storage, offset, shape, strides, ..] = arguments else { return Err(misdescribed()) };
        let storage = self.storage(storage).ok_or_else(misdescribed)?;
        let element = parse_element(dtype.unwrap_or(storage.class), big_endian)?;
        let (info, strides) = (TensorInfo::new(element.dtype(), &self.sizes(shape)?)?, self.sizes(strides)?);
        if strides.len() != info.shape().len() {
            return Err(misdescribed());
        }
        let start = storage.part.get(1).map_or(Ok(0), |&start| self.size(start))?;
        let offset = self.size(offset)?.saturating_add(start);
        // PyTorch has two flags.
        let [negated, conjugated] = ["neg", "conj"].map(|name| {
            (flags.map_or(&[][..], |&flags| self.entries(flags)).iter().take(8))
                .any(|&[flag, value]| self.word(flag) == Some(name) && matches!(self.values[value], Value::Bool(true)))
        });
        Ok(View { storage: Storage::Record(storage.key.into()), element, info, strides, offset, negated, conjugated })
    }
}

fn short_name(global: &str) -> &str {
    global.rsplit('.').next().unwrap_or(global)
}

fn parse_element(name: &str, big_endian: bool) -> Result<Element> {
    if let Some(&(.., dtype)) = DTYPES.iter().find(|(class, dtype, _)| name == *class || name == *dtype) {
        return Ok(Element::new(dtype, big_endian));
    }
    match Float8::ALL.iter().find(|format| format.1 == name) {
        Some(&(format, ..)) => Ok(Element::Float8(format)),
        None if name.to_lowercase().starts_with("complex") => bail!(Unsupported, "unsupported dtype {name} (complex)"),
        None => bail!(Unsupported, "unsupported dtype {name}"),
    }
}

/// The bytes in an element of a class of storage, also of those that we do not read.
pub fn element_size(class: &str) -> Option<usize> {
    match class {
        "UntypedStorage" | "QInt8Storage" | "QUInt8Storage" | "QUInt4x2Storage" | "QUInt2x4Storage" => Some(1),
        "QInt32Storage" => Some(4),
        _ => parse_element(class, false).ok().map(Element::size),
    }
}
