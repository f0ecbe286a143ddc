//! Everything in which one decoder differs from another, whichever kind of file says so.

use super::rope::Rope;
use crate::activation::Activation;
use crate::checkpoint::Role;

#[derive(Debug)]
pub(super) struct Description {
    pub names: &'static Names,
    pub vocabulary: usize,
    pub width: usize,
    /// The most tokens that the model was made for.
    pub context: usize,
    /// Whether the head is the token table.
    pub tied: bool,
    /// Its row of the token table gets no gradient.
    pub padding_token: Option<usize>,
    /// Whether the token table's rows are multiplied by the root of the width.
    pub scales_tokens: bool,
    pub logit_cap: Option<f64>,

    pub norm: NormKind,
    pub eps: f64,

    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub qk_norm: bool,
    pub score_cap: Option<f64>,

    pub activation: Activation,
    pub biases: Biases,
    pub dropout: Dropouts,
    /// Of a new network's weights.
    pub deviation: f64,
    pub layers: Vec<LayerDescription>,
}

#[derive(Clone, Debug)]
pub(super) struct LayerDescription {
    /// How many positions a query sees, its own among them.
    pub window: Option<usize>,
    /// What the scores are multiplied by.
    pub scale: f64,
    pub rope: Option<Rope>,
    pub feed_forward: FeedForwardKind,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum FeedForwardKind {
    Dense { hidden: usize },
    Experts(ExpertsDescription),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ExpertsDescription {
    pub count: usize,
    /// How many a token goes to.
    pub chosen: usize,
    pub hidden: usize,
    /// Whether the weights of those chosen add up to 1.
    pub renormalises: bool,
    /// The hidden width of one more, to which every token goes.
    pub shared: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum NormKind {
    Layer,
    Rms,
    /// Gemma's, which scales by one plus its weight.
    RmsPlusOne,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Biases {
    pub qkv: bool,
    pub output: bool,
    pub feed_forward: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Dropouts {
    pub embedding: f64,
    pub attention: f64,
    pub residual: f64,
}

/// What Transformers calls a family's parts, which also tells which parts it has.
#[derive(Debug)]
pub(super) struct Names {
    /// Everything but the head is under this.
    pub base: &'static str,
    pub tokens: &'static str,
    /// A learnt table of positions.
    pub positions: Option<&'static str>,
    pub layers: &'static str,
    pub final_norm: &'static str,
    /// Before attention, and before the feed-forward layer.
    pub norms_before: [&'static str; 2],
    pub norms_after: Option<[&'static str; 2]>,
    pub attention: &'static str,
    /// One projection for queries, keys and values, or three.
    pub attention_inputs: &'static [&'static str],
    pub attention_output: &'static str,
    pub expansion: Expansion,
    pub contraction: &'static str,
    /// Whether the layers store their weights as `[inputs, outputs]`.
    pub transposed: bool,
}

/// The first half of a feed-forward layer.
#[derive(Clone, Copy, Debug)]
pub(super) enum Expansion {
    /// `gate_proj` and `up_proj`.
    Gated,
    /// Both in `gate_up_proj`.
    GatedInOne,
    /// `c_fc`, without a gate.
    Plain,
}

pub(super) const HEAD: &str = "lm_head";

pub(super) const LLAMA: Names = Names {
    base: "model",
    tokens: "embed_tokens",
    positions: None,
    layers: "layers",
    final_norm: "norm",
    norms_before: ["input_layernorm", "post_attention_layernorm"],
    norms_after: None,
    attention: "self_attn",
    attention_inputs: &["q_proj", "k_proj", "v_proj"],
    attention_output: "o_proj",
    expansion: Expansion::Gated,
    contraction: "down_proj",
    transposed: false,
};

pub(super) const GEMMA: Names = Names {
    norms_before: ["input_layernorm", "pre_feedforward_layernorm"],
    norms_after: Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
    ..LLAMA
};

pub(super) const PHI: Names = Names { attention_inputs: &["qkv_proj"], expansion: Expansion::GatedInOne, ..LLAMA };

pub(super) const GPT2: Names = Names {
    base: "transformer",
    tokens: "wte",
    positions: Some("wpe"),
    layers: "h",
    final_norm: "ln_f",
    norms_before: ["ln_1", "ln_2"],
    norms_after: None,
    attention: "attn",
    attention_inputs: &["c_attn"],
    attention_output: "c_proj",
    expansion: Expansion::Plain,
    contraction: "c_proj",
    transposed: true,
};

/// Experts are built before the weights can show that they do not exist. The largest models have some 25,000.
pub(super) const MAX_EXPERTS: usize = 1 << 16;

impl Description {
    /// The role of the parameter of this name.
    pub fn role(&self, name: &str) -> Role {
        match name.rsplit('.').nth(1).unwrap_or(name) {
            HEAD => Role::Head,
            part if part == self.names.tokens => {
                if self.tied {
                    Role::Head
                } else {
                    Role::Matrix
                }
            }
            "gate" | "shared_expert_gate" => Role::Exact,
            part if Some(part) == self.names.positions => Role::Exact,
            _ if self.names.transposed => Role::Transposed,
            _ => Role::Matrix,
        }
    }

    /// Gives one rope to the layers with a window, and one to the others.
    pub fn with_ropes(mut self, sliding: Rope, full: Rope) -> Self {
        self.context = self.context.max(full.context);
        for layer in &mut self.layers {
            layer.rope = Some(if layer.window.is_some() { sliding.clone() } else { full.clone() });
        }
        self
    }

    /// The most tokens that the network can take at all. Most rotary ones go on past their context, if poorly.
    pub fn limit(&self) -> Option<usize> {
        let is_bounded = |layer: &LayerDescription| layer.rope.as_ref().is_none_or(|rope| rope.is_bounded);
        self.layers.iter().any(is_bounded).then_some(self.context)
    }

    /// The length above which LongRoPE turns all of a text's positions by other frequencies.
    pub fn long_above(&self) -> Option<usize> {
        self.layers.iter().find_map(|layer| Some(layer.rope.as_ref()?.long.as_ref()?.above))
    }
}
