//! The float functions that the accumulator machine lacks, computed on a block of `f64`s.

use tensor_core::backend::Instruction::{self, Binary, Unary};
use tensor_core::backend::{BinaryOp, UnaryOp};

use super::execute::BLOCK;
use super::numbers::{float_function, float_operator};
use crate::math::double;
use crate::simd::{Isa, MAX_LANES, Pair, Simd, Vector, dispatch, select_isa};

pub(super) type Block = [f64; BLOCK];

/// The instruction's results for the first `count` of its operands. If those are `f32`s, the results need only be
/// right when rounded to `f32`. An element's result depends on that element alone.
pub(super) fn compute(isa: Isa, instruction: Instruction, is_f32: bool, operands: &[Block; 2], count: usize) -> Block {
    let mut results = [f64::NAN; BLOCK];
    select_isa!(isa, S => if S::FUSED {
        usual_arguments::<S>(instruction, is_f32, operands, &mut results[..count.next_multiple_of(MAX_LANES)]);
    });
    if dispatch!(isa, S => results[..count].iter().fold(0, |any, result| any | u64::from(result.is_nan()))) != 0 {
        let [a, b] = operands;
        let rest = results[..count].iter_mut().enumerate().filter(|(_, result)| result.is_nan());
        match instruction {
            Unary(op, _) => rest.for_each(|(at, result)| *result = float_function(op)(a[at])),
            Binary(op, ..) => rest.for_each(|(at, result)| *result = float_operator(op)(a[at], b[at])),
            _ => unreachable!("{instruction:?} is no function"),
        }
    }
    results
}

/// Leaves NaN where it has no answer. `results` is whole pairs of vectors.
#[inline(never)]
fn usual_arguments<S: Simd>(instruction: Instruction, is_f32: bool, [a, b]: &[Block; 2], results: &mut [f64]) {
    macro_rules! each {
        (|$x:ident, $y:pat_param| $body:expr) => {
            S::vectorize(
                #[inline(always)]
                || {
                    // Two vectors at a time, since each is one long chain of dependent steps.
                    let lanes = Pair::<S::F64>::LANES;
                    for ((result, a), b) in results.chunks_exact_mut(lanes).zip(a.chunks(lanes)).zip(b.chunks(lanes)) {
                        let ($x, $y) = (Pair::<S::F64>::load(a), Pair::<S::F64>::load(b));
                        $body.store(result);
                    }
                },
            )
        };
    }
    match instruction {
        Unary(UnaryOp::Expm1, _) => each!(|x, _| double::expm1(x)),
        Unary(UnaryOp::Tanh, _) => each!(|x, _| double::tanh(x)),
        Unary(UnaryOp::Sinh, _) => each!(|x, _| double::sinh(x)),
        Unary(UnaryOp::Cosh, _) => each!(|x, _| double::cosh(x)),
        Unary(UnaryOp::Log, _) => each!(|x, _| double::log(x)),
        Unary(UnaryOp::Log2, _) => each!(|x, _| double::log2(x)),
        Unary(UnaryOp::Log10, _) => each!(|x, _| double::log10(x)),
        Unary(UnaryOp::Log1p, _) => each!(|x, _| double::log1p(x)),
        Unary(UnaryOp::Sin, _) => each!(|x, _| double::sin_cos(x).0),
        Unary(UnaryOp::Cos, _) => each!(|x, _| double::sin_cos(x).1),
        Unary(UnaryOp::Tan, _) => each!(|x, _| double::sin_cos(x).0 / double::sin_cos(x).1),
        Unary(UnaryOp::Asin, _) => each!(|x, _| double::atan2(x, double::other_leg(x))),
        Unary(UnaryOp::Acos, _) => each!(|x, _| double::atan2(double::other_leg(x), x)),
        Unary(UnaryOp::Atan, _) => each!(|x, _| double::atan2(x, Vector::splat(1.0))),
        Binary(BinaryOp::Atan2, ..) => each!(|y, x| double::atan2(y, x)),
        _ if !is_f32 => {}
        Binary(BinaryOp::Pow, ..) => each!(|x, y| double::pow_of_f32(x, y)),
        Binary(BinaryOp::Fmod, ..) => each!(|x, y| double::divide_f32(x, y).1),
        Binary(BinaryOp::Rem, ..) => each!(|x, y| double::floor_divide_f32(x, y).1),
        Binary(BinaryOp::FloorDiv, ..) => each!(|x, y| double::floor_divide_f32(x, y).0),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Special values, neighbours of the zeros of sines, and a sample of all bit patterns and of ordinary sizes.
    fn arguments() -> Vec<f64> {
        let special = [0.0, 0.5, 1.0, 2.0, 3.0, 10.0, 1e3, 709.9, 710.4, 1e-310, f64::MAX, f64::INFINITY, f64::NAN];
        let zeros = (1..3000).map(|k| f64::from(k * k / 16 + k) * std::f64::consts::FRAC_PI_2);
        let sample = (1..20_000u64).map(|k| k.wrapping_mul(0x9e37_79b9_7f4a_7c15)).flat_map(|bits| {
            let fraction = (bits >> 11) as f64 / (1u64 << 53) as f64;
            [f64::from_bits(bits), fraction, fraction * 30.0, 1.0 + fraction * 1e-6, 1.0 - fraction * 1e-9]
        });
        special.into_iter().chain(zeros).chain(sample).flat_map(|x| [x, -x]).collect()
    }

    fn error_in_ulp(actual: f64, expected: f64, is_f32: bool) -> u64 {
        match (actual.is_nan() && expected.is_nan(), is_f32) {
            (true, _) => 0,
            (false, true) => (actual as f32).to_bits().abs_diff((expected as f32).to_bits()).into(),
            (false, false) => actual.to_bits().abs_diff(expected.to_bits()),
        }
    }

    fn check(instruction: Instruction, pairs: &[[f64; 2]], exact: impl Fn(f64, f64) -> f64, limits: [u64; 2]) {
        for (isa, is_f32) in Isa::available().into_iter().flat_map(|isa| [(isa, false), (isa, true)]) {
            let held = |value: f64| if is_f32 { f64::from(value as f32) } else { value };
            for pairs in pairs.chunks(BLOCK - 3) {
                let mut operands = [[0.0; BLOCK]; 2];
                for (at, &[a, b]) in pairs.iter().enumerate() {
                    (operands[0][at], operands[1][at]) = (held(a), held(b));
                }
                let results = compute(isa, instruction, is_f32, &operands, pairs.len());
                for (at, &result) in results[..pairs.len()].iter().enumerate() {
                    let (a, b) = (operands[0][at], operands[1][at]);
                    let error = error_in_ulp(result, exact(a, b), is_f32);
                    let limit = limits[usize::from(is_f32)];
                    assert!(error <= limit, "{instruction:?} is {error} ULP off at {a:e}, {b:e}; is_f32: {is_f32}");
                }
            }
        }
    }

    #[test]
    fn functions_are_near_those_of_the_system() {
        use UnaryOp::*;
        let pairs: Vec<_> = arguments().into_iter().map(|x| [x, 0.0]).collect();
        for op in [Expm1, Tanh, Sinh, Cosh, Log, Log2, Log10, Log1p, Sin, Cos, Tan, Asin, Acos, Atan] {
            check(Unary(op, 0), &pairs, |x, _| float_function(op)(x), [3, 1]);
        }
    }

    #[test]
    fn operators_are_near_those_of_the_system_and_remainders_exact() {
        let all = arguments();
        let special = all[..26].iter().flat_map(|&a| all[..26].iter().map(move |&b| [a, b]));
        let mixed =
            all.iter().enumerate().flat_map(|(at, &a)| [[a, all[at * 7919 % all.len()]], [a, all[at / 2 % 14]]]);
        let pairs: Vec<_> = special.chain(mixed).collect();
        for op in [BinaryOp::Fmod, BinaryOp::Rem, BinaryOp::FloorDiv] {
            check(Binary(op, 0, 1), &pairs, float_operator(op), [0, 0]);
        }
        check(Binary(BinaryOp::Atan2, 0, 1), &pairs, f64::atan2, [3, 1]);
        check(Binary(BinaryOp::Pow, 0, 1), &pairs, f64::powf, [0, 1]);
    }

    #[test]
    fn whole_answers_are_exact() {
        let powers = |base: f64, most: i32| (0..=most).map(move |k| [base.powi(k), f64::from(k)]).collect::<Vec<_>>();
        check(Unary(UnaryOp::Log2, 0), &powers(2.0, 127), |_, k| k, [0, 0]);
        check(Unary(UnaryOp::Log10, 0), &powers(10.0, 10), |_, k| k, [0, 0]);
        let tens: Vec<_> = (0..=10).map(|k| [-10.0, f64::from(k)]).collect();
        check(Binary(BinaryOp::Pow, 0, 1), &tens, |base, k| base.powi(k as i32), [0, 0]);
    }
}
