//! Writes a new file through to the disk, with the access rights of the file whose place it takes.

use std::fs::{File, Metadata, OpenOptions};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use tensor_core::Result;

/// How to make the successor of `old`. Until it gets the rights of `old`, only its owner can open it.
pub fn create_new(old: Option<&Metadata>) -> OpenOptions {
    let mut options = File::options();
    options.write(true).create_new(true);
    if old.is_some() {
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    options
}

/// Left alone, the disk would idle until the last byte is written. So a second thread syncs all along.
pub fn fill(file: &File, old: Option<&Metadata>, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    const PAUSE: Duration = Duration::from_millis(20);

    if let Some(old) = old {
        inherit_rights(file, old)?;
    }
    thread::scope(|scope| {
        let (writing, written) = mpsc::channel::<()>();
        let syncer = thread::Builder::new().spawn_scoped(scope, move || {
            while written.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                where_supported(file.sync_data())?;
            }
            io::Result::Ok(())
        });
        write(file)?;
        drop(writing);
        // A disk reports a failure only once, so the last sync would not repeat it.
        if let Ok(syncer) = syncer {
            syncer.join().expect("syncing cannot panic")?;
        }
        Ok(sync(file)?)
    })
}

/// Makes new names durable. Windows and some file systems cannot, and either way whole files are there.
pub fn sync_folder(folder: &Path) {
    _ = File::open(folder).and_then(|folder| sync(&folder));
}

fn sync(file: &File) -> io::Result<()> {
    let outcome = file.sync_all();
    // There `sync_all` also flushes the drive's cache, which a network share refuses while it honours `fsync`.
    #[cfg(target_vendor = "apple")]
    let outcome =
        outcome.or_else(|error| if is_unsupported(&error) { Ok(rustix::fs::fsync(file)?) } else { Err(error) });
    where_supported(outcome)
}

fn inherit_rights(file: &File, old: &Metadata) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only root may give a file away, and only a member may give it to a group.
        _ = fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid())));
    }
    // File systems such as FAT give all files the same permissions, and refuse to set them.
    if file.metadata()?.permissions() == old.permissions() {
        return Ok(());
    }
    where_supported(file.set_permissions(old.permissions()))
}

/// A file system that lacks a call is no reason to lose the data.
fn where_supported(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if is_unsupported(&error) { Ok(()) } else { Err(error) })
}

fn is_unsupported(error: &io::Error) -> bool {
    #[cfg(unix)]
    let codes = [rustix::io::Errno::NOTSUP, rustix::io::Errno::NOTTY].map(|code| code.raw_os_error());
    // Windows has ERROR_INVALID_FUNCTION and ERROR_NOT_SUPPORTED.
    #[cfg(not(unix))]
    let codes = [1, 50];
    matches!(error.kind(), io::ErrorKind::Unsupported | io::ErrorKind::InvalidInput)
        || error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::OwnedFd;

    use rustix::io::Errno;

    use super::*;

    #[test]
    fn a_file_that_cannot_be_synced_is_still_written() {
        let (mut reader, writer) = io::pipe().unwrap();
        let file = File::from(OwnedFd::from(writer));
        file.sync_all().unwrap_err();
        fill(&file, None, |mut file| Ok(file.write_all(b"data")?)).unwrap();
        let mut bytes = [0; 4];
        reader.read_exact(&mut bytes).unwrap();
        assert_eq!(&bytes, b"data");
    }

    #[test]
    fn a_missing_call_is_passed_over_and_a_failing_disk_is_not() {
        let passes = |code: Errno| where_supported(Err(code.into())).is_ok();
        assert!([Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOSYS, Errno::INVAL, Errno::NOTTY].into_iter().all(passes));
        assert!(![Errno::IO, Errno::NOSPC, Errno::DQUOT, Errno::PERM].into_iter().any(passes));
    }
}
