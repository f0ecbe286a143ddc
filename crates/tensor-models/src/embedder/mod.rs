//! Texts to vectors, as sentence-transformers computes them.

pub(crate) mod modules;
mod pooling;

use std::fmt;

use tensor_core::{Device, Result, Tensor};
use tensor_nn::Layer;

use self::modules::{Prompts, Stage};
use self::pooling::Pooling;
use crate::checkpoint::Checkpoint;
use crate::error::ensure;
use crate::text_batches::{TextBatches, Unchecked, each};
use crate::text_encoder::EncoderPlan;
use crate::{Pretrained, TextEncoder};

/// Turns texts into vectors, with the pooling, dense layers, normalisation and prompts that the model's
/// sentence-transformers files name. A model without those gives the mean of its tokens' hidden states.
///
/// ```no_run
/// # use tensor_models::Embedder;
/// let embedder = Embedder::load("sentence-transformers/all-MiniLM-L6-v2", &tensor_cpu::device())?;
/// let vectors = embedder.embed(&["The cat sleeps.", "A kitten is napping.", "Prices rose."])?;
/// println!("{}", vectors.matmul(&vectors.t()?)?);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[doc(alias = "SentenceTransformer")]
pub struct Embedder {
    network: TextEncoder,
    batches: TextBatches,
    pooling: Pooling,
    layers: Vec<Box<dyn Layer>>,
    prompts: Prompts,
    width: usize,
}

impl Embedder {
    /// Loads any model that [`TextEncoder`] can, without its head.
    pub fn load(source: impl Into<Pretrained>, device: &Device) -> Result<Embedder> {
        let checkpoint = Checkpoint::open(source)?;
        let plan = EncoderPlan::read(&checkpoint.config)?;
        let settings = checkpoint.config_or_empty(Prompts::FILE)?;
        settings.expect("model_type", "SentenceTransformer")?;
        let (prompts, kept_width) = (Prompts::read(&settings)?, settings.optional_size("truncate_dim")?);
        let stages = modules::stages(&checkpoint, &[&["Pooling"], &Stage::ON_VECTORS[..]].concat())?;
        let (pooling, later) = match stages.as_deref() {
            Some([first, later @ ..]) if first.kind == "Pooling" => (first.config.clone(), later),
            later => (checkpoint.config_or_empty("1_Pooling/config.json")?, later.unwrap_or_default()),
        };
        let pooling = Pooling::read(&pooling)?;
        let mut batches = TextBatches::read(&checkpoint)?.with_sentence_settings(&checkpoint, "feature-extraction")?;
        let own = modules::transformer_config(&checkpoint)?;
        if stages.is_none() && !own.is_set("max_seq_length") {
            (batches.max_length, batches.truncates) = (usize::MAX, false);
        }

        let network = plan.load_body(&checkpoint, device)?;
        batches.max_length = batches.max_length.min(network.context_length());
        let mut width = pooling.count() * network.body().words().shape()[1];
        let layers = later.iter().map(|stage| stage.load(&checkpoint, &mut width, device)).collect::<Result<_>>()?;
        Ok(Embedder {
            network,
            batches,
            pooling,
            layers,
            prompts,
            width: kept_width.map_or(width, |kept| kept.min(width)),
        })
    }

    /// Cuts each text to this many tokens, counting the special ones. It may not exceed the network's context.
    pub fn with_max_length(mut self, tokens: usize) -> Result<Embedder> {
        self.batches.cut_to(tokens, &self.network).map(|()| self)
    }

    /// The most tokens of a text that count. A sentence-transformers model cuts a longer text, as it was trained to.
    /// Any other refuses it, unless [`with_max_length`](Self::with_max_length) was called.
    pub fn max_length(&self) -> usize {
        self.batches.max_length
    }

    /// The length of a vector.
    #[doc(alias = "get_sentence_embedding_dimension")]
    pub fn dimension(&self) -> usize {
        self.width
    }

    /// The tokens that [`embed`](Self::embed) makes of `text`, before any are cut.
    pub fn count_tokens(&self, text: &str) -> Result<usize> {
        self.batches.count(&format!("{}{text}", self.prompts.default))
    }

    /// The model's prompt of this name, such as `query` or `document`.
    pub fn prompt(&self, name: &str) -> Option<&str> {
        self.prompts.by_name.get(name)?.as_deref()
    }

    /// The network, which can be trained in place.
    pub fn network(&self) -> &TextEncoder {
        &self.network
    }

    /// A row of `f32` for each text, after the model's default prompt if it has one. Pass all texts at once: they are
    /// sorted by length and run in batches.
    #[doc(alias = "encode")]
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Tensor> {
        self.embed_with_prompt(&self.prompts.default, texts)
    }

    /// The same, with `prompt` in front of each text.
    pub fn embed_with_prompt(&self, prompt: &str, texts: &[impl AsRef<str>]) -> Result<Tensor> {
        self.vectors(prompt, texts)?.checked()
    }

    /// [`embed`](Self::embed) without blocking, as a GPU in a browser needs.
    pub async fn embed_async(&self, texts: &[impl AsRef<str>]) -> Result<Tensor> {
        self.embed_with_prompt_async(&self.prompts.default, texts).await
    }

    /// The same, with `prompt` in front of each text.
    pub async fn embed_with_prompt_async(&self, prompt: &str, texts: &[impl AsRef<str>]) -> Result<Tensor> {
        self.vectors(prompt, texts)?.checked_async().await
    }

    fn vectors(&self, prompt: &str, texts: &[impl AsRef<str>]) -> Result<Unchecked> {
        let rows = each(texts, |text| self.batches.row(&format!("{prompt}{}", text.as_ref())))?;
        let skipped = if self.pooling.includes_prompt || prompt.is_empty() { 0 } else { self.prompt_length(prompt)? };
        ensure!(
            rows.iter().all(|row| row.ids.len() > skipped),
            InvalidArgument,
            "a text has no token after the prompt"
        );
        self.batches.run(&rows, &self.network, self.width, |inputs, lengths| {
            let spans: Vec<_> = lengths.iter().map(|&length| skipped..length).collect();
            let pooled = self.pooling.forward(&self.network.hidden_states(inputs)?, &spans)?;
            self.layers.iter().try_fold(pooled, |x, layer| layer.forward(&x))?.narrow(1, 0, self.width)
        })
    }

    /// Its tokens, with the special ones before it but not the one after.
    fn prompt_length(&self, prompt: &str) -> Result<usize> {
        let (ids, added) = (self.batches.row(prompt)?.ids, self.batches.tokenizer.inner().get_added_tokens_decoder());
        Ok(ids.len() - usize::from(ids.last().and_then(|id| added.get(id)).is_some_and(|token| token.special)))
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder").field("network", &self.network).field("width", &self.width).finish_non_exhaustive()
    }
}
