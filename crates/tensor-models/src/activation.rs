//! Activations, by the names that Transformers gives them.

use tensor_core::{Result, Tensor};

use crate::checkpoint::Config;

/// An elementwise function.
pub(crate) type Activation = fn(&Tensor) -> Result<Tensor>;

const BY_NAME: [(&str, Activation); 18] = [
    ("gelu", |x| x.gelu()),
    ("gelu_accurate", |x| x.gelu_tanh()),
    ("gelu_fast", |x| x.gelu_tanh()),
    ("gelu_new", |x| x.gelu_tanh()),
    ("gelu_python", |x| x.gelu()),
    ("gelu_python_tanh", |x| x.gelu_tanh()),
    ("gelu_pytorch_tanh", |x| x.gelu_tanh()),
    ("hardswish", |x| x.hardswish()),
    ("leaky_relu", |x| x.leaky_relu(0.01)),
    ("linear", |x| Ok(x.clone())),
    ("mish", |x| x.mish()),
    ("quick_gelu", |x| x.mul(x.mul(1.702)?.sigmoid()?)),
    ("relu", |x| x.relu()),
    ("relu2", |x| x.relu()?.square()),
    ("relu6", |x| x.relu6()),
    ("sigmoid", |x| x.sigmoid()),
    ("silu", |x| x.silu()),
    ("tanh", |x| x.tanh()),
];

/// The activation of this name, which the setting `key` gave.
pub(crate) fn by_name(config: &Config, key: &str, name: &str) -> Result<Activation> {
    config.look_up(key, if name == "swish" { "silu" } else { name }, &BY_NAME)
}

impl Config {
    /// The activation that a setting names.
    pub fn activation(&self, key: &str, default: &str) -> Result<Activation> {
        by_name(self, key, &self.or(key, default.to_owned())?)
    }
}
