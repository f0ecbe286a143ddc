//! Why a request failed, and whether and when it is tried again.

use std::time::Duration;
use std::{fmt, io, thread};

use ureq::http::StatusCode;

/// With the pauses below, this outlasts an outage of about four seconds.
pub(crate) const ATTEMPTS: u32 = 5;
/// Doubles with each failure in a row.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A server may ask for any pause, but a program that sleeps for longer looks hung.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Room for the two or three sentences that the hub writes.
const LONGEST_REASON: usize = 300;

#[derive(Debug)]
pub(crate) enum Failure {
    /// No answer: no connection, silence, or a cut.
    Network(io::Error),
    /// An answer other than the file, with the hub's `X-Error-Code`, its `X-Error-Message` and the pause that it asks for.
    Status { status: StatusCode, code: Option<String>, reason: Option<String>, retry_after: Option<Duration> },
    /// Content that is not the file's, which a second try may mend.
    Damaged(String),
    /// An answer that breaks the protocol, and would again.
    Invalid(String),
    /// The cache cannot be read or written.
    Disk(io::Error),
}

impl Failure {
    fn is_transient(&self) -> bool {
        match self {
            Failure::Network(_) | Failure::Damaged(_) => true,
            Failure::Status { status, .. } => matches!(status.as_u16(), 408 | 429 | 500..),
            Failure::Invalid(_) | Failure::Disk(_) => false,
        }
    }

    /// The hub's own words, for the end of a message.
    pub fn remark(&self) -> String {
        match self {
            Failure::Status { reason: Some(reason), .. } => format!(" ({reason:.LONGEST_REASON$})"),
            _ => String::new(),
        }
    }

    pub fn has_code(&self, expected: &str) -> bool {
        matches!(self, Failure::Status { code: Some(code), .. } if code == expected)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Network(error) | Failure::Disk(error) => error.fmt(f),
            Failure::Status { status, .. } => write!(f, "the server answered {status}{}", self.remark()),
            Failure::Damaged(message) | Failure::Invalid(message) => f.write_str(message),
        }
    }
}

/// Counts failures in a row.
pub(crate) struct Retries {
    attempts: u32,
    failures: u32,
    longest_pause: Duration,
}

impl Retries {
    pub fn new(attempts: u32, timeout: Duration) -> Retries {
        Retries { attempts, failures: 0, longest_pause: timeout.min(LONGEST_PAUSE) }
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Pauses before the next try, or hands the failure back if there is to be none.
    pub fn pause_after(&mut self, failure: Failure) -> Result<(), Failure> {
        self.failures += 1;
        if !failure.is_transient() || self.failures >= self.attempts {
            return Err(failure);
        }
        let pause = match failure {
            Failure::Status { retry_after: Some(pause), .. } => pause,
            _ => FIRST_PAUSE * (1 << (self.failures - 1)),
        };
        thread::sleep(pause.min(self.longest_pause));
        Ok(())
    }
}
