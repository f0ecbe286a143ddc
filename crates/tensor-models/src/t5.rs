//! T5 and its descendants, which read one text and write another.

use std::fmt;

use tensor_core::{Device, Result, Tensor};
use tensor_nn::{Embedding, Init, Layer, Linear, Module};

use crate::checkpoint::{Checkpoint, Config};
use crate::transformer::{
    AttentionNames, Decoding, Dropouts, Name, Norm, NormPlace, Projections, RelativeBuckets, Sizes, StackDescription,
    StackNames, TokenDescription, TokenStack, Up, linear,
};
use crate::{Pretrained, TextInputs, activation};

/// The position bias has an entry for each head and each pair of tokens, which at this length is 256 MiB a head.
pub(crate) const MAX_INPUT_TOKENS: usize = 8192;
/// The buckets of all distances up to the greatest are listed. Models have 128.
const MAX_DISTANCE: usize = 1 << 16;

/// The names of the one table of words. A file has any of them.
const WORDS: [&str; 3] = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"];
const HEAD: &str = "lm_head.weight";
/// The first T5 models saved it, though nothing reads it.
const UNUSED: &str = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";

/// T5, T5 1.1, FLAN-T5 or mT5. [`TextToText`](crate::TextToText) generates with it.
///
/// ```no_run
/// # use tensor_models::{T5, TextInputs, Tokenizer};
/// let (name, cpu) = ("google/flan-t5-small", tensor_cpu::device());
/// let tokenizer = Tokenizer::load(name)?;
/// let source = TextInputs::padded(&[tokenizer.encode("Translate to German: Thank you.")?], &cpu)?;
/// let start = TextInputs::padded(&[[0]], &cpu)?;
/// let logits = T5::load(name, &cpu)?.logits(&source, &start)?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Module)]
pub struct T5 {
    #[module(flatten)]
    encoder: TokenStack,
    decoder: TokenStack,
    lm_head: Linear,
    #[module(skip)]
    output_scale: Option<f64>,
}

pub(crate) struct Description {
    /// Its names start with `encoder`, but for the table of words.
    pub encoder: TokenDescription,
    decoder: TokenDescription,
    output_scale: Option<f64>,
    is_tied: bool,
}

const fn attention(path: Name, norm: Name) -> AttentionNames {
    AttentionNames { path, inputs: Projections::Separate(["q", "k", "v"]), output: "o", norm }
}

const ENCODER: StackNames = StackNames {
    blocks: "encoder.block",
    attention: attention("layer.0.SelfAttention", "layer.0.layer_norm"),
    cross_attention: None,
    up: Up::Plain("layer.1.DenseReluDense.wi"),
    down: "layer.1.DenseReluDense.wo",
    feed_forward_norm: "layer.1.layer_norm",
    last_norm: Some("encoder.final_layer_norm"),
};

const DECODER: StackNames = StackNames {
    blocks: "block",
    attention: ENCODER.attention,
    cross_attention: Some(attention("layer.1.EncDecAttention", "layer.1.layer_norm")),
    up: Up::Plain("layer.2.DenseReluDense.wi"),
    down: "layer.2.DenseReluDense.wo",
    feed_forward_norm: "layer.2.layer_norm",
    last_norm: Some("final_layer_norm"),
};

/// What T5 and mT5 differ in.
#[derive(Clone, Copy)]
struct Family {
    vocabulary: usize,
    layers: usize,
    heads: usize,
    feed_forward: usize,
    projection: &'static str,
    may_scale_outputs: bool,
}

const FAMILIES: [(&str, Family); 2] = [
    (
        "t5",
        Family {
            vocabulary: 32128,
            layers: 6,
            heads: 8,
            feed_forward: 2048,
            projection: "relu",
            may_scale_outputs: true,
        },
    ),
    (
        "mt5",
        Family {
            vocabulary: 250112,
            layers: 8,
            heads: 6,
            feed_forward: 1024,
            projection: "gated-gelu",
            may_scale_outputs: false,
        },
    ),
];

pub(crate) fn describe(config: &Config) -> Result<Description> {
    let family = config.family(&FAMILIES)?;
    config.expect("is_causal", serde_json::Value::Null)?;
    let sizes = Sizes {
        layers: config.layers(config.either("num_hidden_layers", "num_layers"), family.layers)?,
        width: config.size(config.either("hidden_size", "d_model"), 512)?,
        heads: config.size(config.either("num_attention_heads", "num_heads"), family.heads)?,
        head_size: config.size(config.either("head_dim", "d_kv"), 64)?,
        feed_forward: config.size("d_ff", family.feed_forward)?,
    };
    config.bounded("num_heads * d_kv", sizes.heads.saturating_mul(sizes.head_size))?;
    let projection = config.or("feed_forward_proj", family.projection.to_owned())?;
    let (name, is_gated) = match projection.strip_prefix("gated-") {
        Some("gelu") => ("gelu_new", true),
        Some(name) => (name, true),
        None => (projection.as_str(), false),
    };
    activation::by_name(config, "feed_forward_proj", name)?;
    let activation = config.activation("dense_act_fn", name)?;

    let buckets = config.size("relative_attention_num_buckets", 32)?;
    let key = "relative_attention_max_distance";
    let max_distance = config.at_most(key, config.or(key, 128)?, MAX_DISTANCE)?;
    if buckets < 4 || max_distance <= buckets / 2 {
        return Err(config
            .invalid(format_args!("relative_attention_num_buckets must be at least 4, and less than twice {key}")));
    }
    let relative_bias = |name| Some(RelativeBuckets { name, rows: buckets, buckets, max_distance });
    let dropout = config.probability("dropout_rate", 0.1)?;
    let norm = Norm::Rms { eps: config.non_negative("layer_norm_epsilon", 1e-6)? };
    let mut encoder = StackDescription {
        norm_place: NormPlace::Before,
        attention_biases: [false; 4],
        feed_forward_bias: false,
        scale: Some(1.0),
        relative_bias: relative_bias("encoder.block.0.layer.0.SelfAttention.relative_attention_bias"),
        dropouts: Dropouts { activation: dropout, last: dropout, ..Dropouts::new(dropout, dropout) },
        overflows_f16: true,
        ..StackDescription::new(ENCODER, sizes, activation, norm)
    };
    let mut decoder = StackDescription {
        names: DECODER,
        sizes: Sizes { layers: config.layers("num_decoder_layers", sizes.layers)?, ..sizes },
        is_causal: true,
        relative_bias: relative_bias("block.0.layer.0.SelfAttention.relative_attention_bias"),
        ..encoder.clone()
    };
    if config.or("is_gated_act", is_gated)? {
        encoder.names.up = Up::Gated(["layer.1.DenseReluDense.wi_0", "layer.1.DenseReluDense.wi_1"]);
        decoder.names.up = Up::Gated(["layer.2.DenseReluDense.wi_0", "layer.2.DenseReluDense.wi_1"]);
    }

    let vocabulary = config.size("vocab_size", family.vocabulary)?;
    let embedded = |words, stack| TokenDescription { dropout, ..TokenDescription::new(words, vocabulary, stack) };
    // Before it had a setting of its own, the scale came with the tie.
    let is_tied = config.or("tie_word_embeddings", true)?;
    let scales = family.may_scale_outputs && config.or("scale_decoder_outputs", is_tied)?;
    Ok(Description {
        encoder: embedded("shared", encoder),
        decoder: embedded("embed_tokens", decoder),
        output_scale: scales.then(|| (sizes.width as f64).sqrt().recip()),
        is_tied,
    })
}

impl T5 {
    /// Loads the network in evaluation mode. It overflows in `f16`, which is refused.
    pub fn load(source: impl Into<Pretrained>, device: &Device) -> Result<T5> {
        let checkpoint = Checkpoint::open(source)?;
        T5::from_checkpoint(describe(&checkpoint.config)?, &checkpoint, device)
    }

    /// A new network from the text of a `config.json`, in training mode.
    pub fn from_config(json: &str, init: &mut Init) -> Result<T5> {
        T5::new(&describe(&Config::parse(json, "the config")?)?, init)
    }

    pub(crate) fn from_checkpoint(
        mut description: Description,
        checkpoint: &Checkpoint,
        device: &Device,
    ) -> Result<T5> {
        let weights = checkpoint.weights()?;
        let words = WORDS.into_iter().chain([HEAD]).find(|name| weights.contains(name)).unwrap_or(WORDS[0]);
        for other in WORDS.into_iter().filter(|&other| other != words) {
            if weights.differ(words, other, device)? {
                return Err(checkpoint
                    .config
                    .refuse(format_args!("{other} differs from {words}, but T5 has one table")));
            }
        }
        if weights.contains(HEAD) {
            description.is_tied = words == HEAD || !weights.differ(words, HEAD, device)?;
        }
        let network = T5::new(&description, &mut checkpoint.init(device))?;
        weights.load(&network, |name| match name {
            _ if name == words => Some(WORDS[0].to_owned()),
            _ if WORDS.contains(&name) || name == UNUSED || name == HEAD && description.is_tied => None,
            _ => Some(name.to_owned()),
        })?;
        network.encoder.prepack()?;
        Ok(network)
    }

    fn new(description: &Description, init: &mut Init) -> Result<T5> {
        let encoder = TokenStack::new(&description.encoder, init)?;
        let decoder =
            TokenStack::with_words(Embedding::from_param(encoder.words().share())?, &description.decoder, init)?;
        let lm_head = match description.is_tied {
            true => Linear::from_params(encoder.words().share(), None)?,
            false => linear(description.encoder.stack.sizes.width, description.encoder.vocabulary, false, init)?,
        };
        Ok(T5 { encoder, decoder, lm_head, output_scale: description.output_scale })
    }

    /// The encoder's last hidden states, `[batch, length, width]`.
    pub fn encode(&self, source: &TextInputs) -> Result<Tensor> {
        self.encoder.encode(source)
    }

    /// The logits of the token after each of `target`, `[batch, length, vocabulary]`. `target` is Transformers'
    /// `decoder_input_ids`, and so starts with the config's `decoder_start_token_id`.
    pub fn logits(&self, source: &TextInputs, target: &TextInputs) -> Result<Tensor> {
        self.scores(&self.decoder.decode(target, &self.encode(source)?, source.is_token()?.as_ref())?)
    }

    pub(crate) fn vocabulary_size(&self) -> usize {
        self.lm_head.out_features()
    }

    /// Reads one text, and prepares to write another.
    pub(crate) fn start(&self, source: &[u32]) -> Result<Decoding<'_>> {
        self.decoder.start(&self.encode(&TextInputs::padded(&[source], &self.encoder.words().device())?)?)
    }

    /// From the decoder's hidden states to logits.
    pub(crate) fn scores(&self, hidden: &Tensor) -> Result<Tensor> {
        self.lm_head.forward(&self.output_scale.into_iter().try_fold(hidden.clone(), |x, scale| x.mul(scale))?)
    }
}

impl fmt::Debug for T5 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("T5").field("parameters", &self.parameter_count()).finish_non_exhaustive()
    }
}
