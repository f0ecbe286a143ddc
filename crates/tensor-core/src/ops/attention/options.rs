//! The choices of attention, and their checks.

use super::scoring::Scoring;
use crate::backend::{AttentionDropout, Band};
use crate::error::{Result, ensure};
use crate::{DType, Rng, Shape, Tensor};

/// The choices of [`Tensor::scaled_dot_product_attention`]. By default every query sees every key.
///
/// A key is visible if the mask, causality, the window and its row's length all allow it. A *row* is an index of the
/// result's first dimension: one sequence of the batch.
#[doc = example!(
    "let (q, v) = (Tensor::zeros([2, 1, 4], DType::F32, &cpu)?, Tensor::new([[2.0f32], [4.0], [9.0]], &cpu)?);",
    "let k = Tensor::zeros([3, 4], DType::F32, &cpu)?;",
    "let options = AttentionOptions::new().with_causal_offsets(&Tensor::new([1, 2], &cpu)?).with_window(2);",
    "assert_eq!(q.scaled_dot_product_attention(&k, &v, options)?.to_vec::<f32>()?, [3.0, 6.5]);",
)]
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    pub(super) mask: Option<Tensor>,
    causality: Causality,
    window: Option<usize>,
    key_lengths: Option<Tensor>,
    scale: Option<f64>,
    soft_cap: Option<f64>,
    pub(super) grouped_queries: bool,
    dropout: Option<(f64, Rng)>,
}

#[derive(Clone, Debug, Default)]
enum Causality {
    #[default]
    None,
    Offset(usize),
    RowOffsets(Tensor),
}

impl AttentionOptions {
    /// No mask, no dropout, and the scale `1 / sqrt(width)`.
    pub fn new() -> Self {
        Self::default()
    }

    /// A mask that broadcasts to `[.., queries, keys]`: bools, where true is visible, or floats that are added to the
    /// scores. It combines with a causal mask.
    pub fn with_mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Whether query `i` sees only the keys `0..=i`, as with PyTorch's `is_causal`.
    pub fn with_causal(self, causal: bool) -> Self {
        Self { causality: if causal { Causality::Offset(0) } else { Causality::None }, ..self }
    }

    /// Query `i` sees only the keys `0..=i + offset`: the queries follow `offset` cached positions.
    pub fn with_causal_offset(self, offset: usize) -> Self {
        Self { causality: Causality::Offset(offset), ..self }
    }

    /// As [`with_causal_offset`](Self::with_causal_offset), with integers `[rows]`: each row's queries follow a cache
    /// of its own length.
    pub fn with_causal_offsets(self, offsets: &Tensor) -> Self {
        Self { causality: Causality::RowOffsets(offsets.clone()), ..self }
    }

    /// A query sees only the keys less than `size` positions away. Query `i` stands at `i` plus its causal offset.
    ///
    /// With causality those are the last `size` keys, which is Mistral's `sliding_window`. Without, the window has two
    /// sides: ModernBERT's has the size `local_attention / 2 + 1`.
    #[doc(alias = "sliding_window")]
    pub fn with_window(self, size: usize) -> Self {
        Self { window: Some(size), ..self }
    }

    /// Integers `[rows]`: each row has only that many keys and values, or none if the number is negative. What follows
    /// them has no effect, even if it is NaN.
    pub fn with_key_lengths(self, lengths: &Tensor) -> Self {
        Self { key_lengths: Some(lengths.clone()), ..self }
    }

    /// What the products of queries and keys are multiplied by.
    pub fn with_scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Each scaled product `s` becomes `cap * tanh(s / cap)` before the mask is added, as in Gemma 2.
    pub fn with_soft_cap(self, cap: f64) -> Self {
        Self { soft_cap: Some(cap), ..self }
    }

    /// Whether keys and values may have fewer heads, each shared by a run of query heads: PyTorch's `enable_gqa`.
    pub fn with_grouped_queries(self, grouped_queries: bool) -> Self {
        Self { grouped_queries, ..self }
    }

    /// Drops each attention weight with probability `p`, drawn from `rng`.
    pub fn with_dropout(self, p: f64, rng: Rng) -> Self {
        Self { dropout: (p != 0.0).then_some((p, rng)), ..self }
    }

    /// Whether it has key lengths or a causal offset, which a cache would replace with its own.
    #[doc(hidden)]
    pub fn has_lengths_or_offsets(&self) -> bool {
        self.varies_by_row() || matches!(self.causality, Causality::Offset(1..))
    }

    pub(super) fn varies_by_row(&self) -> bool {
        self.key_lengths.is_some() || matches!(self.causality, Causality::RowOffsets(_))
    }

    /// For a `query` of `[batch, heads, queries, width]`, whose first dimension was `batch` before it was flattened.
    pub(super) fn scoring(self, query: &Tensor, keys: usize, batch: &Shape, mask: Option<Tensor>) -> Result<Scoring> {
        let (rows, heads, queries, width) = query.dims4()?;
        ensure!(self.window != Some(0), InvalidArgument, "a window holds at least 1 position");
        if let Some(cap) = self.soft_cap {
            let is_usable = (cap as f32).is_normal() && cap > 0.0;
            ensure!(is_usable, InvalidArgument, "the soft cap must be positive and finite in f32, not {cap}");
        }
        let reach = self.window.map_or(Band::FAR, |size| (size as u64 - 1).min(Band::FAR as u64) as i64);
        let past = Band { lowest: -reach, highest: 0 };
        let (band, shifts) = match &self.causality {
            Causality::None => (Band { lowest: -reach, highest: reach }, None),
            &Causality::Offset(offset) => (past.shifted(offset.try_into().unwrap_or(i64::MAX)), None),
            Causality::RowOffsets(offsets) => (past, Some(for_each_row("causal offsets", offsets, query, batch)?)),
        };
        let lengths = self.key_lengths.map(|lengths| for_each_row("key lengths", &lengths, query, batch));
        let dropout = self.dropout.map(|(p, mut rng)| {
            ensure!((0.0..=1.0).contains(&p), InvalidArgument, "the probability {p} is outside 0..=1");
            let words = [rows, heads, queries].into_iter().fold(keys, usize::saturating_mul);
            Ok(AttentionDropout { p, draw: rng.take(words.div_ceil(4)) })
        });
        Ok(Scoring {
            mask,
            band,
            shifts,
            key_lengths: lengths.transpose()?,
            scale: self.scale.unwrap_or(1.0 / (width.max(1) as f64).sqrt()),
            soft_cap: self.soft_cap,
            dropout: dropout.transpose()?,
        })
    }
}

/// A number for each index of the first dimension of `batch`, as an `i64` for each index of all of them.
fn for_each_row(what: &str, numbers: &Tensor, query: &Tensor, batch: &Shape) -> Result<Tensor> {
    query.check_same_device(numbers)?;
    ensure!(numbers.dtype().is_integer(), DType, "the {what} must be integers, not {}", numbers.dtype());
    let rows = batch.first().copied().unwrap_or(1);
    let fits = numbers.rank() <= 1 && [1, rows].contains(&numbers.numel());
    ensure!(fits, Shape, "the {what} must have shape [{rows}], not {}", numbers.shape());
    let column: Shape = (0..batch.len()).map(|dim| if dim == 0 { numbers.numel() } else { 1 }).collect();
    numbers.cast(DType::I64)?.reshaped(&column)?.expanded(batch)?.reshaped(&[batch.numel()])
}
