//! Turning tokens into text as they come.

use serde_json::{Value, json};
use tensor_core::Result;
use tensor_models::{Generator, Tokenizer};

use crate::fixture::{Folder, START, bytes, llama, scripted, tokenizer};

fn pieces(generator: &Generator, prompt: &[u32], script: &[u32]) -> Result<Vec<String>> {
    generator.stream(prompt, &scripted(script))?.map(|piece| Ok(piece?.to_string())).collect()
}

/// Tokens up to 255 are bytes, and then come two words.
fn sentence_piece(decoder: Value) -> Result<Generator> {
    let vocabulary = (0..256).map(|byte| format!("<0x{byte:02X}>")).chain(["▁word".into(), "s".into()]).collect();
    Folder::new(&llama(json!({})))?
        .with("tokenizer.json", tokenizer(vocabulary, &[], Value::Null, decoder))?
        .generator()
}

#[test]
fn text_comes_in_whole_characters() -> Result<()> {
    let generator = Folder::new(&llama(json!({})))?.generator()?;
    let cases: [(&str, &[u32], &[&str]); 6] = [
        ("a", &bytes("😀 é"), &["", "", "", "😀", " ", "", "é"]),
        ("é", &[0xE2, 0x82], &["", "\u{fffd}"]),
        ("a", &[0xE2, 0x82, 0x61], &["", "", "\u{fffd}a"]),
        ("a", &[0x80, 0xFF, 0x61], &["\u{fffd}", "\u{fffd}", "a"]),
        ("😀\u{fffd}", &[0x61], &["a"]),
        ("a", &[0xC3, START, 0xA9], &["", "", "é"]),
    ];
    for (prompt, script, wanted) in cases {
        assert_eq!(pieces(&generator, &bytes(prompt), script)?, wanted);
    }
    Ok(())
}

#[test]
fn a_cut_character_of_byte_tokens_is_one_replacement_and_words_keep_their_space() -> Result<()> {
    let generator = sentence_piece(json!({"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]}))?;
    assert_eq!(pieces(&generator, &[256], &[0x0A, 0xE2, 256, 257])?, ["\n", "", "\u{fffd} word", "s"]);
    assert_eq!(pieces(&generator, &[256], &[256, 0xF0, 0x9F, 0x98, 257])?.concat(), " word\u{fffd}s");
    assert_eq!(pieces(&generator, &[0x20], &[256, 0x20, 256])?.concat(), " word  word");
    assert_eq!(generator.tokenizer().expect("it was loaded").decode(&[256, 256, 0xC3, 0xA9])?, "word wordé");
    Ok(())
}

#[test]
fn every_byte_survives_the_tokenizer_uncut() -> Result<()> {
    let folder = Folder::new(&llama(json!({})))?;
    let path = folder.0.path().join("tokenizer.json");
    let truncation = r#"{"truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},"#;
    std::fs::write(&path, std::fs::read_to_string(&path)?.replacen('{', truncation, 1))?;
    let (tokenizer, text) = (Tokenizer::load(folder.0.path())?, String::from_iter(('\0'..'\u{900}').chain(['😀'])));
    assert_eq!(tokenizer.encode(&text)?, bytes(&text));
    assert_eq!(tokenizer.decode(&bytes(&text))?, text);
    Ok(())
}
