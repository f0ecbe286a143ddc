//! Pretrained networks from Hugging Face, and the tasks that they do.
//!
//! A task takes text, pixels or samples. A network is a [`Module`](tensor_nn::Module) with the parameter names of
//! Transformers, and can be trained. Each has `load(source, &device)`, where the source is a folder, a Hugging Face id
//! or a [`Pretrained`].

#![forbid(unsafe_code)]
#![allow(dead_code, unused_imports)]

mod activation;
mod chat;
mod checkpoint;
mod decoder;
mod error;
mod generation;
mod generator;
mod tokenizer;

pub use chat::{Chat, ChatTemplate, Message, Reply};
pub use checkpoint::Pretrained;
pub use decoder::{Decoder, DecoderCache};
pub use generation::{Completion, Finish, GenerationOptions, Piece};
pub use generator::{Batch, Generator, Prompt, RequestId, Stream};
pub use tokenizer::Tokenizer;
