//! The public op that is running on this thread, which errors and the profile are attributed to.

use std::cell::Cell;
use std::panic::Location;

use crate::error::Error;

/// An op as the user called it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub op: &'static str,
    pub location: &'static Location<'static>,
}

thread_local! {
    static OUTERMOST: Cell<Option<Site>> = const { Cell::new(None) };
}

impl Site {
    /// The outermost op that is running. A GPU backend keeps it beside a kernel's fault flag.
    #[track_caller]
    pub fn current() -> Site {
        OUTERMOST.get().unwrap_or(Site { op: "kernel", location: Location::caller() })
    }

    /// Attributes an error to this call, whichever later call reports it.
    pub fn blame(self, error: Error) -> Error {
        error.in_call(self.op, Vec::new(), self.location).pinned()
    }
}
