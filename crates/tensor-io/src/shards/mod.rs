//! Sets of files with a JSON index, as Hugging Face stores large models.

mod folder;
pub mod read;
pub mod write;

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tensor_core::Result;

use crate::json;

#[derive(Default, Deserialize)]
pub struct Index {
    /// The file that holds each tensor.
    weight_map: BTreeMap<String, String>,
}

impl Index {
    pub fn parse(text: &str) -> Result<Index> {
        json::parse(text.as_bytes()).map_err(|error| error.context("this JSON is not an index of shards"))
    }

    fn files(&self) -> BTreeSet<&str> {
        self.weight_map.values().map(String::as_str).collect()
    }
}
