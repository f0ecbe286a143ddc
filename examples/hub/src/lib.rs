//! Finds a pretrained model's files, in a folder or on Hugging Face.
//!
//! Downloads go to Hugging Face's usual cache, which Python shares. `HF_HOME`, `HF_ENDPOINT` and `HF_TOKEN` apply.

use std::io::{Error, Result};
use std::path::{Path, PathBuf};

use tensor_hub::Hub;

/// The path of the file `name` of `model`, which is a folder or a Hugging Face id. It is downloaded at most once.
pub fn file(model: &str, name: &str) -> Result<PathBuf> {
    let folder = Path::new(model);
    if folder.is_dir() {
        return Ok(folder.join(name));
    }
    if !is_id(model) {
        return Err(Error::other(format!("the model {model:?} is neither a folder nor an id like owner/name")));
    }
    let hub = Hub::from_env().map_err(Error::other)?;
    // Once a file is cached, the others come from its commit, though the model may have been updated since.
    let cached = hub.clone().with_offline(true).model(model).map_err(Error::other)?;
    if let Ok(path) = cached.file(name) {
        return Ok(path);
    }
    let repository = hub.model_at(model, cached.commit().unwrap_or("main"));
    repository.and_then(|repository| repository.file(name)).map_err(Error::other)
}

fn is_id(model: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    model.splitn(2, '/').all(is_name)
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
