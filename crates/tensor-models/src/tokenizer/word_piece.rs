//! BERT's tokenizer, for the many models that have a `vocab.txt` and no `tokenizer.json`.

use std::collections::BTreeMap;

use serde_json::json;
use tensor_core::Result;

use super::{TokenizerSettings, added_token};
use crate::error::brief;

/// The setting that names each special token, and its default in BERT and in MPNet.
const SPECIAL_TOKENS: [(&str, [&str; 2]); 5] = [
    ("unk_token", ["[UNK]", "[UNK]"]),
    ("cls_token", ["[CLS]", "<s>"]),
    ("sep_token", ["[SEP]", "</s>"]),
    ("pad_token", ["[PAD]", "<pad>"]),
    ("mask_token", ["[MASK]", "<mask>"]),
];

/// The classes that split a text as BERT does, and whether they are MPNet's. Others, such as the Japanese one, need a
/// dictionary.
const CLASSES: [(&str, bool); 3] = [("BertTokenizer", false), ("DistilBertTokenizer", false), ("MPNetTokenizer", true)];

/// The `tokenizer.json` that stands for `vocabulary`, which has a token on each line.
pub(super) fn tokenizer_json(vocabulary: &str, settings: &TokenizerSettings) -> Result<String> {
    let config = &settings.config;
    let is_mpnet = config.look_up("tokenizer_class", &settings.class, &CLASSES)?;
    let ids: BTreeMap<&str, usize> = vocabulary.lines().map(str::trim_end).zip(0..).collect();
    let mut specials = Vec::new();
    for (key, defaults) in SPECIAL_TOKENS {
        let token = settings.token(key).unwrap_or(defaults[usize::from(is_mpnet)]);
        match ids.get(token) {
            Some(&id) => specials.push((token, id)),
            None if specials.len() >= 3 => {}
            None => return Err(config.invalid(format_args!("vocab.txt lacks the {key} {:?}", brief(token)))),
        }
    }
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": specials.iter().map(|&(token, id)| added_token(token, id)).collect::<Vec<_>>(),
        "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "vocab": ids,
            "unk_token": specials[0].0,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "post_processor": match is_mpnet {
            true => json!({
                "type": "RobertaProcessing", "cls": specials[1], "sep": specials[2],
                "trim_offsets": true, "add_prefix_space": false,
            }),
            false => json!({"type": "BertProcessing", "cls": specials[1], "sep": specials[2]}),
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    });
    Ok(tokenizer.to_string())
}
