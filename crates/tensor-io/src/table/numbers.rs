//! A table's columns as numbers.

use std::cell::OnceCell;

use tensor_core::{DType, Device, Result, Tensor};

use super::spelling::{DecimalMark, Evidence, evidence};
use super::{Column, Table};
use crate::host;
use crate::text::number::parse_into;

impl Table {
    /// The chosen columns in the given order, as a `[rows, columns]` tensor. True is 1, and false is 0.
    ///
    /// A missing value is NaN, and an error in a dtype that has none. So is a value that the dtype cannot hold. Integers
    /// are exact in all 64 bits.
    pub fn numbers(&self, columns: impl IntoIterator<Item: Column>, dtype: DType, device: &Device) -> Result<Tensor> {
        self.in_file(|| {
            let (mut chosen, proven) = (Vec::new(), OnceCell::new());
            for column in columns {
                let column = self.position(&column)?;
                host::push(&mut chosen, (column, self.decimal_mark_of(column, &proven)?))?;
            }
            let mut bytes = host::with_capacity(self.row_count().saturating_mul(chosen.len() * dtype.size()))?;
            for row in 0..self.row_count() {
                chosen.iter().try_for_each(|&(column, mark)| self.push_number(&mut bytes, row, column, mark, dtype))?;
            }
            Tensor::from_bytes(&bytes, [self.row_count(), chosen.len()], dtype, device)
        })
    }

    fn push_number(
        &self,
        bytes: &mut Vec<u8>,
        row: usize,
        column: usize,
        mark: DecimalMark,
        dtype: DType,
    ) -> Result<()> {
        let cell = self.cell(row, column).trimmed();
        if self.missing.as_number(cell) {
            let fault = || self.bad_cell(row, column, format_args!("is missing, and {dtype} has no NaN"));
            return parse_into(bytes, "NaN", dtype).ok_or_else(fault);
        }
        let Some(digits) = mark.digits(cell) else {
            let advice = "Read text with `classes`, or name a missing value with `with_missing`";
            return Err(self.bad_cell(row, column, format_args!("is not a number. {advice}")));
        };
        // pandas writes the integers of a column that once had a gap as `3.0`.
        let whole = digits.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
        let digits = whole.filter(|_| !dtype.is_float()).map_or(&*digits, |(whole, _)| whole);
        let fault = || self.bad_cell(row, column, format_args!("is not a value that {dtype} can hold"));
        parse_into(bytes, digits, dtype).ok_or_else(fault)
    }

    /// `proven` keeps whether any cell of the table has a decimal point, and whether any has a decimal comma.
    fn decimal_mark_of(&self, column: usize, proven: &OnceCell<[bool; 2]>) -> Result<DecimalMark> {
        if let Some(mark) = self.decimal_mark {
            return Ok(mark);
        }
        let cells = |column| (0..self.row_count()).map(move |row| self.cell(row, column).trimmed());
        let is_between_commas = self.delimiter.0 == b',';
        if is_between_commas && !cells(column).any(|cell| cell.contains(',')) {
            return Ok(DecimalMark::Point);
        }
        let unclear = |row| self.bad_cell(row, column, "has an ambiguous '.' or ',': use `with_decimal_mark`");
        let (mut decided, mut has_groups, mut ambiguous) = (None, false, [None; 2]);
        for (row, cell) in cells(column).enumerate() {
            match evidence(cell) {
                Some(Evidence::Proves { mark, .. }) if *decided.get_or_insert(mark) != mark => {
                    return Err(unclear(row));
                }
                Some(Evidence::Proves { grouped, .. }) => has_groups |= grouped,
                Some(Evidence::Ambiguous(mark)) => _ = ambiguous[mark as usize].get_or_insert(row),
                None => {}
            }
        }
        let (mark, row) = match (decided, ambiguous) {
            // Beside `1,5`, the cell `1.234` may be a thousand or a slip.
            (Some(mark), _) => {
                return ambiguous[mark.other() as usize]
                    .filter(|_| !has_groups)
                    .map_or(Ok(mark), |row| Err(unclear(row)));
            }
            (None, [None, None]) => return Ok(DecimalMark::Point),
            (None, [Some(point), Some(comma)]) => return Err(unclear(point.max(comma))),
            (None, [Some(row), None]) => (DecimalMark::Point, row),
            (None, [None, Some(row)]) => (DecimalMark::Comma, row),
        };
        // Every mark in the column has three digits after it, so the other columns must tell.
        let proven = proven.get_or_init(|| {
            let mut proven = [false; 2];
            for start in &self.cells {
                if let Some(Evidence::Proves { mark, .. }) =
                    evidence(self.delimiter.cell_at(&self.text, *start).trimmed())
                {
                    proven[mark as usize] = true;
                }
            }
            proven
        });
        // A spreadsheet that has decimal points quotes its thousands, as in `"1,200"`.
        if is_between_commas && *proven == [true, false] {
            return Ok(DecimalMark::Point);
        }
        let is_usual = mark == DecimalMark::Point || self.delimiter.0 == b';';
        if (is_usual || proven[mark as usize]) && !proven[mark.other() as usize] { Ok(mark) } else { Err(unclear(row)) }
    }
}
