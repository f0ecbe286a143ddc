//! NumPy's spellings of a dtype.

use tensor_core::internal::bail;
use tensor_core::{DType, Result};

use crate::element::Element;

/// The code that `numpy.save` writes, and then the others that `numpy.dtype` takes. A C `long` has 64 bits, as on Unix.
const SPELLINGS: [(DType, &[&str]); 14] = [
    (DType::Bool, &["b1", "?", "bool", "bool_", "bool8"]),
    (DType::U8, &["u1", "B", "uint8", "ubyte"]),
    (DType::I8, &["i1", "b", "int8", "byte"]),
    (DType::U16, &["u2", "H", "uint16", "ushort"]),
    (DType::I16, &["i2", "h", "int16", "short"]),
    (DType::U32, &["u4", "I", "uint32", "uintc"]),
    (DType::I32, &["i4", "i", "int32", "intc"]),
    (DType::U64, &["u8", "L", "Q", "N", "P", "uint64", "uint", "ulong", "ulonglong", "uintp"]),
    (DType::I64, &["i8", "l", "q", "n", "p", "int64", "int", "int_", "long", "longlong", "intp"]),
    (DType::F16, &["f2", "e", "float16", "half"]),
    (DType::F32, &["f4", "f", "float32", "single"]),
    (DType::F64, &["f8", "d", "float64", "float", "float_", "double"]),
    (DType::C64, &["c8", "F", "complex64", "csingle"]),
    (DType::C128, &["c16", "D", "complex128", "complex", "cdouble"]),
];

/// NumPy's code for a dtype, without the byte order.
pub fn code(dtype: DType) -> Option<&'static str> {
    SPELLINGS.iter().find(|row| row.0 == dtype).map(|row| row.1[0])
}

pub fn parse(descr: &str) -> Result<Element> {
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    if let Some(&(dtype, _)) = SPELLINGS.iter().find(|row| row.1.contains(&code)) {
        return Ok(Element::new(dtype, descr.starts_with('>')));
    }
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| code.starts_with(prefix));
    let family = match code {
        "f1" => "fp8",
        "f12" | "f16" | "g" | "float96" | "float128" | "longdouble" => "long double",
        _ if starts(&["c", "G"]) => "complex long double",
        _ if starts(&["S", "U", "a", "str", "bytes", "unicode"]) => "strings",
        _ if starts(&["O", "object"]) => "pickled Python objects",
        _ if starts(&["M", "datetime"]) => "datetime",
        _ if starts(&["m", "timedelta"]) => "timedelta",
        _ if starts(&["V", "void"]) => "void: bytes of a type that the file does not name",
        _ => "unknown",
    };
    bail!(Unsupported, "unsupported dtype {descr:?} ({family})")
}
