//! The networks of the examples, the benchmark and the conformance runner, written with the public API only.
//!
//! Each that has a PyTorch counterpart has its parameter names, so the same weights load into both.

#![forbid(unsafe_code)]

mod classifiers;
mod gpt;
mod nnue;

pub use classifiers::{cnn, mlp};
pub use gpt::{Gpt, GptConfig};
pub use nnue::Nnue;
