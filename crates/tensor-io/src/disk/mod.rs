//! The file system's side of saving and loading: turns among writers, links, permissions and durability.

pub mod claim;
#[cfg(unix)]
pub mod descriptors;
pub mod durable;
pub mod replace;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use same_file::Handle;
use tensor_core::Result;
use tensor_core::internal::bail;

/// The absolute path that a chain of links leads to, whether or not a file is there.
pub fn follow_links(path: &Path) -> Result<PathBuf> {
    /// As many as Linux follows.
    const MOST_LINKS: usize = 40;

    let mut path = std::path::absolute(path)?;
    for _ in 0..=MOST_LINKS {
        let Ok(destination) = fs::read_link(&path) else { return Ok(path) };
        path = folder_of(&path).join(destination);
    }
    bail!(Io, "too many levels of symbolic links")
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A hidden file beside `target` that serves a save to it.
pub fn companion(target: &Path, extension: &str) -> PathBuf {
    /// Leaves room within the 255 bytes of a name. Targets that begin alike for so long merely take turns.
    const LONGEST: usize = 200;

    let name = target.file_name().unwrap_or_default().to_string_lossy();
    target.with_file_name(format!(".{}.{extension}", &name[..name.floor_char_boundary(LONGEST)]))
}

/// An open file, and the path where it was. While it is open, no other file can get its identity.
pub struct Tracked {
    handle: Handle,
    path: PathBuf,
}

impl Tracked {
    pub fn new(file: File, path: &Path) -> io::Result<Tracked> {
        Ok(Tracked { handle: Handle::from_file(file)?, path: std::path::absolute(path)? })
    }

    pub fn file(&self) -> &File {
        self.handle.as_file()
    }

    /// Whether the path still leads to this file.
    pub fn is_in_place(&self) -> io::Result<bool> {
        match Handle::from_path(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            found => Ok(found? == self.handle),
        }
    }
}
