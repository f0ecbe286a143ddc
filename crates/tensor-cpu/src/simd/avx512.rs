//! AVX-512: vectors of 512 bits.

use std::arch::x86_64::*;

use half::{bf16, f16};

use super::{Halves, Mask, Simd, Vector};

pub(crate) struct Avx512;

impl Simd for Avx512 {
    type F32 = F32x16;
    type F64 = F64x8;

    const REGISTERS: usize = 32;
    const FUSED: bool = true;

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl")]
        fn enter<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the processor has this instruction set; see the module `simd`.
        unsafe { enter(kernel) }
    }
}

/// With the instruction for products of `bf16`, which does twice the work of a multiply-add.
pub(crate) struct Avx512Pairs;

impl Simd for Avx512Pairs {
    type F32 = F32x16;
    type F64 = F64x8;

    const REGISTERS: usize = 32;
    const FUSED: bool = true;
    const PAIRS: bool = true;

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")]
        fn enter<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: it is named only where `Isa::multiplies_pairs` holds.
        unsafe { enter(kernel) }
    }
}

impl Mask for __mmask16 {
    intrinsics! { fn any(self) -> bool { self != 0 } }
}

impl Mask for __mmask8 {
    intrinsics! { fn any(self) -> bool { self != 0 } }
}

#[derive(Clone, Copy)]
pub(crate) struct F32x16(pub(super) __m512);

operators!(F32x16: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);
unary_operator!(F32x16: Neg neg |value| _mm512_xor_ps(value, _mm512_set1_ps(-0.0)));

impl Vector for F32x16 {
    type Scalar = f32;
    type Mask = __mmask16;

    const LANES: usize = 16;

    #[inline(always)]
    unsafe fn read(source: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm512_loadu_ps(source) })
    }

    #[inline(always)]
    unsafe fn write(self, target: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { _mm512_storeu_ps(target, self.0) }
    }

    #[inline(always)]
    unsafe fn stream(self, target: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { _mm512_stream_ps(target, self.0) }
    }

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn add_pair_products(self, factors: Self, sums: Self) -> Self {
            let pairs = std::mem::transmute::<[__m512; 2], [__m512bh; 2]>([self.0, factors.0]);
            Self(_mm512_dpbf16_ps(sums.0, pairs[0], pairs[1]))
        }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn floor(self) -> Self { Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn ceil(self) -> Self { Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn trunc(self) -> Self { Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self.0)) }
        fn round(self) -> Self { Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)) }
        fn eq(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0) }
        fn lt(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0) }
        fn le(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0) }
        fn greater_or(self, other: Self) -> Self { Self(_mm512_max_ps(self.0, other.0)) }
        fn lesser_or(self, other: Self) -> Self { Self(_mm512_min_ps(self.0, other.0)) }
        fn bit_and(self, other: Self) -> Self { Self(_mm512_and_ps(self.0, other.0)) }
        fn bit_or(self, other: Self) -> Self { Self(_mm512_or_ps(self.0, other.0)) }
        fn bit_xor(self, other: Self) -> Self { Self(_mm512_xor_ps(self.0, other.0)) }
        fn bits_add(self, other: Self) -> Self {
            Self(_mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(self.0), _mm512_castps_si512(other.0))))
        }
        fn bits_sub(self, other: Self) -> Self {
            Self(_mm512_castsi512_ps(_mm512_sub_epi32(_mm512_castps_si512(self.0), _mm512_castps_si512(other.0))))
        }
        fn bits_shl(self, count: u32) -> Self {
            Self(_mm512_castsi512_ps(_mm512_sll_epi32(_mm512_castps_si512(self.0), _mm_cvtsi32_si128(count as i32))))
        }
        fn bits_shr(self, count: u32) -> Self {
            Self(_mm512_castsi512_ps(_mm512_srl_epi32(_mm512_castps_si512(self.0), _mm_cvtsi32_si128(count as i32))))
        }
        fn select(mask: __mmask16, if_true: Self, if_false: Self) -> Self {
            Self(_mm512_mask_blend_ps(mask, if_false.0, if_true.0))
        }
        fn first_lanes(count: usize) -> __mmask16 { ((1u32 << count.min(16)) - 1) as __mmask16 }
        // The lanes beyond the slice are masked, and so not touched.
        fn load_partial(source: &[f32]) -> Self {
            Self(_mm512_maskz_loadu_ps(Self::first_lanes(source.len()), source.as_ptr()))
        }
        fn store_partial(self, target: &mut [f32]) {
            _mm512_mask_storeu_ps(target.as_mut_ptr(), Self::first_lanes(target.len()), self.0);
        }
        fn zip(self, other: Self) -> (Self, Self) {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
            (Self(_mm512_permutex2var_ps(self.0, low, other.0)), Self(_mm512_permutex2var_ps(self.0, high, other.0)))
        }
        fn unzip(self, other: Self) -> (Self, Self) {
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odd = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
            (Self(_mm512_permutex2var_ps(self.0, even, other.0)), Self(_mm512_permutex2var_ps(self.0, odd, other.0)))
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F64x8(__m512d);

operators!(F64x8: Add add _mm512_add_pd, Sub sub _mm512_sub_pd, Mul mul _mm512_mul_pd, Div div _mm512_div_pd);
unary_operator!(F64x8: Neg neg |value| _mm512_xor_pd(value, _mm512_set1_pd(-0.0)));

impl Vector for F64x8 {
    type Scalar = f64;
    type Mask = __mmask8;

    const LANES: usize = 8;

    #[inline(always)]
    unsafe fn read(source: *const f64) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm512_loadu_pd(source) })
    }

    #[inline(always)]
    unsafe fn write(self, target: *mut f64) {
        // SAFETY: the caller's promise.
        unsafe { _mm512_storeu_pd(target, self.0) }
    }

    #[inline(always)]
    unsafe fn stream(self, target: *mut f64) {
        // SAFETY: the caller's promise.
        unsafe { _mm512_stream_pd(target, self.0) }
    }

    intrinsics! {
        fn splat(value: f64) -> Self { Self(_mm512_set1_pd(value)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_pd(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_pd(self.0)) }
        fn floor(self) -> Self { Self(_mm512_roundscale_pd::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn ceil(self) -> Self { Self(_mm512_roundscale_pd::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn trunc(self) -> Self { Self(_mm512_roundscale_pd::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self.0)) }
        fn round(self) -> Self { Self(_mm512_roundscale_pd::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)) }
        fn eq(self, other: Self) -> __mmask8 { _mm512_cmp_pd_mask::<_CMP_EQ_OQ>(self.0, other.0) }
        fn lt(self, other: Self) -> __mmask8 { _mm512_cmp_pd_mask::<_CMP_LT_OQ>(self.0, other.0) }
        fn le(self, other: Self) -> __mmask8 { _mm512_cmp_pd_mask::<_CMP_LE_OQ>(self.0, other.0) }
        fn greater_or(self, other: Self) -> Self { Self(_mm512_max_pd(self.0, other.0)) }
        fn lesser_or(self, other: Self) -> Self { Self(_mm512_min_pd(self.0, other.0)) }
        fn bit_and(self, other: Self) -> Self { Self(_mm512_and_pd(self.0, other.0)) }
        fn bit_or(self, other: Self) -> Self { Self(_mm512_or_pd(self.0, other.0)) }
        fn bit_xor(self, other: Self) -> Self { Self(_mm512_xor_pd(self.0, other.0)) }
        fn bits_add(self, other: Self) -> Self {
            Self(_mm512_castsi512_pd(_mm512_add_epi64(_mm512_castpd_si512(self.0), _mm512_castpd_si512(other.0))))
        }
        fn bits_sub(self, other: Self) -> Self {
            Self(_mm512_castsi512_pd(_mm512_sub_epi64(_mm512_castpd_si512(self.0), _mm512_castpd_si512(other.0))))
        }
        fn bits_shl(self, count: u32) -> Self {
            Self(_mm512_castsi512_pd(_mm512_sll_epi64(_mm512_castpd_si512(self.0), _mm_cvtsi32_si128(count as i32))))
        }
        fn bits_shr(self, count: u32) -> Self {
            Self(_mm512_castsi512_pd(_mm512_srl_epi64(_mm512_castpd_si512(self.0), _mm_cvtsi32_si128(count as i32))))
        }
        fn select(mask: __mmask8, if_true: Self, if_false: Self) -> Self {
            Self(_mm512_mask_blend_pd(mask, if_false.0, if_true.0))
        }
        fn first_lanes(count: usize) -> __mmask8 { ((1u32 << count.min(8)) - 1) as __mmask8 }
        // The lanes beyond the slice are masked, and so not touched.
        fn load_partial(source: &[f64]) -> Self {
            Self(_mm512_maskz_loadu_pd(Self::first_lanes(source.len()), source.as_ptr()))
        }
        fn store_partial(self, target: &mut [f64]) {
            _mm512_mask_storeu_pd(target.as_mut_ptr(), Self::first_lanes(target.len()), self.0);
        }
        fn zip(self, other: Self) -> (Self, Self) {
            let low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
            let high = _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15);
            (Self(_mm512_permutex2var_pd(self.0, low, other.0)), Self(_mm512_permutex2var_pd(self.0, high, other.0)))
        }
        fn unzip(self, other: Self) -> (Self, Self) {
            let even = _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14);
            let odd = _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15);
            (Self(_mm512_permutex2var_pd(self.0, even, other.0)), Self(_mm512_permutex2var_pd(self.0, odd, other.0)))
        }
    }
}

impl Halves for F32x16 {
    intrinsics! {
        fn load_f16(source: &[f16]) -> Self { Self(_mm512_cvtph_ps(_mm256_loadu_si256(source[..16].as_ptr().cast()))) }
        fn store_f16(self, target: &mut [f16]) {
            let halves = _mm512_cvtps_ph::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0);
            _mm256_storeu_si256(target[..16].as_mut_ptr().cast(), halves);
        }
        fn load_bf16(source: &[bf16]) -> Self {
            let bits = _mm512_cvtepu16_epi32(_mm256_loadu_si256(source[..16].as_ptr().cast()));
            Self(_mm512_castsi512_ps(bits)).bits_shl(16)
        }
        fn store_truncated_bf16(self, target: &mut [bf16]) {
            let bits = _mm512_cvtepi32_epi16(_mm512_castps_si512(self.bits_shr(16).0));
            _mm256_storeu_si256(target[..16].as_mut_ptr().cast(), bits);
        }
    }
}
