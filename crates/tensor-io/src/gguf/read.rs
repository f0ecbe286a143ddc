//! Opens a GGUF file, or all the parts of a split one, as one catalog.

use std::path::Path;

use tensor_core::internal::{bail, ensure, from_quantized_reader};
use tensor_core::{DType, Result, Tensor};

use super::header::Header;
use super::{GgufValue, SPLIT_KEYS};
use crate::catalog::{Entries, Opened, Request};
use crate::detect::Content;
use crate::element::Element;
use crate::host;
use crate::input::Input;
use crate::reader::Opener;

/// One file. It is the only part, unless the model is split.
pub struct Part<'a> {
    input: Input<'a>,
    header: Header,
}

pub fn open(input: Input<'_>) -> Result<Content<'_>> {
    let part = Part { header: Header::parse(&input)?, input };
    if part.split()[1] > 1 { Ok(Content::Split(part)) } else { merge(part, Vec::new()).map(Content::Tensors) }
}

impl Part<'_> {
    /// The values of [`SPLIT_KEYS`].
    fn split(&self) -> [u64; 3] {
        SPLIT_KEYS.map(|key| self.header.metadata.get(key).and_then(GgufValue::as_u64).unwrap_or(0))
    }
}

/// The other parts lie beside the first, under names that differ from its in their number.
pub fn open_split(first: Part<'static>, path: &Path, opener: Opener<'_>) -> Result<Opened<'static>> {
    let [position, count, tensors] = first.split();
    let ending = |position: u64| format!("-{:05}-of-{count:05}.gguf", position + 1);
    ensure!(position == 0, Format, "this is a later part of a split file: open the one that ends in {}", ending(0));
    let Some(stem) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(&ending(0))) else {
        bail!(Format, "this is the first of {count} parts, so its name must end in {}", ending(0))
    };
    let open_part = |position: u64| {
        let name = format!("{stem}{}", ending(position));
        let path = path.with_file_name(&name);
        let part = opener(&path).and_then(|input| {
            let (input, _) = input.within_budget(&path)?;
            let part = Part { header: Header::parse(&input)?, input };
            ensure!(part.split() == [position, count, tensors], Format, "it is not this part of the same model");
            Ok(part)
        });
        part.map_err(|error| error.context(format_args!("part {name}")))
    };
    let opened = merge(first, (1..count).map(open_part).collect::<Result<_>>()?)?;
    let found = opened.catalog.tensors.len() + opened.catalog.unreadable.len();
    ensure!(found as u64 == tensors, Format, "the parts hold {found} tensors, but {tensors} are declared");
    Ok(opened)
}

fn merge<'a>(mut first: Part<'a>, others: Vec<Part<'a>>) -> Result<Opened<'a>> {
    let (metadata, mut entries, mut inputs) = (std::mem::take(&mut first.header.metadata), Entries::default(), vec![]);
    for (key, text) in metadata.iter().filter_map(|(key, value)| Some((key, value.as_str()?))) {
        entries.metadata.insert(host::string(key)?, host::string(text)?);
    }
    for (index, Part { input, header }) in [first].into_iter().chain(others).enumerate() {
        for entry in header.entries {
            ensure!(!entries.contains(&entry.name), Format, "duplicate name: two tensors are called {:?}", entry.name);
            entries.add(entry.name, entry.info.map(|info| (info, (index, entry.start))))?;
        }
        inputs.push(input);
    }
    let mut opened = entries.open(move |&(part, start), request| tensor_at(&inputs[part], start, request))?;
    opened.catalog.gguf_metadata = Some(metadata);
    Ok(opened)
}

fn tensor_at(input: &Input<'_>, mut position: u64, request: Request<'_>) -> Result<Tensor> {
    let Request { info, device, .. } = request;
    let Some(quantization) = info.quantization() else {
        return input.tensor_at(position, Element::LittleEndian(info.dtype()), request);
    };
    from_quantized_reader(info.shape(), quantization, DType::F32, device, &mut |rows| {
        input.read_at(position, rows)?;
        position += rows.len() as u64;
        Ok(())
    })
}
