//! Pretrained networks from Hugging Face, and the tasks that they do.
//!
//! A task takes text, pixels or samples. A network is a [`Module`](tensor_nn::Module) with the parameter names of
//! Transformers, and can be trained. Each has `load(source, &device)`, where the source is a folder, a Hugging Face id
//! or a [`Pretrained`].

#![forbid(unsafe_code)]
#![allow(dead_code, unused_imports)]

mod activation;
mod checkpoint;
mod error;
mod generation;
mod tokenizer;

pub use checkpoint::Pretrained;
pub use generation::{Completion, Finish, GenerationOptions, Piece};
pub use tokenizer::Tokenizer;
