// The counterpart of `f32.wgsl`, which says what each item is for.

alias Value = f64;

const DIGITS = 53u;
const BIAS = 1023;
const TOP_FRACTION_BITS = 20u;
const LEADING_HALF = vec2u(0xf8000000u, 0xffffffffu);
const LN_2_HIGH = 0.69314718036912381649;
const LN_2_LOW = 1.9082149292705878e-10;
const EXP_BOUND = 760.0;
const ERFC_BOUND = 27.5;
const ANGLE_WORDS = 6u;

fn to_words(x: Value) -> vec2u { return split_f64(x); }
fn from_words(words: vec2u) -> Value { return join_f64(words); }
fn from_integer(a: vec2u, has_sign: bool) -> Value { return wide_to_f64(a, has_sign); }
fn from_f32(x: f32) -> Value { return f64(x); }
fn from_f64(x: f64) -> Value { return x; }
fn to_f32(x: Value) -> f32 { return f32(x); }
fn to_f64(x: Value) -> f64 { return x; }

const TWO_OVER_PI = array(
    0u, 0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu, 0xdebbc561u,
    0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu, 0xe88235f5u, 0x2ebb4484u,
    0xe99c7026u, 0xb45f7e41u, 0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu, 0x1ff897ffu, 0xde05980fu,
    0xef2f118bu, 0x5a0a6d1fu, 0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du, 0x7527bac7u, 0xebe5f17bu,
    0x3d0739f7u, 0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u,
);

fn exp_series(r: Value) -> Value {
    var p = 1.0 / 3628800 + r * (1.0 / 39916800 + r * (1.0 / 479001600 + r * (1.0 / 6227020800)));
    p = 1.0 / 720 + r * (1.0 / 5040 + r * (1.0 / 40320 + r * (1.0 / 362880 + r * p)));
    return 1.0 / 2 + r * (1.0 / 6 + r * (1.0 / 24 + r * (1.0 / 120 + r * p)));
}

fn atanh_series(z: Value) -> Value {
    let p = 1.0 / 15 + z * (1.0 / 17 + z * (1.0 / 19 + z * (1.0 / 21 + z * (1.0 / 23))));
    return 1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * (1.0 / 11 + z * (1.0 / 13 + z * p)))));
}

fn atanh_series_far(z: Value) -> Value {
    var p = 1.0 / 39 + z * (1.0 / 41 + z * (1.0 / 43));
    p = 1.0 / 27 + z * (1.0 / 29 + z * (1.0 / 31 + z * (1.0 / 33 + z * (1.0 / 35 + z * (1.0 / 37 + z * p)))));
    p = 1.0 / 15 + z * (1.0 / 17 + z * (1.0 / 19 + z * (1.0 / 21 + z * (1.0 / 23 + z * (1.0 / 25 + z * p)))));
    return 1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * (1.0 / 11 + z * (1.0 / 13 + z * p)))));
}

fn sin_series(z: Value) -> Value {
    let p = -1.0 / 39916800 + z * (1.0 / 6227020800 + z * (-1.0 / 1307674368000 + z * (1.0 / 355687428096000)));
    return -1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880 + z * p)));
}

fn cos_series(z: Value) -> Value {
    let p = -1.0 / 3628800 + z * (1.0 / 479001600 + z * (-1.0 / 87178291200 + z * (1.0 / 20922789888000)));
    return -1.0 / 2 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320 + z * p)));
}

fn erf_series(z: Value) -> Value {
    var p = 1.0 / 685440 + z * (-1.0 / 6894720 + z * (1.0 / 76204800 + z * (-1.0 / 918086400)));
    p = 1.0 / 216 + z * (-1.0 / 1320 + z * (1.0 / 9360 + z * (-1.0 / 75600 + z * p)));
    return 1.0 + z * (-1.0 / 3 + z * (1.0 / 10 + z * (-1.0 / 42 + z * p)));
}

// Within 1.0e-17.
fn erfc_fit(u: Value) -> Value {
    var p: Value = -2.930812484144834e-9;
    p = -5.5894868229704235e-8 + u * (1.1989663645992968e-8 + u * (7.4489263444690141e-9 + u * p));
    p = -3.0910027847642499e-7 + u * (1.5973648979970791e-7 + u * (2.3207490241512624e-8 + u * p));
    p = -1.8247480037338214e-6 + u * (1.0160301749759058e-6 + u * (2.8616827835805397e-9 + u * p));
    p = -1.0846010035209451e-5 + u * (8.0617093897930041e-6 + u * (-5.6951497360591755e-7 + u * p));
    p = -1.7185657367193017e-5 + u * (7.2234927818508002e-5 + u * (-1.7074794892288406e-5 + u * p));
    p = 0.0015453060245106284 + u * (0.00041864802478809195 + u * (-0.00033153669105840012 + u * p));
    p = 0.018221115753429354 + u * (-0.010755330944524524 + u * (-0.0032395925334905827 + u * p));
    return 0.5107913526210115 + u * (0.34358034220690537 + u * (0.13973604627802368 + u * p));
}
