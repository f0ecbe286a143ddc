//! Sets of files with a JSON index, as Hugging Face stores large models.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::{Component, Path};

use serde::Deserialize;
use tensor_core::internal::{bail, ensure};
use tensor_core::{Error, ErrorKind, Result, StateDict};

use crate::catalog::{Entries, Opened};
use crate::detect::{self, Content};
use crate::reader::Opener;
use crate::replace::replace;
use crate::{Format, TensorInfo, json, save_as};

const SUFFIX: &str = ".safetensors.index.json";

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

pub fn open(index: &Index, path: &Path, opener: Opener<'_>) -> Result<Opened<'static>> {
    let mut shards = Vec::new();
    for file in index.files() {
        shards
            .push((file, open_shard(path, file, opener).map_err(|error| error.context(format_args!("shard {file}")))?));
    }
    merge(index, shards)
}

/// Where a name is in several shards, the index decides.
fn merge(index: &Index, shards: Vec<(&str, Opened<'static>)>) -> Result<Opened<'static>> {
    let mut placed = BTreeSet::new();
    for (file, Opened { catalog, .. }) in &shards {
        let names = catalog.tensors.keys().chain(catalog.unreadable.keys());
        placed.extend(
            names
                .filter_map(|name| index.weight_map.get_key_value(name))
                .filter(|entry| entry.1 == file)
                .map(|entry| entry.0),
        );
    }
    let (mut entries, mut fetchers) = (Entries::default(), Vec::new());
    for (shard, (file, Opened { catalog, fetch })) in shards.into_iter().enumerate() {
        let readable =
            catalog.tensors.into_iter().enumerate().map(|(at, (name, info))| (name, Ok((info, (shard, at)))));
        for (name, entry) in readable.chain(catalog.unreadable.into_iter().map(|(name, reason)| (name, Err(reason)))) {
            if !placed.contains(&name) || index.weight_map[&name] == file {
                entries.add(name, entry)?;
            }
        }
        entries.metadata.extend(catalog.metadata);
        fetchers.push((file.to_owned(), fetch));
    }
    for (name, file) in &index.weight_map {
        if !entries.contains(name) {
            entries
                .add(name.clone(), Err(Error::new(ErrorKind::Format, format!("it is missing from shard {file}"))))?;
        }
    }
    entries.open(move |&(shard, at), request| {
        let (file, fetch) = &fetchers[shard];
        fetch(at, request).map_err(|error| error.context(format_args!("shard {file}")))
    })
}

fn open_shard(index_path: &Path, file: &str, opener: Opener<'_>) -> Result<Opened<'static>> {
    ensure!(stays_in_folder(file), Format, "it lies outside the index's folder");
    let path = index_path.with_file_name(file);
    match detect::open_named(opener(&path)?, &path)? {
        Content::Tensors(opened) => Ok(opened),
        Content::Index(_) => bail!(Format, "it is another index"),
    }
}

fn stays_in_folder(file: &str) -> bool {
    Path::new(file).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Saves safetensors files of at most `shard_bytes` of data each, beside an index named like
/// `model.safetensors.index.json`. A larger tensor gets a file of its own.
///
/// An old set stays whole until the new index replaces its index, and its shards are deleted after that. So that both
/// fit side by side, the new shards' names may have an extra number.
pub fn save_sharded(index_path: impl AsRef<Path>, dict: &StateDict, shard_bytes: usize) -> Result<()> {
    let path = index_path.as_ref();
    let Some(stem) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(SUFFIX)) else {
        bail!(InvalidArgument, "{}: the name of an index must end in {SUFFIX}", path.display())
    };
    ensure!(!dict.is_empty(), InvalidArgument, "{}: there is no tensor to make a shard of", path.display());
    let (shards, total_size) = split(dict, shard_bytes)?;
    let old = fs::read_to_string(path).ok().and_then(|text| Index::parse(&text).ok()).unwrap_or_default();
    let old = old.files();
    let files = unused_names(stem, shards.len(), &old);

    let remove = |file: &str| _ = fs::remove_file(path.with_file_name(file));
    let weight_map: BTreeMap<_, _> =
        shards.iter().zip(&files).flat_map(|(shard, file)| shard.names().map(move |name| (name, file))).collect();
    let index = serde_json::json!({ "metadata": { "total_size": total_size }, "weight_map": weight_map });
    let mut saved = 0;
    let outcome = (shards.iter().zip(&files))
        .try_for_each(|(shard, file)| {
            save_as(path.with_file_name(file), shard, Format::Safetensors).map(|()| saved += 1)
        })
        .and_then(|()| replace(path, |mut file| Ok(file.write_all(&json::encode(&index)?)?)));
    match outcome {
        // An index from elsewhere may name files that are not its own. A shard that stays behind only costs space.
        Ok(()) => old.into_iter().filter(|file| is_shard_of(stem, file)).for_each(remove),
        Err(_) => files[..saved].iter().for_each(|file| remove(file)),
    }
    outcome
}

fn is_shard_of(stem: &str, file: &str) -> bool {
    let numbers = file.strip_prefix(stem).and_then(|rest| rest.strip_prefix('-')?.strip_suffix(".safetensors"));
    let is_number = |text: &str| text.chars().all(|c| c.is_ascii_digit() || c == '.');
    numbers.and_then(|numbers| numbers.split_once("-of-")).is_some_and(|(a, b)| is_number(a) && is_number(b))
}

/// The shards, each with all the metadata, and the bytes in them.
fn split(dict: &StateDict, shard_bytes: usize) -> Result<(Vec<StateDict>, usize)> {
    tensor_core::internal::check_no_gaps(dict)?;
    let mut empty = StateDict::new();
    empty.metadata_mut().clone_from(dict.metadata());
    let (mut shards, mut filled, mut total) = (Vec::new(), 0usize, 0usize);
    for (name, tensor) in dict.iter() {
        let bytes = TensorInfo::new(tensor.dtype(), tensor.dims())?.byte_len();
        (filled, total) = (filled.saturating_add(bytes), total.saturating_add(bytes));
        if shards.is_empty() || filled > shard_bytes {
            shards.push(empty.clone());
            filled = bytes;
        }
        shards.last_mut().expect("one was pushed").insert(name, tensor.clone());
    }
    Ok((shards, total))
}

fn unused_names(stem: &str, count: usize, used: &BTreeSet<&str>) -> Vec<String> {
    let names = |generation: usize| -> Vec<String> {
        let extra = if generation == 0 { String::new() } else { format!(".{generation}") };
        (1..=count).map(|shard| format!("{stem}-{shard:05}-of-{count:05}{extra}.safetensors")).collect()
    };
    (0..).map(names).find(|names| names.iter().all(|name| !used.contains(name.as_str()))).expect("few names are used")
}
