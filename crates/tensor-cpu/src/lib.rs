//! The CPU backend of [`tensor_core`]: SIMD kernels chosen at run time, on all cores.
//!
//! [`device`] is all that most programs need. [`Builder`] makes a separate device with its own settings.

mod alignment;
mod as_real;
mod attention;
mod backend;
mod bags;
mod blend;
mod builder;
mod complex_product;
mod conv;
mod convert;
mod copy;
mod distances;
mod fft;
#[cfg(test)]
mod fixture;
mod flip;
mod gemm;
mod generate;
mod indexing;
mod inference;
mod linalg;
mod map;
mod math;
mod memory;
mod norm;
mod pooling;
mod quantized;
mod recurrence;
mod reduce;
mod rotary;
mod sampling;
mod search;
mod simd;
mod threads;
mod topology;
mod triangle;
mod walk;

use backend::Cpu;
pub use builder::{Builder, device};
#[doc(hidden)]
pub use memory::with_failing_allocation;
