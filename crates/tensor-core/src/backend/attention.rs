//! The arguments of the kernels for attention and for rotary embeddings.

use super::{Draw, View, ViewMut};

/// Query `i` sees the keys `i + lowest..=i + highest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band {
    pub lowest: i64,
    pub highest: i64,
}

impl Band {
    /// A bound that hides nothing, however the band is shifted.
    pub const FAR: i64 = 1 << 61;
    /// A greater shift counts as this one, so that no sum of bounds, shifts and positions overflows.
    pub const MAX_SHIFT: i64 = 1 << 60;
    pub const ALL: Band = Band { lowest: -Band::FAR, highest: Band::FAR };

    /// For queries that stand `shift` positions later.
    pub fn shifted(self, shift: i64) -> Band {
        let shift = shift.clamp(-Band::MAX_SHIFT, Band::MAX_SHIFT);
        Band { lowest: self.lowest + shift, highest: self.highest + shift }
    }
}

/// Dropout of the weights `[batch, heads, queries, keys]`: the one at the row-major position `i` meets word `i` of `draw`.
#[derive(Clone, Copy, Debug)]
pub struct AttentionDropout {
    pub p: f64,
    pub draw: Draw,
}

impl AttentionDropout {
    /// A weight is kept if the top 24 bits of its word are at least this: if its uniform `f32` is at least `p`.
    pub fn threshold(self) -> u32 {
        (self.p as f32 * (1 << 24) as f32).ceil() as u32
    }

    /// What a kept weight is multiplied by.
    pub fn gain(self) -> f64 {
        if self.p < 1.0 { 1.0 / (1.0 - self.p) } else { 0.0 }
    }
}

/// `dropout(softmax(soft_cap(scale * query @ key^T) + mask)) @ value`. A query that sees no key gives zeros, and has no
/// gradient.
///
/// All views, outputs and gradients too, have unit stride along the last dimension and any stride along the others;
/// the mask has any layout. Query head `h` uses key head `h / (heads / key_heads)`.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// `[batch, heads, queries, width]`
    pub query: View<'a>,
    /// `[batch, key_heads, keys, width]`
    pub key: View<'a>,
    /// `[batch, key_heads, keys, value_width]`
    pub value: View<'a>,
    /// Broadcast to `[batch, heads, queries, keys]`: bool, where true is visible, or added, in the query's dtype or widened.
    pub mask: Option<View<'a>>,
    pub band: Band,
    /// `i64` `[batch]`, with any stride: how far each row's band is [`shifted`](Band::shifted).
    pub shifts: Option<View<'a>>,
    /// `i64` `[batch]`, with any stride and any values. Keys and values from there on are not read, and their gradients
    /// are 0.
    pub key_lengths: Option<View<'a>>,
    pub scale: f64,
    /// If given, a scaled product `s` becomes `cap * tanh(s / cap)`.
    pub soft_cap: Option<f64>,
    pub dropout: Option<AttentionDropout>,
}

pub struct AttentionGradients<'a> {
    pub query: ViewMut<'a>,
    pub key: ViewMut<'a>,
    pub value: ViewMut<'a>,
}

/// Turns pair `i` of a row at position `p` by `(p + offset) * steps[i]`, which wraps, in 2^-64 of a turn, and multiplies
/// it by `factor`. The pair is the features `i` and `i + steps.len()`; those beyond all pairs stay as they are.
#[derive(Clone, Copy)]
pub struct Rotation<'a> {
    pub steps: &'a [i64],
    /// `i64`, `[batch, rows]`, in any layout.
    pub positions: View<'a>,
    pub offset: i64,
    pub factor: f64,
}

/// New positions of a cache. Row `r` of item `b` stands at `start + starts[b] + r`: that is its position for a
/// [`Rotation`] by `steps`, `offset` and `factor`, and its place in the cache, which has room for it.
#[derive(Clone, Copy)]
pub struct CacheStep<'a> {
    /// `[batch, heads, rows, width]`, in any layout, like the next two.
    pub query: View<'a>,
    /// `[batch, key_heads, rows, width]`
    pub key: View<'a>,
    /// With the shape of `key`.
    pub value: View<'a>,
    pub start: usize,
    /// `i64` `[batch]`, contiguous.
    pub starts: Option<View<'a>>,
    pub steps: &'a [i64],
    pub offset: i64,
    pub factor: f64,
}
