//! One lane of plain integer arithmetic, for any processor.

use super::{Dots, ones};
use crate::simd::Vector;
use crate::simd::scalar::Lane;

pub(crate) struct ScalarDots;

impl Dots for ScalarDots {
    type Floats = Lane<f32>;
    type Quads = u32;

    const UNSIGNED: bool = true;

    #[inline]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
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
