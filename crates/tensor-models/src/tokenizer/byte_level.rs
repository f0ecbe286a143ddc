//! GPT-2's tokenizer, for the models that have `vocab.json` and `merges.txt`, and no `tokenizer.json`.

use serde_json::{Map, Value, json};
use tensor_core::Result;

use super::{TokenizerSettings, added_token, tokens_around};
use crate::error::brief;

const GPT2: &[&str] = &["<|endoftext|>"];
const ROBERTA: &[&str] = &["<s>", "</s>", "<pad>", "<unk>", "<mask>"];
/// The classes that split a text as GPT-2 does, and their special tokens.
const CLASSES: [(&str, &[&str]); 3] =
    [("GPT2Tokenizer", GPT2), ("RobertaTokenizer", ROBERTA), ("WhisperTokenizer", GPT2)];

/// The `tokenizer.json` that stands for the two files.
pub(super) fn tokenizer_json(vocabulary: &str, merges: &str, settings: &TokenizerSettings) -> Result<String> {
    let config = &settings.config;
    let specials = config.look_up("tokenizer_class", &settings.class, &CLASSES)?;
    let ids: Map<String, Value> = serde_json::from_str(vocabulary)
        .map_err(|error| config.invalid(format_args!("vocab.json: {}", brief(error))))?;
    let added = specials.iter().filter_map(|&token| Some(added_token(token, ids.get(token)?.as_u64()? as usize)));
    let merges: Vec<_> = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")).collect();
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    let around = if specials == ROBERTA {
        let [start, end] = ["<s>", "</s>"].map(|token| json!([token, ids.get(token)]));
        json!({"type": "RobertaProcessing", "cls": start, "sep": end, "trim_offsets": true, "add_prefix_space": false})
    } else {
        let with_id = |token| Some((token, u32::try_from(ids.get(token)?.as_u64()?).ok()?));
        let token = |switch: &str, key: &str| match settings.token(key).and_then(with_id) {
            _ if !config.or(switch, false)? => Ok(None),
            Some(found) => Ok(Some(found)),
            None => Err(config.invalid(format_args!("{switch} holds, but vocab.json lacks the {key}"))),
        };
        tokens_around(token("add_bos_token", "bos_token")?, token("add_eos_token", "eos_token")?)
    };
    let tokenizer = json!({
        "version": "1.0", "added_tokens": added.collect::<Vec<_>>(), "pre_tokenizer": bytes, "decoder": bytes,
        "post_processor": around, "model": {"type": "BPE", "vocab": ids, "merges": merges},
    });
    Ok(tokenizer.to_string())
}
