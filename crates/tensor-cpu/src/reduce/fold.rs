//! The arithmetic of reductions: combining runs of numbers of one class.

use bytemuck::Pod;
use tensor_core::backend::ReduceOp;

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

/// The two loops of an op. Their order of evaluation is fixed, whatever vectors the compiler gives them.
#[derive(Clone, Copy)]
pub(super) struct Fold<T> {
    /// Replaces each of `totals` by the combination of one of the equal parts of `values`.
    pub along: fn(totals: &mut [T], values: &[T]),
    /// Combines each of `values` into the total at its position.
    pub across: fn(totals: &mut [T], values: &[T]),
}

impl<T: Number> Fold<T> {
    pub fn new(op: ReduceOp) -> Self {
        macro_rules! fold {
            ($combine:expr) => {
                Fold {
                    along: |totals, values| along(totals, values, $combine),
                    across: |totals, values| across(totals, values, $combine),
                }
            };
        }
        match op {
            ReduceOp::Sum => fold!(T::plus),
            ReduceOp::Prod => fold!(T::times),
            ReduceOp::Max | ReduceOp::ArgMax => fold!(|a: T, b: T| if (a > b) | a.is_nan() { a } else { b }),
            ReduceOp::Min | ReduceOp::ArgMin => fold!(|a: T, b: T| if (a < b) | a.is_nan() { a } else { b }),
        }
    }

    #[inline]
    pub fn all(&self, values: &[T]) -> T {
        let mut total = [T::zeroed()];
        (self.along)(&mut total, values);
        total[0]
    }
}

#[inline(always)]
fn across<T: Copy>(totals: &mut [T], values: &[T], combine: impl Fn(T, T) -> T) {
    totals.iter_mut().zip(values).for_each(|(total, &value)| *total = combine(*total, value));
}

fn along<T: Number>(totals: &mut [T], values: &[T], combine: impl Fn(T, T) -> T + Copy) {
    const LANES: usize = 16;
    for (values, total) in values.chunks_exact(values.len() / totals.len()).zip(totals) {
        let (first, rest) = match values.as_chunks::<LANES>() {
            ([first, chunks @ ..], rest) => {
                let mut lanes = *first;
                chunks.iter().for_each(|chunk| across(&mut lanes, chunk, combine));
                // Keeps the compiler from shaping the loop above after the narrower steps below.
                let mut lanes = std::hint::black_box(lanes);
                for half in [8, 4, 2, 1] {
                    let (low, high) = lanes.split_at_mut(half);
                    across(low, high, combine);
                }
                (lanes[0], rest)
            }
            _ => (values[0], &values[1..]),
        };
        *total = rest.iter().fold(first, |total, &value| combine(total, value));
    }
}
