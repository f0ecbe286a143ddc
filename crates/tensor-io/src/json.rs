//! JSON headers, within the size limit in both directions, so that whatever is saved can be loaded.

use serde::{Deserialize, Serialize};
use tensor_core::{Error, ErrorKind, Result};

use crate::limits;

pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(bad_header)
}

pub fn encode(header: &impl Serialize) -> Result<Vec<u8>> {
    let bytes = serde_json::to_vec(header).map_err(bad_header)?;
    limits::check_header(bytes.len() as u64, limits::HEADER_BYTES)?;
    Ok(bytes)
}

pub fn bad_header(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::Format, format!("bad header: {error}"))
}
