//! A stack that reads token ids.

use tensor_core::{DType, Device, Result, Tensor, no_grad};
use tensor_nn::{Dropout, Embedding, Init, KvCache, Layer, Module, Param};

use super::{Memory, Name, Stack, StackDescription, table};
use crate::Piece;
use crate::error::{bail, ensure, refuse_training};
use crate::generation::Continuation;
use crate::named::Named;

/// A batch of token ids, with what a tokenizer says about them.
///
/// ```
/// # use tensor_core::Tensor;
/// # use tensor_models::TextInputs;
/// let cpu = tensor_cpu::device();
/// let ids = Tensor::new([[101, 7592, 102], [101, 102, 0]], &cpu)?;
/// let inputs = TextInputs::new(&ids).with_mask(&ids.ne(0)?);
/// let the_same = TextInputs::padded(&[vec![101, 7592, 102], vec![101, 102]], &cpu)?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TextInputs {
    ids: Tensor,
    mask: Option<Tensor>,
    token_types: Option<Tensor>,
}

impl TextInputs {
    /// Integers `[batch, length]`, none of which is padding.
    pub fn new(ids: &Tensor) -> TextInputs {
        TextInputs { ids: ids.clone(), mask: None, token_types: None }
    }

    /// Rows of different lengths, padded on the right and masked.
    pub fn padded(rows: &[impl AsRef<[u32]>], device: &Device) -> Result<TextInputs> {
        let lengths: Vec<usize> = rows.iter().map(|row| row.as_ref().len()).collect();
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let mut ids = vec![0; rows.len() * longest];
        for (row, padded) in rows.iter().zip(ids.chunks_mut(longest.max(1))) {
            padded[..row.as_ref().len()].copy_from_slice(row.as_ref());
        }
        let inputs = TextInputs::new(&Tensor::from_vec(ids, [rows.len(), longest], device)?);
        if lengths.iter().all(|&length| length == longest) {
            return Ok(inputs);
        }
        let mask = lengths.iter().flat_map(|&length| (0..longest).map(move |position| position < length)).collect();
        Ok(inputs.with_mask(&Tensor::from_vec(mask, [rows.len(), longest], device)?))
    }

    /// Transformers' `attention_mask`, of the ids' shape: 0 or false at padding.
    pub fn with_mask(self, mask: &Tensor) -> TextInputs {
        TextInputs { mask: Some(mask.clone()), ..self }
    }

    /// Transformers' `token_type_ids`, of the ids' shape: which text of a pair a token is from. The default is 0.
    pub fn with_token_types(self, token_types: &Tensor) -> TextInputs {
        TextInputs { token_types: Some(token_types.clone()), ..self }
    }

    /// The ids, `[batch, length]`.
    pub fn ids(&self) -> &Tensor {
        &self.ids
    }

    /// The mask, if one was given or needed.
    pub fn mask(&self) -> Option<&Tensor> {
        self.mask.as_ref()
    }

    /// The mask as bools.
    pub(crate) fn is_token(&self) -> Result<Option<Tensor>> {
        self.mask.as_ref().map(|mask| mask.ne(0)).transpose()
    }

    /// The number of positions, once the shapes are seen to fit.
    fn checked_length(&self) -> Result<usize> {
        let shape = self.ids.shape();
        let &[_, length @ (1..)] = &shape[..] else {
            bail!(Shape, "the ids must be [batch, length] with a length of at least 1, not {shape}")
        };
        for (name, tensor) in [("mask", &self.mask), ("token types", &self.token_types)] {
            let other = tensor.as_ref().map_or(shape, Tensor::shape);
            ensure!(other == shape, Shape, "the {name} must have the ids' shape {shape}, not {other}");
        }
        Ok(length)
    }
}

#[derive(Clone)]
pub(crate) struct TokenDescription {
    pub words: Name,
    pub vocabulary: usize,
    /// The word whose row is never trained.
    pub padding: Option<usize>,
    pub positions: Option<Positions>,
    /// The table's name and rows.
    pub token_types: Option<(Name, usize)>,
    pub norm: Option<Name>,
    pub dropout: f64,
    pub stack: StackDescription,
}

impl TokenDescription {
    /// Nothing but the table of words before the stack.
    pub fn new(words: Name, vocabulary: usize, stack: StackDescription) -> Self {
        let (padding, positions, token_types, norm) = (None, None, None, None);
        TokenDescription { words, vocabulary, padding, positions, token_types, norm, dropout: 0.0, stack }
    }
}

/// A table with a row for each position.
#[derive(Clone, Copy)]
pub(crate) struct Positions {
    pub name: Name,
    pub rows: usize,
    /// In RoBERTa, this id has the position of the same number, and the other tokens are counted from the next.
    pub padding: Option<usize>,
}

impl Positions {
    /// The most tokens in a text.
    pub fn context(self) -> usize {
        self.rows.saturating_sub(self.padding.map_or(0, |padding| padding + 1))
    }
}

#[derive(Module)]
pub(crate) struct TokenStack {
    #[module(flatten)]
    words: Named<Embedding>,
    #[module(flatten)]
    positions: Option<Named<Embedding>>,
    #[module(flatten)]
    token_types: Option<Named<Embedding>>,
    #[module(flatten)]
    norm: Option<Named<Box<dyn Layer>>>,
    embedding_dropout: Dropout,
    #[module(flatten)]
    stack: Stack,
    #[module(skip)]
    counting: Option<Positions>,
}

impl TokenStack {
    pub fn new(description: &TokenDescription, init: &mut Init) -> Result<TokenStack> {
        let words = table(description.vocabulary, description.stack.sizes.width, description.padding, init)?;
        TokenStack::with_words(words, description, init)
    }

    /// On a table of words that another stack may share.
    pub fn with_words(words: Embedding, description: &TokenDescription, init: &mut Init) -> Result<TokenStack> {
        let TokenDescription { positions, token_types, norm, ref stack, .. } = *description;
        let width = stack.sizes.width;
        let mut named = |name, rows, padding| table(rows, width, padding, init).map(|table| Named::new(name, table));
        Ok(TokenStack {
            words: Named::new(description.words, words),
            positions: positions.map(|table| named(table.name, table.rows, table.padding)).transpose()?,
            token_types: token_types.map(|(name, rows)| named(name, rows, None)).transpose()?,
            norm: norm.map(|name| stack.norm.build(width, init).map(|norm| Named::new(name, norm))).transpose()?,
            embedding_dropout: Dropout::new(description.dropout, init)?,
            stack: Stack::new(stack, init)?,
            counting: positions,
        })
    }

    /// The table of words, `[vocabulary, width]`.
    pub fn words(&self) -> &Param {
        self.words.weight()
    }

    pub fn is_training(&self) -> bool {
        self.stack.mode.is_training()
    }

    pub fn has_token_types(&self) -> bool {
        self.token_types.is_some()
    }

    /// The most tokens that the table of positions has room for.
    pub fn context(&self) -> Option<usize> {
        self.counting.map(Positions::context)
    }

    /// An encoder's last hidden states, `[batch, length, width]`.
    pub fn encode(&self, inputs: &TextInputs) -> Result<Tensor> {
        self.stack.forward(self.embed(inputs, 0)?, inputs.is_token()?.as_ref(), None)
    }

    /// A decoder's last hidden states. It attends to `encoded`, where `is_token` is true.
    pub fn decode(&self, inputs: &TextInputs, encoded: &Tensor, is_token: Option<&Tensor>) -> Result<Tensor> {
        let (x, rows) = (self.embed(inputs, 0)?, encoded.size(0)?);
        ensure!(x.size(0)? == rows, Shape, "the encoder has a batch of {rows}, and the decoder one of {}", x.size(0)?);
        self.stack.forward(x, inputs.is_token()?.as_ref(), Some(&mut self.stack.memorize(encoded, is_token)?))
    }

    /// Prepares a decoder to write one text about `encoded`, `[1, length, width]`, step by step.
    pub fn start(&self, encoded: &Tensor) -> Result<Decoding<'_>> {
        refuse_training(self.is_training())?;
        let caches = vec![KvCache::new(); self.stack.blocks.len()];
        Ok(Decoding { decoder: self, memory: Memory { caches, ..self.stack.memorize(encoded, None)? } })
    }

    fn embed(&self, inputs: &TextInputs, past: usize) -> Result<Tensor> {
        let (ids, length) = (&inputs.ids, inputs.checked_length()?);
        let mut x = self.words.forward(ids)?;
        match (&self.token_types, &inputs.token_types) {
            (Some(table), Some(types)) => x = x.add(table.forward(types)?)?,
            (Some(table), None) => x = x.add(table.weight().tensor()?.select(0, 0)?)?,
            (None, Some(_)) => bail!(InvalidArgument, "token types were given, but this model has none"),
            (None, None) => {}
        }
        if let Some((table, counting)) = self.positions.as_ref().zip(self.counting) {
            let (end, context) = (past + length, counting.context());
            ensure!(
                end <= context,
                InvalidArgument,
                "a text has {end} tokens, but the model's context holds only {context}"
            );
            x = x.add(match counting.padding {
                None => table.weight().tensor()?.narrow(0, past, length)?,
                Some(padding) => {
                    let counts = ids.ne(padding)?.cast(DType::I64)?;
                    table.forward(&counts.cumsum(1)?.add(past)?.mul(&counts)?.add(padding)?)?
                }
            })?;
        }
        if let Some(norm) = &self.norm {
            x = norm.forward(&x)?;
        }
        self.embedding_dropout.forward(&x)
    }
}

/// A decoder in the middle of a text. After an error it is of no further use.
pub(crate) struct Decoding<'a> {
    decoder: &'a TokenStack,
    memory: Memory,
}

impl Decoding<'_> {
    /// Reads those of `tokens` that it has not yet, and gives the hidden state after the last, `[width]`.
    pub fn read(&mut self, tokens: &[u32]) -> Result<Tensor> {
        let (past, device) = (self.memory.past(), self.decoder.words().device());
        let ids = Tensor::from_slice(&tokens[past..], [1, tokens.len() - past], &device)?;
        let x = self.decoder.embed(&TextInputs::new(&ids), past)?;
        self.decoder.stack.forward(x, None, Some(&mut self.memory))?.select(0, 0)?.select(0, -1)
    }

    /// The pieces of `text`, each computed when it is asked for. `scores` turns a hidden state into logits.
    pub fn write(
        self,
        text: Continuation,
        scores: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> impl Iterator<Item = Result<Piece>> {
        let mut state = Some((self, text));
        std::iter::from_fn(move || {
            let (decoding, text) = state.as_mut()?;
            let piece = no_grad(|| scores(&decoding.read(text.tokens())?)).and_then(|logits| text.advance(&logits));
            if Piece::is_last(&piece) {
                state = None;
            }
            Some(piece)
        })
    }
}
