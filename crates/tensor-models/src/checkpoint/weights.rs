//! Moves a file's tensors into a module, one at a time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hasher};

use tensor_core::{DType, Device, Result, Shape, StateDict, Tensor};
use tensor_io::{Reader, TensorInfo};
use tensor_nn::{Buffer, Module, Param};

use super::{Config, Files, ModelFile, Precision, Role, is_file_name};
use crate::error::{bail, ensure, first_few};

/// In the order in which Transformers looks for them.
pub(super) const FILE_NAMES: [&str; 4] =
    ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];

/// The tensors of a checkpoint, still in their files.
pub(crate) struct Weights {
    file: ModelFile,
    reader: Reader<'static>,
    listing: BTreeMap<String, TensorInfo>,
    precision: Precision,
}

impl Weights {
    /// The first of `names` in `folder`, which is empty or ends in a slash.
    pub(super) fn open(files: &Files, folder: &str, names: &[&str], precision: Precision) -> Result<Weights> {
        for name in names {
            let Some(file) = files.find(&format!("{folder}{name}"))? else { continue };
            if name.ends_with(".json") {
                fetch_shards(&file, files, folder)?;
            }
            let reader = file.tensors()?;
            let listing = reader.tensors().map(|(name, info)| (name.to_owned(), info.clone())).collect();
            return Ok(Weights { file, reader, listing, precision });
        }
        bail!(
            Io,
            "the model {files} has no weights: none of {}",
            names.iter().map(|name| format!("{folder}{name}")).collect::<Vec<_>>().join(", ")
        )
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.listing.keys().map(String::as_str)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.listing.contains_key(name)
    }

    pub fn shape(&self, name: &str) -> Option<&Shape> {
        self.listing.get(name).map(TensorInfo::shape)
    }

    /// Whether the file has both tensors, with different values. Then they stay apart, though the config ties them.
    pub fn differ(&self, first: &str, second: &str, device: &Device) -> Result<bool> {
        if !self.contains(first) || !self.contains(second) {
            return Ok(false);
        }
        // Two token tables at once can outweigh the rest of a small model, so each is reduced to a hash.
        let fingerprint = |name| -> Result<u64> {
            let mut hasher = DefaultHasher::new();
            hasher.write(&self.reader.read_as(name, self.precision.dtype, &device.host())?.to_bytes()?);
            Ok(hasher.finish())
        };
        Ok(self.shape(first) != self.shape(second) || fingerprint(first)? != fingerprint(second)?)
    }

    /// Fills `module`, and sets it to evaluation. `rename` gives the module's name for a name in the file, or `None`
    /// for a tensor that is not needed. A tied parameter goes by its first name. All names and shapes are checked
    /// before any tensor is read.
    pub fn load(&self, module: &dyn Module, rename: impl Fn(&str) -> Option<String>) -> Result<()> {
        self.load_by_role(module, rename, |_| Role::Matrix)
    }

    /// The same, with the role of each of the module's names.
    pub fn load_by_role(
        &self,
        module: &dyn Module,
        rename: impl Fn(&str) -> Option<String>,
        role: impl Fn(&str) -> Role,
    ) -> Result<()> {
        let mut pairs = self.pair(module, &rename).map_err(|error| error.context(&self.file))?;
        let role = |name: &str, target: &Target| match target {
            Target::Param(_) => rename(name).map_or(Role::Exact, |own| role(&own)),
            Target::Buffer(_) => Role::Exact,
        };
        let quantization =
            |name: &str, target: &Target| self.precision.quantization_of(&target.shape(), role(name, target));
        self.precision.check_applies(pairs.iter().map(|(name, target)| quantization(name, target)))?;
        // A pickled tensor that is cast exists twice for a moment, which costs least while little else is loaded.
        pairs.sort_by_key(|(name, _)| Reverse(self.listing[*name].byte_len()));
        for (name, target) in pairs {
            let (device, quantization) = (target.device(), quantization(name, &target));
            let value = match quantization {
                Some(quantization) => {
                    role(name, &target).quantize(&self.reader.read(name, &device.host())?, quantization)
                }
                None => Ok(self.reader.read_as(name, target.dtype(), &device)?),
            };
            value.and_then(|value| target.set(&value)).map_err(|error| error.context(name))?;
            if quantization.is_some() || self.listing[name].dtype() != target.dtype() {
                device.release_pool();
                device.host().release_pool();
            }
        }
        module.eval();
        Ok(())
    }

    /// Each tensor of the module, with its name in the file.
    fn pair(&self, module: &dyn Module, rename: &dyn Fn(&str) -> Option<String>) -> Result<Vec<(&str, Target)>> {
        let parameters = module.named_parameters().into_iter().map(|(name, param)| (name, Target::Param(param)));
        let buffers = module.named_buffers().into_iter().map(|(name, buffer)| (name, Target::Buffer(buffer)));
        let mut targets: HashMap<String, Target> = parameters.chain(buffers).collect();
        let required = module.load_state_dict_lenient(&StateDict::new())?.missing;

        if let Some((name, reason)) = self.reader.unreadable().find(|(name, _)| rename(name).is_some()) {
            bail!(Unsupported, "tensor {name:?}: {reason}");
        }
        let (mut pairs, mut unexpected, mut misshapen) = (Vec::new(), Vec::new(), Vec::new());
        for (name, info) in &self.listing {
            let Some(renamed) = rename(name) else { continue };
            let Some(target) = targets.remove(&renamed) else {
                unexpected.push(name.clone());
                continue;
            };
            let is_quantized = target.dtype().is_float() && !info.dtype().is_float();
            ensure!(!is_quantized, Unsupported, "{name} is {}, but only float weights are supported", info.dtype());
            if target.shape() != *info.shape() {
                misshapen.push(format!("{name} (is {}, needs {})", info.shape(), target.shape()));
            }
            pairs.push((name.as_str(), target));
        }
        let missing = required.into_iter().filter(|name| targets.contains_key(name)).collect();
        check_fit(missing, unexpected, misshapen).map(|()| pairs)
    }
}

/// Reports the tensors that a file lacks, has beyond the network's, and has in other shapes.
pub(crate) fn check_fit(missing: Vec<String>, unexpected: Vec<String>, misshapen: Vec<String>) -> Result<()> {
    let faults = [("missing", missing), ("unexpected", unexpected), ("misshapen", misshapen)];
    let faults = faults.iter().filter(|(_, names)| !names.is_empty());
    let faults: Vec<_> = faults.map(|(kind, names)| format!("{kind} {}", first_few(names))).collect();
    ensure!(faults.is_empty(), Format, "the weights do not fit the config: {}", faults.join("; "));
    Ok(())
}

/// Asks for each shard, so that it lies beside the index.
fn fetch_shards(index: &ModelFile, files: &Files, folder: &str) -> Result<()> {
    let shards: BTreeMap<String, String> = Config::read(index)?.require("weight_map")?;
    // A name that leads to another folder is not fetched, and the reader refuses it.
    let plain: BTreeSet<_> = shards.values().filter(|file| is_file_name(file)).collect();
    plain.into_iter().try_for_each(|file| files.require(&format!("{folder}{file}")).map(drop))
}

enum Target {
    Param(Param),
    Buffer(Buffer),
}

macro_rules! on_either {
    ($(fn $method:ident($($argument:ident: $Argument:ty)?) -> $Output:ty;)+) => {
        impl Target {$(
            fn $method(&self $(, $argument: $Argument)?) -> $Output {
                match self {
                    Target::Param(param) => param.$method($($argument)?),
                    Target::Buffer(buffer) => buffer.$method($($argument)?),
                }
            }
        )+}
    };
}

on_either! {
    fn shape() -> Shape;
    fn dtype() -> DType;
    fn device() -> Device;
    fn set(value: &Tensor) -> Result<()>;
}
