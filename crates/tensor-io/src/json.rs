//! JSON headers, within the size limit in both directions, so that whatever is saved can be loaded.

use serde::{Deserialize, Serialize};
use tensor_core::{Error, ErrorKind, Result};

use crate::{host, limits};

pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    /// What a value may take beside its text: two strings and their share of a map's node.
    const BYTES_PER_VALUE: usize = 160;
    let values = bytes.iter().filter(|&&byte| byte == b',').count();
    host::check_room(values.saturating_mul(BYTES_PER_VALUE).saturating_add(2 * bytes.len()))?;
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
