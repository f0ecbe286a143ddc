//! One lane of plain integer arithmetic, for any processor.

use super::{Dots, ExactDots, ones};
use crate::simd::Vector;
use crate::simd::scalar::Lane;

pub(crate) struct ScalarDots;

impl Dots for ScalarDots {
    type Floats = Lane<f32>;
    type Quads = u32;

    const UNSIGNED: bool = true;

    #[inline]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        <crate::simd::scalar::Scalar as crate::simd::Simd>::vectorize(kernel)
    }

    intrinsics! {
        fn load(bytes: &[u8]) -> u32 { bytemuck::pod_read_unaligned(&bytes[..4]) }
        fn widen(bytes: &[u8]) -> Lane<f32> { Lane::splat(bytes[0].into()) }
        fn move_bits(quads: u32, from: usize, to: usize, count: usize) -> u32 {
            (quads >> from << to) & u32::from_ne_bytes([ones(to, count); 4])
        }
        fn or(first: u32, second: u32) -> u32 { first | second }
        fn look_up(table: &[u8; 16], quads: u32) -> u32 {
            u32::from_ne_bytes(quads.to_ne_bytes().map(|byte| table[usize::from(byte & 15)]))
        }
        fn dot(weights: &[u32], inputs: &[i32], _greatest: u8) -> Lane<f32> {
            let pairs = bytemuck::cast_slice::<_, u8>(weights).iter().zip(bytemuck::cast_slice::<_, i8>(inputs));
            Lane::splat(pairs.map(|(&weight, &input)| i32::from(weight) * i32::from(input)).sum::<i32>() as f32)
        }
    }
}

impl ExactDots for ScalarDots {
    const VECTORS: usize = 2;

    intrinsics! {
        fn add_products(sums: Lane<f32>, weights: u32, inputs: u32) -> Lane<f32> {
            let pairs = weights.to_ne_bytes().into_iter().zip(inputs.to_ne_bytes());
            let sum: i32 = pairs.map(|(weight, input)| i32::from(weight as i8) * i32::from(input)).sum();
            sums.bits_add(Lane::splat(f32::from_bits(sum as u32)))
        }
        fn bits_mul(first: Lane<f32>, second: Lane<f32>) -> Lane<f32> {
            Lane::splat(f32::from_bits(first.to_array()[0].to_bits().wrapping_mul(second.to_array()[0].to_bits())))
        }
        fn bits_to_floats(integers: Lane<f32>) -> Lane<f32> { Lane::splat(integers.to_array()[0].to_bits() as i32 as f32) }
    }
}
