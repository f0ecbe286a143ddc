//! Replaces a file all at once, so that a crash leaves either the old one or the new.

use std::fs::{self, File, Metadata};
use std::path::Path;

use tensor_core::Result;
use tensor_core::internal::ensure;

use super::claim::Claim;
use super::{companion, durable, folder_of};

/// The file that is at `target`, if any. It must be one that may be replaced.
pub fn replaceable(target: &Path) -> Result<Option<Metadata>> {
    let old = fs::metadata(target).ok();
    if let Some(old) = &old {
        ensure!(old.is_file(), Io, "it is not a regular file");
        ensure!(!old.permissions().readonly(), Io, "the file is read-only");
    }
    Ok(old)
}

/// `target` is no link.
pub fn replace(target: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let old = replaceable(target)?;
    let (folder, create_new) = (folder_of(target), durable::create_new(old.as_ref()));
    // Elsewhere a lock keeps readers out, and it would outlast the rename.
    let claimed = if cfg!(unix) { Claim::wait_for(&companion(target, "partial"), &create_new)? } else { None };
    let partial = claimed.map_or_else(|| Claim::unique(folder, &create_new), Ok)?;
    durable::fill(partial.file(), old.as_ref(), write)?;
    partial.rename(target)?;
    durable::sync_folder(folder);
    Ok(())
}
