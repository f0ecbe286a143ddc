//! From logits to text, for any network that writes one token at a time.

mod continuation;
mod defaults;
mod gguf;
mod options;
mod output;
mod sampler;
mod stop;

pub(crate) use continuation::Continuation;
pub use options::GenerationOptions;
pub use output::{Completion, Finish, Piece};

pub(crate) use crate::tokenizer::TextStream;
