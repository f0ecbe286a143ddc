//! A small GPT, written out in full for training from scratch. Pretrained ones load through `tensor-models`.

use tensor_core::{Error, ErrorKind, Result, Tensor};
use tensor_nn::{Embedding, Fill, Init, KvCache, Layer, LayerNorm, Linear, Module};

/// The sizes of a [`Gpt`].
#[derive(Clone, Copy, Debug)]
pub struct GptConfig {
    vocab: usize,
    context: usize,
    width: usize,
    heads: usize,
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
}

impl Gpt {
    /// A new network.
    pub fn new(GptConfig { vocab, context, width, heads, layers }: GptConfig, init: &mut Init) -> Result<Gpt> {
        let (tokens, positions) = (Embedding::new(vocab, width, init)?, Embedding::new(context, width, init)?);
        init.refill(tokens.weight(), Fill::Normal(0.02))?;
        init.refill(positions.weight(), Fill::Normal(0.02))?;
        let blocks = (0..layers).map(|_| Block::new(width, heads, init)).collect::<Result<_>>()?;
        Ok(Gpt { tokens, positions, blocks, norm: LayerNorm::new(width, init)? })
    }

    /// An empty cache for each layer, with room for `capacity` tokens.
    pub fn caches(&self, capacity: usize) -> Vec<KvCache> {
        self.blocks.iter().map(|_| KvCache::with_capacity(capacity)).collect()
    }

    /// The logits `[batch, vocab]` of the token after `ids`, `[batch, length]`, which follow what is in `caches` and
    /// are added to them.
    pub fn next_logits(&self, ids: &Tensor, caches: &mut [KvCache]) -> Result<Tensor> {
        if caches.len() != self.blocks.len() {
            let message = format!("a model of {} layers was given {} caches", self.blocks.len(), caches.len());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let mut x = self.embed(ids, caches.first().map_or(0, KvCache::len))?;
        for (block, cache) in self.blocks.iter().zip(caches) {
            x = block.forward(&x, Some(cache))?;
        }
        self.logits(&x.select(1, -1)?)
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
