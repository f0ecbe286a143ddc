//! Tiny language models and tokenizers, written to folders as Transformers would save them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;
use tensor_core::{Result, StateDict, Tensor};
use tensor_io::{GgufValue, Reader};
use tensor_models::{Decoder, GenerationOptions, Generator};
use tensor_nn::{Init, Module};

/// The byte-level vocabulary has a token for each byte, with that id, and then these two.
pub const START: u32 = 256;
pub const END: u32 = 257;

/// The same numbers as `values` in data/decoders.py.
pub fn values(name: &str, count: usize) -> Vec<f32> {
    let seed = name.bytes().fold(0, |seed, byte| (seed * 31 + u32::from(byte)) % 10007);
    let offset = if name.contains("norm") || name.contains("ln_") { 1.0 } else { 0.0 };
    (0..count).map(|index| (offset + 0.4 * (f64::from(seed) + (index * index) as f64 * 0.37).sin()) as f32).collect()
}

/// A network in evaluation, whose weights follow from their names.
pub fn decoder(config: &Value) -> Result<Decoder> {
    let cpu = tensor_cpu::device();
    let model = Decoder::from_config(&config.to_string(), &mut Init::empty(&cpu))?;
    for (name, param) in model.named_parameters() {
        param.set(&Tensor::from_vec(values(&name, param.shape().numel()), param.shape().to_vec(), &cpu)?)?;
    }
    model.eval();
    Ok(model)
}

/// A config for the byte-level vocabulary, with `changes`.
pub fn llama(changes: Value) -> Value {
    let config = json!({
        "model_type": "llama", "vocab_size": 258, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 200,
    });
    changed(config, changes)
}

pub fn changed(mut object: Value, changes: Value) -> Value {
    changes.as_object().into_iter().flatten().for_each(|(key, value)| object[key] = value.clone());
    object
}

/// The lines of a file that data/decoders.py wrote.
pub fn cases(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).expect("a line is JSON")).collect()
}

pub fn tokenizer(vocabulary: Vec<String>, specials: &[&str], pre_tokenizer: Value, decoder: Value) -> Value {
    let special = |(content, id): (&&str, usize)| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    let added: Vec<_> = specials.iter().zip(vocabulary.len()..).map(special).collect();
    let vocabulary: serde_json::Map<_, _> = vocabulary.into_iter().zip((0..).map(Value::from)).collect();
    json!({
        "version": "1.0", "added_tokens": added, "pre_tokenizer": pre_tokenizer, "decoder": decoder,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": true},
    })
}

pub fn byte_tokenizer() -> Value {
    let mut stand_ins = '\u{100}'..;
    let spelling = |byte: u8| match byte {
        33..=126 | 161..=172 | 174.. => Some(char::from(byte)),
        _ => stand_ins.next(),
    };
    let level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true});
    tokenizer((0..=255).filter_map(spelling).map(String::from).collect(), &["<|s|>", "<|e|>"], level.clone(), level)
}

/// A model's files.
pub struct Folder(pub TempDir);

impl Folder {
    /// With the byte-level tokenizer.
    pub fn new(config: &Value) -> Result<Folder> {
        let folder =
            Folder(tempfile::tempdir()?).with("config.json", config)?.with("tokenizer.json", byte_tokenizer())?;
        tensor_io::save(folder.0.path().join("model.safetensors"), &decoder(config)?.state_dict())?;
        Ok(folder)
    }

    pub fn with(self, name: &str, content: impl ToString) -> Result<Folder> {
        std::fs::write(self.0.path().join(name), content.to_string())?;
        Ok(self)
    }

    pub fn generator(&self) -> Result<Generator> {
        Generator::load(self.0.path(), &tensor_cpu::device())
    }

    /// Saves `generator` beside the folder's files.
    pub fn gguf(&self, generator: &Generator) -> Result<PathBuf> {
        let path = self.0.path().join("model.gguf");
        generator.save_gguf(&path).map(|()| path)
    }

    /// The model as a GGUF file, with changes.
    pub fn edited_gguf(&self, edit: impl FnOnce(&mut BTreeMap<String, GgufValue>, &mut StateDict)) -> Result<PathBuf> {
        let path = self.gguf(&self.generator()?)?;
        let mut metadata = Reader::open(&path)?.gguf_metadata().cloned().unwrap_or_default();
        let mut tensors = tensor_io::load(&path, &tensor_cpu::device())?;
        tensors.metadata_mut().clear();
        edit(&mut metadata, &mut tensors);
        tensor_io::save_gguf(&path, &tensors, &metadata).map(|()| path)
    }
}

pub fn bytes(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

/// Options under which any model writes these tokens.
pub fn scripted(tokens: &[u32]) -> GenerationOptions {
    let script = tokens.to_vec();
    let options = GenerationOptions::new().with_max_tokens(tokens.len());
    options.with_filter(move |generated, logits| logits[script[generated.len()] as usize] = 1e9)
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, cause: &str) {
    let message = result.expect_err(cause).to_string();
    assert!(message.contains(cause) && message.len() < 600, "{message:?} is long, or does not say {cause:?}");
}

#[track_caller]
pub fn assert_near(got: &Tensor, wanted: &Tensor, tolerance: f32, case: impl Debug) {
    assert_eq!(got.dims(), wanted.dims(), "{case:?}");
    let values =
        |tensor: &Tensor| tensor.cast(tensor_core::DType::F32).and_then(|tensor| tensor.to_vec::<f32>()).unwrap();
    let is_near = values(got).iter().zip(values(wanted)).all(|(got, wanted)| (got - wanted).abs() <= tolerance);
    assert!(is_near, "{case:?}: {got} is not {wanted}");
}
