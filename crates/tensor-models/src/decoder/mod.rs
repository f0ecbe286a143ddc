//! The one network behind every family of language models.

mod attention;
mod block;
mod cache;
mod description;
mod families;
mod feed_forward;
mod gguf;
mod loading;
mod loss;
mod padding;
mod parts;
mod rope;

use std::fmt;

use tensor_core::{DType, Device, Quantization, Result, Tensor, bf16, f16};
use tensor_nn::{Dropout, Embedding, Fill, Init, KvCache, Layer, Linear, Mode, Module, Visitor, lora};

use self::attention::{LongRows, Placement};
use self::block::DecoderBlock;
pub use self::cache::DecoderCache;
use self::description::{Description, HEAD};
pub(crate) use self::loss::IGNORED;
use self::padding::Packed;
use self::parts::{Norm, dropout, through};
use crate::Pretrained;
use crate::checkpoint::{Checkpoint, Config, Gguf, Precision};
use crate::error::{bail, ensure};

/// From this capacity on, `KvCache`s that differ by a few positions still differ after they have grown.
const MIN_CACHE_CAPACITY: usize = 32;

/// A network that predicts each next token: Llama, Mistral, Qwen 2 and 3 with or without experts, Gemma 2 and 3, Phi-3
/// or GPT-2. Its parameters have the names and shapes that Transformers saves.
///
/// As a [`Layer`] it maps ids `[batch, length]` to logits `[batch, length, vocabulary]`. To write text with it, use a
/// [`Generator`](crate::Generator).
///
/// ```
/// # use tensor_core::{Tensor, s};
/// # use tensor_models::Decoder;
/// # use tensor_nn::{Init, Layer, loss};
/// # let cpu = tensor_cpu::device();
/// let config = r#"{"model_type": "gpt2", "vocab_size": 50, "n_embd": 16, "n_head": 2, "n_layer": 2}"#;
/// let model = Decoder::from_config(config, &mut Init::random(0, &cpu))?;
/// let ids = Tensor::new([[3i64, 1, 4, 1, 5]], &cpu)?;
/// let logits = model.forward(&ids.slice(s![.., ..-1])?)?;
/// let gradients = loss::cross_entropy(&logits.flatten(0, 1)?, &ids.slice(s![0, 1..])?)?.backward()?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub struct Decoder {
    tokens: Embedding,
    positions: Option<Embedding>,
    dropout: Option<Dropout>,
    blocks: Vec<DecoderBlock>,
    norm: Norm,
    head: Linear,
    mode: Mode,
    description: Description,
}

impl Decoder {
    /// A pretrained network, set to evaluation. [`Module::train`] switches on the dropout that its config asks for.
    pub fn load(source: impl Into<Pretrained>, device: &Device) -> Result<Decoder> {
        match source.into() {
            source if source.is_gguf() => Decoder::from_gguf(&Gguf::open(&source)?, device),
            source => Ok(Decoder::from_checkpoint(&Checkpoint::open(source)?, device, || Ok(()))?.0),
        }
    }

    /// A new network, from the text of a `config.json`.
    pub fn from_config(json: &str, init: &mut Init) -> Result<Decoder> {
        Decoder::new(families::describe(&Config::parse(json, "the config")?)?, init)
    }

    fn new(description: Description, init: &mut Init) -> Result<Decoder> {
        let Description { names, vocabulary, width, context, .. } = description;
        let mut table = |rows| init.param([rows, width], Fill::Normal(description.deviation));
        let mut tokens = Embedding::from_param(table(vocabulary)?)?;
        if let Some(token) = description.padding_token {
            tokens = tokens.with_padding_index(token)?;
        }
        let positions = names.positions.map(|_| Embedding::from_param(table(context)?)).transpose()?;
        let head =
            Linear::from_params(if description.tied { tokens.weight().share() } else { table(vocabulary)? }, None)?;
        let blocks = description.layers.iter().map(|layer| DecoderBlock::new(&description, layer, init));
        let blocks = blocks.collect::<Result<_>>()?;
        let (norm, dropout) = (Norm::new(width, &description, init)?, dropout(description.dropout.embedding, init)?);
        Ok(Decoder { tokens, positions, dropout, blocks, norm, head, mode: Mode::default(), description })
    }

    /// The most tokens that the model was made to see at once.
    pub fn context_length(&self) -> usize {
        self.description.context
    }

    /// The number of logits at each position.
    pub fn vocabulary_size(&self) -> usize {
        self.description.vocabulary
    }

    pub(crate) fn is_training(&self) -> bool {
        self.mode.is_training()
    }

    pub(crate) fn device(&self) -> Device {
        self.tokens.weight().device()
    }

    /// The logits at every position of `ids`.
    ///
    /// `mask` has the shape of `ids`, with 1 for a token and 0 for padding, on either side. A row's tokens get the
    /// logits that they would get alone; those at the padding mean nothing. With a `cache`, the ids follow the tokens
    /// in it and are added to it, and the mask still covers only `ids`.
    pub fn forward_with(
        &self,
        ids: &Tensor,
        mask: Option<&Tensor>,
        cache: Option<&mut DecoderCache>,
    ) -> Result<Tensor> {
        check_ids(ids)?;
        match mask.map(|mask| Packed::new(ids, mask)).transpose()?.flatten() {
            Some(packed) => {
                self.run(&packed.ids, Some(&packed.counts), 0, cache, |states| self.logits(&packed.unpack(&states)?))
            }
            None => self.run(ids, None, 0, cache, |states| self.logits(&states)),
        }
    }

    /// Adds `ids`, which are not padded, to the cache, and gives only the logits `[batch, vocabulary]` after the last.
    pub fn next_logits(&self, ids: &Tensor, cache: &mut DecoderCache) -> Result<Tensor> {
        check_ids(ids)?;
        self.run(ids, None, 0, Some(cache), |states| self.logits(&states.select(1, -1)?))
    }

    /// Adds `ids` to the cache, as part of a text of which `later` more tokens are known to come.
    pub(crate) fn read(&self, ids: &Tensor, later: usize, cache: &mut DecoderCache) -> Result<()> {
        self.run(ids, None, later, Some(cache), |_| Ok(()))
    }

    /// Whether the keys in a row of `cache` are also those of a text that starts alike and has `length` tokens.
    pub(crate) fn can_reuse(&self, cache: &DecoderCache, row: usize, length: usize) -> bool {
        cache.long_rows.get(row).is_none_or(|&is_long| is_long == self.is_long(length))
    }

    fn is_long(&self, length: usize) -> bool {
        self.description.long_above().is_some_and(|above| length > above)
    }

    /// Runs the blocks on ids that are padded on the right, and `finish` on their result.
    fn run<T>(
        &self,
        ids: &Tensor,
        counts: Option<&[usize]>,
        later: usize,
        cache: Option<&mut DecoderCache>,
        finish: impl FnOnce(Tensor) -> Result<T>,
    ) -> Result<T> {
        let ((rows, length), device) = (ids.dims2()?, ids.device());
        let new: Vec<usize> = (0..rows).map(|row| counts.map_or(length, |counts| counts[row]) + later).collect();
        let long = self.check_lengths(&new, cache.as_deref())?;
        let long_rows = match (long.contains(&true), long.contains(&false)) {
            (false, _) => LongRows::None,
            (true, false) => LongRows::All,
            (true, true) => LongRows::Some(Tensor::from_slice(&long, [rows, 1, 1, 1], device)?),
        };
        let Some(cache) = cache else {
            let placement = Placement {
                positions: Some(Tensor::arange(0, length, 1, DType::I64, device)?.unsqueeze(0)?),
                counts,
                long_rows,
            };
            let x = self.embed(ids, &placement)?;
            return finish(self.blocks.iter().try_fold(x, |x, block| block.forward(&x, &placement, None))?);
        };
        if cache.layers.len() != self.blocks.len() {
            // Each layer has its own room, so that they fill up one at a time and no step copies them all.
            let least = (length + later).max(MIN_CACHE_CAPACITY);
            cache.layers = (1..=self.blocks.len()).map(|spare| KvCache::with_capacity(least + spare)).collect();
        }
        let reads_positions = self.positions.is_some() || matches!(long_rows, LongRows::Some(_));
        let positions = reads_positions.then(|| cache.layers[0].next_positions(length, device)).transpose()?;
        let placement = Placement { positions, counts, long_rows };
        let output = KvCache::transaction(&mut cache.layers, |caches| {
            let mut layers = self.blocks.iter().zip(caches);
            let x = self.embed(ids, &placement)?;
            finish(layers.try_fold(x, |x, (block, cache)| block.forward(&x, &placement, Some(cache)))?)
        })?;
        cache.long_rows = long;
        Ok(output)
    }

    /// Checks that each row has room for its `new` tokens, and tells whether it is then long.
    fn check_lengths(&self, new: &[usize], cache: Option<&DecoderCache>) -> Result<Vec<bool>> {
        let cached = cache.map_or(&[][..], DecoderCache::lengths);
        if let Some(cache) = cache.filter(|_| !cached.is_empty()) {
            let (rows, layers) = (cached.len(), cache.layers.len());
            ensure!(rows == new.len(), Shape, "the cache has {rows} rows, but the ids have {}", new.len());
            ensure!(layers == self.blocks.len(), InvalidArgument, "the cache is of a model with {layers} layers");
        }
        let check = |(row, new): (usize, &usize)| {
            let past = cached.get(row).copied().unwrap_or(0);
            let length = past + new;
            if let Some(limit) = self.description.limit().filter(|&limit| length > limit) {
                bail!(InvalidArgument, "a text has {length} tokens, but the model's context holds only {limit}");
            }
            ensure!(
                past == 0 || cache.is_none_or(|cache| self.can_reuse(cache, row, length)),
                Unsupported,
                "at {length} tokens this model turns all positions anew: give the whole text to a new cache"
            );
            Ok(self.is_long(length))
        };
        new.iter().enumerate().map(check).collect()
    }

    fn embed(&self, ids: &Tensor, placement: &Placement<'_>) -> Result<Tensor> {
        let mut x = self.tokens.forward(ids)?;
        if self.description.scales_tokens {
            // Gemma was trained with the factor rounded to its dtype.
            let root = (self.description.width as f64).sqrt();
            x = x.mul(match x.dtype() {
                DType::BF16 => bf16::from_f64(root).to_f64(),
                DType::F16 => f16::from_f64(root).to_f64(),
                _ => root,
            })?;
        }
        if let (Some(table), Some(positions)) = (&self.positions, &placement.positions) {
            // Only padding can lie past the table.
            let positions = match placement.counts {
                Some(_) => &positions.clamp_max(self.description.context - 1)?,
                None => positions,
            };
            x = x.add(table.forward(positions)?)?;
        }
        through(self.dropout.as_ref(), x)
    }

    fn logits(&self, states: &Tensor) -> Result<Tensor> {
        let logits = self.head.forward(&self.norm.forward(states)?)?;
        match self.description.logit_cap {
            Some(cap) => logits.div(cap)?.tanh()?.mul(cap),
            None => Ok(logits),
        }
    }
}

fn check_ids(ids: &Tensor) -> Result<()> {
    let is_valid = ids.rank() == 2 && ids.numel() > 0;
    ensure!(is_valid, Shape, "the ids must be [batch, length] and not empty, but are {}", ids.shape());
    ensure!(ids.dtype().is_integer(), DType, "the ids must be integers, not {}", ids.dtype());
    Ok(())
}

impl Layer for Decoder {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.forward_with(ids, None, None)
    }
}

impl Module for Decoder {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        let names = self.description.names;
        let path = |name: &str| format!("{}.{name}", names.base);
        visitor.child(path(names.tokens), &self.tokens);
        names.positions.iter().zip(&self.positions).for_each(|(name, table)| visitor.child(path(name), table));
        self.dropout.iter().for_each(|dropout| visitor.child(path("dropout"), dropout));
        visitor.child(path(names.layers), &self.blocks);
        visitor.child(path(names.final_norm), &self.norm);
        visitor.child(HEAD, &self.head);
        visitor.child("mode", &self.mode);
    }

    /// As [`Pretrained::with_quantization`] does, which knows each matrix's role.
    fn quantize(&self, quantization: Quantization) -> Result<()> {
        let precision = Precision { quantization: Some(quantization), ..Precision::default() }.checked()?;
        let (mut quantized, adapters) = (Vec::new(), lora::state_dict(self));
        for (name, param) in self.named_parameters().into_iter().filter(|(name, _)| adapters.get(name).is_none()) {
            let role = self.description.role(&name);
            if let Some(fitting) = precision.quantization_of(&param.shape(), role) {
                quantized.push((role.quantize(&param.tensor()?, fitting).map_err(|error| error.context(name))?, param));
            }
        }
        precision.check_applies(quantized.iter().map(|(value, _)| value.quantization()))?;
        tensor_nn::transaction(|| quantized.iter().try_for_each(|(value, param)| param.set(value)))
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder")
            .field("layers", &self.blocks.len())
            .field("width", &self.description.width)
            .finish_non_exhaustive()
    }
}
