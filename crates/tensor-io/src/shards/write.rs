//! Saves a set of shards as one whole. Replacing the index is the only step that readers can see.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::Write;
use std::path::{Path, PathBuf};

use tensor_core::internal::ensure;
use tensor_core::{Result, StateDict};

use super::Index;
use super::folder::{INDEX_SUFFIX, ShardFolder, read_index, shard_names, stem};
use crate::disk::claim::Claim;
use crate::disk::replace::{replace, replaceable};
use crate::disk::{companion, durable, folder_of, follow_links};
use crate::{Format, TensorInfo, json};

/// Saves safetensors files of at most `shard_bytes` of data each, beside an index named like
/// `model.safetensors.index.json`. A larger tensor gets a file of its own.
///
/// An old set stays whole until the new index replaces its index, and its shards are deleted after that. So that both
/// fit side by side, the new shards' names may have an extra number. Threads and processes that save to one path take
/// turns.
pub fn save_sharded(index_path: impl AsRef<Path>, dict: &StateDict, shard_bytes: usize) -> Result<()> {
    let path = index_path.as_ref();
    save(path, dict, shard_bytes).map_err(|error| error.context(path.display()))
}

fn save(path: &Path, dict: &StateDict, shard_bytes: usize) -> Result<()> {
    let is_index = path.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.ends_with(INDEX_SUFFIX));
    ensure!(is_index, InvalidArgument, "the name of an index must end in {INDEX_SUFFIX}");
    ensure!(!dict.is_empty(), InvalidArgument, "there is no tensor to make a shard of");
    let (shards, total_size) = split(dict, shard_bytes)?;
    let (path, target) = (std::path::absolute(path)?, follow_links(path)?);
    let turn = Claim::wait_for(&companion(&target, "lock"), &durable::create_new(None))?;
    let old_index = replaceable(&target)?;
    let old = read_index(&target);

    // Other programs look for the shards beside the path that they are given, so there they get links.
    let is_elsewhere = fs::canonicalize(folder_of(&path))? != fs::canonicalize(folder_of(&target))?;
    let home = ShardFolder::beside(&target, &path, &target);
    let beside_link = is_elsewhere.then(|| ShardFolder::beside(&path, &path, &target));
    let folders = || [&home].into_iter().chain(&beside_link);
    if turn.as_ref().is_some_and(|turn| turn.follows_a_kill) && (old.is_some() || old_index.is_none()) {
        folders().for_each(|folder| folder.remove_orphans(&old.as_ref().map(Index::files).unwrap_or_default()));
    }
    let old = old.unwrap_or_default();
    let old_files = old.files();
    let is_free = |file: &String| !old_files.contains(file.as_str()) && !folders().any(|folder| folder.has(file));
    let mut generations = (0..).map(|generation| shard_names(&stem(&target), shards.len(), generation));
    let files = generations.find(|files| files.iter().all(is_free)).expect("a folder holds few names");
    let old_shards: Vec<Metadata> =
        old_files.iter().filter_map(|file| folders().find_map(|folder| fs::metadata(folder.path(file)).ok())).collect();

    let mut made = Uncommitted::default();
    for (position, (shard, file)) in shards.iter().zip(&files).enumerate() {
        let model = old_shards.get(position).or(old_shards.last()).or(old_index.as_ref());
        made.write(home.path(file), shard, model).map_err(|error| error.context(format_args!("shard {file}")))?;
        beside_link.iter().for_each(|folder| made.link(&home.path(file), folder.path(file)));
    }
    durable::sync_folder(folder_of(&target));
    let mut weight_map = BTreeMap::new();
    for (shard, file) in shards.iter().zip(&files) {
        weight_map.extend(shard.names().map(|name| (name.to_owned(), file.clone())));
    }
    let index = serde_json::json!({ "metadata": { "total_size": total_size }, "weight_map": weight_map });
    replace(&target, |mut file| Ok(file.write_all(&json::encode(&index)?)?))?;
    made.paths.clear();

    let current: BTreeSet<_> = files.iter().map(String::as_str).collect();
    for folder in folders() {
        folder.remove_shards_of(&old);
        // Without a lock, what looks like an orphan may be another writer's new shard.
        if turn.is_some() {
            folder.remove_orphans(&current);
        }
    }
    Ok(())
}

/// Files that no index names yet. They are removed if the save fails.
#[derive(Default)]
struct Uncommitted {
    paths: Vec<PathBuf>,
}

impl Uncommitted {
    /// Never overwrites, so even without a lock two writers do not mix their shards.
    fn write(&mut self, path: PathBuf, shard: &StateDict, model: Option<&Metadata>) -> Result<()> {
        let file = durable::create_new(model).open(&path)?;
        self.paths.push(path);
        durable::fill(&file, model, |file| crate::write(file, shard, Format::Safetensors))
    }

    /// Our own reader does not need the link, so a folder that cannot have one is no error.
    fn link(&mut self, shard: &Path, link: PathBuf) {
        #[cfg(unix)]
        let linked = std::os::unix::fs::symlink(shard, &link);
        #[cfg(not(unix))]
        let linked = fs::hard_link(shard, &link);
        self.paths.extend(linked.ok().map(|()| link));
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        self.paths.iter().for_each(|path| _ = fs::remove_file(path));
    }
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
