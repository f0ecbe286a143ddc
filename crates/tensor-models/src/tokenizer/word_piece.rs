//! BERT's tokenizer, for the many models that have a `vocab.txt` and no `tokenizer.json`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tensor_core::Result;

use crate::checkpoint::{Checkpoint, Config};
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
pub(super) fn tokenizer_json(vocabulary: &str, checkpoint: &Checkpoint) -> Result<String> {
    let config = checkpoint.config_or_empty("tokenizer_config.json")?;
    let is_mpnet = match config.get::<String>("tokenizer_class")?.or(checkpoint.config.get("tokenizer_class")?) {
        Some(class) => config.look_up("tokenizer_class", class.trim_end_matches("Fast"), &CLASSES)?,
        None => checkpoint.config.family(&[("bert", false), ("distilbert", false), ("mpnet", true)])?,
    };
    let ids: BTreeMap<&str, usize> = vocabulary.lines().zip(0..).collect();
    let mut specials = Vec::new();
    for (key, defaults) in SPECIAL_TOKENS {
        let named = config.value(key).and_then(|token| token.get("content").unwrap_or(token).as_str());
        let token = named.unwrap_or(defaults[usize::from(is_mpnet)]);
        match ids.get(token) {
            Some(&id) => specials.push((token, id)),
            None if specials.len() >= 3 => {}
            None => return Err(config.invalid(format_args!("vocab.txt lacks the {key} {:?}", brief(token)))),
        }
    }
    let mut added: BTreeMap<usize, Value> =
        specials.iter().map(|&(token, id)| (id, added_token(token, id, true))).collect();
    let later: Config = checkpoint.config_or_empty("added_tokens.json")?;
    for token in later.keys() {
        let id = later.require(token)?;
        added.entry(id).or_insert_with(|| added_token(token, id, false));
    }
    for (id, mut token) in config.or("added_tokens_decoder", BTreeMap::<usize, serde_json::Map<_, _>>::new())? {
        token.insert("id".into(), id.into());
        added.insert(id, token.into());
    }
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": added.into_values().collect::<Vec<_>>(),
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": config.or("tokenize_chinese_chars", true)?,
            "strip_accents": config.get::<bool>("strip_accents")?,
            "lowercase": config.or("do_lower_case", true)?,
        },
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

fn added_token(token: &str, id: usize, is_special: bool) -> Value {
    json!({
        "id": id, "content": token, "special": is_special, "normalized": !is_special,
        "single_word": false, "lstrip": false, "rstrip": false,
    })
}
