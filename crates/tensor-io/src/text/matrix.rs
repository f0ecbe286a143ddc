//! A table that is all numbers, as NumPy, pandas, spreadsheets and people write them.

use std::io::Write;

use tensor_core::internal::{bail, ensure};
use tensor_core::{DType, Result, Tensor};

use super::{excerpt, number, on_line, split_unquoted};
use crate::parsed::Parsed;
use crate::{TensorInfo, host};

/// Cells that start like a comment. Taken for one, they would drop a row without a word.
pub const SPREADSHEET_ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];

/// More than the exact digits of any `f64`.
pub const LONGEST_NUMBER: usize = 2048;

const OTHER_TABLES: &str = "`tensor_io::Table` reads chosen columns, and text as classes";

pub fn write(sink: &mut dyn Write, tensor: &Tensor, delimiter: &str) -> Result<()> {
    let (dims, shape) = (tensor.dims(), tensor.shape());
    let fits = dims.len() <= 2 && tensor.numel() > 0;
    ensure!(fits, Unsupported, "a table needs at least one value and at most two dimensions, not shape {shape}");
    number::write_rows(sink, tensor, dims.get(1).copied().unwrap_or(1), delimiter, number::ParsedAs::F64)
}

pub fn parse(text: &str) -> Result<Parsed> {
    let lines = || (1..).zip(text.lines().map(without_comment));
    let filled = || lines().map(|(_, line)| line).filter(|line| !line.trim().is_empty());
    // A title may hold any punctuation, so the delimiter comes from a line of numbers, or failing that the last line.
    let sample = filled().find(|line| Delimiter::of(line).splits_into_numbers(line)).or_else(|| filled().last());
    let mut table = Matrix::new(Delimiter::of(sample.unwrap_or_default()));
    for (number, line) in lines() {
        table.add_line(line).map_err(on_line(number))?;
    }
    ensure!(table.rows > 0, Format, "no data rows: no line holds a number. {OTHER_TABLES}");
    table.drop_unused_last_column();
    let mut parsed = Parsed::default();
    parsed.add(String::new(), TensorInfo::new(DType::F64, &[table.rows, table.columns])?, table.bytes)?;
    Ok(parsed)
}

fn without_comment(line: &str) -> &str {
    let indent = line.len() - line.trim_start().len();
    let starts_comment = |&at: &usize| {
        (at == indent || line[..at].ends_with(' ')) && !SPREADSHEET_ERRORS.iter().any(|e| line[at..].starts_with(e))
    };
    match line.match_indices('#').map(|(at, _)| at).find(starts_comment) {
        Some(at) if at == indent => "",
        Some(at) => &line[..at],
        None => line,
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Delimiter(char);

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Empty,
    Number(f64),
    Text,
}

impl Delimiter {
    fn of(line: &str) -> Delimiter {
        // Tabs beside commas are padding, not delimiters.
        let candidates = if line.contains(",\t") { [';', ',', '\t'] } else { [';', '\t', ','] };
        let splits = |line: &str, delimiter: char| split_unquoted(line, |c| c == delimiter).nth(1).is_some();
        let found = [line.trim(), line].into_iter().find_map(|line| candidates.into_iter().find(|&c| splits(line, c)));
        Delimiter(found.unwrap_or(' '))
    }

    fn split(self, line: &str) -> impl Iterator<Item = &str> {
        let spaces = self.0 == ' ';
        split_unquoted(line, move |c| c == self.0 || (spaces && c == '\t'))
            .map(str::trim)
            .filter(move |cell| !(spaces && cell.is_empty()))
            .map(|cell| cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).unwrap_or(cell).trim())
    }

    fn parse(self, cell: &str) -> Cell {
        let number = match cell {
            "" => return Cell::Empty,
            "NA" => Ok(f64::NAN),
            _ if self.0 == ';' && cell.len() <= LONGEST_NUMBER && cell.contains(',') => cell.replace(',', ".").parse(),
            _ => cell.parse(),
        };
        number.map_or(Cell::Text, |number| Cell::Number(if number.is_nan() { f64::NAN } else { number }))
    }

    fn finds_number(self, line: &str) -> bool {
        self.split(line).any(|cell| matches!(self.parse(cell), Cell::Number(_)))
    }

    fn splits_into_numbers(self, line: &str) -> bool {
        self.finds_number(line) && self.split(line).all(|cell| self.parse(cell) != Cell::Text)
    }
}

struct Matrix {
    delimiter: Delimiter,
    decimal_mark: Option<char>,
    rows: usize,
    columns: usize,
    /// The columns up to the last that has a heading or a value.
    used_columns: usize,
    bytes: Vec<u8>,
}

impl Matrix {
    fn new(delimiter: Delimiter) -> Matrix {
        Matrix { delimiter, decimal_mark: None, rows: 0, columns: 0, used_columns: 0, bytes: Vec::new() }
    }

    fn add_line(&mut self, line: &str) -> Result<()> {
        let (delimiter, columns) = (self.delimiter, self.columns);
        let tally = |(count, used), cell: &str| (count + 1, if cell.is_empty() { used } else { count + 1 });
        let (count, used) = delimiter.split(line).fold((0, 0), tally);
        // Just the right number of tabs is a row of empty cells.
        if line.trim().is_empty() && (columns < 2 || count != columns) {
            return Ok(());
        }
        self.used_columns = self.used_columns.max(used);
        if self.rows == 0 && !delimiter.finds_number(line) {
            return Ok(());
        }
        ensure!(self.rows == 0 || count == columns, Format, "ragged row: it has {count} cells, not {columns}");
        host::reserve(&mut self.bytes, count * size_of::<f64>())?;
        for (column, cell) in (1..).zip(delimiter.split(line)) {
            let value = match delimiter.parse(cell) {
                Cell::Empty => f64::NAN,
                Cell::Number(value) => value,
                Cell::Text => bail!(Format, "{} in column {column} is not a number. {OTHER_TABLES}", excerpt(cell)),
            };
            self.check_decimal_mark(cell)?;
            self.bytes.extend_from_slice(&value.to_le_bytes());
        }
        (self.rows, self.columns) = (self.rows + 1, count);
        Ok(())
    }

    /// A delimiter at the end of every line ends the last cell, and does not start another.
    fn drop_unused_last_column(&mut self) {
        if self.used_columns < self.columns {
            let width = self.columns * size_of::<f64>();
            let kept = width - size_of::<f64>();
            (1..self.rows).for_each(|row| self.bytes.copy_within(row * width..row * width + kept, row * kept));
            self.bytes.truncate(self.rows * kept);
            self.columns -= 1;
        }
    }

    /// Beside `1,5`, the cell `1.234` may well mean 1234.
    fn check_decimal_mark(&mut self, cell: &str) -> Result<()> {
        if let Some(mark) = cell.chars().find(|c| matches!(c, '.' | ',')) {
            let earlier = *self.decimal_mark.get_or_insert(mark);
            ensure!(
                mark == earlier,
                Format,
                "{} is ambiguous, as earlier cells have {earlier:?}: use one decimal mark and no thousands separator",
                excerpt(cell)
            );
        }
        Ok(())
    }
}
