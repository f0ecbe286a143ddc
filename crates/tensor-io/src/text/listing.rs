//! The `.tensors.txt` format, which `docs/formats.md` specifies.

use std::io::{BufRead, Read, Write};

use tensor_core::internal::{bail, ensure};
use tensor_core::{Result, StateDict};

use super::{excerpt, number, on_line, split_unquoted};
use crate::checked::io_error;
use crate::parsed::Parsed;
use crate::{TensorInfo, host, json, limits};

/// Values on a line of a vector, so that a change to one shows in a short line.
const VECTOR_WIDTH: usize = 8;

pub fn write(sink: &mut dyn Write, dict: &StateDict) -> Result<()> {
    writeln!(sink, "tensors {}", crate::binary::version_for(dict))?;
    for (key, value) in dict.metadata() {
        writeln!(sink, "meta {} {}", quote(key), quote(value))?;
    }
    for (name, tensor) in dict.iter() {
        writeln!(sink, "\ntensor {} {} {:?}", quote(name), tensor.dtype(), tensor.dims())?;
        let width = if let [_, .., last] = tensor.dims() { *last } else { VECTOR_WIDTH };
        let (tensor, width) =
            &if tensor.dtype().is_complex() { (tensor.view_as_real()?, 2 * width) } else { (tensor.clone(), width) };
        number::write_rows(sink, tensor, *width, " ", number::ParsedAs::OwnDType)?;
    }
    Ok(writeln!(sink, "\nend")?)
}

/// U+FFFD is escaped, so that a bare one can only stand for bytes that were not UTF-8.
fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{fffd}', "\\ufffd")
}

fn unquote(word: &str) -> Result<String> {
    ensure!(!word.contains('\u{fffd}'), Format, "{} is not valid UTF-8: save the file as UTF-8", excerpt(word));
    serde_json::from_str(word).or_else(|_| bail!(Format, "{} is not a string in double quotes", excerpt(word)))
}

fn without_comment(line: &str) -> &str {
    split_unquoted(line, |c| c == '#').next().unwrap_or_default().trim_start_matches('\u{feff}').trim()
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    split_unquoted(line, char::is_whitespace).filter(|word| !word.is_empty())
}

/// Whether `text` is meant to be this format. One with a spoilt version line must not pass for a table with a title.
pub fn starts(text: &str) -> bool {
    let mut heading = text.lines().map(without_comment).take_while(|line| !line.starts_with(char::is_numeric));
    heading.any(|line| match words(line).take(3).collect::<Vec<_>>()[..] {
        ["tensors", version] => version.starts_with(char::is_numeric),
        ["tensor" | "meta", name, _] => name.starts_with('"'),
        _ => false,
    })
}

/// Parses a text that holds one dict and nothing after it.
pub fn parse(text: &str) -> Result<Parsed> {
    let (mut source, mut lines_read) = (text.as_bytes(), 0);
    let mut parser = Parser::new(&mut source, &mut lines_read);
    let Some(parsed) = parser.next_dict()? else { bail!(Format, "there is no line `tensors 1`") };
    parser.finish()?;
    Ok(parsed)
}

pub struct Parser<'a> {
    source: &'a mut dyn BufRead,
    lines_read: &'a mut usize,
}

impl<'a> Parser<'a> {
    pub fn new(source: &'a mut dyn BufRead, lines_read: &'a mut usize) -> Parser<'a> {
        Parser { source, lines_read }
    }

    pub fn next_dict(&mut self) -> Result<Option<Parsed>> {
        let Some(first) = self.next_line()? else { return Ok(None) };
        self.dict(&first).map(Some).map_err(on_line(*self.lines_read))
    }

    pub fn finish(mut self) -> Result<()> {
        match self.next_line()? {
            Some(line) => bail!(Format, "line {}: {} follows `end`", self.lines_read, excerpt(&line)),
            None => Ok(()),
        }
    }

    fn dict(&mut self, first: &str) -> Result<Parsed> {
        match words(first).take(3).collect::<Vec<_>>()[..] {
            ["tensors", "1" | "2"] => {}
            ["tensors", other] => {
                bail!(Unsupported, "unknown version {}: this library reads 1 and 2", excerpt(other))
            }
            _ => bail!(Format, "expected `tensors 1`, found {}", excerpt(first)),
        }
        let mut parsed = Parsed::default();
        loop {
            let line = self.required_line()?;
            // Its names and its shape are copied a few times.
            host::check_room(line.len().saturating_mul(4))?;
            host::check_room_in_loop(*self.lines_read)?;
            let mut rest = words(&line);
            match [rest.next(), rest.next(), rest.next()] {
                [Some("end"), None, None] => return Ok(parsed),
                [Some("meta"), Some(key), Some(value)] if rest.next().is_none() => {
                    let repeated = parsed.catalog.metadata.insert(unquote(key)?, unquote(value)?).is_some();
                    ensure!(!repeated, Format, "the metadata {key} is given twice");
                }
                [Some("tensor"), Some(name), Some(dtype)] => {
                    let name = unquote(name)?;
                    ensure!(
                        !parsed.catalog.tensors.contains_key(&name),
                        Format,
                        "duplicate name: two tensors are called {name:?}"
                    );
                    let info = parse_info(dtype, &rest.flat_map(|word| [word, " "]).collect::<String>())?;
                    let bytes = self.values(&name, &info)?;
                    parsed.add(name, info, bytes)?;
                }
                _ => bail!(
                    Format,
                    "expected `tensor \"name\" dtype [shape]`, `meta \"key\" \"value\"` or `end`, found {}",
                    excerpt(&line)
                ),
            }
        }
    }

    /// Memory grows with the values that are there, whatever the shape claims.
    fn values(&mut self, name: &str, info: &TensorInfo) -> Result<Vec<u8>> {
        let dtype = info.dtype().real();
        let count = info.byte_len() / dtype.size();
        let mut bytes = Vec::new();
        while bytes.len() < info.byte_len() {
            for word in self.required_line()?.split_whitespace() {
                let found = bytes.len() / dtype.size();
                ensure!(found < count, Format, "tensor {name:?} has more than its {count} values");
                let is_keyword = matches!(word, "tensor" | "meta" | "end");
                ensure!(!is_keyword, Format, "tensor {name:?} has only {found} of its {count} values");
                host::reserve(&mut bytes, dtype.size())?;
                if number::parse_into(&mut bytes, word, dtype).is_none() {
                    bail!(Format, "tensor {name:?}: {} is not a value that {dtype} can hold", excerpt(word));
                }
            }
        }
        Ok(bytes)
    }

    fn required_line(&mut self) -> Result<String> {
        let Some(line) = self.next_line()? else { bail!(Format, "truncated: the text stops before its line `end`") };
        Ok(line)
    }

    /// The next line that holds more than a comment.
    fn next_line(&mut self) -> Result<Option<String>> {
        while let Some(bytes) = read_line(self.source)? {
            *self.lines_read += 1;
            // Each byte that is not UTF-8 becomes three, in a buffer that doubles, and the line is copied.
            host::check_room(bytes.len().saturating_mul(if str::from_utf8(&bytes).is_ok() { 1 } else { 8 }))?;
            match without_comment(&String::from_utf8_lossy(&bytes)) {
                "" => {}
                line => return Ok(Some(line.into())),
            }
        }
        Ok(None)
    }
}

/// As `read_until`, which aborts when memory runs out.
fn read_line(source: &mut dyn BufRead) -> Result<Option<Vec<u8>>> {
    const STEP: usize = 256;
    let mut line = Vec::new();
    loop {
        host::reserve(&mut line, STEP)?;
        let count = (&mut *source).take(STEP as u64).read_until(b'\n', &mut line).map_err(io_error)?;
        if count == 0 || line.ends_with(b"\n") {
            return Ok(Some(line).filter(|line| !line.is_empty()));
        }
    }
}

fn parse_info(dtype: &str, shape: &str) -> Result<TensorInfo> {
    let rank = shape.matches(',').count() + 1;
    ensure!(rank <= limits::RANK, Format, "{rank} dimensions are over the limit of {}", limits::RANK);
    let Ok(dims) = json::parse::<Vec<usize>>(shape.as_bytes()) else {
        bail!(Format, "{} is not a shape such as [2, 3]", excerpt(shape.trim()))
    };
    TensorInfo::new(dtype.parse()?, &dims)
}
