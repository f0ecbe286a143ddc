//! The CPU backend of [`tensor_core`]: SIMD kernels chosen at run time, on all cores.
//!
//! [`device`] is all that most programs need. [`Builder`] makes a separate device with its own settings.

mod attention;
mod backend;
mod builder;
mod conv;
mod convert;
mod copy;
#[cfg(test)]
mod fixture;
mod gemm;
mod generate;
mod indexing;
mod linalg;
mod map;
mod math;
mod memory;
mod norm;
mod pooling;
mod quantized;
mod reduce;
mod rotary;
mod simd;
mod singles;
mod threads;
mod walk;

use backend::Cpu;
pub use builder::{Builder, device};
#[doc(hidden)]
pub use memory::with_failing_allocation;
