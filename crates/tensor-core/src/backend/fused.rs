//! Kernels that a backend may have. Where it declines, core composes the op from the primitives.

#![allow(unused_variables, reason = "the defaults decline, and the names document the arguments")]

use super::{
    Attention, AttentionGradients, CacheStep, Recurrence, RecurrenceGradients, RecurrenceInputs, Rotation, View,
    ViewMut,
};
use crate::Result;

/// A kernel that declines has written nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    Done,
    Declined,
}

/// A window that slides over depth, height and width. Ops with fewer dimensions have leading ones of size 1.
///
/// Along each, output `o` and tap `t` meet input `o * stride + t * dilation - padding[0]`, if that exists. The
/// output's own sizes say how far the window goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: [usize; 3],
    pub stride: [usize; 3],
    pub dilation: [usize; 3],
    /// Before and after.
    pub padding: [[usize; 2]; 3],
}

/// Weighted sums of rows: `output[o, p, i]` is the sum over `k` of `weights[o, p, k] * input[o, rows[o, p, k], i]`. All
/// are contiguous.
#[derive(Clone, Copy)]
pub struct Blend<'a> {
    /// `[outer, size, inner]`.
    pub input: View<'a>,
    /// `i64` `[outer or 1, count, taps]`, each under `size`. A tap of -1 is left out.
    pub rows: View<'a>,
    pub weights: View<'a>,
}

/// The slope of the cubic filter at a distance of 1. PyTorch takes it from OpenCV.
pub const CUBIC_SLOPE: f64 = -0.75;

/// Pictures, and where to read them. Pixel `i` lies at position `i`, and all outside a picture is 0.
#[derive(Clone, Copy)]
pub struct Sampling<'a> {
    /// `[n, channels, height, width]`
    pub pictures: View<'a>,
    /// Along the width and along the height, each `[n, count]`.
    pub positions: [View<'a>; 2],
    /// The pixels that are read along each: 1 for the nearest, 2 for a linear and 4 for a cubic filter.
    pub taps: usize,
}

/// Bag `b` is the table's rows `indices[bounds[b]..bounds[b + 1]]`.
#[derive(Clone, Copy)]
pub struct Bags<'a> {
    /// `[rows, width]`
    pub table: View<'a>,
    /// `i64`, like the bounds. Neither has been checked: a kernel declines what is not valid.
    pub indices: View<'a>,
    pub bounds: View<'a>,
    /// A factor for each index.
    pub weights: Option<View<'a>>,
    /// A row that counts as absent.
    pub skipped: Option<usize>,
    pub averages: bool,
}

/// A discrete Fourier transform of `length` samples, times `scale`.
#[derive(Clone, Copy, Debug)]
pub struct Fourier {
    pub kind: FourierKind,
    pub length: usize,
    pub scale: f64,
}

/// The real kinds have the first `length / 2 + 1` bins, and multiply those whose conjugates are left out by `interior`.
/// So each kind is the adjoint of its neighbour.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FourierKind {
    /// Sums with `exp(-2 pi i j k / length)`.
    Forward,
    /// Sums with the conjugates of those.
    Inverse,
    FromReal {
        interior: f64,
    },
    /// The real part of the inverse sums over the bins that there are.
    ToReal {
        interior: f64,
    },
}

/// Relates an input `[n, c_in, d, h, w]`, a weight `[c_out, c_in / groups, window.size..]` and an output
/// `[n, c_out, d', h', w']`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub window: Window,
    pub groups: usize,
}

/// Layer norm, or RMS norm if not `centred`, of each row.
#[derive(Clone, Copy)]
pub struct RowNorm<'a> {
    /// `[rows, length]`
    pub input: View<'a>,
    /// `[length]`
    pub weight: Option<View<'a>>,
    pub centred: bool,
    pub eps: f64,
}

/// One value for each row or channel.
pub struct NormStatistics<V> {
    /// Zeros if the norm is not centred.
    pub mean: V,
    /// `1 / sqrt(variance + eps)`
    pub inverse_deviation: V,
}

/// The gradients that are wanted. Those of weight and bias have the widened dtype.
pub struct NormGradients<'a> {
    pub input: Option<ViewMut<'a>>,
    pub weight: Option<ViewMut<'a>>,
    pub bias: Option<ViewMut<'a>>,
}

/// Attention aside, every view is contiguous. The views of a call have one float dtype, except that statistics are
/// widened: `f32` for halves. `grad` is the gradient of the forward kernel's output. A backward kernel may be asked
/// only if its forward kernel ran, and may still decline.
pub trait FusedKernels {
    /// Softmax, or its `log`, along the middle of `[outer, length, inner]`. A row of -inf gives NaN.
    fn softmax(&self, input: View<'_>, log: bool, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    fn softmax_backward(&self, output: View<'_>, grad: View<'_>, log: bool, result: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// The statistics `max` and `ln(sum(exp(x - max)))` of each of `[rows, length]`, reading memory once. With one
    /// `map` for the gradient, this is cross entropy.
    fn softmax_statistics(&self, input: View<'_>, max: ViewMut<'_>, log_sum: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    fn row_norm(
        &self,
        norm: RowNorm<'_>,
        bias: Option<View<'_>>,
        output: ViewMut<'_>,
        statistics: NormStatistics<ViewMut<'_>>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    fn row_norm_backward(
        &self,
        norm: RowNorm<'_>,
        statistics: NormStatistics<View<'_>>,
        grad: View<'_>,
        gradients: NormGradients<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// For each of `[rows, length]`, the `i64` positions that `argsort` would put from column `first` on, as many as
    /// `positions` has columns. The input may have any dtype.
    fn select_ranks(&self, input: View<'_>, descending: bool, first: usize, positions: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// The statistics of each channel of `[n, channels, positions]`; the variance is the population's. Batch norm
    /// applies them with a `map`, which fuses with the activation after it.
    fn channel_moments(&self, input: View<'_>, mean: ViewMut<'_>, variance: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// The gradients of batch norm in training, where the statistics depend on the input. `weight` is widened, and
    /// so is `grad` under `autocast`.
    fn batch_norm_backward(
        &self,
        input: View<'_>,
        weight: Option<View<'_>>,
        statistics: NormStatistics<View<'_>>,
        grad: View<'_>,
        gradients: NormGradients<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// `bias` is `[c_out]`.
    fn convolve(
        &self,
        convolution: &Convolution,
        input: View<'_>,
        weight: View<'_>,
        bias: Option<View<'_>>,
        output: ViewMut<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// The gradient of the input, which is also the transposed convolution; so it is asked on its own too.
    fn convolve_backward_input(
        &self,
        convolution: &Convolution,
        grad: View<'_>,
        weight: View<'_>,
        result: ViewMut<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    fn convolve_backward_weight(
        &self,
        convolution: &Convolution,
        input: View<'_>,
        grad: View<'_>,
        result: ViewMut<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Pools `[planes, d, h, w]`. The first of equal values wins, and NaN beats any number. `winners`, if wanted, gets
    /// the `i32` position of each within its plane. A window that meets no input gives -inf and position 0.
    fn max_pool(
        &self,
        window: &Window,
        input: View<'_>,
        output: ViewMut<'_>,
        winners: Option<ViewMut<'_>>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    fn max_pool_backward(
        &self,
        window: &Window,
        winners: View<'_>,
        grad: View<'_>,
        result: ViewMut<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Pools `[planes, d, h, w]`, without dilation. The divisor counts the taps that meet the input, and with
    /// `count_padding` those that meet the padding; never those beyond the padding.
    fn avg_pool(&self, window: &Window, count_padding: bool, input: View<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    fn avg_pool_backward(
        &self,
        window: &Window,
        count_padding: bool,
        grad: View<'_>,
        result: ViewMut<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Transforms along dimension 1 of a contiguous `f32` or `f64` input. Complex numbers are a last dimension of size
    /// 2: `[outer, length, inner, 2]`, or for the real kinds `[rows, length]` and `[rows, length / 2 + 1, 2]`.
    fn fft(&self, fourier: Fourier, input: View<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// `output` is `[outer, count, inner]`.
    fn blend(&self, blend: Blend<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// The gradients of the input and, where each of `outer` has its own, of the weights.
    fn blend_backward(
        &self,
        blend: Blend<'_>,
        grad: View<'_>,
        input: ViewMut<'_>,
        weights: Option<ViewMut<'_>>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// `output` is `[n, channels, count]`.
    fn sample(&self, sampling: Sampling<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    fn sample_backward(
        &self,
        sampling: Sampling<'_>,
        grad: View<'_>,
        pictures: Option<ViewMut<'_>>,
        positions: Option<[ViewMut<'_>; 2]>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Fills `[bags, width]` with each bag's sum or mean, which is 0 for an empty one. An `i64` output gets the table's
    /// row that holds the first maximum instead, or -1.
    fn reduce_bags(&self, bags: Bags<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// From each row of `[batch, m, k]` to each column of `[batch, k, n]`, as sums of squared differences.
    fn squared_distances(&self, rows: View<'_>, columns: View<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// The gradient of `rows`. With all three transposed and the first two swapped, that of the columns.
    fn squared_distances_backward(
        &self,
        rows: View<'_>,
        columns: View<'_>,
        grad: View<'_>,
        result: ViewMut<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Multiplies complex numbers that are pairs of `f32` or `f64`. `right` starts again when it ends.
    fn complex_product(&self, left: View<'_>, right: View<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Along the middle of `[outer, length, inner]`, the `i64` position of the greatest or least value so far. The last
    /// of equal values wins, and NaN beats any number. The input may have any dtype.
    fn running_extreme(&self, input: View<'_>, greatest: bool, positions: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Adaptive average pooling of `f32` planes `[count, height, width]`, or from the pooled planes its gradient. A
    /// backend that runs one runs the other.
    fn adaptive_mean(&self, source: View<'_>, is_gradient: bool, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Reverses the dimensions with a bit in `dims`. Both are contiguous, and have several elements.
    fn flip(&self, source: View<'_>, dims: u64, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Keeps either the elements of each matrix whose `column - row` is at most `diagonal`, or the others, and zeroes
    /// the rest. Both are contiguous.
    fn triangle(&self, source: View<'_>, keeps_lower: bool, diagonal: i64, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// For contiguous `values` `[rows, count]`, their `i64` places in ascending `sequences` `[rows, length]` of the
    /// same dtype: before equal entries, or with `right` after them. NaN is the greatest.
    fn search_sorted(
        &self,
        sequences: View<'_>,
        values: View<'_>,
        right: bool,
        places: ViewMut<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Fills `paths` `[frames + 1, states]` after its first row. A state's next value is its emission plus the
    /// `logsumexp` of its own value, the one before, and the one before that plus its `skip_cost`. Where the emission
    /// is minus infinity, so is the result, and the first two states are such. All are contiguous.
    fn alignment_paths(&self, emissions: View<'_>, skip_cost: View<'_>, paths: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// `output` is `[rows + states * batch, hidden]`: each step's hidden states, and then the last states. `saved`,
    /// wanted only before a backward pass, is `f32` `[rows, saved * hidden]`.
    fn recurrence(
        &self,
        recurrence: Recurrence<'_>,
        inputs: RecurrenceInputs<'_>,
        output: ViewMut<'_>,
        saved: Option<ViewMut<'_>>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    fn recurrence_backward(
        &self,
        recurrence: Recurrence<'_>,
        saved: View<'_>,
        grad: View<'_>,
        gradients: RecurrenceGradients<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// As [`Indexing::scatter`](super::Indexing::scatter), but keeps the greatest or the least value, or NaN.
    fn scatter_extreme(
        &self,
        target: ViewMut<'_>,
        dim: usize,
        index: View<'_>,
        source: View<'_>,
        greatest: bool,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Both are `[batch, heads, rows, width]`. The input may have any layout.
    fn rotate(&self, rotation: Rotation<'_>, input: View<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Turns the query into `query`, and puts the turned key and the plain value in their places in `keys` and
    /// `values`, `[batch, key_heads, capacity, width]`. The rest of those stays as it is.
    fn rotate_and_append(
        &self,
        step: CacheStep<'_>,
        query: ViewMut<'_>,
        keys: ViewMut<'_>,
        values: ViewMut<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// `output` is `[batch, heads, queries, value_width]`. `statistics`, wanted only before a backward pass, is a
    /// contiguous `[batch, heads, queries, 2]` that is the backend's own to fill: a row's maximum and its sum, say.
    fn attention(
        &self,
        attention: Attention<'_>,
        output: ViewMut<'_>,
        statistics: Option<ViewMut<'_>>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    fn attention_backward(
        &self,
        attention: Attention<'_>,
        output: View<'_>,
        statistics: View<'_>,
        grad: View<'_>,
        gradients: AttentionGradients<'_>,
    ) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }
}
