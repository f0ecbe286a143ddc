//! BERT and its relatives.

mod families;

use std::fmt;

use tensor_core::{Device, Result, Tensor};
use tensor_nn::{Fill, Init, Layer, Module, Param};

use self::families::{Description, FAMILIES, Heads};
use crate::checkpoint::{Checkpoint, Config, Weights};
use crate::error::bail;
use crate::labels::Labels;
use crate::named::{Named, joined};
use crate::transformer::{Head, HeadDescription, Reads, TABLE_FILL, TokenStack};
use crate::{Pretrained, TextInputs};

/// BERT, RoBERTa, XLM-RoBERTa, CamemBERT, DistilBERT, MPNet, ModernBERT or T5's encoder, with the head that its
/// `architectures` name.
///
/// ```no_run
/// # use tensor_models::{TextEncoder, TextInputs, Tokenizer};
/// let (name, cpu) = ("google-bert/bert-base-uncased", tensor_cpu::device());
/// let ids = Tokenizer::load(name)?.encode("Paris is the [MASK] of France.")?;
/// let logits = TextEncoder::load(name, &cpu)?.logits(&TextInputs::padded(&[ids], &cpu)?)?;
/// assert_eq!(logits.dims(), [1, 9, 30522]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Module)]
pub struct TextEncoder {
    #[module(flatten)]
    body: Named<TokenStack>,
    #[module(flatten)]
    pooler: Option<Named<Head>>,
    #[module(flatten)]
    head: Option<Head>,
    #[module(skip)]
    head_reads_pooler: bool,
    #[module(skip)]
    labels: Labels,
    #[module(skip)]
    context: usize,
}

/// What a head is for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Text,
    Tokens,
    AnswerSpan,
    MaskedWords,
}

/// By how the name of a class of Transformers ends.
const PURPOSES: [(&str, Purpose); 7] = [
    ("ForSequenceClassification", Purpose::Text),
    ("ForTokenClassification", Purpose::Tokens),
    ("ForQuestionAnswering", Purpose::AnswerSpan),
    ("ForMaskedLM", Purpose::MaskedWords),
    ("ForPreTraining", Purpose::MaskedWords),
    ("ForCausalLM", Purpose::MaskedWords),
    ("LMHeadModel", Purpose::MaskedWords),
];

impl Heads {
    fn of(&self, purpose: Purpose) -> HeadDescription {
        let steps = match purpose {
            Purpose::Text => return self.text.clone(),
            Purpose::Tokens => &self.tokens,
            Purpose::AnswerSpan => &self.answer_span,
            Purpose::MaskedWords => &self.masked_words,
        };
        HeadDescription::new(Reads::EveryToken, steps.clone())
    }
}

/// A config that has been read and found to be supported. Tasks make one before they fetch anything large.
pub(crate) struct EncoderPlan {
    description: Description,
    labels: Labels,
    /// The heads that the model may have. The first whose weights exist is taken.
    purposes: Vec<Purpose>,
    is_tied: bool,
}

impl EncoderPlan {
    pub fn read(config: &Config) -> Result<EncoderPlan> {
        let describe = config.family(&FAMILIES)?;
        let labels = Labels::read(config)?;
        let classes: Vec<String> = config.or("architectures", Vec::new())?;
        let is_named = |ending: &str| classes.iter().any(|class| class.ends_with(ending));
        let mut purposes: Vec<_> = PURPOSES.iter().filter(|(ending, _)| is_named(ending)).map(|row| row.1).collect();
        if classes.is_empty() {
            purposes = vec![Purpose::Text, Purpose::MaskedWords];
        }
        purposes.retain(|&purpose| purpose == Purpose::MaskedWords || !labels.names.is_empty());
        let description = describe(config, labels.names.len())?;
        Ok(EncoderPlan { description, labels, purposes, is_tied: config.or("tie_word_embeddings", true)? })
    }

    /// Loads the body alone.
    pub fn load_body(self, checkpoint: &Checkpoint, device: &Device) -> Result<TextEncoder> {
        EncoderPlan { purposes: Vec::new(), ..self }.load(checkpoint, device)
    }

    /// Loads a network that has one logit for each class of a whole text.
    pub fn load_classifier(mut self, checkpoint: &Checkpoint, device: &Device) -> Result<TextEncoder> {
        let refusal =
            || checkpoint.config.refuse("the model has no head that classifies a text (ForSequenceClassification)");
        // A fine-tuned model may still name the class that it came from, so the weights decide.
        let names_another =
            self.purposes.iter().any(|purpose| [Purpose::Tokens, Purpose::AnswerSpan].contains(purpose));
        if self.labels.names.is_empty() || (names_another && !self.purposes.contains(&Purpose::Text)) {
            return Err(refusal());
        }
        self.purposes = vec![Purpose::Text];
        Some(self.load(checkpoint, device)?).filter(|network| network.head.is_some()).ok_or_else(refusal)
    }

    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    fn load(self, checkpoint: &Checkpoint, device: &Device) -> Result<TextEncoder> {
        let weights = checkpoint.weights()?;
        let prefix = weights.prefix(self.description.prefix);
        // Many embedding models still name the head that they were pretrained with, and no longer have it.
        let is_in_file = |purpose: &Purpose| {
            let last = self.description.heads.as_ref().and_then(|heads| heads.of(*purpose).matrices().last());
            last.is_some_and(|name| weights.contains(&name))
        };
        let purpose = self.purposes.iter().copied().find(is_in_file);
        let network = self.build(prefix, purpose, Some(&weights), &mut checkpoint.init(device))?;
        weights.load_with_heads(&network, &*network.body, prefix)?;
        Ok(network)
    }

    fn build(
        self,
        prefix: &str,
        purpose: Option<Purpose>,
        weights: Option<&Weights>,
        init: &mut Init,
    ) -> Result<TextEncoder> {
        let Description { body: description, context, heads, .. } = &self.description;
        let (body, width) = (TokenStack::new(description, init)?, description.stack.sizes.width);
        let chosen = heads.as_ref().zip(purpose);
        let mut head = chosen.map(|(heads, purpose)| Head::new(&heads.of(purpose), width, init)).transpose()?;
        if let Some((head, (heads, Purpose::MaskedWords))) = head.as_mut().zip(chosen) {
            let words = joined(prefix, &format!("{}.weight", description.words));
            head.push(WordScores::new(heads, (&words, body.words()), self.is_tied, weights, init)?);
        }
        let head_reads_pooler =
            chosen.is_some_and(|(heads, purpose)| purpose == Purpose::Text && heads.text_reads_pooler);
        let has_pooler = weights.is_some_and(|weights| weights.contains(&joined(prefix, "pooler.dense.weight")));
        let pooler = (head_reads_pooler || has_pooler).then(|| Head::new(&families::pooler(width), width, init));
        let has_labels = chosen.is_some_and(|(_, purpose)| matches!(purpose, Purpose::Text | Purpose::Tokens));
        let mut labels = self.labels;
        labels.names.retain(|_| has_labels);
        Ok(TextEncoder {
            context: body.context().or(*context).unwrap_or(usize::MAX),
            body: Named::new(prefix, body),
            pooler: pooler.transpose()?.map(|pooler| Named::new(prefix, pooler)),
            head,
            head_reads_pooler,
            labels,
        })
    }
}

impl TextEncoder {
    /// Loads the network in evaluation mode. A head that the config names but the weights lack is left out.
    pub fn load(source: impl Into<Pretrained>, device: &Device) -> Result<TextEncoder> {
        let checkpoint = Checkpoint::open(source)?;
        EncoderPlan::read(&checkpoint.config)?.load(&checkpoint, device)
    }

    /// A new network from the text of a `config.json`, in training mode.
    pub fn from_config(json: &str, init: &mut Init) -> Result<TextEncoder> {
        let config = Config::parse(json, "the config")?;
        let plan = EncoderPlan::read(&config)?;
        let purpose = plan.purposes.first().copied().filter(|_| config.is_set("architectures"));
        let prefix = if purpose.is_some() { plan.description.prefix } else { "" };
        plan.build(prefix, purpose, None, init)
    }

    /// The last hidden states, `[batch, length, width]`. Those at padding mean nothing.
    #[doc(alias = "last_hidden_state")]
    pub fn hidden_states(&self, inputs: &TextInputs) -> Result<Tensor> {
        self.body.encode(inputs)
    }

    /// What the pooler makes of [`hidden_states`](Self::hidden_states): `[batch, width]`. Not every model has one.
    pub fn pooler_output(&self, hidden_states: &Tensor) -> Result<Tensor> {
        let Some(pooler) = &self.pooler else { bail!(Unsupported, "the model has no pooler") };
        pooler.forward(hidden_states, None)
    }

    /// The head's output. A model without a head gives an error.
    ///
    /// | Head | Shape |
    /// |---|---|
    /// | `ForSequenceClassification` | `[batch, labels]` |
    /// | `ForTokenClassification` | `[batch, length, labels]` |
    /// | `ForQuestionAnswering` | `[batch, length, 2]`, for the answer's start and end |
    /// | `ForMaskedLM` | `[batch, length, vocabulary]` |
    pub fn logits(&self, inputs: &TextInputs) -> Result<Tensor> {
        let Some(head) = &self.head else {
            bail!(Unsupported, "the model has no head, so it gives hidden states only")
        };
        let hidden = self.hidden_states(inputs)?;
        let read = if self.head_reads_pooler { self.pooler_output(&hidden)? } else { hidden };
        head.forward(&read, inputs.is_token()?.as_ref())
    }

    /// The names of the classes of a text or of a token. Other heads have none.
    pub fn labels(&self) -> &[String] {
        &self.labels.names
    }

    /// The most tokens in a text that the model is made for.
    pub fn context_length(&self) -> usize {
        self.context
    }

    pub(crate) fn body(&self) -> &TokenStack {
        &self.body
    }

    pub(crate) fn classes(&self) -> &Labels {
        &self.labels
    }
}

impl fmt::Debug for TextEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TextEncoder").field("parameters", &self.parameter_count()).finish_non_exhaustive()
    }
}

/// The last layer of a masked language model.
#[derive(Module)]
struct WordScores {
    #[module(flatten)]
    weight: Named<Param>,
    #[module(flatten)]
    bias: Option<Named<Param>>,
}

impl WordScores {
    /// What the config ties stays apart if the file has both, with different values.
    fn new(
        heads: &Heads,
        (words_name, words): (&str, &Param),
        is_tied: bool,
        weights: Option<&Weights>,
        init: &mut Init,
    ) -> Result<WordScores> {
        let (layer, tied_bias) = heads.word_scores;
        let (weight_name, own_bias) = (joined(layer, "weight"), joined(layer, "bias"));
        let is_apart = weights.map_or(Ok(false), |weights| weights.differ(words_name, &weight_name, init.device()))?;
        let weight = if is_tied && !is_apart { words.share() } else { init.param(words.shape(), TABLE_FILL)? };
        let Some(tied_bias) = tied_bias else {
            return Ok(WordScores { weight: Named::new(weight_name, weight), bias: None });
        };
        let has_own_bias = match weights {
            Some(weights) if weights.contains(tied_bias) => weights.differ(tied_bias, &own_bias, init.device())?,
            Some(weights) => weights.contains(&own_bias),
            None => !is_tied,
        };
        let bias = init.param(words.shape()[0], Fill::Constant(0.0))?;
        let bias = Some(Named::new(if has_own_bias { &own_bias } else { tied_bias }, bias));
        Ok(WordScores { weight: Named::new(weight_name, weight), bias })
    }
}

impl Layer for WordScores {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight.tensor()?, self.bias.as_ref().map(|bias| bias.tensor()).transpose()?.as_ref())
    }
}
