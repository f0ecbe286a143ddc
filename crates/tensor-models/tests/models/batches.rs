//! Requests that run together.

use std::collections::BTreeMap;

use serde_json::json;
use tensor_core::Result;
use tensor_models::{GenerationOptions, Generator};
use tensor_nn::Module;

use crate::fixture::{Folder, assert_refused, decoder, llama};

#[test]
fn requests_join_and_leave_and_each_gets_its_own_text() -> Result<()> {
    let families = [
        json!({"model_type": "mistral", "sliding_window": 5}),
        json!({"model_type": "gpt2", "max_position_embeddings": 30}),
        json!({"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}),
        json!({"model_type": "phi3", "original_max_position_embeddings": 16,
               "rope_scaling": {"type": "longrope", "short_factor": [1, 2], "long_factor": [4, 9]}}),
    ];
    for family in families {
        let generator = Folder::new(&llama(family))?.generator()?;
        let (mut batch, mut wanted, mut got) =
            (generator.batch().with_max_running(4)?, BTreeMap::new(), BTreeMap::new());
        for step in 0.. {
            if step < 12 {
                let prompt = &"The quick brown fox jumps."[step..step + 1 + step * 7 % 13];
                let options = GenerationOptions::new().with_max_tokens(1 + step * 5 % 22).with_seed(step as u64);
                let options = options.with_temperature((step % 3) as f64).with_repetition_penalty(1.3);
                let alone = generator.generate(prompt, &options)?;
                wanted.insert(batch.add(prompt, &options)?, alone.pieces().to_vec());
            } else if batch.is_empty() {
                break;
            }
            for (request, piece) in batch.step() {
                got.entry(request).or_insert_with(Vec::new).push(piece?);
            }
        }
        assert_eq!(got, wanted);
    }
    Ok(())
}

#[test]
fn a_request_that_fails_or_is_cancelled_leaves_the_others_alone() -> Result<()> {
    let (generator, options) =
        (Generator::new(decoder(&llama(json!({})))?), GenerationOptions::new().with_max_tokens(8));
    let failing =
        options.clone().with_filter(|generated, logits| logits[0] = if generated.len() == 2 { f32::NAN } else { 0.0 });
    let mut batch = generator.batch();
    let (cancelled, failed, kept) =
        (batch.add([1], &options)?, batch.add([2, 3], &failing)?, batch.add([4, 5, 6], &options)?);
    let never_run = batch.add([7], &options)?;
    assert!(batch.cancel(never_run));
    assert_refused(batch.add([999], &options), "token 999");

    let mut pieces = batch.step();
    assert!(batch.cancel(cancelled) && !batch.cancel(cancelled) && batch.len() == 2);
    while !batch.is_empty() {
        pieces.extend(batch.step());
    }
    let of = |id| pieces.iter().filter(move |(request, _)| *request == id).map(|(_, piece)| piece.as_ref().ok());
    assert_eq!([cancelled, never_run].map(|id| of(id).count()), [1, 0]);
    assert_eq!(of(failed).map(|piece| piece.is_some()).collect::<Vec<_>>(), [true, true, false]);
    assert!(of(kept).flatten().eq(generator.generate([4, 5, 6], &options)?.pieces()));
    Ok(())
}

#[test]
fn running_out_of_memory_ends_requests_with_an_error_and_never_with_other_text() -> Result<()> {
    let (cpu, model) = (tensor_cpu::Builder::new().build()?, decoder(&llama(json!({"num_hidden_layers": 2})))?);
    model.move_to(&cpu)?;
    let (generator, prompts) = (Generator::new(model), [vec![1, 2, 3], vec![4], vec![5, 6]]);
    let options = |index: usize| GenerationOptions::new().with_max_tokens(2 + index);
    let alone = (0..3).map(|index| generator.generate(&prompts[index], &options(index))).collect::<Result<Vec<_>>>()?;
    for allowed in 0.. {
        let mut batch = generator.batch();
        let ids = (0..3).map(|index| batch.add(&prompts[index], &options(index))).collect::<Result<Vec<_>>>()?;
        let run = || std::iter::from_fn(|| (!batch.is_empty()).then(|| batch.step())).flatten().collect::<Vec<_>>();
        let (pieces, did_fail) = tensor_cpu::with_failing_allocation(&cpu, allowed, run);
        for (id, alone) in ids.iter().zip(&alone) {
            let own: Vec<_> = pieces.iter().filter(|(request, _)| request == id).map(|(_, piece)| piece).collect();
            let good: Vec<_> = own.iter().map_while(|piece| piece.as_ref().ok().cloned()).collect();
            let ends_in_error = good.len() + 1 == own.len();
            assert!(
                if ends_in_error { alone.pieces().starts_with(&good) } else { alone.pieces() == good },
                "{allowed}"
            );
        }
        if !did_fail {
            assert!(allowed > 100);
            break;
        }
    }
    Ok(())
}

#[test]
fn many_prompts_come_back_in_their_order() -> Result<()> {
    let (generator, options) =
        (Folder::new(&llama(json!({})))?.generator()?, GenerationOptions::new().with_max_tokens(3));
    let prompts: Vec<String> = (0..100).map(|index| index.to_string().repeat(1 + index % 7)).collect();
    let alone = prompts.iter().map(|prompt| generator.generate(prompt, &options)).collect::<Result<Vec<_>>>()?;
    assert_eq!(generator.generate_all(&prompts, &options)?, alone);
    assert_refused(generator.generate_all(["a", ""], &options), "prompt 1: the prompt is empty");
    Ok(())
}

#[test]
fn short_requests_wait_rather_than_be_padded_to_a_long_one() -> Result<()> {
    let generator = Folder::new(&llama(json!({"max_position_embeddings": 2000})))?.generator()?;
    let (mut batch, options) = (generator.batch(), GenerationOptions::new().with_max_tokens(3));
    batch.add(&[7; 1000][..], &options)?;
    (0..31).try_for_each(|_| batch.add("Hi", &options).map(drop))?;
    let counts: Vec<usize> = std::iter::from_fn(|| (!batch.is_empty()).then(|| batch.step().len())).collect();
    assert_eq!(counts, [0, 9, 9, 9, 23, 23, 23]);
    Ok(())
}
