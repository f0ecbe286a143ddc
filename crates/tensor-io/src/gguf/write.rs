//! Writes version 3, in one file, within the limits of GGML.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use tensor_core::internal::{bail, check_no_gaps, ensure};
use tensor_core::{Result, StateDict, Tensor};

use super::types::TensorType;
use super::value::Stored;
use super::{GgufValue, MAGIC, Metadata, SPLIT_KEYS, alignment};
use crate::catalog::in_tensor;
use crate::disk::{self, replace::replace};
use crate::limits;

const VERSION: u32 = 3;
/// GGML reads no longer name.
const NAME_BYTES: usize = 63;
/// By the specification.
const KEY_BYTES: usize = u16::MAX as usize;

/// As [`save`](crate::save) to a `.gguf` file, with typed metadata beside the dict's strings. Of a key in both, the
/// typed value is stored. `general.alignment` is obeyed, and the `split.*` keys are left out, since this is one file.
///
/// ```
/// # use std::collections::BTreeMap;
/// # use tensor_core::{DType, Quantization, StateDict, Tensor};
/// # let (cpu, folder) = (tensor_cpu::device(), tempfile::tempdir()?);
/// # let path = folder.path().join("model.gguf");
/// let weight = Tensor::ones([2, 32], DType::F32, &cpu)?.quantize(Quantization::Q4_0)?;
/// let metadata = BTreeMap::from([("toy.block_count".into(), 1u32.into())]);
/// tensor_io::save_gguf(&path, &StateDict::from_iter([("weight", weight)]), &metadata)?;
///
/// let reader = tensor_io::Reader::open(&path)?;
/// assert_eq!(reader.gguf_metadata(), Some(&metadata));
/// assert_eq!(reader.read("weight", &cpu)?.quantization(), Some(Quantization::Q4_0));
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn save_gguf(path: impl AsRef<Path>, dict: &StateDict, metadata: &BTreeMap<String, GgufValue>) -> Result<()> {
    let path = path.as_ref();
    let save = || {
        check_no_gaps(dict)?;
        replace(&disk::follow_links(path)?, |file| {
            let mut sink = BufWriter::new(file);
            write(&mut sink, dict, metadata)?;
            Ok(sink.flush()?)
        })
    };
    save().map_err(|error| error.context(path.display()))
}

pub fn write(sink: &mut dyn Write, dict: &StateDict, typed: &Metadata) -> Result<()> {
    let (mut strings, mut metadata) = (Metadata::new(), BTreeMap::<&String, &GgufValue>::new());
    strings.extend(dict.metadata().iter().map(|(key, text)| (key.clone(), text.as_str().into())));
    let alignment = alignment(if typed.contains_key("general.alignment") { typed } else { &strings })?;
    metadata.extend(strings.iter().chain(typed).filter(|(key, _)| !SPLIT_KEYS.contains(&key.as_str())));
    limits::check_gguf_counts(dict.len(), metadata.len())?;

    let mut header = [MAGIC, &VERSION.to_le_bytes()].concat();
    [dict.len(), metadata.len()].iter().try_for_each(|&count| (count as u64).write(&mut header, 0))?;
    for (key, value) in metadata {
        let fits = (1..=KEY_BYTES).contains(&key.len()) && !key.contains('\0');
        ensure!(fits, Unsupported, "GGUF holds keys of 1 to {KEY_BYTES} bytes, none of them zero");
        key.write(&mut header, 0)?;
        value.write(&mut header, 0).map_err(|error| error.context(format_args!("key {key:?}")))?;
    }
    let mut offset = 0u64;
    for (name, tensor) in dict.iter() {
        let bytes = describe(&mut header, name, tensor, offset).map_err(in_tensor(name))?;
        offset = offset.saturating_add(bytes.next_multiple_of(alignment));
    }
    limits::check_header(header.len() as u64, limits::GGUF_HEADER_BYTES)?;

    let mut write_padded = |bytes: &[u8]| -> Result<()> {
        let padding = (bytes.len() as u64).next_multiple_of(alignment) - bytes.len() as u64;
        sink.write_all(bytes)?;
        Ok(io::copy(&mut io::repeat(0).take(padding), sink).map(drop)?)
    };
    write_padded(&header)?;
    dict.iter().try_for_each(|(_, tensor)| match TensorType::of(tensor) {
        TensorType::Plain(_) => write_padded(&tensor.to_bytes()?),
        TensorType::Quantized(_) => write_padded(&tensor.to_quantized_bytes()?),
    })
}

/// Adds a tensor to the table, and gives the bytes of its data.
fn describe(header: &mut Vec<u8>, name: &str, tensor: &Tensor, offset: u64) -> Result<u64> {
    let (kind, rank) = (TensorType::of(tensor), tensor.rank());
    let Some(code) = kind.code() else { bail!(Unsupported, "GGUF cannot hold {}", tensor.dtype()) };
    ensure!(name.len() <= NAME_BYTES, Unsupported, "GGUF holds names of at most {NAME_BYTES} bytes");
    // GGML would end the name there.
    ensure!(!name.contains('\0'), Unsupported, "GGUF holds no name with a zero byte");
    ensure!(rank <= limits::GGUF_RANK, Unsupported, "GGUF holds {} dimensions, not {rank}", limits::GGUF_RANK);
    name.to_owned().write(header, 0)?;
    (rank as u32).write(header, 0)?;
    tensor.dims().iter().rev().try_for_each(|&size| (size as u64).write(header, 0))?;
    code.write(header, 0)?;
    offset.write(header, 0)?;
    Ok(kind.info(tensor.dims())?.byte_len() as u64)
}
