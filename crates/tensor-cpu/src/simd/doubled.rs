//! A stand-in for AVX-512 on processors without it, for tests: the same lanes and tile shapes, on pairs of AVX2 vectors.
//!
//! `--cfg doubled_avx2` puts it in the place of the module `avx512`.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use half::{bf16, f16};

use super::avx2::Avx2;
use super::{Halves, Mask, Simd, Vector};

pub(crate) struct Avx512;

impl Simd for Avx512 {
    type F32 = Pair<<Avx2 as Simd>::F32>;
    type F64 = Pair<<Avx2 as Simd>::F64>;

    const REGISTERS: usize = 32;
    const FUSED: bool = true;

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        Avx2::vectorize(kernel)
    }
}

/// The low lanes and the high ones.
#[derive(Clone, Copy)]
pub(crate) struct Pair<V>(V, V);

/// Defines methods that apply the method of the same name to each half.
macro_rules! halfwise {
    ($($name:ident($($argument:ident),*) -> $result:ty;)+) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: Self)*) -> $result {
            Pair(self.0.$name($($argument.0),*), self.1.$name($($argument.1),*))
        }
    )+};
}

macro_rules! halfwise_operators {
    ($bound:ident: $($operator:ident $name:ident($($argument:ident)?)),+) => {$(
        impl<V: $bound> $operator for Pair<V> {
            type Output = Self;
            halfwise! { $name($($argument)?) -> Self; }
        }
    )+};
}

halfwise_operators!(Vector: Add add(other), Sub sub(other), Mul mul(other), Div div(other), Neg neg());
halfwise_operators!(Mask: BitAnd bitand(other), BitOr bitor(other), Not not());

impl<M: Mask> Mask for Pair<M> {
    intrinsics! { fn any(self) -> bool { (self.0 | self.1).any() } }
}

impl<V: Vector> Vector for Pair<V> {
    type Scalar = V::Scalar;
    type Mask = Pair<V::Mask>;

    const LANES: usize = 2 * V::LANES;

    #[inline(always)]
    unsafe fn read(source: *const V::Scalar) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Pair(V::read(source), V::read(source.add(V::LANES))) }
    }

    #[inline(always)]
    unsafe fn write(self, target: *mut V::Scalar) {
        // SAFETY: the caller's promise.
        unsafe {
            self.0.write(target);
            self.1.write(target.add(V::LANES));
        }
    }

    halfwise! {
        mul_add(factor, addend) -> Self;
        sqrt() -> Self;
        floor() -> Self;
        ceil() -> Self;
        trunc() -> Self;
        round() -> Self;
        eq(other) -> Self::Mask;
        lt(other) -> Self::Mask;
        le(other) -> Self::Mask;
        bit_and(other) -> Self;
        bit_or(other) -> Self;
        bit_xor(other) -> Self;
        bits_add(other) -> Self;
        bits_sub(other) -> Self;
    }

    intrinsics! {
        fn splat(value: V::Scalar) -> Self { Pair(V::splat(value), V::splat(value)) }
        fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
            Pair(V::select(mask.0, if_true.0, if_false.0), V::select(mask.1, if_true.1, if_false.1))
        }
        fn bits_shl(self, count: u32) -> Self { Pair(self.0.bits_shl(count), self.1.bits_shl(count)) }
        fn bits_shr(self, count: u32) -> Self { Pair(self.0.bits_shr(count), self.1.bits_shr(count)) }
        fn zip(self, other: Self) -> (Self, Self) {
            let (low, high) = (self.0.zip(other.0), self.1.zip(other.1));
            (Pair(low.0, low.1), Pair(high.0, high.1))
        }
        fn unzip(self, other: Self) -> (Self, Self) {
            let (first, second) = (self.0.unzip(self.1), other.0.unzip(other.1));
            (Pair(first.0, second.0), Pair(first.1, second.1))
        }
    }
}

impl<V: Halves> Halves for Pair<V> {
    intrinsics! {
        fn load_f16(source: &[f16]) -> Self { Pair(V::load_f16(source), V::load_f16(&source[V::LANES..])) }
        fn store_f16(self, target: &mut [f16]) {
            self.0.store_f16(target);
            self.1.store_f16(&mut target[V::LANES..]);
        }
        fn load_bf16(source: &[bf16]) -> Self { Pair(V::load_bf16(source), V::load_bf16(&source[V::LANES..])) }
        fn store_truncated_bf16(self, target: &mut [bf16]) {
            self.0.store_truncated_bf16(target);
            self.1.store_truncated_bf16(&mut target[V::LANES..]);
        }
    }
}
