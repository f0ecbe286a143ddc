//! What PEFT's config says about single layers: which have an adapter, and with what rank and alpha.

use std::fmt;

use fancy_regex::{Regex, escape};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use tensor_core::Result;

use crate::checkpoint::{Config, ModelFile};
use crate::error::brief;

/// PEFT's rank, and its alpha.
const DEFAULT: f64 = 8.0;

/// A setting, and other values for the layers whose names end in a match of a regular expression.
pub(super) struct Patterns {
    usual: f64,
    rules: Vec<(Regex, f64)>,
}

impl Patterns {
    /// The config, with its ranks and its alphas. The order of their patterns counts, and a [`Config`] loses it.
    pub fn read(file: &ModelFile) -> Result<(Config, [Patterns; 2])> {
        #[derive(Deserialize)]
        struct Stored {
            rank_pattern: Option<InOrder>,
            alpha_pattern: Option<InOrder>,
        }
        let text = file.read_text(Config::MAX_BYTES)?;
        let config = Config::parse(&text, file)?;
        let stored: Stored = serde_json::from_str(&text).map_err(|error| config.invalid(brief(error)))?;
        let patterns = |usual: &str, key: &str, rules: Option<InOrder>| -> Result<Patterns> {
            let rule = |(pattern, value)| Ok((whole(&config, key, &format!(r"(.*\.)?({pattern})"))?, value));
            let rules = rules.into_iter().flat_map(|rules| rules.0).map(rule).collect::<Result<_>>()?;
            Ok(Patterns { usual: config.or(usual, DEFAULT)?, rules })
        };
        let ranks = patterns("r", "rank_pattern", stored.rank_pattern)?;
        let alphas = patterns("lora_alpha", "alpha_pattern", stored.alpha_pattern)?;
        Ok((config, [ranks, alphas]))
    }

    /// That of the first pattern that matches.
    pub fn of(&self, layer: &str, config: &Config) -> Result<f64> {
        for (regex, value) in &self.rules {
            if regex.is_match(layer).map_err(|error| config.invalid(brief(error)))? {
                return Ok(*value);
            }
        }
        Ok(self.usual)
    }
}

/// The entries of an object of numbers.
struct InOrder(Vec<(String, f64)>);

impl<'de> Deserialize<'de> for InOrder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<InOrder, D::Error> {
        deserializer.deserialize_map(InOrder(Vec::new()))
    }
}

impl<'de> Visitor<'de> for InOrder {
    type Value = InOrder;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("patterns with their numbers")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<InOrder, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// The layers that PEFT adapts. It passes over the tensors of any other.
pub(super) struct Targets<'a> {
    config: &'a Config,
    /// Each setting, its expression, and whether a layer must match that or must not.
    rules: Vec<(&'static str, Regex, bool)>,
}

impl Targets<'_> {
    pub fn read(config: &Config) -> Result<Targets<'_>> {
        let mut rules = Vec::new();
        for (key, is_wanted) in [("target_modules", true), ("exclude_modules", false)] {
            let pattern = match config.value(key) {
                None => continue,
                Some(Value::String(pattern)) if pattern.eq_ignore_ascii_case("all-linear") => continue,
                Some(Value::String(pattern)) => pattern.clone(),
                Some(_) => {
                    let names: Vec<String> = config.require(key)?;
                    format!(r"(.*\.)?({})", names.iter().map(|name| escape(name)).collect::<Vec<_>>().join("|"))
                }
            };
            rules.push((key, whole(config, key, &pattern)?, is_wanted));
        }
        let key = "layers_to_transform";
        let numbers: Vec<usize> = match config.value(key) {
            Some(Value::Number(_)) => vec![config.require(key)?],
            _ => config.or(key, Vec::new())?,
        };
        if !numbers.is_empty() {
            let numbers = numbers.iter().map(usize::to_string).collect::<Vec<_>>().join("|");
            rules.push((key, whole(config, key, &format!(r".*\.({numbers})\..*"))?, true));
        }
        Ok(Targets { config, rules })
    }

    pub fn check(&self, layer: &str) -> Result<()> {
        for (key, regex, is_wanted) in &self.rules {
            if regex.is_match(layer).map_err(|error| self.config.invalid(brief(error)))? != *is_wanted {
                return Err(self
                    .config
                    .invalid(format_args!("{key} leaves out {}, which has an adapter", brief(layer))));
            }
        }
        Ok(())
    }
}

/// What matches the names that `pattern` matches from end to end.
fn whole(config: &Config, key: &str, pattern: &str) -> Result<Regex> {
    Regex::new(&format!("^(?:{pattern})$")).map_err(|error| config.invalid(format_args!("{key}: {}", brief(error))))
}
