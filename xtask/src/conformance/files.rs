//! Loads each file of a corpus, and compares the outcome with the corpus's `manifest.jsonl`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use sha2::{Digest, Sha256};
use tensor_core::{Device, Error, ErrorKind, Result, StateDict};
use tensor_tests::Report;

#[derive(Deserialize)]
struct Case {
    file: String,
    expect: Expectation,
    #[serde(default)]
    tensors: BTreeMap<String, Summary>,
    cause: Option<String>,
    line: Option<usize>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Expectation {
    Ok,
    Refuse,
    Either,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Summary {
    dtype: String,
    shape: Vec<usize>,
    sha256: String,
}

/// The corpus lets a reader refuse these, but this one reads them.
const SUPPORTED: [&str; 2] = ["legacy torch format", "fp8"];

/// Our word for a cause, where it is not the manifest's.
const WORDING: [(&str, &str); 11] = [
    ("wrong magic", "magic"),
    ("bad CRC", "checksum"),
    ("shape overflow", "overflow"),
    ("storage too small", "too small"),
    ("empty file", "empty"),
    ("missing data.pkl", "no data.pkl"),
    ("missing tensor", "missing"),
    ("missing shard", "shard"),
    ("missing storage", "missing"),
    ("unknown dtype", "unknown"),
    ("unknown version", "unknown NPY version"),
];

pub fn run(folder: &Path, device: &Device, report: &mut Report) -> Result<()> {
    for case in cases(folder)? {
        report.check(&case.file, || case.check(folder, device));
    }
    Ok(())
}

fn cases(folder: &Path) -> Result<Vec<Case>> {
    let path = folder.join("manifest.jsonl");
    let in_manifest =
        |error: &dyn std::fmt::Display| Error::new(ErrorKind::Format, format!("{}: {error}", path.display()));
    let manifest = fs::read_to_string(&path).map_err(|error| in_manifest(&error))?;
    serde_json::Deserializer::from_str(&manifest).into_iter().map(|case| case.map_err(|e| in_manifest(&e))).collect()
}

impl Case {
    /// The error says how the outcome differs from the expected one.
    fn check(&self, folder: &Path, device: &Device) -> Result<(), String> {
        let path = folder.join(&self.file);
        match (tensor_io::load(&path, device), &self.expect) {
            (Ok(_), Expectation::Refuse) => Err(format!("loaded, despite: {}", self.cause.as_deref().unwrap_or(""))),
            (Ok(dict), _) => self.check_tensors(&dict),
            (Err(error), Expectation::Ok) => Err(error.to_string()),
            (Err(error), Expectation::Either) if self.cause.as_deref().is_none_or(|c| SUPPORTED.contains(&c)) => {
                Err(error.to_string())
            }
            (Err(error), _) => self.check_refusal(&error.to_string(), &path),
        }
    }

    fn check_tensors(&self, dict: &StateDict) -> Result<(), String> {
        if let Some(name) = self.tensors.keys().find(|name| dict.get(name).is_none()) {
            return Err(format!("tensor {name:?} is missing"));
        }
        for (name, tensor) in dict.iter() {
            let digest = Sha256::digest(tensor.to_bytes().map_err(|error| error.to_string())?);
            let sha256 = digest.iter().map(|byte| format!("{byte:02x}")).collect();
            let found = Summary { dtype: tensor.dtype().to_string(), shape: tensor.dims().into(), sha256 };
            if self.tensors.get(name) != Some(&found) {
                return Err(format!("tensor {name:?} is {found:?}, not {:?}", self.tensors.get(name)));
            }
        }
        Ok(())
    }

    fn check_refusal(&self, message: &str, path: &Path) -> Result<(), String> {
        // The file's name often spells out the cause, so it must not count as having stated it.
        let Some(reason) = message.strip_prefix(&path.display().to_string()).filter(|_| path.exists()) else {
            return Err(format!("the file is absent, or the error does not name it: {message}"));
        };
        let cause = self.cause.as_deref().map(|cause| WORDING.iter().find(|(c, _)| *c == cause).map_or(cause, |w| w.1));
        let line = self.line.map(|line| format!("line {line}:"));
        match cause.into_iter().chain(line.as_deref()).find(|words| !reason.contains(words)) {
            Some(words) => Err(format!("the error does not say {words:?}: {message}")),
            None => Ok(()),
        }
    }
}
