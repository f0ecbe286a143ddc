//! All of a language model in one GGUF file.

use std::panic::resume_unwind;
use std::path::Path;
use std::thread;

use tensor_core::{Device, Result};

use super::Generator;
use crate::checkpoint::Gguf;
use crate::{ChatTemplate, Decoder, GenerationOptions, Tokenizer};

impl Generator {
    pub(super) fn from_gguf(file: &Gguf, device: &Device) -> Result<Generator> {
        // Building the tokenizer takes as long as loading a small network.
        let vocabulary = || Tokenizer::from_gguf(file.metadata(), &file.config);
        let (decoder, vocabulary) = thread::scope(|scope| {
            let beside = thread::Builder::new().spawn_scoped(scope, vocabulary);
            let decoder = Decoder::from_gguf(file, device);
            (
                decoder,
                beside.map_or_else(|_| vocabulary(), |own| own.join().unwrap_or_else(|cause| resume_unwind(cause))),
            )
        });
        let (decoder, (tokenizer, special)) = (decoder?, vocabulary?);
        let template = ChatTemplate::from_gguf(&file.config, &tokenizer, &special)?;
        let defaults = GenerationOptions::from_gguf(&file.config, &special.ends)?;
        Ok(Generator { decoder, tokenizer: Some(tokenizer), template, defaults })
    }

    /// Writes a GGUF file that llama.cpp runs: the weights as they are stored, the tokenizer, the chat template, the end
    /// tokens and how to sample. A network or a tokenizer that would answer differently there is refused, but for
    /// what GGUF has no words for: there, text is not normalised to NFC, and SentencePiece puts a space after every
    /// special token. Where llama.cpp has no sliding window, the file's context ends at the window.
    ///
    /// ```no_run
    /// # use tensor_core::Quantization;
    /// # use tensor_models::{Generator, Pretrained};
    /// let source = Pretrained::new("HuggingFaceTB/SmolLM2-135M-Instruct").with_quantization(Quantization::Q4_0);
    /// Generator::load(source, &tensor_cpu::device())?.save_gguf("smol-q4_0.gguf")?;
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    pub fn save_gguf(&self, path: impl AsRef<Path>) -> Result<()> {
        let Some(tokenizer) = &self.tokenizer else {
            crate::error::bail!(InvalidArgument, "a GGUF file needs a tokenizer")
        };
        let (mut metadata, mut special) =
            self.template.as_ref().map(|template| template.to_gguf(tokenizer)).transpose()?.unwrap_or_default();
        let (sampling, ends) = self.defaults.to_gguf();
        let first = special.ends.first().copied();
        special.ends.extend(ends.iter().filter(|&&end| Some(end) != first));
        metadata.extend(tokenizer.to_gguf(self.decoder.vocabulary_size(), &special)?.into_iter().chain(sampling));
        let (network, tensors) = self.decoder.to_gguf()?;
        metadata.extend(network);
        tensor_io::save_gguf(path, &tensors, &metadata)
    }
}
