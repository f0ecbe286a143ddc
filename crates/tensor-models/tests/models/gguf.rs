//! Language models in GGUF files: what is written loads as it was, and what does not fit is refused.

use serde_json::{Value, json};
use tensor_core::{DType, Quantization, Result, Tensor};
use tensor_io::{GgufValue, Reader};
use tensor_models::{
    ChatTemplate, Decoder, Embedder, Finish, GenerationOptions, Generator, Message, Pretrained, Tokenizer,
};
use tensor_nn::{Layer, Module};

use crate::fixture::{
    END, Folder, START, assert_near, assert_refused, byte_tokenizer, cases, changed, llama, scripted,
};

fn logits(model: &Decoder) -> Result<Tensor> {
    let ids: Vec<i64> = (0..14).map(|position| position * position % 11).take(model.context_length()).collect();
    model.forward(&Tensor::new(ids, &tensor_cpu::device())?.unsqueeze(0)?)
}

fn family(name: &str, changes: Value) -> Value {
    changed(llama(json!({"model_type": name, "head_dim": 8, "pad_token_id": 0})), changes)
}

#[test]
fn every_network_comes_back_as_it_was_or_is_refused_by_what_gguf_lacks() -> Result<()> {
    let known = cases(include_str!("data/decoders.jsonl"));
    let mut configs: Vec<_> =
        known.iter().map(|case| changed(case["config"].clone(), json!({"vocab_size": 260}))).collect();
    let gemma = json!({"query_pre_attn_scalar": 8, "sliding_window": 3, "num_hidden_layers": 3});
    let ropes = json!({"sliding_window_pattern": 3, "rope_local_base_freq": 10, "rope_scaling": {"type": "linear", "factor": 4}});
    configs.extend([
        family("llama", json!({"attention_bias": true, "mlp_bias": true, "tie_word_embeddings": true})),
        family("qwen3", json!({})),
        family(
            "qwen3_moe",
            json!({"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 6, "norm_topk_prob": true}),
        ),
        family("gemma2", changed(gemma.clone(), json!({"attn_logit_softcapping": 2, "final_logit_softcapping": 3}))),
        family("gemma3_text", changed(gemma, ropes)),
    ]);
    let mut refusals = Vec::new();
    for config in configs {
        let folder = Folder::new(&config)?;
        let original = folder.generator()?;
        let path = match folder.gguf(&original) {
            Ok(path) => path,
            Err(error) => {
                refusals.push(
                    error.to_string().replace("GGUF's architecture ", "").replace("cannot hold this model's ", ""),
                );
                assert!(!folder.0.path().join("model.gguf").exists());
                continue;
            }
        };
        let loaded = Decoder::load(path, &tensor_cpu::device())?;
        let got = logits(&loaded)?;
        assert_near(&got, &logits(original.decoder())?.narrow(1, 0, got.size(1)?)?, 1e-4, &config);
        let own = original.decoder().state_dict();
        loaded.state_dict().iter().for_each(|(name, tensor)| assert_near(tensor, &own[name], 1e-6, name));
    }
    let wanted = [
        "llama activation",
        "llama rotary positions",
        "qwen3 biases",
        "qwen3 mixture of experts",
        "gemma2 scale of attention",
        "gemma3 scale of attention",
        "gpt2 activation",
    ];
    assert_eq!(refusals, wanted);
    Ok(())
}

#[test]
fn llama_is_stored_with_the_features_that_turn_together_as_neighbours() -> Result<()> {
    let (config, cpu) = (family("llama", json!({"hidden_size": 32})), tensor_cpu::device());
    let folder = Folder::new(&config)?;
    let generator = Generator::load(Pretrained::new(folder.0.path()).with_quantization(Quantization::Q5_1), &cpu)?;
    let stored = Reader::open(folder.gguf(&generator)?)?.read("blk.1.attn_k.weight", &cpu)?;
    let order = Tensor::new([0i64, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15], &cpu)?;
    let own = &generator.decoder().state_dict()["model.layers.1.self_attn.k_proj.weight"];
    assert!(stored.quantization() == Some(Quantization::Q5_1) && stored.equal(&own.index_select(0, &order)?)?);
    Ok(())
}

#[test]
fn a_file_of_halves_computes_in_f32_in_the_memory_of_the_file() -> Result<()> {
    let (folder, cpu) = (Folder::new(&llama(json!({"hidden_size": 64})))?, tensor_cpu::Builder::new().build()?);
    let half = Generator::load(Pretrained::new(folder.0.path()).with_dtype(DType::BF16), &tensor_cpu::device())?;
    let path = folder.gguf(&half)?;
    let loaded = Decoder::load(&path, &cpu)?;
    assert!((cpu.counters().live_bytes as u64) < path.metadata()?.len());

    half.decoder().cast_to(DType::F32)?;
    loaded.move_to(&tensor_cpu::device())?;
    assert_near(&logits(&loaded)?, &logits(half.decoder())?, 1e-4, "f32");
    let trainable = Decoder::load(Pretrained::new(&path).with_dtype(DType::BF16), &cpu)?;
    assert!(trainable.parameters().iter().all(|param| param.dtype() == DType::BF16 && !param.is_frozen()));
    Ok(())
}

#[test]
fn the_template_the_end_tokens_and_the_sampling_come_along() -> Result<()> {
    let template = "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}";
    let folder = Folder::new(&llama(json!({})))?
        .with("tokenizer_config.json", json!({"chat_template": template, "bos_token": "<|s|>", "eos_token": "<|e|>"}))?
        .with(
            "generation_config.json",
            json!({"eos_token_id": [33, END], "do_sample": true, "temperature": 4, "top_k": 7}),
        )?;
    let original = folder.generator()?;
    let path = folder.gguf(&original)?;
    let loaded = Generator::load(&path, &tensor_cpu::device())?;

    assert_eq!(ChatTemplate::load(&path)?.render(&[Message::user("a")], true)?, "<|s|>a<|e|>");
    assert_eq!(loaded.tokens([Message::user("<|e|>")])?, [START, 60, 124, 101, 124, 62, END]);
    for end in [33, END] {
        let text = loaded.generate("a", &scripted(&[98, end, 99]))?;
        assert_eq!((text.text(), text.finish()), ("b", Finish::EndToken));
    }
    let options = GenerationOptions::new().with_max_tokens(12).with_min_tokens(12);
    let sampled = loaded.generate("a", &options)?.tokens();
    assert_eq!(sampled, original.generate("a", &options)?.tokens());
    assert_ne!(sampled, loaded.generate("a", &options.with_temperature(0.0))?.tokens());
    Ok(())
}

#[test]
fn the_variables_of_a_template_come_along_as_defaults() -> Result<()> {
    let source = "\n  {% if thinks is false %}{{ pad_token }}{% endif %}{{ tools | tojson }}";
    let folder = Folder::new(&llama(json!({})))?
        .with("tokenizer_config.json", json!({"chat_template": source, "pad_token": "<|e|>"}))?;
    let tools = r#"[{"z": "é\"%}\n\u0001", "a": null, "b": [true, -1.5]}]"#;
    let template =
        ChatTemplate::load(folder.0.path())?.with_variable("thinks", "false")?.with_variable("tools", tools)?;
    let loaded = ChatTemplate::load(folder.gguf(&folder.generator()?.with_chat_template(template))?)?;
    let messages = [Message::user("a")];
    assert_eq!(loaded.render(&messages, true)?, format!("\n<|e|>{tools}"));
    assert_eq!(loaded.with_variable("thinks", "true")?.render(&messages, true)?, format!("\n{tools}"));
    Ok(())
}

#[test]
fn a_file_leaves_llama_cpp_no_room_for_defaults_of_its_own() -> Result<()> {
    let mut tokenizer = byte_tokenizer();
    tokenizer["added_tokens"][1]["content"] = "<|file_sep|>".into();
    let folder = Folder::new(&llama(json!({})))?
        .with("tokenizer.json", tokenizer)?
        .with("generation_config.json", json!({"do_sample": true, "top_k": 0, "repetition_penalty": 1.5}))?;
    let file = Reader::open(folder.gguf(&folder.generator()?)?)?;
    let wanted: [(&str, GgufValue); 5] = [
        ("general.sampling.top_k", 0i32.into()),
        ("general.sampling.top_p", 1f32.into()),
        ("general.sampling.min_p", 0f32.into()),
        ("general.sampling.penalty_last_n", (-1i32).into()),
        ("tokenizer.ggml.eos_token_id", END.into()),
    ];
    for (key, value) in wanted {
        assert_eq!(file.gguf_metadata().and_then(|metadata| metadata.get(key)), Some(&value), "{key}");
    }
    Ok(())
}

#[test]
fn a_files_repetition_penalty_counts_as_many_tokens_as_it_says() -> Result<()> {
    let (folder, prompt) = (Folder::new(&llama(json!({})))?, Vec::from_iter(0..70u32));
    let logits = |generator: Generator| -> Result<Vec<f32>> {
        let (sender, receiver) = std::sync::mpsc::channel();
        let options = GenerationOptions::new().with_filter(move |_, logits| _ = sender.send(logits.to_vec()));
        generator.generate(&prompt, &options.with_max_tokens(1)).map(|_| receiver.recv().unwrap())
    };
    let plain = logits(folder.generator()?)?;
    for (stored, count) in [(None, 64), (Some(2i32), 2), (Some(0), 0), (Some(-1), 70)] {
        let path = folder.edited_gguf(|metadata, _| {
            metadata.insert("general.sampling.penalty_repeat".into(), 1e6f32.into());
            metadata.extend(stored.map(|stored| ("general.sampling.penalty_last_n".into(), stored.into())));
        })?;
        let got = logits(Generator::load(path, &tensor_cpu::device())?)?;
        let changed = (0..258).filter(|&token| (got[token] / plain[token] - 1.0).abs() > 0.5);
        assert_eq!(changed.collect::<Vec<_>>(), Vec::from_iter(70 - count..70));
    }
    Ok(())
}

#[test]
fn settings_and_tensors_that_do_not_fit_are_refused_by_name() -> Result<()> {
    let (folder, cpu) = (Folder::new(&llama(json!({})))?, &tensor_cpu::device());
    let settings: [(&str, GgufValue, &str); 15] = [
        ("general.architecture", "mamba".into(), "\"mamba\": the supported ones are gemma2"),
        ("llama.attention.clamp_kqv", 8f32.into(), "unknown setting \"attention.clamp_kqv\""),
        ("llama.attention.causal", false.into(), "attention.causal is false"),
        ("llama.attention.head_count", 0u32.into(), "attention.head_count is 0"),
        ("llama.attention.head_count_kv", vec![2u32, 4].into(), "attention.head_count_kv: invalid type"),
        ("llama.attention.layer_norm_rms_epsilon", f32::NAN.into(), "NaN"),
        ("llama.block_count", u64::MAX.into(), "must be from 1 to 1024"),
        ("llama.block_count", 3u32.into(), "missing blk.2.attn_q.weight"),
        ("llama.embedding_length", (1u32 << 24).into(), "misshapen token_embd.weight"),
        ("llama.expert_count", 4u32.into(), "expert_used_count is missing"),
        ("llama.rope.dimension_count", 2u32.into(), "only 4 is supported"),
        ("llama.rope.scaling.type", "ntk".into(), "unknown rope.scaling.type \"ntk\""),
        ("general.sampling.mirostat", 2i32.into(), "mirostat is 2"),
        ("general.sampling.sequence", "temperature".into(), "sequence is"),
        ("general.sampling.top_p", 3f32.into(), "top-p must be"),
    ];
    for (key, value, cause) in settings {
        assert_refused(
            Generator::load(folder.edited_gguf(|metadata, _| drop(metadata.insert(key.into(), value)))?, cpu),
            cause,
        );
    }
    let tensors = [
        ("blk.0.attn_sinks.weight", Tensor::ones(4, DType::F32, cpu)?, "unexpected blk.0.attn_sinks.weight"),
        ("output_norm.weight", Tensor::ones(16, DType::I8, cpu)?, "output_norm.weight is i8"),
        ("token_embd.weight", Tensor::ones(16, DType::F32, cpu)?, "the matrix token_embd.weight is missing"),
        ("rope_freqs.weight", Tensor::ones(3, DType::F32, cpu)?, "rope_freqs must be 2 numbers above 0"),
    ];
    for (name, tensor, cause) in tensors {
        assert_refused(Decoder::load(folder.edited_gguf(|_, tensors| drop(tensors.insert(name, tensor)))?, cpu), cause);
    }

    let path = folder.gguf(&folder.generator()?)?;
    assert_refused(Embedder::load(&path, cpu), "only a language model");
    assert_refused(Decoder::load(Pretrained::new(&path).with_revision("v1"), cpu), "is a file, so it has no revision");
    assert_refused(Tokenizer::load(folder.0.path().join("other.gguf")), "is neither a file nor");
    assert_refused(Generator::new(Decoder::load(&path, cpu)?).save_gguf(&path), "needs a tokenizer");
    std::fs::copy(folder.0.path().join("model.safetensors"), &path)?;
    assert_refused(Decoder::load(&path, cpu), "GGUF file");
    Ok(())
}
