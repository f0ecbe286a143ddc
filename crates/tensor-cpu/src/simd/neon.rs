//! Arm's NEON: vectors of 128 bits.

use std::arch::aarch64::*;

use half::{bf16, f16};

use super::{Halves, Mask, Simd, Vector};

pub(crate) struct Neon;

impl Simd for Neon {
    type F32 = F32x4;
    type F64 = F64x2;

    const REGISTERS: usize = 32;
    const FUSED: bool = true;

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "neon")]
        fn enter<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the processor has this instruction set; see the module `simd`.
        unsafe { enter(kernel) }
    }
}

/// All ones in each true lane, of either width.
#[derive(Clone, Copy)]
pub(crate) struct Lanes(uint32x4_t);

operators!(Lanes: BitAnd bitand vandq_u32, BitOr bitor vorrq_u32);
unary_operator!(Lanes: Not not |value| vmvnq_u32(value));

impl Mask for Lanes {
    intrinsics! { fn any(self) -> bool { vmaxvq_u32(self.0) != 0 } }
}

#[derive(Clone, Copy)]
pub(crate) struct F32x4(pub(super) float32x4_t);

operators!(F32x4: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);
unary_operator!(F32x4: Neg neg |value| vnegq_f32(value));

impl F32x4 {
    intrinsics! {
        fn bits(self) -> uint32x4_t { vreinterpretq_u32_f32(self.0) }
        fn from_bits(bits: uint32x4_t) -> Self { Self(vreinterpretq_f32_u32(bits)) }
    }
}

impl Vector for F32x4 {
    type Scalar = f32;
    type Mask = Lanes;

    const LANES: usize = 4;

    #[inline(always)]
    unsafe fn read(source: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { vld1q_f32(source) })
    }

    #[inline(always)]
    unsafe fn write(self, target: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { vst1q_f32(target, self.0) }
    }

    intrinsics! {
        fn splat(value: f32) -> Self { Self(vdupq_n_f32(value)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f32(addend.0, self.0, factor.0)) }
        fn sqrt(self) -> Self { Self(vsqrtq_f32(self.0)) }
        fn floor(self) -> Self { Self(vrndmq_f32(self.0)) }
        fn ceil(self) -> Self { Self(vrndpq_f32(self.0)) }
        fn trunc(self) -> Self { Self(vrndq_f32(self.0)) }
        fn round(self) -> Self { Self(vrndnq_f32(self.0)) }
        fn eq(self, other: Self) -> Lanes { Lanes(vceqq_f32(self.0, other.0)) }
        fn lt(self, other: Self) -> Lanes { Lanes(vcltq_f32(self.0, other.0)) }
        fn le(self, other: Self) -> Lanes { Lanes(vcleq_f32(self.0, other.0)) }
        fn select(mask: Lanes, if_true: Self, if_false: Self) -> Self {
            Self(vbslq_f32(mask.0, if_true.0, if_false.0))
        }
        fn bit_and(self, other: Self) -> Self { Self::from_bits(vandq_u32(self.bits(), other.bits())) }
        fn bit_or(self, other: Self) -> Self { Self::from_bits(vorrq_u32(self.bits(), other.bits())) }
        fn bit_xor(self, other: Self) -> Self { Self::from_bits(veorq_u32(self.bits(), other.bits())) }
        fn bits_add(self, other: Self) -> Self { Self::from_bits(vaddq_u32(self.bits(), other.bits())) }
        fn bits_sub(self, other: Self) -> Self { Self::from_bits(vsubq_u32(self.bits(), other.bits())) }
        fn bits_shl(self, count: u32) -> Self { Self::from_bits(vshlq_u32(self.bits(), vdupq_n_s32(count as i32))) }
        fn bits_shr(self, count: u32) -> Self { Self::from_bits(vshlq_u32(self.bits(), vdupq_n_s32(-(count as i32)))) }
        fn zip(self, other: Self) -> (Self, Self) {
            (Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0)))
        }
        fn unzip(self, other: Self) -> (Self, Self) {
            (Self(vuzp1q_f32(self.0, other.0)), Self(vuzp2q_f32(self.0, other.0)))
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F64x2(float64x2_t);

operators!(F64x2: Add add vaddq_f64, Sub sub vsubq_f64, Mul mul vmulq_f64, Div div vdivq_f64);
unary_operator!(F64x2: Neg neg |value| vnegq_f64(value));

impl F64x2 {
    intrinsics! {
        fn bits(self) -> uint64x2_t { vreinterpretq_u64_f64(self.0) }
        fn from_bits(bits: uint64x2_t) -> Self { Self(vreinterpretq_f64_u64(bits)) }
    }
}

impl Vector for F64x2 {
    type Scalar = f64;
    type Mask = Lanes;

    const LANES: usize = 2;

    #[inline(always)]
    unsafe fn read(source: *const f64) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { vld1q_f64(source) })
    }

    #[inline(always)]
    unsafe fn write(self, target: *mut f64) {
        // SAFETY: the caller's promise.
        unsafe { vst1q_f64(target, self.0) }
    }

    intrinsics! {
        fn splat(value: f64) -> Self { Self(vdupq_n_f64(value)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f64(addend.0, self.0, factor.0)) }
        fn sqrt(self) -> Self { Self(vsqrtq_f64(self.0)) }
        fn floor(self) -> Self { Self(vrndmq_f64(self.0)) }
        fn ceil(self) -> Self { Self(vrndpq_f64(self.0)) }
        fn trunc(self) -> Self { Self(vrndq_f64(self.0)) }
        fn round(self) -> Self { Self(vrndnq_f64(self.0)) }
        fn eq(self, other: Self) -> Lanes { Lanes(vreinterpretq_u32_u64(vceqq_f64(self.0, other.0))) }
        fn lt(self, other: Self) -> Lanes { Lanes(vreinterpretq_u32_u64(vcltq_f64(self.0, other.0))) }
        fn le(self, other: Self) -> Lanes { Lanes(vreinterpretq_u32_u64(vcleq_f64(self.0, other.0))) }
        fn select(mask: Lanes, if_true: Self, if_false: Self) -> Self {
            Self(vbslq_f64(vreinterpretq_u64_u32(mask.0), if_true.0, if_false.0))
        }
        fn bit_and(self, other: Self) -> Self { Self::from_bits(vandq_u64(self.bits(), other.bits())) }
        fn bit_or(self, other: Self) -> Self { Self::from_bits(vorrq_u64(self.bits(), other.bits())) }
        fn bit_xor(self, other: Self) -> Self { Self::from_bits(veorq_u64(self.bits(), other.bits())) }
        fn bits_add(self, other: Self) -> Self { Self::from_bits(vaddq_u64(self.bits(), other.bits())) }
        fn bits_sub(self, other: Self) -> Self { Self::from_bits(vsubq_u64(self.bits(), other.bits())) }
        fn bits_shl(self, count: u32) -> Self { Self::from_bits(vshlq_u64(self.bits(), vdupq_n_s64(count as i64))) }
        fn bits_shr(self, count: u32) -> Self { Self::from_bits(vshlq_u64(self.bits(), vdupq_n_s64(-(count as i64)))) }
        fn zip(self, other: Self) -> (Self, Self) {
            (Self(vzip1q_f64(self.0, other.0)), Self(vzip2q_f64(self.0, other.0)))
        }
        fn unzip(self, other: Self) -> (Self, Self) {
            (Self(vuzp1q_f64(self.0, other.0)), Self(vuzp2q_f64(self.0, other.0)))
        }
    }
}

impl Halves for F32x4 {
    intrinsics! {
        fn load_f16(source: &[f16]) -> Self {
            Self(vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(source[..4].as_ptr().cast()))))
        }
        fn store_f16(self, target: &mut [f16]) {
            vst1_u16(target[..4].as_mut_ptr().cast(), vreinterpret_u16_f16(vcvt_f16_f32(self.0)));
        }
        fn load_bf16(source: &[bf16]) -> Self {
            Self::from_bits(vshll_n_u16::<16>(vld1_u16(source[..4].as_ptr().cast())))
        }
        fn store_truncated_bf16(self, target: &mut [bf16]) {
            vst1_u16(target[..4].as_mut_ptr().cast(), vshrn_n_u32::<16>(self.bits()));
        }
    }
}
