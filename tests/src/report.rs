//! Runs conformance cases one by one, and keeps the score.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};

/// Why a case did not pass.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// The library did something other than what the case expects.
    Failed(String),
    /// The case cannot run here.
    Skipped(String),
}

impl From<String> for Verdict {
    fn from(reason: String) -> Verdict {
        Verdict::Failed(reason)
    }
}

impl From<tensor_core::Error> for Verdict {
    fn from(error: tensor_core::Error) -> Verdict {
        Verdict::Failed(error.to_string())
    }
}

/// The score so far, which displays as `N passed, N failed, N skipped`.
#[derive(Debug, Default)]
pub struct Report {
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Report {
    /// Runs a case, and prints a line unless it passes. A panic is a failure.
    pub fn check<E: Into<Verdict>>(&mut self, id: &str, case: impl FnOnce() -> Result<(), E>) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| case().map_err(Into::into))).unwrap_or_else(|payload| {
            let message = payload.downcast_ref::<String>().map(String::as_str);
            let message = message.or_else(|| payload.downcast_ref::<&str>().copied());
            Err(Verdict::Failed(format!("panicked: {}", message.unwrap_or("no message"))))
        });
        match outcome {
            Ok(()) => self.passed += 1,
            Err(Verdict::Failed(reason)) => {
                self.failed += 1;
                println!("FAILED {id}: {reason}");
            }
            Err(Verdict::Skipped(reason)) => {
                self.skipped += 1;
                println!("skipped {id}: {reason}");
            }
        }
    }

    /// Whether there were cases, and all of them ran.
    pub fn is_complete(&self) -> bool {
        self.skipped == 0 && self.passed + self.failed > 0
    }

    /// How many cases failed.
    pub fn failed(&self) -> usize {
        self.failed
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}
