//! The exponential, and the functions that are built on it.

use std::f64::consts::LOG2_E;

use super::{LN_2, ROUNDER, polynomial};
use crate::simd::Vector;

/// Picks the constant for the lanes' type.
#[inline(always)]
pub(super) fn by_width<V: Vector, T>(single: T, double: T) -> T {
    if size_of::<V::Scalar>() == 4 { single } else { double }
}

/// Writes `exp(x)` as `2^n (1 + p)`. Returns a number whose low bits are `n`, and `p`.
#[inline(always)]
pub(super) fn split<V: Vector>(x: V) -> (V, V) {
    let rounded = x.mul_add(V::constant(LOG2_E), rounder());
    let n = rounded - rounder();
    (rounded, expm1_near_zero(n.mul_add(V::constant(-LN_2[1]), n.mul_add(V::constant(-LN_2[0]), x))))
}

#[inline(always)]
fn rounder<V: Vector>() -> V {
    V::constant(by_width::<V, _>(ROUNDER, 1.5 * (1u64 << 52) as f64))
}

/// For `r` within half of ln 2.
#[inline(always)]
fn expm1_near_zero<V: Vector>(r: V) -> V {
    let tail = if by_width::<V, _>(true, false) { polynomial(r, SINGLE_TAIL) } else { polynomial(r, TAYLOR_TAIL) };
    (r * r).mul_add(tail, r)
}

/// (exp(r) - 1 - r) / r^2
const SINGLE_TAIL: [f64; 5] = [0.499_999_97, 0.166_665_46, 0.041_667_435, 0.008_366_259, 0.001_387_064_6];

/// 1/2!, 1/3!, ...
const TAYLOR_TAIL: [f64; 12] = {
    let (mut terms, mut k) = ([0.5; 12], 1);
    while k < terms.len() {
        terms[k] = terms[k - 1] / (k + 2) as f64;
        k += 1;
    }
    terms
};

/// Moves a whole number from the low bits to the exponent's, where adding it multiplies by that power of two.
#[inline(always)]
pub(super) fn to_exponent<V: Vector>(rounded: V) -> V {
    rounded.bits_shl(by_width::<V, _>(23, 52))
}

/// Within 1.5 ULP, in `f64` too.
#[inline(always)]
pub(crate) fn exp<V: Vector>(x: V) -> V {
    let (low, high) = by_width::<V, _>((-104.5, 89.0), (-746.0, 710.0));
    let (rounded, p) = split(V::constant(high).lesser_or(V::constant(low).greater_or(x)));
    join(rounded, p)
}

/// Within 1.5 ULP, in `f64` too, and exact for whole numbers.
#[inline(always)]
pub(crate) fn exp2<V: Vector>(x: V) -> V {
    let (low, high) = by_width::<V, _>((-151.0, 128.0), (-1076.0, 1024.0));
    let x = V::constant(high).lesser_or(V::constant(low).greater_or(x));
    let rounded = x + rounder();
    join(rounded, expm1_near_zero((x - (rounded - rounder())) * V::constant(std::f64::consts::LN_2)))
}

/// The inverse of [`split`].
#[inline(always)]
fn join<V: Vector>(rounded: V, p: V) -> V {
    // Two factors, since 2^n itself is out of range at both ends.
    let (one, half) = (V::constant(1.0), to_exponent(rounded.bits_shr(1)));
    let (first, second) = (one.bits_add(half), one.bits_add(to_exponent(rounded).bits_sub(half)));
    p.mul_add(first, first) * second
}

/// A faster [`exp`] for `x <= 0` or NaN, as in a softmax. It gives 0 where the result is about to become subnormal.
#[inline(always)]
pub(crate) fn exp_nonpositive<V: Vector>(x: V) -> V {
    let low = V::constant(by_width::<V, _>(-87.0, -708.0));
    let (rounded, p) = split(low.greater_or(x));
    let scale = V::constant(1.0).bits_add(to_exponent(rounded));
    V::select(x.lt(low), V::zero(), p.mul_add(scale, scale))
}

/// Within 2 ULP.
#[inline(always)]
pub(crate) fn expm1<V: Vector<Scalar = f32>>(x: V) -> V {
    let (rounded, p) = split(V::splat(89.0).lesser_or(V::splat(-20.0).greater_or(x)));
    // Half of the result, since 2^n itself can overflow.
    let scale = V::splat(0.5).bits_add(to_exponent(rounded));
    let half = p.mul_add(scale, scale - V::splat(0.5));
    V::select(x.abs().lt(V::splat(1e-8)), x, half + half)
}

/// Within 3 ULP, and exactly 1 from 10 on.
#[inline(always)]
pub(crate) fn tanh<V: Vector<Scalar = f32>>(x: V) -> V {
    // With h = (exp(2a) - 1) / 2 it is h / (h + 1). This is `split` with the factors of 2 folded into the constants.
    let (half, a) = (V::splat(0.5), V::splat(10.0).lesser_or(x.abs()));
    let rounded = a.mul_add(V::constant(2.0 * LOG2_E), V::constant(ROUNDER));
    let r = (rounded - V::constant(ROUNDER)).mul_add(V::constant(-std::f64::consts::LN_2 / 2.0), a);
    let [c0, c1, c2, c3, c4] = SINGLE_TAIL;
    let p = (r * r).mul_add(polynomial(r, [2.0 * c0, 4.0 * c1, 8.0 * c2, 16.0 * c3, 32.0 * c4]), r);
    let scale = V::splat(1.0).bits_add(to_exponent(rounded));
    let h = p.mul_add(scale, scale.mul_add(half, -half));
    (h / (h + V::splat(1.0))).bit_or(x.bit_and(V::splat(-0.0)))
}

/// Within 3 ULP, in `f64` too.
#[inline(always)]
pub(crate) fn sigmoid<V: Vector>(x: V) -> V {
    let (one, small) = (V::constant(1.0), exp(x.bit_or(V::constant(-0.0))));
    V::select(x.lt(V::zero()), small, one) / (one + small)
}
