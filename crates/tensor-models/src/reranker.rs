//! Scores how well documents answer a query, as sentence-transformers' `CrossEncoder` does.

use tensor_core::{Device, Result};

use crate::activation::Activation;
use crate::checkpoint::Checkpoint;
use crate::embedder::modules::{self, Prompts, torch_activation};
use crate::text_batches::{TextBatches, each};
use crate::text_encoder::EncoderPlan;
use crate::{Pretrained, TextEncoder, TextInputs};

/// Reads a query together with each document, and gives the pair one score.
///
/// ```no_run
/// # use tensor_models::Reranker;
/// let reranker = Reranker::load("cross-encoder/ms-marco-MiniLM-L6-v2", &tensor_cpu::device())?;
/// let documents = ["Berlin has many museums.", "About 3.7 million people live in Berlin."];
/// for (index, score) in reranker.rank("How many people live in Berlin?", &documents)? {
///     println!("{score:6.2} {}", documents[index]);
/// }
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[doc(alias = "CrossEncoder")]
#[derive(Debug)]
pub struct Reranker {
    network: TextEncoder,
    batches: TextBatches,
    prompt: String,
    activation: Activation,
}

impl Reranker {
    /// Loads a model that classifies texts and has one label.
    pub fn load(source: impl Into<Pretrained>, device: &Device) -> Result<Reranker> {
        let checkpoint = Checkpoint::open(source)?;
        let (config, plan) = (&checkpoint.config, EncoderPlan::read(&checkpoint.config)?);
        let count = plan.labels().names.len();
        if count != 1 {
            return Err(config.refuse(format_args!("a reranker has one label, but the model has {count}")));
        }
        modules::stages(&checkpoint, &[])?;
        let settings = checkpoint.config_or_empty(Prompts::FILE)?;
        // Each version of sentence-transformers saved it somewhere else.
        let activation = torch_activation(&settings, "activation_fn")?
            .or(torch_activation(&config.section_or_empty("sentence_transformers")?, "activation_fn")?)
            .or(torch_activation(config, "sbert_ce_default_activation_function")?)
            .unwrap_or(|x| x.sigmoid());
        let prompt = Prompts::read(&settings)?.default;
        let mut batches =
            TextBatches::read(&checkpoint)?.with_sentence_settings(&checkpoint, "sequence-classification")?;
        let network = plan.load_classifier(&checkpoint, device)?;
        batches.max_length = batches.max_length.min(network.context_length());
        Ok(Reranker { network, batches, prompt, activation })
    }

    /// Cuts each pair to this many tokens, counting the special ones. It may not exceed the network's context.
    pub fn with_max_length(mut self, tokens: usize) -> Result<Reranker> {
        self.batches.cut_to(tokens, &self.network).map(|()| self)
    }

    /// The most tokens of a query and a document together. Of a longer pair, the longer text is cut first.
    pub fn max_length(&self) -> usize {
        self.batches.max_length
    }

    /// The network, which can be trained in place.
    pub fn network(&self) -> &TextEncoder {
        &self.network
    }

    /// What the network reads for these pairs of a query and a document, as one batch to train on.
    ///
    /// ```no_run
    /// # let reranker = tensor_models::Reranker::load("cross-encoder/ms-marco-MiniLM-L6-v2", &tensor_cpu::device())?;
    /// let inputs = reranker.inputs(&[("Where is Bern?", "In Switzerland."), ("Where is Bern?", "Cats purr.")])?;
    /// let logits = reranker.network().logits(&inputs)?; // [2, 1], with gradients
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    pub fn inputs(&self, pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<TextInputs> {
        let rows = each(pairs, |(query, document)| {
            self.batches.paired_with(&format!("{}{}", self.prompt, query.as_ref()))?(document.as_ref())
        })?;
        self.batches.inputs(rows.iter(), &self.network)
    }

    /// Each document's score: its logit, through the activation that the model names, or else a sigmoid.
    #[doc(alias = "predict")]
    pub fn score(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<f32>> {
        let pair = self.batches.paired_with(&format!("{}{query}", self.prompt))?;
        let rows = each(documents, |document| pair(document.as_ref()))?;
        let logits = self.batches.run(&rows, &self.network, 1, |inputs, _| self.network.logits(inputs))?;
        (self.activation)(&logits.checked()?)?.to_vec()
    }

    /// Each document's index and score, the best first.
    pub fn rank(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<(usize, f32)>> {
        let mut ranked: Vec<_> = self.score(query, documents)?.into_iter().enumerate().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(ranked)
    }
}
