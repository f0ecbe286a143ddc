//! The container before PyTorch 1.6: five pickles, and then each storage after its number of elements.

use std::collections::HashMap;
use std::io::{BufReader, Seek};

use tensor_core::Result;
use tensor_core::internal::{bail, ensure};

use super::pickle;
use super::storages::{Record, Storages};
use super::value::{Pickle, Value};
use super::view::element_size;
use crate::catalog::Opened;
use crate::checked::check_present;
use crate::host;
use crate::input::Input;

/// The number in the first pickle, as protocols 2 to 5 write it.
const MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// The same in protocol 1.
const DECIMAL_MAGIC: &[u8] = b"L119547037146038801333356L\n.";
const VERSION: i64 = 1001;

pub fn starts(head: &[u8]) -> bool {
    // The protocol and the length of a frame may come first.
    head.windows(MAGIC.len()).take(12).any(|bytes| bytes == MAGIC) || head.starts_with(DECIMAL_MAGIC)
}

pub fn open(input: Input<'_>) -> Result<Opened<'_>> {
    let mut source = BufReader::new(input.clone());
    let _magic = pickle::parse(&mut source)?;
    let version = pickle::parse(&mut source)?;
    let is_known = matches!(version.values[version.root], Value::Int(VERSION));
    ensure!(is_known, Unsupported, "unknown version of PyTorch's legacy format");
    // It tells the writer's byte order, but the data is little-endian on every machine.
    let _system = pickle::parse(&mut source)?;
    let (contents, keys) = (pickle::parse(&mut source)?, pickle::parse(&mut source)?);
    let records = locate(&input, source.stream_position()?, &contents, &keys)?;
    super::open(&contents, Storages::new(records, Box::new(move |offset, bytes| input.read_at(offset, bytes))), false)
}

/// Steps from each storage to the next, in the order of `keys`.
fn locate(input: &Input<'_>, mut offset: u64, contents: &Pickle, keys: &Pickle) -> Result<HashMap<String, Record>> {
    let (mut classes, mut records) = (HashMap::new(), HashMap::new());
    for storage in (0..contents.values.len()).filter_map(|id| contents.storage(id)) {
        classes.try_reserve(1).map_err(host::out_of_memory)?;
        classes.entry(storage.key).or_insert(storage.class);
    }
    records.try_reserve(classes.len()).map_err(host::out_of_memory)?;
    for &key in keys.items(keys.root) {
        let Some((key, class)) = keys.word(key).and_then(|key| classes.remove_entry(key)) else {
            bail!(Format, "the list of storages names one that the pickle lacks")
        };
        let Some(size) = element_size(class) else { bail!(Unsupported, "unsupported class of storage {class}") };
        let mut count = [0; size_of::<u64>()];
        input.read_at(offset, &mut count)?;
        let (place, len) = (offset + count.len() as u64, u64::from_le_bytes(count).saturating_mul(size as u64));
        check_present(len, input.len().saturating_sub(place))?;
        records.insert(key.into(), Record { place, len });
        offset = place + len;
    }
    Ok(records)
}
