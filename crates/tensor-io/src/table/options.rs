//! What to assume about a table in place of what its rows show.

use std::fs::File;
use std::io::Read;
use std::ops::{Bound, RangeBounds};
use std::path::Path;

use tensor_core::internal::{bail, ensure};
use tensor_core::{Error, Result};

use super::Table;
use super::spelling::{DecimalMark, Missing};
use super::split::Delimiter;
use crate::checked::io_error;

/// Settings for a [`Table`] that is ambiguous. What is not set is told from the file.
///
/// ```
/// # use tensor_core::DType;
/// let file = "item\t10\t20\ntea\t1,250\t-999\nPrices in euros\n";
/// let options = tensor_io::TableOptions::new().with_header(true).with_lines(..=2).with_decimal_mark('.');
/// let table = options.with_missing(["-999"]).read(file.as_bytes())?;
/// let prices = table.numbers(["10", "20"], DType::F32, &tensor_cpu::device())?.to_vec::<f32>()?;
/// assert!(prices[0] == 1250.0 && prices[1].is_nan());
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    pub(super) header: Option<bool>,
    pub(super) missing: Missing,
    delimiter: Option<char>,
    decimal_mark: Option<char>,
    /// The lines to skip, and the last to read.
    lines: (usize, Option<usize>),
}

impl TableOptions {
    /// Nothing is set.
    pub fn new() -> TableOptions {
        TableOptions::default()
    }

    /// Whether a row of names comes before the data.
    #[must_use]
    pub fn with_header(self, header: bool) -> TableOptions {
        TableOptions { header: Some(header), ..self }
    }

    /// The ASCII character between cells. A space stands for any run of spaces and tabs.
    #[must_use]
    pub fn with_delimiter(self, delimiter: char) -> TableOptions {
        TableOptions { delimiter: Some(delimiter), ..self }
    }

    /// `'.'` or `','`. The other one may then separate thousands.
    #[must_use]
    pub fn with_decimal_mark(self, mark: char) -> TableOptions {
        TableOptions { decimal_mark: Some(mark), ..self }
    }

    /// The spellings of a missing value, in place of the usual ones. An empty cell is always missing.
    #[must_use]
    pub fn with_missing(self, spellings: impl IntoIterator<Item: Into<String>>) -> TableOptions {
        TableOptions { missing: Missing(Some(spellings.into_iter().map(Into::into).collect())), ..self }
    }

    /// The lines that hold the header and the data, counted from 1 as in an editor and in errors.
    #[must_use]
    pub fn with_lines(self, lines: impl RangeBounds<usize>) -> TableOptions {
        let skipped = match lines.start_bound() {
            Bound::Included(first) => first.saturating_sub(1),
            Bound::Excluded(&before) => before,
            Bound::Unbounded => 0,
        };
        let last = match lines.end_bound() {
            Bound::Included(&last) => Some(last),
            Bound::Excluded(after) => Some(after.saturating_sub(1)),
            Bound::Unbounded => None,
        };
        TableOptions { lines: (skipped, last), ..self }
    }

    /// Reads a file.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Table> {
        let path = path.as_ref();
        let table = File::open(path).map_err(Error::from).and_then(|file| self.read(file));
        Ok(Table { path: Some(path.into()), ..table.map_err(|error| error.context(path.display()))? })
    }

    /// Reads a source to its end.
    pub fn read(&self, mut source: impl Read) -> Result<Table> {
        let (delimiter, decimal_mark) = (self.delimiter()?, self.decimal_mark()?);
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes).map_err(io_error)?;
        Table::parse(bytes, delimiter, decimal_mark, self)
    }

    /// Cuts off what follows the chosen lines, and gives the place where they start.
    pub(super) fn select_lines(&self, text: &mut String) -> usize {
        let end_of = |lines: usize, text: &str| text.split_inclusive('\n').take(lines).map(str::len).sum();
        if let Some(last) = self.lines.1 {
            text.truncate(end_of(last, text));
        }
        end_of(self.lines.0, text)
    }

    fn delimiter(&self) -> Result<Option<Delimiter>> {
        let Some(delimiter) = self.delimiter else { return Ok(None) };
        let is_usable = delimiter.is_ascii() && !matches!(delimiter, '"' | '\n' | '\r');
        ensure!(is_usable, InvalidArgument, "{delimiter:?} cannot be a delimiter");
        Ok(Some(Delimiter(delimiter as u8)))
    }

    fn decimal_mark(&self) -> Result<Option<DecimalMark>> {
        match self.decimal_mark {
            None => Ok(None),
            Some('.') => Ok(Some(DecimalMark::Point)),
            Some(',') => Ok(Some(DecimalMark::Comma)),
            Some(other) => bail!(InvalidArgument, "a decimal mark is '.' or ',', not {other:?}"),
        }
    }
}
