//! The cases of GGUF: tensors and metadata as GGML reads them, small models, and vocabularies.

mod tensors;
mod tokens;

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use tensor_core::Device;
use tensor_tests::{Report, Verdict};

use super::architectures;

type Outcome<T = ()> = Result<T, Verdict>;

#[derive(serde::Deserialize)]
struct Heading {
    task: String,
    file: PathBuf,
}

/// Runs the cases in `folder` that `names` lists, or all of them. It may also be llama.cpp's folder of vocabularies.
pub fn run(folder: &Path, names: &[String], device: &Device, report: &mut Report) -> io::Result<()> {
    let vocabularies = tokens::vocabularies(folder)?;
    if !vocabularies.is_empty() {
        for name in if names.is_empty() { &vocabularies } else { names } {
            report.check(name, || tokens::check_vocabulary(folder, name));
        }
        return Ok(());
    }
    for name in architectures::case_names(folder, names)? {
        report.check(&name, || check(&folder.join(&name), device));
    }
    Ok(())
}

fn check(folder: &Path, device: &Device) -> Outcome {
    let Heading { task, file } = description(folder)?;
    match task.as_str() {
        "tensors" => tensors::check(folder, &folder.join(file), device),
        "causal" => architectures::check_file(folder, &file, device),
        "tokenize" => tokens::check(folder, &folder.join(file)),
        _ => Err(format!("unknown task {task:?}").into()),
    }
}

fn description<T: DeserializeOwned>(folder: &Path) -> Outcome<T> {
    let path = folder.join("case.json");
    let read = || -> io::Result<T> { Ok(serde_json::from_slice(&std::fs::read(&path)?)?) };
    Ok(read().map_err(|error| format!("{}: {error}", path.display()))?)
}

fn require(holds: bool, fault: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(fault().into()) }
}
