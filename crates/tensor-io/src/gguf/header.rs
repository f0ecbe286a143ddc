//! Parses all that comes before the data, and checks it against the length of the file.

use std::io::{BufReader, Read};

use tensor_core::internal::{bail, ensure};
use tensor_core::{Error, ErrorKind, Result};

use super::types::TensorType;
use super::value::Stored;
use super::{GgufValue, MAGIC, Metadata, alignment};
use crate::catalog::in_tensor;
use crate::checked::{check_present, read_array, read_error};
use crate::input::Input;
use crate::{TensorInfo, host, limits};

pub struct Header {
    pub metadata: Metadata,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub name: String,
    /// An error if its type is not supported.
    pub info: Result<TensorInfo>,
    /// In the file.
    pub start: u64,
}

impl Header {
    pub fn parse(input: &Input<'_>) -> Result<Header> {
        /// An empty name, no dimension, a type and an offset.
        const LEAST_ENTRY_BYTES: u64 = 24;
        /// Vocabularies make headers of several MiB.
        const BUFFER_BYTES: usize = 1 << 16;

        let source = BufReader::with_capacity(BUFFER_BYTES, input.clone());
        let fields = &mut Fields { source, position: 0, len: input.len() };
        ensure!(fields.bytes::<4>()? == MAGIC, Format, "it is not a GGUF file");
        match fields.next::<u32>()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 1..=3) => bail!(Unsupported, "the GGUF file is big-endian"),
            version => bail!(Unsupported, "GGUF version {version} is not supported, only 2 and 3 are"),
        }
        let tensors = fields.count(LEAST_ENTRY_BYTES)?;
        let keys = fields.count(String::LEAST_BYTES + GgufValue::LEAST_BYTES)?;
        limits::check_gguf_counts(tensors, keys)?;

        let mut metadata = Metadata::new();
        for index in 0..keys {
            host::check_room_in_loop(index)?;
            let key = fields.string()?;
            let value = fields.next().map_err(|error| error.context(format_args!("key {key:?}")))?;
            ensure!(!metadata.contains_key(&key), Format, "duplicate key: two values are called {key:?}");
            metadata.insert(key, value);
        }
        let mut entries = Vec::new();
        for index in 0..tensors {
            host::check_room_in_loop(index)?;
            let name = fields.string()?;
            let (info, start) = fields.description().map_err(in_tensor(&name))?;
            host::push(&mut entries, Entry { name, info, start })?;
        }
        place(&mut entries, fields.position, alignment(&metadata)?, input.len())?;
        Ok(Header { metadata, entries })
    }
}

/// Turns offsets into positions in the file. Tensors that overlapped could make a small file fill the memory.
fn place(entries: &mut [Entry], header_bytes: u64, alignment: u64, len: u64) -> Result<()> {
    let data_start = header_bytes.next_multiple_of(alignment);
    let mut by_start = host::with_capacity(entries.len())?;
    by_start.extend(entries);
    by_start.sort_unstable_by_key(|entry| entry.start);
    let mut reached = 0;
    for Entry { name, info, start } in by_start {
        let (offset, bytes) = (*start, info.as_ref().map_or(0, TensorInfo::byte_len) as u64);
        let is_placed = offset.is_multiple_of(alignment) && (offset >= reached || bytes == 0);
        ensure!(is_placed, Format, "bad offsets: tensor {name:?}, at {offset}, is misaligned or overlaps another");
        reached = reached.max(offset.saturating_add(bytes));
        check_present(data_start.saturating_add(reached), len).map_err(in_tensor(name))?;
        *start += data_start;
    }
    Ok(())
}

/// Reads a header's fields in turn.
pub(super) struct Fields<'a> {
    source: BufReader<Input<'a>>,
    position: u64,
    len: u64,
}

impl Fields<'_> {
    pub fn next<T: Stored>(&mut self) -> Result<T> {
        T::read(self, 0)
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.position += N as u64;
        read_array(&mut self.source)
    }

    /// The number of things that follow, each of at least `bytes_each`.
    pub fn count(&mut self, bytes_each: u64) -> Result<usize> {
        let count = self.next::<u64>()?;
        let end = self.position.saturating_add(count.saturating_mul(bytes_each));
        check_present(end, self.len)?;
        limits::check_header(end, limits::GGUF_HEADER_BYTES)?;
        Ok(count as usize)
    }

    pub fn string(&mut self) -> Result<String> {
        let mut bytes = host::filled(0, self.count(1)?)?;
        self.position += bytes.len() as u64;
        self.source.read_exact(&mut bytes).map_err(read_error)?;
        String::from_utf8(bytes).map_err(|_| Error::new(ErrorKind::Format, "a string is not UTF-8"))
    }

    /// A tensor's shape and type, and its offset.
    fn description(&mut self) -> Result<(Result<TensorInfo>, u64)> {
        let rank = self.next::<u32>()? as usize;
        ensure!(rank <= limits::GGUF_RANK, Format, "{rank} dimensions are over the limit of {}", limits::GGUF_RANK);
        let mut dims = vec![0; rank];
        for size in dims.iter_mut().rev() {
            *size = self.next::<u64>()?.try_into().unwrap_or(usize::MAX);
        }
        let info = match TensorType::from_code(self.next()?) {
            Ok(kind) => Ok(kind.info(&dims)?),
            Err(unsupported) => Err(unsupported),
        };
        Ok((info, self.next()?))
    }
}
