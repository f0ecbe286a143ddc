//! A pretrained model's configuration and weights, in Hugging Face's layout.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tensor_core::{Device, Error, ErrorKind, Result, StateDict};

/// Gives the path of one of a model's files.
type Locate<'a> = Box<dyn Fn(&str) -> io::Result<PathBuf> + 'a>;

/// The files of a pretrained model. The weights are asked for last, so nothing large is fetched for a model that
/// cannot run.
pub struct Pretrained<'a> {
    locate: Locate<'a>,
    config_path: PathBuf,
    config: Value,
}

impl<'a> Pretrained<'a> {
    /// Reads `config.json`. `locate` turns a file's name into its path, and may download it.
    pub fn open(locate: impl Fn(&str) -> io::Result<PathBuf> + 'a) -> Result<Self> {
        let config_path = locate("config.json")?;
        let config = read_json(&config_path)?;
        Ok(Pretrained { locate: Box::new(locate), config_path, config })
    }

    /// The family that the configuration names, such as `gpt2`, `llama`, `bert` or `resnet18`.
    pub fn architecture(&self) -> &str {
        // The second key is timm's.
        ["model_type", "architecture"].iter().find_map(|key| self.config[key].as_str()).unwrap_or("")
    }

    /// The path of another of the model's files.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        Ok((self.locate)(name)?)
    }

    pub(crate) fn config<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.config).map_err(|error| self.refuse(error))
    }

    /// Refuses a configuration that sets one of these keys to another value, which the network would ignore.
    pub(crate) fn expect_settings(&self, settings: &[(&str, Value)]) -> Result<()> {
        match settings.iter().find(|(key, expected)| self.config.get(key).is_some_and(|value| value != expected)) {
            Some((key, expected)) => {
                Err(self.refuse(format!("{key} is {}, but only {expected} works", self.config[key])))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn unknown_architecture(&self, known: &str) -> Error {
        self.refuse(format!("unknown architecture {:?}: expected {known}", self.architecture()))
    }

    pub(crate) fn refuse(&self, reason: impl Display) -> Error {
        Error::new(ErrorKind::Unsupported, format!("{}: {reason}", self.config_path.display()))
    }

    pub(crate) fn weights(&self, device: &Device) -> Result<StateDict> {
        let whole = self.file("model.safetensors");
        if !whole.as_ref().is_ok_and(|path| path.exists())
            && let Some(index) = self.file("model.safetensors.index.json").ok().filter(|path| path.exists())
        {
            self.locate_shards(&index)?;
            return tensor_io::load(index, device);
        }
        tensor_io::load(whole?, device)
    }

    /// Asks for each shard, so that it is downloaded beside the index.
    fn locate_shards(&self, index: &Path) -> Result<()> {
        let index = read_json(index)?;
        let files = index["weight_map"].as_object().into_iter().flat_map(|map| map.values().filter_map(Value::as_str));
        // A name that leads to another folder is not fetched, and `tensor_io` refuses it.
        let plain: BTreeSet<&str> = files.filter(|&file| Path::new(file).file_name() == Some(file.as_ref())).collect();
        plain.into_iter().try_for_each(|file| self.file(file).map(drop))
    }
}

fn read_json(path: &Path) -> Result<Value> {
    let read = || -> io::Result<Value> { Ok(serde_json::from_slice(&std::fs::read(path)?)?) };
    read().map_err(|error| Error::from(error).context(path.display()))
}
