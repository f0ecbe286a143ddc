//! Tiny encoders, and the files of their tasks.

use serde_json::{Value, json};
use tensor_core::{Result, Tensor};
use tensor_models::TextEncoder;
use tensor_nn::{Init, Module};

use crate::fixture::{Folder, changed, values};

/// The vocabulary of [`bert`].
const WORDS: &str = "[PAD] [UNK] [CLS] [SEP] [MASK] the cat dog sleeps barks ##s query";

pub fn init() -> Init {
    Init::empty(&tensor_cpu::device())
}

pub fn signal(name: &str, shape: &[usize]) -> Result<Tensor> {
    Tensor::from_vec(values(name, shape.iter().product()), shape, &tensor_cpu::device())
}

/// Gives a network the weights that follow from their names, as data/encoders.py does, and sets it to evaluation.
pub fn fill<M: Module>(network: M) -> Result<M> {
    for (name, param) in network.named_parameters() {
        param.set(&signal(&name, &param.shape())?)?;
    }
    for (name, buffer) in network.named_buffers() {
        let values = signal(&name, &buffer.shape())?;
        buffer.set(&if name.ends_with("running_var") {
            values.abs()?.add(2.0)?
        } else {
            values.cast(buffer.dtype())?
        })?;
    }
    network.eval();
    Ok(network)
}

/// A config with a context of 16 tokens, and `changes`.
pub fn bert(changes: Value) -> Value {
    let config = json!({
        "model_type": "bert", "architectures": ["BertModel"], "vocab_size": 12, "hidden_size": 8,
        "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12, "max_position_embeddings": 16,
    });
    changed(config, changes)
}

impl Folder {
    pub fn of(config: &Value, network: &dyn Module) -> Result<Folder> {
        let folder = Folder(tempfile::tempdir()?).with("config.json", config)?;
        tensor_io::save(folder.0.path().join("model.safetensors"), &network.state_dict())?;
        Ok(folder)
    }

    /// With a `vocab.txt`.
    pub fn of_bert(config: &Value) -> Result<Folder> {
        let network = fill(TextEncoder::from_config(&config.to_string(), &mut init())?)?;
        Folder::of(config, &network)?.with("vocab.txt", WORDS.replace(' ', "\n"))
    }

    /// Adds the folder of one of sentence-transformers' modules.
    pub fn with_module(self, name: &str, config: Value) -> Result<Folder> {
        std::fs::create_dir_all(self.0.path().join(name))?;
        self.with(&format!("{name}/config.json"), config)
    }
}
