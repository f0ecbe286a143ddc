//! The generation settings that a GGUF file can hold.

use serde_json::json;
use tensor_core::Result;
use tensor_io::GgufValue;

use super::GenerationOptions;
use crate::checkpoint::{Config, Metadata};

const PREFIX: &str = "general.sampling";

impl GenerationOptions {
    /// A file that says how to sample is sampled from.
    pub(crate) fn from_gguf(metadata: &Config, end_tokens: &[u32]) -> Result<Self> {
        let config = metadata.under(PREFIX);
        config.expect("mirostat", 0)?;
        config.expect("xtc_probability", 0)?;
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
        GenerationOptions::from_configs(&settings, &settings)
    }

    /// The settings, and the end tokens.
    pub(crate) fn to_gguf(&self) -> (Metadata, &[u32]) {
        let sampling = [("temp", self.temperature.or(Some(1.0))), ("top_p", self.top_p), ("min_p", self.min_p)];
        let numbers =
            sampling.into_iter().filter(|_| self.model.samples).chain([("penalty_repeat", self.repetition_penalty)]);
        let numbers = numbers.filter_map(|(key, number)| Some((key, GgufValue::from(number? as f32))));
        let top_k =
            self.top_k.filter(|_| self.model.samples).map(|count| ("top_k", i32::try_from(count).unwrap_or(0).into()));
        let metadata = numbers.chain(top_k).map(|(key, value)| (format!("{PREFIX}.{key}"), value)).collect();
        (metadata, self.end_tokens.as_deref().unwrap_or_default())
    }
}
