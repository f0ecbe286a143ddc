//! Reads settings from JSON. Every error names the file and the setting.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tensor_core::{Error, ErrorKind, Result};

use super::ModelFile;
use crate::error::brief;

/// Above any width, vocabulary or context in use, and small enough that a product of two fits in 64 bits.
const MAX_SIZE: usize = 1 << 24;
/// Layers are built before the weights can show that they do not exist. The deepest models have about 130.
const MAX_LAYERS: usize = 1024;

/// A JSON object. A setting that is `null` counts as absent, except for [`Config::nullable`].
#[derive(Clone, Debug)]
pub(crate) struct Config {
    settings: Map<String, Value>,
    /// What errors start with: the file, and the keys that lead to this object.
    origin: String,
}

impl Config {
    /// A tokenizer's settings, with thousands of added tokens, take a few MiB.
    pub const MAX_BYTES: u64 = 32 << 20;

    pub fn read(file: &ModelFile) -> Result<Config> {
        Config::parse(&file.read_text(Config::MAX_BYTES)?, file)
    }

    pub fn parse(text: &str, origin: impl Display) -> Result<Config> {
        let settings = serde_json::from_str(text);
        let settings = settings.map_err(|error| Error::new(ErrorKind::Format, brief(error)).context(&origin))?;
        Ok(Config::new(settings, origin))
    }

    pub fn new(settings: Map<String, Value>, origin: impl Display) -> Config {
        Config { settings, origin: origin.to_string() }
    }

    /// The settings whose keys are `prefix`, a dot and more, without those two.
    pub fn under(&self, prefix: &str) -> Config {
        let own = |(key, value): (&String, &Value)| {
            Some((key.strip_prefix(prefix)?.strip_prefix('.')?.into(), value.clone()))
        };
        Config::new(self.settings.iter().filter_map(own).collect(), format_args!("{}: {prefix}", self.origin))
    }

    /// Other settings, whose errors name the same place.
    pub fn translated<const N: usize>(&self, settings: [(&str, Value); N]) -> Config {
        Config::new(settings.into_iter().map(|(key, value)| (key.into(), value)).collect(), &self.origin)
    }

    /// The error for a setting that makes sense, but is not implemented.
    pub fn refuse(&self, reason: impl Display) -> Error {
        Error::new(ErrorKind::Unsupported, format!("{}: {reason}", self.origin))
    }

    /// The error for settings that make no sense.
    pub fn invalid(&self, reason: impl Display) -> Error {
        Error::new(ErrorKind::Format, format!("{}: {reason}", self.origin))
    }

    pub fn value(&self, key: &str) -> Option<&Value> {
        self.settings.get(key).filter(|value| !value.is_null())
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.value(key).is_some()
    }

    /// The keys of the settings that are not `null`.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.settings.keys().map(String::as_str).filter(|key| self.is_set(key))
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let parsed = self.value(key).map(T::deserialize).transpose();
        parsed.map_err(|error| self.invalid(format_args!("{key}: {}", brief(error))))
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.invalid(format_args!("{key} is missing")))
    }

    /// For a setting that `null` switches off, though it has a default: `nullable(key, |key| size(key, 4096))`.
    pub fn nullable<T>(&self, key: &str, read: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        if self.settings.get(key).is_some_and(Value::is_null) { Ok(None) } else { read(key).map(Some) }
    }

    /// The object under `key`.
    pub fn section(&self, key: &str) -> Result<Option<Config>> {
        Ok(self.get(key)?.map(|settings| Config { settings, origin: format!("{}: {key}", self.origin) }))
    }

    pub fn section_or_empty(&self, key: &str) -> Result<Config> {
        Ok(Config { settings: self.or(key, Map::new())?, origin: format!("{}: {key}", self.origin) })
    }

    /// These settings, and in place of those that it has too, the settings of `other`.
    pub fn overridden_by(mut self, other: Option<Config>) -> Config {
        let Some(Config { settings, origin }) = other else { return self };
        self.settings.extend(settings);
        Config { origin, ..self }
    }

    /// A width, a length or a count, which is at least 1.
    pub fn size(&self, key: &str, default: usize) -> Result<usize> {
        self.bounded(key, self.or(key, default)?)
    }

    pub fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        self.get(key)?.map(|size| self.bounded(key, size)).transpose()
    }

    /// Checks a size that comes from a list, or from arithmetic on settings.
    pub fn bounded(&self, name: &str, size: usize) -> Result<usize> {
        self.at_most(name, size, MAX_SIZE)
    }

    /// A number of layers.
    pub fn layers(&self, key: &str, default: usize) -> Result<usize> {
        self.at_most(key, self.or(key, default)?, MAX_LAYERS)
    }

    pub fn at_most(&self, name: &str, count: usize, limit: usize) -> Result<usize> {
        match (1..=limit).contains(&count) {
            true => Ok(count),
            false => Err(self.invalid(format_args!("{name} is {count}, but must be from 1 to {limit}"))),
        }
    }

    /// `whole / parts`, such as the size of a head. Each comes with its setting's name.
    pub fn quotient(&self, (whole_key, whole): (&str, usize), (parts_key, parts): (&str, usize)) -> Result<usize> {
        match parts > 0 && whole.is_multiple_of(parts) {
            true => Ok(whole / parts),
            false => Err(self.invalid(format_args!("{whole_key}, {whole}, is no multiple of {parts_key}, {parts}"))),
        }
    }

    /// A number above 0.
    pub fn positive(&self, key: &str, default: f64) -> Result<f64> {
        self.number(key, default, |number| number > 0.0, "above 0")
    }

    /// The epsilon of a norm, or another number that may be 0.
    pub fn non_negative(&self, key: &str, default: f64) -> Result<f64> {
        self.number(key, default, |number| number >= 0.0, "at least 0")
    }

    pub fn probability(&self, key: &str, default: f64) -> Result<f64> {
        self.number(key, default, |number| (0.0..=1.0).contains(&number), "from 0 to 1")
    }

    fn number(&self, key: &str, default: f64, is_valid: fn(f64) -> bool, range: &str) -> Result<f64> {
        match self.or(key, default)? {
            number if is_valid(number) => Ok(number),
            number => Err(self.invalid(format_args!("{key} is {number}, but must be {range}"))),
        }
    }

    /// What `table` has for the name that the setting holds.
    pub fn choice<T: Clone>(&self, key: &str, default: &str, table: &[(&str, T)]) -> Result<T> {
        self.look_up(key, &self.or(key, default.to_owned())?, table)
    }

    /// What `table` has for the model's family.
    pub fn family<T: Clone>(&self, table: &[(&str, T)]) -> Result<T> {
        self.look_up("model_type", &self.require::<String>("model_type")?, table)
    }

    /// What `table` has for `name`, which came from the setting `key`.
    pub fn look_up<T: Clone>(&self, key: &str, name: &str, table: &[(&str, T)]) -> Result<T> {
        table.iter().find(|(known, _)| *known == name).map(|(_, found)| found.clone()).ok_or_else(|| {
            let known = table.iter().map(|(known, _)| *known).collect::<Vec<_>>().join(", ");
            self.refuse(format_args!("unknown {key} {:?}: the supported ones are {known}", brief(name)))
        })
    }

    /// Refuses a setting that is not among these.
    pub fn expect_only(&self, known: &[&str]) -> Result<()> {
        let Some(key) = self.keys().find(|key| !known.contains(key)) else { return Ok(()) };
        Err(self.refuse(format_args!("unknown setting {:?}: the supported ones are {}", brief(key), known.join(", "))))
    }

    /// Refuses any other value of a setting than the one that is implemented.
    pub fn expect(&self, key: &str, supported: impl Into<Value>) -> Result<()> {
        let supported = supported.into();
        // JSON tells 1 from 1.0, and Python does not.
        let is_same =
            |value: &Value| *value == supported || value.as_f64().is_some_and(|n| supported.as_f64() == Some(n));
        match self.value(key).filter(|value| !is_same(value)) {
            Some(value) => {
                Err(self.refuse(format_args!("{key} is {}, but only {supported} is supported", brief(value))))
            }
            None => Ok(()),
        }
    }
}
