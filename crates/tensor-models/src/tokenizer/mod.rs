//! Text to token ids and back.

mod byte_level;
mod gguf;
mod sentence_piece;
mod settings;
mod stream;
mod word_piece;

use std::collections::HashMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde_json::{Value, json};
use tensor_core::{Error, ErrorKind, Result};
use tokenizers::{AddedToken, AddedVocabulary, Model, OffsetReferential, OffsetType, PreTokenizer};

pub(crate) use self::gguf::SpecialTokens;
pub(crate) use self::settings::TokenizerSettings;
pub(crate) use self::stream::TextStream;
use crate::Pretrained;
use crate::checkpoint::{Checkpoint, Gguf};
use crate::error::brief;

/// The largest in use, with a quarter of a million tokens, take 35 MiB.
const MAX_BYTES: u64 = 256 << 20;

/// The first of these that a model has is its vocabulary.
const FILES: [&str; 3] = ["tokenizer.json", "vocab.txt", "vocab.json"];

/// A model's tokenizer. It neither pads nor truncates. A clone is cheap.
///
/// ```no_run
/// let tokenizer = tensor_models::Tokenizer::load("openai-community/gpt2")?;
/// let ids = tokenizer.encode("Hello world")?;
/// assert_eq!(tokenizer.decode(&ids)?, "Hello world");
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer {
    inner: Arc<tokenizers::Tokenizer>,
    /// Of a SentencePiece vocabulary from GGUF. `inner` then gives single characters, which merge by these.
    scores: Option<Arc<[f32]>>,
    /// Whether decoding takes out the spaces before punctuation.
    cleans_spaces: bool,
}

impl Tokenizer {
    /// Reads the model's `tokenizer.json`, or else BERT's `vocab.txt` or GPT-2's `vocab.json` and `merges.txt`, with the
    /// settings of `tokenizer_config.json`. Of a GGUF file it reads the vocabulary.
    pub fn load(source: impl Into<Pretrained>) -> Result<Tokenizer> {
        match source.into() {
            source if source.is_gguf() => {
                let file = Gguf::open(&source)?;
                Ok(Tokenizer::from_gguf(file.metadata(), &file.config)?.0)
            }
            source => Tokenizer::from_checkpoint(&Checkpoint::open(source)?),
        }
    }

    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Tokenizer> {
        let (settings, mut found) = (TokenizerSettings::read(checkpoint)?, None);
        for name in FILES {
            if found.is_none() && checkpoint.optional_file(name)?.is_some() {
                found = Some(name);
            }
        }
        let name = found.unwrap_or(FILES[0]);
        let file = checkpoint.file(name)?;
        let settings = if name == FILES[0] { settings } else { settings.with_added_tokens(checkpoint)? };
        let text = file.read_text(MAX_BYTES)?;
        let json = match name {
            "vocab.txt" => word_piece::tokenizer_json(&text, &settings)?,
            "vocab.json" => {
                byte_level::tokenizer_json(&text, &checkpoint.file("merges.txt")?.read_text(MAX_BYTES)?, &settings)?
            }
            _ => text,
        };
        let mut inner = guarded(|| json.parse::<tokenizers::Tokenizer>()).map_err(|error| error.context(&file))?;
        inner.with_truncation(None).map_err(tokenizer_error)?.with_padding(None);
        // Parts that do not fit each other panic only when they are used.
        let trial = || Ok([inner.encode_fast("a", true), inner.encode_fast(("a", "a"), true)].map(drop));
        guarded(trial).map_err(|error| error.context(&file))?;
        settings.apply(&mut inner)?;
        Ok(Tokenizer { cleans_spaces: settings.cleans_spaces(&inner)?, inner: Arc::new(inner), scores: None })
    }

    pub(crate) fn inner(&self) -> &tokenizers::Tokenizer {
        &self.inner
    }

    /// The ids of `text`, with the special tokens that the model expects around a text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.ids(text, true)
    }

    /// The ids of `text` alone.
    pub fn encode_bare(&self, text: &str) -> Result<Vec<u32>> {
        self.ids(text, false)
    }

    fn ids(&self, text: &str, adds_special_tokens: bool) -> Result<Vec<u32>> {
        Ok(self.merged(guarded(|| self.inner.encode_fast(text, adds_special_tokens))?.get_ids().to_vec()))
    }

    /// The ids of `text` alone, with these added tokens in place of the model's. `check` gets each other id, with the
    /// word that it is a part of.
    pub(crate) fn encode_with(
        &self,
        text: &str,
        added: &HashMap<u32, AddedToken>,
        check: impl Fn(&str, u32) -> Result<()>,
    ) -> Result<Vec<u32>> {
        let (model, normalizer) = (self.inner.get_model(), self.inner.get_normalizer());
        let mut vocabulary = AddedVocabulary::new();
        let words = guarded(|| {
            vocabulary.add_tokens(added.values().cloned(), model, normalizer)?;
            let mut words = vocabulary.extract_and_normalize(normalizer, text);
            self.inner.get_pre_tokenizer().map_or(Ok(()), |own| own.pre_tokenize(&mut words)).map(|()| words)
        })?;
        let own_ids: HashMap<_, _> = added
            .iter()
            .filter_map(|(&id, token)| Some((vocabulary.token_to_id(&token.content, model)?, id)))
            .collect();
        let mut ids = Vec::new();
        for (word, _, found) in words.get_splits(OffsetReferential::Original, OffsetType::None) {
            match found {
                Some(found) => ids.extend(found.iter().map(|token| own_ids[&token.id])),
                None => guarded(|| model.tokenize(word))?
                    .into_iter()
                    .try_for_each(|token| check(word, token.id).map(|()| ids.push(token.id)))?,
            }
        }
        Ok(self.merged(ids))
    }

    fn merged(&self, ids: Vec<u32>) -> Vec<u32> {
        match &self.scores {
            Some(scores) => sentence_piece::merge(&ids, &self.inner, scores),
            None => ids,
        }
    }

    /// The text of `ids`, without the special tokens. A stray byte or a cut character becomes one U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let mut stream = TextStream::new(self);
        Ok(ids.iter().map(|&id| stream.push(id)).collect::<Result<String>>()? + &stream.flush())
    }

    /// The id of a token, as the vocabulary spells it.
    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").finish_non_exhaustive()
    }
}

/// A special token, as `tokenizer.json` lists it.
fn added_token(token: &str, id: usize) -> Value {
    json!({
        "id": id, "content": token, "special": true, "normalized": false,
        "single_word": false, "lstrip": false, "rstrip": false,
    })
}

/// What puts these tokens before and after a text, as `tokenizer.json` has it.
fn tokens_around(start: Option<(&str, u32)>, end: Option<(&str, u32)>) -> Value {
    let token = |(_, id): (&str, u32)| json!({"SpecialToken": {"id": id.to_string(), "type_id": 0}});
    let text = |name| [json!({"Sequence": {"id": name, "type_id": 0}})];
    let single: Vec<_> = start.map(token).into_iter().chain(text("A")).chain(end.map(token)).collect();
    let entry =
        |(token, id): (&str, u32)| (id.to_string(), json!({"id": id.to_string(), "ids": [id], "tokens": [token]}));
    let tokens: serde_json::Map<_, _> = start.into_iter().chain(end).map(entry).collect();
    let pair = [&single[..], &text("B")].concat();
    json!({"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": tokens})
}

pub(crate) fn tokenizer_error(error: tokenizers::Error) -> Error {
    Error::new(ErrorKind::Format, format!("the tokenizer failed: {}", brief(error)))
}

/// Calls the library of tokenizers, which panics on some damaged files.
fn guarded<T>(call: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err("its file is damaged".into())).map_err(tokenizer_error)
}
