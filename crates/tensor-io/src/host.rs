//! Host memory whose size a file decides. Running out of it is an error, where Rust's collections would abort.

use std::hint::black_box;
use std::io::{self, Write};

use tensor_core::{Error, ErrorKind, Result};

pub fn out_of_memory<Cause>(_: Cause) -> Error {
    Error::new(ErrorKind::OutOfMemory, "out of memory on the host")
}

pub fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(out_of_memory)?;
    Ok(items)
}

pub fn filled<T: Clone>(item: T, len: usize) -> Result<Vec<T>> {
    let mut items = with_capacity(len)?;
    items.resize(len, item);
    Ok(items)
}

pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    items.try_reserve(more).map_err(out_of_memory)
}

pub fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    reserve(items, 1)?;
    items.push(item);
    Ok(())
}

pub fn extend<T: Clone>(items: &mut Vec<T>, more: &[T]) -> Result<()> {
    reserve(items, more.len())?;
    items.extend_from_slice(more);
    Ok(())
}

pub fn string(text: &str) -> Result<String> {
    let mut copy = String::new();
    copy.try_reserve_exact(text.len()).map_err(out_of_memory)?;
    Ok(copy + text)
}

/// Checks that `bytes` could be allocated, ahead of code that cannot report a failure. No page is touched.
pub fn check_room(bytes: usize) -> Result<()> {
    with_capacity::<u8>(bytes).map(|room| drop(black_box(room)))
}

/// As [`check_room`], for a loop that makes a few small allocations in each `step`.
pub fn check_room_in_loop(step: usize) -> Result<()> {
    const STEPS_PER_CHECK: usize = 1024;
    /// More than an entry of the highest rank takes.
    const BYTES_PER_STEP: usize = 4096;

    if (step + 1).is_multiple_of(STEPS_PER_CHECK) { check_room(STEPS_PER_CHECK * BYTES_PER_STEP) } else { Ok(()) }
}

/// A file in memory.
#[derive(Default)]
pub struct Sink {
    pub bytes: Vec<u8>,
    pub is_full: bool,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.try_reserve(bytes.len()).inspect_err(|_| self.is_full = true)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
