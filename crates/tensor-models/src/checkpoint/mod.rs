//! A pretrained model's files: where they are, its settings and its weights.

mod config;
mod file;
mod gguf;
mod precision;
mod source;
mod weights;

use std::path::Path;

use serde_json::json;
use tensor_core::{Device, Result};
use tensor_nn::Init;

pub(crate) use self::config::Config;
pub(crate) use self::file::ModelFile;
pub(crate) use self::gguf::{Gguf, Metadata, settings};
pub(crate) use self::precision::{Precision, Role};
pub(crate) use self::source::Files;
pub use self::source::Pretrained;
use self::weights::FILE_NAMES;
pub(crate) use self::weights::{Weights, check_fit};
use crate::error::{bail, brief, ensure};
use crate::peft;

/// An opened [`Pretrained`]. A task opens one, and hands it to its tokenizer and its network, so that all files come
/// from one commit. The weights are asked for last: nothing large is fetched for a model that cannot run.
pub(crate) struct Checkpoint {
    files: Files,
    precision: Precision,
    /// `config.json`.
    pub config: Config,
}

impl Checkpoint {
    pub fn open(source: impl Into<Pretrained>) -> Result<Checkpoint> {
        let source = source.into();
        ensure!(!source.is_gguf(), Unsupported, "only a language model can be loaded from a GGUF file");
        let (precision, files) = (source.precision.checked()?, Files::open(&source)?);
        let Some(file) = files.find("config.json")? else {
            let hint = match files.find(peft::CONFIG) {
                Ok(Some(_)) => "it is an adapter, which goes on top of the model that it was trained on",
                _ => "if it has GGUF files, add the name of one after a slash",
            };
            bail!(Io, "the model {files} has no config.json: {hint}")
        };
        let config = Config::read(&file)?;
        config.expect("configuration_files", json!([]))?;
        if config.is_set("quantization_config") {
            return Err(config.refuse("quantization_config is set, but only float weights are supported"));
        }
        config.expect("pruned_heads", json!({}))?;
        Ok(Checkpoint { files, precision, config })
    }

    /// A file that the model must have.
    pub fn file(&self, name: &str) -> Result<ModelFile> {
        self.files.require(name)
    }

    /// A file that the model may lack.
    pub fn optional_file(&self, name: &str) -> Result<Option<ModelFile>> {
        self.files.find(name)
    }

    /// The settings in a JSON file that the model may lack.
    pub fn optional_config(&self, name: &str) -> Result<Option<Config>> {
        self.files.find(name)?.as_ref().map(Config::read).transpose()
    }

    /// The same, for a file whose settings all have defaults.
    pub fn config_or_empty(&self, name: &str) -> Result<Config> {
        self.optional_config(name)?.map_or_else(|| Config::parse("{}", name), Ok)
    }

    /// Makes parameters without values, in the dtype that the user asked for.
    pub fn init(&self, device: &Device) -> Init {
        Init::empty(device).with_dtype(self.precision.dtype)
    }

    /// Fetches the weights, and reads their names and shapes.
    pub fn weights(&self) -> Result<Weights> {
        let key = "transformers_weights";
        match self.config.get::<String>(key)? {
            None => Weights::open(&self.files, "", &FILE_NAMES, self.precision),
            Some(name) if is_file_name(&name) => Weights::open(&self.files, "", &[&name], self.precision),
            Some(name) => Err(self.config.refuse(format_args!("{key}, {:?}, is no file beside it", brief(name)))),
        }
    }

    /// The same for a part of the model that has a folder of its own.
    pub fn weights_in(&self, folder: &str) -> Result<Weights> {
        Weights::open(&self.files, &format!("{folder}/"), &FILE_NAMES, self.precision)
    }
}

/// Whether `name` leads to no other folder.
fn is_file_name(name: &str) -> bool {
    Path::new(name).file_name() == Some(name.as_ref())
}
