//! Llama, and the models that share its architecture.

use serde::Deserialize;
use serde_json::json;
use tensor_core::{DType, Device, Result, RotaryOptions, Tensor};
use tensor_nn::{Embedding, Init, KvCache, Layer, Linear, Module, RmsNorm};

use crate::language::cached_length;
use crate::{LanguageModel, Pretrained};

#[derive(Deserialize)]
struct Config {
    vocab_size: usize,
    max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    rms_norm_eps: f64,
    rope_theta: Option<f64>,
    /// Where version 5 of Transformers moved `rope_theta` and `rope_scaling`.
    rope_parameters: Option<RopeParameters>,
    #[serde(default)]
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
struct RopeParameters {
    rope_theta: f64,
    rope_type: String,
}

impl Config {
    fn norm(&self, init: &mut Init) -> Result<RmsNorm> {
        Ok(RmsNorm::new(self.hidden_size, init)?.with_eps(self.rms_norm_eps))
    }
}

/// Hugging Face's `LlamaForCausalLM`.
#[derive(Module)]
pub struct Llama {
    #[module(rename = "model.embed_tokens")]
    tokens: Embedding,
    #[module(rename = "model.layers")]
    blocks: Vec<Block>,
    #[module(rename = "model.norm")]
    norm: RmsNorm,
    lm_head: Linear,
    #[module(skip)]
    rotary: RotaryOptions,
    #[module(skip)]
    context: usize,
}

impl Llama {
    /// Loads one of Hugging Face's `llama` models whose rotary positions are not rescaled.
    pub fn load(files: &Pretrained<'_>, dtype: DType, device: &Device) -> Result<Llama> {
        files.expect_settings(&[
            ("hidden_act", json!("silu")),
            ("rope_scaling", json!(null)),
            ("rope_interleaved", json!(false)),
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
        ])?;
        let (config, init): (Config, _) = (files.config()?, &mut Init::empty(device).with_dtype(dtype));
        let base = match &config.rope_parameters {
            Some(rope) if rope.rope_type == "default" => rope.rope_theta,
            Some(rope) => {
                return Err(files.refuse(format!("rope_type is {:?}, but only \"default\" works", rope.rope_type)));
            }
            None => config.rope_theta.unwrap_or(10_000.0),
        };
        let tokens = Embedding::new(config.vocab_size, config.hidden_size, init)?;
        let model = Llama {
            blocks: (0..config.num_hidden_layers).map(|_| Block::new(&config, init)).collect::<Result<_>>()?,
            norm: config.norm(init)?,
            lm_head: match config.tie_word_embeddings {
                true => Linear::from_params(tokens.weight().share(), None)?,
                false => projection(config.hidden_size, config.vocab_size, init)?,
            },
            tokens,
            rotary: RotaryOptions::new().with_base(base),
            context: config.max_position_embeddings,
        };
        model.load_state_dict(&files.weights(device)?)?;
        Ok(model)
    }
}

impl LanguageModel for Llama {
    fn context(&self) -> usize {
        self.context
    }

    fn caches(&self, capacity: usize) -> Vec<KvCache> {
        self.blocks.iter().map(|_| KvCache::with_capacity(capacity)).collect()
    }

    fn next_logits(&self, ids: &Tensor, caches: &mut [KvCache]) -> Result<Tensor> {
        let rotary = self.rotary.with_offset(cached_length(caches, self.blocks.len())?);
        let mut x = self.tokens.forward(ids)?;
        for (block, cache) in self.blocks.iter().zip(caches) {
            x = block.forward(&x, rotary, cache)?;
        }
        self.lm_head.forward(&self.norm.forward(&x.select(1, -1)?)?)
    }
}

fn projection(inputs: usize, outputs: usize, init: &mut Init) -> Result<Linear> {
    Ok(Linear::new(inputs, outputs, init)?.without_bias())
}

#[derive(Module)]
struct Block {
    input_layernorm: RmsNorm,
    self_attn: Attention,
    post_attention_layernorm: RmsNorm,
    mlp: FeedForward,
}

impl Block {
    fn new(config: &Config, init: &mut Init) -> Result<Block> {
        let (width, hidden) = (config.hidden_size, config.intermediate_size);
        Ok(Block {
            input_layernorm: config.norm(init)?,
            self_attn: Attention::new(config, init)?,
            post_attention_layernorm: config.norm(init)?,
            mlp: FeedForward {
                gate_proj: projection(width, hidden, init)?,
                up_proj: projection(width, hidden, init)?,
                down_proj: projection(hidden, width, init)?,
            },
        })
    }

    fn forward(&self, x: &Tensor, rotary: RotaryOptions, cache: &mut KvCache) -> Result<Tensor> {
        let x = x.add(self.self_attn.forward(&self.input_layernorm.forward(x)?, rotary, cache)?)?;
        x.add(self.mlp.forward(&self.post_attention_layernorm.forward(&x)?)?)
    }
}

#[derive(Module)]
struct Attention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
    #[module(skip)]
    heads: usize,
    #[module(skip)]
    key_heads: usize,
}

impl Attention {
    fn new(config: &Config, init: &mut Init) -> Result<Attention> {
        let (width, heads) = (config.hidden_size, config.num_attention_heads);
        let (key_heads, head_width) =
            (config.num_key_value_heads.unwrap_or(heads), config.head_dim.unwrap_or(width / heads.max(1)));
        let (queries, keys) = (heads.saturating_mul(head_width), key_heads.saturating_mul(head_width));
        Ok(Attention {
            q_proj: projection(width, queries, init)?,
            k_proj: projection(width, keys, init)?,
            v_proj: projection(width, keys, init)?,
            o_proj: projection(queries, width, init)?,
            heads,
            key_heads,
        })
    }

    fn forward(&self, x: &Tensor, rotary: RotaryOptions, cache: &mut KvCache) -> Result<Tensor> {
        let query = self.q_proj.forward(x)?.split_heads(self.heads)?.rotary(rotary)?;
        let key = self.k_proj.forward(x)?.split_heads(self.key_heads)?.rotary(rotary)?;
        let (keys, values) = cache.append(&key, &self.v_proj.forward(x)?.split_heads(self.key_heads)?)?;
        self.o_proj.forward(&query.causal_attention(&keys, &values)?.merge_heads()?)
    }
}

#[derive(Module)]
struct FeedForward {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

impl Layer for FeedForward {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.down_proj.forward(&self.gate_proj.forward(x)?.swiglu(&self.up_proj.forward(x)?)?)
    }
}
