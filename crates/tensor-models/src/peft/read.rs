//! Reads PEFT's folder. Its tensors say which layers are adapted, and its config must agree and gives the scale.

use std::collections::BTreeMap;

use serde_json::Value;
use tensor_core::{Result, StateDict, Tensor};
use tensor_nn::{Module, Param, lora};

use super::layers::{Patterns, Targets};
use super::{BASE_LAYER, CONFIG, MATRIX_A, PREFIX, WEIGHTS};
use crate::Pretrained;
use crate::checkpoint::{Config, Files};
use crate::error::{bail, brief, ensure};

/// Settings that are honoured, that the tensors show, or that only describe. Any other must be off.
const ACCEPTED: [&str; 27] = [
    "alpha_pattern",
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "corda_config",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "init_lora_weights",
    "layers_pattern",
    "layers_to_transform",
    "loftq_config",
    "lora_alpha",
    "lora_dropout",
    "megatron_core",
    "modules_to_save",
    "peft_type",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
    "use_rslora",
];
/// The others also change the base model's weights, which the folder does not hold.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

/// Gives `module` the adapters in a folder or a Hugging Face repository, as [`lora::load_state_dict`] does. Modules and
/// biases that were saved with them replace its own, and are not frozen. On an error nothing has changed.
///
/// Variants such as DoRA, and adapters on embeddings or convolutions, are refused by name.
pub fn load(module: &(impl Module + ?Sized), source: impl Into<Pretrained>) -> Result<()> {
    let files = Files::open(&source.into().without_precision("an adapter")?)?;
    let (config, patterns) = Patterns::read(&files.require(CONFIG)?)?;
    check_settings(&config)?;
    let file = match (files.find(WEIGHTS)?, "adapter_model.bin") {
        (Some(file), _) => file,
        (None, pickled) => files.find(pickled)?.map_or_else(|| files.require(WEIGHTS), Ok)?,
    };
    let Some(first) = module.parameters().pop() else { bail!(InvalidArgument, "the module has no parameter") };
    let tensors = file.tensors()?.read_all(&first.device())?;
    fill(module, &config, patterns, tensors).map_err(|error| error.context(&file))
}

fn check_settings(config: &Config) -> Result<()> {
    config.require::<String>("peft_type").and_then(|_| config.expect("peft_type", "LORA"))?;
    let is_off = |value: &Value| match value {
        Value::Bool(is_on) => !is_on,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    };
    if let Some(key) = config.keys().find(|key| !ACCEPTED.contains(key) && !config.value(key).is_some_and(is_off)) {
        return Err(config.refuse(format_args!("{} is set, but only plain LoRA is supported", brief(key))));
    }
    match config.value("init_lora_weights").and_then(Value::as_str) {
        Some(start) if !PLAIN_STARTS.contains(&start) => Err(config.refuse(format_args!(
            "init_lora_weights is {:?}, which changes the base model; convert the adapter to plain LoRA in PEFT",
            brief(start)
        ))),
        _ => Ok(()),
    }
}

fn fill(
    module: &(impl Module + ?Sized),
    config: &Config,
    [ranks, alphas]: [Patterns; 2],
    tensors: StateDict,
) -> Result<()> {
    let (mut adapters, mut others) = (StateDict::new(), StateDict::new());
    for (stored, tensor) in tensors {
        let name = stored.strip_prefix(PREFIX).unwrap_or(&stored).replace(BASE_LAYER, ".");
        if name.contains(".lora_") { &mut adapters } else { &mut others }.insert(name, tensor);
    }
    let (is_stabilized, dropout) = (config.or("use_rslora", false)?, config.probability("lora_dropout", 0.0)?);
    let targets = Targets::read(config)?;
    for (name, a) in adapters.clone().iter() {
        let Some(layer) = name.strip_suffix(MATRIX_A) else { continue };
        targets.check(layer)?;
        let (rank, alpha) = (ranks.of(layer, config)?, alphas.of(layer, config)?);
        let fits = a.dims().first().is_some_and(|&own| own as f64 == rank);
        ensure!(fits, Format, "{name} has shape {}, but the config gives it rank {rank}", a.shape());
        // rsLoRA divides by the root of the rank, which is plain LoRA with a greater alpha.
        adapters.set_metadata(format!("{layer}.lora_alpha"), if is_stabilized { alpha * rank.sqrt() } else { alpha });
        adapters.set_metadata(format!("{layer}.lora_dropout"), dropout);
    }

    let (own, buffers) = (module.state_dict(), BTreeMap::from_iter(module.named_buffers()));
    let mut replaced = Vec::new();
    tensor_nn::transaction(|| {
        for (name, tensor) in others.iter() {
            let set = match buffers.get(name) {
                Some(buffer) => buffer.set(tensor),
                None => module.get_parameter(name).and_then(|param| {
                    if is_trained(config, name)? {
                        check_ties(module, &param, &own, &others, tensor)?;
                        replaced.push(param.share());
                    } else if is_quantized_from(&param, tensor)? {
                        return Ok(());
                    }
                    param.set(tensor)
                }),
            };
            set.map_err(|error| error.context(name))?;
        }
        lora::load_state_dict(module, &adapters)
    })?;
    replaced.iter().for_each(Param::unfreeze);
    Ok(())
}

fn is_trained(config: &Config, name: &str) -> Result<bool> {
    let is_inside = |saved: &String| name.contains(&format!("{saved}."));
    Ok(name.ends_with(".bias") || config.or("modules_to_save", Vec::<String>::new())?.iter().any(is_inside))
}

/// PEFT saves a whole table beside an adapter on it, changed or not. One that has not changed can stay quantized.
fn is_quantized_from(param: &Param, saved: &Tensor) -> Result<bool> {
    let own = param.tensor()?;
    let Some(quantization) = own.quantization().filter(|_| own.dims() == saved.dims()) else { return Ok(false) };
    // Some formats can only be read.
    Ok(saved.cast(own.dtype())?.quantize(quantization).and_then(|encoded| encoded.equal(&own)).unwrap_or(false))
}

/// PEFT trains a copy of a tied weight, and leaves its other uses as they were. A tie here cannot be cut.
fn check_ties(
    module: &(impl Module + ?Sized),
    param: &Param,
    own: &StateDict,
    saved: &StateDict,
    value: &Tensor,
) -> Result<()> {
    for (other, _) in own.iter().filter(|(_, own)| own.dims() == value.dims()) {
        if module.get_parameter(other).is_ok_and(|tied| tied.id() == param.id()) {
            let agrees = saved.get(other).map_or(Ok(false), |theirs| {
                Ok::<_, tensor_core::Error>(theirs.id() == value.id() || theirs.equal(value)?)
            })?;
            ensure!(agrees, Unsupported, "it is tied to {other}, but was trained apart from it");
        }
    }
    Ok(())
}
