//! The files that sentence-transformers adds to a model: its list of modules, and its prompts.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use tensor_core::{Device, Result};
use tensor_nn::{Init, Lambda, Layer, LayerNorm, Linear, Module};

use crate::activation::{self, Activation};
use crate::checkpoint::{Checkpoint, Config};
use crate::error::brief;
use crate::transformer::linear;

/// A list has a handful of entries, of a hundred bytes each.
const MAX_LIST_BYTES: u64 = 1 << 16;

#[derive(Deserialize)]
struct Entry {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

/// One entry of `modules.json`, after the transformer.
pub(crate) struct Stage {
    /// The name of its class, without the package.
    pub kind: String,
    folder: String,
    pub config: Config,
}

/// The settings of the transformer's own module. Early versions named their file after the family.
pub(crate) fn transformer_config(checkpoint: &Checkpoint) -> Result<Config> {
    const FILE: &str = "sentence_bert_config.json";
    let family: String = checkpoint.config.or("model_type", String::new())?;
    let may_be_early = ["roberta", "distilbert", "camembert", "xlm-roberta"].contains(&family.as_str())
        && checkpoint.optional_file(FILE)?.is_none()
        && checkpoint.optional_file("modules.json")?.is_some();
    checkpoint.config_or_empty(&if may_be_early { format!("sentence_{family}_config.json") } else { FILE.into() })
}

/// The modules after the transformer, which must each be one of `kinds`. `None` if the model has no list.
pub(crate) fn stages(checkpoint: &Checkpoint, kinds: &[&str]) -> Result<Option<Vec<Stage>>> {
    let Some(file) = checkpoint.optional_file("modules.json")? else { return Ok(None) };
    let list = Config::parse(&format!("{{\"modules\": {}}}", file.read_text(MAX_LIST_BYTES)?), &file)?;
    let kind = |entry: &Entry| {
        let own = entry.class.strip_prefix("sentence_transformers.").and_then(|class| class.rsplit('.').next());
        own.unwrap_or(&entry.class).to_owned()
    };
    let entries: Vec<Entry> = list.require("modules")?;
    if !entries.first().is_some_and(|first| kind(first) == "Transformer" && first.path.is_empty()) {
        return Err(list.refuse("the first module must be a Transformer in the model's own folder"));
    }
    let stage = |entry: &Entry| {
        let (kind, folder) = (kind(entry), entry.path.clone());
        if !kinds.contains(&kind.as_str()) {
            let supported = [&["Transformer"], kinds].concat().join(", ");
            return Err(
                list.refuse(format_args!("unknown module {:?}: the supported ones are {supported}", brief(kind)))
            );
        }
        if Path::new(&folder).file_name() != Some(folder.as_ref()) {
            return Err(list.invalid(format_args!("the path {:?} is not a folder of the model", brief(folder))));
        }
        let name = format!("{folder}/config.json");
        // Without its config, a pooling would silently be the mean.
        let config =
            if kind == "Pooling" { Config::read(&checkpoint.file(&name)?) } else { checkpoint.config_or_empty(&name) }?;
        config.expect("module_input_name", "sentence_embedding")?;
        config.expect("module_output_name", "sentence_embedding")?;
        Ok(Stage { kind, folder, config })
    };
    entries[1..].iter().map(stage).collect::<Result<_>>().map(Some)
}

impl Stage {
    /// The kinds that take a vector and give one.
    pub const ON_VECTORS: [&str; 4] = ["Dense", "LayerNorm", "Normalize", "Dropout"];

    /// The layer, in `f32`. `width` is that of its input, and becomes that of its output.
    pub fn load(&self, checkpoint: &Checkpoint, width: &mut usize, device: &Device) -> Result<Box<dyn Layer>> {
        let (config, init) = (&self.config, &mut Init::empty(device));
        let (layer, prefix): (Box<dyn Layer>, _) = match self.kind.as_str() {
            "Dense" => (Box::new(Dense::new(config, width, init)?), ""),
            "LayerNorm" => (Box::new(LayerNorm::new(*width, init)?), "norm."),
            "Normalize" => return Ok(Box::new(Lambda::new(|x| x.normalize(2.0, -1, 1e-12)))),
            "Dropout" => return Ok(Box::new(tensor_nn::Activation::Identity)),
            kind => return Err(config.refuse(format_args!("a {kind} module cannot follow the pooling"))),
        };
        checkpoint.weights_in(&self.folder)?.load(&*layer, |name| Some(name.trim_start_matches(prefix).into()))?;
        Ok(layer)
    }
}

#[derive(Module)]
struct Dense {
    linear: Linear,
    /// Only where the input is added to an output of another width.
    residual: Option<Linear>,
    #[module(skip)]
    adds_input: bool,
    #[module(skip)]
    activation: Activation,
}

impl Dense {
    fn new(config: &Config, width: &mut usize, init: &mut Init) -> Result<Dense> {
        let outputs = config.bounded("out_features", config.require("out_features")?)?;
        let (inputs, adds_input) = (std::mem::replace(width, outputs), config.or("use_residual", false)?);
        Ok(Dense {
            linear: linear(inputs, outputs, config.or("bias", true)?, init)?,
            residual: (adds_input && inputs != outputs).then(|| linear(inputs, outputs, false, init)).transpose()?,
            adds_input,
            activation: torch_activation(config, "activation_function")?.unwrap_or(|x| x.tanh()),
        })
    }
}

impl Layer for Dense {
    fn forward(&self, x: &tensor_core::Tensor) -> Result<tensor_core::Tensor> {
        let output = (self.activation)(&self.linear.forward(x)?)?;
        match &self.residual {
            Some(residual) => output.add(residual.forward(x)?),
            None if self.adds_input => output.add(x),
            None => Ok(output),
        }
    }
}

/// The activation that a setting names by its class in PyTorch, such as `torch.nn.modules.activation.Tanh`.
pub(crate) fn torch_activation(config: &Config, key: &str) -> Result<Option<Activation>> {
    const NAMES: [(&str, &str); 8] = [
        ("Identity", "linear"),
        ("Tanh", "tanh"),
        ("Sigmoid", "sigmoid"),
        ("ReLU", "relu"),
        ("LeakyReLU", "leaky_relu"),
        ("GELU", "gelu"),
        ("SiLU", "silu"),
        ("Mish", "mish"),
    ];
    let Some(class) = config.get::<String>(key)? else { return Ok(None) };
    let name = class.strip_prefix("torch.nn.").and_then(|path| path.rsplit('.').next()).unwrap_or(&class);
    activation::by_name(config, key, config.look_up(key, name, &NAMES)?).map(Some)
}

/// The texts that a model wants in front of its inputs.
#[derive(Debug)]
pub(crate) struct Prompts {
    pub by_name: BTreeMap<String, Option<String>>,
    pub default: String,
}

impl Prompts {
    pub const FILE: &str = "config_sentence_transformers.json";

    pub fn read(config: &Config) -> Result<Prompts> {
        let by_name: BTreeMap<String, Option<String>> = config.or("prompts", BTreeMap::new())?;
        let default = match config.get::<String>("default_prompt_name")? {
            Some(name) => by_name.get(&name).cloned().ok_or_else(|| {
                config.invalid(format_args!("default_prompt_name, {:?}, is not among the prompts", brief(&name)))
            })?,
            None => None,
        };
        Ok(Prompts { by_name, default: default.unwrap_or_default() })
    }
}
