//! The inputs of a quantized product, rounded to bytes.

#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use super::panel::{QUADS, RUN};
use crate::simd::{Isa, Simd, Vector, dispatch};

/// A run of inputs, as multiples of `scale` from -127 to 127.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Run {
    pub quads: [i32; QUADS],
    pub scale: f32,
    /// Of the rounded inputs, for the weights' offsets: of all, and of each half.
    pub sum: f32,
    pub half_sums: [f32; 2],
}

// SAFETY: it is twelve numbers of four bytes, without padding, and any bits are valid for them.
unsafe impl Zeroable for Run {}
// SAFETY: as above.
unsafe impl Pod for Run {}

/// Rounds some rows of `values`. `runs` gets the first run of each, then the second of each, and so on.
pub(super) fn round(isa: Isa, values: &[f32], columns: usize, runs: &mut [Run]) {
    let rows = values.len() / columns;
    dispatch!(isa, S => {
        for (row, values) in values.chunks_exact(columns).enumerate() {
            for (position, values) in values.as_chunks::<RUN>().0.iter().enumerate() {
                runs[position * rows + row] = round_run::<S>(values);
            }
        }
    });
}

/// A NaN or an infinity makes the scale one too, and so every result that it is a part of.
#[inline(always)]
fn round_run<S: Simd>(values: &[f32; RUN]) -> Run {
    /// Adding it leaves the nearest whole number in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // The bits of positive floats are in their order, with NaN on top.
    let greatest = f32::from_bits(values.iter().fold(0, |most, value| most.max(value.abs().to_bits())));
    let scale = greatest / 127.0 + f32::MIN_POSITIVE;
    let (inverse, mut rounded) = (S::F32::splat(scale.recip()), [0.0; RUN]);
    for (values, rounded) in values.chunks_exact(S::F32::LANES).zip(rounded.chunks_exact_mut(S::F32::LANES)) {
        S::F32::load(values).mul_add(inverse, S::F32::splat(ROUNDER)).store(rounded);
    }
    let (mut bytes, mut sums) = ([0; RUN], [0i32; 2]);
    for (position, rounded) in rounded.into_iter().enumerate() {
        bytes[position] = rounded.to_bits() as i8;
        sums[position / (RUN / 2)] += i32::from(bytes[position]);
    }
    let half_sums = [sums[0] as f32 * scale, sums[1] as f32 * scale];
    Run { quads: bytemuck::cast(bytes), scale, sum: (sums[0] + sums[1]) as f32 * scale, half_sums }
}
