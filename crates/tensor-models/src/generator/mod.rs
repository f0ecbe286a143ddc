//! The task of continuing a text.

mod batch;
mod gguf;
mod prefix;
mod prompt;
mod samples;
mod stream;

use std::collections::BTreeMap;

use tensor_core::{Device, Result};
use tensor_nn::Module;

pub use self::batch::{Batch, RequestId};
pub(crate) use self::prefix::Prefix;
pub use self::prompt::Prompt;
use self::prompt::PromptKind;
pub use self::stream::Stream;
use crate::checkpoint::{Checkpoint, Gguf};
use crate::error::{bail, ensure, refuse_training};
use crate::generation::{Continuation, TextStream};
use crate::long_text::refuse_far_over;
use crate::{Chat, ChatTemplate, Completion, Decoder, GenerationOptions, Pretrained, Tokenizer};

/// A language model with its tokenizer, its chat template and its generation settings. Threads can share one.
///
/// ```no_run
/// # use tensor_models::{GenerationOptions, Generator};
/// let generator = Generator::load("openai-community/gpt2", &tensor_cpu::device())?;
/// let options = GenerationOptions::new().with_max_tokens(40);
/// println!("{}", generator.generate("Once upon a time", &options)?);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Generator {
    decoder: Decoder,
    tokenizer: Option<Tokenizer>,
    template: Option<ChatTemplate>,
    defaults: GenerationOptions,
}

impl Generator {
    /// Loads a model of one of the [`Decoder`]'s families, from a folder, a repository or a GGUF file.
    pub fn load(source: impl Into<Pretrained>, device: &Device) -> Result<Generator> {
        let source = source.into();
        if source.is_gguf() {
            return Generator::from_gguf(&Gguf::open(&source)?, device);
        }
        let checkpoint = &Checkpoint::open(source)?;
        let (decoder, (defaults, tokenizer, template)) = Decoder::from_checkpoint(checkpoint, device, || {
            let defaults = GenerationOptions::from_checkpoint(checkpoint)?;
            Ok((defaults, Tokenizer::from_checkpoint(checkpoint)?, ChatTemplate::from_checkpoint(checkpoint)?))
        })?;
        Ok(Generator { decoder, tokenizer: Some(tokenizer), template, defaults })
    }

    /// Generates with a network that you have made or trained, and sets it to evaluation. It has no end token, but
    /// for those of [`with_end_tokens`](GenerationOptions::with_end_tokens). Until it gets a tokenizer, its prompts must
    /// be ids and its texts are empty.
    pub fn new(decoder: Decoder) -> Generator {
        decoder.eval();
        Generator { decoder, tokenizer: None, template: None, defaults: GenerationOptions::new() }
    }

    /// Another tokenizer.
    #[must_use]
    pub fn with_tokenizer(self, tokenizer: Tokenizer) -> Generator {
        Generator { tokenizer: Some(tokenizer), ..self }
    }

    /// Another chat template.
    #[must_use]
    pub fn with_chat_template(self, template: ChatTemplate) -> Generator {
        Generator { template: Some(template), ..self }
    }

    /// The network, which can be adapted, quantized and trained in place. After training, call its `eval()`.
    pub fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// The tokenizer, which a loaded model always has.
    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        self.tokenizer.as_ref()
    }

    /// The chat template, which only models tuned for conversations have.
    pub fn chat_template(&self) -> Option<&ChatTemplate> {
        self.template.as_ref()
    }

    /// The continuation of a text, or the answer to a conversation. A prompt longer than the context is an error.
    pub fn generate(&self, prompt: impl Into<Prompt>, options: &GenerationOptions) -> Result<Completion> {
        Completion::collect(self.stream(prompt, options)?)
    }

    /// The same a token at a time, each computed when it is asked for.
    pub fn stream(&self, prompt: impl Into<Prompt>, options: &GenerationOptions) -> Result<Stream<'_>> {
        Ok(Stream::new(&self.decoder, self.start(prompt.into(), options)?))
    }

    /// What [`generate`](Generator::generate) gives for each prompt, computed together.
    pub fn generate_all(
        &self,
        prompts: impl IntoIterator<Item: Into<Prompt>>,
        options: &GenerationOptions,
    ) -> Result<Vec<Completion>> {
        let (mut batch, mut texts) = (self.batch(), BTreeMap::<_, Vec<_>>::new());
        for (index, prompt) in prompts.into_iter().enumerate() {
            batch.add(prompt, options).map_err(|error| error.context(format_args!("prompt {index}")))?;
        }
        while !batch.is_empty() {
            for (request, piece) in batch.step() {
                texts.entry(request).or_default().push(Ok(piece?));
            }
        }
        texts.into_values().map(Completion::collect).collect()
    }

    /// A batch without requests.
    pub fn batch(&self) -> Batch<'_> {
        Batch::new(self)
    }

    /// A conversation without messages. It is an error if the model has no chat template.
    pub fn chat(&self) -> Result<Chat<'_>> {
        self.required_template()?;
        Ok(Chat::new(self))
    }

    /// The ids that the network gets for `prompt`.
    pub fn tokens(&self, prompt: impl Into<Prompt>) -> Result<Vec<u32>> {
        match prompt.into().0 {
            PromptKind::Tokens(tokens) => Ok(tokens),
            PromptKind::Text(text) => self.required_tokenizer()?.encode(&text),
            PromptKind::Messages(messages) => {
                self.required_template()?.encode(&messages, true, self.required_tokenizer()?)
            }
        }
    }

    pub(crate) fn start(&self, prompt: Prompt, options: &GenerationOptions) -> Result<Continuation> {
        refuse_training(self.decoder.is_training())?;
        let context = self.decoder.context_length();
        match &prompt.0 {
            PromptKind::Tokens(_) => {}
            PromptKind::Text(text) => refuse_far_over(text, context, self.required_tokenizer()?)?,
            PromptKind::Messages(messages) => {
                let text = self.required_template()?.render(messages, true)?;
                refuse_far_over(&text, context, self.required_tokenizer()?)?;
            }
        }
        let is_answer = matches!(prompt.0, PromptKind::Messages(_));
        let (tokens, vocabulary) = (self.tokens(prompt)?, self.decoder.vocabulary_size());
        let greatest = tokens.iter().copied().max().unwrap_or(0);
        ensure!(
            (greatest as usize) < vocabulary,
            Index,
            "the prompt has token {greatest}, but the model only {vocabulary} tokens"
        );
        options.check_end_tokens(vocabulary)?;
        let text = self
            .tokenizer
            .as_ref()
            .map(|tokenizer| TextStream::after(tokenizer, if is_answer { &[] } else { &tokens }));
        Continuation::new(&options.or(&self.defaults), text.transpose()?, &tokens, context)
    }

    fn required_tokenizer(&self) -> Result<&Tokenizer> {
        let Some(tokenizer) = &self.tokenizer else {
            bail!(InvalidArgument, "without a tokenizer, a prompt must be ids")
        };
        Ok(tokenizer)
    }

    fn required_template(&self) -> Result<&ChatTemplate> {
        let Some(template) = &self.template else {
            bail!(Unsupported, "the model has no chat template, so it can only continue a text")
        };
        Ok(template)
    }
}
