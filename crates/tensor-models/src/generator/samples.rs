//! Turns a conversation into the ids and labels from which a model learns its answers.

use tensor_core::{Result, Tensor};

use super::Generator;
use crate::Message;
use crate::decoder::IGNORED;
use crate::error::ensure;

#[derive(Default)]
struct Sample {
    ids: Vec<u32>,
    labels: Vec<i64>,
}

impl Generator {
    /// The ids and labels, both `i64[length]`, by which [`Decoder::loss`](crate::Decoder::loss) teaches the assistant's
    /// answers in `messages`. All other tokens have the label -100. Nothing is cut to the context.
    ///
    /// Each answer is learnt after exactly the tokens that the model would be given to write it. That takes one sample,
    /// unless the chat template writes a turn differently once it is past, as those that drop old reasoning do.
    ///
    /// ```no_run
    /// # use tensor_models::{Generator, Message};
    /// # let generator = Generator::load("HuggingFaceTB/SmolLM2-135M-Instruct", &tensor_cpu::device())?;
    /// let messages = [Message::user("Who are you?"), Message::assistant("A lighthouse keeper.")];
    /// for [ids, labels] in generator.training_samples(&messages)? {
    ///     let loss = generator.decoder().loss(&ids.unsqueeze(0)?, None, &labels.unsqueeze(0)?)?;
    /// }
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    #[doc(alias("assistant_only_loss", "return_assistant_tokens_mask"))]
    pub fn training_samples(&self, messages: &[Message]) -> Result<Vec<[Tensor; 2]>> {
        let (template, tokenizer) = (self.required_template()?, self.required_tokenizer()?);
        let shared = |a: &[u32], b: &[u32]| a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let mut samples: Vec<Sample> = Vec::new();
        for answer in (1..messages.len()).filter(|&position| messages[position].role() == "assistant") {
            let [history, prompt] =
                [false, true].map(|invites| template.encode(&messages[..answer], invites, tokenizer));
            let (prompt, ids) = (prompt?, template.encode(&messages[..=answer], false, tokenizer)?);
            let start = shared(&prompt, &ids).max(1);
            // The last token before an answer may merge with its first.
            let follows = start + 1 >= shared(&history?, &prompt) && start < ids.len();
            ensure!(follows, Unsupported, "the model's chat template does not write an answer after the question");
            let continued = samples.pop_if(|earlier| earlier.ids.len() <= start && ids.starts_with(&earlier.ids));
            let mut labels = continued.unwrap_or_default().labels;
            labels.resize(start, IGNORED);
            labels.extend(ids[start..].iter().map(|&id| i64::from(id)));
            samples.push(Sample { ids, labels });
        }
        ensure!(!samples.is_empty(), InvalidArgument, "no message of the assistant follows another message");
        let device = self.decoder.device();
        let tensors = |Sample { ids, labels }| {
            let ids: Vec<i64> = ids.into_iter().map(i64::from).collect();
            Ok([Tensor::new(ids, &device)?, Tensor::new(labels, &device)?])
        };
        samples.into_iter().map(tensors).collect()
    }
}
