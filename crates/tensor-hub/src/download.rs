//! Brings a file's content into the cache: whole, or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256};
use ureq::http::StatusCode;

use crate::cache::Cache;
use crate::client::{Client, Response, header, network_failure, number, status_failure};
use crate::metadata::Metadata;
use crate::progress::Meter;
use crate::retry::{ATTEMPTS, Failure, Retries};

/// The size of ureq's own buffer, so one read empties it.
const CHUNK: usize = 128 << 10;

pub(crate) struct Download<'a> {
    pub client: &'a Client,
    pub cache: &'a Cache,
    pub name: &'a str,
    pub metadata: &'a Metadata,
    pub meter: Meter<'a>,
}

impl Download<'_> {
    /// The file's path in its snapshot. Only what the cache lacks is fetched.
    pub fn run(mut self) -> Result<PathBuf, Failure> {
        let Metadata { commit, etag, .. } = self.metadata;
        let path = self.cache.snapshot_file(commit, self.name);
        // Looking before locking lets a cache be read-only.
        if self.is_whole(&path) {
            return Ok(path);
        }
        let _lock = self.cache.lock(etag).map_err(Failure::Disk)?;
        if self.is_whole(&path) {
            return Ok(path);
        }
        let blob = self.cache.blob(etag);
        let was_there = blob.exists();
        if !self.is_whole(&blob) {
            self.fetch_blob(&blob)?;
        }
        self.cache.link(commit, self.name, etag, !was_there).map_err(Failure::Disk)?;
        Ok(path)
    }

    /// The size tells the file from an error page that another client has cached in its place.
    fn is_whole(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|file| file.is_file() && self.metadata.size.is_none_or(|size| size == file.len()))
    }

    fn fetch_blob(&mut self, blob: &Path) -> Result<(), Failure> {
        let path = self.cache.partial_blob(&self.metadata.etag);
        let mut partial = Partial::open(&path).map_err(Failure::Disk)?;
        let outcome = self.fill(&mut partial).and_then(|()| partial.flush().map_err(Failure::Disk));
        let is_empty = partial.len == 0;
        drop(partial);
        match outcome {
            Ok(()) => fs::rename(path, blob).map_err(Failure::Disk),
            // What has arrived stays, for the next call to resume.
            Err(failure) => {
                if is_empty {
                    fs::remove_file(path).ok();
                }
                Err(failure)
            }
        }
    }

    fn fill(&mut self, partial: &mut Partial) -> Result<(), Failure> {
        let mut retries = Retries::new(ATTEMPTS, self.client.download_timeout);
        let mut furthest = partial.len;
        loop {
            let Err(failure) = self.attempt(partial) else { return Ok(()) };
            // A long download over a poor line may be cut any number of times, as long as it gets further.
            if partial.len > furthest {
                furthest = partial.len;
                retries.reset();
            }
            retries.pause_after(failure)?;
        }
    }

    fn attempt(&mut self, partial: &mut Partial) -> Result<(), Failure> {
        if self.metadata.size.is_some_and(|size| partial.len > size) {
            partial.clear()?;
        }
        let resumes = partial.len > 0;
        if self.metadata.size != Some(partial.len) {
            let response = self.client.get(&self.metadata.commit, self.name, partial.len)?;
            let announced_size = self.accept(&response, partial)?;
            self.receive(response, announced_size, partial)?;
        }
        if self.metadata.etag_is_sha256 && partial.sha256().map_err(Failure::Disk)? != self.metadata.etag {
            partial.clear()?;
            let message = "its SHA-256 is not the one that the hub lists".into();
            // The bytes at fault may be those of an earlier run.
            return Err(if resumes { Failure::Damaged(message) } else { Failure::Invalid(message) });
        }
        Ok(())
    }

    /// Checks that the response's body continues `partial`, which is cleared if the server starts over. Gives the size
    /// of the whole file, if the response says it.
    fn accept(&self, response: &Response, partial: &mut Partial) -> Result<Option<u64>, Failure> {
        let (start, size) = match response.status() {
            StatusCode::OK => (0, number(response, "content-length")),
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => match content_range(response) {
                Some((start, size)) if start == partial.len => (start, size),
                _ => {
                    partial.clear()?;
                    return Err(Failure::Damaged("the server sent another range than was asked for".into()));
                }
            },
            _ => return Err(status_failure(response)),
        };
        if header(response, "x-repo-commit").is_some_and(|commit| commit != self.metadata.commit) {
            return Err(Failure::Invalid(format!("the server sent another commit than {}", self.metadata.commit)));
        }
        if header(response, "content-encoding").is_some_and(|encoding| encoding != "identity") {
            return Err(Failure::Invalid("the server compressed it, though it was asked not to".into()));
        }
        let shows_a_cut = self.metadata.etag_is_sha256 || header(response, "transfer-encoding").is_some();
        match (size, self.metadata.size) {
            (Some(size), Some(expected)) if size != expected => return Err(wrong_size(size, expected)),
            (None, None) if !shows_a_cut => return Err(Failure::Invalid("the server does not say its size".into())),
            _ => {}
        }
        if start == 0 {
            partial.clear()?;
        }
        Ok(size)
    }

    fn receive(
        &mut self,
        response: Response,
        announced_size: Option<u64>,
        partial: &mut Partial,
    ) -> Result<(), Failure> {
        let size = self.metadata.size.or(announced_size);
        let mut body = response.into_body().into_reader();
        let mut chunk = vec![0; CHUNK];
        while size.is_none_or(|size| partial.len <= size) {
            self.meter.report(partial.len, size);
            match body.read(&mut chunk) {
                Ok(0) => break,
                Ok(count) => partial.append(&chunk[..count]).map_err(Failure::Disk)?,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    // With neither a size nor a hash to vouch for them, these bytes may be the start of an error page.
                    if announced_size.is_none() && !self.metadata.etag_is_sha256 {
                        partial.clear()?;
                    }
                    return Err(network_failure(error));
                }
            }
        }
        let received = partial.len;
        match size {
            Some(size) if size != received => partial.clear().and(Err(wrong_size(received, size))),
            _ => Ok(()),
        }
    }
}

fn wrong_size(size: u64, expected: u64) -> Failure {
    Failure::Damaged(format!("the server sent {size} bytes, but the file has {expected}"))
}

/// The first byte and the whole size in `bytes FIRST-LAST/SIZE`.
fn content_range(response: &Response) -> Option<(u64, Option<u64>)> {
    let (range, size) = header(response, "content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()))
}

/// The start of a blob, on disk.
struct Partial {
    file: File,
    len: u64,
}

impl Partial {
    /// Not in append mode: where locks do not work, two writers then write the same bytes to the same places.
    fn open(path: &Path) -> io::Result<Partial> {
        let mut file = File::options().create(true).truncate(false).read(true).write(true).open(path)?;
        Ok(Partial { len: file.seek(SeekFrom::End(0))?, file })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.len += bytes.len() as u64;
        Ok(())
    }

    fn clear(&mut self) -> Result<(), Failure> {
        if self.len > 0 {
            self.len = 0;
            self.file.set_len(0).and_then(|()| self.file.rewind()).map_err(Failure::Disk)?;
        }
        Ok(())
    }

    fn sha256(&mut self) -> io::Result<String> {
        let (mut hash, mut chunk) = (Context::new(&SHA256), vec![0; CHUNK]);
        self.file.rewind()?;
        loop {
            match self.file.read(&mut chunk)? {
                0 => return Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()),
                count => hash.update(&chunk[..count]),
            }
        }
    }

    /// A network share may report a full disk only now. Its other errors here mean that it cannot sync.
    fn flush(&mut self) -> io::Result<()> {
        match self.file.sync_data() {
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Err(error),
            _ => Ok(()),
        }
    }
}
