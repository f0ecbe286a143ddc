//! What a caller can ask of a generation.

use std::fmt;
use std::sync::Arc;

use tensor_core::Result;

use crate::error::ensure;

/// How tokens are chosen, and when the text ends. What is not set here comes from the model's
/// `generation_config.json`. Where neither says anything, the likeliest token is taken until the model ends the text.
///
/// The logits go through the penalties, the filter, the temperature, top-k, top-p and min-p, in this order.
///
/// ```
/// # use tensor_models::GenerationOptions;
/// let options = GenerationOptions::new().with_max_tokens(100).with_temperature(0.7).with_top_p(0.9).with_stop("\n\n");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GenerationOptions {
    pub(super) max_tokens: Option<usize>,
    pub(super) min_tokens: Option<usize>,
    pub(super) temperature: Option<f64>,
    pub(super) top_k: Option<usize>,
    pub(super) top_p: Option<f64>,
    pub(super) min_p: Option<f64>,
    pub(super) repetition_penalty: Option<f64>,
    pub(super) frequency_penalty: Option<f64>,
    pub(super) presence_penalty: Option<f64>,
    pub(super) no_repeat_ngram: Option<usize>,
    pub(super) stop_strings: Vec<String>,
    pub(super) end_tokens: Option<Vec<u32>>,
    pub(super) seed: u64,
    pub(super) alternatives: Option<usize>,
    pub(super) filter: Option<Filter>,
    pub(super) model: ModelRules,
}

/// The settings that only a model's own file has.
#[derive(Clone, Debug, Default)]
pub(super) struct ModelRules {
    pub samples: bool,
    pub searches_beams: bool,
    /// These two count the prompt too.
    pub max_length: Option<usize>,
    pub min_length: usize,
    /// How many of the last tokens the model's repetition penalty counts, if not all.
    pub penalized: Option<usize>,
    pub suppressed_first: Vec<u32>,
    /// The last token of each is never chosen after its others.
    pub banned: Vec<Vec<u32>>,
}

type FilterFunction = dyn Fn(&[u32], &mut [f32]) + Send + Sync;

#[derive(Clone)]
pub(super) struct Filter(pub Arc<FilterFunction>);

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Filter")
    }
}

impl GenerationOptions {
    /// The model's own settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most tokens to add, at least 1.
    pub fn with_max_tokens(self, count: usize) -> Self {
        Self { max_tokens: Some(count), ..self }
    }

    /// No end token is chosen before this many others.
    pub fn with_min_tokens(self, count: usize) -> Self {
        Self { min_tokens: Some(count), ..self }
    }

    /// Samples from the softmax of the logits over `temperature`. At 0 the likeliest token is taken.
    pub fn with_temperature(self, temperature: f64) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Samples from the `count` likeliest tokens. As in Transformers, a model that samples and names no count has 50;
    /// `usize::MAX` lifts that.
    pub fn with_top_k(self, count: usize) -> Self {
        Self { top_k: Some(count), ..self }
    }

    /// Samples from the fewest of the likeliest tokens whose probabilities reach `sum`.
    pub fn with_top_p(self, sum: f64) -> Self {
        Self { top_p: Some(sum), ..self }
    }

    /// Samples from the tokens that have at least this fraction of the greatest probability.
    pub fn with_min_p(self, fraction: f64) -> Self {
        Self { min_p: Some(fraction), ..self }
    }

    /// For each token of the prompt or the text so far, divides a positive logit by `penalty`, and multiplies a
    /// negative one.
    pub fn with_repetition_penalty(self, penalty: f64) -> Self {
        Self { repetition_penalty: Some(penalty), ..self }
    }

    /// Subtracts `penalty` from a token's logit for each time that it has been generated.
    pub fn with_frequency_penalty(self, penalty: f64) -> Self {
        Self { frequency_penalty: Some(penalty), ..self }
    }

    /// Subtracts `penalty` from a token's logit if it has been generated at all.
    pub fn with_presence_penalty(self, penalty: f64) -> Self {
        Self { presence_penalty: Some(penalty), ..self }
    }

    /// No run of `length` tokens comes twice, counting the prompt's. With 0, any may.
    pub fn with_no_repeat_ngram(self, length: usize) -> Self {
        Self { no_repeat_ngram: Some(length), ..self }
    }

    /// Ends the text before `text`, wherever its tokens begin. It may spell out special tokens. Each call adds one.
    pub fn with_stop(mut self, text: impl Into<String>) -> Self {
        self.stop_strings.push(text.into());
        self
    }

    /// The tokens that end the text, in place of the model's. There may be none.
    pub fn with_end_tokens(self, tokens: &[u32]) -> Self {
        Self { end_tokens: Some(tokens.to_vec()), ..self }
    }

    /// Decides what is sampled. The default is 0, so the same request gets the same text: for several samples of one
    /// prompt, give each another seed.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Reports each token's log-probability, and those of the likeliest `alternatives`. They are the network's own,
    /// before penalties and temperature.
    pub fn with_log_probabilities(self, alternatives: usize) -> Self {
        Self { alternatives: Some(alternatives), ..self }
    }

    /// Lets `filter` change the logits before each choice, given the tokens generated so far. Minus infinity rules a
    /// token out.
    pub fn with_filter(self, filter: impl Fn(&[u32], &mut [f32]) + Send + Sync + 'static) -> Self {
        Self { filter: Some(Filter(Arc::new(filter))), ..self }
    }

    /// These options, with the gaps filled from the model's.
    pub(crate) fn or(&self, defaults: &Self) -> Self {
        let has_cut_off = self.top_k.is_some() || self.top_p.is_some() || self.min_p.is_some();
        let (samples, has_method) = (defaults.model.samples || has_cut_off, self.temperature.is_some() || has_cut_off);
        Self {
            max_tokens: self.max_tokens.or(defaults.max_tokens),
            min_tokens: self.min_tokens.or(defaults.min_tokens),
            temperature: self.temperature.or(samples.then(|| defaults.temperature.unwrap_or(1.0))),
            top_k: self.top_k.or(defaults.top_k),
            top_p: self.top_p.or(defaults.top_p),
            min_p: self.min_p.or(defaults.min_p),
            repetition_penalty: self.repetition_penalty.or(defaults.repetition_penalty),
            no_repeat_ngram: self.no_repeat_ngram.or(defaults.no_repeat_ngram),
            stop_strings: [&self.stop_strings[..], &defaults.stop_strings].concat(),
            end_tokens: self.end_tokens.clone().or_else(|| defaults.end_tokens.clone()),
            model: ModelRules {
                searches_beams: defaults.model.searches_beams && !has_method,
                penalized: defaults.model.penalized.filter(|_| self.repetition_penalty.is_none()),
                ..defaults.model.clone()
            },
            ..self.clone()
        }
    }

    /// Refuses the model's beam search, unless the caller has chosen another method.
    pub(crate) fn check_method(&self) -> Result<()> {
        let advice = "set a temperature, which is 0 for the likeliest token";
        ensure!(!self.model.searches_beams, Unsupported, "the model's num_beams asks for a beam search: {advice}");
        Ok(())
    }

    /// Refuses an end token that a network with this many tokens can never choose.
    pub(crate) fn check_end_tokens(&self, vocabulary: usize) -> Result<()> {
        let greatest = self.end_tokens.iter().flatten().copied().max().unwrap_or(0);
        ensure!((greatest as usize) < vocabulary, Index, "{greatest} is an end token, but the model has {vocabulary}");
        Ok(())
    }

    /// Refuses a value that is out of range. Generating does that too, but only once a model is loaded.
    pub fn validate(&self) -> Result<()> {
        let check = |value: Option<f64>, is_valid: fn(f64) -> bool, rule: &str| {
            ensure!(value.is_none_or(|value| value.is_finite() && is_valid(value)), InvalidArgument, "{rule}");
            Ok(())
        };
        ensure!(self.max_tokens != Some(0), InvalidArgument, "the most tokens to add must be at least 1");
        ensure!(self.top_k != Some(0), InvalidArgument, "top-k must be at least 1");
        ensure!(self.stop_strings.iter().all(|text| !text.is_empty()), InvalidArgument, "a stop string is empty");
        check(self.temperature, |t| t >= 0.0, "the temperature must be finite and not negative")?;
        check(self.top_p, |p| p > 0.0 && p <= 1.0, "top-p must be above 0 and at most 1")?;
        check(self.min_p, |p| (0.0..=1.0).contains(&p), "min-p must be from 0 to 1")?;
        check(self.repetition_penalty, |p| p > 0.0, "the repetition penalty must be finite and above 0")?;
        check(self.frequency_penalty, |_| true, "the frequency penalty must be finite")?;
        check(self.presence_penalty, |_| true, "the presence penalty must be finite")
    }
}
