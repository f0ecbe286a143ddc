//! Turns conversations into tokens, and labels that only the answers have.

use std::num::NonZeroUsize;

use tensor_core::{Device, Result, Tensor};
use tensor_models::Generator;
use tensor_nn::data::SequenceDataset;

use crate::conversations::{Conversation, invalid};

/// The label of a token that is not learnt.
pub const IGNORED: i64 = -100;

struct Sample {
    ids: Vec<i64>,
    labels: Vec<i64>,
}

pub struct Samples(Vec<Sample>);

impl Samples {
    pub fn new(conversations: &[Conversation], model: &Generator, limit: Option<NonZeroUsize>) -> Result<Samples> {
        let (mut all, context) = (Vec::new(), model.decoder().context_length());
        let (limit, mut cut, mut dropped) = (limit.map_or(usize::MAX, NonZeroUsize::get), 0, 0);
        for Conversation { origin, messages } in conversations {
            for [ids, labels] in model.training_samples(messages).map_err(|error| error.context(origin))? {
                let (mut ids, mut labels) = (ids.to_vec::<i64>()?, labels.to_vec::<i64>()?);
                cut += usize::from(ids.len() > limit);
                ids.truncate(limit);
                labels.truncate(limit);
                if ids.len() > context {
                    let reason = format!("{} tokens are over the model's {context}; --max-tokens cuts them", ids.len());
                    return Err(invalid(reason).context(origin));
                }
                match labels.iter().any(|&label| label != IGNORED) {
                    true => all.push(Sample { ids, labels }),
                    false => dropped += 1,
                }
            }
        }
        if all.is_empty() {
            return Err(invalid(format_args!("no answer starts within the {limit} tokens of --max-tokens")));
        }
        if cut > 0 {
            eprintln!(
                "note: {cut} conversations were cut to {limit} tokens, and {dropped} of them left without an answer"
            );
        }
        Ok(Samples(all))
    }

    /// Of ids and labels. The padding follows the tokens, so no token attends to it.
    pub fn dataset(&self, device: &Device) -> Result<SequenceDataset<2>> {
        let tensors = |Sample { ids, labels }: &Sample| {
            Ok([Tensor::new(ids.clone(), device)?, Tensor::new(labels.clone(), device)?])
        };
        SequenceDataset::new(self.0.iter().map(tensors).collect::<Result<_>>()?, [0, IGNORED])
    }

    /// Tells these samples from others. It is stored, so it is FNV-1a and not the standard hasher, which may change.
    pub fn fingerprint(&self) -> u64 {
        let numbers = self.0.iter().flat_map(|sample| sample.ids.iter().zip(&sample.labels));
        let numbers = numbers.flat_map(|(&id, &label)| [id as u64, label as u64]);
        numbers.fold(0xcbf2_9ce4_8422_2325, |hash, number| (hash ^ number).wrapping_mul(0x100_0000_01b3))
    }
}
