//! Chooses a token from its logits. It works on the host, so a step uploads nothing but the token.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use tensor_core::{Result, Rng};

use super::GenerationOptions;
use crate::error::ensure;

/// A token, and its logit or what is made of that.
type Scored = (u32, f32);

/// Applies the penalties, the bans and the filter. `tokens` are the prompt's and then those generated.
pub(super) fn adjust(logits: &mut [f32], tokens: &[u32], prompt_length: usize, options: &GenerationOptions) {
    let generated = &tokens[prompt_length..];
    let mut change = |token: u32, change: &dyn Fn(f32) -> f32| {
        if let Some(logit) = logits.get_mut(token as usize) {
            *logit = change(*logit);
        }
    };
    if let Some(penalty) = options.repetition_penalty.filter(|&penalty| penalty != 1.0).map(|penalty| penalty as f32) {
        for &token in tokens.iter().rev().take(options.model.penalized.unwrap_or(usize::MAX)).collect::<HashSet<_>>() {
            change(token, &|logit| if logit < 0.0 { logit * penalty } else { logit / penalty });
        }
    }
    if options.frequency_penalty.or(options.presence_penalty).is_some() {
        let [each, once] = [options.frequency_penalty, options.presence_penalty].map(Option::unwrap_or_default);
        let mut counts = HashMap::<u32, f64>::new();
        generated.iter().for_each(|&token| *counts.entry(token).or_default() += 1.0);
        counts.into_iter().for_each(|(token, count)| change(token, &|logit| logit - (each * count + once) as f32));
    }
    banned(tokens, generated.len(), options).into_iter().for_each(|token| change(token, &|_| f32::NEG_INFINITY));
    if let Some(filter) = &options.filter {
        filter.0(generated, logits);
    }
}

fn banned(tokens: &[u32], generated: usize, options: &GenerationOptions) -> Vec<u32> {
    let ngrams = options.no_repeat_ngram.filter(|&length| length > 0).into_iter().flat_map(|n| tokens.windows(n));
    let runs = ngrams.chain(options.model.banned.iter().map(Vec::as_slice)).filter_map(<[u32]>::split_last);
    let mut banned: Vec<u32> = runs.filter(|(_, start)| tokens.ends_with(start)).map(|(&last, _)| last).collect();
    if generated == 0 {
        banned.extend(&options.model.suppressed_first);
    }
    if options.min_tokens.map_or(tokens.len() < options.model.min_length, |least| generated < least) {
        banned.extend(options.end_tokens.iter().flatten());
    }
    banned
}

pub(super) fn choose(logits: &[f32], options: &GenerationOptions, rng: &mut Rng) -> Result<u32> {
    let (best, greatest) = likeliest(logits)?;
    let temperature = options.temperature.unwrap_or(0.0) as f32;
    if temperature < f32::MIN_POSITIVE || greatest == f32::INFINITY {
        return Ok(best);
    }
    let mut candidates = top(logits, options.top_k.filter(|&count| count < logits.len()));
    candidates.iter_mut().for_each(|(_, score)| *score = ((*score - greatest) / temperature).exp());
    if let Some(sum) = options.top_p {
        keep_nucleus(&mut candidates, sum);
    }
    // The likeliest token's weight is 1.
    let least = options.min_p.unwrap_or(0.0) as f32;
    candidates.retain(|&(_, weight)| weight > 0.0 && weight >= least);

    // In (0, 1], as `Rng::multinomial` draws it.
    let fraction = ((rng.next_u64() >> 11) + 1) as f64 / (1u64 << 53) as f64;
    let (point, mut sum) = (fraction * total(&candidates), 0.0);
    let reaches = |&&(_, weight): &&Scored| {
        sum += f64::from(weight);
        sum >= point
    };
    Ok(candidates.iter().find(reaches).map_or(best, |&(token, _)| token))
}

/// The first of the greatest logits.
fn likeliest(logits: &[f32]) -> Result<Scored> {
    let mut best = (0, f32::NEG_INFINITY);
    for (token, &logit) in (0..).zip(logits) {
        if logit > best.1 {
            best = (token, logit);
        }
        ensure!(!logit.is_nan(), Arithmetic, "the logit of token {token} is NaN; in f16 a model may overflow");
    }
    ensure!(best.1 > f32::NEG_INFINITY, InvalidArgument, "every token is ruled out");
    Ok(best)
}

fn best_first(a: &Scored, b: &Scored) -> Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

/// The `count` best in order, or else all as they come.
pub(super) fn top(logits: &[f32], count: Option<usize>) -> Vec<Scored> {
    let all = (0..).zip(logits.iter().copied());
    let Some(count) = count else { return all.collect() };
    // Once some good ones are known, nearly every token fails one comparison, and is not stored.
    let (mut best, mut bar, room) = (Vec::new(), f32::NEG_INFINITY, count.saturating_mul(2));
    for (token, logit) in all {
        if logit > bar || best.len() < count {
            best.push((token, logit));
            if best.len() > room {
                bar = best.select_nth_unstable_by(count, best_first).1.1;
                best.truncate(count);
            }
        }
    }
    best.sort_unstable_by(best_first);
    best.truncate(count);
    best
}

fn total(weights: &[Scored]) -> f64 {
    weights.iter().map(|&(_, weight)| f64::from(weight)).sum()
}

/// Keeps the fewest of the heaviest whose weights reach the fraction `sum` of the total.
fn keep_nucleus(weights: &mut Vec<Scored>, sum: f64) {
    let whole = total(weights);
    // All that are lighter than this weigh less together than what is cut, so they need no sorting.
    let negligible = (1.0 - sum) * whole / weights.len() as f64;
    weights.retain(|&(_, weight)| f64::from(weight) >= negligible);
    weights.sort_unstable_by(best_first);
    let mut heavier = 0.0;
    weights.retain(|&(_, weight)| {
        let is_needed = heavier < sum * whole;
        heavier += f64::from(weight);
        is_needed
    });
}

/// What is subtracted from logits to make them log-probabilities.
pub(super) fn log_sum_exp(logits: &[f32]) -> f32 {
    let greatest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    greatest + logits.iter().map(|&logit| f64::from((logit - greatest).exp())).sum::<f64>().ln() as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_are_those_that_a_stable_sort_puts_first() {
        let scrambled =
            |token: u32| if token.is_multiple_of(3) { f32::NEG_INFINITY } else { (token * token % 41) as f32 };
        let orders: [&dyn Fn(u32) -> f32; 3] = [&scrambled, &|token| token as f32, &|token| -(token as f32)];
        for logits in orders.map(|logit| Vec::from_iter((0..300).map(logit))) {
            let mut sorted = top(&logits, None);
            sorted.sort_by(|a, b| b.1.total_cmp(&a.1));
            for count in [0, 1, 2, 7, 50, 250, 300, usize::MAX] {
                assert_eq!(top(&logits, Some(count)), sorted[..count.min(300)], "{count}");
            }
        }
    }
}
