//! The text formats, which are parsed whole into host memory.

pub mod listing;
mod number;
pub mod table;

use std::borrow::Cow;

use tensor_core::{Device, Error, Result, StateDict, Tensor};

use crate::TensorInfo;
use crate::catalog::{Catalog, Opened, Request};

/// A catalog, and the bytes of each tensor in it.
#[derive(Default)]
pub struct Parsed {
    catalog: Catalog,
    data: Vec<Vec<u8>>,
}

impl Parsed {
    fn add(&mut self, name: String, info: TensorInfo, bytes: Vec<u8>) -> Result<()> {
        self.data.push(bytes);
        self.catalog.add(name, info)
    }

    pub fn into_dict(self, device: &Device) -> Result<StateDict> {
        let mut dict = StateDict::new();
        *dict.metadata_mut() = self.catalog.metadata;
        for ((name, info), bytes) in self.catalog.tensors.into_iter().zip(self.data) {
            dict.insert(name, Tensor::from_bytes(&bytes, info.shape(), info.dtype(), device)?);
        }
        Ok(dict)
    }
}

pub fn open(text: &str) -> Result<Opened<'static>> {
    let text: Cow<'_, str> =
        if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text.into() };
    let Parsed { catalog, data } = if listing::starts(&text) { listing::parse(&text) } else { table::parse(&text) }?;
    Ok(Opened::new(catalog, move |index, Request { info, device, .. }| {
        Tensor::from_bytes(&data[index], info.shape(), info.dtype(), device)
    }))
}

fn on_line(number: usize) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("line {number}"))
}

/// The start of `text` in quotes, for a message.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Splits at the characters that `is_delimiter` picks, but not between double quotes.
fn split_unquoted(line: &str, is_delimiter: impl Fn(char) -> bool) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped) = (false, false);
    line.split(move |c| {
        quoted ^= c == '"' && !escaped;
        escaped = quoted && c == '\\' && !escaped;
        !quoted && is_delimiter(c)
    })
}
