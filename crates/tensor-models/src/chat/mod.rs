//! The task of holding a conversation.

mod escape;
mod jinja;
mod template;

use std::iter::FusedIterator;

use tensor_core::{Result, TensorId};
use tensor_nn::Module;

pub use self::template::ChatTemplate;
use crate::generation::Continuation;
use crate::generator::Prefix;
use crate::{Completion, GenerationOptions, Generator, Piece};

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    role: String,
    content: String,
}

impl Message {
    /// A turn in any role that the model's template knows, such as `tool`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Message {
        Message { role: role.into(), content: content.into() }
    }

    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Message {
        Message::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Message {
        Message::new("user", content)
    }

    /// What the model says.
    pub fn assistant(content: impl Into<String>) -> Message {
        Message::new("assistant", content)
    }

    /// Who speaks.
    pub fn role(&self) -> &str {
        &self.role
    }

    /// What they say.
    pub fn content(&self) -> &str {
        &self.content
    }
}

/// A conversation with a model. Each turn reads only what the turns before it have not, unless the weights or the
/// adapters have changed since. A clone goes its own way.
///
/// ```no_run
/// # use tensor_models::{GenerationOptions, Generator};
/// let generator = Generator::load("HuggingFaceTB/SmolLM2-135M-Instruct", &tensor_cpu::device())?;
/// let (mut chat, options) = (generator.chat()?, GenerationOptions::new().with_max_tokens(100));
/// println!("{}", chat.reply("What is the capital of France?", &options)?);
/// println!("{}", chat.reply("And of Spain?", &options)?);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Chat<'a> {
    generator: &'a Generator,
    messages: Vec<Message>,
    prefix: Prefix,
    /// Each parameter that `prefix` was computed from, and its version then.
    weights: Vec<(TensorId, u64)>,
}

impl<'a> Chat<'a> {
    pub(crate) fn new(generator: &'a Generator) -> Chat<'a> {
        Chat { generator, messages: Vec::new(), prefix: Prefix::default(), weights: Vec::new() }
    }

    /// The conversation so far.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The same, to add a system message, to take a turn back, or to drop old turns when the context is full.
    pub fn messages_mut(&mut self) -> &mut Vec<Message> {
        &mut self.messages
    }

    /// Answers the user's `text`. Both join the conversation, unless there is an error.
    pub fn reply(&mut self, text: impl Into<String>, options: &GenerationOptions) -> Result<Completion> {
        Completion::collect(self.stream(text, options)?)
    }

    /// The same a token at a time. If the reply is dropped half way, the conversation has as much of it as was taken.
    pub fn stream(&mut self, text: impl Into<String>, options: &GenerationOptions) -> Result<Reply<'_>> {
        let question = Message::user(text);
        let asked: Vec<_> = self.messages.iter().chain([&question]).cloned().collect();
        let text = Some(self.generator.start(asked.into(), options)?);
        let Chat { generator, messages, prefix, weights } = self;
        let current = generator.decoder().parameters().iter().map(|param| (param.id(), param.version())).collect();
        if std::mem::replace(weights, current) != *weights {
            *prefix = Prefix::default();
        }
        Ok(Reply { generator, earlier: messages.len(), messages, prefix, question: Some(question), text })
    }
}

/// The [`Piece`]s of an answer in a [`Chat`], each computed when it is asked for.
#[derive(Debug)]
#[must_use = "nothing is generated until it is iterated"]
pub struct Reply<'a> {
    generator: &'a Generator,
    messages: &'a mut Vec<Message>,
    prefix: &'a mut Prefix,
    /// The number of messages before this turn.
    earlier: usize,
    /// Until the first piece.
    question: Option<Message>,
    /// Until the last.
    text: Option<Continuation>,
}

impl Reply<'_> {
    /// As [`next`](Iterator::next), without blocking; see [`Stream::next_async`](crate::Stream::next_async).
    pub async fn next_async(&mut self) -> Option<Result<Piece>> {
        let piece = self.prefix.extend_async(self.generator.decoder(), self.text.as_mut()?).await;
        Some(self.take_note(piece))
    }

    fn take_note(&mut self, piece: Result<Piece>) -> Result<Piece> {
        if let Some(question) = self.question.take() {
            self.messages.extend([question, Message::assistant("")]);
        }
        match &piece {
            Ok(piece) => self.messages[self.earlier + 1].content += piece.text(),
            Err(_) => self.messages.truncate(self.earlier),
        }
        if Piece::is_last(&piece) {
            self.text = None;
        }
        piece
    }
}

impl Iterator for Reply<'_> {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Result<Piece>> {
        let piece = self.prefix.extend(self.generator.decoder(), self.text.as_mut()?);
        Some(self.take_note(piece))
    }
}

impl FusedIterator for Reply<'_> {}
