//! Generates a text about another, with T5.

use tensor_core::{Device, Result, no_grad};

use crate::checkpoint::Checkpoint;
use crate::error::ensure;
use crate::generation::{Continuation, TextStream};
use crate::long_text::refuse_far_over;
use crate::t5::{self, MAX_INPUT_TOKENS};
use crate::{Completion, GenerationOptions, Piece, Pretrained, T5, Tokenizer};

/// T5 has no table of positions that would end a text, and a small one may repeat itself for ever. This is four times
/// the length that it was trained on.
const MAX_OUTPUT_TOKENS: usize = 2048;

/// Translates, summarises or answers with [`T5`]. It reads up to 8,192 tokens, and writes up to 2,048.
///
/// ```no_run
/// # use tensor_models::{GenerationOptions, TextToText};
/// let model = TextToText::load("google/flan-t5-small", &tensor_cpu::device())?;
/// println!("{}", model.generate("Translate English to German: The house is wonderful.", &GenerationOptions::new())?);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct TextToText {
    network: T5,
    tokenizer: Tokenizer,
    defaults: GenerationOptions,
    start_token: u32,
}

impl TextToText {
    /// Loads the network, its tokenizer and its `generation_config.json`.
    pub fn load(source: impl Into<Pretrained>, device: &Device) -> Result<TextToText> {
        const START: &str = "decoder_start_token_id";
        let checkpoint = Checkpoint::open(source)?;
        let (config, description) = (&checkpoint.config, t5::describe(&checkpoint.config)?);
        let start_token = checkpoint.config_or_empty("generation_config.json")?.or(START, config.or(START, 0)?)?;
        let (tokenizer, defaults) =
            (Tokenizer::from_checkpoint(&checkpoint)?, GenerationOptions::from_checkpoint(&checkpoint)?);
        Ok(TextToText {
            network: T5::from_checkpoint(description, &checkpoint, device)?,
            tokenizer,
            defaults,
            start_token,
        })
    }

    /// The network, which can be trained in place.
    pub fn network(&self) -> &T5 {
        &self.network
    }

    /// The whole text that the model writes for `source`.
    pub fn generate(&self, source: &str, options: &GenerationOptions) -> Result<Completion> {
        Completion::collect(self.stream(source, options)?)
    }

    /// The same text, a token at a time. The last piece says why it ends, and nothing follows an error.
    pub fn stream(
        &self,
        source: &str,
        options: &GenerationOptions,
    ) -> Result<impl Iterator<Item = Result<Piece>> + Send + use<'_>> {
        options.check_end_tokens(self.network.vocabulary_size())?;
        refuse_far_over(source, MAX_INPUT_TOKENS, &self.tokenizer)?;
        let stream = Some(TextStream::new(&self.tokenizer));
        let text = Continuation::new(&options.or(&self.defaults), stream, &[self.start_token], MAX_OUTPUT_TOKENS)?;
        let ids = self.tokenizer.encode(source)?;
        let length = ids.len();
        ensure!(length > 0, InvalidArgument, "the text has no tokens");
        ensure!(
            length <= MAX_INPUT_TOKENS,
            InvalidArgument,
            "the text has {length} tokens, over the limit of {MAX_INPUT_TOKENS}"
        );
        Ok(no_grad(|| self.network.start(&ids))?.write(text, |hidden| self.network.scores(hidden)))
    }
}
