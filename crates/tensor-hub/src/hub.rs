//! The settings of downloads.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tensor_core::Result;

use crate::progress::{Progress, Reporter};
use crate::{Repository, environment};

/// Where models come from, and where they are kept. It is cheap to clone.
///
/// ```
/// let hub = tensor_hub::Hub::from_env()?.with_cache("models").with_offline(true);
/// assert!(hub.model("owner/name")?.file("config.json").is_err());
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Hub {
    pub(crate) cache: Option<PathBuf>,
    pub(crate) endpoint: String,
    pub(crate) token: String,
    pub(crate) offline: bool,
    pub(crate) symlinks: bool,
    pub(crate) metadata_timeout: Duration,
    pub(crate) download_timeout: Duration,
    pub(crate) reporter: Reporter,
}

impl Hub {
    /// The settings that `huggingface_hub` would have. This makes no request.
    ///
    /// | Variable | Sets | Default |
    /// |---|---|---|
    /// | `HF_HOME` | the folder of the cache and the token | `huggingface` in `XDG_CACHE_HOME` or `~/.cache` |
    /// | `HF_HUB_CACHE` | the cache | `hub` in `HF_HOME` |
    /// | `HF_ENDPOINT` | the hub, or a mirror | `https://huggingface.co` |
    /// | `HF_TOKEN` | the access token | what the file `HF_TOKEN_PATH`, or `token` in `HF_HOME`, holds |
    /// | `HF_HUB_ETAG_TIMEOUT` | the seconds of silence that end a request for a file's version | 10 |
    /// | `HF_HUB_DOWNLOAD_TIMEOUT` | the same for its content | 10 |
    /// | `HF_HUB_OFFLINE=1` | no requests | |
    /// | `HF_HUB_DISABLE_IMPLICIT_TOKEN=1` | no token but that of [`with_token`](Hub::with_token) | |
    /// | `HF_HUB_DISABLE_PROGRESS_BARS=1` | no progress on stderr | |
    /// | `HF_HUB_DISABLE_SYMLINKS=1` | plain files in the cache | |
    ///
    /// The older names `HUGGINGFACE_HUB_CACHE`, `HUGGING_FACE_HUB_TOKEN` and `TRANSFORMERS_OFFLINE` work too, and so do
    /// `HTTPS_PROXY` and `NO_PROXY`. In a path, `~` and `$NAME` are expanded. A timeout that is no number is an error.
    pub fn from_env() -> Result<Hub> {
        environment::read(&|name| std::env::var_os(name), std::env::home_dir())
    }

    /// Keeps the files in `folder`.
    #[must_use]
    pub fn with_cache(mut self, folder: impl Into<PathBuf>) -> Hub {
        self.cache = Some(folder.into());
        self
    }

    /// Asks the hub or mirror at `url`, which then gets the token too.
    #[must_use]
    pub fn with_endpoint(mut self, url: impl Into<String>) -> Hub {
        self.endpoint = url.into();
        self
    }

    /// Sends this access token, or none if it is empty. Only the endpoint gets it, not a server that it redirects to.
    #[must_use]
    pub fn with_token(mut self, token: impl Into<String>) -> Hub {
        self.token = token.into();
        self
    }

    /// Uses only what the cache holds.
    #[must_use]
    pub fn with_offline(mut self, offline: bool) -> Hub {
        self.offline = offline;
        self
    }

    /// Ends a request once the server has been silent for this long, and waits no longer than this before trying again.
    /// A download that keeps moving may take any time.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Hub {
        self.metadata_timeout = timeout;
        self.download_timeout = timeout;
        self
    }

    /// Calls `report` as a download starts and whenever more of it has arrived, in place of the line that is drawn when
    /// stderr is a terminal. `with_progress(|_| ())` shows nothing.
    #[must_use]
    pub fn with_progress(mut self, report: impl Fn(&Progress) + Send + Sync + 'static) -> Hub {
        self.reporter = Reporter::Callback(Arc::new(report));
        self
    }

    /// The `main` branch of the model `id`, such as `openai/whisper-tiny`. This makes no request.
    pub fn model(&self, id: &str) -> Result<Repository> {
        self.model_at(id, "main")
    }

    /// The model `id` at a branch, a tag or a commit. With a commit's full hash, cached files need no request at all.
    pub fn model_at(&self, id: &str, revision: &str) -> Result<Repository> {
        Repository::new(self, id, revision)
    }
}

// Leaves out the token, and the endpoint, which may hold a password.
impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub").field("cache", &self.cache).field("offline", &self.offline).finish_non_exhaustive()
    }
}
