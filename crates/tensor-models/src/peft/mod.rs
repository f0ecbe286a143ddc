//! LoRA adapters in the folders that Hugging Face's PEFT reads and writes, for any [`Module`](tensor_nn::Module).
//!
//! [`tensor_nn::lora`] adds, merges and removes adapters.
//!
//! ```no_run
//! use tensor_models::{Generator, peft};
//!
//! let generator = Generator::load("HuggingFaceTB/SmolLM2-135M-Instruct", &tensor_cpu::device())?;
//! peft::load(generator.decoder(), "my-adapter")?;
//! tensor_nn::lora::merge(generator.decoder())?;
//! # Ok::<(), tensor_core::Error>(())
//! ```

mod layers;
mod read;
mod write;

pub use read::load;
pub use write::save;

pub(crate) const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
/// The two wrappers that PEFT puts around a model.
const PREFIX: &str = "base_model.model.";
/// What ends the name of an adapter's first matrix.
const MATRIX_A: &str = ".lora_A.weight";
/// Where PEFT keeps an adapted layer's own parameters.
const BASE_LAYER: &str = ".base_layer.";
