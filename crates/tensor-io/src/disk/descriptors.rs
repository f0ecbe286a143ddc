//! A budget for the shards that readers keep open, and a way to read the others.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use rustix::process::{Resource, getrlimit};

static PERMITS: AtomicU64 = AtomicU64::new(0);

/// The right to keep one file open.
pub struct Permit(());

impl Permit {
    pub fn take() -> Option<Permit> {
        // A quarter of the process's limit, so that most stays with the program.
        let budget = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / 4);
        PERMITS.fetch_update(Relaxed, Relaxed, |taken| (taken < budget).then_some(taken + 1)).ok().map(|_| Permit(()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        PERMITS.fetch_sub(1, Relaxed);
    }
}

/// A file that is open only while it is being read.
pub struct ClosedFile {
    path: PathBuf,
    stamp: (u64, Option<SystemTime>),
}

impl ClosedFile {
    pub fn new(path: &Path, file: &File) -> io::Result<ClosedFile> {
        Ok(ClosedFile { path: std::path::absolute(path)?, stamp: stamp(&file.metadata()?) })
    }

    pub fn open(&self) -> io::Result<File> {
        let file = File::open(&self.path)?;
        if stamp(&file.metadata()?) != self.stamp {
            return Err(io::Error::other("the file has changed since it was opened"));
        }
        Ok(file)
    }
}

fn stamp(metadata: &Metadata) -> (u64, Option<SystemTime>) {
    (metadata.len(), metadata.modified().ok())
}
