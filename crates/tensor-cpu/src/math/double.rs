//! Functions of `f64` vectors, within 3 ULP, given a multiply-add that rounds once. They also serve the rarer functions
//! of `f32`.
//!
//! Each handles the arguments that are usual, and gives NaN for the others, which the caller then computes one by one.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, LOG2_E, LOG10_2, LOG10_E, PI, SQRT_2};

use super::exponential::{exp, split, to_exponent};
use super::{LN_2, polynomial};
use crate::simd::{Vector, inlined};

pub(crate) trait Doubles: Vector<Scalar = f64> {}

impl<V: Vector<Scalar = f64>> Doubles for V {}

/// `1 / (first + 2k)` for each `k`, times `sign` to the power of `k`.
const fn reciprocals<const N: usize>(first: usize, sign: f64) -> [f64; N] {
    let (mut terms, mut k, mut factor) = ([0.0; N], 0, 1.0);
    while k < N {
        terms[k] = factor / (first + 2 * k) as f64;
        (k, factor) = (k + 1, factor * sign);
    }
    terms
}

/// `-1 / first!`, `1 / (first + 2)!`, and so on.
const fn inverse_factorials<const N: usize>(first: usize) -> [f64; N] {
    let (mut terms, mut n, mut factorial) = ([0.0; N], 1, 1.0);
    while n < first + 2 * N - 1 {
        factorial *= n as f64;
        if n >= first && (n - first).is_multiple_of(2) {
            terms[(n - first) / 2] = if (n - first).is_multiple_of(4) { -1.0 } else { 1.0 } / factorial;
        }
        n += 1;
    }
    terms
}

#[inline(always)]
fn only_if<V: Doubles>(is_usual: V::Mask, result: V) -> V {
    V::select(is_usual, result, V::splat(f64::NAN))
}

#[inline(always)]
fn with_sign_of<V: Doubles>(magnitude: V, sign: V) -> V {
    magnitude.abs().bit_or(sign.bit_and(V::splat(-0.0)))
}

/// Writes `x` as `2^k m`, with `m` between the square roots of a half and of two. Returns `k` and `ln(m)`.
#[inline(always)]
fn exponent_and_log<V: Doubles>(x: V) -> (V, V) {
    let (one, root_half, whole) = (V::splat(1.0), V::splat(FRAC_1_SQRT_2), (1u64 << 52) as f64);
    let shifted = x.bits_add(one.bits_sub(root_half));
    let f = shifted.bit_and(V::splat_bits((1 << 52) - 1)).bits_add(root_half) - one;
    let k = shifted.bits_shr(52).bit_or(V::splat(whole)) - V::splat(whole + 1023.0);
    // ln(1 + f) is 2 atanh(s), and 2s is f - s f.
    let s = f / (f + V::splat(2.0));
    let tail = (s + s) * s * polynomial(s * s, const { reciprocals::<10>(3, 1.0) });
    (only_if(x.ge(V::splat(f64::MIN_POSITIVE)) & x.le(V::splat(f64::MAX)), k), s.mul_add(tail - f, f))
}

#[inline(always)]
pub(crate) fn log<V: Doubles>(x: V) -> V {
    let (k, rest) = exponent_and_log(x);
    k.mul_add(V::splat(LN_2[0]), k.mul_add(V::splat(LN_2[1]), rest))
}

#[inline(always)]
pub(crate) fn log2<V: Doubles>(x: V) -> V {
    let (k, rest) = exponent_and_log(x);
    rest.mul_add(V::splat(LOG2_E), k)
}

/// A result that may be whole is left to the system, which gives it exactly.
#[inline(always)]
pub(crate) fn log10<V: Doubles>(x: V) -> V {
    let (k, rest) = exponent_and_log(x);
    let result = rest.mul_add(V::splat(LOG10_E), k * V::splat(LOG10_2));
    only_if((result - result.round()).abs().gt(V::splat(1e-12)), result)
}

#[inline(always)]
pub(crate) fn log1p<V: Doubles>(x: V) -> V {
    let (one, sum) = (V::splat(1.0), x + V::splat(1.0));
    V::select(sum.eq(one), x, log(sum) + (x - (sum - one)) / sum)
}

#[inline(always)]
pub(crate) fn expm1<V: Doubles>(x: V) -> V {
    let (one, (rounded, p)) = (V::splat(1.0), split(V::splat(-60.0).greater_or(x)));
    let scale = one.bits_add(to_exponent(rounded));
    only_if(x.lt(V::splat(700.0)), with_sign_of(p.mul_add(scale, scale - one), x))
}

#[inline(always)]
pub(crate) fn tanh<V: Doubles>(x: V) -> V {
    let grown = expm1(V::splat(50.0).lesser_or(x.abs() + x.abs()));
    with_sign_of(grown / (grown + V::splat(2.0)), x)
}

#[inline(always)]
pub(crate) fn sinh<V: Doubles>(x: V) -> V {
    let grown = expm1(x.abs());
    with_sign_of((grown + grown / (grown + V::splat(1.0))) * V::splat(0.5), x)
}

#[inline(always)]
pub(crate) fn cosh<V: Doubles>(x: V) -> V {
    let grown = exp(x.abs());
    only_if(x.abs().lt(V::splat(700.0)), grown.mul_add(V::splat(0.5), V::splat(0.5) / grown))
}

#[inline(always)]
pub(crate) fn sin_cos<V: Doubles>(x: V) -> (V, V) {
    let (turns, mut r) = ((x.abs() * V::splat(FRAC_2_PI)).round(), only_if(x.abs().lt(V::splat(1e6)), x.abs()));
    for part in [FRAC_PI_2, 6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33] {
        r = turns.mul_add(V::splat(-part), r);
    }
    let square = r * r;
    let sine = (square * r).mul_add(polynomial(square, const { inverse_factorials::<8>(3) }), r);
    let cosine = square.mul_add(polynomial(square, const { inverse_factorials::<8>(2) }), V::splat(1.0));
    // The low bits of this sum count the quarter turns.
    let quadrant = turns + V::splat((1u64 << 52) as f64);
    let (odd, past_half) = (quadrant.bits_shl(63), quadrant.bits_shr(1).bits_shl(63));
    let is_odd = odd.bit_or(V::splat(1.0)).lt(V::zero());
    let sine_sign = past_half.bit_xor(x.bit_and(V::splat(-0.0)));
    (
        V::select(is_odd, cosine, sine).bit_xor(sine_sign),
        V::select(is_odd, sine, cosine).bit_xor(past_half.bit_xor(odd)),
    )
}

#[inline(always)]
pub(crate) fn atan2<V: Doubles>(y: V, x: V) -> V {
    let (rise, run) = (y.abs(), x.abs());
    // Turning by 45 or 90 degrees leaves an angle of at most 22.5.
    let (is_steep, is_flat) = (rise.gt(run * V::splat(SQRT_2 + 1.0)), rise.le(run * V::splat(SQRT_2 - 1.0)));
    let by_slope = inlined!(|flat, middle, steep| V::select(is_flat, flat, V::select(is_steep, steep, middle)));
    let t = by_slope(rise, rise - run, -run) / by_slope(run, rise + run, rise);
    let left = (t * t * -t).mul_add(polynomial(t * t, const { reciprocals::<20>(3, -1.0) }), t);
    let angle = by_slope(V::zero(), V::splat(FRAC_PI_4), V::splat(FRAC_PI_2)) + left;
    let is_usual = (rise + run).gt(V::splat(1e-300)) & (rise + run).lt(V::splat(1e300));
    only_if(is_usual, with_sign_of(V::select(x.lt(V::zero()), V::splat(PI) - angle, angle), y))
}

/// The other leg of a right triangle whose hypotenuse is 1.
#[inline(always)]
pub(crate) fn other_leg<V: Doubles>(x: V) -> V {
    x.neg_mul_add(x, V::splat(1.0)).sqrt()
}

/// Accurate enough only for `f32`.
#[inline(always)]
pub(crate) fn pow_of_f32<V: Doubles>(base: V, exponent: V) -> V {
    let half = exponent * V::splat(0.5);
    let (is_whole, is_even) = (exponent.eq(exponent.trunc()), half.eq(half.trunc()));
    let magnitude = exp(exponent * log(base.abs()));
    only_if(base.gt(V::zero()) | is_whole, V::select(is_even, magnitude, with_sign_of(magnitude, base)))
}

/// For values of `f32`: the quotient rounded towards zero, and the exact remainder.
#[inline(always)]
pub(crate) fn divide_f32<V: Doubles>(a: V, b: V) -> (V, V) {
    // Up to here, a quotient that is not whole lies farther from a whole number than its rounding can take it.
    let quotient =
        only_if((a / b).abs().lt(V::splat((1 << 26) as f64)) & b.abs().lt(V::splat(f64::MAX)), (a / b).trunc());
    (quotient, with_sign_of(quotient.neg_mul_add(b, a), a))
}

/// The same, with the quotient rounded down.
#[inline(always)]
pub(crate) fn floor_divide_f32<V: Doubles>(a: V, b: V) -> (V, V) {
    let (quotient, remainder) = divide_f32(a, b);
    let is_above = (remainder * b).lt(V::zero());
    (V::select(is_above, quotient - V::splat(1.0), quotient), V::select(is_above, remainder + b, remainder))
}
