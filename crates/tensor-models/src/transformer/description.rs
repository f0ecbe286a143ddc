//! What the families of encoders, and of the decoders that attend to one, differ in.

use tensor_core::{Result, RotaryOptions};
use tensor_nn::{Init, Layer, LayerNorm, Linear, RmsNorm};

use crate::activation::Activation;
use crate::checkpoint::Config;

pub(crate) type Name = &'static str;

/// A stack of transformer blocks.
#[derive(Clone)]
pub(crate) struct StackDescription {
    pub names: StackNames,
    pub sizes: Sizes,
    pub activation: Activation,
    pub norm: Norm,
    pub norm_place: NormPlace,
    pub is_causal: bool,
    /// Of queries, keys, values and the output.
    pub attention_biases: [bool; 4],
    pub feed_forward_bias: bool,
    /// On the scores, in place of one over the root of a head's size.
    pub scale: Option<f64>,
    /// One for each layer, or none at all.
    pub localities: Vec<Locality>,
    pub relative_bias: Option<RelativeBuckets>,
    /// What DINOv2's factors on each branch start as.
    pub layer_scale: Option<f64>,
    pub dropouts: Dropouts,
    /// T5's activations pass the greatest `f16`.
    pub overflows_f16: bool,
}

impl StackDescription {
    /// The original transformer's encoder, without dropout.
    pub fn new(names: StackNames, sizes: Sizes, activation: Activation, norm: Norm) -> Self {
        StackDescription {
            names,
            sizes,
            activation,
            norm,
            norm_place: NormPlace::After,
            is_causal: false,
            attention_biases: [true; 4],
            feed_forward_bias: true,
            scale: None,
            localities: Vec::new(),
            relative_bias: None,
            layer_scale: None,
            dropouts: Dropouts::default(),
            overflows_f16: false,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub head_size: usize,
    pub feed_forward: usize,
}

impl Sizes {
    /// The names that most configs have for the layers, the width, the heads and the feed-forward width.
    pub const KEYS: [Name; 4] = ["num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size"];
    /// Those of BERT's base model, which most configs default to.
    pub const BASE: [usize; 4] = [12, 768, 12, 3072];

    pub fn read(config: &Config, keys: [Name; 4], defaults: [usize; 4]) -> Result<Sizes> {
        config.expect("is_causal", false)?;
        let (width, heads) = (config.size(keys[1], defaults[1])?, config.size(keys[2], defaults[2])?);
        Ok(Sizes {
            layers: config.layers(keys[0], defaults[0])?,
            width,
            heads,
            head_size: config.quotient((keys[1], width), (keys[2], heads))?,
            feed_forward: config.size(keys[3], defaults[3])?,
        })
    }
}

/// The names of `blocks` and `last_norm` are the stack's. The others are inside a block.
#[derive(Clone, Copy)]
pub(crate) struct StackNames {
    pub blocks: Name,
    pub attention: AttentionNames,
    /// Only a decoder has it.
    pub cross_attention: Option<AttentionNames>,
    pub up: Up<Name>,
    pub down: Name,
    pub feed_forward_norm: Name,
    pub last_norm: Option<Name>,
}

#[derive(Clone, Copy)]
pub(crate) struct AttentionNames {
    /// What `inputs` and `output` lie in.
    pub path: Name,
    pub inputs: Projections<Name>,
    pub output: Name,
    pub norm: Name,
}

/// What makes queries, keys and values.
#[derive(Clone, Copy)]
pub(crate) enum Projections<T> {
    Separate([T; 3]),
    Packed(T),
}

/// The first half of a feed-forward layer.
#[derive(Clone, Copy)]
pub(crate) enum Up<T> {
    Plain(T),
    /// The activation of the first, times the second.
    Gated([T; 2]),
    /// The same, from the halves of one output.
    PackedGated(T),
}

#[derive(Clone, Copy)]
pub(crate) enum Norm {
    Layer { eps: f64, bias: bool },
    Rms { eps: f64 },
}

impl Norm {
    pub fn layer(eps: f64) -> Norm {
        Norm::Layer { eps, bias: true }
    }

    pub fn build(self, width: usize, init: &mut Init) -> Result<Box<dyn Layer>> {
        Ok(match self {
            Norm::Layer { eps, bias: true } => Box::new(LayerNorm::new(width, init)?.with_eps(eps)),
            Norm::Layer { eps, bias: false } => Box::new(LayerNorm::new(width, init)?.with_eps(eps).without_bias()),
            Norm::Rms { eps } => Box::new(RmsNorm::new(width, init)?.with_eps(eps)),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NormPlace {
    /// On the sum of a branch and its input.
    After,
    /// On a branch's input.
    Before,
    /// The same, but the very first branch makes do with the embeddings' norm.
    BeforeAllButFirst,
}

/// How one layer's attention knows of positions.
#[derive(Clone, Copy, Default)]
pub(crate) struct Locality {
    pub rotary: Option<RotaryOptions>,
    /// A query sees the keys that are nearer than this.
    pub window: Option<usize>,
}

/// A learnt bias on the scores, by the distance between query and key.
#[derive(Clone, Copy)]
pub(crate) struct RelativeBuckets {
    pub name: Name,
    /// The table's rows, of which the first `buckets` are used.
    pub rows: usize,
    pub buckets: usize,
    /// From here on, distances share the last bucket.
    pub max_distance: usize,
}

/// Probabilities, which apply in training only.
#[derive(Clone, Copy, Default)]
pub(crate) struct Dropouts {
    pub attention_weights: f64,
    pub attention_output: f64,
    pub activation: f64,
    pub feed_forward_output: f64,
    /// After the last norm.
    pub last: f64,
    /// Of a whole branch, for each row of the batch.
    pub path: f64,
    /// Of a whole block, for the whole batch.
    pub layer: f64,
}

impl Dropouts {
    /// On the attention weights, and on the output of both branches.
    pub fn new(attention_weights: f64, outputs: f64) -> Dropouts {
        Dropouts { attention_weights, attention_output: outputs, feed_forward_output: outputs, ..Dropouts::default() }
    }
}

pub(crate) fn linear(inputs: usize, outputs: usize, bias: bool, init: &mut Init) -> Result<Linear> {
    let layer = Linear::new(inputs, outputs, init)?;
    Ok(if bias { layer } else { layer.without_bias() })
}

impl Config {
    /// The key of a setting that has two names: `preferred` if that is set.
    pub fn either(&self, preferred: Name, otherwise: Name) -> Name {
        if self.is_set(preferred) { preferred } else { otherwise }
    }

    /// The id whose row of the table of words is never trained. A negative one counts from the end.
    pub fn padding_id(&self, default: i64, vocabulary: usize) -> Result<Option<usize>> {
        let Some(id) = self.nullable("pad_token_id", |key| self.or(key, default))? else { return Ok(None) };
        match usize::try_from(if id < 0 { id + vocabulary as i64 } else { id }) {
            Ok(row) if row < vocabulary => Ok(Some(row)),
            _ => Err(self.invalid(format_args!("pad_token_id, {id}, is outside the vocabulary of {vocabulary}"))),
        }
    }
}
