//! What `tokenizer_config.json` changes in a tokenizer. Transformers lets it overrule `tokenizer.json`.

use std::collections::BTreeMap;

use serde_json::Value;
use tensor_core::Result;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{AddedToken, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper};

use super::tokenizer_error;
use crate::checkpoint::{Checkpoint, Config};

/// The class of a model that names none.
const FAMILY_CLASSES: [(&str, &str); 9] = [
    ("bert", "BertTokenizer"),
    ("distilbert", "DistilBertTokenizer"),
    ("gpt2", "GPT2Tokenizer"),
    ("mpnet", "MPNetTokenizer"),
    ("mt5", "T5Tokenizer"),
    ("roberta", "RobertaTokenizer"),
    ("t5", "T5Tokenizer"),
    ("whisper", "WhisperTokenizer"),
    ("xlm-roberta", "XLMRobertaTokenizer"),
];

pub(super) struct Settings {
    pub config: Config,
    /// Transformers' class, without `Fast`. It is empty if it is not known.
    pub class: String,
    /// Those of `added_tokens.json`, which only a model without `tokenizer.json` needs.
    added: Vec<(u32, AddedToken)>,
}

impl Settings {
    /// `is_whole` says whether the model has `tokenizer.json`.
    pub fn read(checkpoint: &Checkpoint, is_whole: bool) -> Result<Settings> {
        let (mut config, mut added) = (checkpoint.config_or_empty("tokenizer_config.json")?, Vec::new());
        if !is_whole {
            config = checkpoint.config_or_empty("special_tokens_map.json")?.overridden_by(Some(config));
            let ids = checkpoint.config_or_empty("added_tokens.json")?;
            added = ids
                .keys()
                .map(|token| Ok((ids.require(token)?, AddedToken::from(token, false))))
                .collect::<Result<_>>()?;
        }
        let family: String = checkpoint.config.or("model_type", String::new())?;
        let named: Option<String> = config.get("tokenizer_class")?.or(checkpoint.config.get("tokenizer_class")?);
        let usual = FAMILY_CLASSES.iter().find(|(known, _)| *known == family).map_or("", |(_, class)| class);
        // Phi-3 names Llama's class, which Transformers knows to be wrong.
        let class = named.as_deref().filter(|_| family != "phi3").unwrap_or(usual).trim_end_matches("Fast").to_owned();
        Ok(Settings { config, class, added })
    }

    /// The token that a setting such as `unk_token` names.
    pub fn token(&self, key: &str) -> Option<&str> {
        self.config.value(key).and_then(content)
    }

    pub fn apply(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        self.set_normalizer(tokenizer)?;
        self.set_pre_tokenizer(tokenizer)?;
        self.add_tokens(tokenizer)
    }

    /// Whether decoding takes out the spaces before punctuation. In a vocabulary with merges they are meant.
    pub fn cleans_spaces(&self, tokenizer: &tokenizers::Tokenizer) -> Result<bool> {
        let has_merges = matches!(tokenizer.get_model(), ModelWrapper::BPE(_));
        Ok(self.config.or("clean_up_tokenization_spaces", false)? && !has_merges)
    }

    fn set_normalizer(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        let Some(&NormalizerWrapper::BertNormalizer(mut normalizer)) = tokenizer.get_normalizer() else {
            return Ok(());
        };
        normalizer.lowercase = self.config.or("do_lower_case", normalizer.lowercase)?;
        normalizer.strip_accents = self.config.get("strip_accents")?.or(normalizer.strip_accents);
        normalizer.handle_chinese_chars = self.config.or("tokenize_chinese_chars", normalizer.handle_chinese_chars)?;
        tokenizer.with_normalizer(Some(normalizer)).map(drop).map_err(tokenizer_error)
    }

    fn set_pre_tokenizer(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        let prefix: Option<bool> = self.config.get("add_prefix_space")?;
        let is_llama = self.class == "LlamaTokenizer"
            && matches!(tokenizer.get_model(), ModelWrapper::BPE(model) if model.byte_fallback);
        let changed: PreTokenizerWrapper = match (tokenizer.get_pre_tokenizer(), prefix) {
            (Some(PreTokenizerWrapper::ByteLevel(own)), Some(prefix)) => own.add_prefix_space(prefix).into(),
            (Some(own @ PreTokenizerWrapper::Metaspace(_)), _)
                if ["T5Tokenizer", "XLMRobertaTokenizer"].contains(&self.class.as_str()) =>
            {
                Sequence::new(vec![WhitespaceSplit.into(), own.clone()]).into()
            }
            // An old file's normaliser puts a space after every special token.
            (None, _) if is_llama && (prefix == Some(false) || !self.config.or("legacy", true)?) => {
                tokenizer.with_normalizer(None::<NormalizerWrapper>).map_err(tokenizer_error)?;
                let scheme = if prefix == Some(false) { PrependScheme::Never } else { PrependScheme::First };
                Metaspace::new('▁', scheme, false).into()
            }
            _ => return Ok(()),
        };
        tokenizer.with_pre_tokenizer(Some(changed));
        Ok(())
    }

    fn add_tokens(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        let known = tokenizer.get_added_tokens_decoder();
        let mut wanted: BTreeMap<u32, AddedToken> = self.added.iter().cloned().collect();
        wanted.extend(known.clone());
        for (id, token) in self.config.or("added_tokens_decoder", BTreeMap::<u32, _>::new())? {
            let token = Config::new(token, format_args!("tokenizer_config.json: added token {id}"));
            let usual = AddedToken::from(token.require::<String>("content")?, token.or("special", false)?);
            let normalized = token.or("normalized", usual.normalized)?;
            let usual = usual.normalized(normalized).single_word(token.or("single_word", false)?);
            wanted.insert(id, usual.lstrip(token.or("lstrip", false)?).rstrip(token.or("rstrip", false)?));
        }
        wanted.retain(|id, token| known.get(id) != Some(token));
        tokenizer.add_tokens(wanted.into_values()).map_err(tokenizer_error)?;

        let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| self.config.value(key));
        let listed = lists.into_iter().filter_map(|list| list?.as_array()).flatten().filter_map(content);
        let named = self.config.keys().filter(|key| key.ends_with("_token")).filter_map(|key| self.token(key));
        let known = tokenizer.get_added_tokens_decoder();
        let made_special = |name: &str| match known.get(&tokenizer.token_to_id(name)?) {
            Some(token) => (!token.special).then(|| token.clone().special(true)),
            None => Some(AddedToken::from(name, true)),
        };
        let specials: Vec<_> = named.chain(listed).filter_map(made_special).collect();
        tokenizer.add_tokens(specials).map(drop).map_err(tokenizer_error)
    }
}

/// A token is written as its text, or as an object that has it.
fn content(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}
