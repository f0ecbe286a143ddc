//! The first rows of a table, and the delimiter that they show.

use std::collections::BTreeMap;

use tensor_core::Result;
use tensor_core::internal::ensure;

use super::spelling::{DecimalMark, is_number};
use super::split::{Cell, Delimiter, Row, line_at};
use crate::text::excerpt;
use crate::text::matrix::SPREADSHEET_ERRORS;

/// Far more than any title has, and few enough to split once for each delimiter.
const ROWS: usize = 200;
const COLUMNS: usize = 256;

pub struct Sample<'a> {
    pub delimiter: Delimiter,
    /// Without empty rows and comments.
    pub rows: Vec<SampledRow<'a>>,
    /// The most common number of cells.
    pub width: usize,
}

pub struct SampledRow<'a> {
    pub row: Row,
    /// The first few hundred.
    pub cells: Vec<Cell<'a>>,
    /// An empty row is above it.
    pub follows_gap: bool,
}

/// Whether a line starts with `#`, and if so, whether as a comment does rather than as `#1` or `#ff0000`.
pub fn hash_mark(line: &str) -> Option<bool> {
    let line = line.trim_start_matches(' ');
    let rest = line.strip_prefix('#').filter(|_| !SPREADSHEET_ERRORS.iter().any(|error| line.starts_with(error)))?;
    Some(rest.is_empty() || rest.starts_with([' ', '\n']) || (rest.starts_with('#') && !rest.starts_with("###")))
}

impl<'a> Sample<'a> {
    pub fn new(text: &'a str, start: usize, delimiter: Delimiter) -> Sample<'a> {
        let (mut rows, mut follows_gap) = (Vec::new(), false);
        for row in delimiter.rows(text, start).filter(|row| hash_mark(&text[row.start..]) != Some(true)) {
            if row.filled > 0 {
                rows.push(SampledRow {
                    row,
                    cells: delimiter.cells(text, row.start).take(COLUMNS).collect(),
                    follows_gap,
                });
            }
            follows_gap = row.filled == 0;
            if rows.len() == ROWS {
                break;
            }
        }
        let mut counts = BTreeMap::new();
        rows.iter().filter(|row| row.row.cells > 1).for_each(|row| *counts.entry(row.row.cells).or_insert(0) += 1);
        let width = counts.into_iter().max_by_key(|&(_, count)| count).map_or(1, |(width, _)| width);
        rows.retain(|row| row.row.cells == width || hash_mark(&text[row.row.start..]).is_none());
        Sample { delimiter, rows, width }
    }

    /// With the delimiter that gives the most rows one width.
    pub fn detect(text: &'a str, start: usize, decimal_mark: Option<DecimalMark>) -> Result<Sample<'a>> {
        // Of equals the last wins: a comma may be a decimal mark, and a tab is never text.
        let candidates = b",|;\t".map(|delimiter| Sample::new(text, start, Delimiter(delimiter)));
        let best = candidates.into_iter().filter(Sample::is_plausible).max_by_key(Sample::score);
        match best {
            Some(best) if best.may_split_decimals() && decimal_mark == Some(DecimalMark::Comma) => {}
            Some(best) => {
                if let ([heading, first, ..], None) = (&best.rows[..], decimal_mark) {
                    ensure!(
                        heading.row.cells > 1
                            || first.follows_gap
                            || first.row.cells == 1
                            || !best.may_split_decimals(),
                        Format,
                        "line {}: {} under one heading is ambiguous: use `with_decimal_mark` or `with_delimiter`",
                        line_at(text, first.row.start),
                        excerpt(text[first.row.start..first.row.end].trim())
                    );
                }
                return Ok(best);
            }
            None => {}
        }
        let spaced = Sample::new(text, start, Delimiter::SPACES);
        let with_number = spaced.fitting().filter(|row| row.cells.iter().any(|cell| is_number(cell.trimmed()))).count();
        let is_spaced = spaced.is_plausible() && 2 * with_number >= spaced.fitting().count();
        Ok(if is_spaced { spaced } else { Sample::new(text, start, Delimiter::NONE) })
    }

    pub fn fitting(&self) -> impl Iterator<Item = &SampledRow<'a>> {
        self.rows.iter().filter(|row| row.row.cells == self.width)
    }

    /// Most rows below the title are split, and not merely by the tabs that pad another delimiter.
    fn is_plausible(&self) -> bool {
        let below_title = || self.rows.iter().skip_while(|row| row.row.cells == 1);
        let split = below_title().filter(|row| row.row.cells > 1).count();
        let is_padding = self.delimiter.0 == b'\t'
            && self.fitting().all(|row| row.cells[0].raw.is_empty() || row.cells[0].raw.ends_with([',', ';']))
            && self.fitting().any(|row| !row.cells[0].raw.is_empty());
        (split > 1 || (split == 1 && self.rows.len() <= 2)) && 2 * split >= below_title().count() && !is_padding
    }

    /// A wrong delimiter cuts quoted cells in two.
    fn score(&self) -> (usize, usize) {
        let is_clean = |row: &&SampledRow<'_>| row.cells.iter().all(|cell| cell.is_quoted || !cell.raw.contains('"'));
        (self.fitting().count(), self.fitting().filter(is_clean).count())
    }

    /// Two columns of integers are also one column with decimal commas.
    fn may_split_decimals(&self) -> bool {
        let is_decimal = |row: &SampledRow<'_>| {
            let [whole, fraction] = [row.cells[0], row.cells[1]];
            !whole.is_quoted
                && !fraction.is_quoted
                && DecimalMark::Comma.digits(&format!("{:.40},{:.40}", whole.raw, fraction.raw)).is_some()
        };
        self.delimiter.0 == b',' && self.width == 2 && self.fitting().all(is_decimal)
    }
}
