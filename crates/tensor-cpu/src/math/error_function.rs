//! The error function and its complement.

use super::exponential::{by_width, exp, split, to_exponent};
use super::polynomial;
use crate::simd::Vector;

/// Up to here a polynomial gives the error function itself.
const NEAR: f64 = 0.875;

#[inline(always)]
fn near_zero<V: Vector>(x: V) -> V {
    // erf(x) / x - 1, in x^2
    const SINGLE: [f64; 6] =
        [0.128_379_15, -0.376_125_07, 0.112_819_61, -0.026_772_091, 5.001_472_3e-3, -6.034_261_3e-4];
    const DOUBLE: [f64; 12] = [
        0.1283791670955126,
        -0.3761263890318374,
        0.11283791670954353,
        -0.026866170644942594,
        0.005223977623059443,
        -0.0008548326845690305,
        0.00012055324561705379,
        -1.492538720169797e-05,
        1.6456607597388118e-06,
        -1.6289242608284092e-07,
        1.4122777660357666e-08,
        -8.666276629203472e-10,
    ];
    if by_width::<V, _>(true, false) { polynomial(x * x, SINGLE) } else { polynomial(x * x, DOUBLE) }.mul_add(x, x)
}

/// The complement at the magnitude of `x`. It needs a multiply-add that rounds once.
#[inline(always)]
fn tail<V: Vector>(x: V) -> V {
    // erfc(a) exp(a^2) (1 + 2a) - 1, in (a - centre) / (a + centre)
    const SINGLE: [f64; 10] = [
        0.276978377,
        -0.092763956,
        -0.166030427,
        0.16405506,
        -0.054214076,
        -0.00806145,
        0.008663137,
        0.001328292,
        -0.001262377,
        -0.000423322,
    ];
    const DOUBLE: [f64; 22] = [
        0.23299511862555256,
        -0.13962111684056264,
        0.015379652102606434,
        0.06809705425471074,
        -0.10103906603559304,
        0.09373283499772478,
        -0.0663303658271374,
        0.03716751554600587,
        -0.01619773389628393,
        0.005031969925454691,
        -0.0007577743135517262,
        -0.00019925657847632148,
        0.00015062573837285406,
        -2.4398917153665706e-05,
        -1.12323425606321e-05,
        5.707283228489271e-06,
        3.104608870181641e-07,
        -8.190803148450041e-07,
        5.829586025103651e-08,
        1.018155763923159e-07,
        -9.229782964906569e-09,
        -8.827824139476265e-09,
    ];
    let (centre, underflow) = by_width::<V, _>((2.0, 10.1), (4.0, 27.3));
    let (one, a) = (V::constant(1.0), V::constant(underflow).lesser_or(x.abs()));
    let (q, square) = ((a - V::constant(centre)) / (a + V::constant(centre)), a * a);
    let excess = if by_width::<V, _>(true, false) { polynomial(q, SINGLE) } else { polynomial(q, DOUBLE) };
    // The exponential would magnify what the square lost to rounding.
    let scaled = (one + a.neg_mul_add(a, square).mul_add(one + excess, excess)) / (a + a + one);
    scaled * exp(-square)
}

/// Within 1.5 ULP, in `f64` too.
#[inline(always)]
pub(crate) fn erf<V: Vector>(x: V) -> V {
    // ln(erfc(x)) / x + 1
    const FAR: [f64; 7] =
        [-0.128_627_08, -0.635_238_8, -0.106_091_365, 0.023_636_142, -3.582_685e-3, 3.080_528_7e-4, -9.753_269e-6];
    let (one, a) = (V::constant(1.0), V::constant(by_width::<V, _>(4.0, 6.0)).lesser_or(x.abs()));
    let rest = if by_width::<V, _>(true, false) {
        let (rounded, p) = split(polynomial(a, FAR).mul_add(a, -a));
        let scale = one.bits_add(to_exponent(rounded));
        p.mul_add(scale, scale)
    } else {
        tail(a)
    };
    V::select(a.lt(V::constant(NEAR)), near_zero(a), one - rest).bit_or(x.bit_and(V::constant(-0.0)))
}

/// Within 4 ULP, in `f64` too.
#[inline(always)]
pub(crate) fn erfc<V: Vector>(x: V) -> V {
    let far = tail(x);
    let far = V::select(x.lt(V::zero()), V::constant(2.0) - far, far);
    V::select(x.abs().lt(V::constant(0.5)), V::constant(1.0) - near_zero(x), far)
}
