//! The loss by which a decoder is trained.

use tensor_core::{DType, Result, Tensor, s};
use tensor_nn::loss::CrossEntropy;

use super::padding::Packed;
use super::{Decoder, check_ids};
use crate::error::ensure;

/// The label of a token that does not count.
pub(crate) const IGNORED: i64 = -100;

impl Decoder {
    /// The mean cross entropy of predicting each token from those before it, as Transformers gives it for `labels`. They
    /// have the shape of `ids`, and are the ids themselves, or -100 for a token that does not count.
    /// [`Generator::training_samples`](crate::Generator::training_samples) makes both of a conversation.
    ///
    /// `mask` is as for [`forward_with`](Decoder::forward_with); padding on the right needs none. The logits are
    /// [never held all at once](CrossEntropy::compute_in_chunks).
    ///
    /// ```
    /// # use tensor_core::Tensor;
    /// # let cpu = tensor_cpu::device();
    /// let config = r#"{"model_type": "gpt2", "vocab_size": 50, "n_embd": 16, "n_head": 2, "n_layer": 2}"#;
    /// let model = tensor_models::Decoder::from_config(config, &mut tensor_nn::Init::random(0, &cpu))?;
    /// let (ids, labels) = (Tensor::new([[3i64, 1, 4, 1]], &cpu)?, Tensor::new([[-100i64, -100, 4, 1]], &cpu)?);
    /// let gradients = model.loss(&ids, None, &labels)?.backward()?;
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    pub fn loss(&self, ids: &Tensor, mask: Option<&Tensor>, labels: &Tensor) -> Result<Tensor> {
        check_ids(ids)?;
        let fits = labels.dims() == ids.dims() && labels.dtype().is_integer();
        ensure!(
            fits,
            Shape,
            "the labels must be integers {}, but are {}{}",
            ids.shape(),
            labels.dtype(),
            labels.shape()
        );
        let of_states = |states: Tensor, labels: &Tensor| {
            let (states, next) = (states.slice(s![.., ..-1])?, labels.slice(s![.., 1..])?);
            CrossEntropy::new().compute_in_chunks(&states, &next, |rows| {
                self.logits(rows).and_then(|logits| logits.cast(logits.dtype().promote(DType::F32)?))
            })
        };
        match mask.map(|mask| Packed::new(ids, mask)).transpose()?.flatten() {
            Some(packed) => {
                let labels = packed.pack(&labels.cast(DType::I64)?, IGNORED)?;
                self.run(&packed.ids, Some(&packed.counts), 0, None, |states| of_states(states, &labels))
            }
            None => self.run(ids, None, 0, None, |states| of_states(states, labels)),
        }
    }
}
