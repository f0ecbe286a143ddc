//! A file that one writer at a time creates, and removes when it is done.
//!
//! Its lock ends with the process, so the next writer tells a killed writer's file from a living one's.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::Path;

use super::Tracked;

/// Each attempt but the last means that another writer had its turn. The bound is for a file system on which a file
/// never seems to be the same twice.
const MOST_ATTEMPTS: usize = 100_000;

pub struct Claim {
    created: Tracked,
    /// The writer before this one was killed.
    pub follows_a_kill: bool,
}

impl Claim {
    /// Waits until `create_new` can make the file. `None` if the file system has no locks, or if what is in the way
    /// cannot be removed.
    pub fn wait_for(path: &Path, create_new: &OpenOptions) -> io::Result<Option<Claim>> {
        let mut follows_a_kill = false;
        for _ in 0..MOST_ATTEMPTS {
            let (file, is_ours) = match create_new.open(path) {
                Ok(file) => (file, true),
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                Err(_) => match open_to_lock(path) {
                    Ok(file) => (file, false),
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    Err(_) => return Ok(None),
                },
            };
            if lock(&file).is_err() {
                return if is_ours { fs::remove_file(path).map(|()| None) } else { Ok(None) };
            }
            let created = Tracked::new(file, path)?;
            match (created.is_in_place(), is_ours) {
                (Ok(false), _) => {}
                (Ok(true), true) => return Ok(Some(Claim { created, follows_a_kill })),
                (Ok(true), false) if fs::remove_file(path).is_ok() => follows_a_kill = true,
                (Err(error), true) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
                _ => return Ok(None),
            }
        }
        Ok(None)
    }

    /// A file under a random name, which needs no lock, and stays behind after a kill.
    pub fn unique(folder: &Path, create_new: &OpenOptions) -> io::Result<Claim> {
        let mut builder = tempfile::Builder::new();
        let made = builder.suffix(".partial").disable_cleanup(true).make_in(folder, |path| create_new.open(path))?;
        let (file, path) = made.into_parts();
        Ok(Claim { created: Tracked::new(file, &path)?, follows_a_kill: false })
    }

    pub fn file(&self) -> &File {
        self.created.file()
    }

    pub fn rename(self, target: &Path) -> io::Result<()> {
        // A network file system may keep each machine's locks to itself.
        if !self.created.is_in_place()? {
            return Err(io::Error::other("the partial file was removed while it was being written"));
        }
        // On Windows, unlike a plain `MoveFileEx`, this replaces a file that a reader has open.
        fs::rename(&self.created.path, target)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.created.is_in_place().unwrap_or(false) {
            _ = fs::remove_file(&self.created.path);
        }
    }
}

fn open_to_lock(path: &Path) -> io::Result<File> {
    if !fs::symlink_metadata(path)?.is_file() {
        return Err(ErrorKind::InvalidInput.into());
    }
    // NFS locks only a file that is open for writing, and another user's can only be read.
    File::options().write(true).open(path).or_else(|_| File::open(path))
}

fn lock(file: &File) -> io::Result<()> {
    loop {
        match file.lock() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
