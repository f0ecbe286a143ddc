//! The natural logarithm.

use std::f32::consts::FRAC_1_SQRT_2;

use super::{LN_2, polynomial};
use crate::simd::Vector;

/// Within 1 ULP.
#[inline(always)]
pub(crate) fn log<V: Vector<Scalar = f32>>(x: V) -> V {
    // (ln(1 + f) - f) / f^2
    const TAIL: [f64; 9] = [
        -0.499_999_88,
        0.333_333_25,
        -0.250_016,
        0.200_02,
        -0.166_087_63,
        0.141_812_19,
        -0.132_446_89,
        0.129_084_99,
        -0.076_228_62,
    ];
    let (one, root_half, whole) = (V::splat(1.0), V::splat(FRAC_1_SQRT_2), (1 << 23) as f32);
    let subnormal = x.lt(V::splat(f32::MIN_POSITIVE));
    // x is 2^k (1 + f), with 1 + f between the square roots of a half and of two.
    let shifted = V::select(subnormal, x * V::splat(whole), x).bits_add(one.bits_sub(root_half));
    let f = shifted.bit_and(V::splat_bits(0x7F_FFFF)).bits_add(root_half) - one;
    let bias = V::select(subnormal, V::splat(whole + 150.0), V::splat(whole + 127.0));
    let k = shifted.bits_shr(23).bit_or(V::splat(whole)) - bias;
    let small = (f * f).mul_add(polynomial(f, TAIL), k * V::constant(LN_2[1]));
    let result = k.mul_add(V::constant(LN_2[0]), small + f);

    let not_positive = V::select(x.eq(V::zero()), V::splat(f32::NEG_INFINITY), V::splat(f32::NAN));
    V::select(x.gt(V::zero()), V::select(x.lt(V::splat(f32::INFINITY)), result, x), not_positive)
}

/// Within 2 ULP.
#[inline(always)]
pub(crate) fn log1p<V: Vector<Scalar = f32>>(x: V) -> V {
    let one = V::splat(1.0);
    let sum = one + x;
    // What the sum lost to rounding, to first order. It is NaN where the logarithm is infinite.
    let correction = (x - (sum - one)) / sum;
    V::select(sum.eq(one), x, log(sum) + V::select(correction.is_nan(), V::zero(), correction))
}
