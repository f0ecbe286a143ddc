//! From the hidden states of a text's tokens to one vector.

use std::ops::Range;

use tensor_core::{DType, Result, Tensor};

use crate::checkpoint::Config;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    First,
    Max,
    Mean,
    /// The sum over the root of the count.
    RootMean,
    /// Each token weighs as much as its position, counted from 1.
    WeightedMean,
    Last,
}

/// Each mode's name, and its switch in older configs, in the order in which those lay the vectors side by side.
const MODES: [(&str, &str, Mode); 6] = [
    ("cls", "pooling_mode_cls_token", Mode::First),
    ("max", "pooling_mode_max_tokens", Mode::Max),
    ("mean", "pooling_mode_mean_tokens", Mode::Mean),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Mode::RootMean),
    ("weightedmean", "pooling_mode_weightedmean_tokens", Mode::WeightedMean),
    ("lasttoken", "pooling_mode_lasttoken", Mode::Last),
];

#[derive(Debug)]
pub(super) struct Pooling {
    modes: Vec<Mode>,
    pub includes_prompt: bool,
}

impl Pooling {
    /// An empty config asks for the mean.
    pub fn read(config: &Config) -> Result<Pooling> {
        let mut names: Vec<String> = match config.value("pooling_mode") {
            Some(name) if name.is_string() => vec![config.require("pooling_mode")?],
            _ => config.or("pooling_mode", Vec::new())?,
        };
        for (name, switch, _) in MODES {
            if !config.is_set("pooling_mode") && config.or(switch, false)? {
                names.push(name.into());
            }
        }
        if names.is_empty() {
            names.push("mean".into());
        }
        config.at_most("the length of pooling_mode", names.len(), MODES.len())?;
        let table = MODES.map(|(name, _, mode)| (name, mode));
        let modes = names.iter().map(|name| config.look_up("pooling_mode", name, &table)).collect::<Result<_>>()?;
        Ok(Pooling { modes, includes_prompt: config.or("include_prompt", true)? })
    }

    /// How many vectors lie side by side.
    pub fn count(&self) -> usize {
        self.modes.len()
    }

    /// Pools each row of `hidden`, `[batch, length, width]`, over its span of positions, which is not empty.
    pub fn forward(&self, hidden: &Tensor, spans: &[Range<usize>]) -> Result<Tensor> {
        let ((batch, length, _), hidden) = (hidden.dims3()?, hidden.cast(DType::F32)?);
        let pool = |&mode: &Mode| {
            let weight = |span: &Range<usize>, position: usize| match mode {
                _ if !span.contains(&position) => 0.0,
                Mode::First => f32::from(position == span.start),
                Mode::Last => f32::from(position + 1 == span.end),
                Mode::Max => 1.0,
                Mode::Mean => 1.0 / span.len() as f32,
                Mode::RootMean => 1.0 / (span.len() as f32).sqrt(),
                Mode::WeightedMean => 2.0 * (position + 1) as f32 / ((span.start + 1 + span.end) * span.len()) as f32,
            };
            let weights = spans.iter().flat_map(|span| (0..length).map(|position| weight(span, position))).collect();
            let weights = Tensor::from_vec(weights, [batch, length, 1], hidden.device())?;
            match mode {
                Mode::Max => weights.ne(0.0)?.where_cond(&hidden, f32::NEG_INFINITY)?.amax(1),
                _ => hidden.mul(weights)?.sum(1),
            }
        };
        Tensor::cat(&self.modes.iter().map(pool).collect::<Result<Vec<_>>>()?, 1)
    }
}
