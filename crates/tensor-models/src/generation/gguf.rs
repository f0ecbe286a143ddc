//! The generation settings that a GGUF file can hold.

use serde_json::{Value, json};
use tensor_core::Result;
use tensor_io::GgufValue;

use super::GenerationOptions;
use crate::checkpoint::{Config, Metadata};

const PREFIX: &str = "general.sampling";
/// How many of the last tokens llama.cpp penalises, unless the file says otherwise. A negative number means all.
const DEFAULT_PENALIZED: i64 = 64;

impl GenerationOptions {
    /// A file that says how to sample is sampled from.
    pub(crate) fn from_gguf(metadata: &Config, end_tokens: &[u32]) -> Result<Self> {
        let config = metadata.under(PREFIX);
        config.expect("mirostat", 0)?;
        config.expect("xtc_probability", 0)?;
        config.expect("sequence", Value::Null)?;
        let setting = |key| json!(config.value(key));
        let settings = config.translated([
            ("do_sample", json!(["temp", "top_k", "top_p", "min_p"].iter().any(|key| config.is_set(key)))),
            ("temperature", setting("temp")),
            ("top_k", json!(config.or("top_k", 0i64)?.max(0))),
            ("top_p", setting("top_p")),
            ("min_p", setting("min_p")),
            ("repetition_penalty", setting("penalty_repeat")),
            ("eos_token_id", json!(end_tokens)),
        ]);
        let mut options = GenerationOptions::from_configs(&settings, &settings)?;
        options.model.penalized = config.or("penalty_last_n", DEFAULT_PENALIZED)?.try_into().ok();
        Ok(options)
    }

    /// The settings, and the end tokens. A cut-off that is not used is written too, since llama.cpp has its own.
    pub(crate) fn to_gguf(&self) -> (Metadata, &[u32]) {
        let number = |number: Option<f64>, neutral| GgufValue::from(number.unwrap_or(neutral) as f32);
        let count =
            |count: Option<usize>, all| GgufValue::from(count.and_then(|n| i32::try_from(n).ok()).unwrap_or(all));
        let mut settings = Vec::new();
        if self.model.samples {
            settings.extend([("temp", number(self.temperature, 1.0)), ("top_k", count(self.top_k, 0))]);
            settings.extend([("top_p", number(self.top_p, 1.0)), ("min_p", number(self.min_p, 0.0))]);
        }
        if self.repetition_penalty.is_some() {
            settings.push(("penalty_repeat", number(self.repetition_penalty, 1.0)));
            settings.push(("penalty_last_n", count(self.model.penalized, -1)));
        }
        let metadata = settings.into_iter().map(|(key, value)| (format!("{PREFIX}.{key}"), value)).collect();
        (metadata, self.end_tokens.as_deref().unwrap_or_default())
    }
}
