//! The one error type of every crate.

use std::panic::Location;
use std::{fmt, io};

/// The result of everything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that handle some errors and pass on others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Sizes that do not fit together, or a dimension that does not exist.
    Shape,
    /// A dtype that the op does not take.
    DType,
    /// Tensors on different devices, or a device that is missing or has failed.
    Device,
    /// An index out of range.
    Index,
    /// Any other argument outside its range.
    InvalidArgument,
    /// Values that have no answer: an integer division by zero, a singular matrix.
    Arithmetic,
    /// A size that overflows or cannot be allocated.
    OutOfMemory,
    /// A gradient that cannot be computed.
    Autograd,
    /// Something valid that this device or this library cannot do.
    Unsupported,
    /// The operating system refused a read or a write.
    Io,
    /// A file or a state dict that does not hold what it should.
    Format,
    /// None of the above.
    Other,
}

/// A failure. One that comes from a tensor op names the op, its operands and the line that called it.
///
/// ```
/// # use tensor_core::{DType, ErrorKind, Tensor};
/// let a = Tensor::zeros([2, 3], DType::F32, &tensor_cpu::device())?;
/// let error = a.matmul(&a).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Shape);
/// assert!(error.to_string().starts_with("matmul: inner dimensions differ: f32[2, 3] and f32[2, 3], at "));
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    call: Option<Call>,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
    /// The call is final: the error surfaced during a later or an enclosing op, which is not at fault.
    pinned: bool,
}

struct Call {
    op: &'static str,
    operands: Vec<String>,
    location: &'static Location<'static>,
}

impl Error {
    /// An error with this message.
    #[cold]
    #[inline(never)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error(Box::new(Details { kind, message: message.into(), call: None, source: None, pinned: false }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The call that failed, if it was a tensor op.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.call.as_ref().map(|call| call.location)
    }

    /// Puts `context`, such as a file's name, in front of the message.
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Error {
        self.prefixed(&context)
    }

    #[cold]
    #[inline(never)]
    fn prefixed(mut self, context: &dyn fmt::Display) -> Error {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Keeps the underlying error, for [`std::error::Error::source`].
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        self.0.source = Some(source.into());
        self
    }

    /// Ops call other ops, and each overwrites this on the way out, so the user sees the outermost.
    pub(crate) fn in_call(
        mut self,
        op: &'static str,
        operands: Vec<String>,
        location: &'static Location<'static>,
    ) -> Error {
        if !self.0.pinned {
            self.0.call = Some(Call { op, operands, location });
        }
        self
    }

    pub(crate) fn pinned(mut self) -> Error {
        self.0.pinned = self.0.call.is_some();
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(call) = &self.0.call else { return f.write_str(&self.0.message) };
        write!(f, "{}: {}", call.op, self.0.message)?;
        match call.operands.as_slice() {
            [] => {}
            [only] => write!(f, ": {only}")?,
            [most @ .., last] => write!(f, ": {} and {last}", most.join(", "))?,
        }
        write!(f, ", at {}:{}", call.location.file(), call.location.line())
    }
}

// `unwrap` and `main` print this form, so it is the readable one too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// Out of line, since `format!` at each of a thousand checks would lengthen both the code and the build.
#[cold]
#[inline(never)]
pub fn formatted_error(kind: ErrorKind, message: fmt::Arguments<'_>) -> Error {
    Error::new(kind, fmt::format(message))
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error::new(ErrorKind::Io, error.to_string()).with_source(error)
    }
}

/// Returns an error of the named kind with a formatted message.
#[doc(hidden)]
#[macro_export]
macro_rules! __bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::internal::formatted_error($crate::ErrorKind::$kind, format_args!($($message)+)))
    };
}

/// Returns an error of the named kind unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! __ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::__bail!($kind, $($message)+);
        }
    }};
}

pub use {__bail as bail, __ensure as ensure};
