//! safetensors: a length, a JSON header, and the tensors' bytes without gaps.
//!
//! The `safetensors` crate holds its header in hash maps, which lose the order and hide a repeated name.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;

use serde::de::{MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tensor_core::internal::{bail, ensure, sort_indices};
use tensor_core::{DType, Result, StateDict};

use crate::catalog::{Entries, Opened};
use crate::checked::{check_exact, check_present, read_array, read_vec};
use crate::element::{Element, Float8};
use crate::input::Input;
use crate::{TensorInfo, json, limits};

const METADATA: &str = "__metadata__";

#[derive(Default)]
struct Header {
    metadata: BTreeMap<String, String>,
    entries: Vec<(String, Entry)>,
}

#[derive(Deserialize, Serialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [u64; 2],
}

pub fn open(mut input: Input<'_>) -> Result<Opened<'_>> {
    let header_len = u64::from_le_bytes(read_array(&mut input)?);
    check_present(header_len, input.len() - 8)?;
    limits::check_header(header_len, limits::HEADER_BYTES)?;
    let header: Header = json::parse(&read_vec(&mut input, header_len)?)?;
    let data_start = 8 + header_len;
    check_exact(header.data_len()?, input.len() - data_start)?;

    let mut entries = Entries::default();
    entries.metadata = header.metadata;
    for (name, entry) in header.entries {
        entries.add(name, entry.check().map(|(info, element)| (info, (entry.data_offsets[0], element))))?;
    }
    entries.open(move |&(start, element), request| input.tensor_at(data_start + start, element, request))
}

impl Entry {
    fn check(&self) -> Result<(TensorInfo, Element)> {
        let element = parse_element(&self.dtype)?;
        let info = TensorInfo::new(element.dtype(), &self.shape)?;
        let [start, end] = self.data_offsets;
        let (needed, given) = ((info.shape().numel() * element.size()) as u64, end - start);
        ensure!(needed == given, Format, "bad offsets: it needs {needed} bytes, but has {given}");
        Ok((info, element))
    }
}

fn parse_element(name: &str) -> Result<Element> {
    if let Some(&dtype) = DType::ALL.iter().chain(&[DType::C64]).find(|dtype| dtype.name().eq_ignore_ascii_case(name)) {
        return Ok(Element::LittleEndian(dtype));
    }
    if let Some(&(format, ..)) = Float8::ALL.iter().find(|format| format.2 == name) {
        return Ok(Element::Float8(format));
    }
    let family = if let [b'C', b'0'..=b'9', ..] = name.as_bytes() { "complex" } else { "unknown" };
    bail!(Unsupported, "unsupported dtype \"{:.40}\" ({family})", name.escape_debug().to_string())
}

pub fn write(sink: &mut dyn Write, dict: &StateDict) -> Result<()> {
    ensure!(dict.get(METADATA).is_none(), Unsupported, "safetensors reserves the name {METADATA:?}");
    if let Some((name, _)) = dict.iter().find(|(_, tensor)| tensor.dtype() == DType::C128) {
        bail!(Unsupported, "tensor {name:?}: safetensors has no c128; cast it to c64, or save .npz or .tensors");
    }
    // The header keeps the dict's order. The data has the widest dtypes first, which aligns every tensor.
    let (tensors, mut by_width) =
        (Vec::from_iter(dict.iter().map(|(_, tensor)| tensor)), Vec::from_iter(0..dict.len()));
    sort_indices(&mut by_width, |index| Reverse(tensors[index].dtype().size()));
    let (mut offsets, mut end) = (vec![[0; 2]; dict.len()], 0u64);
    for &index in &by_width {
        let (start, tensor) = (end, tensors[index]);
        end = start.saturating_add(TensorInfo::new(tensor.dtype(), tensor.dims())?.byte_len() as u64);
        offsets[index] = [start, end];
    }
    let entries = dict.iter().zip(offsets).map(|((name, tensor), data_offsets)| {
        (name.into(), Entry { dtype: tensor.dtype().name().to_uppercase(), shape: tensor.dims().into(), data_offsets })
    });
    let mut header = json::encode(&Header { metadata: dict.metadata().clone(), entries: entries.collect() })?;
    header.resize(header.len().next_multiple_of(8), b' ');
    sink.write_all(&(header.len() as u64).to_le_bytes())?;
    sink.write_all(&header)?;
    by_width.iter().try_for_each(|&index| Ok(sink.write_all(&tensors[index].to_bytes()?)?))
}

impl Header {
    /// Checks that the tensors tile the data.
    fn data_len(&self) -> Result<u64> {
        let mut spans: Vec<_> = self.entries.iter().map(|(name, entry)| (entry.data_offsets, name)).collect();
        spans.sort_unstable();
        spans.into_iter().try_fold(0, |reached, ([start, end], name)| {
            ensure!(start <= end, Format, "bad offsets: tensor {name:?} ends before it starts");
            ensure!(start == reached, Format, "bad offsets: tensor {name:?} starts at byte {start}, not at {reached}");
            Ok(end)
        })
    }
}

impl Serialize for Header {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if !self.metadata.is_empty() {
            map.serialize_entry(METADATA, &self.metadata)?;
        }
        self.entries.iter().try_for_each(|(name, entry)| map.serialize_entry(name, entry))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Header, D::Error> {
        deserializer.deserialize_map(Header::default())
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Header;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Header, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == METADATA {
                self.metadata = map.next_value::<Option<_>>()?.unwrap_or_default();
            } else {
                self.entries.push((name, map.next_value()?));
            }
        }
        Ok(self)
    }
}
