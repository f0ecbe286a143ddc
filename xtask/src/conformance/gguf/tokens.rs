//! The task `tokenize`, and the tests of vocabularies that come with llama.cpp.

use std::path::Path;
use std::{fs, io};

use serde::Deserialize;
use tensor_core::ErrorKind;
use tensor_models::Tokenizer;
use tensor_tests::Verdict;

use super::{Outcome, description, require};

#[derive(Deserialize)]
struct Description {
    start_ids: Vec<u32>,
    texts: Vec<Text>,
}

#[derive(Deserialize)]
struct Text {
    text: String,
    ids: Vec<u32>,
}

pub fn check(folder: &Path, file: &Path) -> Outcome {
    let (Description { start_ids, texts }, tokenizer) = (description(folder)?, Tokenizer::load(file)?);
    texts.iter().try_for_each(|Text { text, ids }| {
        expect(text, &tokenizer.encode_bare(text)?, ids)?;
        expect(text, &tokenizer.encode(text)?, &[&start_ids[..], ids].concat())
    })
}

fn expect(text: &str, got: &[u32], wanted: &[u32]) -> Outcome {
    require(got == wanted, || format!("{text:?} gives {got:?}, not {wanted:?}"))
}

/// Each `NAME` for which the folder has a `ggml-vocab-NAME.gguf.inp`.
pub fn vocabularies(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in folder.read_dir().map_err(|error| io::Error::other(format!("{}: {error}", folder.display())))? {
        let file = entry?.file_name();
        names.extend(
            file.to_str()
                .and_then(|file| file.strip_prefix("ggml-vocab-")?.strip_suffix(".gguf.inp"))
                .map(String::from),
        );
    }
    names.sort();
    Ok(names)
}

/// Each text must also come back from its ids.
pub fn check_vocabulary(folder: &Path, name: &str) -> Outcome {
    let file = |ending: &str| folder.join(format!("ggml-vocab-{name}.gguf{ending}"));
    let tokenizer = match Tokenizer::load(file("")) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Err(Verdict::Skipped(error.to_string())),
        tokenizer => tokenizer?,
    };
    let read = |ending| fs::read_to_string(file(ending)).map_err(|error| format!("{ending}: {error}"));
    let (texts, lines) = (read(".inp")?, read(".out")?);
    let texts: Vec<_> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
    require(texts.len() == lines.lines().count(), || "there is not a line of ids for each text".into())?;
    texts.into_iter().zip(lines.lines()).try_for_each(|(text, line)| {
        let ids: Vec<u32> =
            line.split_whitespace().map(str::parse).collect::<Result<_, _>>().map_err(|error| format!("{error}"))?;
        expect(text, &tokenizer.encode_bare(text)?, &ids)?;
        let decoded = tokenizer.decode(&ids)?;
        require(decoded == text, || format!("{text:?} comes back as {decoded:?}"))
    })
}
