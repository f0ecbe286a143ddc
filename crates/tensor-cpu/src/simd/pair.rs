//! Two vectors that move in step, for long chains of dependent operations.
//!
//! A processor holds too few waiting operations to overlap such chains when they come one after another.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use super::{Mask, Vector};

/// It may have more than [`super::MAX_LANES`] lanes, so only operations on each lane by itself apply, and whole loads
/// and stores.
#[derive(Clone, Copy)]
pub(crate) struct Pair<V>(pub(super) V, pub(super) V);

/// Defines methods that do the same to both halves of their operands.
macro_rules! both {
    ($($method:ident($($operand:ident),*) -> $result:ty;)+) => {$(
        #[inline(always)]
        fn $method(self $(, $operand: Self)*) -> $result {
            Pair(self.0.$method($($operand.0),*), self.1.$method($($operand.1),*))
        }
    )+};
}

macro_rules! forward {
    ($bound:ident: $($operator:ident $method:ident($($operand:ident)?)),+) => {$(
        impl<V: $bound> $operator for Pair<V> {
            type Output = Self;
            both! { $method($($operand)?) -> Self; }
        }
    )+};
}

forward!(Mask: BitAnd bitand(other), BitOr bitor(other), Not not());
forward!(Vector: Add add(other), Sub sub(other), Mul mul(other), Div div(other), Neg neg());

impl<M: Mask> Mask for Pair<M> {
    #[inline(always)]
    fn any(self) -> bool {
        (self.0 | self.1).any()
    }
}

impl<V: Vector> Vector for Pair<V> {
    type Scalar = V::Scalar;
    type Mask = Pair<V::Mask>;

    const LANES: usize = 2 * V::LANES;

    both! {
        mul_add(factor, addend) -> Self; sqrt() -> Self; floor() -> Self; ceil() -> Self; trunc() -> Self;
        round() -> Self; greater_or(other) -> Self; lesser_or(other) -> Self;
        eq(other) -> Self::Mask; lt(other) -> Self::Mask; le(other) -> Self::Mask;
        bit_and(other) -> Self; bit_or(other) -> Self; bit_xor(other) -> Self;
        bits_add(other) -> Self; bits_sub(other) -> Self;
    }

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

    intrinsics! {
        fn splat(value: V::Scalar) -> Self { Pair(V::splat(value), V::splat(value)) }
        fn bits_shl(self, count: u32) -> Self { Pair(self.0.bits_shl(count), self.1.bits_shl(count)) }
        fn bits_shr(self, count: u32) -> Self { Pair(self.0.bits_shr(count), self.1.bits_shr(count)) }
        fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
            Pair(V::select(mask.0, if_true.0, if_false.0), V::select(mask.1, if_true.1, if_false.1))
        }
        fn zip(self, other: Self) -> (Self, Self) {
            let (low, high) = (self.0.zip(other.0), self.1.zip(other.1));
            (Pair(low.0, low.1), Pair(high.0, high.1))
        }
        fn unzip(self, other: Self) -> (Self, Self) {
            let (low, high) = (self.0.unzip(self.1), other.0.unzip(other.1));
            (Pair(low.0, high.0), Pair(low.1, high.1))
        }
    }
}
