//! AVX2 with FMA and F16C: vectors of 256 bits.

use std::arch::x86_64::*;

use half::{bf16, f16};

use super::{Halves, MAX_LANES, Mask, Simd, Vector};

pub(crate) struct Avx2;

impl Simd for Avx2 {
    type F32 = F32x8;
    type F64 = F64x4;

    const REGISTERS: usize = 16;
    const FUSED: bool = true;

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enter<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the processor has this instruction set; see the module `simd`.
        unsafe { enter(kernel) }
    }
}

/// All ones in each true lane, of either width.
#[derive(Clone, Copy)]
pub(crate) struct Lanes(__m256);

operators!(Lanes: BitAnd bitand _mm256_and_ps, BitOr bitor _mm256_or_ps);
unary_operator!(Lanes: Not not |value| _mm256_xor_ps(value, _mm256_castsi256_ps(_mm256_set1_epi32(-1))));

impl Mask for Lanes {
    intrinsics! { fn any(self) -> bool { _mm256_movemask_ps(self.0) != 0 } }
}

#[derive(Clone, Copy)]
pub(crate) struct F32x8(pub(super) __m256);

operators!(F32x8: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);
unary_operator!(F32x8: Neg neg |value| _mm256_xor_ps(value, _mm256_set1_ps(-0.0)));

impl Vector for F32x8 {
    type Scalar = f32;
    type Mask = Lanes;

    const LANES: usize = 8;

    #[inline(always)]
    unsafe fn read(source: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm256_loadu_ps(source) })
    }

    #[inline(always)]
    unsafe fn write(self, target: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { _mm256_storeu_ps(target, self.0) }
    }

    #[inline(always)]
    unsafe fn stream(self, target: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { _mm256_stream_ps(target, self.0) }
    }

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
        fn floor(self) -> Self { Self(_mm256_round_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn ceil(self) -> Self { Self(_mm256_round_ps::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn trunc(self) -> Self { Self(_mm256_round_ps::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self.0)) }
        fn round(self) -> Self { Self(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)) }
        fn eq(self, other: Self) -> Lanes { Lanes(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0)) }
        fn lt(self, other: Self) -> Lanes { Lanes(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)) }
        fn le(self, other: Self) -> Lanes { Lanes(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0)) }
        fn greater_or(self, other: Self) -> Self { Self(_mm256_max_ps(self.0, other.0)) }
        fn lesser_or(self, other: Self) -> Self { Self(_mm256_min_ps(self.0, other.0)) }
        fn bit_and(self, other: Self) -> Self { Self(_mm256_and_ps(self.0, other.0)) }
        fn bit_or(self, other: Self) -> Self { Self(_mm256_or_ps(self.0, other.0)) }
        fn bit_xor(self, other: Self) -> Self { Self(_mm256_xor_ps(self.0, other.0)) }
        fn bits_add(self, other: Self) -> Self {
            Self(_mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self.0), _mm256_castps_si256(other.0))))
        }
        fn bits_sub(self, other: Self) -> Self {
            Self(_mm256_castsi256_ps(_mm256_sub_epi32(_mm256_castps_si256(self.0), _mm256_castps_si256(other.0))))
        }
        fn bits_shl(self, count: u32) -> Self {
            Self(_mm256_castsi256_ps(_mm256_sll_epi32(_mm256_castps_si256(self.0), _mm_cvtsi32_si128(count as i32))))
        }
        fn bits_shr(self, count: u32) -> Self {
            Self(_mm256_castsi256_ps(_mm256_srl_epi32(_mm256_castps_si256(self.0), _mm_cvtsi32_si128(count as i32))))
        }
        fn select(mask: Lanes, if_true: Self, if_false: Self) -> Self {
            Self(_mm256_blendv_ps(if_false.0, if_true.0, mask.0))
        }
        fn first_lanes(count: usize) -> Lanes {
            let numbers = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            Lanes(_mm256_castsi256_ps(_mm256_cmpgt_epi32(_mm256_set1_epi32(count.min(8) as i32), numbers)))
        }
        // The lanes beyond the slice are masked, and so not read. An empty slice may point at no page, which is slow.
        fn load_partial(source: &[f32]) -> Self {
            if source.is_empty() {
                return Self::zero();
            }
            Self(_mm256_maskload_ps(source.as_ptr(), _mm256_castps_si256(Self::first_lanes(source.len()).0)))
        }
        fn zip(self, other: Self) -> (Self, Self) {
            let (low, high) = (_mm256_unpacklo_ps(self.0, other.0), _mm256_unpackhi_ps(self.0, other.0));
            (Self(_mm256_permute2f128_ps::<0x20>(low, high)), Self(_mm256_permute2f128_ps::<0x31>(low, high)))
        }
        fn unzip(self, other: Self) -> (Self, Self) {
            let low = _mm256_permute2f128_ps::<0x20>(self.0, other.0);
            let high = _mm256_permute2f128_ps::<0x31>(self.0, other.0);
            (Self(_mm256_shuffle_ps::<0x88>(low, high)), Self(_mm256_shuffle_ps::<0xDD>(low, high)))
        }
        // Most shuffles stay within the 128-bit halves, where they are cheapest.
        fn transpose(rows: &mut [Self; MAX_LANES]) {
            for _ in 0..2 {
                for first in [0, 4] {
                    let (a, b, c, d) = (rows[first].0, rows[first + 1].0, rows[first + 2].0, rows[first + 3].0);
                    rows[first] = Self(_mm256_unpacklo_ps(a, c));
                    rows[first + 1] = Self(_mm256_unpackhi_ps(a, c));
                    rows[first + 2] = Self(_mm256_unpacklo_ps(b, d));
                    rows[first + 3] = Self(_mm256_unpackhi_ps(b, d));
                }
            }
            for row in 0..4 {
                let (top, bottom) = (rows[row].0, rows[row + 4].0);
                rows[row] = Self(_mm256_permute2f128_ps::<0x20>(top, bottom));
                rows[row + 4] = Self(_mm256_permute2f128_ps::<0x31>(top, bottom));
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F64x4(__m256d);

operators!(F64x4: Add add _mm256_add_pd, Sub sub _mm256_sub_pd, Mul mul _mm256_mul_pd, Div div _mm256_div_pd);
unary_operator!(F64x4: Neg neg |value| _mm256_xor_pd(value, _mm256_set1_pd(-0.0)));

impl Vector for F64x4 {
    type Scalar = f64;
    type Mask = Lanes;

    const LANES: usize = 4;

    #[inline(always)]
    unsafe fn read(source: *const f64) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm256_loadu_pd(source) })
    }

    #[inline(always)]
    unsafe fn write(self, target: *mut f64) {
        // SAFETY: the caller's promise.
        unsafe { _mm256_storeu_pd(target, self.0) }
    }

    #[inline(always)]
    unsafe fn stream(self, target: *mut f64) {
        // SAFETY: the caller's promise.
        unsafe { _mm256_stream_pd(target, self.0) }
    }

    intrinsics! {
        fn splat(value: f64) -> Self { Self(_mm256_set1_pd(value)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_pd(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_pd(self.0)) }
        fn floor(self) -> Self { Self(_mm256_round_pd::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn ceil(self) -> Self { Self(_mm256_round_pd::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn trunc(self) -> Self { Self(_mm256_round_pd::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self.0)) }
        fn round(self) -> Self { Self(_mm256_round_pd::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)) }
        fn eq(self, other: Self) -> Lanes { Lanes(_mm256_castpd_ps(_mm256_cmp_pd::<_CMP_EQ_OQ>(self.0, other.0))) }
        fn lt(self, other: Self) -> Lanes { Lanes(_mm256_castpd_ps(_mm256_cmp_pd::<_CMP_LT_OQ>(self.0, other.0))) }
        fn le(self, other: Self) -> Lanes { Lanes(_mm256_castpd_ps(_mm256_cmp_pd::<_CMP_LE_OQ>(self.0, other.0))) }
        fn greater_or(self, other: Self) -> Self { Self(_mm256_max_pd(self.0, other.0)) }
        fn lesser_or(self, other: Self) -> Self { Self(_mm256_min_pd(self.0, other.0)) }
        fn bit_and(self, other: Self) -> Self { Self(_mm256_and_pd(self.0, other.0)) }
        fn bit_or(self, other: Self) -> Self { Self(_mm256_or_pd(self.0, other.0)) }
        fn bit_xor(self, other: Self) -> Self { Self(_mm256_xor_pd(self.0, other.0)) }
        fn bits_add(self, other: Self) -> Self {
            Self(_mm256_castsi256_pd(_mm256_add_epi64(_mm256_castpd_si256(self.0), _mm256_castpd_si256(other.0))))
        }
        fn bits_sub(self, other: Self) -> Self {
            Self(_mm256_castsi256_pd(_mm256_sub_epi64(_mm256_castpd_si256(self.0), _mm256_castpd_si256(other.0))))
        }
        fn bits_shl(self, count: u32) -> Self {
            Self(_mm256_castsi256_pd(_mm256_sll_epi64(_mm256_castpd_si256(self.0), _mm_cvtsi32_si128(count as i32))))
        }
        fn bits_shr(self, count: u32) -> Self {
            Self(_mm256_castsi256_pd(_mm256_srl_epi64(_mm256_castpd_si256(self.0), _mm_cvtsi32_si128(count as i32))))
        }
        fn select(mask: Lanes, if_true: Self, if_false: Self) -> Self {
            Self(_mm256_blendv_pd(if_false.0, if_true.0, _mm256_castps_pd(mask.0)))
        }
        fn first_lanes(count: usize) -> Lanes { F32x8::first_lanes(2 * count.min(4)) }
        fn load_partial(source: &[f64]) -> Self {
            Self(_mm256_castps_pd(F32x8::load_partial(bytemuck::cast_slice(source)).0))
        }
        fn zip(self, other: Self) -> (Self, Self) {
            let (low, high) = (_mm256_unpacklo_pd(self.0, other.0), _mm256_unpackhi_pd(self.0, other.0));
            (Self(_mm256_permute2f128_pd::<0x20>(low, high)), Self(_mm256_permute2f128_pd::<0x31>(low, high)))
        }
        fn unzip(self, other: Self) -> (Self, Self) {
            let low = _mm256_permute2f128_pd::<0x20>(self.0, other.0);
            let high = _mm256_permute2f128_pd::<0x31>(self.0, other.0);
            (Self(_mm256_unpacklo_pd(low, high)), Self(_mm256_unpackhi_pd(low, high)))
        }
    }
}

impl Halves for F32x8 {
    intrinsics! {
        fn load_f16(source: &[f16]) -> Self { Self(_mm256_cvtph_ps(_mm_loadu_si128(source[..8].as_ptr().cast()))) }
        fn store_f16(self, target: &mut [f16]) {
            _mm_storeu_si128(target[..8].as_mut_ptr().cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        }
        fn load_bf16(source: &[bf16]) -> Self {
            Self(_mm256_castsi256_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128(source[..8].as_ptr().cast())))).bits_shl(16)
        }
        fn store_truncated_bf16(self, target: &mut [bf16]) {
            let bits = _mm256_castps_si256(self.bits_shr(16).0);
            let packed = _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256::<1>(bits));
            _mm_storeu_si128(target[..8].as_mut_ptr().cast(), packed);
        }
    }
}
