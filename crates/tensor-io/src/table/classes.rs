//! A table's columns as text, and as indices of classes.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use tensor_core::internal::ensure;
use tensor_core::{Device, Result, Tensor};

use super::{Column, Table};
use crate::host;

/// The index of a missing class, as in pandas.
const MISSING: i64 = -1;

impl Table {
    /// A column as `i64` indices of shape `[rows]`, and the name of each class. A missing value is -1.
    ///
    /// The names are sorted, by value if all are numbers, so the order of the rows does not change an index.
    pub fn classes(&self, column: impl Column, device: &Device) -> Result<(Tensor, Vec<String>)> {
        let names = self.in_file(|| {
            let (column, mut distinct) = (self.position(&column)?, HashSet::new());
            for row in 0..self.row_count() {
                let text = self.text_at(row, column)?;
                if !self.missing.as_class(text.trim()) && !distinct.contains(text.trim()) {
                    distinct.try_reserve(1).map_err(host::out_of_memory)?;
                    distinct.insert(host::string(text.trim())?);
                }
            }
            let mut names = host::with_capacity(distinct.len())?;
            names.extend(distinct);
            let are_numbers = names.iter().all(|name| name.parse::<f64>().is_ok());
            let value = |name: &str| if are_numbers { name.parse().unwrap_or_default() } else { 0f64 };
            names.sort_unstable_by(|a, b| value(a).total_cmp(&value(b)).then(a.cmp(b)));
            Ok(names)
        })?;
        Ok((self.classes_among(column, &names, device)?, names))
    }

    /// As [`classes`](Table::classes), with given names, such as those of the training set. Any other is an error.
    pub fn classes_among(&self, column: impl Column, names: &[impl AsRef<str>], device: &Device) -> Result<Tensor> {
        self.in_file(|| {
            let (column, mut known) = (self.position(&column)?, HashMap::new());
            known.try_reserve(names.len()).map_err(host::out_of_memory)?;
            for (name, index) in names.iter().map(AsRef::as_ref).zip(0..) {
                ensure!(known.insert(name, index).is_none(), InvalidArgument, "the class {name:?} is given twice");
            }
            let mut indices = host::with_capacity(self.row_count())?;
            for row in 0..self.row_count() {
                let text = self.text_at(row, column)?;
                let index = known.get(text.trim()).copied().or(self.missing.as_class(text.trim()).then_some(MISSING));
                indices.push(index.ok_or_else(|| self.bad_cell(row, column, "is not among the given classes"))?);
            }
            Tensor::from_vec(indices, [self.row_count()], device)
        })
    }

    /// A column's cells as they are, for sentences or the paths of images.
    pub fn texts(&self, column: impl Column) -> Result<Vec<String>> {
        self.in_file(|| {
            let (column, mut texts) = (self.position(&column)?, host::with_capacity(self.row_count())?);
            for row in 0..self.row_count() {
                texts.push(host::string(&self.text_at(row, column)?)?);
            }
            Ok(texts)
        })
    }

    /// Refuses what was not UTF-8, which could make one class of two.
    fn text_at(&self, row: usize, column: usize) -> Result<Cow<'_, str>> {
        let cell = self.cell(row, column);
        if !self.was_utf8 && cell.raw.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.bad_cell(row, column, "is not valid UTF-8: save the file as UTF-8"));
        }
        cell.text()
    }
}
