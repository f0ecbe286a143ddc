//! A tokenizer from the vocabulary in a GGUF file. What the file leaves unsaid is as llama.cpp has it.

mod export;
mod splits;

use std::collections::HashSet;

use serde_json::json;
use tensor_core::Result;
use tensor_io::{GgufArray, GgufValue};
use tokenizers::decoders::byte_level::ByteLevel;
use tokenizers::models::bpe::{BPE, BpeBuilder, Vocab};
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper, PostProcessorWrapper};

use self::splits::SPLITTERS;
pub(super) use self::splits::TEKKEN;
use super::{Tokenizer, tokenizer_error, tokens_around};
use crate::checkpoint::{Config, Metadata};
use crate::error::brief;

const PREFIX: &str = "tokenizer.ggml";
/// How SentencePiece writes a space.
const SPACE: &str = "\u{2581}";

/// The types of tokens.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;
const BYTE: i32 = 6;

/// The keys of the tokens that end a text, a turn and a message.
const END_KEYS: [&str; 3] = ["eos_token_id", "eot_token_id", "eom_token_id"];
/// Those of the tokens that end the code for a gap: padding, and the start of another repository or file.
const GAP_END_KEYS: [&str; 3] = ["fim_pad_token_id", "fim_rep_token_id", "fim_sep_token_id"];
/// Many files name only one end token, so llama.cpp also stops at these.
const END_TOKENS: &str = "</s> <EOT> _<EOT> [EOT] [EOS] <eos> <end_of_turn> <end_of_utterance> <turn|> <|end|> \
    <|end_of_text|> <|endoftext|> <｜end▁of▁sentence｜> <|eom_id|> <|eot_id|> <|im_end|> <|return|> <|call|> <|calls|> \
    <|flush|> <|tool_response> <|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD] <|fim_repo|> <|repo_name|> <fim-repo> <REPO> \
    <reponame> <|file_sep|>";
/// How the names start that converters give to a network's spare rows.
const SPARE: &str = "[PAD";
/// All of Phi-3's other special tokens swallow the spaces after them. A file says so only by the model's name.
const PHI3_KEEPS_SPACES: [&str; 3] = ["<unk>", "<s>", "<|endoftext|>"];

/// The tokens that a chat template and a generation need to know.
#[derive(Default)]
pub(crate) struct SpecialTokens {
    pub start: Option<u32>,
    /// The first ends a text.
    pub ends: Vec<u32>,
}

/// What both kinds of vocabulary have.
struct Vocabulary<'a> {
    metadata: &'a Metadata,
    config: Config,
    tokens: &'a [String],
    types: Vec<i32>,
}

/// The array under this key, which has the type of this variant. It is empty if it is missing.
macro_rules! array {
    ($metadata:expr, $config:expr, $key:literal, $Variant:ident) => {
        match $metadata.get(&format!("{PREFIX}.{}", $key)) {
            Some(GgufValue::Array(GgufArray::$Variant(items))) => &items[..],
            None => &[],
            Some(_) => return Err($config.invalid(concat!($key, " must be an array of ", stringify!($Variant)))),
        }
    };
}

impl Tokenizer {
    pub(crate) fn from_gguf(metadata: &Metadata, settings: &Config) -> Result<(Tokenizer, SpecialTokens)> {
        let config = settings.under(PREFIX);
        let is_byte_level =
            config.look_up("model", &config.require::<String>("model")?, &[("gpt2", true), ("llama", false)])?;
        config.expect("remove_extra_whitespaces", false)?;
        let (tokens, types) = (array!(metadata, config, "tokens", String), array!(metadata, config, "token_type", I32));
        config.bounded("the number of tokens", tokens.len())?;
        let vocabulary = Vocabulary { metadata, config, tokens, types: mended_types(tokens, types) };
        vocabulary.check_length("token_type", types.len())?;
        let mut seen = HashSet::with_capacity(tokens.len());
        if let Some(token) = tokens.iter().find(|&token| !token.is_empty() && !seen.insert(token)) {
            return Err(vocabulary.config.invalid(format_args!("two tokens are {:?}", brief(token))));
        }
        let (mut inner, adds_start) =
            if is_byte_level { vocabulary.byte_level()? } else { vocabulary.sentence_piece()? };

        let special = vocabulary.special_tokens(is_byte_level)?;
        let name = settings.or("general.name", String::new())?.to_lowercase();
        let is_phi3 = name.contains("phi-3") || name.contains("phi3");
        let added = vocabulary.of_types(&[UNKNOWN, CONTROL, USER_DEFINED]).map(|(id, token, kind)| {
            let added = AddedToken::from(token, kind != USER_DEFINED || special.ends.contains(&id));
            added.normalized(false).rstrip(is_phi3 && !PHI3_KEEPS_SPACES.contains(&token))
        });
        inner.add_tokens(added).map_err(tokenizer_error)?;
        inner.with_post_processor(Some(vocabulary.post_processor(&special, adds_start)?));
        let scores = (!is_byte_level).then(|| vocabulary.scores()).transpose()?;
        Ok((Tokenizer { inner: inner.into(), scores: scores.map(Into::into), cleans_spaces: false }, special))
    }
}

fn is_end(token: &str) -> bool {
    token.ends_with(['>', ']']) && END_TOKENS.split(' ').any(|end| end == token)
}

/// A type for each token. Some converters call an end token normal, and llama.cpp mends that. Only those that cannot be
/// ordinary text are mended here: Qwen has `</s>` as a tag of HTML.
fn mended_types(tokens: &[String], types: &[i32]) -> Vec<i32> {
    let mended = |(id, token): (usize, &String)| match types.get(id).copied().unwrap_or(NORMAL) {
        NORMAL if (token.starts_with("<|") || token.starts_with("<end_of_")) && is_end(token) => CONTROL,
        kind => kind,
    };
    tokens.iter().enumerate().map(mended).collect()
}

impl Vocabulary<'_> {
    fn check_length(&self, key: &str, length: usize) -> Result<()> {
        match length == 0 || length == self.tokens.len() {
            true => Ok(()),
            false => {
                Err(self.config.invalid(format_args!("{key} has {length} items for {} tokens", self.tokens.len())))
            }
        }
    }

    fn of_types(&self, wanted: &'static [i32]) -> impl Iterator<Item = (u32, &str, i32)> {
        let all = (0..).zip(self.tokens).zip(&self.types).map(|((id, token), &kind)| (id, token.as_str(), kind));
        all.filter(|(.., kind)| wanted.contains(kind))
    }

    fn model(&self, merges: Vec<(String, String)>) -> BpeBuilder {
        let mut ids: Vocab = self.tokens.iter().cloned().zip(0..).collect();
        for (_, spare, _) in self.of_types(&[UNUSED]).filter(|(_, token, _)| token.starts_with(SPARE)) {
            ids.remove(spare);
        }
        BPE::builder().vocab_and_merges(ids, merges)
    }

    /// The tokenizer without special tokens, and whether a text has a start token unless the file says otherwise.
    fn byte_level(&self) -> Result<(tokenizers::Tokenizer, bool)> {
        let (config, longest) = (&self.config, self.tokens.iter().map(String::len).max().unwrap_or(0));
        let names = SPLITTERS.iter().flat_map(|splitter| splitter.names.iter().map(move |&name| (name, splitter)));
        let splitter = config.choice("pre", "default", &names.collect::<Vec<_>>())?;
        let pair = |merge: &String| match merge.split_once(' ') {
            Some((left, right)) if merge.len() <= longest + 1 => Ok((left.to_owned(), right.to_owned())),
            _ => Err(config.invalid(format_args!("the merge {:?} makes no token", brief(merge)))),
        };
        let merges = array!(self.metadata, config, "merges", String).iter().map(pair).collect::<Result<_>>()?;
        let model = self.model(merges).ignore_merges(splitter.is_like_llama3).build();
        let mut inner = tokenizers::Tokenizer::new(model.map_err(|error| config.invalid(brief(error)))?);
        inner.with_pre_tokenizer(Some(splitter.pre_tokenizer()?)).with_decoder(Some(ByteLevel::default()));
        Ok((inner, splitter.is_like_llama3))
    }

    /// The same.
    fn sentence_piece(&self) -> Result<(tokenizers::Tokenizer, bool)> {
        let unknown = self.id("unknown_token_id", Some(0))?.map(|id| self.tokens[id as usize].clone());
        let model = self.model(Vec::new()).byte_fallback(true).unk_token(unknown.unwrap_or_default()).cache_capacity(0);
        let mut inner = tokenizers::Tokenizer::new(model.build().map_err(tokenizer_error)?);
        let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let mut normalizers = vec![replace(" ", SPACE)];
        let mut decoders = vec![replace(SPACE, " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
        if self.config.or("add_space_prefix", true)? {
            normalizers.push(json!({"type": "Prepend", "prepend": SPACE}));
            decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
        }
        let normalizer: NormalizerWrapper = self.part(json!({"type": "Sequence", "normalizers": normalizers}))?;
        let decoder: DecoderWrapper = self.part(json!({"type": "Sequence", "decoders": decoders}))?;
        inner.with_normalizer(Some(normalizer)).map_err(tokenizer_error)?.with_decoder(Some(decoder));
        Ok((inner, true))
    }

    fn part<T: serde::de::DeserializeOwned>(&self, description: serde_json::Value) -> Result<T> {
        serde_json::from_str(&description.to_string()).map_err(|error| self.config.invalid(brief(error)))
    }

    /// NaN for the tokens that are not text.
    fn scores(&self) -> Result<Vec<f32>> {
        let mut scores = array!(self.metadata, self.config, "scores", F32).to_vec();
        self.check_length("scores", scores.len())?;
        scores.resize(self.tokens.len(), 0.0);
        self.of_types(&[UNKNOWN, CONTROL, USER_DEFINED, BYTE]).for_each(|(id, ..)| scores[id as usize] = f32::NAN);
        Ok(scores)
    }

    /// Converters write an id past the vocabulary for a token that is not there.
    fn id(&self, key: &str, default: Option<u32>) -> Result<Option<u32>> {
        let exists = |id: &u32| (*id as usize) < self.tokens.len();
        Ok(self.config.get(key)?.filter(exists).or(default.filter(exists)))
    }

    fn special_tokens(&self, is_byte_level: bool) -> Result<SpecialTokens> {
        let default = |id| (!is_byte_level).then_some(id);
        let mut ends = Vec::new();
        for key in END_KEYS.into_iter().chain(GAP_END_KEYS) {
            ends.extend(self.id(key, default(2).filter(|_| key == END_KEYS[0]))?);
        }
        let known = self.of_types(&[CONTROL, USER_DEFINED]).filter(|(_, token, _)| is_end(token));
        ends.extend(known.map(|(id, ..)| id));
        Ok(SpecialTokens { start: self.id("bos_token_id", default(1))?, ends })
    }

    fn post_processor(&self, special: &SpecialTokens, adds_start: bool) -> Result<PostProcessorWrapper> {
        let around = |key, default, id: Option<u32>| match (self.config.or(key, default)?, id) {
            (true, None) => Err(self.config.invalid(format_args!("{key} holds, but the file names no such token"))),
            (is_added, id) => Ok(id.filter(|_| is_added)),
        };
        let with_text = |id: u32| (self.tokens[id as usize].as_str(), id);
        let start = around("add_bos_token", adds_start, special.start)?;
        let end = around("add_eos_token", false, special.ends.first().copied())?;
        self.part(tokens_around(start.map(with_text), end.map(with_text)))
    }
}
