//! Sine and cosine. Their accuracy near the zeros needs a multiply-add that rounds once.

use std::f32::consts::{FRAC_1_PI, PI};

use super::{ROUNDER, polynomial};
use crate::simd::{MAX_LANES, Mask, Vector};

/// Beyond this, three parts of pi no longer reduce an angle well enough.
const LARGEST_ANGLE: f32 = 32768.0;

/// Within 2.5 ULP.
#[inline(always)]
pub(crate) fn sin<V: Vector<Scalar = f32>>(x: V) -> V {
    let rounded = x.abs().mul_add(V::splat(FRAC_1_PI), V::constant(ROUNDER));
    let sign = rounded.bits_shl(31).bit_xor(x.bit_and(V::splat(-0.0)));
    with_large_angles(x, sine_after(x.abs(), rounded - V::constant(ROUNDER)).bit_xor(sign), f32::sin)
}

/// Within 2.5 ULP, and exactly 1 near 0.
#[inline(always)]
pub(crate) fn cos<V: Vector<Scalar = f32>>(x: V) -> V {
    let rounded = x.mul_add(V::splat(FRAC_1_PI), V::splat(0.5)) + V::constant(ROUNDER);
    let result = sine_after(x, rounded - V::constant(ROUNDER) - V::splat(0.5)).bit_xor(rounded.bits_shl(31));
    with_large_angles(x, V::select(x.abs().lt(V::splat(2e-4)), V::splat(1.0), result), f32::cos)
}

/// `sin(x - turns * pi)`, where that angle is at most a right one.
#[inline(always)]
fn sine_after<V: Vector<Scalar = f32>>(x: V, turns: V) -> V {
    let mut r = x;
    for part in [PI, -8.742_278e-8, -3.430_249e-15] {
        r = turns.mul_add(V::splat(-part), r);
    }
    let square = r * r;
    let sine =
        (square * r).mul_add(polynomial(square, [-0.166_666_6, 8.333_066_5e-3, -1.980_944e-4, 2.605_140_5e-6]), r);
    V::splat(1.0).lesser_or(V::splat(-1.0).greater_or(sine))
}

#[inline(always)]
fn with_large_angles<V: Vector<Scalar = f32>>(x: V, result: V, exact: fn(f32) -> f32) -> V {
    #[cold]
    #[inline(never)]
    fn each_lane(lanes: [f32; MAX_LANES], exact: fn(f32) -> f32) -> [f32; MAX_LANES] {
        lanes.map(exact)
    }
    let large = x.abs().gt(V::splat(LARGEST_ANGLE));
    if large.any() { V::select(large, V::load(&each_lane(x.to_array(), exact)), result) } else { result }
}
