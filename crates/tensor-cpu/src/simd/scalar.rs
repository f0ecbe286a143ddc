//! Vectors of one lane, for any processor.

use std::ops;

use half::{bf16, f16};

use super::{Halves, Mask, Simd, Vector};

pub(crate) struct Scalar;

impl Simd for Scalar {
    type F32 = Lane<f32>;
    type F64 = Lane<f64>;

    const REGISTERS: usize = 16;
    const FUSED: bool = false;

    /// Where nearly every processor has vectors, these copies of the kernels are kept small, which shortens the build.
    #[cfg_attr(any(target_arch = "x86_64", target_arch = "aarch64"), cold, inline(never))]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Lane<T>(T);

impl Mask for bool {
    intrinsics! { fn any(self) -> bool { self } }
}

macro_rules! lane {
    ($type:ident) => {
        operators!(Lane<$type>: Add add ops::Add::add, Sub sub ops::Sub::sub, Mul mul ops::Mul::mul);
        operators!(Lane<$type>: Div div ops::Div::div);
        unary_operator!(Lane<$type>: Neg neg |value| -value);

        impl Vector for Lane<$type> {
            type Scalar = $type;
            type Mask = bool;

            const LANES: usize = 1;

            #[inline(always)]
            unsafe fn read(source: *const $type) -> Self {
                // SAFETY: the caller's promise.
                Self(unsafe { *source })
            }

            #[inline(always)]
            unsafe fn write(self, target: *mut $type) {
                // SAFETY: the caller's promise.
                unsafe { *target = self.0 }
            }

            intrinsics! {
                fn splat(value: $type) -> Self { Self(value) }
                // Without the instruction, a true fused multiply-add is a slow library call.
                fn mul_add(self, factor: Self, addend: Self) -> Self { self * factor + addend }
                fn sqrt(self) -> Self { Self(self.0.sqrt()) }
                fn floor(self) -> Self { Self(self.0.floor()) }
                fn ceil(self) -> Self { Self(self.0.ceil()) }
                fn trunc(self) -> Self { Self(self.0.trunc()) }
                fn round(self) -> Self { Self(self.0.round_ties_even()) }
                fn eq(self, other: Self) -> bool { self.0 == other.0 }
                fn lt(self, other: Self) -> bool { self.0 < other.0 }
                fn le(self, other: Self) -> bool { self.0 <= other.0 }
                fn select(mask: bool, if_true: Self, if_false: Self) -> Self { if mask { if_true } else { if_false } }
                fn bit_and(self, other: Self) -> Self { Self($type::from_bits(self.0.to_bits() & other.0.to_bits())) }
                fn bit_or(self, other: Self) -> Self { Self($type::from_bits(self.0.to_bits() | other.0.to_bits())) }
                fn bit_xor(self, other: Self) -> Self { Self($type::from_bits(self.0.to_bits() ^ other.0.to_bits())) }
                fn bits_add(self, other: Self) -> Self {
                    Self($type::from_bits(self.0.to_bits().wrapping_add(other.0.to_bits())))
                }
                fn bits_sub(self, other: Self) -> Self {
                    Self($type::from_bits(self.0.to_bits().wrapping_sub(other.0.to_bits())))
                }
                fn bits_shl(self, count: u32) -> Self { Self($type::from_bits(self.0.to_bits() << count)) }
                fn bits_shr(self, count: u32) -> Self { Self($type::from_bits(self.0.to_bits() >> count)) }
                fn zip(self, other: Self) -> (Self, Self) { (self, other) }
                fn unzip(self, other: Self) -> (Self, Self) { (self, other) }
            }
        }
    };
}

lane!(f32);
lane!(f64);

impl Halves for Lane<f32> {
    intrinsics! {
        fn load_f16(source: &[f16]) -> Self { Self(source[0].to_f32()) }
        fn store_f16(self, target: &mut [f16]) { target[0] = f16::from_f32(self.0); }
        fn load_bf16(source: &[bf16]) -> Self { Self(f32::from_bits(u32::from(source[0].to_bits()) << 16)) }
        fn store_truncated_bf16(self, target: &mut [bf16]) {
            target[0] = bf16::from_bits((self.0.to_bits() >> 16) as u16);
        }
    }
}
