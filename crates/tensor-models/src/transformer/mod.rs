//! The one stack of blocks behind all encoders of text, pictures and sound, and the decoders of T5 and Whisper.

mod attention;
mod block;
mod description;
mod head;
mod relative;
mod tokens;

use tensor_core::{AttentionOptions, DType, Result, Tensor};
use tensor_nn::{Dropout, Embedding, Fill, Init, KvCache, Layer, Mode, Module, RandomStream};

use self::block::Block;
pub(crate) use self::description::*;
pub(crate) use self::head::{Head, HeadDescription, Reads, Step};
use self::relative::RelativeBias;
pub use self::tokens::TextInputs;
pub(crate) use self::tokens::{Decoding, Positions, TokenDescription, TokenStack};
use crate::error::ensure;
use crate::named::Named;

/// What tables and class tokens start as: the `initializer_range` of nearly every config.
pub(crate) const TABLE_FILL: Fill = Fill::Normal(0.02);

/// A lookup table, whose row `padding` is never trained.
pub(crate) fn table(rows: usize, width: usize, padding: Option<usize>, init: &mut Init) -> Result<Embedding> {
    let table = Embedding::from_param(init.param([rows, width], TABLE_FILL)?)?;
    padding.into_iter().try_fold(table, Embedding::with_padding_index)
}

#[derive(Module)]
pub(crate) struct Stack {
    #[module(flatten)]
    blocks: Named<Vec<Block>>,
    #[module(flatten)]
    relative_bias: Option<Named<RelativeBias>>,
    #[module(flatten)]
    last_norm: Option<Named<Box<dyn Layer>>>,
    last_dropout: Dropout,
    layer_drop: RandomStream,
    mode: Mode,
    #[module(skip)]
    layer_drop_probability: f64,
    #[module(skip)]
    is_causal: bool,
}

/// What a decoder's stack computes once for a text, and keeps between its steps.
pub(crate) struct Memory {
    /// The keys and values of each block's cross attention.
    encoded: Vec<[Tensor; 2]>,
    options: AttentionOptions,
    bias_by_offset: Option<Tensor>,
    /// Empty, unless the text comes in steps.
    caches: Vec<KvCache>,
}

impl Memory {
    /// The number of positions so far.
    fn past(&self) -> usize {
        self.caches.first().map_or(0, KvCache::len)
    }
}

impl Stack {
    pub fn new(description: &StackDescription, init: &mut Init) -> Result<Stack> {
        let StackDescription { names, sizes, norm, is_causal, dropouts, .. } = *description;
        let overflows = description.overflows_f16 && init.dtype() == DType::F16;
        ensure!(!overflows, Unsupported, "this family of models overflows in f16; use bf16 or f32");
        let blocks = (0..sizes.layers).map(|layer| Block::new(description, layer, init)).collect::<Result<_>>()?;
        let relative_bias = description.relative_bias.map(|buckets| {
            RelativeBias::new(buckets, sizes.heads, is_causal, init).map(|bias| Named::new(buckets.name, bias))
        });
        let last_norm = names.last_norm.map(|name| norm.build(sizes.width, init).map(|norm| Named::new(name, norm)));
        Ok(Stack {
            blocks: Named::new(names.blocks, blocks),
            relative_bias: relative_bias.transpose()?,
            last_norm: last_norm.transpose()?,
            last_dropout: Dropout::new(dropouts.last, init)?,
            layer_drop: init.stream(),
            mode: Mode::default(),
            layer_drop_probability: dropouts.layer,
            is_causal,
        })
    }

    /// Prepares a decoder to attend to `encoded`, where `is_token`, `[batch, length]`, is true.
    fn memorize(&self, encoded: &Tensor, is_token: Option<&Tensor>) -> Result<Memory> {
        Ok(Memory {
            encoded: self.blocks.iter().filter_map(|block| block.memorize(encoded)).collect::<Result<_>>()?,
            options: masked(None, is_token)?,
            bias_by_offset: self.bias_by_offset()?,
            caches: Vec::new(),
        })
    }

    fn bias_by_offset(&self) -> Result<Option<Tensor>> {
        self.relative_bias.as_ref().map(|bias| bias.by_offset()).transpose()
    }

    /// Runs `x`, `[batch, length, width]`, of which only the positions where `is_token` is true are attended to.
    pub fn forward(&self, x: Tensor, is_token: Option<&Tensor>, mut memory: Option<&mut Memory>) -> Result<Tensor> {
        let (length, past) = (x.size(1)?, memory.as_deref().map_or(0, Memory::past));
        let by_offset = memory.as_ref().map_or_else(|| self.bias_by_offset(), |own| Ok(own.bias_by_offset.clone()))?;
        let bias = by_offset.map(|by_offset| relative::spread(&by_offset, length, past + length)).transpose()?;
        let mut options = masked(bias, is_token)?;
        if self.is_causal {
            options = options.with_causal_offset(past);
        }
        let mut x = x;
        for (layer, block) in self.blocks.iter().enumerate() {
            x = match &mut memory {
                Some(Memory { encoded, options: across, caches, .. }) if !caches.is_empty() || !self.drops_layer() => {
                    block.forward(&x, &options, caches.get_mut(layer), Some((&encoded[layer], across)))?
                }
                None if !self.drops_layer() => block.forward(&x, &options, None, None)?,
                _ => x,
            };
        }
        if let Some(norm) = &self.last_norm {
            x = norm.forward(&x)?;
        }
        self.last_dropout.forward(&x)
    }

    fn drops_layer(&self) -> bool {
        let fraction = || self.layer_drop.draw(|rng| rng.next_u64() >> 11) as f64 / (1u64 << 53) as f64;
        self.layer_drop_probability > 0.0 && self.mode.is_training() && fraction() < self.layer_drop_probability
    }
}

/// Options that add `bias` to the scores, and hide the keys that are padding.
fn masked(bias: Option<Tensor>, is_token: Option<&Tensor>) -> Result<AttentionOptions> {
    let is_visible = is_token.map(|is_token| is_token.unsqueeze(1)?.unsqueeze(1)).transpose()?;
    let mask = match (bias, is_visible) {
        (Some(bias), Some(is_visible)) => Some(is_visible.where_cond(bias, f64::NEG_INFINITY)?),
        (bias, is_visible) => bias.or(is_visible),
    };
    Ok(mask.iter().fold(AttentionOptions::new(), AttentionOptions::with_mask))
}
