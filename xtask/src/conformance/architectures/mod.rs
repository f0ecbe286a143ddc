//! The cases of architectures: tiny random models in Hugging Face's layout, with the answers of Transformers.

mod causal;
mod encoders;

use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tensor_core::{Device, StateDict, Tensor};
use tensor_tests::{Report, Verdict};

use super::models::compare;

type Outcome<T = ()> = Result<T, Verdict>;

/// Runs the cases in `folder` that `names` lists, or all of them.
pub fn run(folder: &Path, names: &[String], device: &Device, report: &mut Report) -> io::Result<()> {
    for name in case_names(folder, names)? {
        report.check(&name, || Case::load(folder.join(&name), device)?.check());
    }
    Ok(())
}

/// Runs the case in `folder`, whose model is in `file`.
pub fn check_file(folder: &Path, file: &Path, device: &Device) -> Outcome {
    Case { model: folder.join(file), ..Case::load(folder.into(), device)? }.check()
}

/// `names`, or if there are none, those of all cases in `folder`.
pub fn case_names(folder: &Path, names: &[String]) -> io::Result<Vec<String>> {
    let unreadable = |error: io::Error| io::Error::other(format!("{}: {error}", folder.display()));
    let mut names = names.to_vec();
    if names.is_empty() {
        for entry in folder.read_dir().map_err(unreadable)? {
            let entry = entry?;
            if entry.path().join("case.json").exists() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        names.sort();
    }
    if names.is_empty() {
        return Err(unreadable(io::Error::other("there is no case in it")));
    }
    Ok(names)
}

#[derive(Deserialize)]
struct Description {
    task: String,
    #[serde(default)]
    atol: f64,
    #[serde(default)]
    prompts: usize,
    #[serde(default)]
    error: bool,
    #[serde(default)]
    unknown: String,
}

struct Case<'a> {
    /// A folder or a file.
    model: PathBuf,
    description: Description,
    tensors: StateDict,
    device: &'a Device,
}

impl<'a> Case<'a> {
    fn load(folder: PathBuf, device: &'a Device) -> Outcome<Self> {
        let path = folder.join("case.json");
        let read = || -> io::Result<Description> { Ok(serde_json::from_slice(&std::fs::read(&path)?)?) };
        let description = read().map_err(|error| format!("{}: {error}", path.display()))?;
        let tensors = tensor_io::load(folder.join("case.safetensors"), device)?;
        Ok(Case { model: folder, description, tensors, device })
    }

    fn check(&self) -> Outcome {
        let Description { task, error, unknown, .. } = &self.description;
        let outcome =
            tensor_core::no_grad(|| if task == "causal" { causal::check(self) } else { encoders::check(self) });
        match outcome {
            // Only the refusal counts, and not the failure to find answers that such a case does not have.
            Err(Verdict::Failed(reason)) if *error && reason.contains("config.json") && reason.contains(unknown) => {
                Ok(())
            }
            Err(Verdict::Failed(reason)) if *error => {
                Err(format!("{unknown:?} is not refused by name: {reason}").into())
            }
            Ok(()) if *error => Err(format!("{unknown:?} is not refused").into()),
            outcome => outcome,
        }
    }

    /// One of the case's inputs or answers.
    fn tensor(&self, key: &str) -> Outcome<&Tensor> {
        Ok(self.tensors.require(key)?)
    }

    /// Compares `got` with the answer called `key`.
    fn expect(&self, key: &str, got: &Tensor) -> Outcome {
        Ok(compare(got, self.tensor(key)?, self.description.atol).map_err(|reason| format!("{key}: {reason}"))?)
    }
}
