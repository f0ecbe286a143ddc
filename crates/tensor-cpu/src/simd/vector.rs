//! What a vector of floats can do, on every instruction set.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use half::{bf16, f16};

use super::Real;
use super::element::copy_short;

/// The most lanes that any vector has: the length for an array that must hold one.
pub(crate) const MAX_LANES: usize = 16;

/// A truth value for each lane.
pub(crate) trait Mask: Copy + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self> {
    fn any(self) -> bool;

    #[inline(always)]
    fn all(self) -> bool {
        !(!self).any()
    }
}

/// `LANES` values of `f32` or `f64`. Integer operations work on the bits of the lanes, in place.
pub(crate) trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    type Scalar: Real;
    type Mask: Mask;

    /// A power of two, which may be 1.
    const LANES: usize;

    fn splat(value: Self::Scalar) -> Self;

    /// # Safety
    ///
    /// `LANES` elements must be readable. They need no more than an element's alignment, here and below.
    unsafe fn read(source: *const Self::Scalar) -> Self;

    /// # Safety
    ///
    /// `LANES` elements must be writable.
    unsafe fn write(self, target: *mut Self::Scalar);

    /// A `write` that may go to memory without first reading the cache line. Only x86-64 needs asking: Arm's
    /// processors notice when whole lines are overwritten.
    ///
    /// # Safety
    ///
    /// `target` must also be aligned for the vector, and nothing may touch it before [`super::finish_streaming`].
    #[inline(always)]
    unsafe fn stream(self, target: *mut Self::Scalar) {
        // SAFETY: the caller's promise.
        unsafe { self.write(target) }
    }

    /// `self * factor + addend`
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn trunc(self) -> Self;
    /// Halves go to the even neighbour.
    fn round(self) -> Self;

    /// False for NaN, like `lt` and `le`.
    fn eq(self, other: Self) -> Self::Mask;
    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;

    fn bit_and(self, other: Self) -> Self;
    fn bit_or(self, other: Self) -> Self;
    fn bit_xor(self, other: Self) -> Self;
    /// Wraps, like `bits_sub`.
    fn bits_add(self, other: Self) -> Self;
    fn bits_sub(self, other: Self) -> Self;
    /// `count` is less than a lane's width, and should be a constant.
    fn bits_shl(self, count: u32) -> Self;
    /// Shifts zeros in.
    fn bits_shr(self, count: u32) -> Self;

    /// The sequence `self[0], other[0], self[1], other[1], ...`, in two vectors.
    fn zip(self, other: Self) -> (Self, Self);
    /// The even and the odd elements of the sequence `self, other`: the inverse of `zip`.
    fn unzip(self, other: Self) -> (Self, Self);

    /// With two `bf16` in each lane of `self` and `factors`, adds both products to `sums`. Subnormal numbers count as 0.
    #[inline(always)]
    fn add_pair_products(self, _factors: Self, _sums: Self) -> Self {
        unreachable!("only an instruction set with `PAIRS` is asked")
    }

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(Real::ZERO)
    }

    /// `value`, rounded to the lanes' type.
    #[inline(always)]
    fn constant(value: f64) -> Self {
        Self::splat(Real::from_f64(value))
    }

    /// Lanes with these bits; with the low 32 of them, for `f32`.
    #[inline(always)]
    fn splat_bits(bits: u64) -> Self {
        Self::splat(Real::from_low_bits(bits))
    }

    /// 0, 1, 2, ...
    #[inline(always)]
    fn lane_numbers() -> Self {
        Self::load(&Self::Scalar::COUNTING)
    }

    /// True in the first `count` lanes.
    #[inline(always)]
    fn first_lanes(count: usize) -> Self::Mask {
        Self::lane_numbers().lt(Self::constant(count.min(MAX_LANES) as u8 as f64))
    }

    /// The first `LANES` elements. Panics if there are fewer, like `store`.
    #[inline(always)]
    fn load(source: &[Self::Scalar]) -> Self {
        // SAFETY: the slice has `LANES` elements.
        unsafe { Self::read(source[..Self::LANES].as_ptr()) }
    }

    #[inline(always)]
    fn store(self, target: &mut [Self::Scalar]) {
        // SAFETY: the slice has `LANES` elements.
        unsafe { self.write(target[..Self::LANES].as_mut_ptr()) }
    }

    /// As many elements as there are, up to `LANES`, and then zeros.
    #[inline(always)]
    fn load_partial(source: &[Self::Scalar]) -> Self {
        if source.len() >= Self::LANES {
            return Self::load(source);
        }
        let mut lanes = [Real::ZERO; MAX_LANES];
        lanes[..source.len()].copy_from_slice(source);
        Self::load(&lanes)
    }

    /// As `load_partial`, with `filler` for the missing elements.
    #[inline(always)]
    fn load_partial_or(source: &[Self::Scalar], filler: Self) -> Self {
        Self::select(Self::first_lanes(source.len()), Self::load_partial(source), filler)
    }

    /// Stores as many lanes as fit.
    #[inline(always)]
    fn store_partial(self, target: &mut [Self::Scalar]) {
        if target.len() >= Self::LANES {
            return self.store(target);
        }
        // Masked stores are slow on AMD's older processors.
        copy_short(&self.to_array()[..target.len()], target);
    }

    /// The lanes, and then zeros.
    #[inline(always)]
    fn to_array(self) -> [Self::Scalar; MAX_LANES] {
        let mut lanes = [Real::ZERO; MAX_LANES];
        self.store(&mut lanes);
        lanes
    }

    /// `addend - self * factor`
    #[inline(always)]
    fn neg_mul_add(self, factor: Self, addend: Self) -> Self {
        (-self).mul_add(factor, addend)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.bit_and(Self::splat_bits(u64::MAX >> (65 - 8 * size_of::<Self::Scalar>())))
    }

    #[inline(always)]
    fn ne(self, other: Self) -> Self::Mask {
        !self.eq(other)
    }

    #[inline(always)]
    fn gt(self, other: Self) -> Self::Mask {
        other.lt(self)
    }

    #[inline(always)]
    fn ge(self, other: Self) -> Self::Mask {
        other.le(self)
    }

    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        self.ne(self)
    }

    /// `if self > other { self } else { other }`: so `other`, if either is NaN. One instruction on x86.
    #[inline(always)]
    fn greater_or(self, other: Self) -> Self {
        Self::select(self.gt(other), self, other)
    }

    /// `if self < other { self } else { other }`
    #[inline(always)]
    fn lesser_or(self, other: Self) -> Self {
        Self::select(self.lt(other), self, other)
    }

    /// NaN if either is, like `min`.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self::select(self.is_nan(), self, self.greater_or(other))
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self::select(self.is_nan(), self, self.lesser_or(other))
    }

    /// Combines the lanes in a balanced tree.
    #[inline(always)]
    fn reduce(mut self, combine: impl Fn(Self, Self) -> Self) -> Self::Scalar {
        for _ in 0..Self::LANES.ilog2() {
            let (low, high) = self.zip(self);
            self = combine(low, high);
        }
        self.to_array()[0]
    }

    #[inline(always)]
    fn reduce_sum(self) -> Self::Scalar {
        self.reduce(
            #[inline(always)]
            |a, b| a + b,
        )
    }

    /// NaN if any lane is.
    #[inline(always)]
    fn reduce_max(self) -> Self::Scalar {
        self.reduce(
            #[inline(always)]
            |a, b| a.max(b),
        )
    }

    /// Transposes the square that the first `LANES` vectors form.
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        // A round rotates the bits of each element's position by one, so these rounds swap row and column.
        let half = Self::LANES / 2;
        for _ in 0..Self::LANES.ilog2() {
            let before = *rows;
            for row in 0..half {
                (rows[2 * row], rows[2 * row + 1]) = before[row].zip(before[row + half]);
            }
        }
    }
}

/// Moves `LANES` halves to and from a vector of `f32`. Each method panics if the slice is shorter.
pub(crate) trait Halves: Vector<Scalar = f32> {
    fn load_f16(source: &[f16]) -> Self;
    /// Rounds to nearest, and ties to even.
    fn store_f16(self, target: &mut [f16]);
    fn load_bf16(source: &[bf16]) -> Self;
    /// Stores the high 16 bits of each lane.
    fn store_truncated_bf16(self, target: &mut [bf16]);

    /// The nearest value that a `bf16` can hold, with ties to even.
    #[inline(always)]
    fn round_to_bf16(self) -> Self {
        let odd = self.bits_shr(16).bit_and(Self::splat_bits(1));
        let rounded = self.bits_add(Self::splat_bits(0x7FFF)).bits_add(odd);
        let quiet = self.bit_or(Self::splat_bits(0x40_0000));
        Self::select(self.is_nan(), quiet, rounded).bit_and(Self::splat_bits(0xFFFF_0000))
    }

    /// The nearest value that an `f16` can hold, with ties to even.
    #[inline(always)]
    fn round_to_f16(self) -> Self {
        let mut halves = [f16::ZERO; MAX_LANES];
        self.store_f16(&mut halves);
        Self::load_f16(&halves)
    }
}

/// Defines methods whose bodies are intrinsics that touch no memory, other than slices whose bounds they check.
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) $(-> $result:ty)? $body:block)+) => {$(
        #[inline(always)]
        fn $name($($parameters)*) $(-> $result)? {
            #[allow(unused_unsafe, reason = "some intrinsics are safe on some targets")]
            // SAFETY: the processor has this type's instruction set; see the module `simd`.
            unsafe { $body }
        }
    )+};
}

/// Implements binary operators for a wrapper of a register, each by one function.
macro_rules! operators {
    ($wrapper:ty: $($operator:ident $method:ident $function:expr),+) => {$(
        impl std::ops::$operator for $wrapper {
            type Output = Self;
            intrinsics! { fn $method(self, other: Self) -> Self { Self($function(self.0, other.0)) } }
        }
    )+};
}

/// Implements a unary operator for a wrapper of a register.
macro_rules! unary_operator {
    ($wrapper:ty: $operator:ident $method:ident |$value:ident| $result:expr) => {
        impl std::ops::$operator for $wrapper {
            type Output = Self;
            intrinsics! { fn $method(self) -> Self { let $value = self.0; Self($result) } }
        }
    };
}
