//! One element as text and back, without loss.

use std::io::{self, Write};
use std::str::FromStr;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use tensor_core::internal::{ensure, with_element};
use tensor_core::{DType, Result, Tensor, bf16, f16};

/// The type as which a float's digits will be parsed. The shortest digits of an `f32` are another number as an `f64`.
#[derive(Clone, Copy)]
pub enum ParsedAs {
    OwnDType,
    F64,
}

/// Writes the elements with a line for each run of `width`.
pub fn write_rows(
    sink: &mut dyn Write,
    tensor: &Tensor,
    width: usize,
    delimiter: &str,
    parsed_as: ParsedAs,
) -> Result<()> {
    let dtype = tensor.dtype();
    ensure!(!dtype.is_complex(), Unsupported, "a table cannot hold complex numbers");
    for (index, element) in tensor.to_bytes()?.chunks_exact(dtype.size()).enumerate() {
        with_element!(dtype, bool as u8, T => pod_read_unaligned::<T>(element).write(sink, parsed_as))?;
        let ends_row = (index + 1) % width == 0 || index + 1 == tensor.numel();
        sink.write_all(if ends_row { b"\n" } else { delimiter.as_bytes() })?;
    }
    Ok(())
}

/// Appends the element that `word` spells, unless it spells none of this dtype.
pub fn parse_into(bytes: &mut Vec<u8>, word: &str, dtype: DType) -> Option<()> {
    match (dtype, word) {
        (DType::Bool, "0" | "false") => bytes.push(0),
        (DType::Bool, "1" | "true") => bytes.push(1),
        (DType::Bool | DType::C64 | DType::C128, _) => return None,
        _ => with_element!(dtype, bool as u8, T => bytes.extend_from_slice(bytes_of(&T::parse(word)?))),
    }
    Some(())
}

trait Number: Pod + FromStr + std::fmt::Debug {
    fn write(self, sink: &mut dyn Write, _: ParsedAs) -> io::Result<()> {
        write!(sink, "{self:?}")
    }

    fn parse(word: &str) -> Option<Self> {
        word.parse().ok()
    }
}

macro_rules! numbers {
    (integers: $($integer:ty),+; floats: $($float:ty),+) => {
        $(impl Number for $integer {})+
        $(impl Number for $float {
            /// `Debug` gives the shortest digits that parse back, with an exponent if the value is huge or tiny.
            fn write(self, sink: &mut dyn Write, parsed_as: ParsedAs) -> io::Result<()> {
                match parsed_as {
                    ParsedAs::OwnDType => write!(sink, "{self:?}"),
                    ParsedAs::F64 => write!(sink, "{:?}", f64::from(self)),
                }
            }

            /// Digits that round to infinity are out of range.
            fn parse(word: &str) -> Option<Self> {
                word.parse().ok().filter(|value: &Self| !value.is_infinite() || !word.contains(char::is_numeric))
            }
        })+
    };
}

numbers!(integers: u8, i8, u16, i16, u32, i32, u64, i64; floats: f16, bf16, f32, f64);
