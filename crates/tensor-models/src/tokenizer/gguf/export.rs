//! From a tokenizer to a vocabulary in GGUF. What was written is read back, and must give the same ids.

use serde::Deserialize;
use tensor_core::Result;
use tensor_io::GgufValue;
use tokenizers::{OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, PreTokenizerWrapper};

use super::splits::{SPLITTERS, Splitter};
use super::*;
use crate::checkpoint::settings;
use crate::error::{bail, ensure};

/// Each known way of splitting cuts it differently. It is in NFC, since llama.cpp does not normalise.
const PROBE: &str = "She's said: \"we'RE theBest\",  1234567 times  8 (x+=y^2)|`z`.\r\n\n\tpath/to/\n/file...\n \
                     Grüße, мир! 日本語かな 한국어 हिन्दी ٣٤٥ 🦀 ½   end  ";

/// The part of `tokenizer.json` that has no accessors.
#[derive(Deserialize)]
struct Model {
    r#type: String,
    #[serde(default)]
    merges: Vec<(String, String)>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
    unk_token: Option<String>,
}

impl Tokenizer {
    /// `size` is the network's vocabulary, which may have spare rows.
    pub(crate) fn to_gguf(&self, size: usize, special: &SpecialTokens) -> Result<Metadata> {
        let model = serde_json::to_value(self.inner.get_model()).and_then(serde_json::from_value::<Model>);
        let Some(mut model) = model.ok().filter(|model| model.r#type == "BPE") else {
            bail!(Unsupported, "GGUF can hold only a byte-level or a SentencePiece tokenizer with merges")
        };
        // A byte-level vocabulary may have the flag too, to no effect.
        model.byte_fallback &= self.token_id(SPACE).is_some();
        let (tokens, types) = self.listed(size, &model)?;
        let mut own = vec![("tokens", tokens.into()), ("token_type", types.into())];
        if model.byte_fallback {
            let first = self.encode_bare("a")?.first().and_then(|&id| self.inner.id_to_token(id));
            own.push(("add_space_prefix", first.is_some_and(|token| token.starts_with(SPACE)).into()));
            own.extend([("model", "llama".into()), ("scores", self.ranked(size, &model).into())]);
            own.extend(
                model.unk_token.and_then(|token| self.token_id(&token)).map(|id| ("unknown_token_id", id.into())),
            );
        } else {
            let merges: Vec<_> = model.merges.iter().map(|(left, right)| format!("{left} {right}")).collect();
            own.extend([
                ("model", "gpt2".into()),
                ("pre", self.splitter(&model)?.names[0].into()),
                ("merges", merges.into()),
            ]);
        }
        let (bare, whole) = (self.encode_bare(PROBE)?, self.encode(PROBE)?);
        let start = whole.first().copied().filter(|_| !whole.starts_with(&bare));
        own.extend([("add_bos_token", start.is_some().into()), ("add_eos_token", (!whole.ends_with(&bare)).into())]);
        own.extend(start.or(special.start).map(|id| ("bos_token_id", id.into())));
        own.extend(END_KEYS.into_iter().zip(special.ends.iter().map(|&id| GgufValue::from(id))));

        let mut metadata: Metadata = own.into_iter().map(|(key, value)| (format!("{PREFIX}.{key}"), value)).collect();
        let strips = self.inner.get_added_tokens_decoder().values().any(|token| token.rstrip);
        if strips && PHI3_KEEPS_SPACES.iter().chain(&["</s>"]).all(|token| self.token_id(token).is_some()) {
            metadata.insert("general.name".into(), "Phi-3".into());
        }
        let (read_back, found) = Tokenizer::from_gguf(&metadata, &settings(&metadata, "the GGUF file"))?;
        ensure!(read_back.encode(PROBE)? == whole, Unsupported, "in GGUF this model's tokenizer would give other ids");
        // Without one, llama.cpp ends a byte-level text at token 11, whatever that is.
        if let (true, Some(&end)) = (special.ends.is_empty(), found.ends.first()) {
            metadata.insert(format!("{PREFIX}.{}", END_KEYS[0]), end.into());
        }
        let has_ends = special.ends.iter().all(|end| found.ends.contains(end));
        ensure!(has_ends, Unsupported, "GGUF can name {} end tokens, not {}", END_KEYS.len(), special.ends.len());
        Ok(metadata)
    }

    /// Each token, and its type.
    fn listed(&self, size: usize, model: &Model) -> Result<(Vec<String>, Vec<i32>)> {
        let (added, count) = (self.inner.get_added_tokens_decoder(), self.inner.get_vocab_size(true));
        ensure!(count <= size, Unsupported, "the tokenizer has {count} tokens, but the network only {size}");
        let entry = |id: u32| match (self.inner.id_to_token(id), added.get(&id)) {
            (None, _) => (format!("{SPARE}{id}]"), UNUSED),
            (Some(token), _) if model.byte_fallback && model.unk_token.as_ref() == Some(&token) => (token, UNKNOWN),
            // Gemma's runs of spaces are merged like text, since spaces are replaced only after added tokens are found.
            (Some(token), _) if model.byte_fallback && token.trim_start_matches(SPACE).is_empty() => (token, NORMAL),
            (Some(token), Some(added)) => (token, if added.special { CONTROL } else { USER_DEFINED }),
            (Some(token), _) if model.byte_fallback && token.len() == 6 && token.starts_with("<0x") => (token, BYTE),
            (Some(token), _) => (token, NORMAL),
        };
        Ok((0..size as u32).map(entry).unzip())
    }

    /// The scores by which SentencePiece merges in the same order.
    fn ranked(&self, size: usize, model: &Model) -> Vec<f32> {
        let mut scores = vec![f32::MIN; size];
        let known = self.scores.iter().flat_map(|scores| scores.iter());
        scores.iter_mut().zip(known).filter(|(_, known)| !known.is_nan()).for_each(|(score, known)| *score = *known);
        for (rank, (left, right)) in model.merges.iter().enumerate().rev() {
            if let Some(score) = self.token_id(&format!("{left}{right}")).and_then(|id| scores.get_mut(id as usize)) {
                *score = -(rank as f32);
            }
        }
        scores
    }

    /// The one that cuts [`PROBE`] alike. Whether it takes words whole matters less, and only breaks a tie.
    fn splitter(&self, model: &Model) -> Result<&'static Splitter> {
        let words = |pre_tokenizer: Option<&PreTokenizerWrapper>| -> Result<Vec<String>> {
            let mut text = PreTokenizedString::from(PROBE);
            pre_tokenizer.map_or(Ok(()), |own| own.pre_tokenize(&mut text)).map_err(tokenizer_error)?;
            let splits = text.get_splits(OffsetReferential::Original, OffsetType::None);
            Ok(splits.into_iter().map(|(word, ..)| word.to_owned()).collect())
        };
        let (own, mut splitters) = (words(self.inner.get_pre_tokenizer())?, Vec::from_iter(&SPLITTERS));
        splitters.sort_by_key(|splitter| splitter.is_like_llama3 != model.ignore_merges);
        for splitter in splitters {
            if words(Some(&splitter.pre_tokenizer()?))? == own {
                return Ok(splitter);
            }
        }
        bail!(Unsupported, "GGUF has no name for the way in which this model's tokenizer splits a text")
    }
}
