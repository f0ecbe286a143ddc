//! Reading a folder: its config, and its weights however they were saved.

use serde_json::json;
use tensor_core::{DType, Result, StateDict, Tensor};
use tensor_models::{Decoder, ImageEncoder, Pretrained, TextEncoder};
use tensor_nn::{Init, Layer, Module};

use crate::fixture::{Folder, assert_refused, decoder, llama};

fn load(folder: &Folder) -> Result<Decoder> {
    Decoder::load(folder.0.path(), &tensor_cpu::device())
}

fn load_with(folder: &Folder, weights: &StateDict) -> Result<Decoder> {
    tensor_io::save(folder.0.path().join("model.safetensors"), weights)?;
    load(folder)
}

fn answer_alike(first: &Decoder, second: &Decoder) -> Result<bool> {
    let ids = Tensor::new([[3i64, 1, 4]], &tensor_cpu::device())?;
    first.forward(&ids)?.equal(&second.forward(&ids)?)
}

fn renamed(weights: &StateDict, rename: impl Fn(&str) -> String) -> StateDict {
    weights.iter().map(|(name, tensor)| (rename(name), tensor.clone())).collect()
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused_by_name_before_the_weights() -> Result<()> {
    let cases = [
        (json!({"model_type": "heron"}), "unknown model_type \"heron\": the supported ones are gemma2"),
        (json!({"model_type": null}), "model_type is missing"),
        (json!({"hidden_act": "ripple"}), "unknown hidden_act \"ripple\""),
        (json!({"hidden_act": "x".repeat(100_000)}), "unknown hidden_act"),
        (json!({"rope_scaling": {"type": "folded"}}), "rope_scaling: unknown type \"folded\""),
        (json!({"rope_scaling": {"rope_type": "linear"}}), "factor is missing"),
        (json!({"rope_parameters": {"mrope_section": [1, 1]}}), "mrope_section"),
        (json!({"rope_parameters": {"rope_theta": 0}}), "rope_theta is 0"),
        (json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        (json!({"configuration_files": ["config.4.0.0.json"]}), "configuration_files"),
        (json!({"transformers_weights": "../model.safetensors"}), "transformers_weights"),
        (
            json!({"model_type": "phi3", "sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}),
            "every layer has the window",
        ),
        (json!({"head_dim": 3}), "head_dim 3"),
        (json!({"quantization_config": {"bits": 4}}), "quantization_config"),
        (json!({"model_type": "gemma3_text", "use_bidirectional_attention": true}), "use_bidirectional_attention"),
        (json!({"model_type": "gemma2", "layer_types": ["chunked_attention", "full_attention"]}), "chunked_attention"),
        (json!({"model_type": "gemma2", "layer_types": []}), "0 entries for 2 layers"),
        (json!({"model_type": "qwen3_moe", "num_experts": 4}), "num_experts_per_tok is 8"),
        (json!({"model_type": "qwen3_moe", "num_experts": 1_000_000}), "num_experts is 1000000"),
        (json!({"num_hidden_layers": 1u64 << 40}), "num_hidden_layers is"),
        (json!({"num_attention_heads": 0}), "num_attention_heads is 0"),
        (json!({"num_key_value_heads": 3}), "no multiple of num_key_value_heads"),
        (json!({"vocab_size": -1}), "vocab_size"),
        (json!({"hidden_size": "16"}), "hidden_size"),
    ];
    for (changes, cause) in cases {
        assert_refused(load(&Folder(tempfile::tempdir()?).with("config.json", llama(changes))?), cause);
    }
    assert_refused(load(&Folder(tempfile::tempdir()?).with("config.json", "{")?), "config.json: EOF");
    assert_refused(load(&Folder(tempfile::tempdir()?).with("config.json", llama(json!({})))?), "has no weights");
    assert_refused(load(&Folder(tempfile::tempdir()?)), "has no config.json");
    assert_refused(load(&Folder(tempfile::tempdir()?).with("adapter_config.json", "{}")?), "it is an adapter");
    Ok(())
}

#[test]
fn the_config_may_name_the_file_of_the_weights() -> Result<()> {
    let folder = Folder::new(&llama(json!({"transformers_weights": "own.safetensors"})))?;
    assert_refused(load(&folder), "has no weights: none of own.safetensors");
    let other = decoder(&llama(json!({"tie_word_embeddings": true})))?;
    tensor_io::save(folder.0.path().join("own.safetensors"), &other.state_dict())?;
    assert!(answer_alike(&load(&folder)?, &other)?);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_link_that_leads_nowhere_is_not_an_absent_file() -> Result<()> {
    let folder = Folder::new(&llama(json!({})))?;
    std::os::unix::fs::symlink("../../blobs/gone", folder.0.path().join("generation_config.json"))?;
    assert_refused(folder.generator(), "generation_config.json is a link that leads nowhere");
    Ok(())
}

#[test]
fn an_encoder_that_is_told_to_be_causal_is_refused() {
    let init = &mut Init::empty(&tensor_cpu::device());
    let config = |family| json!({"model_type": family, "is_causal": true}).to_string();
    for family in ["bert", "roberta", "distilbert", "modernbert", "t5"] {
        assert_refused(TextEncoder::from_config(&config(family), init), "is_causal");
    }
    for family in ["vit", "dinov2"] {
        assert_refused(ImageEncoder::from_config(&config(family), init), "is_causal");
    }
}

#[test]
fn a_source_that_makes_no_sense_is_refused() -> Result<()> {
    let (folder, cpu) = (Folder::new(&llama(json!({})))?, tensor_cpu::device());
    let source = Pretrained::new(folder.0.path());
    assert_refused(Decoder::load(source.clone().with_revision("v1"), &cpu), "no revision");
    assert_refused(Decoder::load(source.with_dtype(DType::I8), &cpu), "must be a float");
    assert_refused(Decoder::load(folder.0.path().join("absent"), &cpu), "folder");
    Ok(())
}

#[test]
fn weights_that_do_not_fit_are_counted_and_a_few_named() -> Result<()> {
    let config = llama(json!({}));
    let (folder, mut weights) = (Folder::new(&config)?, decoder(&config)?.state_dict());
    assert_refused(load_with(&folder, &renamed(&weights, |name| format!("x.{name}"))), "and 18 more; unexpected");
    weights.insert("model.norm.weight", Tensor::new([1.0f32], &tensor_cpu::device())?);
    assert_refused(load_with(&folder, &weights), "misshapen model.norm.weight (is [1], needs [16])");
    weights.insert("model.norm.weight", Tensor::ones(16, DType::I8, &tensor_cpu::device())?);
    assert_refused(load_with(&folder, &weights), "model.norm.weight is i8");
    Ok(())
}

#[test]
fn shards_load_in_another_dtype() -> Result<()> {
    let config = llama(json!({}));
    let (folder, original) = (Folder(tempfile::tempdir()?).with("config.json", &config)?, decoder(&config)?);
    tensor_io::save_sharded(folder.0.path().join("model.safetensors.index.json"), &original.state_dict(), 8000)?;
    assert!(answer_alike(&load(&folder)?, &original)?);
    original.cast_to(DType::BF16)?;
    let half = Decoder::load(Pretrained::new(folder.0.path()).with_dtype(DType::BF16), &tensor_cpu::device())?;
    assert!(answer_alike(&half, &original)?);
    Ok(())
}

#[test]
fn a_tied_head_is_the_token_table_unless_the_file_has_its_own() -> Result<()> {
    let config = llama(json!({"tie_word_embeddings": true}));
    let (folder, tied, untied) = (Folder::new(&config)?, decoder(&config)?, decoder(&llama(json!({})))?);
    for dropped in ["neither", "lm_head.weight", "model.embed_tokens.weight"] {
        let mut weights = tied.state_dict();
        weights.remove(dropped);
        let loaded = load_with(&folder, &weights)?;
        assert!(answer_alike(&loaded, &tied)? && loaded.parameter_count() == tied.parameter_count(), "{dropped}");
    }
    assert!(!answer_alike(&tied, &untied)?);
    assert!(answer_alike(&load_with(&folder, &untied.state_dict())?, &untied)?);
    Ok(())
}

#[test]
fn weights_load_without_their_prefix_and_beside_stored_masks() -> Result<()> {
    let config = json!({"model_type": "gpt2", "vocab_size": 11, "n_embd": 8, "n_head": 2, "n_layer": 1});
    let original = decoder(&config)?;
    let mut weights = renamed(&original.state_dict(), |name| name.replace("transformer.", ""));
    weights.insert("h.0.attn.bias", Tensor::ones([1, 1, 4, 4], DType::U8, &tensor_cpu::device())?);
    assert!(answer_alike(&load_with(&Folder::new(&config)?, &weights)?, &original)?);
    Ok(())
}

#[test]
fn the_language_model_of_a_gemma_with_vision_loads_alone() -> Result<()> {
    let text = llama(json!({"model_type": "gemma3_text", "head_dim": 4}));
    let folder = Folder::new(&json!({"model_type": "gemma3", "text_config": text}))?;
    let original = decoder(&text)?;
    for (from, to) in [("model.", "language_model.model."), ("model.", "model.language_model.")] {
        let mut weights = renamed(&original.state_dict(), |name| name.replace(from, to));
        weights.insert("vision_tower.weight", Tensor::new(1.0f32, &tensor_cpu::device())?);
        assert!(answer_alike(&load_with(&folder, &weights)?, &original)?);
    }
    Ok(())
}

#[test]
fn loading_needs_little_more_memory_than_the_weights() -> Result<()> {
    // The token table is most of this model, and the file has it twice.
    let folder = Folder::new(&llama(json!({"vocab_size": 600_000, "tie_word_embeddings": true})))?;
    for dtype in [DType::F32, DType::BF16] {
        let cpu = tensor_cpu::Builder::new().build()?;
        let model = Decoder::load(Pretrained::new(folder.0.path()).with_dtype(dtype), &cpu)?;
        let ratio = cpu.counters().peak_bytes as f64 / (model.parameter_count() * dtype.size()) as f64;
        assert!((1.0..1.15).contains(&ratio), "{ratio} times the weights in {dtype}");
    }
    Ok(())
}
