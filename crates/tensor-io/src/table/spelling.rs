//! How a cell spells a number or a missing value.

use std::borrow::Cow;

use crate::text::matrix::LONGEST_NUMBER;

/// What R, pandas, spreadsheets, databases and the UCI data sets write for a missing value.
const MISSING: [&str; 14] =
    ["NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "Null", "\\N", "?"];
/// These could also name a class, so they count only among numbers.
const MISSING_NUMBER: [&str; 15] = [
    "None", "none", "NONE", "na", "N/a", "n.a.", "N.A.", "nil", "missing", ".", "..", "-", "--", "\u{2013}", "\u{2014}",
];
/// Between groups of three digits, besides the mark that is not the decimal one.
const SEPARATORS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];

/// The user's spellings of a missing value, or the usual ones.
#[derive(Clone, Debug, Default)]
pub struct Missing(pub Option<Vec<String>>);

impl Missing {
    pub fn as_class(&self, cell: &str) -> bool {
        cell.is_empty() || self.0.as_ref().map_or(MISSING.contains(&cell), |own| own.iter().any(|word| word == cell))
    }

    pub fn as_number(&self, cell: &str) -> bool {
        self.as_class(cell) || (self.0.is_none() && MISSING_NUMBER.contains(&cell))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    pub fn character(self) -> char {
        if self == DecimalMark::Point { '.' } else { ',' }
    }

    pub fn other(self) -> DecimalMark {
        if self == DecimalMark::Point { DecimalMark::Comma } else { DecimalMark::Point }
    }

    /// The cell as Rust spells a float, if it is a number with this mark. True is 1, and false is 0.
    pub fn digits(self, cell: &str) -> Option<Cow<'_, str>> {
        if cell.parse::<f64>().is_ok() && (self == DecimalMark::Point || !cell.contains('.')) {
            return Some(cell.into());
        }
        if let Some(bit) = ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)) {
            return Some(bit.to_string().into());
        }
        let cell = cell.split(" #").next().filter(|cell| cell.len() <= LONGEST_NUMBER)?.trim_end();
        let (sign, unsigned) = match cell.strip_prefix(['-', '\u{2212}']) {
            Some(unsigned) => ("-", unsigned),
            None => ("", cell.strip_prefix('+').unwrap_or(cell)),
        };
        let (whole, fraction) = unsigned.split_once(self.character()).map_or((unsigned, None), |(a, b)| (a, Some(b)));
        let groups: Vec<_> = whole.split(|c| c == self.other().character() || SEPARATORS.contains(&c)).collect();
        if let [first, _, ..] = groups[..] {
            let are_digits = groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
            let are_thousands = (1..=3).contains(&first.len()) && groups[1..].iter().all(|group| group.len() == 3);
            if !are_digits || !are_thousands || first.starts_with('0') {
                return None;
            }
        }
        let fraction = fraction.map(|digits| format!(".{digits}")).unwrap_or_default();
        let digits = format!("{sign}{}{fraction}", groups.concat());
        digits.parse::<f64>().is_ok().then_some(digits.into())
    }
}

pub fn is_number(cell: &str) -> bool {
    [DecimalMark::Point, DecimalMark::Comma].iter().any(|mark| mark.digits(cell).is_some())
}

/// What a cell says about the decimal mark.
pub enum Evidence {
    /// Such as `1.5`. With `grouped`, such as `1,234.5`, it also shows that the other mark separates thousands.
    Proves { mark: DecimalMark, grouped: bool },
    /// Such as `1.234`: this mark is the decimal one, or separates thousands.
    Ambiguous(DecimalMark),
}

pub fn evidence(cell: &str) -> Option<Evidence> {
    let shown =
        if cell.chars().find(|c| matches!(c, '.' | ','))? == '.' { DecimalMark::Point } else { DecimalMark::Comma };
    let mark = match (shown.digits(cell).is_some(), shown.other().digits(cell).is_some()) {
        (true, true) => return Some(Evidence::Ambiguous(shown)),
        (true, false) => shown,
        (false, true) => shown.other(),
        (false, false) => return None,
    };
    Some(Evidence::Proves { mark, grouped: mark != shown })
}
