//! GPT-2.

use serde::Deserialize;
use serde_json::json;
use tensor_core::{DType, Device, Result, StateDict, Tensor};
use tensor_nn::{Embedding, Fill, Init, KvCache, Layer, LayerNorm, Linear, Module};

use crate::language::check_caches;
use crate::{LanguageModel, Pretrained};

/// The sizes of a [`Gpt`].
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct GptConfig {
    #[serde(rename = "vocab_size")]
    vocab: usize,
    #[serde(rename = "n_positions")]
    context: usize,
    #[serde(rename = "n_embd")]
    width: usize,
    #[serde(rename = "n_head")]
    heads: usize,
    #[serde(rename = "n_layer")]
    layers: usize,
}

impl GptConfig {
    /// `context` is the greatest number of tokens that the model sees at once.
    pub fn new(vocab: usize, context: usize, width: usize, heads: usize, layers: usize) -> GptConfig {
        GptConfig { vocab, context, width, heads, layers }
    }

    /// The smallest GPT-2, with 124 million parameters.
    pub fn gpt2() -> GptConfig {
        GptConfig::new(50257, 1024, 768, 12, 12)
    }
}

/// GPT-2's architecture, without dropout. The output head is the token table.
#[derive(Module)]
pub struct Gpt {
    tokens: Embedding,
    positions: Embedding,
    blocks: Vec<Block>,
    norm: LayerNorm,
    #[module(skip)]
    context: usize,
}

impl Gpt {
    /// A new network.
    pub fn new(GptConfig { vocab, context, width, heads, layers }: GptConfig, init: &mut Init) -> Result<Gpt> {
        let (tokens, positions) = (Embedding::new(vocab, width, init)?, Embedding::new(context, width, init)?);
        init.refill(tokens.weight(), Fill::Normal(0.02))?;
        init.refill(positions.weight(), Fill::Normal(0.02))?;
        let blocks = (0..layers).map(|_| Block::new(width, heads, init)).collect::<Result<_>>()?;
        Ok(Gpt { tokens, positions, blocks, norm: LayerNorm::new(width, init)?, context })
    }

    /// Loads one of Hugging Face's `gpt2` models.
    pub fn load(files: &Pretrained<'_>, dtype: DType, device: &Device) -> Result<Gpt> {
        files.expect_settings(&[
            ("activation_function", json!("gelu_new")),
            ("layer_norm_epsilon", json!(1e-5)),
            ("scale_attn_weights", json!(true)),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
            ("tie_word_embeddings", json!(true)),
        ])?;
        let model = Gpt::new(files.config()?, &mut Init::empty(device).with_dtype(dtype))?;
        model.load_state_dict(&from_hugging_face(files.weights(device)?)?)?;
        Ok(model)
    }

    fn embed(&self, ids: &Tensor, start: usize) -> Result<Tensor> {
        self.tokens.forward(ids)?.add(self.positions.weight().tensor()?.narrow(0, start, ids.size(-1)?)?)
    }

    fn logits(&self, x: &Tensor) -> Result<Tensor> {
        self.norm.forward(x)?.linear(&self.tokens.weight().tensor()?, None)
    }
}

/// From ids `[batch, length]` to the logits at every position, `[batch, length, vocab]`.
impl Layer for Gpt {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.logits(&self.blocks.iter().try_fold(self.embed(ids, 0)?, |x, block| block.forward(&x, None))?)
    }
}

impl LanguageModel for Gpt {
    fn context(&self) -> usize {
        self.context
    }

    fn caches(&self, capacity: usize) -> Vec<KvCache> {
        self.blocks.iter().map(|_| KvCache::with_capacity(capacity)).collect()
    }

    fn next_logits(&self, ids: &Tensor, caches: &mut [KvCache]) -> Result<Tensor> {
        check_caches(caches, self.blocks.len())?;
        let mut x = self.embed(ids, caches.first().map_or(0, KvCache::len))?;
        for (block, cache) in self.blocks.iter().zip(caches) {
            x = block.forward(&x, Some(cache))?;
        }
        self.logits(&x.select(1, -1)?)
    }
}

#[derive(Module)]
struct Block {
    norm1: LayerNorm,
    norm2: LayerNorm,
    qkv: Linear,
    proj: Linear,
    up: Linear,
    down: Linear,
    #[module(skip)]
    heads: usize,
}

impl Block {
    fn new(width: usize, heads: usize, init: &mut Init) -> Result<Block> {
        Ok(Block {
            norm1: LayerNorm::new(width, init)?,
            norm2: LayerNorm::new(width, init)?,
            qkv: Linear::new(width, 3 * width, init)?,
            proj: Linear::new(width, width, init)?,
            up: Linear::new(width, 4 * width, init)?,
            down: Linear::new(4 * width, width, init)?,
            heads,
        })
    }

    fn forward(&self, x: &Tensor, cache: Option<&mut KvCache>) -> Result<Tensor> {
        let qkv = self.qkv.forward(&self.norm1.forward(x)?)?.unflatten(-1, (3, self.heads, -1))?;
        let qkv = qkv.permute([2, 0, 3, 1, 4])?;
        let (query, mut key, mut value) = (qkv.select(0, 0)?, qkv.select(0, 1)?, qkv.select(0, 2)?);
        if let Some(cache) = cache {
            (key, value) = cache.append(&key, &value)?;
        }
        let x = x.add(self.proj.forward(&query.causal_attention(&key, &value)?.merge_heads()?)?)?;
        x.add(self.down.forward(&self.up.forward(&self.norm2.forward(&x)?)?.gelu_tanh()?)?)
    }
}

fn from_hugging_face(weights: StateDict) -> Result<StateDict> {
    const RENAMED: [(&str, &str); 11] = [
        (".transformer.", "."),
        (".wte.", ".tokens."),
        (".wpe.", ".positions."),
        (".h.", ".blocks."),
        (".ln_f.", ".norm."),
        (".ln_1.", ".norm1."),
        (".ln_2.", ".norm2."),
        (".attn.c_attn.", ".qkv."),
        (".attn.c_proj.", ".proj."),
        (".mlp.c_fc.", ".up."),
        (".mlp.c_proj.", ".down."),
    ];
    // Stored causal masks, and a second name for the token table.
    const REDUNDANT: [&str; 3] = [".attn.bias", ".attn.masked_bias", "lm_head.weight"];

    let needed = weights.into_iter().filter(|(name, _)| !REDUNDANT.iter().any(|end| name.ends_with(end)));
    needed
        .map(|(name, tensor)| {
            let name = RENAMED.iter().fold(format!(".{name}"), |name, (from, to)| name.replace(from, to)).split_off(1);
            // GPT-2 stores a linear layer's weight as `[in, out]`.
            let tensor = if name.starts_with("blocks.") { tensor.t()? } else { tensor };
            Ok((name, tensor))
        })
        .collect()
}
