// What the float routines need to know of `f32`: its format, and polynomials of enough terms.

alias Value = f32;

const DIGITS = 24u;
const BIAS = 127;
const TOP_FRACTION_BITS = 23u;
const LEADING_HALF = vec2u(0u, 0xfffff000u);
// The first part has so few digits that its product with any exponent is exact.
const LN_2_HIGH = 0.693359375;
const LN_2_LOW = -2.1219444005469058e-4;
// Beyond these, `exp` and `erfc` are 0 or infinite.
const EXP_BOUND = 110.0;
const ERFC_BOUND = 10.2;
const ANGLE_WORDS = 3u;

// The sign and the exponent are in the second word in both float classes.
fn to_words(x: Value) -> vec2u { return vec2u(0u, bitcast<u32>(x)); }
fn from_words(words: vec2u) -> Value { return bitcast<f32>(words.y); }
fn from_integer(a: vec2u, has_sign: bool) -> Value { return wide_to_f32(a, has_sign); }
fn from_f32(x: f32) -> Value { return x; }
fn from_f64(x: f64) -> Value { return f32(x); }
fn to_f32(x: Value) -> f32 { return x; }
fn to_f64(x: Value) -> f64 { return f64(x); }

// The bits of 2 / pi after the point, behind 64 zeros.
const TWO_OVER_PI = array(
    0u, 0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu,
);

// Taylor series from here on. `(exp(r) - 1 - r) / r^2` for `|r| <= ln(2) / 2`.
fn exp_series(r: Value) -> Value {
    return 1.0 / 2 + r * (1.0 / 6 + r * (1.0 / 24 + r * (1.0 / 120 + r * (1.0 / 720 + r * (1.0 / 5040)))));
}

// `(atanh(s) - s) / s^3` for `z = s^2 <= 0.03`.
fn atanh_series(z: Value) -> Value {
    return 1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * (1.0 / 11))));
}

// The same for `|z| <= 0.18`. A negative `z` makes it the series of `atan`.
fn atanh_series_far(z: Value) -> Value {
    let p = 1.0 / 15 + z * (1.0 / 17 + z * (1.0 / 19));
    return 1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * (1.0 / 11 + z * (1.0 / 13 + z * p)))));
}

// `(sin(r) - r) / r^3` for `z = r^2` and `|r| <= pi / 4`.
fn sin_series(z: Value) -> Value {
    return -1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880)));
}

// `(cos(r) - 1) / r^2`, likewise.
fn cos_series(z: Value) -> Value {
    return -1.0 / 2 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320 + z * (-1.0 / 3628800))));
}

// `erf(x) sqrt(pi) / 2x` for `z = x^2 <= 1 / 4`.
fn erf_series(z: Value) -> Value {
    let p = 1.0 / 216 + z * (-1.0 / 1320 + z * (1.0 / 9360));
    return 1.0 + z * (-1.0 / 3 + z * (1.0 / 10 + z * (-1.0 / 42 + z * p)));
}

// A Chebyshev fit of `erfc(x) exp(x^2) / t` up to `ERFC_BOUND`, for `t = 2 / (2 + x) = (u + 1) / 2`; within 3.0e-9.
fn erfc_fit(u: Value) -> Value {
    var p = -0.000293956279 + u * (-1.97126498e-5 + u * 3.20776557e-5);
    p = -0.0107528117 + u * (-0.0032362298 + u * (0.00153070281 + u * (0.000411700084 + u * p)));
    return 0.510791354 + u * (0.343580359 + u * (0.139735883 + u * (0.0182206355 + u * p)));
}
