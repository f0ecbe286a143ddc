//! GGUF, the format of llama.cpp: typed metadata, a table of tensors, and their aligned data.

mod header;
pub mod read;
mod types;
mod value;
pub mod write;

use std::collections::BTreeMap;

use tensor_core::Result;
use tensor_core::internal::bail;

pub use value::{GgufArray, GgufValue};

pub const MAGIC: &[u8] = b"GGUF";
/// A part's position from 0, the number of parts, and the number of tensors in all of them.
const SPLIT_KEYS: [&str; 3] = ["split.no", "split.count", "split.tensors.count"];

pub type Metadata = BTreeMap<String, GgufValue>;

/// What the position of every tensor's data is a multiple of.
fn alignment(metadata: &Metadata) -> Result<u64> {
    const DEFAULT: u64 = 32;
    match metadata.get("general.alignment") {
        None => Ok(DEFAULT),
        Some(GgufValue::U32(bytes)) if bytes.is_power_of_two() => Ok((*bytes).into()),
        Some(other) => bail!(Format, "general.alignment is {other}, but must be a u32 that is a power of two"),
    }
}
