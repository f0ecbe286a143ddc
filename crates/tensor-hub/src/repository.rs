//! A model's files at one commit: which come from the cache, and which from the hub.

use std::collections::HashSet;
use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tensor_core::backend::lock;
use tensor_core::internal::{bail, ensure};
use tensor_core::{Error, ErrorKind, Result};

use crate::Hub;
use crate::cache::{Cache, Entry};
use crate::client::Client;
use crate::download::Download;
use crate::metadata::{self, Answer, Metadata};
use crate::names::{is_commit, is_id, is_relative_path};
use crate::progress::{Meter, Reporter};
use crate::retry::{ATTEMPTS, Failure};

/// A model's files, all of one commit.
///
/// The first file that is asked for settles the commit, by one request. If the hub cannot be reached, it is the commit
/// that the cache last saw. After that, a cached file needs no request. Clones share the commit, and threads may
/// download at the same time.
///
/// ```no_run
/// let repository = tensor_hub::Hub::from_env()?.model_at("openai/whisper-tiny", "main")?;
/// println!("{} at {:?}", repository.file("config.json")?.display(), repository.commit());
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Repository(Arc<Shared>);

struct Shared {
    id: String,
    revision: String,
    cache: Cache,
    client: Client,
    offline: bool,
    reporter: Reporter,
    commit: OnceLock<String>,
    /// Held while the hub is asked about a file, so that two threads cannot settle on two commits.
    contact: Mutex<Contact>,
    /// The hub has named the revision's commit, and `refs` does not say so yet.
    ref_is_due: AtomicBool,
    /// The files that have been warned of.
    presumed_absent: Mutex<HashSet<String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Contact {
    NoAnswerYet,
    Answered,
    /// It never answered, despite retries, and the cache stands in for it.
    GivenUp,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    Optional,
}

enum Source {
    Cache(Entry),
    Hub(Metadata),
}

impl Repository {
    pub(crate) fn new(hub: &Hub, id: &str, revision: &str) -> Result<Repository> {
        ensure!(is_id(id), InvalidArgument, "{id:?} is not a model's id, like owner/name");
        ensure!(is_relative_path(revision), InvalidArgument, "{revision:?} is not a branch, a tag or a commit");
        let Some(root) = &hub.cache else { bail!(Io, "there is no home folder for the cache of models: set HF_HOME") };
        let root = std::path::absolute(root).map_err(|error| Error::from(error).context("the cache of models"))?;
        Ok(Repository(Arc::new(Shared {
            id: id.into(),
            revision: revision.into(),
            cache: Cache::new(&root, id, hub.symlinks),
            client: Client::new(hub, id)?,
            offline: hub.offline,
            reporter: hub.reporter.clone(),
            commit: if is_commit(revision) { revision.to_owned().into() } else { OnceLock::new() },
            contact: Mutex::new(Contact::NoAnswerYet),
            ref_is_due: AtomicBool::new(false),
            presumed_absent: Mutex::default(),
        })))
    }

    /// The model's id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The hash of the commit, once it is settled.
    pub fn commit(&self) -> Option<&str> {
        self.0.commit.get().map(String::as_str)
    }

    /// The path of the file `name`, such as `config.json` or `onnx/model.onnx`, after downloading it if need be.
    ///
    /// The path ends in `name`, inside a folder that all files of the commit share. A name that would lead out of that
    /// folder is refused.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        match self.0.find(name, Need::Required)? {
            Some(path) => Ok(path),
            None => bail!(Io, "Hugging Face has no model {} with a file {name}", self.0.id),
        }
    }

    /// Like [`file`](Repository::file), but `None` if the repository has no such file. The cache remembers that.
    ///
    /// Offline, a file that a cached model lacks counts as absent, with a warning on stderr. So it does
    /// if the hub never answers. Once the hub has answered, a request that fails is an error.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>> {
        self.0.find(name, Need::Optional)
    }
}

impl fmt::Debug for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repository").field("id", &self.id()).field("commit", &self.commit()).finish_non_exhaustive()
    }
}

impl Shared {
    fn find(&self, name: &str, need: Need) -> Result<Option<PathBuf>> {
        ensure!(is_relative_path(name), InvalidArgument, "{name:?} is not the name of a file inside {}", self.id);
        let path = match self.locate(name, need)? {
            Source::Cache(Entry::Absent) => return Ok(None),
            Source::Cache(Entry::Present(path)) => path,
            Source::Hub(metadata) => {
                let meter = Meter::new(&self.reporter, &self.id, name);
                let download = Download { client: &self.client, cache: &self.cache, name, metadata: &metadata, meter };
                download.run().map_err(|failure| self.download_error(name, failure))?
            }
        };
        // Only now, so that `refs` never points to a commit without files. A read-only cache does without.
        if let Some(commit) = self.commit.get()
            && self.ref_is_due.swap(false, Ordering::Relaxed)
        {
            self.cache.write_ref(&self.revision, commit).ok();
        }
        Ok(Some(path))
    }

    fn locate(&self, name: &str, need: Need) -> Result<Source> {
        let mut contact = lock(&self.contact);
        let settled = self.commit.get();
        let last_commit = settled.cloned().or_else(|| self.cache.read_ref(&self.revision));
        if let Some(commit) = last_commit.as_ref().filter(|_| self.offline) {
            self.commit.get_or_init(|| commit.clone());
        }
        let entry = last_commit.as_ref().and_then(|commit| self.cache.entry(commit, name));
        let may_presume_absent = need == Need::Optional
            && *contact != Contact::Answered
            && last_commit.as_ref().is_some_and(|commit| self.cache.has_snapshot(commit));

        let cache_decides = match entry {
            Some(_) => self.offline || settled.is_some(),
            None => may_presume_absent && (self.offline || *contact == Contact::GivenUp),
        };
        if !cache_decides {
            ensure!(
                !self.offline,
                Io,
                "{name} of {} is not in the cache at {}, and downloads are off (HF_HUB_OFFLINE)",
                self.id,
                self.cache.folder().display()
            );
            // With an answer in the cache, a hub that is down is not worth waiting for.
            let attempts = if entry.is_some() { 1 } else { ATTEMPTS };
            match metadata::ask(&self.client, settled.unwrap_or(&self.revision), name, attempts) {
                Ok(answer) => {
                    *contact = Contact::Answered;
                    return self.adopt(answer, name);
                }
                Err(failure) if failure.has_code("RevisionNotFound") => return Err(self.metadata_error(name, failure)),
                Err(_) if entry.is_some() => {}
                Err(failure) if may_presume_absent => {
                    *contact = Contact::GivenUp;
                    let error = self.metadata_error(name, failure);
                    writeln!(io::stderr(), "warning: {error}; going on with the files in the cache").ok();
                }
                Err(failure) => return Err(self.metadata_error(name, failure)),
            }
        }
        if self.offline && entry.is_none() && lock(&self.presumed_absent).insert(name.into()) {
            writeln!(io::stderr(), "warning: offline, and the cache does not say whether {} has {name}", self.id).ok();
        }
        if let Some(commit) = last_commit {
            self.commit.get_or_init(|| commit);
        }
        Ok(Source::Cache(entry.unwrap_or(Entry::Absent)))
    }

    fn adopt(&self, answer: Answer, name: &str) -> Result<Source> {
        match answer {
            Answer::Present(metadata) => {
                self.settle(&metadata.commit, name)?;
                Ok(Source::Hub(metadata))
            }
            Answer::Absent { commit } => {
                if let Some(commit) = commit {
                    self.settle(&commit, name)?;
                    self.cache.mark_absent(&commit, name).ok();
                }
                Ok(Source::Cache(Entry::Absent))
            }
        }
    }

    fn settle(&self, commit: &str, name: &str) -> Result<()> {
        let settled = self.commit.get_or_init(|| {
            self.ref_is_due.store(true, Ordering::Relaxed);
            commit.into()
        });
        ensure!(
            settled == commit,
            Io,
            "cannot download {name} of {}: the server has commit {commit}, not {settled}",
            self.id
        );
        Ok(())
    }

    fn metadata_error(&self, name: &str, failure: Failure) -> Error {
        let Shared { id, revision, .. } = self;
        let is_refusal = matches!(&failure, Failure::Status { status, .. } if matches!(status.as_u16(), 401 | 403));
        let message = if failure.has_code("RevisionNotFound") {
            format!("the model {id} has no branch, tag or commit {}", self.commit.get().unwrap_or(revision))
        } else if failure.has_code("GatedRepo") {
            format!(
                "the model {id} is gated: accept its terms on Hugging Face, and set HF_TOKEN to that account's token{}",
                failure.remark()
            )
        } else if failure.has_code("RepoNotFound") || is_refusal && !self.has_files() {
            format!("unknown model {id}: Hugging Face does not have it or wants an HF_TOKEN{}", failure.remark())
        } else if let Failure::Network(error) = failure {
            let message = format!("cannot reach Hugging Face for {name} of {id}: {error}");
            return Error::new(ErrorKind::Io, message).with_source(error);
        } else {
            return self.download_error(name, failure);
        };
        Error::new(ErrorKind::Io, message)
    }

    fn has_files(&self) -> bool {
        self.commit.get().is_some_and(|commit| self.cache.has_snapshot(commit))
    }

    fn download_error(&self, name: &str, failure: Failure) -> Error {
        let id = &self.id;
        match failure {
            Failure::Disk(error) => {
                Error::from(error).context(format!("cannot store {name} of {id} in {}", self.cache.folder().display()))
            }
            Failure::Network(error) => Error::from(error).context(format!("cannot download {name} of {id}")),
            _ => Error::new(ErrorKind::Io, format!("cannot download {name} of {id}: {failure}")),
        }
    }
}
