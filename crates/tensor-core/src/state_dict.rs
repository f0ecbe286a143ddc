//! Named tensors with metadata: what everything saves to and loads from.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Index;
use std::str::FromStr;

use crate::Tensor;
use crate::error::{Result, bail};
use crate::ordered_map::{OrderedMap, under};

/// Named tensors in the order of insertion, and string metadata sorted by key, which holds scalar state.
///
/// One nests in another under a prefix, so that a checkpoint is one dict. Indexing with `[]` panics where
/// [`get`](StateDict::get) gives `None`.
#[doc = example!(
    "let mut model = StateDict::new();",
    "model.insert(\"weight\", Tensor::ones([2], DType::F32, &cpu)?);",
    "let mut checkpoint = StateDict::new();",
    "checkpoint.insert_nested(\"model\", model);",
    "checkpoint.set_metadata(\"epoch\", 3);",
    "",
    "assert_eq!(checkpoint.names().collect::<Vec<_>>(), [\"model.weight\"]);",
    "assert_eq!(checkpoint.nested(\"model\").require(\"weight\")?.dims(), [2]);",
    "assert_eq!(checkpoint.parse_metadata::<u32>(\"epoch\")?, 3);",
)]
#[derive(Clone, Default)]
pub struct StateDict {
    tensors: OrderedMap<String, Tensor>,
    metadata: BTreeMap<String, String>,
    /// Names whose tensor the dict's maker could not supply, and why.
    gaps: BTreeMap<String, &'static str>,
}

impl StateDict {
    /// An empty dict.
    pub fn new() -> StateDict {
        StateDict::default()
    }

    /// The number of tensors.
    pub fn len(&self) -> usize {
        self.tensors.len()
    }

    /// Whether there is no tensor. There may still be metadata.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a tensor at the end, or replaces the one of that name in its place and returns it.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) -> Option<Tensor> {
        self.insert_owned(name.into(), tensor)
    }

    fn insert_owned(&mut self, name: String, tensor: Tensor) -> Option<Tensor> {
        self.gaps.remove(&name);
        self.tensors.insert(name, tensor)
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// The tensor of this name, for writing.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Tensor> {
        self.tensors.get_mut(name)
    }

    /// The tensor of this name, or an error that names it.
    pub fn require(&self, name: &str) -> Result<&Tensor> {
        if let Some(reason) = self.gaps.get(name) {
            bail!(Format, "the state dict lacks {name:?}: {reason}");
        }
        let Some(tensor) = self.get(name) else { bail!(Format, "the state dict has no tensor {name:?}") };
        Ok(tensor)
    }

    /// Takes a tensor out. The others keep their order.
    pub fn remove(&mut self, name: &str) -> Option<Tensor> {
        self.gaps.remove(name);
        self.tensors.remove(name)
    }

    /// The names, in order.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        self.iter().map(|(name, _)| name)
    }

    /// The names and tensors, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &Tensor)> + ExactSizeIterator {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The names and tensors, in order, for writing.
    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = (&str, &mut Tensor)> + ExactSizeIterator {
        self.tensors.iter_mut().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// All metadata.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// All metadata, for writing.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.metadata
    }

    /// Stores a value as its text. Numbers come back exactly.
    pub fn set_metadata(&mut self, key: impl Into<String>, value: impl Display) {
        self.metadata.insert(key.into(), value.to_string());
    }

    /// A stored value, or an error that names the key.
    pub fn parse_metadata<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T> {
        let Some(text) = self.metadata.get(key) else { bail!(Format, "the state dict has no metadata {key:?}") };
        text.parse().or_else(|error| bail!(Format, "the metadata {key:?} is {text:?}: {error}"))
    }

    /// Adds the tensors and metadata of `inner`, with `prefix` and a dot before each name. An empty prefix merges.
    pub fn insert_nested(&mut self, prefix: &str, inner: StateDict) {
        let prefix = dotted(prefix);
        self.extend(inner.tensors.into_entries().map(|(name, tensor)| (format!("{prefix}{name}"), tensor)));
        self.metadata.extend(inner.metadata.into_iter().map(|(key, value)| (format!("{prefix}{key}"), value)));
        for (name, reason) in inner.gaps {
            mark_gap(self, &format!("{prefix}{name}"), reason);
        }
    }

    /// What lies under `prefix`, without the prefix: the reverse of [`insert_nested`](StateDict::insert_nested).
    #[must_use]
    pub fn nested(&self, prefix: &str) -> StateDict {
        let prefix = dotted(prefix);
        let mut inner = StateDict::from_iter(self.tensors.under(&prefix).map(|(name, tensor)| (name, tensor.clone())));
        inner.metadata.extend(under(&self.metadata, &prefix).map(|(key, value)| (key.to_owned(), value.clone())));
        inner.gaps.extend(under(&self.gaps, &prefix).map(|(name, &reason)| (name.to_owned(), reason)));
        inner
    }
}

/// Records that `dict` should hold `name` and cannot. Inserting or removing that name settles it.
pub fn mark_gap(dict: &mut StateDict, name: &str, reason: &'static str) {
    dict.tensors.remove(name);
    dict.gaps.insert(name.to_owned(), reason);
}

/// Refuses a dict with a gap, which as a file would pass for complete.
pub fn check_no_gaps(dict: &StateDict) -> Result<()> {
    dict.gaps.keys().try_for_each(|name| dict.require(name).map(drop))
}

fn dotted(prefix: &str) -> String {
    if prefix.is_empty() { String::new() } else { format!("{prefix}.") }
}

impl Index<&str> for StateDict {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, name: &str) -> &Tensor {
        match self.require(name) {
            Ok(tensor) => tensor,
            Err(error) => panic!("{error}"),
        }
    }
}

impl<N: Into<String>> Extend<(N, Tensor)> for StateDict {
    fn extend<I: IntoIterator<Item = (N, Tensor)>>(&mut self, tensors: I) {
        for (name, tensor) in tensors {
            self.insert(name, tensor);
        }
    }
}

impl<N: Into<String>> FromIterator<(N, Tensor)> for StateDict {
    fn from_iter<I: IntoIterator<Item = (N, Tensor)>>(tensors: I) -> StateDict {
        let mut dict = StateDict::new();
        dict.extend(tensors);
        dict
    }
}

impl IntoIterator for StateDict {
    type Item = (String, Tensor);
    type IntoIter = std::vec::IntoIter<(String, Tensor)>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(self.tensors.into_entries()).into_iter()
    }
}

impl fmt::Debug for StateDict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for (name, tensor) in self.iter() {
            map.entry(&name, &format_args!("{}{}", tensor.dtype(), tensor.shape()));
        }
        map.entries(&self.gaps).entries(&self.metadata).finish()
    }
}
