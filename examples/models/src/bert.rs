//! BERT's encoder, as a model of sentence embeddings.

use serde::Deserialize;
use serde_json::json;
use tensor_core::{AttentionOptions, DType, Device, Result, Tensor};
use tensor_nn::{Embedding, Init, Layer, LayerNorm, Linear, Module};

use crate::Pretrained;

#[derive(Deserialize)]
struct Config {
    vocab_size: usize,
    max_position_embeddings: usize,
    type_vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    layer_norm_eps: f64,
}

impl Config {
    fn norm(&self, init: &mut Init) -> Result<LayerNorm> {
        Ok(LayerNorm::new(self.hidden_size, init)?.with_eps(self.layer_norm_eps))
    }
}

/// Hugging Face's `BertModel`, without its pooler and without dropout.
#[derive(Module)]
pub struct Bert {
    #[module(rename = "embeddings.word_embeddings")]
    words: Embedding,
    #[module(rename = "embeddings.position_embeddings")]
    positions: Embedding,
    #[module(rename = "embeddings.token_type_embeddings")]
    segments: Embedding,
    #[module(rename = "embeddings.LayerNorm")]
    norm: LayerNorm,
    #[module(rename = "encoder.layer")]
    blocks: Vec<Block>,
    #[module(skip)]
    context: usize,
}

impl Bert {
    /// Loads one of Hugging Face's `bert` models that has no task head.
    pub fn load(files: &Pretrained<'_>, dtype: DType, device: &Device) -> Result<Bert> {
        if files.architecture() != "bert" {
            return Err(files.unknown_architecture("bert"));
        }
        files.expect_settings(&[
            ("hidden_act", json!("gelu")),
            ("position_embedding_type", json!("absolute")),
            ("is_decoder", json!(false)),
        ])?;
        let (config, init): (Config, _) = (files.config()?, &mut Init::empty(device).with_dtype(dtype));
        let model = Bert {
            words: Embedding::new(config.vocab_size, config.hidden_size, init)?,
            positions: Embedding::new(config.max_position_embeddings, config.hidden_size, init)?,
            segments: Embedding::new(config.type_vocab_size, config.hidden_size, init)?,
            norm: config.norm(init)?,
            blocks: (0..config.num_hidden_layers).map(|_| Block::new(&config, init)).collect::<Result<_>>()?,
            context: config.max_position_embeddings,
        };
        let is_needed = |name: &str| !name.starts_with("pooler.") && name != "embeddings.position_ids";
        model.load_state_dict(&files.weights(device)?.into_iter().filter(|(name, _)| is_needed(name)).collect())?;
        Ok(model)
    }

    /// The greatest number of tokens in a sentence.
    pub fn context(&self) -> usize {
        self.context
    }

    /// A vector of length 1 for each row of `ids`, `[batch, length]`: the mean over the tokens where `mask` is not 0.
    pub fn embed(&self, ids: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let positions = self.positions.weight().tensor()?.narrow(0, 0, ids.size(1)?)?;
        let first_segment = self.segments.weight().tensor()?.select(0, 0)?;
        let mut x = self.norm.forward(&self.words.forward(ids)?.add(first_segment)?.add(positions)?)?;

        let is_token = mask.ne(0)?;
        let options = AttentionOptions::new().with_mask(&is_token.unsqueeze(1)?.unsqueeze(1)?);
        for block in &self.blocks {
            x = block.forward(&x, options.clone())?;
        }
        // The sum points the same way as the mean.
        x.mul(is_token.unsqueeze(-1)?)?.sum(1)?.normalize(2.0, -1, 1e-12)
    }
}

#[derive(Module)]
struct Block {
    #[module(rename = "attention.self.query")]
    query: Linear,
    #[module(rename = "attention.self.key")]
    key: Linear,
    #[module(rename = "attention.self.value")]
    value: Linear,
    #[module(rename = "attention.output.dense")]
    mix: Linear,
    #[module(rename = "attention.output.LayerNorm")]
    attention_norm: LayerNorm,
    #[module(rename = "intermediate.dense")]
    up: Linear,
    #[module(rename = "output.dense")]
    down: Linear,
    #[module(rename = "output.LayerNorm")]
    output_norm: LayerNorm,
    #[module(skip)]
    heads: usize,
}

impl Block {
    fn new(config: &Config, init: &mut Init) -> Result<Block> {
        let width = config.hidden_size;
        Ok(Block {
            query: Linear::new(width, width, init)?,
            key: Linear::new(width, width, init)?,
            value: Linear::new(width, width, init)?,
            mix: Linear::new(width, width, init)?,
            attention_norm: config.norm(init)?,
            up: Linear::new(width, config.intermediate_size, init)?,
            down: Linear::new(config.intermediate_size, width, init)?,
            output_norm: config.norm(init)?,
            heads: config.num_attention_heads,
        })
    }

    fn forward(&self, x: &Tensor, options: AttentionOptions) -> Result<Tensor> {
        let heads = |layer: &Linear| layer.forward(x)?.split_heads(self.heads);
        let attended =
            heads(&self.query)?.scaled_dot_product_attention(&heads(&self.key)?, &heads(&self.value)?, options)?;
        let x = self.attention_norm.forward(&x.add(self.mix.forward(&attended.merge_heads()?)?)?)?;
        self.output_norm.forward(&x.add(self.down.forward(&self.up.forward(&x)?.gelu()?)?)?)
    }
}
