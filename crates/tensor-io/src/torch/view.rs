//! The allow-list: reads a pickled call to one of PyTorch's `_rebuild_*` functions as a view of a storage.

use tensor_core::internal::{bail, ensure};
use tensor_core::{DType, Error, ErrorKind, Result};

use super::pickle::{Id, Pickle, Value};
use crate::{TensorInfo, limits};

/// The class of a typed storage, and the dtype's own name.
const DTYPES: [(&str, &str, DType); 13] = [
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
];

pub struct View {
    pub info: TensorInfo,
    pub strides: Vec<usize>,
    pub offset: usize,
    /// The storage holds the values with the opposite sign.
    pub negated: bool,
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
        last.checked_add(1)?.checked_mul(self.info.dtype().size())
    }
}

fn malformed() -> Error {
    Error::new(ErrorKind::Format, "the pickle describes it in a way that torch.save does not")
}

impl Pickle {
    /// The key of a tensor's storage, and its view of it.
    pub fn view(&self, object: Id) -> Result<(&str, View)> {
        let (mut function, mut arguments) = self.call(object)?;
        // Parameters, and tensors with attributes, wrap the call that makes the tensor.
        for _ in 0..limits::NESTING {
            (function, arguments) = match (function.strip_prefix("torch._utils.").unwrap_or(function), arguments) {
                ("_rebuild_parameter" | "_rebuild_parameter_with_state", &[inner, ..]) => self.call(inner)?,
                ("torch._tensor._rebuild_from_type" | "torch._tensor._rebuild_from_type_v2", &[inner, _, rest, ..]) => {
                    (self.global(inner)?, self.values[rest].children())
                }
                ("_rebuild_tensor" | "_rebuild_tensor_v2", _) => {
                    return self.rebuild(arguments, None, arguments.get(6));
                }
                ("_rebuild_tensor_v3", &[_, _, _, _, _, _, dtype, ..]) => {
                    return self.rebuild(arguments, Some(dtype), arguments.get(7));
                }
                ("_rebuild_qtensor", _) => bail!(Unsupported, "it is quantized: save `tensor.dequantize()`"),
                ("_rebuild_sparse_tensor", _) => bail!(Unsupported, "it is sparse: save `tensor.to_dense()`"),
                ("_rebuild_meta_tensor_no_storage", _) => bail!(Unsupported, "it is a meta tensor, which has no data"),
                _ => bail!(Unsupported, "it is a pickled module or object ({function:.200}): save its `state_dict()`"),
            };
        }
        Err(malformed())
    }

    fn rebuild(&self, arguments: &[Id], dtype: Option<Id>, flags: Option<&Id>) -> Result<(&str, View)> {
        let &[storage, offset, shape, strides, ..] = arguments else { return Err(malformed()) };
        let Value::Persistent(storage) = self.values[storage] else { return Err(malformed()) };
        let &[_, class, key, ..] = self.values[storage].children() else { return Err(malformed()) };
        let Value::Text(key) = &self.values[key] else { return Err(malformed()) };
        let info = TensorInfo::new(parse_dtype(self.global(dtype.unwrap_or(class))?)?, &self.sizes(shape)?)?;
        let strides = self.sizes(strides)?;
        if strides.len() != info.shape().len() || key.len() > 255 {
            return Err(malformed());
        }
        let flags = flags.map_or(&[][..], |&flags| self.values[flags].children());
        let negated = flags.as_chunks().0.iter().take(8).any(|&[flag, value]| {
            matches!((&self.values[flag], &self.values[value]), (Value::Text(flag), Value::Bool(true)) if flag == "neg")
        });
        Ok((key, View { info, strides, offset: self.size(offset)?, negated }))
    }

    fn call(&self, id: Id) -> Result<(&str, &[Id])> {
        match &self.values[id] {
            Value::Object(parts) => Ok((self.global(parts[0])?, self.values[parts[1]].children())),
            Value::Persistent(_) => bail!(Unsupported, "it is a bare storage, not a tensor"),
            _ => Err(malformed()),
        }
    }

    fn global(&self, id: Id) -> Result<&str> {
        if let Value::Global(name) = &self.values[id] { Ok(name) } else { Err(malformed()) }
    }

    fn size(&self, id: Id) -> Result<usize> {
        let Value::Int(size @ 0..) = self.values[id] else {
            bail!(Format, "its shape, strides or offset are negative or overflow")
        };
        size.try_into().map_err(|_| malformed())
    }

    fn sizes(&self, id: Id) -> Result<Vec<usize>> {
        let Value::Sequence(ids) = &self.values[id] else { return Err(malformed()) };
        ensure!(ids.len() <= limits::RANK, Format, "{} dimensions are over the limit of {}", ids.len(), limits::RANK);
        ids.iter().map(|&id| self.size(id)).collect()
    }
}

fn parse_dtype(global: &str) -> Result<DType> {
    let name = global.strip_prefix("torch.cuda.").or(global.strip_prefix("torch.")).unwrap_or(global);
    match DTYPES.iter().find(|(class, dtype, _)| name == *class || name == *dtype) {
        Some(&(.., dtype)) => Ok(dtype),
        None if name.starts_with("float8") => bail!(Unsupported, "unsupported dtype {global:.200} (fp8)"),
        None if name.starts_with("Complex") => bail!(Unsupported, "unsupported dtype {global:.200} (complex)"),
        None => bail!(Unsupported, "unsupported dtype {global:.200}"),
    }
}
