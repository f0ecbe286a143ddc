//! What `tokenizer_config.json` changes in a tokenizer. Transformers builds one of a class that it knows from these
//! settings and that class's defaults, whatever `tokenizer.json` says.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tensor_core::Result;
use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::decoders::fuse::Fuse;
use tokenizers::decoders::sequence::Sequence as Decoders;
use tokenizers::decoders::strip::Strip;
use tokenizers::normalizers::Replace;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{AddedToken, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper};

use super::gguf::TEKKEN;
use super::tokenizer_error;
use crate::checkpoint::{Checkpoint, Config};

/// The class of a model that names none.
const FAMILY_CLASSES: [(&str, &str); 17] = [
    ("bert", "BertTokenizer"),
    ("camembert", "CamembertTokenizer"),
    ("distilbert", "DistilBertTokenizer"),
    ("gemma2", "GemmaTokenizer"),
    ("gemma3", "GemmaTokenizer"),
    ("gemma3_text", "GemmaTokenizer"),
    ("gpt2", "GPT2Tokenizer"),
    ("mpnet", "MPNetTokenizer"),
    ("mt5", "T5Tokenizer"),
    ("qwen2", "Qwen2Tokenizer"),
    ("qwen2_moe", "Qwen2Tokenizer"),
    ("qwen3", "Qwen2Tokenizer"),
    ("qwen3_moe", "Qwen2Tokenizer"),
    ("roberta", "RobertaTokenizer"),
    ("t5", "T5Tokenizer"),
    ("whisper", "WhisperTokenizer"),
    ("xlm-roberta", "XLMRobertaTokenizer"),
];
/// Their models often name a class that Transformers knows to be wrong.
const MISNAMING_FAMILIES: [&str; 5] = ["ministral", "mistral", "modernbert", "phi3", "qwen2"];

/// Transformers 4 saved the large vocabularies of these with a wrong pattern for words, which `fix_mistral_regex` replaces.
const MISTRAL_FAMILIES: [&str; 3] = ["", "ministral", "mistral"];
const LARGE_VOCABULARY: usize = 100_000;

/// The tokens that a class has unless the settings name others.
const CLASS_TOKENS: [(&str, &[(&str, &str)]); 4] = [
    ("GPT2Tokenizer", &[("bos_token", END_OF_TEXT), ("eos_token", END_OF_TEXT), ("unk_token", END_OF_TEXT)]),
    (
        "GemmaTokenizer",
        &[("bos_token", "<bos>"), ("eos_token", "<eos>"), ("pad_token", "<pad>"), ("unk_token", "<unk>")],
    ),
    ("LlamaTokenizer", &[("bos_token", "<s>"), ("eos_token", "</s>"), ("unk_token", "<unk>")]),
    ("Qwen2Tokenizer", &[("eos_token", END_OF_TEXT), ("pad_token", END_OF_TEXT), ("unk_token", END_OF_TEXT)]),
];
const END_OF_TEXT: &str = "<|endoftext|>";

pub(crate) struct TokenizerSettings {
    pub config: Config,
    /// Transformers' class, without `Fast`. It is empty if it is not known.
    pub(super) class: String,
    /// The special tokens, by such names as `bos_token`, and the lists of more.
    tokens: Config,
    /// Those of `added_tokens.json`.
    added: Vec<(u32, AddedToken)>,
    fixes_mistrals_words: bool,
}

impl TokenizerSettings {
    pub fn read(checkpoint: &Checkpoint) -> Result<TokenizerSettings> {
        let config = checkpoint.config_or_empty("tokenizer_config.json")?;
        config.expect("fast_tokenizer_files", json!([]))?;
        let family: String = checkpoint.config.or("model_type", String::new())?;
        let named: Option<String> = config.get("tokenizer_class")?.or(checkpoint.config.get("tokenizer_class")?);
        let named = named.filter(|_| !MISNAMING_FAMILIES.contains(&family.as_str()));
        let usual = FAMILY_CLASSES.iter().find(|(known, _)| *known == family).map_or("", |(_, class)| class);
        let class = named.as_deref().unwrap_or(usual).trim_end_matches("Fast").to_owned();

        let defaults = CLASS_TOKENS.iter().filter(|(known, _)| *known == class).flat_map(|(_, tokens)| *tokens);
        let defaults = Config::new(defaults.map(|&(key, token)| (key.into(), token.into())).collect(), &class);
        // Configs from before `added_tokens_decoder` leave the special tokens to a file of their own.
        let is_old = !config.is_set("added_tokens_decoder");
        let map = if is_old { checkpoint.optional_config("special_tokens_map.json")? } else { None };
        let tokens = defaults.overridden_by(Some(config.clone())).overridden_by(map);
        let extra = tokens.section("extra_special_tokens").ok().flatten();
        let writer: String = checkpoint.config.or("transformers_version", "4".into())?;
        let fixes_mistrals_words = config.or("fix_mistral_regex", false)?
            && MISTRAL_FAMILIES.contains(&family.as_str())
            && writer.starts_with('4');
        Ok(TokenizerSettings {
            config,
            class,
            tokens: tokens.overridden_by(extra),
            added: Vec::new(),
            fixes_mistrals_words,
        })
    }

    /// With `added_tokens.json`, which only a model without `tokenizer.json` needs.
    pub(super) fn with_added_tokens(self, checkpoint: &Checkpoint) -> Result<TokenizerSettings> {
        let ids = checkpoint.config_or_empty("added_tokens.json")?;
        let added = ids.keys().map(|token| Ok((ids.require(token)?, AddedToken::from(token, false))));
        Ok(TokenizerSettings { added: added.collect::<Result<_>>()?, ..self })
    }

    /// The token that a setting such as `unk_token` names.
    pub(super) fn token(&self, key: &str) -> Option<&str> {
        self.tokens.value(key).and_then(content)
    }

    /// Each such setting, with its token.
    pub fn named_tokens(&self) -> impl Iterator<Item = (&str, &str)> {
        self.tokens.keys().filter(|key| key.ends_with("_token")).filter_map(|key| Some((key, self.token(key)?)))
    }

    pub(super) fn apply(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        match self.class.as_str() {
            "PreTrainedTokenizer" | "TokenizersBackend" | "" => {}
            "LlamaTokenizer" => self.set_llamas_spaces(tokenizer)?,
            "CamembertTokenizer" | "XLMRobertaTokenizer" => {
                set_unigram_spaces(tokenizer, self.config.or("add_prefix_space", true)?)
            }
            "T5Tokenizer" => set_unigram_spaces(tokenizer, true),
            // Transformers would put a space before every word.
            "Qwen2Tokenizer" => self.config.expect("add_prefix_space", false)?,
            _ => self.set_case(tokenizer).and_then(|()| self.set_byte_level_space(tokenizer))?,
        }
        if self.fixes_mistrals_words && tokenizer.get_vocab_size(false) > LARGE_VOCABULARY {
            self.fix_mistrals_words(tokenizer)?;
        }
        tokenizer.set_encode_special_tokens(self.config.or("split_special_tokens", false)?);
        self.add_tokens(tokenizer)
    }

    /// Whether decoding takes out the spaces before punctuation. In a vocabulary with merges they are meant.
    pub(super) fn cleans_spaces(&self, tokenizer: &tokenizers::Tokenizer) -> Result<bool> {
        let has_merges = matches!(tokenizer.get_model(), ModelWrapper::BPE(_));
        Ok(self.config.or("clean_up_tokenization_spaces", false)? && !has_merges)
    }

    fn set_case(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        let Some(&NormalizerWrapper::BertNormalizer(mut normalizer)) = tokenizer.get_normalizer() else {
            return Ok(());
        };
        normalizer.lowercase = self.config.or("do_lower_case", true)?;
        normalizer.strip_accents = self.config.get("strip_accents")?;
        normalizer.handle_chinese_chars = self.config.or("tokenize_chinese_chars", true)?;
        tokenizer.with_normalizer(Some(normalizer)).map(drop).map_err(tokenizer_error)
    }

    fn set_byte_level_space(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        if let Some(&PreTokenizerWrapper::ByteLevel(own)) = tokenizer.get_pre_tokenizer() {
            tokenizer.with_pre_tokenizer(Some(own.add_prefix_space(self.config.or("add_prefix_space", false)?)));
        }
        Ok(())
    }

    /// Many byte-level vocabularies name this class too, and stay as they are.
    fn set_llamas_spaces(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        let is_llamas = matches!(tokenizer.get_model(), ModelWrapper::BPE(model) if model.byte_fallback)
            && matches!(tokenizer.get_pre_tokenizer(), None | Some(PreTokenizerWrapper::Metaspace(_)));
        if !is_llamas {
            return Ok(());
        }
        let has_prefix = self.config.or("add_prefix_space", true)?;
        let scheme = match (has_prefix, self.config.or("legacy", false)?) {
            (false, _) => PrependScheme::Never,
            (true, false) => PrependScheme::First,
            (true, true) => PrependScheme::Always,
        };
        let spaces = Replace::new("▁", " ").map_err(tokenizer_error)?;
        let strip = Strip::new(' ', has_prefix.into(), 0);
        let decoder = Decoders::new(vec![spaces.into(), ByteFallback::new().into(), Fuse::new().into(), strip.into()]);
        tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false))).with_decoder(Some(decoder));
        tokenizer.with_normalizer(None::<NormalizerWrapper>).map(drop).map_err(tokenizer_error)
    }

    fn fix_mistrals_words(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        let is_mistrals = match tokenizer.get_pre_tokenizer() {
            Some(PreTokenizerWrapper::Sequence(steps)) => {
                matches!(steps.as_ref(), [_, PreTokenizerWrapper::ByteLevel(own)] if !own.use_regex && !own.add_prefix_space)
            }
            own => matches!(own, Some(PreTokenizerWrapper::Metaspace(_))),
        };
        if !is_mistrals {
            return self.config.expect("fix_mistral_regex", false);
        }
        tokenizer.with_pre_tokenizer(Some(TEKKEN.pre_tokenizer()?));
        Ok(())
    }

    fn add_tokens(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        let known = tokenizer.get_added_tokens_decoder();
        let mut wanted: BTreeMap<u32, AddedToken> = self.added.iter().cloned().collect();
        wanted.extend(known.clone());
        for (id, token) in self.config.or("added_tokens_decoder", BTreeMap::<u32, _>::new())? {
            let token = Config::new(token, format_args!("tokenizer_config.json: added token {id}"));
            wanted.insert(id, described(&token, token.or("special", false)?)?);
        }
        wanted.retain(|id, token| known.get(id) != Some(token));
        tokenizer.add_tokens(wanted.into_values()).map_err(tokenizer_error)?;

        let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| self.tokens.value(key));
        let listed = lists.into_iter().filter_map(|list| list?.as_array()).flatten();
        let named = self.named_tokens().filter_map(|(key, _)| self.tokens.value(key));
        let (known, mut specials) = (tokenizer.get_added_tokens_decoder(), Vec::new());
        for stored in named.chain(listed) {
            let Some(name) = content(stored) else { continue };
            // One that the vocabulary lacks has no row in the network either.
            let Some(id) = tokenizer.token_to_id(name) else { continue };
            specials.push(match (known.get(&id), stored.as_object()) {
                (Some(token), _) => token.clone().special(true),
                (None, Some(fields)) => described(&Config::new(fields.clone(), "a special token"), true)?,
                (None, None) => AddedToken::from(name, true),
            });
        }
        tokenizer.add_tokens(specials).map(drop).map_err(tokenizer_error)
    }
}

fn set_unigram_spaces(tokenizer: &mut tokenizers::Tokenizer, has_prefix: bool) {
    if let ModelWrapper::Unigram(_) = tokenizer.get_model() {
        let spaces = Metaspace::new('▁', if has_prefix { PrependScheme::Always } else { PrependScheme::Never }, true);
        let words = Sequence::new(vec![WhitespaceSplit.into(), spaces.clone().into()]);
        tokenizer.with_pre_tokenizer(Some(words)).with_decoder(Some(spaces));
    }
}

/// A token that is written as an object.
fn described(token: &Config, is_special: bool) -> Result<AddedToken> {
    let usual = AddedToken::from(token.require::<String>("content")?, is_special);
    let normalized = token.or("normalized", usual.normalized)?;
    let usual = usual.normalized(normalized).single_word(token.or("single_word", false)?);
    Ok(usual.lstrip(token.or("lstrip", false)?).rstrip(token.or("rstrip", false)?))
}

/// A token is written as its text, or as an object that has it.
fn content(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}
