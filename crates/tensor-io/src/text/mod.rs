//! The text formats, which are parsed whole into host memory.

pub mod listing;
pub mod matrix;
pub mod number;

use std::borrow::Cow;

use encoding_rs::UTF_8;
use tensor_core::{Error, Result, Tensor};

use crate::catalog::{Opened, Request};
use crate::host;
use crate::parsed::Parsed;

/// The text in `bytes`, with `\n` at the end of each line.
pub fn decode(bytes: Vec<u8>) -> Result<String> {
    /// A byte that is not UTF-8 becomes three, and the decoder's buffer starts out a power of two.
    const GROWTH: usize = 5;

    if str::from_utf8(&bytes).is_err() {
        host::check_room(bytes.len().saturating_mul(GROWTH))?;
    }
    let mut text = match UTF_8.decode(&bytes).0 {
        Cow::Owned(text) => text.into_bytes(),
        Cow::Borrowed(text) => {
            let (mark, mut bytes) = (bytes.len() - text.len(), bytes);
            bytes.drain(..mark);
            bytes
        }
    };
    if text.contains(&b'\r') {
        let mut previous = 0;
        text.retain_mut(|byte| {
            let ends_pair = (previous, *byte) == (b'\r', b'\n');
            previous = std::mem::replace(byte, if *byte == b'\r' { b'\n' } else { *byte });
            !ends_pair
        });
    }
    Ok(String::from_utf8(text).expect("only whole characters were changed"))
}

pub fn open<'a>(text: &str) -> Result<Opened<'a>> {
    let Parsed { catalog, data, .. } = if listing::starts(text) { listing::parse(text) } else { matrix::parse(text) }?;
    Ok(Opened::new(catalog, move |index, Request { info, device, .. }| {
        Tensor::from_bytes(&data[index], info.shape(), info.dtype(), device)
    }))
}

pub fn on_line(number: usize) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("line {number}"))
}

/// The start of `text` in quotes, for a message.
pub fn excerpt(text: &str) -> String {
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
