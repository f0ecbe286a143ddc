//! Pretrained networks from Hugging Face, and the tasks that they do.
//!
//! A task takes text, pixels or samples. A network is a [`Module`](tensor_nn::Module) with the parameter names of
//! Transformers, and can be trained. Each has `load(source, &device)`, where the source is a folder, a Hugging Face id
//! or a [`Pretrained`]. Threads can share either. A task refuses to run while its network is set to training.
//!
//! | To | Task | Network |
//! |---|---|---|
//! | Continue a text, or chat | [`Generator`] | [`Decoder`] |
//! | Embed, rerank or classify texts | [`Embedder`], [`Reranker`], [`TextClassifier`] | [`TextEncoder`] |
//! | Classify pictures | [`ImageClassifier`] | [`ImageEncoder`] |
//! | Match pictures with texts | | [`ClipModel`] |
//! | Write down speech | [`Transcriber`] | [`Whisper`] |
//! | Translate or summarise | [`TextToText`] | [`T5`] |

#![forbid(unsafe_code)]

mod activation;
mod chat;
mod checkpoint;
mod classifiers;
mod clip;
mod decoder;
mod embedder;
mod error;
mod generation;
mod generator;
mod image_encoder;
mod image_processor;
mod labels;
mod long_text;
mod named;
pub mod peft;
mod reranker;
mod t5;
mod text_batches;
mod text_encoder;
mod text_to_text;
mod tokenizer;
mod transcriber;
mod transformer;
mod whisper;

pub use chat::{Chat, ChatTemplate, Message, Reply};
pub use checkpoint::Pretrained;
pub use classifiers::{ImageClassifier, TextClassifier};
pub use clip::ClipModel;
pub use decoder::{Decoder, DecoderCache};
pub use embedder::Embedder;
pub use generation::{Completion, Finish, GenerationOptions, Piece};
pub use generator::{Batch, Generator, Prompt, RequestId, Stream};
pub use image_encoder::ImageEncoder;
pub use image_processor::ImageProcessor;
pub use labels::Prediction;
pub use reranker::Reranker;
pub use t5::T5;
pub use text_encoder::TextEncoder;
pub use text_to_text::TextToText;
pub use tokenizer::Tokenizer;
pub use transcriber::{Transcriber, Transcript};
pub use transformer::TextInputs;
pub use whisper::Whisper;
