//! Quantizing a model as it loads.

use serde_json::{Value, json};
use tensor_core::Quantization::{self, *};
use tensor_core::{DType, Result, Tensor};
use tensor_models::{Decoder, Generator, Pretrained, TextEncoder, TextInputs};
use tensor_nn::{Init, Layer, Module};

use crate::fixture::{Folder, assert_near, assert_refused, changed, llama};

/// With the weights of a new network, on which rounding has its usual effect.
fn folder(config: &Value, network: &dyn Module) -> Result<Folder> {
    let folder = Folder::new(&llama(json!({})))?.with("config.json", config)?;
    tensor_io::save(folder.0.path().join("model.safetensors"), &network.state_dict())?;
    Ok(folder)
}

fn kind(network: &dyn Module, ending: &str) -> Option<Quantization> {
    let dict = network.state_dict();
    dict.iter().find(|(name, _)| name.ends_with(ending)).expect("it has such a tensor").1.quantization()
}

#[test]
fn matrices_are_quantized_by_their_role_and_stay_so_through_gguf() -> Result<()> {
    let wide = llama(json!({"hidden_size": 256, "intermediate_size": 32, "num_hidden_layers": 1}));
    let experts = json!({
        "model_type": "qwen3_moe", "num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 40,
        "norm_topk_prob": true, "tie_word_embeddings": true,
    });
    let gpt2 =
        json!({"model_type": "gpt2", "vocab_size": 258, "n_embd": 256, "n_head": 4, "n_layer": 1, "n_inner": 32});
    let cases = [
        (
            wide.clone(),
            [("q_proj", Some(Q4_K)), ("down_proj", Some(Q5_0)), ("embed_tokens", Some(Q4_K)), ("lm_head", Some(Q6_K))],
        ),
        (
            changed(wide, experts),
            [
                ("experts.2.up_proj", Some(Q4_K)),
                ("2.down_proj", None),
                ("mlp.gate", None),
                ("embed_tokens", Some(Q6_K)),
            ],
        ),
        (gpt2, [("c_fc", Some(Q4_K)), ("mlp.c_proj", Some(Q5_0)), ("wpe", None), ("wte", Some(Q6_K))]),
    ];
    let cpu = &tensor_cpu::device();
    let ids = Tensor::new([[5i64, 250, 17, 3]], cpu)?;
    for (config, kinds) in cases {
        let plain = Decoder::from_config(&config.to_string(), &mut Init::random(0, cpu))?;
        plain.eval();
        let folder = folder(&config, &plain)?;
        let small = Generator::load(Pretrained::new(folder.0.path()).with_quantization(Q4_K), cpu)?;
        let (path, logits) = (folder.gguf(&small)?, small.decoder().forward(&ids)?);
        assert_near(&logits, &plain.forward(&ids)?, 0.2, &config);
        let from_file = Decoder::load(&path, cpu)?;
        assert_near(&from_file.forward(&ids)?, &logits, 1e-6, &config);
        let late = Decoder::load(Pretrained::new(folder.gguf(&folder.generator()?)?).with_quantization(Q4_K), cpu)?;
        assert_near(&late.forward(&ids)?, &logits, 1e-6, &config);
        plain.quantize(Q4_K)?;
        assert_near(&plain.forward(&ids)?, &logits, 1e-6, &config);
        for (name, wanted) in kinds {
            let found =
                [small.decoder(), &from_file, &late, &plain].map(|model| kind(model, &format!("{name}.weight")));
            assert_eq!(found, [wanted; 4], "{name}");
        }
        // What is left trains.
        let gradients = logits.square()?.sum(..)?.backward()?;
        assert!(small.decoder().parameters().iter().all(|param| gradients.get(param).is_none() == param.is_frozen()));
    }
    Ok(())
}

#[test]
fn an_encoder_is_quantized_too_in_any_dtype() -> Result<()> {
    let config = json!({
        "model_type": "bert", "vocab_size": 40, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1,
        "num_attention_heads": 2,
    });
    let cpu = &tensor_cpu::device();
    let plain = TextEncoder::from_config(&config.to_string(), &mut Init::random(0, cpu))?;
    plain.eval();
    let (folder, texts) = (folder(&config, &plain)?, TextInputs::padded(&[vec![1, 2, 3], vec![4]], cpu)?);
    for dtype in [DType::F32, DType::BF16] {
        let small = TextEncoder::load(Pretrained::new(folder.0.path()).with_quantization(Q8_0).with_dtype(dtype), cpu)?;
        assert_eq!(kind(&small, "query.weight"), Some(Q8_0));
        assert_near(&small.hidden_states(&texts)?, &plain.hidden_states(&texts)?, 0.1, dtype);
    }
    Ok(())
}

#[test]
fn a_quantization_that_cannot_be_had_is_refused() -> Result<()> {
    let (folder, cpu) = (Folder::new(&llama(json!({})))?, &tensor_cpu::device());
    for source in [folder.0.path().to_owned(), folder.gguf(&folder.generator()?)?] {
        assert_refused(Decoder::load(Pretrained::new(&source).with_quantization(Q4_0), cpu), "blocks of 32");
        assert_refused(
            Decoder::load(Pretrained::new(&source).with_quantization(Q2_K), cpu),
            "can be read, but not made",
        );
    }
    Ok(())
}
