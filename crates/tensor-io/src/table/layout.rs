//! Tells the title, the header and the data apart.

use super::TableOptions;
use super::sample::{Sample, SampledRow, hash_mark};
use super::spelling::{Missing, is_number};
use super::split::{Cell, Delimiter, Row};
use crate::text::matrix::SPREADSHEET_ERRORS;

/// Rows of titles and settings above a header.
const LONGEST_PREAMBLE: usize = 64;

pub struct Layout {
    pub header: Option<Row>,
    /// R gives the column of row names no heading.
    pub has_row_names: bool,
    /// Where the data starts.
    pub start: usize,
    /// A row has at least `needed` cells, and none after `width` is filled.
    pub needed: usize,
    pub width: usize,
    starts_with_numbers: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Empty,
    /// A missing value or a spreadsheet's error, which no heading is.
    Absent,
    Number,
    Text,
}

impl Kind {
    fn of(cell: &str, missing: &Missing) -> Kind {
        match cell {
            "" => Kind::Empty,
            _ if missing.as_number(cell) || SPREADSHEET_ERRORS.contains(&cell) => Kind::Absent,
            _ if is_number(cell) => Kind::Number,
            _ => Kind::Text,
        }
    }
}

/// A sample, with the kind of each cell.
struct Survey<'a> {
    rows: &'a [SampledRow<'a>],
    kinds: Vec<Vec<Kind>>,
    /// The first row that is wide and full enough not to be a title.
    first_full: usize,
    /// The columns that are mostly numbers below it.
    numeric: Vec<usize>,
}

impl Layout {
    /// The sample has a row.
    pub fn detect(text: &str, start: usize, sample: &Sample<'_>, options: &TableOptions) -> Layout {
        let survey = Survey::new(sample, &options.missing);
        let top = survey.top();
        let is_header = options.header.unwrap_or_else(|| survey.is_header(top));
        let first = if is_header { top } else { survey.first_of_data(top, sample.width) };
        let above = first.checked_sub(1).map(|above| &sample.rows[above]).filter(|_| !sample.rows[first].follows_gap);
        let header = match (is_header, options.header) {
            (true, _) => Some(sample.rows[top].row),
            (false, Some(_)) => None,
            // A header of the wrong width must not pass for a title.
            (false, None) => above
                .filter(|above| above.row.filled > 1)
                .filter(|above| sample.delimiter != Delimiter::SPACES || above.cells.iter().all(|cell| cell.is_quoted))
                .map(|above| above.row)
                .or_else(|| commented_header(text, start, sample.rows[first].row, sample, &options.missing)),
        };
        let mut layout = Layout::new(header, sample.rows[first].row, survey.numeric.first() == Some(&0));
        let index = header.and_then(|header| sample.rows.iter().position(|row| row.row.start == header.start));
        if let Some([header, next]) = index.and_then(|index| sample.rows[index..].first_chunk()) {
            if has_row_names(header, next, sample) {
                (layout.has_row_names, layout.needed, layout.width) = (true, sample.width, sample.width);
            }
            if !survey.numeric.is_empty() && next.row.cells > 1 && next.cells.iter().all(is_unit_or_rule) {
                layout.start = next.row.end;
            }
        }
        layout
    }

    fn new(header: Option<Row>, first: Row, starts_with_numbers: bool) -> Layout {
        // A delimiter at the end of a line adds no cell that other lines must have.
        let (start, needed, width) = match header {
            Some(header) => (header.end, header.used, header.cells),
            None => (first.start, first.used.max(first.cells - 1), first.cells),
        };
        Layout { header, has_row_names: false, start, needed, width, starts_with_numbers }
    }

    pub fn fits(&self, row: &Row) -> bool {
        row.cells >= self.needed && row.used <= self.width
    }

    /// Where the first column is text, a row may well start with `#`.
    pub fn is_comment(&self, text: &str, row: &Row) -> bool {
        hash_mark(&text[row.start..]).is_some_and(|is_spaced| match (is_spaced, self.starts_with_numbers) {
            (true, true) => true,
            (true, false) => !self.fits(row) || row.filled == 1,
            (false, true) => !self.fits(row),
            (false, false) => !self.fits(row) && row.cells == 1,
        })
    }
}

/// R quotes the headings and the row names.
fn has_row_names(header: &SampledRow<'_>, next: &SampledRow<'_>, sample: &Sample<'_>) -> bool {
    header.cells.iter().chain(&next.cells[..1]).all(|cell| cell.is_quoted)
        && header.row.cells + 1 == sample.width
        && sample.fitting().any(|row| row.row.used == sample.width)
}

/// Such as `[cm]`, `(s)`, `-` or `=====`, which under a heading belong to it.
fn is_unit_or_rule(cell: &Cell<'_>) -> bool {
    let cell = cell.trimmed();
    let unit = cell.strip_prefix(['[', '(']).and_then(|rest| rest.strip_suffix([']', ')']));
    unit.map_or(cell.chars().all(|c| matches!(c, '-' | '=')), |unit| !is_number(unit))
}

/// `numpy.savetxt` puts `# ` before its header.
fn commented_header(text: &str, start: usize, first: Row, sample: &Sample<'_>, missing: &Missing) -> Option<Row> {
    let line = text[start..first.start].strip_suffix('\n')?.rsplit('\n').next()?;
    let names = line.strip_prefix('#')?;
    let row = sample.delimiter.rows(text, first.start - 1 - names.len()).next()?;
    let are_names = sample.delimiter.cells(text, row.start).all(|cell| Kind::of(cell.trimmed(), missing) == Kind::Text);
    (row.cells == sample.width && row.end == first.start && are_names).then_some(row)
}

impl<'a> Survey<'a> {
    fn new(sample: &'a Sample<'a>, missing: &Missing) -> Survey<'a> {
        let kinds_of = |row: &SampledRow<'_>| row.cells.iter().map(|cell| Kind::of(cell.trimmed(), missing)).collect();
        let kinds: Vec<Vec<_>> = sample.rows.iter().map(kinds_of).collect();
        let used = sample.fitting().map(|row| row.row.used).max().unwrap_or(1);
        let is_full = |(SampledRow { row, .. }, kinds): (&SampledRow<'_>, &Vec<Kind>)| {
            // pandas gives its index no heading.
            let filled = row.filled + usize::from(kinds[0] == Kind::Empty);
            2 * filled > used && row.used <= sample.width && row.cells >= used
        };
        let first_full = sample.rows.iter().zip(&kinds).position(is_full).unwrap_or(0);
        let below = &kinds[(first_full + 1).min(kinds.len() - 1)..];
        let is_numeric = |&column: &usize| {
            let count = |kind| below.iter().filter(|row| row.get(column) == Some(&kind)).count();
            count(Kind::Number) >= count(Kind::Text).max(1)
        };
        let numeric = (0..kinds.iter().map(Vec::len).max().unwrap_or(0)).filter(is_numeric).collect();
        Survey { rows: &sample.rows, kinds, first_full, numeric }
    }

    /// The cells of a kind that a row has in the numeric columns.
    fn count(&self, row: usize, kind: Kind) -> usize {
        self.numeric.iter().filter(|&&column| self.kinds[row].get(column) == Some(&kind)).count()
    }

    /// The header, or the first row of data. A title can be as wide as the table, but then a row of headings follows
    /// that is fuller, or set apart.
    fn top(&self) -> usize {
        let filled = |row: usize| self.rows[row].row.filled;
        let has_headings = |row: usize| !self.numeric.is_empty() && self.count(row, Kind::Text) == self.numeric.len();
        // A setting such as `Rate,1000` looks like data, so there must be a gap below it and no header above it.
        let is_setting = |row: usize, header: usize| {
            self.kinds[row][0] == Kind::Text
                && (filled(row) < filled(header) || self.numeric[0] == 0)
                && (row < self.first_full || self.rows[header].follows_gap)
                && !(0..row).any(|above| has_headings(above) && filled(above) >= filled(header))
        };
        let is_header = |&row: &usize| {
            let is_fuller = (self.first_full..row).all(|above| filled(above) < filled(row));
            has_headings(row)
                && (is_fuller || self.rows[row].follows_gap)
                && (0..row).all(|above| self.count(above, Kind::Number) == 0 || is_setting(above, row))
        };
        (self.first_full..self.rows.len().min(LONGEST_PREAMBLE)).rfind(is_header).unwrap_or_else(|| {
            // A header with few headings is above the first full row.
            let sparse = (0..self.first_full).rfind(|&row| {
                self.count(row, Kind::Text) > 1 && self.rows[row].row.cells == self.rows[self.first_full].row.cells
            });
            sparse.filter(|_| !self.is_header(self.first_full)).unwrap_or(self.first_full)
        })
    }

    fn is_header(&self, row: usize) -> bool {
        let (headings, numbers) = (self.count(row, Kind::Text), self.count(row, Kind::Number));
        if self.has_numbered_headings(row) {
            return true;
        }
        let is_evident = headings > 1 || numbers > 0;
        let is_like_data = || self.text_recurs(row) || (headings == 0 && self.kinds[row].contains(&Kind::Absent));
        if is_evident { headings > numbers } else { self.kinds[row].contains(&Kind::Text) && !is_like_data() }
    }

    /// Years in a row, or the 0, 1, 2 that pandas writes after its index.
    fn has_numbered_headings(&self, row: usize) -> bool {
        const YEARS: std::ops::Range<i64> = 1800..2200;
        let cells = self.rows[row].cells.iter().zip(&self.kinds[row]).filter(|(_, kind)| **kind == Kind::Number);
        let numbers: Option<Vec<i64>> = cells.map(|(cell, _)| cell.trimmed().parse().ok()).collect();
        let Some(numbers @ [first, ..]) = numbers.as_deref() else { return false };
        let is_sequence = numbers.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]));
        let is_indexed = self.kinds[row][0] == Kind::Empty
            && *first == 0
            && self.rows.get(row + 1).is_some_and(|next| next.cells[0].raw == "0");
        let is_labelled =
            self.count(row, Kind::Text) > 0 || (YEARS.contains(first) && self.kinds[row][0] != Kind::Number);
        is_sequence && (is_indexed || (numbers.len() > 1 && is_labelled))
    }

    /// Whether the row has text in the other columns, and all of that comes again below, as classes do.
    fn text_recurs(&self, row: usize) -> bool {
        let cells = &self.rows[row].cells;
        let differs = |other: &&SampledRow<'_>| other.cells.iter().zip(cells).any(|(a, b)| a.trimmed() != b.trimmed());
        let recurs = |column: usize| {
            let mut below = self.rows[row + 1..].iter().filter(differs).filter_map(|other| other.cells.get(column));
            below.any(|cell| cell.trimmed() == cells[column].trimmed())
        };
        let is_text = |&column: &usize| self.kinds[row][column] == Kind::Text && !self.numeric.contains(&column);
        let mut columns = (0..cells.len()).filter(is_text).peekable();
        columns.peek().is_some() && columns.all(recurs)
    }

    /// Without a header, a row above `top` is data unless it is plainly a title.
    fn first_of_data(&self, top: usize, width: usize) -> usize {
        let is_data = |&row: &usize| {
            let has_no_heading = self.count(row, Kind::Text) == 0;
            let is_wide = self.rows[row].row.cells == width;
            has_no_heading && (is_wide || self.count(row, Kind::Number) > 0)
        };
        (0..top).find(is_data).unwrap_or(top)
    }
}
