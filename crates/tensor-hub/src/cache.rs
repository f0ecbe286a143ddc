//! One model's part of `huggingface_hub`'s cache.
//!
//! ```text
//! CACHEDIR.TAG                           tells backup programs to skip the cache
//! .locks/models--OWNER--NAME/ETAG.lock   held while that blob is downloaded
//! models--OWNER--NAME/
//!     refs/REVISION                      the commit that a branch or a tag last pointed to
//!     blobs/ETAG                         a file's content; `ETAG.incomplete` until it is whole
//!     snapshots/COMMIT/FILE              a relative link to a blob, or the content where links cannot be made
//!     .no_exist/COMMIT/FILE              empty; the commit has no such file
//! ```
//!
//! Every name given to this module has passed the checks in `names`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::names::is_path_part;

/// By the Cache Directory Tagging Specification.
const TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n# These models can be downloaded again.\n";

pub(crate) struct Cache {
    tag: PathBuf,
    folder: PathBuf,
    locks: PathBuf,
    symlinks: bool,
}

/// What the cache knows of a file at a commit.
pub(crate) enum Entry {
    Present(PathBuf),
    Absent,
}

impl Cache {
    pub fn new(root: &Path, id: &str, symlinks: bool) -> Cache {
        let name = format!("models--{}", id.replace('/', "--"));
        Cache {
            tag: root.join("CACHEDIR.TAG"),
            folder: root.join(&name),
            locks: root.join(".locks").join(name),
            symlinks,
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn path(&self, parts: &[&str]) -> PathBuf {
        let mut path = self.folder.clone();
        path.extend(parts.iter().flat_map(|part| part.split('/')));
        path
    }

    pub fn snapshot_file(&self, commit: &str, name: &str) -> PathBuf {
        self.path(&["snapshots", commit, name])
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.path(&["blobs", etag])
    }

    pub fn partial_blob(&self, etag: &str) -> PathBuf {
        self.blob(&format!("{etag}.incomplete"))
    }

    pub fn has_snapshot(&self, commit: &str) -> bool {
        self.path(&["snapshots", commit]).is_dir()
    }

    pub fn entry(&self, commit: &str, name: &str) -> Option<Entry> {
        let path = self.snapshot_file(commit, name);
        if path.is_file() {
            return Some(Entry::Present(path));
        }
        self.path(&[".no_exist", commit, name]).is_file().then_some(Entry::Absent)
    }

    pub fn mark_absent(&self, commit: &str, name: &str) -> io::Result<()> {
        let path = self.path(&[".no_exist", commit, name]);
        create_parent(&path)?;
        File::create(path).map(drop)
    }

    pub fn read_ref(&self, revision: &str) -> Option<String> {
        let text = fs::read_to_string(self.path(&["refs", revision])).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_path_part(commit))
    }

    pub fn write_ref(&self, revision: &str, commit: &str) -> io::Result<()> {
        if self.read_ref(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        write_whole(&self.path(&["refs", revision]), |file| file.write_all(commit.as_bytes()))
    }

    /// Waits until no other thread or process, Python's included, works on the blob. Dropping the file unlocks it.
    pub fn lock(&self, etag: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        fs::create_dir_all(self.path(&["blobs"]))?;
        File::create_new(&self.tag).and_then(|mut tag| tag.write_all(TAG.as_bytes())).ok();
        let file =
            File::options().create(true).truncate(false).write(true).open(self.locks.join(format!("{etag}.lock")))?;
        // The file stays, and whoever shares the cache must be able to open it for writing, whatever our umask.
        #[cfg(unix)]
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o664)).ok();
        match file.lock() {
            // Some cluster file systems have no locks, and one process alone must still work there.
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
            _ => Ok(file),
        }
    }

    /// Puts the blob into the commit's snapshot. Without links, a blob that `is_new` is moved, as nothing points to it.
    pub fn link(&self, commit: &str, name: &str, etag: &str, is_new: bool) -> io::Result<()> {
        let path = self.snapshot_file(commit, name);
        create_parent(&path)?;
        let mut target: PathBuf = std::iter::repeat_n("..", name.split('/').count() + 1).collect();
        target.extend(["blobs", etag]);
        if fs::read_link(&path).is_ok_and(|existing| existing == target) {
            return Ok(());
        }
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path)?;
        }
        if self.symlinks && symlink(&target, &path).is_ok() {
            Ok(())
        } else if is_new {
            fs::rename(self.blob(etag), path)
        } else {
            write_whole(&path, |file| io::copy(&mut File::open(self.blob(etag))?, file).map(drop))
        }
    }
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().ok_or(ErrorKind::InvalidInput)?;
    fs::create_dir_all(parent)?;
    Ok(parent)
}

/// Writes beside `path` and renames, so that no reader sees a part.
fn write_whole(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    // `create_new` gives the usual permissions, where a temporary file's would shut out a shared cache's other users.
    let mut file = tempfile::Builder::new().make_in(create_parent(path)?, |path| File::create_new(path))?;
    write(file.as_file_mut())?;
    file.persist(path)?;
    Ok(())
}

#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
