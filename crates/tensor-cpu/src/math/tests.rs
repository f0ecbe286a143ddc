//! Measures each function against the system's `f64` one.

use super::Vectorized::{self, All, Unfused};
use crate::simd::{Isa, Simd, Vector, dispatch};

/// The special values, and a sample of all bit patterns.
fn inputs() -> Vec<f32> {
    let special = [0.0, 1.0, 10.0, 0.875, 88.72283, 88.72284, 103.9, 1e-45, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY];
    let zeros_of_sines = (1..30_000).map(|k| (f64::from(k) * std::f64::consts::FRAC_PI_2) as f32);
    let sample = (0..=u32::MAX).step_by(1021).map(f32::from_bits);
    special.into_iter().chain(zeros_of_sines).flat_map(|x| [x, -x]).chain(sample).collect()
}

fn error_in_ulp(actual: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if !rounded.is_finite() || !actual.is_finite() || exact == 0.0 {
        let same = actual.to_bits() == rounded.to_bits() || (actual.is_nan() && rounded.is_nan());
        return if same { 0.0 } else { f64::INFINITY };
    }
    (f64::from(actual) - exact).abs() / f64::from(rounded.abs().next_up().min(f32::MAX) - rounded.abs()).max(1e-45)
}

macro_rules! accuracy {
    ($($name:ident: $exact:expr, $bound:expr, $needs:expr;)+) => {$(
        #[test]
        fn $name() {
            let inputs = inputs();
            for isa in Isa::available().into_iter().filter(|&isa| [All, $needs].contains(&dispatch!(isa, S => Vectorized::of::<S>()))) {
                let mut results = inputs.clone();
                dispatch!(isa, S => for lanes in results.chunks_mut(<S as Simd>::F32::LANES) {
                    super::$name(<S as Simd>::F32::load_partial(lanes)).store_partial(lanes);
                });
                let errors = inputs.iter().zip(results).map(|(&x, y)| (error_in_ulp(y, $exact(f64::from(x))), x));
                let (error, x) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
                assert!(error <= $bound, "{} is off by {error} ULP at {x:e}", isa.name());
            }
        }
    )+};
}

#[test]
fn atan2() {
    let (all, special) = (inputs(), [0.0, -0.0, 1.0, -3.0, 1e-45, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]);
    let others = |at: usize| [special[at % 8], all[at * 7919 % all.len()], all[at] * (at % 1000) as f32 / -300.0];
    let mixed = all.iter().enumerate().flat_map(|(at, &y)| others(at).map(|x| (y, x)));
    let (y, x): (Vec<f32>, Vec<f32>) = special.iter().flat_map(|&y| special.map(|x| (y, x))).chain(mixed).unzip();
    for isa in Isa::available().into_iter().filter(|&isa| dispatch!(isa, S => S::FUSED)) {
        let mut results = y.clone();
        dispatch!(isa, S => for (y, x) in results.chunks_mut(<S as Simd>::F32::LANES).zip(x.chunks(<S as Simd>::F32::LANES)) {
            super::atan2(<S as Simd>::F32::load_partial(y), Vector::load_partial(x)).store_partial(y);
        });
        for ((&y, &x), angle) in y.iter().zip(&x).zip(results) {
            let error = error_in_ulp(angle, f64::from(y).atan2(x.into()));
            assert!(error <= 2.5, "{} is off by {error} ULP at {y:e}, {x:e}", isa.name());
        }
    }
}

accuracy! {
    exp: f64::exp, 1.5, Unfused;
    exp2: f64::exp2, 1.5, All;
    erfc: libm::erfc, 4.0, All;
    expm1: f64::exp_m1, 2.0, Unfused;
    tanh: f64::tanh, 3.0, Unfused;
    sigmoid: |x: f64| 1.0 / (1.0 + (-x).exp()), 3.0, Unfused;
    erf: libm::erf, 1.5, Unfused;
    log: f64::ln, 1.0, Unfused;
    log2: f64::log2, 1.5, All;
    log10: f64::log10, 1.5, All;
    log1p: f64::ln_1p, 2.0, Unfused;
    sin: f64::sin, 2.5, All;
    cos: f64::cos, 2.5, All;
}

#[test]
fn exponentials_hold_on_every_instruction_set_and_in_double_precision() {
    let inputs =
        (-7500..7200).map(|step| f64::from(step) * 0.100_1).chain([f64::NEG_INFINITY, f64::INFINITY, f64::NAN]);
    for (isa, x) in inputs.flat_map(|x| Isa::available().into_iter().map(move |isa| (isa, x))) {
        let (double, double_nonpositive, single_nonpositive) = dispatch!(isa, S => (
            super::exp(<S as Simd>::F64::splat(x)).to_array()[0],
            super::exp_nonpositive(<S as Simd>::F64::splat(x)).to_array()[0],
            super::exp_nonpositive(<S as Simd>::F32::splat(x as f32)).to_array()[0],
        ));
        assert!(double.to_bits().abs_diff(x.exp().to_bits()) <= 1 || (x.is_nan() && double.is_nan()), "{x}");
        if x.is_nan() {
            assert!(double_nonpositive.is_nan() && single_nonpositive.is_nan());
        } else if x <= 0.0 {
            assert!(double_nonpositive.to_bits().abs_diff(if x < -708.0 { 0 } else { x.exp().to_bits() }) <= 1);
            assert!(error_in_ulp(single_nonpositive, if x < -87.0 { 0.0 } else { f64::from(x as f32).exp() }) <= 1.5);
        }
    }
}

#[test]
fn double_precision_is_near_the_system_and_whole_powers_of_two_are_exact() {
    let sigmoid = |x: f64| if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) };
    let sizes = (0..30_000).map(|k| f64::from(k) * 0.000_97).chain((0..1100).map(f64::from));
    let inputs = sizes.chain([1e-300, 1e-20, f64::MAX, f64::INFINITY, f64::NAN]).flat_map(|x| [x, -x]);
    let fused = Vec::from_iter(Isa::available().into_iter().filter(|&isa| dispatch!(isa, S => S::FUSED)));
    for (isa, x) in inputs.flat_map(|x| fused.iter().map(move |&isa| (isa, x))) {
        let results = dispatch!(isa, S => {
            let x = <S as Simd>::F64::splat(x);
            [super::exp2(x), super::erf(x), super::erfc(x), super::sigmoid(x)].map(|lanes| lanes.to_array()[0])
        });
        // The system's own error adds to ours.
        let expected =
            [(x.exp2(), u64::from(x.fract() != 0.0)), (libm::erf(x), 2), (libm::erfc(x), 5), (sigmoid(x), 3)];
        for (function, (result, (exact, limit))) in results.into_iter().zip(expected).enumerate() {
            let error = result.to_bits().abs_diff(exact.to_bits());
            assert!(error <= limit || (x.is_nan() && result.is_nan()), "function {function} is {error} ULP off at {x}");
        }
    }
}
