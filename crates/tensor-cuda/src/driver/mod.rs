//! Safe handles on the CUDA driver, which is loaded when a device is first asked for.

#![allow(unsafe_code, reason = "this module is the driver's foreign interface")]

mod gpu;
mod module;
mod stream;

use std::ffi::CStr;
use std::ptr;

pub(crate) use cudarc::driver::sys;
pub use gpu::Properties;
pub(crate) use gpu::{Gpu, Place, gpu_count};
pub use module::LaunchConfig;
pub(crate) use module::{Function, LoadedModule};
pub use stream::{Event, Stream};
use tensor_core::{Error, ErrorKind, Result};

/// Calls the driver, and names the function if it fails.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($function), $crate::driver::sys::$function($($argument),*))
    };
}
use call;

fn check(function: &str, status: sys::CUresult) -> Result<()> {
    let kind = match status {
        sys::CUresult::CUDA_SUCCESS => return Ok(()),
        sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        _ => ErrorKind::Device,
    };
    let mut text = ptr::null();
    // SAFETY: the driver stores a pointer to a static C string, or null for a status that it does not know.
    let text = unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    Err(Error::new(kind, format!("{function} failed with {status:?}: {}", text.to_string_lossy())))
}

/// A handle of the driver's or of cuBLAS's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handle<P>(pub P);

// SAFETY: a handle is an opaque name that we never dereference, and both libraries take it from any thread.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above; they do their own locking.
unsafe impl<T> Sync for Handle<*mut T> {}
