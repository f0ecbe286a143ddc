//! Choosing tokens, and ending a text.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tensor_core::{DType, Result, Rng, Tensor};
use tensor_models::{Finish, GenerationOptions, Generator};
use tensor_nn::{Layer, Module};

use crate::fixture::{END, Folder, START, assert_refused, bytes, decoder, llama, scripted};

fn generator() -> Result<Generator> {
    Folder::new(&llama(json!({})))?.generator()
}

fn with_settings(settings: Value) -> Result<Generator> {
    Folder::new(&llama(json!({"eos_token_id": 7})))?.with("generation_config.json", settings)?.generator()
}

fn tokens(count: usize) -> GenerationOptions {
    GenerationOptions::new().with_max_tokens(count)
}

const PROBABILITIES: [f32; 4] = [0.1, 0.4, 0.2, 0.3];

/// 200 draws from `PROBABILITIES`.
fn draws(generator: &Generator, options: GenerationOptions) -> Result<Vec<u32>> {
    let options = options.with_max_tokens(200).with_filter(|_, logits| {
        logits.fill(f32::NEG_INFINITY);
        logits[..4].copy_from_slice(&PROBABILITIES.map(f32::ln));
    });
    Ok(generator.generate([0], &options)?.tokens())
}

fn distinct(mut tokens: Vec<u32>) -> Vec<u32> {
    tokens.sort_unstable();
    tokens.dedup();
    tokens
}

/// The logits that the filter is shown before the last token of `script`.
fn adjusted(generator: &Generator, prompt: &[u32], script: &[u32], options: GenerationOptions) -> Result<Vec<f32>> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let (sink, tokens) = (seen.clone(), script.to_vec());
    let options = options.with_max_tokens(script.len()).with_filter(move |generated, logits| {
        *sink.lock().unwrap() = logits.to_vec();
        logits[tokens[generated.len()] as usize] = 1e9;
    });
    generator.generate(prompt, &options)?;
    Ok(seen.lock().unwrap().clone())
}

#[test]
fn sampling_draws_exactly_the_tokens_that_its_cut_offs_leave() -> Result<()> {
    let (generator, new) = (generator()?, GenerationOptions::new);
    let cases: [(GenerationOptions, &[u32]); 9] = [
        (new(), &[1]),
        (new().with_temperature(1.0), &[0, 1, 2, 3]),
        (new().with_temperature(1e-300), &[1]),
        (new().with_temperature(1e-30), &[1]),
        (new().with_top_k(3), &[1, 2, 3]),
        (new().with_top_k(999).with_top_p(0.6), &[1, 3]),
        (new().with_top_k(2).with_top_p(0.55), &[1]),
        (new().with_min_p(0.45), &[1, 2, 3]),
        (new().with_min_p(0.45).with_temperature(0.5), &[1, 3]),
    ];
    for (options, wanted) in cases {
        assert_eq!(distinct(draws(&generator, options.clone())?), wanted, "{options:?}");
    }
    Ok(())
}

#[test]
fn a_seed_gives_the_draws_of_multinomial() -> Result<()> {
    let (mut rng, weights) = (Rng::new(5), Tensor::new(PROBABILITIES, &tensor_cpu::device())?.square()?);
    let wanted =
        (0..200).map(|_| rng.multinomial(&weights, 1, true)?.cast(DType::U32)?.item()).collect::<Result<Vec<u32>>>()?;
    assert_eq!(draws(&generator()?, GenerationOptions::new().with_temperature(0.5).with_seed(5))?, wanted);
    Ok(())
}

#[test]
fn penalties_change_the_logits_of_earlier_tokens() -> Result<()> {
    let (generator, new) = (generator()?, GenerationOptions::new);
    let prompt: Vec<u32> = (10..30).chain([10]).collect();
    let logits = |options| adjusted(&generator, &prompt, &[1, 2, 1, 0], options);
    let plain = logits(new())?;
    assert!(plain[10..30].iter().any(|&logit| logit < 0.0) && plain[10..30].iter().any(|&logit| logit > 0.0));

    let mut wanted = plain.clone();
    (10..30).chain([1, 2]).for_each(|token| wanted[token] *= if plain[token] < 0.0 { 2.0 } else { 0.5 });
    assert_eq!(logits(new().with_repetition_penalty(2.0))?, wanted);

    let mut wanted = plain.clone();
    (wanted[1], wanted[2]) = (plain[1] - 1.25, plain[2] - 0.75);
    assert_eq!(logits(new().with_frequency_penalty(0.5).with_presence_penalty(0.25))?, wanted);

    let mut wanted = plain.clone();
    wanted[2] = f32::NEG_INFINITY;
    assert_eq!(logits(new().with_no_repeat_ngram(2))?, wanted);
    Ok(())
}

#[test]
fn the_models_own_settings_apply_until_they_are_overridden() -> Result<()> {
    let sampling = with_settings(json!({"do_sample": true, "top_k": 2, "temperature": 0.9}))?;
    assert_eq!(distinct(draws(&sampling, GenerationOptions::new())?), [1, 3]);
    assert_eq!(distinct(draws(&sampling, GenerationOptions::new().with_top_k(3))?), [1, 2, 3]);
    assert_eq!(distinct(draws(&sampling, GenerationOptions::new().with_top_k(usize::MAX))?), [0, 1, 2, 3]);
    assert_eq!(distinct(draws(&sampling, GenerationOptions::new().with_temperature(0.0))?), [1]);
    assert_eq!(distinct(draws(&with_settings(json!({"temperature": 0.9}))?, GenerationOptions::new())?), [1]);

    let lengths = [(json!({"max_new_tokens": 3, "max_length": 9}), 3), (json!({"max_length": 9}), 7)];
    for (settings, length) in lengths {
        let options = GenerationOptions::new().with_end_tokens(&[]);
        assert_eq!(with_settings(settings)?.generate([1, 2], &options)?.tokens().len(), length);
    }

    let banning = with_settings(json!({
        "min_new_tokens": 2, "suppress_tokens": [3], "begin_suppress_tokens": [4], "bad_words_ids": [[1, 5], [7]],
    }))?;
    let banned = |script: &[u32]| -> Result<Vec<usize>> {
        let logits = adjusted(&banning, &[0], script, GenerationOptions::new())?;
        Ok((0..logits.len()).filter(|&token| logits[token].is_infinite()).collect())
    };
    assert_eq!([banned(&[0])?, banned(&[1, 0])?, banned(&[1, 0, 0])?], [vec![3, 4, 7], vec![3, 5, 7], vec![3]]);
    let beams = with_settings(json!({"num_beams": 4}))?;
    assert_refused(beams.generate("x", &tokens(2)), "num_beams asks for a beam search");
    assert_eq!(beams.generate("x", &tokens(2).with_temperature(0.0))?.tokens().len(), 2);
    assert_refused(with_settings(json!({"typical_p": 0.5})), "generation_config.json: typical_p is 0.5");
    assert_refused(with_settings(json!({"top_p": 4})), "generation_config.json: top-p");
    Ok(())
}

#[test]
fn end_tokens_come_from_the_generation_config_or_else_the_config() -> Result<()> {
    let script = scripted(&[65, 7, 66, 8, 67]);
    for (settings, text) in [(json!({"eos_token_id": [END, 8]}), "A\x07B"), (json!({}), "A")] {
        let completion = with_settings(settings)?.generate("x", &script)?;
        assert_eq!((completion.text(), completion.finish()), (text, Finish::EndToken));
    }
    Ok(())
}

#[test]
fn a_stop_string_is_never_shown_even_in_part() -> Result<()> {
    let generator = generator()?;
    let options = scripted(&bytes("aéb aaéc!")).with_stop("aéc").with_stop("zz");
    let completion = generator.generate("aé", &options)?;
    let shown: Vec<_> = completion.pieces().iter().map(|piece| piece.text()).collect();
    assert_eq!(shown, ["", "", "", "aéb", " ", "", "a", "", "", ""]);
    assert_eq!(completion.finish(), Finish::StopString);
    let cut = generator.generate("x", &options.with_max_tokens(3))?;
    assert_eq!((cut.text(), cut.finish()), ("aé", Finish::MaxTokens));
    Ok(())
}

#[test]
fn a_stop_string_may_spell_a_special_token() -> Result<()> {
    let generator = generator()?;
    let script = scripted(&[bytes("a"), vec![START], bytes("b\n"), vec![START], bytes("cd")].concat());
    let cases = [
        ("<|s|>", "a", Finish::StopString),
        ("\n<|s|>c", "ab", Finish::StopString),
        ("<|s|>x", "ab\ncd", Finish::MaxTokens),
        ("<|s|>cde", "ab\ncd", Finish::MaxTokens),
        ("|s", "ab\ncd", Finish::MaxTokens),
        ("\nc", "ab", Finish::StopString),
    ];
    for (stop, text, finish) in cases {
        let completion = generator.generate("x", &script.clone().with_stop(stop))?;
        assert_eq!((completion.text(), completion.finish()), (text, finish), "{stop:?}");
    }
    Ok(())
}

#[test]
fn a_full_context_is_reported() -> Result<()> {
    let generator = generator()?;
    let outcome = |length, options| {
        generator.generate(vec![1; length], &options).map(|text| (text.tokens().len(), text.finish()))
    };
    assert_eq!(outcome(197, GenerationOptions::new())?, (4, Finish::ContextFull));
    assert_eq!(outcome(197, tokens(4))?, (4, Finish::MaxTokens));
    assert_eq!(outcome(200, tokens(usize::MAX))?, (1, Finish::ContextFull));
    assert_refused(outcome(201, tokens(1)), "the prompt has 201 tokens, but the model's context holds only 200");
    Ok(())
}

#[test]
fn a_long_prompt_goes_in_by_chunks_and_has_the_log_probabilities_of_one_pass() -> Result<()> {
    let long_rope = json!({"type": "longrope", "short_factor": [1, 2], "long_factor": [4, 9]});
    // The text passes the original context between two chunks, or while it is generated.
    for original in [600, 1301] {
        let model = decoder(&llama(json!({
            "model_type": "phi3", "max_position_embeddings": 2000, "sliding_window": 700,
            "original_max_position_embeddings": original, "rope_scaling": long_rope,
        })))?;
        let (generator, mut text) = (Generator::new(model), Vec::from_iter((0..1300).map(|index| index * index % 251)));
        let options = tokens(4).with_temperature(2.0).with_log_probabilities(3);
        let completion = generator.generate(&text, &options)?;
        assert_eq!(generator.generate_all([&text, &vec![1, 2]], &options)?[0].tokens(), completion.tokens());
        for piece in completion.pieces() {
            let logits =
                generator.decoder().forward(&Tensor::from_slice(&text, [1, text.len()], &tensor_cpu::device())?)?;
            let all = logits.squeeze(0)?.select(0, -1)?.log_softmax(0)?;
            let wanted = all.to_vec::<f32>()?;
            let own = (piece.token(), piece.log_probability().expect("it was asked for"));
            assert!(
                piece
                    .alternatives()
                    .iter()
                    .chain([&own])
                    .all(|&(token, got)| (got - wanted[token as usize]).abs() < 1e-4)
            );
            let likeliest: Vec<i64> = piece.alternatives().iter().map(|&(token, _)| token.into()).collect();
            assert_eq!(likeliest, all.topk(3, 0, true)?.1.to_vec::<i64>()?);
            text.push(piece.token());
        }
    }
    Ok(())
}

#[test]
fn requests_that_make_no_sense_are_refused() -> Result<()> {
    let (generator, new) = (generator()?, GenerationOptions::new);
    let cases = [
        (new().with_temperature(f64::NAN), "temperature"),
        (new().with_top_k(0), "top-k"),
        (new().with_top_p(0.0), "top-p"),
        (new().with_min_p(1.5), "min-p"),
        (new().with_repetition_penalty(0.0), "repetition penalty"),
        (new().with_presence_penalty(f64::INFINITY), "presence penalty"),
        (new().with_stop(""), "stop string"),
        (tokens(0), "at least 1"),
        (new().with_end_tokens(&[258]), "258 is an end token"),
        (new().with_filter(|_, logits| logits.fill(f32::NEG_INFINITY)), "every token is ruled out"),
        (new().with_filter(|_, logits| logits[9] = f32::NAN), "token 9 is NaN"),
    ];
    for (options, cause) in cases {
        assert_refused(generator.generate("x", &options), cause);
    }
    assert_refused(generator.generate("", &new()), "the prompt is empty");
    assert_refused(generator.generate([258], &new()), "token 258");
    assert_refused(generator.generate("x ".repeat(10_000_000), &new()), "over 16384 tokens");
    assert_refused(generator.chat(), "no chat template");
    generator.decoder().train();
    assert_refused(generator.generate("x", &new()), "eval()");
    let bare = Generator::new(decoder(&llama(json!({})))?);
    assert_refused(bare.generate("x", &new()), "without a tokenizer");
    assert_refused(bare.generate([1], &new().with_stop("x")), "needs a tokenizer");
    Ok(())
}
