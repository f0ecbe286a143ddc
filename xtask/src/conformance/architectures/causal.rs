//! The task of decoders: each prompt has the same answers alone or in a batch, with or without a cache.

use tensor_core::{DType, Result, Tensor};
use tensor_models::{Decoder, DecoderCache, GenerationOptions, Generator};

use super::{Case, Outcome};

pub(super) fn check(case: &Case<'_>) -> Outcome {
    let decoder = Decoder::load(&case.folder, case.device)?;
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
            ("without a cache", likeliest_after(case, generator.decoder(), prompt, wanted)?),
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

    let mut cache = DecoderCache::new();
    let parts = ids.chunk(3, 1)?.into_iter().zip(mask.chunk(3, 1)?);
    let parts = parts.map(|(ids, mask)| decoder.forward_with(&ids, Some(&mask), Some(&mut cache)));
    let cached = Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 1)?;
    for (way, logits) in [("no cache", decoder.forward_with(&ids, Some(&mask), None)?), ("a cache", cached)] {
        for (place, &row) in rows.iter().enumerate() {
            let got = logits.select(0, place)?.narrow(0, start(row), prompts[row].len())?;
            let outcome = case.expect(&format!("logits.{row}"), &got);
            outcome.map_err(|verdict| format!("{} rows, padded on the {side:?}, {way}: {verdict:?}", rows.len()))?;
        }
    }
    Ok(())
}

/// The likeliest token after the prompt, and after each of `continuation` but the last, from one pass.
fn likeliest_after(case: &Case<'_>, decoder: &Decoder, prompt: &[u32], continuation: &[u32]) -> Result<Vec<u32>> {
    let text = [prompt, continuation].concat();
    let logits = decoder.forward_with(&Tensor::from_slice(&text, [1, text.len()], case.device)?, None, None)?;
    logits.narrow(1, prompt.len() - 1, continuation.len())?.argmax(-1)?.cast(DType::U32)?.to_vec()
}
