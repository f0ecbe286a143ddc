//! Splits text into rows and cells, without copying. Quotes are those of RFC 4180, and may follow spaces.

use std::borrow::Cow;

use tensor_core::Result;

use crate::host;

/// An ASCII character. A space stands for any run of spaces and tabs.
#[derive(Clone, Copy, PartialEq)]
pub struct Delimiter(pub u8);

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    /// Without the quotes or the spaces around it. Between quotes, a quote is still doubled.
    pub raw: &'a str,
    pub is_quoted: bool,
    pub start: usize,
    /// Where the next cell or row starts.
    next: usize,
    ends_row: bool,
}

impl<'a> Cell<'a> {
    pub fn trimmed(&self) -> &'a str {
        self.raw.trim()
    }

    pub fn text(&self) -> Result<Cow<'a, str>> {
        if !(self.is_quoted && self.raw.contains('"')) {
            return Ok(self.raw.into());
        }
        host::check_room(2 * self.raw.len())?;
        Ok(self.raw.replace("\"\"", "\"").into())
    }
}

#[derive(Clone, Copy)]
pub struct Row {
    pub start: usize,
    pub end: usize,
    pub cells: usize,
    /// The cells that are not empty.
    pub filled: usize,
    /// The cells up to the last that is not empty.
    pub used: usize,
}

impl Delimiter {
    pub const SPACES: Delimiter = Delimiter(b' ');
    /// For a table of one column.
    pub const NONE: Delimiter = Delimiter(b'\n');

    pub fn cell_at(self, text: &str, start: usize) -> Cell<'_> {
        let bytes = text.as_bytes();
        let is_spaces = self == Delimiter::SPACES;
        let is_end = |byte: u8| byte == self.0 || byte == b'\n' || (is_spaces && byte == b'\t');
        let is_padding = |byte: u8| matches!(byte, b' ' | b'\t') && (is_spaces || byte != self.0);
        let skip_padding = |at: usize| at + bytes[at..].iter().take_while(|&&byte| is_padding(byte)).count();
        let cell = |raw, is_quoted, end: usize| {
            let after = skip_padding(end);
            let ends_row = bytes.get(after).is_none_or(|&byte| byte == b'\n');
            let next = if is_spaces && !ends_row { after } else { bytes.len().min(after + 1) };
            Cell { raw, is_quoted, start, next, ends_row }
        };
        let first = skip_padding(start);
        // A quote that does not enclose the whole cell is part of the text, as in `"Big" Joe`.
        if let Some(close) = closing_quote(bytes, first) {
            let after = if is_spaces { close + 1 } else { skip_padding(close + 1) };
            if bytes.get(after).is_none_or(|&byte| is_end(byte)) {
                return cell(&text[first + 1..close], true, after);
            }
        }
        let end = first + bytes[first..].iter().take_while(|&&byte| !is_end(byte)).count();
        cell(text[first..end].trim(), false, end)
    }

    /// The cells of the row that starts at `start`.
    pub fn cells(self, text: &str, start: usize) -> impl Iterator<Item = Cell<'_>> {
        let following = move |cell: &Cell<'_>| (!cell.ends_row).then(|| self.cell_at(text, cell.next));
        std::iter::successors(Some(self.cell_at(text, start)), following)
    }

    pub fn rows(self, text: &str, mut start: usize) -> impl Iterator<Item = Row> {
        std::iter::from_fn(move || {
            let mut row = (start < text.len()).then_some(Row { start, end: start, cells: 0, filled: 0, used: 0 })?;
            for cell in self.cells(text, start) {
                (row.cells, row.end) = (row.cells + 1, cell.next);
                if !cell.trimmed().is_empty() {
                    (row.filled, row.used) = (row.filled + 1, row.cells);
                }
            }
            start = row.end;
            Some(row)
        })
    }
}

fn closing_quote(bytes: &[u8], open: usize) -> Option<usize> {
    let mut at = (bytes.get(open) == Some(&b'"')).then_some(open + 1)?;
    loop {
        at += bytes[at..].iter().position(|&byte| byte == b'"')?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

/// The number of the line that holds a byte, from 1.
pub fn line_at(text: &str, at: usize) -> usize {
    1 + text.as_bytes()[..at].iter().filter(|&&byte| byte == b'\n').count()
}
