//! Reads a model's own generation settings.

use serde::Deserialize;
use serde_json::{Value, json};
use tensor_core::Result;

use super::GenerationOptions;
use super::options::ModelRules;
use crate::checkpoint::{Checkpoint, Config};

/// What Transformers samples from, unless the model says otherwise.
const DEFAULT_TOP_K: usize = 50;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a value or a list of them")]
enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

fn list<T: serde::de::DeserializeOwned>(config: &Config, key: &str) -> Result<Option<Vec<T>>> {
    Ok(config.get(key)?.map(|values| match values {
        OneOrMany::One(value) => vec![value],
        OneOrMany::Many(values) => values,
    }))
}

impl GenerationOptions {
    /// From `generation_config.json`. Models from before that file keep the same settings in `config.json`.
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Self> {
        let own = checkpoint.optional_config("generation_config.json")?;
        GenerationOptions::from_configs(own.as_ref().unwrap_or(&checkpoint.config), &checkpoint.config)
    }

    pub(crate) fn from_configs(config: &Config, network: &Config) -> Result<Self> {
        refuse_other_methods(config)?;
        let samples = config.or("do_sample", false)?;
        let suppressed: Vec<u32> = config.or("suppress_tokens", Vec::new())?;
        let mut banned: Vec<Vec<u32>> = config.or("bad_words_ids", Vec::new())?;
        let end_tokens = list(if config.is_set("eos_token_id") { config } else { network }, "eos_token_id")?;
        // Transformers never bans an end token this way.
        banned.retain(|words| !end_tokens.iter().flatten().any(|end: &u32| *words == [*end]));
        banned.extend(suppressed.into_iter().map(|token| vec![token]));
        let options = GenerationOptions {
            max_tokens: config.get("max_new_tokens")?,
            min_tokens: config.get("min_new_tokens")?,
            temperature: config.get("temperature")?,
            top_k: config.get("top_k")?.or(samples.then_some(DEFAULT_TOP_K)).filter(|&count| count != 0),
            top_p: config.get("top_p")?,
            min_p: config.get("min_p")?,
            repetition_penalty: config.get("repetition_penalty")?,
            no_repeat_ngram: config.get("no_repeat_ngram_size")?,
            stop_strings: list(config, "stop_strings")?.unwrap_or_default(),
            end_tokens,
            model: ModelRules {
                samples,
                searches_beams: config.or("num_beams", 1)? > 1,
                max_length: config.get("max_length")?,
                min_length: config.or("min_length", 0)?,
                penalized: None,
                suppressed_first: config.or("begin_suppress_tokens", Vec::new())?,
                banned,
            },
            ..GenerationOptions::default()
        };
        options.validate().map_err(|error| config.invalid(error))?;
        Ok(options)
    }
}

/// Refuses the settings that change the text in ways that are not implemented.
fn refuse_other_methods(config: &Config) -> Result<()> {
    let neutral = [
        ("num_return_sequences", json!(1)),
        ("penalty_alpha", json!(0)),
        ("typical_p", json!(1)),
        ("epsilon_cutoff", json!(0)),
        ("eta_cutoff", json!(0)),
        ("encoder_repetition_penalty", json!(1)),
        ("encoder_no_repeat_ngram_size", json!(0)),
        ("guidance_scale", json!(1)),
        ("token_healing", json!(false)),
    ];
    let unset = [
        "top_h",
        "sequence_bias",
        "forced_bos_token_id",
        "forced_eos_token_id",
        "force_words_ids",
        "constraints",
        "exponential_decay_length_penalty",
        "dola_layers",
        "watermarking_config",
        "max_time",
    ];
    neutral
        .into_iter()
        .chain(unset.map(|key| (key, Value::Null)))
        .try_for_each(|(key, value)| config.expect(key, value))
}
