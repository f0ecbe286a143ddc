//! Opens the shards that an index names, as one catalog.

use std::collections::HashSet;
use std::path::{Component, Path};

use tensor_core::internal::bail;
use tensor_core::{Error, ErrorKind, Result};

use super::Index;
use crate::catalog::{Entries, Opened};
use crate::detect::{self, Content};
use crate::disk::follow_links;
use crate::reader::Opener;

/// The set, and whether some shards are opened anew for each read, so that a save would take them away.
pub fn open(index: &Index, path: &Path, opener: Opener<'_>) -> Result<(Opened<'static>, bool)> {
    let files = index.files();
    if let Some(file) = files.iter().find(|file| !stays_in_folder(file)) {
        bail!(Format, "shard {file}: it lies outside the index's folder");
    }
    // In Hugging Face's cache the shards are beside the link to the index. Elsewhere they are beside the index itself.
    let count_beside = |index: &Path| files.iter().filter(|file| index.with_file_name(file).exists()).count();
    let target = follow_links(path)?;
    let home = if count_beside(&target) > count_beside(path) { &target } else { path };

    let (mut shards, mut some_are_closed) = (Vec::new(), false);
    for file in files {
        let path = home.with_file_name(file);
        let shard = opener(&path).and_then(|input| {
            let (input, is_closed) = input.within_budget(&path)?;
            some_are_closed |= is_closed;
            let Content::Tensors(shard) = detect::open_named(input, &path)? else {
                bail!(Format, "it is another index, or a part of a split file")
            };
            Ok(shard)
        });
        shards.push((file, shard.map_err(|error| error.context(format_args!("shard {file}")))?));
    }
    Ok((merge(index, shards)?, some_are_closed))
}

/// Where a name is in several shards, the index decides.
fn merge(index: &Index, shards: Vec<(&str, Opened<'static>)>) -> Result<Opened<'static>> {
    let mut placed = HashSet::new();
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

fn stays_in_folder(file: &str) -> bool {
    Path::new(file).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
