//! Replaces a file all at once, so that a crash leaves either the old one or the new.

use std::fs::{self, File};
use std::path::Path;

use tensor_core::Result;
use tensor_core::internal::ensure;

pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    // Through a link, the file that it points to is replaced, and the link stays.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path));
    let replaced = target.map_err(Into::into).and_then(|target| write_and_rename(&target, write));
    replaced.map_err(|error| error.context(path.display()))
}

fn write_and_rename(target: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let old = fs::metadata(target).ok();
    if let Some(old) = &old {
        ensure!(old.is_file(), Io, "it is not a regular file");
        ensure!(!old.permissions().readonly(), Io, "the file is read-only");
    }
    let folder = target.parent().unwrap_or(target);
    let mut partial = tempfile::Builder::new().suffix(".partial").make_in(folder, |path| File::create_new(path))?;
    if let Some(old) = old {
        partial.as_file().set_permissions(old.permissions())?;
    }
    write(partial.as_file_mut())?;
    partial.as_file().sync_all()?;
    partial.persist(target).map_err(|failure| failure.error)?;
    // This makes the rename durable. Windows and some file systems cannot, and either way a whole file is there.
    _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}
