//! The public op that is running on this thread, which errors and the profile are attributed to.

use std::cell::Cell;
use std::panic::Location;

use crate::Tensor;
use crate::args::Arg;
use crate::error::{Error, Result};

/// An op as the user called it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// The method's name.
    pub op: &'static str,
    /// The line that called it.
    pub location: &'static Location<'static>,
}

#[derive(Clone, Copy)]
struct Running {
    outermost: Option<Site>,
    backward: bool,
}

thread_local! {
    static RUNNING: Cell<Running> = const { Cell::new(Running { outermost: None, backward: false }) };
}

impl Site {
    /// The outermost op that is running. A GPU backend keeps it beside a kernel's fault flag.
    #[track_caller]
    pub fn current() -> Site {
        RUNNING.get().outermost.unwrap_or(Site { op: "kernel", location: Location::caller() })
    }

    /// Attributes an error to this call, whichever later call reports it.
    pub fn blame(self, error: Error) -> Error {
        error.in_call(self.op, Vec::new(), self.location).pinned()
    }
}

pub(crate) fn is_backward() -> bool {
    RUNNING.get().backward
}

/// Marks an op as running until it is dropped.
pub(crate) struct Call {
    site: Site,
    outer: Running,
}

impl Call {
    #[inline]
    #[track_caller]
    pub fn enter(op: &'static str) -> Call {
        let (site, outer) = (Site { op, location: Location::caller() }, RUNNING.get());
        RUNNING.set(Running { outermost: outer.outermost.or(Some(site)), ..outer });
        Call { site, outer }
    }

    /// Takes up an earlier call again, to compute its deferred result or its gradient.
    pub fn resume(site: Site, backward: bool) -> Call {
        Call { site, outer: RUNNING.replace(Running { outermost: Some(site), backward }) }
    }

    #[inline]
    pub fn finish<T>(self, result: Result<T>, operands: &dyn Operands) -> Result<T> {
        result.map_err(|error| self.attribute(error, operands))
    }

    #[cold]
    #[inline(never)]
    fn attribute(&self, error: Error, operands: &dyn Operands) -> Error {
        let mut descriptions = Vec::new();
        operands.describe(&mut descriptions);
        error.in_call(self.site.op, descriptions, self.site.location)
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        RUNNING.set(self.outer);
    }
}

/// Runs the body of a public op. Its errors name the op, the operands and the caller's line.
#[inline]
#[track_caller]
pub fn op<T>(name: &'static str, operands: impl Operands, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let call = Call::enter(name);
    call.finish(body(), &operands)
}

/// Runs a user's closure from inside an op, as if no op were running: its errors keep their own lines.
pub(crate) fn user_code<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = RUNNING.replace(Running { outermost: None, ..RUNNING.get() });
    let _restore = Call { site: Site::current(), outer };
    body().map_err(Error::pinned)
}

/// What an error lists: tensors, and options, lists and tuples of them.
pub trait Operands {
    /// Appends one entry for each tensor or scalar.
    fn describe(&self, descriptions: &mut Vec<String>);
}

#[doc(hidden)]
impl Operands for Tensor {
    fn describe(&self, descriptions: &mut Vec<String>) {
        descriptions.push(format!("{}{}", self.dtype(), self.shape()));
    }
}

impl Operands for Arg<'_> {
    fn describe(&self, descriptions: &mut Vec<String>) {
        match self {
            Arg::Tensor(tensor) => tensor.describe(descriptions),
            Arg::Scalar(scalar) => descriptions.push(scalar.to_string()),
        }
    }
}

impl<T: Operands + ?Sized> Operands for &T {
    fn describe(&self, descriptions: &mut Vec<String>) {
        (**self).describe(descriptions);
    }
}

impl<T: Operands> Operands for Option<T> {
    fn describe(&self, descriptions: &mut Vec<String>) {
        self.as_slice().describe(descriptions);
    }
}

impl<T: Operands> Operands for [T] {
    fn describe(&self, descriptions: &mut Vec<String>) {
        const LISTED: usize = 8;
        self.iter().take(LISTED).for_each(|operand| operand.describe(descriptions));
        if self.len() > LISTED {
            descriptions.push(format!("{} more", self.len() - LISTED));
        }
    }
}

impl Operands for () {
    fn describe(&self, _: &mut Vec<String>) {}
}

macro_rules! tuple_operands {
    ($(($($T:ident $field:tt),+))+) => {$(
        impl<$($T: Operands),+> Operands for ($($T,)+) {
            fn describe(&self, descriptions: &mut Vec<String>) {
                $(self.$field.describe(descriptions);)+
            }
        }
    )+};
}

tuple_operands!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
