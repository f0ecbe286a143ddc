//! Tells how far a download has come.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Often enough to look alive, and seldom enough for a remote terminal.
const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// A line that wraps cannot be drawn over, and a terminal has 80 columns or more.
const LINE_WIDTH: usize = 79;

/// How far a download has come. It displays as a line like `42% of 90.9 MB: model.safetensors of owner/name`.
///
/// ```
/// let hub = tensor_hub::Hub::from_env()?.with_progress(|progress| eprintln!("{progress}"));
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Progress {
    model: String,
    file: String,
    downloaded: u64,
    total: Option<u64>,
}

impl Progress {
    /// The model's id.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// The file's name in its repository.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The bytes so far, with those of an earlier run that is being resumed. It falls if the download starts over.
    pub fn downloaded(&self) -> u64 {
        self.downloaded
    }

    /// The file's size in bytes, if the server says it.
    pub fn total(&self) -> Option<u64> {
        self.total
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let megabytes = |bytes| bytes as f64 / 1e6;
        match self.total {
            Some(total) => {
                let percent = (u128::from(self.downloaded) * 100).checked_div(total.into()).unwrap_or(100);
                write!(f, "{percent}% of {:.1} MB", megabytes(total))?;
            }
            None => write!(f, "{:.1} MB", megabytes(self.downloaded))?,
        }
        write!(f, ": {} of {}", self.file, self.model)
    }
}

#[derive(Clone)]
pub(crate) enum Reporter {
    Silent,
    Terminal,
    Callback(Arc<dyn Fn(&Progress) + Send + Sync>),
}

/// Reports on one download, and takes its line off the terminal when that ends.
pub(crate) struct Meter<'a> {
    reporter: &'a Reporter,
    progress: Progress,
    drawn_at: Option<Instant>,
}

impl<'a> Meter<'a> {
    pub fn new(reporter: &'a Reporter, model: &str, file: &str) -> Meter<'a> {
        let progress = Progress { model: model.into(), file: file.into(), downloaded: 0, total: None };
        Meter { reporter, progress, drawn_at: None }
    }

    pub fn report(&mut self, downloaded: u64, total: Option<u64>) {
        (self.progress.downloaded, self.progress.total) = (downloaded, total);
        match self.reporter {
            Reporter::Callback(report) => report(&self.progress),
            Reporter::Terminal if self.drawn_at.is_none_or(|time| time.elapsed() >= REDRAW_EVERY) => {
                draw(&self.progress.to_string());
                self.drawn_at = Some(Instant::now());
            }
            Reporter::Terminal | Reporter::Silent => {}
        }
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        if self.drawn_at.is_some() {
            draw("");
        }
    }
}

fn draw(line: &str) {
    io::stderr().write_all(format!("\r{line:LINE_WIDTH$.LINE_WIDTH$}\r").as_bytes()).ok();
}
