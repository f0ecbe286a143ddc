//! What a call of attention takes beside its sequence.

use tensor_core::internal::{ensure, pointwise};
use tensor_core::{AttentionOptions, DType, Result, Tensor};

use crate::layers::kv_cache::Lengths;

/// Masks, padding and positions for [`forward_given`](crate::MultiHeadAttention::forward_given). A key is visible if
/// all of them allow it. One value can serve every layer of a model.
#[doc = example!(
    "let attention = MultiHeadAttention::new(AttentionConfig::new(32, 4), init)?;",
    "let inputs = AttentionInputs::new().with_padding_mask(&Tensor::new([[1, 1, 1], [1, 0, 0]], &cpu)?);",
    "let y = attention.forward_given(&Tensor::ones([2, 3, 32], DType::F32, &cpu)?, &inputs, None)?;",
    "assert_eq!(y.dims(), [2, 3, 32]);",
)]
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionInputs {
    mask: Option<Tensor>,
    padding_mask: Option<Tensor>,
    key_lengths: Option<Tensor>,
    pub(super) positions: Option<Tensor>,
    pub(super) counts: Option<Vec<usize>>,
}

impl AttentionInputs {
    /// No mask and no padding.
    pub fn new() -> Self {
        Self::default()
    }

    pub(in crate::layers) fn masked(mask: Option<&Tensor>) -> Self {
        Self { mask: mask.cloned(), ..Self::default() }
    }

    /// A mask that broadcasts to `[batch, heads, queries, keys]`: bools, where true is visible, or floats to add.
    pub fn with_mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Bools or integers `[batch, keys]` that are 0 at the padding: Hugging Face's `attention_mask`, and the opposite of
    /// PyTorch's `key_padding_mask`. With a cache it covers the cached keys too.
    #[doc(alias("key_padding_mask", "attention_mask"))]
    pub fn with_padding_mask(self, mask: &Tensor) -> Self {
        Self { padding_mask: Some(mask.clone()), ..self }
    }

    /// Integers `[batch]`: how many keys each row has. For padding on the right this is faster than a mask.
    pub fn with_key_lengths(self, lengths: &Tensor) -> Self {
        Self { key_lengths: Some(lengths.clone()), ..self }
    }

    /// Integers `[positions]` or `[batch, positions]`, by which a layer with a rotary embedding turns, in place of
    /// counting on from each row's cached length. They do not move causality or the window.
    pub fn with_positions(self, positions: &Tensor) -> Self {
        Self { positions: Some(positions.clone()), ..self }
    }

    /// How many of each row's new positions are tokens. The rest is padding on the right, which no query sees and a
    /// cache does not keep. The output there means nothing.
    pub fn with_counts(self, counts: &[usize]) -> Self {
        Self { counts: Some(counts.to_vec()), ..self }
    }

    /// Adds the masks and lengths to `options`, for `keys` whose rows hold `lengths` positions.
    pub(super) fn applied_to(
        &self,
        options: AttentionOptions,
        keys: &Tensor,
        lengths: &Lengths,
    ) -> Result<AttentionOptions> {
        let lengths = match (lengths.within(keys)?, &self.key_lengths) {
            (Some(held), Some(given)) => Some(held.minimum(given)?),
            (held, given) => held.or_else(|| given.clone()),
        };
        let has_rows = keys.rank() > 3 || lengths.iter().all(|lengths| lengths.numel() == 1);
        ensure!(has_rows, Shape, "lengths for several rows need an input of [batch, positions, width]");
        let options = lengths.iter().fold(options, AttentionOptions::with_key_lengths);
        Ok(self.whole_mask(keys.size(-2)?)?.iter().fold(options, AttentionOptions::with_mask))
    }

    fn whole_mask(&self, keys: usize) -> Result<Option<Tensor>> {
        let Some(padding) = &self.padding_mask else { return Ok(self.mask.clone()) };
        let (dtype, shape) = (padding.dtype(), padding.shape());
        ensure!(!dtype.is_float(), DType, "the padding mask must be bools or integers, not {dtype}");
        ensure!(shape.last() == Some(&keys), Shape, "the padding mask must have shape [batch, {keys}], not {shape}");
        let is_token = padding.cast(DType::Bool)?.unsqueeze(-2)?.unsqueeze(-2)?;
        Ok(Some(match &self.mask {
            None => is_token,
            Some(mask) if mask.dtype() == DType::Bool => mask.logical_and(&is_token)?,
            Some(mask) => {
                ensure!(mask.dtype().is_float(), DType, "the mask must be bools or floats, not {}", mask.dtype());
                pointwise([mask, &is_token], mask.dtype(), |[bias, is_token]| is_token.select(bias, f64::NEG_INFINITY))?
            }
        }))
    }
}
