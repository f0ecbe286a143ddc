//! Vector loops over rows of any length.

use crate::simd::{Real, Vector, inlined, prefetch};

/// Sums leave the vectors for an `f64` after this many elements, so that their error does not grow with the length.
pub(super) const BLOCK: usize = 2048;

/// The part of a row that one vector covers.
#[derive(Clone, Copy)]
pub(super) struct Span {
    start: usize,
    length: usize,
}

impl Span {
    /// Zeros beyond the row.
    #[inline(always)]
    pub fn load<V: Vector>(self, row: &[V::Scalar]) -> V {
        V::load_partial(&row[self.start..self.start + self.length])
    }

    #[inline(always)]
    pub fn store<V: Vector>(self, row: &mut [V::Scalar], vector: V) {
        vector.store_partial(&mut row[self.start..self.start + self.length]);
    }

    /// Asks for the same span of the row that follows in memory.
    #[inline(always)]
    pub fn prefetch_next<T>(self, row: &[T]) {
        prefetch(row.as_ptr().wrapping_add(row.len() + self.start));
    }

    #[inline(always)]
    fn keep<V: Vector>(self, vector: V, otherwise: V) -> V {
        if self.length == V::LANES { vector } else { V::select(V::first_lanes(self.length), vector, otherwise) }
    }
}

#[inline(always)]
pub(super) fn for_each<V: Vector>(length: usize, mut body: impl FnMut(Span)) {
    let mut start = 0;
    while start + V::LANES <= length {
        body(Span { start, length: V::LANES });
        start += V::LANES;
    }
    if start < length {
        body(Span { start, length: length - start });
    }
}

/// Combines each of `K` terms over `start..end`, in two chains that hide each other's latency.
#[inline(always)]
fn fold<V: Vector, const K: usize>(
    mut start: usize,
    end: usize,
    identity: V,
    combine: impl Fn(V, V) -> V,
    terms: &mut impl FnMut(Span) -> [V; K],
) -> [V; K] {
    let mut chains = [[identity; K]; 2];
    while start + 2 * V::LANES <= end {
        for chain in &mut chains {
            let terms = terms(Span { start, length: V::LANES });
            for k in 0..K {
                chain[k] = combine(terms[k], chain[k]);
            }
            start += V::LANES;
        }
    }
    let [mut totals, other] = chains;
    while start < end {
        let span = Span { start, length: V::LANES.min(end - start) };
        let terms = terms(span);
        for k in 0..K {
            totals[k] = combine(span.keep(terms[k], identity), totals[k]);
        }
        start += V::LANES;
    }
    for k in 0..K {
        totals[k] = combine(other[k], totals[k]);
    }
    totals
}

/// The sums of `K` terms over a row.
#[inline(always)]
pub(super) fn sums<V: Vector, const K: usize>(length: usize, mut terms: impl FnMut(Span) -> [V; K]) -> [f64; K] {
    let (mut sums, block) = ([0.0; K], BLOCK.min(256 * V::LANES));
    for start in (0..length).step_by(block) {
        let totals = fold(start, length.min(start + block), V::zero(), inlined!(|a: V, b: V| a + b), &mut terms);
        for k in 0..K {
            sums[k] += totals[k].reduce_sum().to_f64();
        }
    }
    sums
}

/// The greatest element that is not NaN, or -inf.
#[inline(always)]
pub(super) fn greatest<V: Vector<Scalar = f32>>(row: &[f32]) -> f32 {
    let greater = inlined!(|a: V, b: V| a.greater_or(b));
    let [lanes] = fold(0, row.len(), V::splat(f32::NEG_INFINITY), greater, &mut inlined!(|at: Span| [at.load(row)]));
    lanes.reduce(greater)
}

/// The mean and the population's variance of all the rows that it is given, from one pass over them.
#[derive(Default)]
pub(super) struct Moments {
    count: f64,
    pub mean: f64,
    /// The sum of the squared distances from the mean.
    spread: f64,
}

impl Moments {
    /// Measures each block from the mean so far, so that a large mean cancels before anything is squared.
    #[inline(always)]
    pub fn add<V: Vector>(&mut self, row: &[V::Scalar]) {
        for block in row.chunks(BLOCK) {
            let count = block.len() as f64;
            if self.count == 0.0 {
                self.mean = sums::<V, 1>(block.len(), inlined!(|at: Span| [at.load(block)]))[0] / count;
            }
            let origin = V::Scalar::from_f64(self.mean);
            let [sum, squares] = sums(
                block.len(),
                inlined!(|at: Span| {
                    let distance = at.load::<V>(block) - V::splat(origin);
                    [distance, distance * distance]
                }),
            );
            // Chan, Golub and LeVeque's update.
            let (offset, share) = (sum / count, count / (self.count + count));
            let gap = origin.to_f64() - self.mean + offset;
            self.spread += squares - sum * offset + gap * gap * self.count * share;
            self.mean += gap * share;
            self.count += count;
        }
    }

    #[inline]
    pub fn variance(&self) -> f64 {
        if self.spread < 0.0 { 0.0 } else { self.spread / self.count }
    }
}
