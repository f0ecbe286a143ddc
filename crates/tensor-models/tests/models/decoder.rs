//! The network: its answers in every family, with padding and a cache, and in training.

use serde_json::{Value, json};
use tensor_core::{DType, Result, Tensor, autocast, no_grad, s};
use tensor_models::{Decoder, DecoderCache};
use tensor_nn::optim::{AdamW, Optimizer};
use tensor_nn::{Init, Layer, Module, loss};

use crate::fixture::{assert_near, assert_refused, cases, changed, decoder, llama};

const IDS: [i64; 12] = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8];

fn families() -> Vec<Value> {
    cases(include_str!("data/decoders.jsonl"))
}

fn config_of(name: &str) -> Value {
    families().iter().find(|case| case["name"] == name).expect("the case exists")["config"].clone()
}

fn row(ids: &[i64]) -> Result<Tensor> {
    Tensor::from_slice(ids, [1, ids.len()], &tensor_cpu::device())
}

fn next_token_loss(model: &Decoder) -> Result<Tensor> {
    loss::cross_entropy(&model.forward(&row(&IDS[..11])?)?.squeeze(0)?, &row(&IDS[1..])?.squeeze(0)?)
}

#[test]
fn every_family_gives_the_logits_of_transformers() -> Result<()> {
    for case in families() {
        let wanted: Vec<f32> = serde_json::from_value(case["logits"].clone()).expect("numbers");
        let (wanted, model) = (Tensor::from_vec(wanted, 11, &tensor_cpu::device())?, decoder(&case["config"])?);
        let last = || model.forward(&row(&IDS)?)?.slice(s![0, -1]);
        assert_near(&last()?, &wanted, 1e-4, &case["name"]);
        model.cast_to(DType::F64)?;
        assert_near(&last()?, &wanted, 1e-4, &case["name"]);
        model.cast_to(DType::F16)?;
        assert_near(&last()?, &wanted, 0.1, &case["name"]);
    }
    Ok(())
}

#[test]
fn padding_anywhere_changes_no_logit() -> Result<()> {
    let cpu = tensor_cpu::device();
    let places: [Vec<i64>; 4] = [(0..12).collect(), (7..12).collect(), vec![0, 1, 4, 5, 6, 9], vec![]];
    // No table has the padding's id.
    let mut ids = [[-100; 12]; 4];
    for (ids, places) in ids.iter_mut().zip(&places) {
        places.iter().zip(IDS).for_each(|(&place, id)| ids[place as usize] = id);
    }
    let ids = Tensor::new(ids, &cpu)?;
    for case in families() {
        let model = decoder(&case["config"])?;
        let logits = model.forward_with(&ids, Some(&ids.ge(0)?), None)?;
        assert!(logits.isfinite()?.all(..)?.item::<bool>()?);
        for (index, places) in places[..3].iter().enumerate() {
            let got = logits.select(0, index)?.index_select(0, &row(places)?.squeeze(0)?)?;
            assert_near(&got, &model.forward(&row(&IDS[..places.len()])?)?.squeeze(0)?, 1e-4, (&case["name"], index));
        }
    }
    Ok(())
}

#[test]
fn rows_of_a_cache_can_be_reordered_and_cut() -> Result<()> {
    let cpu = tensor_cpu::device();
    let ids = Tensor::new([[3i64, 1, 4, 1, 5, 9], [0, 0, 0, 3, 1, 4]], &cpu)?;
    for case in families() {
        let (model, mut cache) = (decoder(&case["config"])?, DecoderCache::new());
        let whole = model.forward(&row(&IDS[..8])?)?.squeeze(0)?;
        no_grad(|| model.forward_with(&ids, Some(&ids.ne(0)?), Some(&mut cache)))?;
        cache.truncate(5);
        cache.select_rows(&[1, 0, 1])?;
        assert_eq!(cache.lengths(), [3, 5, 3]);
        let next =
            no_grad(|| model.forward_with(&Tensor::new([[1i64, 5], [9, 2], [1, 5]], &cpu)?, None, Some(&mut cache)))?;
        let wanted = Tensor::stack(&[whole.narrow(0, 3, 2)?, whole.narrow(0, 5, 2)?, whole.narrow(0, 3, 2)?], 0)?;
        assert_near(&next, &wanted, 1e-4, &case["name"]);
    }
    Ok(())
}

#[test]
fn a_call_that_fails_half_way_leaves_the_cache_as_it_was() -> Result<()> {
    let (cpu, model) = (tensor_cpu::Builder::new().build()?, decoder(&config_of("qwen3_moe"))?);
    let wanted = model.forward(&row(&IDS)?)?.narrow(1, 4, 8)?;
    model.move_to(&cpu)?;
    let (ids, mut cache) = (row(&IDS)?.to_device(&cpu)?, DecoderCache::new());
    no_grad(|| model.forward_with(&ids.narrow(1, 0, 4)?, None, Some(&mut cache)))?;
    let rest = ids.narrow(1, 4, 8)?;
    for allowed in 0.. {
        let attempt = || no_grad(|| model.forward_with(&rest, None, Some(&mut cache)));
        match tensor_cpu::with_failing_allocation(&cpu, allowed, attempt).0 {
            Err(_) => assert_eq!(cache.lengths(), [4]),
            Ok(logits) => {
                assert!(allowed > 20, "only {allowed} attempts failed");
                assert_near(&logits, &wanted, 1e-4, allowed);
                break;
            }
        }
    }
    Ok(())
}

#[test]
fn inputs_that_do_not_fit_are_refused() -> Result<()> {
    let (model, ids) = (decoder(&config_of("gpt2"))?, row(&IDS)?);
    assert_refused(model.forward(&ids.squeeze(0)?), "[batch, length]");
    assert_refused(model.forward(&row(&[])?), "not empty");
    assert_refused(model.forward(&ids.cast(DType::F32)?), "integers");
    assert_refused(model.forward(&row(&[11])?), "11");
    assert_refused(model.forward_with(&ids, Some(&row(&[1])?), None), "the mask is [1, 1]");
    assert_refused(model.forward_with(&ids, Some(&ids), None), "1 for a token");
    for name in ["gpt2", "dynamic"] {
        assert_refused(decoder(&config_of(name))?.forward(&row(&[1; 33])?), "holds only 32");
    }

    let mut cache = DecoderCache::new();
    model.forward_with(&ids, None, Some(&mut cache))?;
    assert_refused(model.forward_with(&ids.repeat([2, 1])?, None, Some(&mut cache)), "1 rows");
    assert_refused(cache.select_rows(&[1]), "only 1 rows");

    let (phi, mut cache) = (decoder(&config_of("phi3_short"))?, DecoderCache::new());
    phi.forward_with(&ids, None, Some(&mut cache))?;
    assert_refused(phi.forward_with(&row(&[1])?, None, Some(&mut cache)), "a new cache");
    Ok(())
}

#[test]
fn gradients_agree_with_finite_differences() -> Result<()> {
    const STEP: f64 = 1e-6;
    for name in ["qwen2_moe", "qwen3_moe", "gemma2", "gemma3", "phi3", "gpt2"] {
        let model = decoder(&config_of(name))?;
        model.cast_to(DType::F64)?;
        let ids = Tensor::new([[3i64, 1, 4, 1, 5, 9], [0, 0, 2, 6, 5, 3]], &tensor_cpu::device())?;
        let loss = || model.forward_with(&ids, Some(&ids.ne(0)?), None)?.sin()?.sum(..);
        let gradients = loss()?.backward()?;
        for (parameter, param) in model.named_parameters() {
            // Gemma's padding token has no gradient from the table, but is not among the tokens either.
            let value = param.tensor()?.detach();
            let direction = value.mul(7.0)?.cos()?;
            let loss_at = |step: f64| -> Result<f64> {
                param.set(&value.add(direction.mul(step)?)?)?;
                no_grad(loss)?.item()
            };
            let slope = (loss_at(STEP)? - loss_at(-STEP)?) / (2.0 * STEP);
            param.set(&value)?;
            let derived =
                gradients.get(&param).map_or(Ok(0.0), |gradient| gradient.mul(&direction)?.sum(..)?.item())?;
            assert!((slope - derived).abs() < 1e-5 * (1.0 + slope.abs()), "{name} {parameter}: {derived}, not {slope}");
        }
    }
    Ok(())
}

#[test]
fn a_new_network_learns_a_text_in_mixed_precision() -> Result<()> {
    for name in ["qwen2_moe", "gemma3", "gpt2"] {
        let model = Decoder::from_config(&config_of(name).to_string(), &mut Init::random(1, &tensor_cpu::device()))?;
        let mut optimizer = AdamW::new(model.parameters()).with_lr(0.02);
        let first = next_token_loss(&model)?.item::<f32>()?;
        assert!((first - 11f32.ln()).abs() < 0.3, "{name} starts at {first}");
        for _ in 0..60 {
            optimizer.step(&autocast(DType::BF16, || next_token_loss(&model))?.backward()?)?;
        }
        model.eval();
        let last = next_token_loss(&model)?.item::<f32>()?;
        assert!(last < 0.7, "{name} ends at {last}");
    }
    Ok(())
}

#[test]
fn each_dropout_setting_acts_in_training_alone() -> Result<()> {
    let gpt2 = changed(config_of("gpt2"), json!({"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}));
    let settings = [
        (gpt2, &["attn_pdrop", "embd_pdrop", "resid_pdrop"][..]),
        (config_of("phi3"), &["attention_dropout", "embd_pdrop", "resid_pdrop"]),
        (llama(json!({})), &["attention_dropout"]),
    ];
    for (config, keys) in settings {
        let (without, ids) = (decoder(&config)?, row(&IDS)?);
        without.train();
        for key in keys {
            let model = decoder(&changed(config.clone(), json!({*key: 0.5})))?;
            assert!(model.forward(&ids)?.equal(&without.forward(&ids)?)?, "{key}");
            model.train();
            assert!(!model.forward(&ids)?.equal(&without.forward(&ids)?)?, "{key}");
        }
    }
    Ok(())
}

#[test]
fn default_configs_have_the_published_parameter_counts() -> Result<()> {
    let counts = [("gpt2", 124_439_808), ("llama", 6_738_415_616), ("mistral", 7_241_732_096), ("phi3", 3_821_079_552)];
    for (family, count) in counts.into_iter().chain([("gemma2", 2_614_341_888), ("qwen2_moe", 14_315_784_192)]) {
        let model =
            Decoder::from_config(&json!({"model_type": family}).to_string(), &mut Init::empty(&tensor_cpu::device()))?;
        assert_eq!(model.parameter_count(), count, "{family}");
    }
    Ok(())
}
