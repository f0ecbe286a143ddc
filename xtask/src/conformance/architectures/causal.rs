//! The task of decoders: each prompt has the same answers alone or in a batch, with or without a cache.

use tensor_core::{DType, ErrorKind, Result, Tensor};
use tensor_models::{Decoder, DecoderCache, GenerationOptions, Generator};

use super::{Case, Outcome};

pub(super) fn check(case: &Case<'_>) -> Outcome {
    let decoder = Decoder::load(&case.model, case.device)?;
    let tokens = |name: &str| -> Outcome<Vec<Vec<u32>>> {
        let row = |index| Ok(case.tensor(&format!("{name}.{index}"))?.cast(DType::U32)?.to_vec()?);
        (0..case.description.prompts).map(row).collect()
    };
    let (prompts, greedy) = (tokens("input_ids")?, tokens("greedy_ids")?);
    if prompts.is_empty() {
        return Err("the case has no prompt".to_owned().into());
    }
    for index in 0..prompts.len() {
        check_logits(case, &decoder, &prompts, &[index], Side::Right)?;
    }
    for side in [Side::Left, Side::Right] {
        check_logits(case, &decoder, &prompts, &Vec::from_iter(0..prompts.len()), side)?;
    }

    let generator = Generator::new(decoder);
    let options = GenerationOptions::new().with_max_tokens(greedy[0].len());
    let together = generator.generate_all(&prompts, &options)?;
    for (index, (prompt, wanted)) in prompts.iter().zip(&greedy).enumerate() {
        let ways = [
            ("alone", generator.generate(prompt, &options)?.tokens()),
            ("in a batch", together[index].tokens()),
            ("without a cache", greedy_without_cache(case, generator.decoder(), prompt, wanted.len())?),
        ];
        if let Some((way, got)) = ways.iter().find(|(_, got)| got != wanted) {
            return Err(format!("greedy_ids.{index}, {way}: got {got:?}, not {wanted:?}").into());
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
enum Side {
    Left,
    Right,
}

/// Pads the prompts `rows` to one batch, and runs it whole, and in three parts through a cache.
fn check_logits(case: &Case<'_>, decoder: &Decoder, prompts: &[Vec<u32>], rows: &[usize], side: Side) -> Outcome {
    let length = rows.iter().map(|&row| prompts[row].len()).max().unwrap_or(0);
    let start = |row: usize| match side {
        Side::Left => length - prompts[row].len(),
        Side::Right => 0,
    };
    let (mut ids, mut mask) = (vec![0; rows.len() * length], vec![false; rows.len() * length]);
    for (place, &row) in rows.iter().enumerate() {
        let tokens = place * length + start(row)..place * length + start(row) + prompts[row].len();
        ids[tokens.clone()].copy_from_slice(&prompts[row]);
        mask[tokens].fill(true);
    }
    let ids = Tensor::from_vec(ids, [rows.len(), length], case.device)?.cast(DType::I64)?;
    let mask = Tensor::from_vec(mask, [rows.len(), length], case.device)?;

    let in_parts = |count| {
        let mut cache = DecoderCache::new();
        let parts = ids.chunk(count, 1)?.into_iter().zip(mask.chunk(count, 1)?);
        let parts = parts.map(|(ids, mask)| decoder.forward_with(&ids, Some(&mask), Some(&mut cache)));
        Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 1)
    };
    // Under LongRoPE the start of a long prompt has other logits alone, so the decoder refuses to go on from it.
    let cached =
        in_parts(3).or_else(|error| if error.kind() == ErrorKind::Unsupported { in_parts(1) } else { Err(error) })?;
    for (way, logits) in [("no cache", decoder.forward_with(&ids, Some(&mask), None)?), ("a cache", cached)] {
        for (place, &row) in rows.iter().enumerate() {
            let got = logits.select(0, place)?.narrow(0, start(row), prompts[row].len())?;
            let outcome = case.expect(&format!("logits.{row}"), &got);
            outcome.map_err(|verdict| format!("{} rows, padded on the {side:?}, {way}: {verdict:?}", rows.len()))?;
        }
    }
    Ok(())
}

fn greedy_without_cache(case: &Case<'_>, decoder: &Decoder, prompt: &[u32], count: usize) -> Result<Vec<u32>> {
    let mut text = prompt.to_vec();
    for _ in 0..count {
        let logits = decoder.forward_with(&Tensor::from_slice(&text, [1, text.len()], case.device)?, None, None)?;
        text.push(logits.select(1, -1)?.argmax(-1)?.cast(DType::U32)?.item()?);
    }
    Ok(text.split_off(prompt.len()))
}
