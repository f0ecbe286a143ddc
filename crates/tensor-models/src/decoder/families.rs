//! From each family's `config.json` to a description. Absent settings have the defaults of Transformers.

use tensor_core::Result;

use super::description::*;
use super::rope::RopeSettings;
use crate::checkpoint::Config;

type Family = fn(&Config) -> Result<Description>;

const FAMILIES: [(&str, Family); 12] = [
    ("gemma2", gemma2),
    ("gemma3", gemma3_with_vision),
    ("gemma3_text", gemma3),
    ("gpt2", gpt2),
    ("llama", llama),
    ("ministral", mistral),
    ("mistral", mistral),
    ("phi3", phi3),
    ("qwen2", qwen2),
    ("qwen2_moe", qwen2_moe),
    ("qwen3", qwen3),
    ("qwen3_moe", qwen3_moe),
];

pub(super) fn describe(config: &Config) -> Result<Description> {
    config.family(&FAMILIES)?(config)
}

/// What a family's settings are when its config leaves them out.
struct Defaults {
    vocabulary: usize,
    width: usize,
    hidden: usize,
    layers: usize,
    heads: usize,
    /// `None` is one for each head.
    kv_heads: Option<usize>,
    /// `None` is the width over the heads.
    head_size: Option<usize>,
    context: usize,
    eps: f64,
    activation: (&'static str, &'static str),
    tied: bool,
    padding_token: Option<i64>,
}

const LLAMA_DEFAULTS: Defaults = Defaults {
    vocabulary: 32000,
    width: 4096,
    hidden: 11008,
    layers: 32,
    heads: 32,
    kv_heads: None,
    head_size: None,
    context: 2048,
    eps: 1e-6,
    activation: ("hidden_act", "silu"),
    tied: false,
    padding_token: None,
};

const QWEN_DEFAULTS: Defaults =
    Defaults { vocabulary: 151936, hidden: 22016, kv_heads: Some(32), context: 32768, ..LLAMA_DEFAULTS };

const GEMMA_DEFAULTS: Defaults = Defaults {
    vocabulary: 256000,
    width: 2304,
    hidden: 9216,
    layers: 26,
    heads: 8,
    kv_heads: Some(4),
    head_size: Some(256),
    context: 8192,
    activation: ("hidden_activation", "gelu_pytorch_tanh"),
    tied: true,
    padding_token: Some(0),
    ..LLAMA_DEFAULTS
};

/// What the descendants of Llama have in common: all but windows, biases and rotary positions.
fn llama_like(config: &Config, defaults: &Defaults) -> Result<Description> {
    expect_a_plain_decoder(config)?;
    let width = config.size("hidden_size", defaults.width)?;
    let heads = config.size("num_attention_heads", defaults.heads)?;
    let kv_heads =
        config.nullable("num_key_value_heads", |key| config.size(key, defaults.kv_heads.unwrap_or(heads)))?;
    let kv_heads = kv_heads.unwrap_or(heads);
    config.quotient(("num_attention_heads", heads), ("num_key_value_heads", kv_heads))?;
    let head_size = config.size("head_dim", defaults.head_size.unwrap_or(width / heads))?;
    config.bounded("num_attention_heads times head_dim", heads.saturating_mul(head_size))?;

    let vocabulary = config.size("vocab_size", defaults.vocabulary)?;
    let padding_token = config.nullable("pad_token_id", |key| Ok(config.get(key)?.or(defaults.padding_token)))?;
    let from_start = |token: i64| usize::try_from(if token < 0 { token + vocabulary as i64 } else { token }).ok();
    let layer = LayerDescription {
        window: None,
        scale: (head_size as f64).powf(-0.5),
        rope: None,
        feed_forward: FeedForwardKind::Dense { hidden: config.size("intermediate_size", defaults.hidden)? },
    };
    Ok(Description {
        names: &LLAMA,
        vocabulary,
        width,
        context: config.size("max_position_embeddings", defaults.context)?,
        tied: config.or("tie_word_embeddings", defaults.tied)?,
        padding_token: padding_token.flatten().and_then(from_start).filter(|&token| token < vocabulary),
        scales_tokens: false,
        logit_cap: None,
        norm: NormKind::Rms,
        eps: config.non_negative("rms_norm_eps", defaults.eps)?,
        heads,
        kv_heads,
        head_size,
        qk_norm: false,
        score_cap: None,
        activation: config.activation(defaults.activation.0, defaults.activation.1)?,
        biases: Biases::default(),
        dropout: Dropouts { attention: config.probability("attention_dropout", 0.0)?, ..Dropouts::default() },
        deviation: config.non_negative("initializer_range", 0.02)?,
        layers: vec![layer; config.layers("num_hidden_layers", defaults.layers)?],
    })
}

fn expect_a_plain_decoder(config: &Config) -> Result<()> {
    config.expect("is_causal", true)?;
    config.expect("use_bidirectional_attention", false)?;
    config.expect("add_cross_attention", false)?;
    config.expect("rope_interleaved", false)?;
    config.expect("per_layer_config", serde_json::json!({}))
}

fn attention_biases(config: &Config) -> Result<Biases> {
    let bias = config.or("attention_bias", false)?;
    Ok(Biases { qkv: bias, output: bias, feed_forward: false })
}

impl Description {
    /// Gives `window` to the layers that `layer_types` names, or without that to those for which `slides` holds.
    fn with_windows(mut self, config: &Config, window: Option<usize>, slides: impl Fn(usize) -> bool) -> Result<Self> {
        const KINDS: [(&str, bool); 2] = [("full_attention", false), ("sliding_attention", true)];
        let sliding: Vec<bool> = match config.get::<Vec<String>>("layer_types")? {
            Some(kinds) => {
                kinds.iter().map(|kind| config.look_up("layer_types", kind, &KINDS)).collect::<Result<_>>()?
            }
            None => (0..self.layers.len()).map(|index| window.is_some() && slides(index)).collect(),
        };
        if sliding.len() != self.layers.len() {
            let (kinds, layers) = (sliding.len(), self.layers.len());
            return Err(config.invalid(format_args!("layer_types has {kinds} entries for {layers} layers")));
        }
        if window.is_none() && sliding.contains(&true) {
            return Err(config.invalid("layer_types has sliding_attention, but there is no sliding_window in use"));
        }
        self.layers.iter_mut().zip(sliding).for_each(|(layer, slides)| layer.window = window.filter(|_| slides));
        Ok(self)
    }

    /// For the families in which Transformers gives all layers the same window.
    fn with_one_window(self, config: &Config, window: Option<usize>) -> Result<Self> {
        match self.with_windows(config, window, |_| true)? {
            all if all.layers.iter().all(|layer| layer.window == window) => Ok(all),
            _ => Err(config.refuse("layer_types has full_attention, but in this family every layer has the window")),
        }
    }

    fn with_rope(self, config: &Config) -> Result<Self> {
        let rope = RopeSettings::of_all_layers(config)?.rope(self.head_size, self.context)?;
        Ok(self.with_ropes(rope.clone(), rope))
    }
}

fn sliding_window(config: &Config) -> Result<Option<usize>> {
    config.nullable("sliding_window", |key| config.size(key, 4096))
}

fn llama(config: &Config) -> Result<Description> {
    let biases = Biases { feed_forward: config.or("mlp_bias", false)?, ..attention_biases(config)? };
    Description { biases, ..llama_like(config, &LLAMA_DEFAULTS)? }.with_rope(config)
}

fn mistral(config: &Config) -> Result<Description> {
    let defaults = Defaults { hidden: 14336, kv_heads: Some(8), context: 131072, ..LLAMA_DEFAULTS };
    llama_like(config, &defaults)?.with_windows(config, sliding_window(config)?, |_| true)?.with_rope(config)
}

fn qwen_window(config: &Config) -> Result<Option<usize>> {
    if config.or("use_sliding_window", false)? { sliding_window(config) } else { Ok(None) }
}

fn dense_qwen(config: &Config, description: Description) -> Result<Description> {
    let first_sliding = config.or("max_window_layers", 28)?;
    description.with_windows(config, qwen_window(config)?, |index| index >= first_sliding)?.with_rope(config)
}

fn qwen2(config: &Config) -> Result<Description> {
    let biases = Biases { qkv: true, ..Biases::default() };
    dense_qwen(config, Description { biases, ..llama_like(config, &QWEN_DEFAULTS)? })
}

fn qwen3(config: &Config) -> Result<Description> {
    let base = llama_like(config, &Defaults { head_size: Some(128), ..QWEN_DEFAULTS })?;
    dense_qwen(config, Description { biases: attention_biases(config)?, qk_norm: true, ..base })
}

fn qwen2_moe(config: &Config) -> Result<Description> {
    let defaults = Defaults { width: 2048, hidden: 5632, layers: 24, heads: 16, kv_heads: Some(16), ..QWEN_DEFAULTS };
    let biases = Biases { qkv: config.or("qkv_bias", true)?, ..Biases::default() };
    let first_full = config.or("max_window_layers", 28)?;
    let shared = Some(config.size("shared_expert_intermediate_size", 5632)?);
    let experts = ExpertsDescription { count: 60, chosen: 4, hidden: 1408, renormalises: false, shared };
    with_experts(Description { biases, ..llama_like(config, &defaults)? }, config, experts)?
        .with_windows(config, qwen_window(config)?, |index| index % 2 == 0 && index < first_full)?
        .with_rope(config)
}

fn qwen3_moe(config: &Config) -> Result<Description> {
    let defaults = Defaults { width: 2048, hidden: 6144, layers: 24, kv_heads: Some(4), ..QWEN_DEFAULTS };
    let base = Description { biases: attention_biases(config)?, qk_norm: true, ..llama_like(config, &defaults)? };
    let experts = ExpertsDescription { count: 128, chosen: 8, hidden: 768, renormalises: false, shared: None };
    with_experts(base, config, experts)?.with_one_window(config, qwen_window(config)?)?.with_rope(config)
}

fn with_experts(mut description: Description, config: &Config, defaults: ExpertsDescription) -> Result<Description> {
    let key = if config.is_set("num_local_experts") { "num_local_experts" } else { "num_experts" };
    let count = config.or(key, defaults.count)?;
    if count == 0 {
        return Ok(description);
    }
    let experts = ExpertsDescription {
        count: config.at_most(key, count, MAX_EXPERTS / description.layers.len())?,
        chosen: config.at_most("num_experts_per_tok", config.or("num_experts_per_tok", defaults.chosen)?, count)?,
        hidden: config.size("moe_intermediate_size", defaults.hidden)?,
        renormalises: config.or("norm_topk_prob", defaults.renormalises)?,
        shared: defaults.shared,
    };
    let (step, dense) = (config.size("decoder_sparse_step", 1)?, config.or("mlp_only_layers", Vec::<usize>::new())?);
    for (index, layer) in description.layers.iter_mut().enumerate() {
        if (index + 1) % step == 0 && !dense.contains(&index) {
            layer.feed_forward = FeedForwardKind::Experts(experts);
        }
    }
    Ok(description)
}

/// Every `period`th layer sees the whole text.
fn gemma(config: &Config, defaults: &Defaults, period: usize) -> Result<Description> {
    let mut base = llama_like(config, defaults)?;
    let scale = config.positive("query_pre_attn_scalar", 256.0)?.powf(-0.5);
    base.layers.iter_mut().for_each(|layer| layer.scale = scale);
    let biases = attention_biases(config)?;
    let description = Description { names: &GEMMA, norm: NormKind::RmsPlusOne, scales_tokens: true, biases, ..base };
    description.with_windows(config, sliding_window(config)?, |index| (index + 1) % period != 0)
}

fn gemma2(config: &Config) -> Result<Description> {
    let cap = |key, default| config.nullable(key, |key| config.positive(key, default));
    let (score_cap, logit_cap) = (cap("attn_logit_softcapping", 50.0)?, cap("final_logit_softcapping", 30.0)?);
    Description { score_cap, logit_cap, ..gemma(config, &GEMMA_DEFAULTS, 2)? }.with_rope(config)
}

/// Its config may hold `attn_logit_softcapping` too, but the family has no such cap.
fn gemma3(config: &Config) -> Result<Description> {
    let defaults = Defaults { vocabulary: 262208, context: 131072, ..GEMMA_DEFAULTS };
    let base = gemma(config, &defaults, config.size("sliding_window_pattern", 6)?)?;
    let key = "final_logit_softcapping";
    let logit_cap = config.is_set(key).then(|| config.positive(key, 0.0)).transpose()?;
    let [sliding, full] = RopeSettings::of_gemma3(config)?.map(|settings| settings.rope(base.head_size, base.context));
    Ok(Description { qk_norm: true, logit_cap, ..base }.with_ropes(sliding?, full?))
}

/// Its language model alone.
fn gemma3_with_vision(config: &Config) -> Result<Description> {
    let text = config.section("text_config")?.ok_or_else(|| config.invalid("text_config is missing"))?;
    Ok(Description { tied: config.or("tie_word_embeddings", true)?, ..gemma3(&text)? })
}

fn phi3(config: &Config) -> Result<Description> {
    let defaults = Defaults {
        vocabulary: 32064,
        width: 3072,
        hidden: 8192,
        context: 4096,
        eps: 1e-5,
        padding_token: Some(32000),
        ..LLAMA_DEFAULTS
    };
    let base = llama_like(config, &defaults)?;
    let (embedding, residual) = (config.probability("embd_pdrop", 0.0)?, config.probability("resid_pdrop", 0.0)?);
    let rope = RopeSettings::of_phi3(config)?.rope(base.head_size, base.context)?;
    let description = Description { names: &PHI, dropout: Dropouts { embedding, residual, ..base.dropout }, ..base };
    Ok(description.with_one_window(config, config.optional_size("sliding_window")?)?.with_ropes(rope.clone(), rope))
}

fn gpt2(config: &Config) -> Result<Description> {
    expect_a_plain_decoder(config)?;
    // Transformers also takes the other families' names for these.
    let key = |own, other| if config.is_set(other) { other } else { own };
    let width = config.size(key("n_embd", "hidden_size"), 768)?;
    let heads = config.size(key("n_head", "num_attention_heads"), 12)?;
    let head_size = config.quotient(("n_embd", width), ("n_head", heads))?;
    let scale = if config.or("scale_attn_weights", true)? { (head_size as f64).powf(-0.5) } else { 1.0 };
    let by_layer = config.or("scale_attn_by_inverse_layer_idx", false)?;
    let feed_forward = FeedForwardKind::Dense { hidden: config.size("n_inner", 4 * width)? };
    let layer = |number: usize| {
        let scale = if by_layer { scale / number as f64 } else { scale };
        LayerDescription { window: None, scale, rope: None, feed_forward }
    };
    Ok(Description {
        names: &GPT2,
        vocabulary: config.size("vocab_size", 50257)?,
        width,
        context: config.size(key("n_positions", "max_position_embeddings"), 1024)?,
        tied: config.or("tie_word_embeddings", true)?,
        padding_token: None,
        scales_tokens: false,
        logit_cap: None,
        norm: NormKind::Layer,
        eps: config.non_negative("layer_norm_epsilon", 1e-5)?,
        heads,
        kv_heads: heads,
        head_size,
        qk_norm: false,
        score_cap: None,
        activation: config.activation("activation_function", "gelu_new")?,
        biases: Biases { qkv: true, output: true, feed_forward: true },
        dropout: Dropouts {
            embedding: config.probability("embd_pdrop", 0.1)?,
            attention: config.probability("attn_pdrop", 0.1)?,
            residual: config.probability("resid_pdrop", 0.1)?,
        },
        deviation: config.non_negative("initializer_range", 0.02)?,
        layers: (1..=config.layers(key("n_layer", "num_hidden_layers"), 12)?).map(layer).collect(),
    })
}
