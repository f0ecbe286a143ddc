//! Vectors, and the choice of an instruction set at run time.
//!
//! A kernel is written once, as an `#[inline(always)]` function that is generic over `S: Simd`, and is entered through
//! [`dispatch!`]. Whatever it calls with vectors, closures too, must also be `#[inline(always)]`: code that is left out
//! of line is compiled without the instruction set, and is right but slow. [`Simd::vectorize`] makes a function
//! boundary that keeps the instruction set, as a task on another thread needs.
//!
//! These traits stand in for a SIMD library because the kernels need conversions of halves, block transposes, and
//! code that is generic over `f32` and `f64`; and a thin layer over `std::arch` compiles quickly.
//!
//! # Safety
//!
//! Only [`dispatch!`] names an implementation of [`Simd`], and only for an [`Isa`] that the processor has. So generic
//! code that runs with some `S` may use the instructions of `S`.

#![allow(unsafe_code)]

#[macro_use]
mod vector;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
#[cfg_attr(doubled_avx2, path = "doubled.rs")]
pub(crate) mod avx512;
pub(crate) mod dots;
mod element;
mod isa;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
mod pair;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) mod scalar;
#[cfg(target_arch = "wasm32")]
pub(crate) mod simd128;
#[cfg(test)]
mod tests;

pub(crate) use element::{Float, Real, VectorOf};
pub(crate) use isa::{Isa, Level};
pub(crate) use pair::Pair;
pub(crate) use vector::{Halves, MAX_LANES, Mask, Vector};

/// An instruction set.
pub(crate) trait Simd: Sized + 'static {
    type F32: Halves;
    type F64: Vector<Scalar = f64>;

    /// How many vectors fit in the registers.
    const REGISTERS: usize;
    /// Whether [`Vector::mul_add`] rounds once.
    const FUSED: bool;
    /// Whether the tile kernel takes each lane of its operands for two `bf16`, and so uses [`Vector::add_pair_products`].
    const PAIRS: bool = false;

    /// Calls `kernel`, an `#[inline(always)]` closure, in a function that is compiled for this instruction set.
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R;
}

/// Evaluates `$body`, compiled for `$isa`, with `$S` standing for its [`Simd`] type. The body is a closure's.
macro_rules! dispatch {
    ($isa:expr, $S:ident => $body:expr) => {
        $crate::simd::select_isa!($isa, $S => <$S as $crate::simd::Simd>::vectorize(#[inline(always)] || $body))
    };
}

/// As [`dispatch!`], for a body that only picks functions, or that calls [`Simd::vectorize`] itself.
macro_rules! select_isa {
    ($isa:expr, $S:ident => $body:expr) => {
        match $isa.level() {
            #[cfg(not(target_arch = "wasm32"))]
            $crate::simd::Level::Scalar => {
                type $S = $crate::simd::scalar::Scalar;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2 => {
                type $S = $crate::simd::avx2::Avx2;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512 => {
                type $S = $crate::simd::avx512::Avx512;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Level::Neon => {
                type $S = $crate::simd::neon::Neon;
                $body
            }
            #[cfg(target_arch = "wasm32")]
            $crate::simd::Level::Simd128 => {
                type $S = $crate::simd::simd128::Simd128;
                $body
            }
        }
    };
}

/// A closure that works on vectors, and so must be inlined to keep the instruction set. Not for a parameter that is
/// only `FnOnce`, which would call it through a shim that stays out of line.
macro_rules! inlined {
    ($($closure:tt)+) => {
        std::convert::identity(#[inline(always)] $($closure)+)
    };
}

pub(crate) use {dispatch, inlined, select_isa};

/// Orders this thread's calls of [`Vector::stream`] before its later reads and writes.
#[inline]
pub(crate) fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// The bytes that a [`prefetch`] brings, at least.
pub(crate) const CACHE_LINE: usize = 64;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither faults nor changes memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch neither faults nor changes memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// As [`prefetch`], for a line that is not needed soon enough to stay in the first-level cache.
#[inline(always)]
pub(crate) fn prefetch_far<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
