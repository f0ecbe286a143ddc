//! The arithmetic of reductions: combining runs of numbers of one class.

use std::hint::select_unpredictable;

use bytemuck::Pod;
use tensor_core::backend::ReduceOp;

use crate::map::{TILE, tiles};
use crate::simd::{CACHE_LINE, MAX_LANES, Mask, Real, Simd, Vector, inlined, prefetch};

/// In bytes.
const PREFETCH_DISTANCE: usize = 1024;

/// A shorter row is combined faster in order than across the lanes of a vector.
const FEWEST_FOR_VECTORS: usize = 8;

/// A class's type.
pub(crate) trait Number: Pod + PartialOrd + Send + Sync {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

macro_rules! numbers {
    ($($type:ty: $plus:expr, $times:expr;)+) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )+};
}

numbers! {
    f32: std::ops::Add::add, std::ops::Mul::mul;
    f64: std::ops::Add::add, std::ops::Mul::mul;
    i64: i64::wrapping_add, i64::wrapping_mul;
    u64: u64::wrapping_add, u64::wrapping_mul;
}

/// The loops of an op.
#[derive(Clone, Copy)]
pub(super) struct Fold<T> {
    op: ReduceOp,
    along: fn(ReduceOp, &mut [T], &[T]),
    across: fn(ReduceOp, &mut [T], &[T]),
    add_tiles: fn(ReduceOp, &mut RowTotal<T>, &[T]),
    track: Track<T>,
}

/// What the tiles of a row have come to so far.
pub(super) struct RowTotal<T> {
    lanes: [T; MAX_LANES],
    count: usize,
}

impl<T: Number> RowTotal<T> {
    pub fn new() -> Self {
        RowTotal { lanes: [T::zeroed(); MAX_LANES], count: 0 }
    }
}

type Track<T> = fn(bool, &mut [T], &mut [i64], &[T], i64);

/// Evaluates `$body` with `$combine` standing for the op's function, out of the four that are given.
macro_rules! with_op {
    ($op:expr, [$sum:expr, $product:expr, $max:expr, $min:expr], $combine:ident => $body:expr) => {
        with_op!(@arms $op, $combine, $body,
            ReduceOp::Sum => $sum, ReduceOp::Prod => $product,
            ReduceOp::Max | ReduceOp::ArgMax => $max, ReduceOp::Min | ReduceOp::ArgMin => $min)
    };
    (@arms $op:expr, $combine:ident, $body:expr, $($pattern:pat => $function:expr),+) => {
        match $op {
            $($pattern => {
                let $combine = $function;
                $body
            })+
        }
    };
}

impl<T: Number> Fold<T> {
    pub fn of_integers<S: Simd>(op: ReduceOp) -> Self
    where
        T: Ord,
    {
        Fold {
            op,
            along: |op, totals, values| {
                S::vectorize(
                    #[inline(always)]
                    || {
                        with_op!(op, [T::plus, T::times, T::max, T::min], combine => {
                            for (row, total) in values.chunks(values.len() / totals.len()).zip(totals) {
                                let (&last, others) = row.split_last().expect("a row has values");
                                *total = others.iter().copied().fold(last, combine);
                            }
                        })
                    },
                )
            },
            across: |op, totals, values| {
                S::vectorize(
                    #[inline(always)]
                    || {
                        with_op!(op, [T::plus, T::times, T::max, T::min], combine => {
                            totals.iter_mut().zip(values).for_each(|(total, &value)| *total = combine(*total, value));
                        })
                    },
                )
            },
            add_tiles: |op, row, values| {
                let fold = Self::of_integers::<S>(op);
                let total = fold.all(values);
                row.lanes[0] =
                    if std::mem::replace(&mut row.count, 1) == 0 { total } else { fold.all(&[row.lanes[0], total]) };
            },
            track: |max, best, rows, values, row| {
                S::vectorize(
                    #[inline(always)]
                    || track_each(max, best, rows, values, row),
                )
            },
        }
    }

    pub fn of_floats<S: Simd>(op: ReduceOp) -> Self
    where
        T: Real,
    {
        Fold {
            op,
            along: |op, totals, values| {
                S::vectorize(
                    #[inline(always)]
                    || along::<T::Vector<S>>(op, totals, values),
                )
            },
            across: |op, totals, values| {
                S::vectorize(
                    #[inline(always)]
                    || across::<T::Vector<S>>(op, totals, values),
                )
            },
            add_tiles: |op, row, values| {
                S::vectorize(
                    #[inline(always)]
                    || add_tiles::<T::Vector<S>>(op, row, values),
                )
            },
            track: |max, best, rows, values, row| {
                S::vectorize(
                    #[inline(always)]
                    || track::<T::Vector<S>>(max, best, rows, values, row),
                )
            },
        }
    }

    /// Replaces each of `totals` by the combination of one of the equal parts of `values`.
    #[inline]
    pub fn along(&self, totals: &mut [T], values: &[T]) {
        (self.along)(self.op, totals, values);
    }

    #[inline]
    pub fn all(&self, values: &[T]) -> T {
        let mut total = [T::zeroed()];
        self.along(&mut total, values);
        total[0]
    }

    /// Adds the next tiles of a row whose values do not lie together. It gives the bits of [`Fold::along`].
    #[inline]
    pub fn add_tiles(&self, row: &mut RowTotal<T>, values: &[T]) {
        (self.add_tiles)(self.op, row, values);
    }

    #[inline]
    pub fn finish(&self, row: &RowTotal<T>) -> T {
        self.all(&row.lanes[..row.count])
    }

    /// Combines each of `values` into the total at its position.
    #[inline]
    pub fn across(&self, totals: &mut [T], values: &[T]) {
        (self.across)(self.op, totals, values);
    }

    /// For the position of an extreme: each of `values` that beats the best in its place replaces it, and notes `row`.
    #[inline]
    pub fn track(&self, best: &mut [T], rows: &mut [i64], values: &[T], row: i64) {
        (self.track)(self.op == ReduceOp::ArgMax, best, rows, values, row);
    }

    /// Whether `value` is the greater, or for a minimum the lesser. NaN beats any number.
    pub fn beats(&self, value: T, other: T) -> bool {
        beats(self.op == ReduceOp::ArgMax, value, other)
    }
}

#[inline(always)]
pub(crate) fn beats<T: Number>(max: bool, value: T, other: T) -> bool {
    !other.is_nan() & (value.is_nan() | if max { value > other } else { value < other })
}

#[inline(always)]
fn track_each<T: Number>(max: bool, best: &mut [T], rows: &mut [i64], values: &[T], row: i64) {
    for ((best, at), &value) in best.iter_mut().zip(rows).zip(values) {
        let wins = beats(max, value, *best);
        (*best, *at) = (select_unpredictable(wins, value, *best), select_unpredictable(wins, row, *at));
    }
}

/// A new best soon becomes rare, so most vectors are only compared.
#[inline(always)]
fn track<V: Vector<Scalar: Number>>(
    max: bool,
    best: &mut [V::Scalar],
    rows: &mut [i64],
    values: &[V::Scalar],
    row: i64,
) {
    for (start, values) in (0..).step_by(V::LANES).zip(values.chunks(V::LANES)) {
        let (new, old) = (V::load_partial(values), V::load_partial(&best[start..start + values.len()]));
        if !(if max { new.le(old) } else { new.ge(old) }).all() {
            track_each(max, &mut best[start..], &mut rows[start..], values, row);
        }
    }
}

/// Each op on vectors, with the value that it leaves alone.
macro_rules! with_vector_op {
    ($op:expr, $combine:ident => $body:expr) => {
        with_op!($op, [
            (inlined!(|a: V, b: V| a + b), V::zero()),
            (inlined!(|a: V, b: V| a * b), V::constant(1.0)),
            (inlined!(|a: V, b: V| b.max(a)), V::constant(f64::NEG_INFINITY)),
            (inlined!(|a: V, b: V| b.min(a)), V::constant(f64::INFINITY))
        ], $combine => $body)
    };
}

#[inline(always)]
fn across<V: Vector>(op: ReduceOp, totals: &mut [V::Scalar], values: &[V::Scalar]) {
    let length = totals.len().min(values.len());
    let (mut totals, mut values) =
        (totals[..length].chunks_exact_mut(V::LANES), values[..length].chunks_exact(V::LANES));
    with_vector_op!(op, op => {
        let (combine, _) = op;
        for (totals, values) in (&mut totals).zip(&mut values) {
            combine(V::load(totals), V::load(values)).store(totals);
        }
        if let totals @ [_, ..] = totals.into_remainder() {
            combine(V::load_partial(totals), V::load_partial(values.remainder())).store_partial(totals);
        }
    });
}

/// With the length known, the compiler puts a row in each lane.
#[inline(always)]
fn short_rows<T: Number>(op: ReduceOp, length: usize, totals: &mut [T], values: &[T]) {
    let greater = inlined!(|a: T, b: T| select_unpredictable(b.is_nan() | (b > a), b, a));
    let lesser = inlined!(|a: T, b: T| select_unpredictable(b.is_nan() | (b < a), b, a));
    // Like a longer one, a sum starts from +0.
    let first = inlined!(|value: T| if op == ReduceOp::Sum { T::zeroed().plus(value) } else { value });
    with_op!(op, [T::plus, T::times, greater, lesser], combine => {
        let mut run = inlined!(|length: usize| for (total, row) in totals.iter_mut().zip(values.chunks_exact(length)) {
            *total = row[1..].iter().copied().fold(first(row[0]), combine);
        });
        match length {
            2 => run(2),
            3 => run(3),
            4 => run(4),
            _ => run(length),
        }
    })
}

/// Four chains hide each other's latency.
#[inline(always)]
fn lanes_of<V: Vector>(tile: &[V::Scalar], combine: impl Fn(V, V) -> V, neutral: V, prefetches: bool) -> V {
    let (mut chains, mut fours) = ([neutral; 4], tile.chunks_exact(4 * V::LANES));
    for four in &mut fours {
        for (index, chain) in chains.iter_mut().enumerate() {
            if prefetches && (index * size_of::<V>()).is_multiple_of(CACHE_LINE) {
                prefetch(four.as_ptr().wrapping_byte_add(index * size_of::<V>() + PREFETCH_DISTANCE));
            }
            *chain = combine(*chain, V::load(&four[index * V::LANES..]));
        }
    }
    let mut lanes = combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
    for rest in fours.remainder().chunks(V::LANES) {
        lanes = combine(lanes, V::load_partial_or(rest, neutral));
    }
    lanes
}

#[inline(always)]
fn add_tiles<V: Vector>(op: ReduceOp, row: &mut RowTotal<V::Scalar>, values: &[V::Scalar]) {
    with_vector_op!(op, op => for tile in values.chunks(TILE) {
        let ((combine, neutral), is_first) = (op, std::mem::replace(&mut row.count, V::LANES) == 0);
        let part = lanes_of(tile, combine, neutral, true);
        if is_first { part } else { combine(V::load(&row.lanes), part) }.store(&mut row.lanes);
    });
}

#[inline(always)]
fn along<V: Vector<Scalar: Number>>(op: ReduceOp, totals: &mut [V::Scalar], values: &[V::Scalar]) {
    let length = if totals.len() == 1 { values.len() } else { values.len() / totals.len() };
    if length < V::LANES.min(FEWEST_FOR_VECTORS) {
        return short_rows(op, length, totals, values);
    }
    // The rows of the two halves take turns, since memory serves two streams faster. Prefetching would slow that.
    let (half, is_alone) = (totals.len().div_ceil(2), totals.len() == 1);
    with_vector_op!(op, op => for first in 0..half {
        let ((combine, neutral), mut lanes) = (op, [op.1; 2]);
        let count = if first + half < totals.len() { 2 } else { 1 };
        for tile in tiles(0..length) {
            for (turn, lanes) in lanes.iter_mut().enumerate().take(count) {
                let part = lanes_of(&values[(first + turn * half) * length..][tile.clone()], combine, neutral, is_alone);
                *lanes = if tile.start == 0 { part } else { combine(*lanes, part) };
            }
        }
        for (turn, lanes) in lanes.iter().enumerate().take(count) {
            totals[first + turn * half] = lanes.reduce(combine);
        }
    });
}
