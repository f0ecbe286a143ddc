//! The `.tensors` format, which `docs/formats.md` specifies.

use std::collections::BTreeMap;
use std::io::{Read, Seek, Write};

use serde::{Deserialize, Serialize};
use tensor_core::internal::{bail, ensure, from_reader};
use tensor_core::{Result, StateDict, Tensor};

use crate::catalog::{Catalog, Opened, Request, in_tensor};
use crate::checked::{check_exact, read_array, read_vec};
use crate::input::Input;
use crate::parsed::Parsed;
use crate::{TensorInfo, host, json, limits};

pub const MAGIC: &[u8; 8] = b"\x89TENSORS";
/// Version 2 adds the complex dtypes. It is written only for them, so that older programs read all else.
const NEWEST_VERSION: u32 = 2;
const CHECKSUM_BYTES: u64 = 4;

#[derive(Deserialize, Serialize)]
struct Header {
    metadata: BTreeMap<String, String>,
    tensors: Vec<Entry>,
}

#[derive(Deserialize, Serialize)]
struct Entry {
    name: String,
    dtype: String,
    shape: Vec<usize>,
}

pub fn version_for(dict: &StateDict) -> u32 {
    if dict.iter().any(|(_, tensor)| tensor.dtype().is_complex()) { NEWEST_VERSION } else { 1 }
}

pub fn write(sink: &mut dyn Write, dict: &StateDict) -> Result<()> {
    let entry = |(name, tensor): (&str, &Tensor)| Entry {
        name: name.into(),
        dtype: tensor.dtype().name().into(),
        shape: tensor.dims().into(),
    };
    let header =
        json::encode(&Header { metadata: dict.metadata().clone(), tensors: dict.iter().map(entry).collect() })?;
    sink.write_all(MAGIC)?;
    sink.write_all(&version_for(dict).to_le_bytes())?;
    sink.write_all(&(header.len() as u32).to_le_bytes())?;
    write_block(sink, &header)?;
    dict.iter().try_for_each(|(_, tensor)| write_block(sink, &tensor.to_bytes()?))
}

fn write_block(sink: &mut dyn Write, bytes: &[u8]) -> Result<()> {
    sink.write_all(bytes)?;
    Ok(sink.write_all(&crc32fast::hash(bytes).to_le_bytes())?)
}

pub fn open(mut input: Input<'_>) -> Result<Opened<'_>> {
    let catalog = read_header(&mut input)?;
    let (mut offsets, mut end) = (Vec::new(), input.stream_position()?);
    for info in catalog.tensors.values() {
        offsets.push(end);
        end = end.saturating_add(info.byte_len() as u64 + CHECKSUM_BYTES);
    }
    check_exact(end, input.len())?;
    Ok(Opened::new(catalog, move |index, Request { info, device, .. }| {
        from_reader(info.shape(), info.dtype(), device, |bytes| {
            let mut checksum = [0; CHECKSUM_BYTES as usize];
            input.read_at(offsets[index], bytes)?;
            input.read_at(offsets[index] + bytes.len() as u64, &mut checksum)?;
            verify(bytes, checksum)
        })
    }))
}

/// Reads one dict from a source of unknown length, and not a byte more.
pub fn read_next(source: &mut dyn Read) -> Result<Parsed> {
    let catalog = read_header(source)?;
    let mut data = host::with_capacity(catalog.tensors.len())?;
    for (name, info) in &catalog.tensors {
        data.push(read_block(source, info.byte_len() as u64).map_err(in_tensor(name))?);
    }
    Ok(Parsed::new(catalog, data))
}

fn read_header(source: &mut dyn Read) -> Result<Catalog> {
    ensure!(read_array(source)? == *MAGIC, Format, "wrong magic number for a .tensors file");
    let version = u32::from_le_bytes(read_array(source)?);
    ensure!(
        (1..=NEWEST_VERSION).contains(&version),
        Unsupported,
        "unknown version {version}: this library reads 1 and 2"
    );
    let len = u32::from_le_bytes(read_array(source)?).into();
    limits::check_header(len, limits::HEADER_BYTES)?;
    let header: Header = json::parse(&read_block(source, len).map_err(|error| error.context("header"))?)?;
    let mut catalog = Catalog { metadata: header.metadata, ..Catalog::default() };
    for Entry { name, dtype, shape } in header.tensors {
        let Ok(dtype) = dtype.parse() else { bail!(Unsupported, "tensor {name:?}: unsupported dtype {dtype:?}") };
        let info = TensorInfo::new(dtype, &shape).map_err(in_tensor(&name))?;
        catalog.add(name, info)?;
    }
    Ok(catalog)
}

fn read_block(source: &mut dyn Read, len: u64) -> Result<Vec<u8>> {
    let bytes = read_vec(source, len)?;
    verify(&bytes, read_array(source)?)?;
    Ok(bytes)
}

fn verify(bytes: &[u8], checksum: [u8; 4]) -> Result<()> {
    ensure!(crc32fast::hash(bytes).to_le_bytes() == checksum, Format, "damaged data: wrong checksum");
    Ok(())
}
