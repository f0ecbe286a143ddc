//! From a GGUF file's metadata to a description. What a file leaves unsaid is as llama.cpp has it.

use tensor_core::Result;

use super::super::description::*;
use super::{Listing, rope};
use crate::activation;
use crate::checkpoint::Config;

/// What an architecture's name says.
pub(super) struct Architecture {
    pub name: &'static str,
    pub names: &'static Names,
    pub qk_norm: bool,
    pub experts: Experts,
    norm: NormKind,
    activation: &'static str,
    /// Whether queries and keys are stored so that neighbours turn together.
    pub pairs_neighbours: bool,
    pub windows: Windows,
    /// The tensors that may divide the rope's frequencies.
    pub divisors: &'static [&'static str],
    /// The model of this depth scales scores by the width over the heads, not by the size of a head.
    layers_of_27b: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Experts {
    None,
    /// The weights of those chosen add up to 1.
    Routed,
    /// They do not, and every token also goes to a shared one.
    RoutedAndShared,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Windows {
    None,
    Everywhere,
    /// Every layer but each second one, with the same rope.
    Gemma2,
    /// Every layer but each sixth, with a rope that is never scaled.
    Gemma3,
}

const QWEN: Architecture = Architecture {
    name: "qwen2",
    names: &LLAMA,
    qk_norm: false,
    experts: Experts::None,
    norm: NormKind::Rms,
    activation: "silu",
    pairs_neighbours: false,
    windows: Windows::None,
    divisors: &[],
    layers_of_27b: 0,
};

const GEMMA2: Architecture = Architecture {
    name: "gemma2",
    names: &GEMMA,
    norm: NormKind::RmsPlusOne,
    activation: "gelu_pytorch_tanh",
    windows: Windows::Gemma2,
    layers_of_27b: 46,
    ..QWEN
};

pub(super) static ARCHITECTURES: [Architecture; 9] = [
    GEMMA2,
    Architecture { name: "gemma3", qk_norm: true, windows: Windows::Gemma3, layers_of_27b: 62, ..GEMMA2 },
    Architecture { name: "gpt2", names: &GPT2, norm: NormKind::Layer, activation: "gelu_new", ..QWEN },
    Architecture { name: "llama", experts: Experts::Routed, pairs_neighbours: true, divisors: &rope::DIVISORS, ..QWEN },
    Architecture { name: "phi3", names: &PHI, windows: Windows::Everywhere, divisors: &rope::LONG_ROPE, ..QWEN },
    QWEN,
    Architecture { name: "qwen2moe", experts: Experts::RoutedAndShared, ..QWEN },
    Architecture { name: "qwen3", qk_norm: true, ..QWEN },
    Architecture { name: "qwen3moe", qk_norm: true, experts: Experts::Routed, ..QWEN },
];

/// Beside the rope's. The last three say nothing about the logits.
const KNOWN_SETTINGS: [&str; 24] = [
    "block_count",
    "context_length",
    "embedding_length",
    "feed_forward_length",
    "attention.head_count",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.value_length",
    "attention.layer_norm_epsilon",
    "attention.layer_norm_rms_epsilon",
    "attention.sliding_window",
    "attention.sliding_window_pattern",
    "attention.causal",
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "expert_count",
    "expert_used_count",
    "expert_feed_forward_length",
    "expert_shared_feed_forward_length",
    "expert_group_count",
    "expert_group_used_count",
    "vocab_size",
    "tensor_data_layout",
    "pooling_type",
];

impl Architecture {
    pub fn named(metadata: &Config) -> Result<&'static Architecture> {
        let (key, table) = ("general.architecture", ARCHITECTURES.each_ref().map(|known| (known.name, known)));
        metadata.look_up(key, &metadata.require::<String>(key)?, &table)
    }

    pub fn describe(&self, metadata: &Config, listing: &Listing) -> Result<Description> {
        let config = &metadata.under(self.name);
        if let Some(key) = config.keys().find(|key| !KNOWN_SETTINGS.contains(key) && !rope::SETTINGS.contains(key)) {
            return Err(config.refuse(format_args!("unknown setting {:?}", crate::error::brief(key))));
        }
        config.expect("attention.causal", true)?;
        config.expect("expert_group_count", 0).or_else(|_| config.expect("expert_group_count", 1))?;
        let size = |key| config.bounded(key, config.require(key)?);
        let (width, heads, context) =
            (size("embedding_length")?, size("attention.head_count")?, size("context_length")?);
        let kv_heads = config.size("attention.head_count_kv", heads)?;
        config.quotient(("attention.head_count", heads), ("attention.head_count_kv", kv_heads))?;
        let head_size = config.size("attention.key_length", width / heads)?;
        config.bounded("the heads times their size", heads.saturating_mul(head_size))?;
        config.expect("attention.value_length", head_size)?;

        let depth = config.layers("block_count", config.require("block_count")?)?;
        let scale = (if depth == self.layers_of_27b { width / heads } else { head_size } as f64).powf(-0.5);
        let feed_forward = self.feed_forward(config, depth)?;
        let layer = |window| LayerDescription { window, scale, rope: None, feed_forward };
        let cap = |key, default: f64| {
            let cap = config.non_negative(key, if self.windows == Windows::Gemma2 { default } else { 0.0 });
            cap.map(|cap| Some(cap).filter(|&cap| cap > 0.0))
        };
        let has = |name: &str| listing.shapes.contains_key(name);
        let Some(&[vocabulary, _]) = listing.shapes.get("token_embd.weight").map(|shape| &shape[..]) else {
            return Err(metadata.invalid("the matrix token_embd.weight is missing"));
        };
        let eps = self.epsilon_key();
        let description = Description {
            names: self.names,
            vocabulary: config.bounded("the vocabulary", vocabulary)?,
            width,
            context,
            tied: !has("output.weight"),
            padding_token: None,
            scales_tokens: matches!(self.norm, NormKind::RmsPlusOne),
            logit_cap: cap("final_logit_softcapping", 30.0)?,
            norm: self.norm,
            eps: config.non_negative(eps, config.require(eps)?)?,
            heads,
            kv_heads,
            head_size,
            qk_norm: self.qk_norm,
            // Old files of Gemma 3 have a cap that the family does not use.
            score_cap: cap("attn_logit_softcapping", 50.0)?.filter(|_| self.windows != Windows::Gemma3),
            activation: activation::by_name(config, "activation", self.activation)?,
            biases: Biases {
                qkv: has("blk.0.attn_q.bias") || has("blk.0.attn_qkv.bias"),
                output: has("blk.0.attn_output.bias"),
                feed_forward: has("blk.0.ffn_down.bias"),
            },
            dropout: Dropouts::default(),
            deviation: 0.0,
            layers: self.windows(config, depth)?.into_iter().map(layer).collect(),
        };
        if self.names.positions.is_some() {
            return Ok(description);
        }
        let [sliding, full] = rope::read(self, config, listing, &description)?;
        Ok(description.with_ropes(sliding, full))
    }

    pub fn epsilon_key(&self) -> &'static str {
        if let NormKind::Layer = self.norm {
            "attention.layer_norm_epsilon"
        } else {
            "attention.layer_norm_rms_epsilon"
        }
    }

    fn windows(&self, config: &Config, depth: usize) -> Result<Vec<Option<usize>>> {
        let (default, period) = match self.windows {
            Windows::None | Windows::Everywhere => (0, depth + 1),
            Windows::Gemma2 => (4096, 2),
            Windows::Gemma3 => (0, 6),
        };
        let window = Some(config.or("attention.sliding_window", default)?).filter(|&window| window > 0);
        let period = config.size("attention.sliding_window_pattern", period)?;
        Ok((1..=depth).map(|number| window.filter(|_| number % period != 0)).collect())
    }

    fn feed_forward(&self, config: &Config, depth: usize) -> Result<FeedForwardKind> {
        let hidden = config.bounded("feed_forward_length", config.require("feed_forward_length")?)?;
        if self.experts == Experts::None {
            config.expect("expert_count", 0)?;
        }
        let count = match config.or("expert_count", 0)? {
            0 => return Ok(FeedForwardKind::Dense { hidden }),
            count => config.at_most("expert_count", count, MAX_EXPERTS / depth)?,
        };
        let chosen = config.at_most("expert_used_count", config.require("expert_used_count")?, count)?;
        let shares = self.experts == Experts::RoutedAndShared;
        Ok(FeedForwardKind::Experts(ExpertsDescription {
            count,
            chosen,
            hidden: config
                .size("expert_feed_forward_length", if self.name == "llama" { hidden } else { hidden / chosen })?,
            renormalises: !shares,
            shared: shares.then(|| config.size("expert_shared_feed_forward_length", hidden)).transpose()?,
        }))
    }
}
