//! Writes PEFT's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::{Map, Value, json};
use tensor_core::{Error, Result, StateDict};
use tensor_nn::{Module, lora};

use super::{BASE_LAYER, CONFIG, MATRIX_A, PREFIX, WEIGHTS};
use crate::error::{bail, ensure};

/// Writes the adapters of `module`, merged or not, into `folder`, which is made if need be. `base_model` is the name
/// by which Transformers, and for a language model or T5 also PEFT's `AutoPeftModel`, finds the model.
///
/// Whatever else is not frozen, such as a new head or the biases, is saved with them. Their dropout must be the same.
pub fn save(module: &(impl Module + ?Sized), folder: impl AsRef<Path>, base_model: Option<&str>) -> Result<()> {
    let (adapters, folder) = (lora::state_dict(module), folder.as_ref());
    let layers: Vec<&str> = adapters.names().filter_map(|name| name.strip_suffix(MATRIX_A)).collect();
    ensure!(!layers.is_empty(), InvalidArgument, "the module has no adapter on a layer that has a name");
    let setting = |key: &str| -> Result<Vec<f64>> {
        layers.iter().map(|layer| adapters.parse_metadata(&format!("{layer}.{key}"))).collect()
    };
    let (alphas, dropouts) = (setting("lora_alpha")?, setting("lora_dropout")?);
    let ranks: Vec<_> = layers.iter().map(|layer| adapters[&*format!("{layer}{MATRIX_A}")].dims()[0] as f64).collect();
    let is_one = dropouts.iter().all(|&dropout| dropout == dropouts[0]);
    ensure!(is_one, Unsupported, "PEFT's folder has one dropout, but the adapters have several");
    let exceptions = |values: &[f64]| -> Map<String, Value> {
        let others = layers.iter().zip(values).filter(|(_, value)| **value != values[0]);
        others.map(|(layer, &value)| (format!("^{}", fancy_regex::escape(layer)), number(value))).collect()
    };

    let own = module.state_dict();
    let Trained { modules, has_biases, mut tensors } = Trained::find(module, &own, &adapters, &layers)?;
    tensors.extend(adapters.iter().map(|(name, tensor)| (format!("{PREFIX}{name}"), tensor.clone())));
    tensors.set_metadata("format", "pt");
    // PEFT only warns if this is wrong, as it may be where all the weights are square.
    let is_transposed = layers.iter().any(|layer| {
        let inputs = adapters[&*format!("{layer}{MATRIX_A}")].dims()[1];
        own.get(&format!("{layer}.weight")).is_some_and(|weight| weight.dims()[1] != inputs)
    });
    let config = json!({
        "peft_type": "LORA",
        "base_model_name_or_path": base_model,
        "auto_mapping": auto_class(&own).map(|name| json!({"base_model_class": name, "parent_library": "transformers"})),
        "inference_mode": true,
        "r": number(ranks[0]),
        "rank_pattern": exceptions(&ranks),
        "lora_alpha": number(alphas[0]),
        "alpha_pattern": exceptions(&alphas),
        "lora_dropout": dropouts[0],
        "target_modules": targets(&layers, &own),
        "fan_in_fan_out": is_transposed,
        "bias": if has_biases { "all" } else { "none" },
        "modules_to_save": (!modules.is_empty()).then_some(modules),
    });
    let write = || -> Result<()> {
        std::fs::create_dir_all(folder)?;
        // The weights are replaced in one step too, so a failure leaves the old pair.
        let draft = folder.join(format!("{CONFIG}.new"));
        let save = || {
            std::fs::write(&draft, format!("{config:#}\n"))?;
            tensor_io::save(folder.join(WEIGHTS), &tensors)?;
            Ok(std::fs::rename(&draft, folder.join(CONFIG))?)
        };
        save().inspect_err(|_| _ = std::fs::remove_file(&draft))
    };
    write().map_err(|error: Error| error.context(folder.display()))
}

/// The class by which Transformers loads a network with these names, where they tell.
fn auto_class(own: &StateDict) -> Option<&'static str> {
    own.get("lm_head.weight")?;
    Some(if own.get("shared.weight").is_some() { "AutoModelForSeq2SeqLM" } else { "AutoModelForCausalLM" })
}

/// PEFT wants a rank as an integer.
fn number(value: f64) -> Value {
    if value == f64::from(value as i32) { (value as i32).into() } else { value.into() }
}

/// The ends of the layers' names if those choose no others, or else an expression for exactly these layers.
fn targets(layers: &[&str], own: &StateDict) -> Value {
    let end = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
    let ends: BTreeSet<_> = layers.iter().map(|layer| end(layer)).collect();
    let mut modules = own.names().flat_map(|name| name.match_indices('.').map(|(dot, _)| &name[..dot]));
    if modules.all(|module| !ends.contains(&end(module)) || layers.contains(&module)) {
        return Vec::from_iter(ends).into();
    }
    layers.iter().map(|layer| fancy_regex::escape(layer)).collect::<Vec<_>>().join("|").into()
}

/// What is trained beside the adapters.
#[derive(Default)]
struct Trained {
    modules: BTreeSet<String>,
    has_biases: bool,
    tensors: StateDict,
}

impl Trained {
    fn find(
        module: &(impl Module + ?Sized),
        own: &StateDict,
        adapters: &StateDict,
        layers: &[&str],
    ) -> Result<Trained> {
        let is_trained = |name: &str| module.get_parameter(name).is_ok_and(|param| !param.is_frozen());
        let named: BTreeMap<_, _> = module.named_parameters().into_iter().collect();
        let (mut found, mut biases) = (Trained::default(), Vec::new());
        // A tied parameter is saved under each of its names, and only its first is among the named.
        for name in own.names().filter(|name| adapters.get(name).is_none()) {
            if !named.get(name).map_or_else(|| is_trained(name), |param| !param.is_frozen()) {
                continue;
            }
            match name.rsplit_once('.') {
                Some((parent, "bias")) => biases.push((parent, name)),
                Some((parent, _)) if !layers.iter().any(|layer| is_within(layer, parent)) => {
                    found.modules.insert(parent.into());
                }
                _ => bail!(Unsupported, "PEFT's folder cannot hold {name}, which is not frozen, beside an adapter"),
            }
        }
        let is_saved_whole = |name: &str| found.modules.iter().any(|saved| is_within(name, saved));
        let whole = own.iter().filter(|(name, _)| is_saved_whole(name));
        found.tensors.extend(whole.map(|(name, tensor)| (format!("{PREFIX}{name}"), tensor.clone())));
        for (parent, name) in biases.into_iter().filter(|(_, name)| !is_saved_whole(name)) {
            let between = if layers.contains(&parent) { BASE_LAYER } else { "." };
            found.tensors.insert(format!("{PREFIX}{parent}{between}bias"), own[name].clone());
            found.has_biases = true;
        }
        Ok(found)
    }
}

fn is_within(name: &str, module: &str) -> bool {
    name.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
