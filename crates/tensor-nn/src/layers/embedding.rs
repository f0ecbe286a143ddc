//! The lookup table.

use tensor_core::internal::{ensure, op};
use tensor_core::{Result, Tensor, s};

use crate::{Fill, Init, Layer, Module, Param};

/// Replaces each integer with its row of a table: `[..]` becomes `[.., width]`.
#[derive(Debug, Module)]
pub struct Embedding {
    weight: Param,
    #[module(skip)]
    padding: Option<usize>,
}

impl Embedding {
    /// A table of `count` rows, drawn from the standard normal.
    #[track_caller]
    pub fn new(count: usize, width: usize, init: &mut Init) -> Result<Embedding> {
        Ok(Embedding { weight: init.param([count, width], Fill::Normal(1.0))?, padding: None })
    }

    /// A layer on an existing table.
    #[track_caller]
    pub fn from_param(weight: Param) -> Result<Embedding> {
        op("Embedding::from_param", (), || {
            ensure!(weight.shape().len() == 2, Shape, "the table must be [count, width], not {}", weight.shape());
            Ok(Embedding { weight, padding: None })
        })
    }

    /// Sets this row to zeros, and keeps its gradient at zero.
    #[track_caller]
    pub fn with_padding_index(self, index: usize) -> Result<Embedding> {
        op("with_padding_index", (), || {
            let count = self.weight.shape()[0];
            ensure!(index < count, Index, "a table of {count} rows has no row {index}");
            if self.weight.0.value().is_some() {
                self.weight.update(|table| table.slice_assign(s![index], 0.0))?;
            }
            Ok(Embedding { padding: Some(index), ..self })
        })
    }

    /// `[count, width]`.
    pub fn weight(&self) -> &Param {
        &self.weight
    }
}

impl Layer for Embedding {
    #[track_caller]
    fn forward(&self, indices: &Tensor) -> Result<Tensor> {
        match self.padding {
            Some(padding) => self.weight.tensor()?.embedding_with_padding(indices, padding),
            None => self.weight.tensor()?.embedding(indices),
        }
    }
}
