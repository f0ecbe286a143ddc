//! Reads and size checks whose errors say that a file is cut off or damaged.

use std::io::{self, Read};

use tensor_core::internal::ensure;
use tensor_core::{Error, ErrorKind, Result};

use crate::host;

/// Tells a damaged file from a failing disk.
pub fn read_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::new(ErrorKind::Format, "truncated: the input ends too early"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
            Error::new(ErrorKind::Format, format!("damaged data: {error}"))
        }
        _ => io_error(error),
    }
}

pub fn io_error(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::OutOfMemory { host::out_of_memory(error) } else { error.into() }
}

pub fn read_array<const N: usize>(source: &mut dyn Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    source.read_exact(&mut bytes).map_err(read_error)?;
    Ok(bytes)
}

/// Memory grows with the bytes that arrive, so a false `len` costs nothing.
pub fn read_vec(source: &mut dyn Read, len: u64) -> Result<Vec<u8>> {
    /// A pickle has many short strings, which should not each get a larger buffer.
    const TRUSTED: u64 = 1 << 16;
    let mut bytes = host::with_capacity(len.min(TRUSTED) as usize)?;
    source.take(len).read_to_end(&mut bytes).map_err(read_error)?;
    check_present(len, bytes.len() as u64)?;
    Ok(bytes)
}

pub fn check_present(needed: u64, present: u64) -> Result<()> {
    ensure!(needed <= present, Format, "truncated: {needed} bytes are declared, but only {present} are there");
    Ok(())
}

pub fn check_exact(needed: u64, present: u64) -> Result<()> {
    check_present(needed, present)?;
    ensure!(needed == present, Format, "{} trailing bytes follow the last tensor", present - needed);
    Ok(())
}
