//! Tables with named columns of numbers and text, of which only the chosen ones are parsed.

mod classes;
mod column;
mod layout;
mod numbers;
mod options;
mod sample;
mod spelling;
mod split;

use std::collections::HashMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use tensor_core::internal::{bail, ensure};
use tensor_core::{Error, ErrorKind, Result};

pub use column::Column;
use column::Selector;
use layout::Layout;
pub use options::TableOptions;
use sample::Sample;
use spelling::{DecimalMark, Missing};
use split::{Cell, Delimiter, Row, line_at};

use crate::text::excerpt;
use crate::{detect, host, text};

/// A CSV file or the like, whose columns become tensors: numbers, or text as class indices.
///
/// The delimiter, a title, the header and the decimal mark are told from the file, or set by [`TableOptions`]. A cell
/// is parsed only when its column is asked for, so what the other columns hold does not matter.
///
/// ```
/// # use tensor_core::DType;
/// # let cpu = tensor_cpu::device();
/// let file = "length,width,species\n5.1,3.5,setosa\n,,\n6.3,NA,virginica\n4.9,3.0,setosa\n";
/// let table = tensor_io::Table::read(file.as_bytes())?;
/// let features = table.numbers(["length", "width"], DType::F32, &cpu)?;
/// let (labels, species) = table.classes("species", &cpu)?;
///
/// assert_eq!((features.dims(), table.empty_row_count()), (&[3, 2][..], 1));
/// assert_eq!(labels.to_vec::<i64>()?, [0, 1, 0]);
/// assert_eq!(species, ["setosa", "virginica"]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub struct Table {
    path: Option<PathBuf>,
    text: String,
    /// Otherwise U+FFFD may stand for any byte.
    was_utf8: bool,
    delimiter: Delimiter,
    decimal_mark: Option<DecimalMark>,
    missing: Missing,
    names: Vec<String>,
    /// `None` for a name that several columns have.
    positions: HashMap<String, Option<usize>>,
    /// Where each cell starts in the text, up to the last filled one of each row.
    cells: Vec<usize>,
    /// Where each row starts in `cells`, and where the last ends.
    rows: Vec<usize>,
    column_count: usize,
    empty_row_count: usize,
}

impl Table {
    /// Reads a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Table> {
        TableOptions::new().open(path)
    }

    /// Reads a source to its end.
    pub fn read(source: impl Read) -> Result<Table> {
        TableOptions::new().read(source)
    }

    /// The name of each column, or none if there is no header.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The number of columns.
    pub fn column_count(&self) -> usize {
        self.column_count
    }

    /// The number of rows of data.
    pub fn row_count(&self) -> usize {
        self.rows.len() - 1
    }

    /// The number of rows such as `,,,` that were left out. A blank line counts only in a table of one column.
    pub fn empty_row_count(&self) -> usize {
        self.empty_row_count
    }

    fn parse(
        bytes: Vec<u8>,
        delimiter: Option<Delimiter>,
        decimal_mark: Option<DecimalMark>,
        options: &TableOptions,
    ) -> Result<Table> {
        ensure!(!bytes.starts_with(b"PK\x03\x04"), Format, "this is a workbook or an archive: save the sheet as CSV");
        // Only the first bytes count as a magic number, since a cell that is not asked for may hold anything.
        detect::check_not_binary(&bytes[..bytes.len().min(size_of::<u64>())])?;
        detect::check_not_stand_in(&bytes[..bytes.len().min(detect::HEAD_BYTES)])?;
        let was_utf8 = str::from_utf8(&bytes).is_ok();
        let mut text = text::decode(bytes)?;
        let mut start = options.select_lines(&mut text);
        // Excel's way to name the delimiter.
        let mut declared = None;
        if let [b's', b'e', b'p', b'=', character @ ..0x80, b'\n', ..] = text.as_bytes()[start..] {
            (declared, start) = (Some(Delimiter(character)), start + "sep=;\n".len());
        }
        let sample = match delimiter.or(declared) {
            Some(delimiter) => Sample::new(&text, start, delimiter),
            None => Sample::detect(&text, start, decimal_mark)?,
        };
        ensure!(!sample.rows.is_empty(), Format, "no data rows: the table is empty");
        let (layout, delimiter) = (Layout::detect(&text, start, &sample, options), sample.delimiter);
        let mut table = Table {
            path: None,
            text,
            was_utf8,
            delimiter,
            decimal_mark,
            missing: options.missing.clone(),
            names: Vec::new(),
            positions: HashMap::new(),
            cells: Vec::new(),
            rows: vec![0],
            column_count: layout.header.map_or(0, |header| header.used + usize::from(layout.has_row_names)),
            empty_row_count: 0,
        };
        table.find_rows(&layout)?;
        table.name_columns(&layout)?;
        Ok(table)
    }

    fn find_rows(&mut self, layout: &Layout) -> Result<()> {
        let (text, delimiter) = (self.text.as_str(), self.delimiter);
        let words = |row: Row| delimiter.cells(text, row.start).take(row.used).map(|cell| cell.trimmed());
        for row in delimiter.rows(text, layout.start).filter(|row| !layout.is_comment(text, row)) {
            if row.filled == 0 {
                self.empty_row_count += usize::from(row.cells > 1 || layout.width == 1);
                continue;
            }
            let line = || line_at(text, row.start);
            ensure!(
                layout.fits(&row),
                Format,
                "line {}: ragged row: it has {} cells, not {}. Mend it, or choose the table's lines with `with_lines`",
                line(),
                row.cells,
                layout.width
            );
            let repeats_header = layout.header.is_some_and(|header| header.used > 1 && words(header).eq(words(row)));
            ensure!(!repeats_header, Format, "line {}: the header is repeated: remove that line", line());
            host::reserve(&mut self.cells, row.used)?;
            self.cells.extend(delimiter.cells(text, row.start).take(row.used).map(|cell| cell.start));
            host::push(&mut self.rows, self.cells.len())?;
            self.column_count = self.column_count.max(row.used);
        }
        ensure!(self.row_count() > 0, Format, "no data rows: the table has only a header");
        Ok(())
    }

    fn name_columns(&mut self, layout: &Layout) -> Result<()> {
        let Some(header) = layout.header else { return Ok(()) };
        self.names = host::with_capacity(self.column_count)?;
        self.names.extend(layout.has_row_names.then(String::new));
        for cell in self.delimiter.cells(&self.text, header.start).take(self.column_count - self.names.len()) {
            let (name, position) = (cell.text()?, self.names.len());
            host::check_room_in_loop(position)?;
            self.positions.try_reserve(1).map_err(host::out_of_memory)?;
            let entry = self.positions.entry(host::string(name.trim())?);
            entry.and_modify(|earlier| *earlier = None).or_insert(Some(position));
            self.names.push(host::string(name.trim())?);
        }
        Ok(())
    }

    fn position(&self, column: &impl Column) -> Result<usize> {
        /// Names to list in an error.
        const SHOWN: usize = 8;
        let count = self.column_count;
        let name = match column.selector() {
            Selector::Position(position) if position < count => return Ok(position),
            Selector::Position(position) => bail!(Index, "there is no column {position} among {count}, counted from 0"),
            Selector::Name(name) => name,
        };
        let in_any_case = || {
            let mut alike = (0..self.names.len()).filter(|&at| self.names[at].eq_ignore_ascii_case(name.trim()));
            alike.next().map(|position| alike.next().is_none().then_some(position))
        };
        match self.positions.get(name.trim()).copied().or_else(in_any_case) {
            Some(Some(position)) => Ok(position),
            Some(None) => bail!(Format, "several columns are called {name:?}: give the position"),
            None if self.names.is_empty() => {
                bail!(
                    Format,
                    "there is no column {name:?}, as no header was found: give the position, or use `with_header`"
                )
            }
            None => {
                let names: Vec<_> = self.names.iter().take(SHOWN).map(|name| excerpt(name)).collect();
                let more = if count > SHOWN { format!(" and {} more", count - SHOWN) } else { String::new() };
                bail!(Format, "there is no column {name:?}: there are {}{more}", names.join(", "))
            }
        }
    }

    fn cell(&self, row: usize, column: usize) -> Cell<'_> {
        let start = self.cells[self.rows[row]..self.rows[row + 1]].get(column);
        self.delimiter.cell_at(&self.text, start.copied().unwrap_or(self.text.len()))
    }

    /// An error that names a cell's line, column and text.
    fn bad_cell(&self, row: usize, column: usize, fault: impl fmt::Display) -> Error {
        let line = line_at(&self.text, self.cells[self.rows[row]]);
        let name = self.names.get(column).filter(|name| !name.is_empty());
        let label = name.map_or(format!("at position {column}"), |name| excerpt(name));
        let cell = excerpt(self.cell(row, column).trimmed());
        Error::new(ErrorKind::Format, format!("line {line}: {cell} in the column {label} {fault}"))
    }

    fn in_file<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().map_err(|error| match &self.path {
            Some(path) => error.context(path.display()),
            None => error,
        })
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = f.debug_struct("Table");
        table.field("path", &self.path).field("names", &self.names).field("rows", &self.row_count()).finish()
    }
}
