//! Vocabularies in GGUF files.

use serde_json::{Value, json};
use tensor_core::{Result, StateDict};
use tensor_io::GgufValue;
use tensor_models::{ChatTemplate, Message, Tokenizer};

use crate::fixture::{Folder, assert_refused, byte_tokenizer, changed, llama, tokenizer};

/// A file with nothing but these settings of `tokenizer.ggml`.
fn load(settings: Vec<(&str, GgufValue)>) -> Result<Tokenizer> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("vocabulary.gguf");
    let metadata = settings.into_iter().map(|(key, value)| (format!("tokenizer.ggml.{key}"), value)).collect();
    tensor_io::save_gguf(&path, &StateDict::new(), &metadata)?;
    Tokenizer::load(path)
}

fn strings(all: &[&str]) -> GgufValue {
    all.iter().map(|&one| one.to_owned()).collect::<Vec<_>>().into()
}

fn sentence_piece(changes: Vec<(&str, GgufValue)>) -> Result<Tokenizer> {
    let tokens = ["<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "ab", "ba", "▁a", "<", "s", ">", "<s"];
    let mut scores = vec![0f32; tokens.len()];
    scores[10] = -1.0;
    let types = vec![2, 3, 3, 6, 6, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1i32];
    let settings = [
        ("model", "llama".into()),
        ("tokens", strings(&tokens)),
        ("scores", scores.into()),
        ("token_type", types.into()),
    ];
    load(settings.into_iter().chain(changes).collect())
}

#[test]
fn sentence_piece_merges_the_best_pair_first_and_of_equals_the_leftmost() -> Result<()> {
    let tokenizer = sentence_piece(vec![])?;
    let cases: [(&str, &[u32]); 6] = [
        ("aba", &[5, 8, 6]),
        ("bab", &[5, 9, 7]),
        ("a aé", &[10, 10, 3, 4]),
        ("a</s>a", &[10, 2, 10]),
        ("z", &[5, 0]),
        ("", &[]),
    ];
    for (text, ids) in cases {
        assert_eq!(tokenizer.encode(text)?, [&[1], ids].concat(), "{text}");
    }
    assert_eq!(tokenizer.decode(&[1, 10, 10, 3, 4, 2])?, "a aé");
    assert_eq!(tokenizer.encode_bare(&"ab".repeat(50_000))?.len(), 50_001);
    // Merging must not make the special token that a message spells.
    let template = ChatTemplate::new("<s>{{ messages[0].content }}");
    assert_eq!(template.encode(&[Message::user("<s>")], false, &tokenizer)?, [1, 5, 14, 13]);

    let changes = [("add_space_prefix", false), ("add_bos_token", false), ("add_eos_token", true)];
    assert_eq!(sentence_piece(changes.map(|(key, flag)| (key, flag.into())).into())?.encode("a a")?, [6, 10, 2]);
    Ok(())
}

#[test]
fn the_name_of_the_pre_tokenizer_decides_the_words() -> Result<()> {
    let ids = |name: &str| {
        let (tokens, merges) = (strings(&["1", "11", "1111", "111", "<s>"]), strings(&["1 1", "11 11"]));
        let settings = [("model", "gpt2".into()), ("pre", name.into()), ("tokens", tokens), ("merges", merges)];
        load(settings.into_iter().chain([("bos_token_id", 4u32.into())]).collect())?.encode("1111")
    };
    assert_eq!(
        [ids("gpt-2")?, ids("qwen2")?, ids("dbrx")?, ids("llama-bpe")?],
        [&[2][..], &[0; 4], &[1, 0, 0], &[4, 3, 0]]
    );
    for name in
        ["smollm", "qwen35", "tekken", "gpt-4o", "falcon", "deepseek-coder", "deepseek-llm", "deepseek-v3", "default"]
    {
        assert!(ids(name)?.len() > usize::from(name != "deepseek-llm"), "{name}");
    }
    assert_refused(ids("viking"), "unknown pre \"viking\": the supported ones are gpt-2");
    Ok(())
}

#[test]
fn a_tokens_type_decides_how_it_is_found_and_shown() -> Result<()> {
    let tokens = strings(&["a", "[PAD1]", "café", "<|im_end|>", "</s>"]);
    let own = load(vec![("model", "gpt2".into()), ("tokens", tokens), ("token_type", vec![1, 5, 4, 1, 1i32].into())])?;
    assert_eq!(own.encode("acafé<|im_end|>")?, [0, 2, 3]);
    assert_eq!(own.decode(&[0, 1, 2, 3, 4])?, "acafé</s>");
    Ok(())
}

#[test]
fn a_damaged_vocabulary_is_refused() {
    let merges = |merge: &str| vec![("model", "gpt2".into()), ("merges", strings(&[merge]))];
    let faults = [
        (vec![("model", "bert".into())], "unknown model \"bert\""),
        (vec![("tokens", strings(&[]))], "the number of tokens is 0"),
        (vec![("tokens", strings(&["a"; 15]))], "two tokens are \"a\""),
        (vec![("tokens", 7u32.into())], "tokens must be an array of String"),
        (vec![("scores", vec![0f32].into())], "scores has 1 items for 15 tokens"),
        (vec![("token_type", vec![1i32].into())], "token_type has 1 items"),
        (vec![("remove_extra_whitespaces", true.into())], "remove_extra_whitespaces is true"),
        (vec![("model", "gpt2".into()), ("add_bos_token", true.into())], "the file names no such token"),
        (merges("ab"), "the merge \"ab\" makes no token"),
        (merges("<0xC3> <0xA9>"), "makes no token"),
        (merges("b b"), "`bb` out of vocabulary"),
    ];
    faults.into_iter().for_each(|(changes, cause)| assert_refused(sentence_piece(changes), cause));
}

#[test]
fn a_tokenizer_is_written_only_if_it_gives_the_same_ids_there() -> Result<()> {
    let written = |tokenizer: Value| -> Result<Tokenizer> {
        let folder = Folder::new(&llama(json!({"vocab_size": 270})))?.with("tokenizer.json", tokenizer)?;
        Tokenizer::load(folder.gguf(&folder.generator()?)?)
    };
    let pieces = ["▁", "a", "b", "ba", "ab", "<unk>"].map(String::from);
    let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>"));
    let mut llama2 = tokenizer(bytes.chain(pieces).collect(), &["<s>"], Value::Null, json!({"type": "ByteFallback"}));
    llama2["model"] =
        changed(llama2["model"].clone(), json!({"merges": [["b", "a"], ["a", "b"]], "unk_token": "<unk>"}));
    llama2["normalizer"] = json!({"type": "Sequence", "normalizers": [
        {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]});
    assert_eq!(written(llama2.clone())?.encode("aba c<s>")?, [256, 257, 259, 256, 99, 262]);

    let mut gemma =
        changed(llama2, json!({"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}}));
    let spaces = changed(gemma["added_tokens"][0].clone(), json!({"id": 262, "content": "▁▁", "special": false}));
    (gemma["model"]["vocab"]["▁▁"], gemma["model"]["merges"][0]) = (262.into(), json!(["▁", "▁"]));
    gemma["added_tokens"][0] = spaces;
    assert_eq!(written(gemma)?.encode("a  b")?, [257, 262, 258]);

    assert_refused(
        written(changed(byte_tokenizer(), json!({"normalizer": {"type": "Lowercase"}}))),
        "would give other ids",
    );
    assert_refused(
        written(changed(byte_tokenizer(), json!({"pre_tokenizer": {"type": "Whitespace"}}))),
        "splits a text",
    );
    Ok(())
}
