//! How products of queries and keys become weights, and attention composed of other ops.

use crate::backend::{AttentionDropout, Band, Distribution, Draw};
use crate::error::Result;
use crate::pointwise::{Signature, pointwise};
use crate::value::Fresh;
use crate::{DType, Keep, Scalar, Tensor};

/// Each is `[batch, heads, rows, width]`.
pub(super) struct Operands {
    pub query: Tensor,
    pub key: Tensor,
    pub value: Tensor,
}

/// The fields of [`Attention`](crate::backend::Attention) beside its operands. The mask has four dimensions, and is
/// not yet broadcast.
#[derive(Clone)]
pub(super) struct Scoring {
    pub mask: Option<Tensor>,
    pub band: Band,
    pub shifts: Option<Tensor>,
    pub key_lengths: Option<Tensor>,
    pub scale: f64,
    pub soft_cap: Option<f64>,
    pub dropout: Option<AttentionDropout>,
}

pub(super) fn masked(scores: &Tensor, mask: &Tensor) -> Result<Tensor> {
    pointwise([scores, mask], scores.dtype(), |[score, entry]| {
        if mask.dtype() == DType::Bool { entry.select(score, f64::NEG_INFINITY) } else { score + entry }
    })
}

/// `left @ right` for each head, widened. The heads that share one of `right` are stacked as rows, so none is repeated.
pub(super) fn grouped_product(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let ((batch, heads, rows, inner), (_, shared_heads, _, columns)) = (left.dims4()?, right.dims4()?);
    let stacked = [batch, shared_heads, heads.checked_div(shared_heads).unwrap_or(1) * rows, inner];
    left.widened()?.reshaped(&stacked)?.matmul(&right.widened()?)?.reshaped(&[batch, heads, rows, columns])
}

impl Scoring {
    pub fn composed(&self, Operands { query, key, value }: &Operands) -> Result<Tensor> {
        let weights = self.dropped(self.weights(query, key)?, 0)?;
        grouped_product(&weights, &self.without_stale(value)?)?.cast(query.dtype())
    }

    /// `[batch, heads, queries, keys]`, before dropout.
    pub fn weights(&self, query: &Tensor, key: &Tensor) -> Result<Tensor> {
        let products = grouped_product(query, &self.without_stale(key)?.mt()?)?;
        let mut scores = match self.soft_cap {
            Some(cap) => pointwise([&products], products.dtype(), |[x]| (x * (self.scale / cap)).tanh() * cap)?,
            None => products.mul(self.scale)?,
        };
        let (_, _, queries, keys) = scores.dims4()?;
        if let Some(mask) = &self.mask {
            scores = masked(&scores, mask)?;
        }
        let varies = self.shifts.is_some() || self.key_lengths.is_some();
        let hides_the_past = self.band.lowest > 1 - queries as i64;
        if varies || hides_the_past {
            scores = masked(&scores, &self.visible(&scores)?)?;
        } else if self.band.highest < keys as i64 - 1 {
            scores = masked(&scores, &Tensor::lower_triangle(queries, keys, self.band.highest, query.device())?)?;
        }
        let may_see_nothing = self.mask.is_some() || varies || hides_the_past;
        if may_see_nothing && keys > 0 { softmax_or_zeros(&scores) } else { scores.softmax(-1) }
    }

    /// Bools that broadcast to `scores`: the band, within each row's length.
    fn visible(&self, scores: &Tensor) -> Result<Tensor> {
        let ((_, _, queries, keys), device) = (scores.dims4()?, scores.device());
        let for_rows = |numbers: &Option<Tensor>, default: usize| match numbers {
            Some(numbers) => numbers.reshaped(&[numbers.numel(), 1, 1, 1]),
            None => Tensor::full((), default, DType::I64, device),
        };
        let (query, key) = (Tensor::positions(queries, device)?.unsqueeze(1)?, Tensor::positions(keys, device)?);
        let (shift, length) = (for_rows(&self.shifts, 0)?, for_rows(&self.key_lengths, keys)?);
        let [lowest, highest, least_shift, greatest_shift] =
            [self.band.lowest, self.band.highest, -Band::MAX_SHIFT, Band::MAX_SHIFT].map(Scalar::from);
        let signature = Signature::new(DType::I64, DType::Bool);
        pointwise([&query, &key, &shift, &length], signature, |[query, key, shift, length]| {
            let ahead = key - query - shift.max(least_shift).min(greatest_shift);
            ahead.ge(lowest).and(ahead.le(highest)).and(key.lt(length))
        })
    }

    /// Keys or values, with zeros past each row's length: a weight of 0 would not hide a NaN.
    pub fn without_stale(&self, rows: &Tensor) -> Result<Tensor> {
        let Some(lengths) = &self.key_lengths else { return Ok(rows.clone()) };
        let positions = Tensor::positions(rows.dims()[2], rows.device())?.unsqueeze(1)?;
        let exists = positions.lt(&lengths.reshaped(&[lengths.numel(), 1, 1, 1])?)?;
        pointwise([rows, &exists], rows.dtype().widened(), |[element, exists]| exists.select(element, 0.0))
    }

    /// Applies dropout to a run of the weights that starts at the row-major position `first`.
    pub fn dropped(&self, weights: Tensor, first: usize) -> Result<Tensor> {
        let Some(dropout) = self.dropout.filter(|_| weights.numel() > 0) else { return Ok(weights) };
        let (device, skipped) = (weights.device(), first % 4);
        let draw = Draw { first_block: dropout.draw.first_block.wrapping_add(first as u64 / 4), ..dropout.draw };
        let mut fractions = Fresh::new(&[skipped + weights.numel()], DType::F32, device)?;
        device.launch("random", |backend| backend.random(draw, Distribution::Uniform, fractions.view_mut()))?;
        let fractions = fractions.finish().narrow(0, skipped, weights.numel())?.reshaped(weights.dims())?;
        // The backward pass keeps the mask, which as bool is a quarter of the size.
        let kept = fractions.ge(dropout.p)?.evaluated()?;
        pointwise([&weights, &kept], weights.dtype(), |[weight, kept]| weight * (kept * dropout.gain()))
    }
}

/// A row of -inf is replaced before the softmax as well as after it, so that its gradient is 0 and not NaN.
fn softmax_or_zeros(scores: &Tensor) -> Result<Tensor> {
    let max = scores.detach().amax(Keep(-1))?;
    let blanked = |x: &Tensor| pointwise([x, &max], x.dtype(), |[x, max]| max.eq(f64::NEG_INFINITY).select(0.0, x));
    blanked(&blanked(scores)?.softmax(-1)?)
}
