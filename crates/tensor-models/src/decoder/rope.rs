//! The frequencies of rotary positions, and the ways of stretching them over a longer context.

use std::f64::consts::TAU;
use std::sync::Arc;

use tensor_core::{Result, RotaryTable};

use crate::checkpoint::Config;

#[derive(Clone, Debug)]
pub(super) struct Rope {
    pub turns: Turns,
    pub long: Option<LongRope>,
    /// The length that it was stretched to.
    pub context: usize,
    /// Whether the table is wrong past the context.
    pub is_bounded: bool,
    /// What it was made from.
    pub settings: Arc<RopeSettings>,
}

/// A text longer than `above` turns in this way, at all its positions.
#[derive(Clone, Debug)]
pub(super) struct LongRope {
    pub above: usize,
    pub turns: Turns,
}

/// A table, and what it holds.
#[derive(Clone, Debug)]
pub(super) struct Turns {
    pub table: RotaryTable,
    pub frequencies: Arc<[f64]>,
    /// Of every sine and cosine.
    pub factor: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scaling {
    Default,
    Dynamic,
    Linear,
    Llama3,
    Long,
    Proportional,
    Yarn,
}

const SCALINGS: [(&str, Scaling); 7] = [
    ("default", Scaling::Default),
    ("dynamic", Scaling::Dynamic),
    ("linear", Scaling::Linear),
    ("llama3", Scaling::Llama3),
    ("longrope", Scaling::Long),
    ("proportional", Scaling::Proportional),
    ("yarn", Scaling::Yarn),
];

/// Phi-3's configs have had three names for LongRoPE.
const PHI_SCALINGS: [(&str, Scaling); 4] =
    [("default", Scaling::Default), ("longrope", Scaling::Long), ("su", Scaling::Long), ("yarn", Scaling::Long)];

const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";

/// `finetuned` is a remark in old configs.
const KNOWN_SETTINGS: [&str; 17] = [
    "rope_type",
    "type",
    "rope_theta",
    "partial_rotary_factor",
    ORIGINAL_CONTEXT,
    "factor",
    "attention_factor",
    "low_freq_factor",
    "high_freq_factor",
    "beta_fast",
    "beta_slow",
    "mscale",
    "mscale_all_dim",
    "truncate",
    "short_factor",
    "long_factor",
    "finetuned",
];

/// One rope's settings, gathered from where the versions of Transformers put them.
#[derive(Clone, Debug)]
pub(super) struct RopeSettings {
    pub section: Config,
    pub scaling: Scaling,
    pub base: f64,
    /// How much of a head turns.
    pub fraction: f64,
    pub original_context: Option<usize>,
    /// In GGUF, what the frequencies are divided by and the sines are multiplied by, beside any scaling.
    pub divisors: Option<Vec<f64>>,
    pub factor: f64,
}

impl RopeSettings {
    pub fn of_all_layers(config: &Config) -> Result<Self> {
        RopeSettings::read(config, only_section(config)?, config.positive("rope_theta", 1e4)?, &SCALINGS)?.whole()
    }

    pub fn of_phi3(config: &Config) -> Result<Self> {
        let base = config.positive("rope_theta", 1e4)?;
        let settings = RopeSettings::read(config, only_section(config)?, base, &PHI_SCALINGS)?;
        Ok(RopeSettings { original_context: Some(config.size(ORIGINAL_CONTEXT, 4096)?), ..settings })
    }

    /// Of the layers with a window, and of the others.
    pub fn of_gemma3(config: &Config) -> Result<[Self; 2]> {
        let kinds = config.section_or_empty("rope_parameters")?;
        kinds.expect_only(&["sliding_attention", "full_attention"])?;
        let sliding = kinds.section_or_empty("sliding_attention")?;
        let full = kinds.section_or_empty("full_attention")?.overridden_by(config.section("rope_scaling")?);
        Ok([
            RopeSettings::read(config, sliding, config.positive("rope_local_base_freq", 1e4)?, &SCALINGS)?.whole()?,
            RopeSettings::read(config, full, config.positive("rope_theta", 1e6)?, &SCALINGS)?.whole()?,
        ])
    }

    fn read(config: &Config, section: Config, base: f64, scalings: &[(&str, Scaling)]) -> Result<Self> {
        let key = if section.is_set("rope_type") { "rope_type" } else { "type" };
        let scaling = section.choice(key, "default", scalings)?;
        section.expect_only(&KNOWN_SETTINGS)?;
        let fraction = config.probability("partial_rotary_factor", 1.0)?;
        Ok(RopeSettings {
            scaling,
            base: section.positive("rope_theta", base)?,
            fraction: section.probability("partial_rotary_factor", fraction)?,
            original_context: config.optional_size(ORIGINAL_CONTEXT)?.or(section.optional_size(ORIGINAL_CONTEXT)?),
            section,
            divisors: None,
            factor: 1.0,
        })
    }

    /// For the families that turn whole heads.
    fn whole(self) -> Result<Self> {
        if self.fraction != 1.0 && self.scaling != Scaling::Proportional {
            let fraction = self.fraction;
            return Err(self
                .section
                .refuse(format_args!("partial_rotary_factor is {fraction}, but this family has only 1")));
        }
        Ok(self)
    }

    pub fn rope(&self, head_size: usize, context: usize) -> Result<Rope> {
        let turned = (head_size as f64 * self.fraction) as usize;
        let width = if self.scaling == Scaling::Proportional { head_size } else { turned };
        if width == 0 || width % 2 == 1 {
            return Err(self
                .section
                .invalid(format_args!("{width} features of head_dim {head_size} cannot turn in pairs")));
        }
        let plain = self.plain(width / 2);
        let original = self.original_context.unwrap_or(context);
        let stretch = self.section.positive("factor", context as f64 / original as f64)?;
        let table = |frequencies: Vec<f64>, factor: f64| -> Result<Turns> {
            let frequencies = match &self.divisors {
                Some(divisors) => self.divided_by(&frequencies, divisors, "rope_freqs")?,
                None => frequencies,
            };
            let table = RotaryTable::from_frequencies(&frequencies).map_err(|error| self.section.invalid(error))?;
            let factor = factor * self.factor;
            Ok(Turns { table: table.with_factor(factor), frequencies: frequencies.into(), factor })
        };
        let rope = |turns| Rope { turns, long: None, context, is_bounded: false, settings: Arc::new(self.clone()) };
        Ok(match self.scaling {
            Scaling::Default => rope(table(plain, 1.0)?),
            // Past the context its frequencies change with each token, so that no cache could be right.
            Scaling::Dynamic => Rope { is_bounded: true, ..rope(table(plain, 1.0)?) },
            Scaling::Linear => {
                let factor = self.required("factor")?;
                rope(table(plain.iter().map(|frequency| frequency / factor).collect(), 1.0)?)
            }
            Scaling::Proportional => {
                let factor = self.section.positive("factor", 1.0)?;
                let kept = |(pair, frequency)| if pair < turned / 2 { frequency / factor } else { 0.0 };
                rope(table(plain.into_iter().enumerate().map(kept).collect(), 1.0)?)
            }
            Scaling::Llama3 => rope(table(self.llama3(&plain, original as f64)?, 1.0)?),
            Scaling::Yarn => Rope {
                context: self.section.bounded("the stretched context", (original as f64 * stretch) as usize)?,
                ..rope(table(self.yarn(&plain, original as f64, stretch)?, self.yarn_factor(stretch)?)?)
            },
            Scaling::Long => {
                let factor = (1.0 + stretch.max(1.0).ln() / (original as f64).ln()).sqrt();
                let factor = self.section.positive("attention_factor", factor)?;
                let long = LongRope { above: original, turns: table(self.divided(&plain, "long_factor")?, factor)? };
                Rope { long: Some(long), ..rope(table(self.divided(&plain, "short_factor")?, factor)?) }
            }
        })
    }

    /// The frequencies before any scaling.
    pub fn plain(&self, pairs: usize) -> Vec<f64> {
        (0..pairs).map(|pair| self.base.powf(-(pair as f64) / pairs as f64)).collect()
    }

    fn required(&self, key: &str) -> Result<f64> {
        self.section.positive(key, self.section.require(key)?)
    }

    /// Slows the pairs that turn only a few times within the original context, and blends those in between.
    fn llama3(&self, plain: &[f64], original: f64) -> Result<Vec<f64>> {
        let (factor, low, high) =
            (self.required("factor")?, self.required("low_freq_factor")?, self.required("high_freq_factor")?);
        let scaled = |&frequency: &f64| match original * frequency / TAU {
            turns if turns <= low => frequency / factor,
            turns if turns >= high => frequency,
            turns => blend(frequency / factor, frequency, (turns - low) / (high - low)),
        };
        Ok(plain.iter().map(scaled).collect())
    }

    /// The same idea, with a blend that is linear in the pair's index (Peng and others, 2023).
    fn yarn(&self, plain: &[f64], original: f64, stretch: f64) -> Result<Vec<f64>> {
        let pairs = plain.len() as f64;
        let pair_that_turns = |key, default| -> Result<f64> {
            Ok(pairs * (original / (self.unless_zero(key)?.unwrap_or(default) * TAU)).ln() / self.base.ln())
        };
        let (mut first, mut last) = (pair_that_turns("beta_fast", 32.0)?, pair_that_turns("beta_slow", 1.0)?);
        if self.section.or("truncate", true)? {
            (first, last) = (first.floor(), last.ceil());
        }
        let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
        let span = if first == last { 1e-3 } else { last - first };
        let scaled = |(pair, &frequency): (usize, &f64)| {
            blend(frequency, frequency / stretch, ((pair as f64 - first) / span).clamp(0.0, 1.0))
        };
        Ok(plain.iter().enumerate().map(scaled).collect())
    }

    fn yarn_factor(&self, stretch: f64) -> Result<f64> {
        let factor = |slope: f64| 0.1 * slope * stretch.max(1.0).ln() + 1.0;
        let slopes = self.unless_zero("mscale")?.zip(self.unless_zero("mscale_all_dim")?);
        self.section.positive("attention_factor", slopes.map_or(factor(1.0), |(own, all)| factor(own) / factor(all)))
    }

    fn unless_zero(&self, key: &str) -> Result<Option<f64>> {
        Ok(Some(self.section.non_negative(key, 0.0)?).filter(|&number| number != 0.0))
    }

    fn divided(&self, plain: &[f64], key: &str) -> Result<Vec<f64>> {
        self.divided_by(plain, &self.section.require::<Vec<f64>>(key)?, key)
    }

    fn divided_by(&self, plain: &[f64], divisors: &[f64], key: &str) -> Result<Vec<f64>> {
        if divisors.len() != plain.len() || divisors.iter().any(|&divisor| divisor <= 0.0) {
            return Err(self.section.invalid(format_args!("{key} must be {} numbers above 0", plain.len())));
        }
        Ok(plain.iter().zip(divisors).map(|(frequency, divisor)| frequency / divisor).collect())
    }
}

fn blend(from: f64, to: f64, fraction: f64) -> f64 {
    from + (to - from) * fraction
}

/// Version 4's section wins over version 5's, as in Transformers.
fn only_section(config: &Config) -> Result<Config> {
    match config.section("rope_scaling")? {
        Some(section) if section.keys().next().is_some() => Ok(section),
        _ => config.section_or_empty("rope_parameters"),
    }
}
