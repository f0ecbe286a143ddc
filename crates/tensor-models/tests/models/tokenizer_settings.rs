//! What a model's other files change in its tokenizer.

use serde_json::{Value, json};
use tensor_core::Result;
use tensor_models::Tokenizer;

use crate::encoder_fixture::bert;
use crate::fixture::{Folder, assert_refused, byte_tokenizer, bytes, changed, llama, tokenizer};

fn load(file: Value, settings: Value) -> Result<Tokenizer> {
    let folder = Folder(tempfile::tempdir()?).with("config.json", llama(json!({})))?;
    Tokenizer::load(folder.with("tokenizer.json", file)?.with("tokenizer_config.json", settings)?.0.path())
}

#[test]
fn the_settings_add_tokens_make_them_special_and_put_a_space_first() -> Result<()> {
    let mut file = byte_tokenizer();
    file["added_tokens"][1]["special"] = false.into();
    let added = json!({"258": {"content": "<tool>"}, "259": {"content": "<end>", "special": true, "lstrip": true}});
    let own =
        load(file, json!({"added_tokens_decoder": added, "eos_token": {"content": "<|e|>"}, "pad_token": "<none>"}))?;
    assert_eq!(own.encode("a<tool> <end><|e|>")?, [97, 258, 259, 257]);
    assert_eq!(own.decode(&[97, 258, 259, 257])?, "a<tool>");
    for (class, text) in [("GPT2Tokenizer", " a b"), ("PreTrainedTokenizerFast", "a b")] {
        let settings = json!({"add_prefix_space": true, "tokenizer_class": class});
        assert_eq!(load(byte_tokenizer(), settings)?.encode("a b")?, bytes(text));
    }
    assert_eq!(load(byte_tokenizer(), json!({"split_special_tokens": true}))?.encode("<|e|>")?, bytes("<|e|>"));
    Ok(())
}

#[test]
fn a_special_token_is_found_wherever_transformers_keeps_it() -> Result<()> {
    let mut file = byte_tokenizer();
    (file["model"]["vocab"]["<x>"], file["added_tokens"]) = (256.into(), json!([]));
    let cases = [
        (json!({"extra_special_tokens": {"image_token": "<x>"}}), json!({}), &[97, 32, 256][..]),
        (json!({}), json!({"additional_special_tokens": ["<x>"]}), &[97, 32, 256]),
        (json!({"pad_token": "a"}), json!({"pad_token": "<x>"}), &[97, 32, 256]),
        (json!({"pad_token": {"content": "<x>", "lstrip": true}}), json!({}), &[97, 256]),
    ];
    for (settings, map, ids) in cases {
        let folder = Folder::new(&llama(json!({})))?.with("tokenizer.json", &file)?;
        let folder = folder.with("tokenizer_config.json", settings)?.with("special_tokens_map.json", map)?;
        let own = Tokenizer::load(folder.0.path())?;
        assert_eq!((&own.encode("a <x>")?[..], own.decode(&[97, 256])?), (ids, "a".into()));
    }
    Ok(())
}

#[test]
fn a_damaged_tokenizer_is_an_error() {
    let unknown = json!([{"SpecialToken": {"id": "<x>", "type_id": 0}}]);
    for changes in [
        json!({"normalizer": {"type": "Precompiled", "precompiled_charsmap": null}}),
        json!({"post_processor": {"type": "TemplateProcessing", "single": [], "pair": unknown, "special_tokens": {}}}),
        json!({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": [["a", "a"]]}}),
    ] {
        assert_refused(load(changed(byte_tokenizer(), changes), json!({})), "tokenizer.json: the tokenizer failed");
    }
    assert_refused(
        load(byte_tokenizer(), json!({"fast_tokenizer_files": ["tokenizer.4.0.json"]})),
        "fast_tokenizer_files",
    );
}

/// The ids are those of Transformers 5.
#[test]
fn mistrals_pattern_for_words_is_fixed_where_transformers_fixes_it() -> Result<()> {
    let mut file = byte_tokenizer();
    let vocabulary = file["model"]["vocab"].as_object_mut().unwrap();
    // The second merges the last byte of a combining accent with the capital after it.
    vocabulary.extend([("aB", 256), ("ģB", 257)].map(|(token, id)| (token.into(), id.into())));
    vocabulary.extend((258..100_001).map(|id| (format!("<{id}>"), id.into())));
    (file["model"]["merges"], file["added_tokens"]) = (json!([["a", "B"], ["ģ", "B"]]), json!([]));
    let words = json!({"type": "Split", "pattern": {"Regex": r"\S+"}, "behavior": "Isolated", "invert": false});
    let spelling = changed(file["pre_tokenizer"].clone(), json!({"use_regex": false}));
    let split =
        changed(file.clone(), json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [words, spelling]}}));
    let ids = |file: &Value, family: &str, writer: &str, fixes: bool| {
        let config = json!({"model_type": family, "transformers_version": writer});
        let folder = Folder(tempfile::tempdir()?).with("config.json", config)?.with("tokenizer.json", file)?;
        let folder = folder.with("tokenizer_config.json", json!({"fix_mistral_regex": fixes}))?;
        Tokenizer::load(folder.0.path())?.encode("aB1\u{301}B")
    };
    assert_eq!(ids(&split, "mistral", "4.50.0", true)?, bytes("aB1\u{301}B"));
    for (family, writer, fixes) in [("mistral", "4.50.0", false), ("mistral", "5.0.0", true), ("llama", "4.50.0", true)]
    {
        assert_eq!(ids(&split, family, writer, fixes)?, [256, 49, 204, 257]);
    }
    assert_refused(ids(&file, "mistral", "4.50.0", true), "fix_mistral_regex");
    Ok(())
}

#[test]
fn llama_without_legacy_puts_no_space_after_a_special_token() -> Result<()> {
    let mut file = tokenizer(["▁", "a"].map(String::from).into(), &["<s>"], Value::Null, Value::Null);
    file["normalizer"] = json!({"type": "Prepend", "prepend": "▁"});
    for (settings, ids) in [
        (json!({"legacy": true}), &[0, 1, 2, 0, 1][..]),
        (json!({"legacy": false}), &[0, 1, 2, 1]),
        (json!({}), &[0, 1, 2, 1]),
        (json!({"add_prefix_space": false}), &[1, 2, 1]),
    ] {
        let settings = changed(settings, json!({"tokenizer_class": "LlamaTokenizerFast"}));
        let spaces = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
        for file in [file.clone(), changed(file.clone(), json!({"normalizer": null, "pre_tokenizer": spaces}))] {
            let own = load(file, settings.clone())?;
            assert_eq!((&own.encode("a<s>a")?[..], own.encode(" a")?), (ids, vec![0, 1]));
            assert_eq!(own.decode(&[0, 1])?, if settings["add_prefix_space"] == false { " a" } else { "a" });
        }
    }
    Ok(())
}

#[test]
fn t5_drops_spare_spaces_and_cleans_up_its_text() -> Result<()> {
    let pieces = ["<unk>", "▁", "▁it", "▁,", "▁'", "s", "▁n", "'", "t", "."].map(|piece| json!([piece, -1.0]));
    let spaces = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"});
    let model = json!({"type": "Unigram", "unk_id": 0, "vocab": pieces});
    let file = json!({"version": "1.0", "pre_tokenizer": spaces, "decoder": spaces, "model": model});
    let own = load(file.clone(), json!({"tokenizer_class": "T5Tokenizer", "clean_up_tokenization_spaces": true}))?;
    assert_eq!(own.encode("it  it \n")?, [2, 2]);
    assert_eq!(load(file.clone(), json!({"tokenizer_class": "CamembertTokenizer"}))?.encode("it  it ")?, [2, 2]);
    let without_space = json!({"tokenizer_class": "XLMRobertaTokenizer", "add_prefix_space": false});
    assert_eq!(load(file.clone(), without_space)?.encode("s")?, [5]);
    let ids = [2, 3, 2, 4, 5, 2, 6, 7, 8, 4, 2, 1, 9, 6];
    assert_eq!(own.decode(&ids)?, "it, it's itn't'it. n");
    assert_eq!(load(file, json!({}))?.decode(&ids)?, "it , it 's it n't ' it . n");
    Ok(())
}

#[test]
fn berts_case_follows_the_settings() -> Result<()> {
    let folder = Folder::of_bert(&bert(json!({})))?;
    assert_eq!(Tokenizer::load(folder.0.path())?.encode_bare("The cat")?, [5, 6]);
    let folder = folder.with("tokenizer_config.json", json!({"do_lower_case": false}))?;
    assert_eq!(Tokenizer::load(folder.0.path())?.encode_bare("The cat")?, [1, 6]);
    let spaced = folder.with("vocab.txt", "[UNK] \r\n[CLS]\t\n[SEP]\ncat \n")?;
    assert_eq!(Tokenizer::load(spaced.0.path())?.encode("The cat")?, [1, 0, 3, 2]);
    Ok(())
}

#[test]
fn a_vocabulary_and_its_merges_make_a_byte_level_tokenizer() -> Result<()> {
    let load_with = |family: &str, settings: Value| {
        let folder = Folder(tempfile::tempdir()?)
            .with("tokenizer_config.json", settings)?
            .with("config.json", json!({"model_type": family}))?
            .with("vocab.json", json!({"<s>": 0, "</s>": 1, "a": 2, "Ġ": 3, "Ġa": 4}))?
            .with("merges.txt", "#version: 0.2\nĠ a\n")?
            .with("added_tokens.json", json!({"<y>": 6, "<z>": 5}))?
            .with("special_tokens_map.json", json!({"additional_special_tokens": ["<y>"]}))?;
        Tokenizer::load(folder.0.path())
    };
    let load = |family| load_with(family, json!({}));
    let around = json!({"add_bos_token": true, "bos_token": "<s>", "add_eos_token": true, "eos_token": "</s>"});
    assert_eq!(load_with("gpt2", around)?.encode("a")?, [0, 2, 1]);
    assert_eq!(load("gpt2")?.encode("a a<z><y>")?, [2, 4, 5, 6]);
    assert_eq!(load("roberta")?.encode("a a")?, [0, 2, 4, 1]);
    assert_eq!(load("roberta")?.decode(&[0, 2, 4, 5, 6, 1])?, "a a<z>");
    assert_refused(load("clip"), "the supported ones are GPT2Tokenizer");
    Ok(())
}
