//! What a generation gives back.

use std::fmt;

use tensor_core::Result;

use crate::error::bail;

/// Why a text ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Finish {
    /// The model chose an end token.
    EndToken,
    /// The text reached a stop string.
    StopString,
    /// It has as many tokens as were asked for.
    MaxTokens,
    /// The model's context has no room for another token, so the text may be unfinished.
    ContextFull,
}

/// One generated token, and the text that came with it. It displays as that text.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub(super) token: u32,
    pub(super) text: String,
    pub(super) log_probability: Option<f32>,
    pub(super) alternatives: Vec<(u32, f32)>,
    pub(super) finish: Option<Finish>,
}

impl Piece {
    /// The token's id.
    pub fn token(&self) -> u32 {
        self.token
    }

    /// Whole characters. Part of a character, or what may be the start of a stop string, comes with a later piece.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The token's log-probability, if [asked for](crate::GenerationOptions::with_log_probabilities).
    pub fn log_probability(&self) -> Option<f32> {
        self.log_probability
    }

    /// The likeliest tokens at this position with their log-probabilities, best first, as many as were asked for.
    pub fn alternatives(&self) -> &[(u32, f32)] {
        &self.alternatives
    }

    /// Why the text ends, if this is its last piece.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// Whether nothing follows this outcome of a step.
    pub(crate) fn is_last(outcome: &Result<Piece>) -> bool {
        !outcome.as_ref().is_ok_and(|piece| piece.finish.is_none())
    }
}

impl fmt::Display for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// A whole generated text. It displays as that text.
#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    text: String,
    pieces: Vec<Piece>,
    finish: Finish,
}

impl Completion {
    pub(crate) fn collect(pieces: impl IntoIterator<Item = Result<Piece>>) -> Result<Completion> {
        let pieces = pieces.into_iter().collect::<Result<Vec<_>>>()?;
        let Some(finish) = pieces.last().and_then(Piece::finish) else { bail!(Other, "the text has no last piece") };
        Ok(Completion { text: pieces.iter().map(Piece::text).collect(), pieces, finish })
    }

    /// The text, without the prompt, special tokens and a stop string.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The generated ids, with the end token if there was one.
    pub fn tokens(&self) -> Vec<u32> {
        self.pieces.iter().map(Piece::token).collect()
    }

    /// Each token, with its log-probabilities.
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// Why it ended.
    pub fn finish(&self) -> Finish {
        self.finish
    }
}

impl fmt::Display for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
