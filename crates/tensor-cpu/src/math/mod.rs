//! Transcendental functions on vectors.
//!
//! Each lane's result depends on that lane alone. The stated errors are in units in the last place. The
//! tests check them on a sample of all bit patterns. The polynomials are minimax fits, lowest power first.

pub(crate) mod double;
mod error_function;
mod exponential;
mod logarithm;
#[cfg(test)]
mod tests;
mod trigonometric;

pub(crate) use error_function::{erf, erfc};
pub(crate) use exponential::{exp, exp_nonpositive, exp2, expm1, sigmoid, tanh};
pub(crate) use logarithm::{log, log1p, log2, log10};
pub(crate) use trigonometric::{atan2, cos, sin};

use crate::simd::{Mask, Simd, Vector};

/// Which of these functions an instruction set runs. The system's library is better at the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vectorized {
    None,
    /// Those that need no fused multiply-add to recover a rounding error.
    Unfused,
    All,
}

impl Vectorized {
    pub const fn of<S: Simd>() -> Vectorized {
        match (S::FUSED, S::F32::LANES) {
            (true, _) => Vectorized::All,
            (false, 1) => Vectorized::None,
            (false, _) => Vectorized::Unfused,
        }
    }

    pub const fn any(self) -> bool {
        !matches!(self, Vectorized::None)
    }
}

/// Adding this to an `f32` of modest size rounds it to a whole number, which lands in the low bits of the sum.
pub(crate) const ROUNDER: f64 = 1.5 * (1 << 23) as f64;

/// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
const LN_2: [f64; 2] = [0.693_359_375, -2.121_944_400_546_905_8e-4];

#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f64; N]) -> V {
    let mut sum = V::constant(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, V::constant(coefficients[power]));
    }
    sum
}

/// The exact remainder with the sign of `a`, or if it `floors` with that of `b`. `None` unless the floor of every
/// quotient can be found in `f32`.
#[inline(always)]
pub(crate) fn remainder<V: Vector<Scalar = f32>>(a: V, b: V, floors: bool) -> Option<V> {
    let (sign, size) = (V::splat(-0.0), b.abs());
    let quotient = (a.abs() / size).floor();
    if !(quotient.lt(V::splat((1 << 22) as f32)) & size.lt(V::splat(f32::INFINITY))).all() {
        return None;
    }
    // The division may have rounded up to a whole number.
    let rest = quotient.neg_mul_add(size, a.abs());
    let rest = V::select(rest.lt(V::zero()), rest + size, rest).bit_or(a.bit_and(sign));
    let signs_differ = rest.ne(V::zero()) & a.bit_xor(b).bit_and(sign).bit_or(V::splat(1.0)).lt(V::zero());
    Some(if floors { V::select(signs_differ, rest + b, rest) } else { rest })
}
