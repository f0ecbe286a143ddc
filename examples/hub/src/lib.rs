//! Finds a pretrained model's files, in a folder or on Hugging Face.
//!
//! Downloads go to Hugging Face's usual cache, which Python shares. `HF_HOME`, `HF_ENDPOINT` and `HF_TOKEN` apply.

use std::io::{Error, Result};
use std::path::{Path, PathBuf};

use hf_hub::{HFClient, HFError, split_id};

/// The path of the file `name` of `model`, which is a folder or a Hugging Face id. It is downloaded at most once.
pub fn file(model: &str, name: &str) -> Result<PathBuf> {
    let folder = Path::new(model);
    if folder.is_dir() {
        return Ok(folder.join(name));
    }
    if !is_id(model) {
        return Err(Error::other(format!("the model {model:?} is neither a folder nor an id like owner/name")));
    }
    download(model, name).map_err(|error| {
        Error::other(match error {
            HFError::RepoNotFound { .. } | HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
                format!(
                    "unknown model {model}: it is no folder, and Hugging Face does not have it or wants an HF_TOKEN"
                )
            }
            HFError::EntryNotFound { .. } => format!("Hugging Face has no model {model} with a file {name}"),
            HFError::Request { .. } => {
                format!("cannot reach Hugging Face for {name} of {model}: {}", root_cause(&error))
            }
            other => format!("cannot download {name} of {model}: {other}"),
        })
    })
}

fn is_id(model: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    model.splitn(2, '/').all(is_name)
}

fn download(model: &str, name: &str) -> std::result::Result<PathBuf, HFError> {
    let (owner, repository) = split_id(model);
    let repository = HFClient::builder().retry_max_attempts(2).build_sync()?.model(owner, repository);
    let fetch = |cached_only| repository.download_file().filename(name).local_files_only(cached_only).send();
    fetch(true).or_else(|_| fetch(false))
}

fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    error.source().map_or(error, root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_needs_no_network() {
        let folder = env!("CARGO_MANIFEST_DIR");
        assert_eq!(file(folder, "Cargo.toml").unwrap(), Path::new(folder).join("Cargo.toml"));
    }

    #[test]
    fn a_mistyped_path_is_not_taken_for_an_id() {
        assert!(is_id("gpt2") && is_id("timm/resnet18.a1_in1k"));
        for path in ["", "/models/gpt2", "./gpt2", "../gpt2", "a/b/c", "my model"] {
            assert!(!is_id(path), "{path}");
        }
    }
}
