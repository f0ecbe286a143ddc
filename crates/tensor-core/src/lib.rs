//! Tensors with PyTorch's semantics, automatic differentiation and automatic fusion.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod backend;
mod call;
mod device;
mod dtype;
mod error;
mod layout;
mod shape;

pub use device::{Counters, Device};
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use shape::Shape;
