//! The shards of one set in one folder: their names, and the removal of those that no index needs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::Index;
use crate::disk::folder_of;
use crate::limits;

pub const INDEX_SUFFIX: &str = ".safetensors.index.json";

/// An index, or a link to one, and what the names of the shards beside it start with.
pub struct ShardFolder {
    folder: PathBuf,
    stems: [String; 2],
}

pub fn stem(index: &Path) -> String {
    let name = index.file_name().unwrap_or_default().to_string_lossy();
    name.strip_suffix(INDEX_SUFFIX).unwrap_or(&name).into()
}

/// `None` if it is absent or damaged.
pub fn read_index(path: &Path) -> Option<Index> {
    fs::metadata(path).ok().filter(|metadata| metadata.is_file() && metadata.len() <= limits::HEADER_BYTES)?;
    Index::parse(&fs::read_to_string(path).ok()?).ok()
}

/// The first generation has Hugging Face's names. Later ones fit beside it.
pub fn shard_names(stem: &str, count: usize, generation: usize) -> Vec<String> {
    let extra = if generation == 0 { String::new() } else { format!(".{generation}") };
    (1..=count).map(|shard| format!("{stem}-{shard:05}-of-{count:05}{extra}.safetensors")).collect()
}

fn is_shard_of(stem: &str, file: &str) -> bool {
    let numbers = file.strip_prefix(stem).and_then(|rest| rest.strip_prefix('-')?.strip_suffix(".safetensors"));
    let is_number = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == '.');
    numbers.and_then(|numbers| numbers.split_once("-of-")).is_some_and(|(a, b)| is_number(a) && is_number(b))
}

impl ShardFolder {
    /// The folder of `index`, for a set that is saved as `path` and lies at `target`.
    pub fn beside(index: &Path, path: &Path, target: &Path) -> ShardFolder {
        ShardFolder { folder: folder_of(index).into(), stems: [stem(path), stem(target)] }
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    pub fn has(&self, file: &str) -> bool {
        fs::symlink_metadata(self.path(file)).is_ok()
    }

    /// Removes the shards of an index that has been replaced. An index from elsewhere may name files that are not its
    /// own. A shard that stays behind only costs space.
    pub fn remove_shards_of(&self, index: &Index) {
        index
            .files()
            .into_iter()
            .filter(|file| self.is_shard(file))
            .for_each(|file| _ = fs::remove_file(self.path(file)));
    }

    /// Removes the shards that a killed save left: those that no index in the folder names, whatever it is called.
    /// `current` is the set's own.
    pub fn remove_orphans(&self, current: &BTreeSet<&str>) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let files: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        let mut orphans: BTreeSet<_> =
            files.iter().map(String::as_str).filter(|file| self.is_shard(file) && !current.contains(file)).collect();
        for file in files.iter().filter(|file| file.contains(".json")) {
            if orphans.is_empty() {
                break;
            }
            read_index(&self.path(file))
                .unwrap_or_default()
                .files()
                .iter()
                .for_each(|named| _ = orphans.remove(*named));
        }
        orphans.into_iter().for_each(|file| _ = fs::remove_file(self.path(file)));
    }

    fn is_shard(&self, file: &str) -> bool {
        self.stems.iter().any(|stem| is_shard_of(stem, file))
    }
}
