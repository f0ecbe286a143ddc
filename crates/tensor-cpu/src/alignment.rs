//! The recursion of connectionist temporal classification, in `f32`.

use tensor_core::backend::{Outcome, View, ViewMut};

use crate::Cpu;
use crate::math::{exp_nonpositive, log};
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::{Simd, Vector, dispatch};

pub(crate) fn paths(cpu: &Cpu, emissions: View<'_>, skip_cost: View<'_>, mut paths: ViewMut<'_>) -> Outcome {
    let (skip_cost, mut paths) = (contiguous::<f32>(&skip_cost), contiguous_mut::<f32>(&mut paths));
    for emission in contiguous::<f32>(&emissions).chunks_exact(skip_cost.len()) {
        let (own, later) = paths.split_at_mut(skip_cost.len());
        let next = &mut later[..skip_cost.len()];
        next[..2].fill(f32::NEG_INFINITY);
        dispatch!(cpu.isa, S => step::<<S as Simd>::F32>(own, emission, skip_cost, next));
        paths = later;
    }
    Outcome::Done
}

#[inline(always)]
fn step<V: Vector<Scalar = f32>>(own: &[f32], emission: &[f32], skip_cost: &[f32], next: &mut [f32]) {
    let impossible = V::splat(f32::NEG_INFINITY);
    for state in (2..own.len()).step_by(V::LANES) {
        let (stay, advance) = (V::load_partial(&own[state..]), V::load_partial(&own[state - 1..]));
        let skip = V::load_partial(&own[state - 2..]) + V::load_partial(&skip_cost[state..]);
        let (greatest, emission) = (stay.max(advance).max(skip), V::load_partial(&emission[state..]));
        let sum =
            exp_nonpositive(stay - greatest) + exp_nonpositive(advance - greatest) + exp_nonpositive(skip - greatest);
        let is_impossible = emission.eq(impossible) | greatest.eq(impossible);
        V::select(is_impossible, impossible, log(sum) + greatest + emission).store_partial(&mut next[state..]);
    }
}
