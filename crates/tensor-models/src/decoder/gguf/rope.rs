//! Rotary positions in GGUF: a base, a way of scaling, and tensors that divide the frequencies.

use serde_json::json;
use tensor_core::Result;
use tensor_io::GgufValue;

use super::super::description::Description;
use super::super::rope::{Rope, RopeSettings, Scaling, Turns};
use super::Listing;
use super::architecture::{Architecture, Windows};
use crate::checkpoint::Config;

const FREQUENCIES: &str = "rope_freqs.weight";
const SHORT: &str = "rope_factors_short.weight";
const LONG: &str = "rope_factors_long.weight";
pub(super) const LONG_ROPE: [&str; 2] = [SHORT, LONG];
pub(super) const DIVISORS: [&str; 3] = [FREQUENCIES, SHORT, LONG];

const DEFAULT_BASE: f64 = 1e4;
/// What stands for a pair that does not turn.
const GREATEST_DIVISOR: f64 = 1e30;

/// `finetuned` is a remark. Converters write the last two, but llama.cpp does not read them.
pub(super) const SETTINGS: [&str; 13] = [
    "rope.dimension_count",
    "rope.freq_base",
    "rope.freq_base_swa",
    "rope.scale_linear",
    "rope.scaling.type",
    "rope.scaling.factor",
    "rope.scaling.attn_factor",
    "rope.scaling.original_context_length",
    "rope.scaling.yarn_beta_fast",
    "rope.scaling.yarn_beta_slow",
    "rope.scaling.finetuned",
    "rope.scaling.yarn_attn_factor",
    "rope.scaling.yarn_ext_factor",
];

/// A file with LongRoPE need not name it, and one that names it may lack its tensors.
const SCALINGS: [(&str, Scaling); 4] =
    [("linear", Scaling::Linear), ("longrope", Scaling::Linear), ("none", Scaling::Default), ("yarn", Scaling::Yarn)];

/// Of the layers with a window, and of the others.
pub(super) fn read(
    architecture: &Architecture,
    config: &Config,
    listing: &Listing,
    &Description { head_size, context, .. }: &Description,
) -> Result<[Rope; 2]> {
    let width = config.at_most("rope.dimension_count", config.or("rope.dimension_count", head_size)?, head_size)?;
    if architecture.pairs_neighbours {
        config.expect("rope.dimension_count", head_size)?;
    }
    let divisors = |name| listing.divisors.get(name).filter(|_| architecture.divisors.contains(&name));
    let is_long = divisors(LONG).or(divisors(SHORT)).is_some();
    if is_long {
        config.expect("rope.scaling.factor", 1)?;
    }
    let stretch = config.non_negative("rope.scaling.factor", config.non_negative("rope.scale_linear", 0.0)?)?;
    let full = RopeSettings {
        section: config.translated([
            ("factor", json!(if stretch > 0.0 { stretch } else { 1.0 })),
            ("beta_fast", json!(config.value("rope.scaling.yarn_beta_fast"))),
            ("beta_slow", json!(config.value("rope.scaling.yarn_beta_slow"))),
            ("attention_factor", json!(is_long.then_some(1))),
            ("short_factor", json!(divisors(SHORT))),
            ("long_factor", json!(divisors(LONG))),
        ]),
        scaling: if is_long { Scaling::Long } else { config.choice("rope.scaling.type", "linear", &SCALINGS)? },
        base: config.positive("rope.freq_base", DEFAULT_BASE)?,
        fraction: 1.0,
        original_context: config.optional_size("rope.scaling.original_context_length")?,
        divisors: divisors(FREQUENCIES).cloned(),
        factor: config.positive("rope.scaling.attn_factor", 1.0)?,
    };
    let (base, scaling) = match architecture.windows {
        Windows::Gemma3 => (DEFAULT_BASE, Scaling::Default),
        _ => (full.base, full.scaling),
    };
    let sliding = RopeSettings { base: config.positive("rope.freq_base_swa", base)?, scaling, ..full.clone() };
    Ok([sliding.rope(width, context)?, full.rope(width, context)?])
}

/// The settings of a rope, without the architecture's name. Its tensors go into `listing`.
pub(super) fn write(rope: &Rope, listing: &mut Listing) -> Result<Vec<(&'static str, GgufValue)>> {
    let (settings, plain) = (&rope.settings, rope.settings.plain(rope.turns.frequencies.len()));
    let mut store = |name, turns: &Turns| {
        let divisor = |(plain, frequency): (&f64, &f64)| (plain / frequency).min(GREATEST_DIVISOR);
        listing.divisors.insert(name, plain.iter().zip(&*turns.frequencies).map(divisor).collect());
    };
    let original = settings.original_context.unwrap_or(rope.context);
    let stretch = settings.section.positive("factor", rope.context as f64 / original as f64)?;
    let (mut factor, count) = (rope.turns.factor, |count: usize| GgufValue::from(count as u32));
    let mut written =
        vec![("rope.dimension_count", count(2 * plain.len())), ("rope.freq_base", (settings.base as f32).into())];
    let scaled = |name: &str| [("rope.scaling.type", name.into()), ("rope.scaling.factor", (stretch as f32).into())];
    match (&rope.long, settings.scaling) {
        (Some(long), _) => {
            store(SHORT, &rope.turns);
            store(LONG, &long.turns);
            written.extend([
                ("rope.scaling.type", "longrope".into()),
                ("rope.scaling.original_context_length", count(long.above)),
            ]);
        }
        (_, Scaling::Yarn) => {
            written
                .extend(scaled("yarn").into_iter().chain([("rope.scaling.original_context_length", count(original))]));
            factor /= 0.1 * stretch.max(1.0).ln() + 1.0;
        }
        _ if *rope.turns.frequencies == plain => {}
        (_, Scaling::Linear) if settings.divisors.is_none() => written.extend(scaled("linear")),
        _ => store(FREQUENCIES, &rope.turns),
    }
    written.extend((factor as f32 != 1.0).then(|| ("rope.scaling.attn_factor", (factor as f32).into())));
    Ok(written)
}
