//! The soft cap on scores.

use bytemuck::cast_slice_mut;

use crate::math::tanh;
use crate::simd::{Isa, Real, Simd, Vector, dispatch};

/// Turns each `x` into `cap * tanh(x)`. `slopes`, as far as it goes, gets the derivative of `tanh` there.
pub(super) fn apply<R: Real>(isa: Isa, cap: f64, scores: &mut [R], slopes: &mut [R]) {
    let cap = R::from_f64(cap);
    dispatch!(isa, S => {
        if size_of::<R>() == size_of::<f32>() {
            for scores in cast_slice_mut::<R, f32>(scores).chunks_mut(<S as Simd>::F32::LANES) {
                tanh(<S as Simd>::F32::load_partial(scores)).store_partial(scores);
            }
        } else {
            scores.iter_mut().for_each(|score| *score = R::from_f64(score.to_f64().tanh()));
        }
        slopes.iter_mut().zip(&*scores).for_each(|(slope, &tanh)| *slope = R::ONE - tanh * tanh);
        scores.iter_mut().for_each(|score| *score *= cap);
    });
}
