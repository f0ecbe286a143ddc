//! What language models have in common, and the loop that continues a text.

use tensor_core::{DType, Device, Error, ErrorKind, Result, Tensor, no_grad};
use tensor_nn::KvCache;

use crate::{Gpt, Llama, Pretrained, Sampler};

/// A network that predicts the next token.
pub trait LanguageModel {
    /// The greatest number of tokens that it sees at once.
    fn context(&self) -> usize;

    /// An empty cache for each layer, with room for `capacity` tokens.
    fn caches(&self, capacity: usize) -> Vec<KvCache>;

    /// The logits `[batch, vocab]` of the token after `ids`, `[batch, length]`, which follow what is in `caches` and
    /// are added to them.
    fn next_logits(&self, ids: &Tensor, caches: &mut [KvCache]) -> Result<Tensor>;
}

/// Loads whichever language model the configuration names.
pub fn language_model(files: &Pretrained<'_>, dtype: DType, device: &Device) -> Result<Box<dyn LanguageModel>> {
    match files.architecture() {
        "gpt2" => Ok(Box::new(Gpt::load(files, dtype, device)?)),
        "llama" => Ok(Box::new(Llama::load(files, dtype, device)?)),
        _ => Err(files.unknown_architecture("gpt2 or llama")),
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

pub(crate) fn check_caches(caches: &[KvCache], layers: usize) -> Result<()> {
    if caches.len() != layers {
        return Err(invalid(format!("a model of {layers} layers was given {} caches", caches.len())));
    }
    Ok(())
}

/// The tokens that continue a prompt, each computed when it is asked for. It ends early if the context is full.
pub struct Generation<'a> {
    model: &'a dyn LanguageModel,
    sampler: &'a mut Sampler,
    device: Device,
    caches: Vec<KvCache>,
    /// What the model has yet to see.
    unseen: Vec<u32>,
    remaining: usize,
}

impl<'a> Generation<'a> {
    /// At most `count` tokens after `prompt`, from a model on `device`.
    pub fn new(
        model: &'a dyn LanguageModel,
        prompt: &[u32],
        count: usize,
        sampler: &'a mut Sampler,
        device: &Device,
    ) -> Result<Self> {
        let (length, context) = (prompt.len(), model.context());
        if length == 0 {
            return Err(invalid("the prompt is empty"));
        }
        if length > context {
            return Err(invalid(format!(
                "the prompt has {length} tokens, but the model's context holds only {context}"
            )));
        }
        // The last token is never fed back, so it needs no room.
        let remaining = count.min(context - length + 1);
        let caches = model.caches(length + remaining.saturating_sub(1));
        Ok(Generation { model, sampler, device: device.clone(), caches, unseen: prompt.to_vec(), remaining })
    }

    fn step(&mut self) -> Result<u32> {
        let ids = Tensor::from_slice(&self.unseen, [1, self.unseen.len()], &self.device)?;
        let token = self.sampler.choose(&self.model.next_logits(&ids, &mut self.caches)?.squeeze(0)?)?;
        self.unseen = vec![token];
        Ok(token)
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        self.remaining = self.remaining.checked_sub(1)?;
        Some(no_grad(|| self.step()).inspect_err(|_| self.remaining = 0))
    }
}
