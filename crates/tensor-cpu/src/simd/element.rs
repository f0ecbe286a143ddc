//! The float dtypes, and the vectors that each is computed in.

use std::fmt::Debug;
use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Sub};

use bytemuck::Pod;
use half::{bf16, f16};
use tensor_core::DType;

use super::{Halves, MAX_LANES, Simd, Vector};

/// The vector that elements of `T` are computed in.
pub(crate) type VectorOf<T, S> = <<T as Float>::Real as Real>::Vector<S>;

/// A float as it is stored: `f16`, `bf16`, `f32` or `f64`. Loads widen, and stores round to nearest.
pub(crate) trait Float: Pod + Debug + Send + Sync {
    type Real: Real;

    /// How far apart the elements of [`Float::load_spaced`] lie.
    const SPACING: usize = 1;

    fn widen(self) -> Self::Real;
    fn narrow(value: Self::Real) -> Self;

    /// As [`Vector::load`].
    fn load<S: Simd>(source: &[Self]) -> VectorOf<Self, S>;
    /// As [`Vector::store`].
    fn store<S: Simd>(vector: VectorOf<Self, S>, target: &mut [Self]);

    /// Every `SPACING`th of the first `SPACING * LANES` elements: the cheapest load, for sums whose order is free.
    #[inline(always)]
    fn load_spaced<S: Simd>(source: &[Self]) -> VectorOf<Self, S> {
        Self::load::<S>(source)
    }

    /// As [`Vector::load_partial`].
    #[inline(always)]
    fn load_partial<S: Simd>(source: &[Self]) -> VectorOf<Self, S> {
        if source.len() >= VectorOf::<Self, S>::LANES {
            return Self::load::<S>(source);
        }
        let mut lanes = [Self::zeroed(); MAX_LANES];
        copy_short(source, &mut lanes);
        Self::load::<S>(&lanes)
    }

    /// As [`Vector::store_partial`].
    #[inline(always)]
    fn store_partial<S: Simd>(vector: VectorOf<Self, S>, target: &mut [Self]) {
        if target.len() >= VectorOf::<Self, S>::LANES {
            return Self::store::<S>(vector, target);
        }
        let mut lanes = [Self::zeroed(); MAX_LANES];
        Self::store::<S>(vector, &mut lanes);
        copy_short(&lanes[..target.len()], target);
    }
}

/// Copies fewer than [`MAX_LANES`] elements, in pieces of fixed size: a call to `memcpy` spills registers.
#[inline(always)]
pub(super) fn copy_short<T: Copy>(source: &[T], target: &mut [T]) {
    let mut done = 0;
    for piece in [8, 4, 2, 1] {
        if source.len() & piece != 0 {
            target[done..][..piece].copy_from_slice(&source[done..][..piece]);
            done += piece;
        }
    }
}

/// A float that is computed in: `f32` or `f64`.
pub(crate) trait Real:
    Float<Real = Self>
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + AddAssign
    + MulAssign
{
    type Vector<S: Simd>: Vector<Scalar = Self>;

    const DTYPE: DType;
    const ZERO: Self;
    const ONE: Self;
    const NEG_INFINITY: Self;
    /// 0, 1, 2, ...
    const COUNTING: [Self; MAX_LANES];

    fn from_f64(value: f64) -> Self;
    fn to_f64(self) -> f64;
    fn from_low_bits(bits: u64) -> Self;
}

macro_rules! real {
    ($type:ident, $vector:ident) => {
        impl Real for $type {
            type Vector<S: Simd> = S::$vector;

            const DTYPE: DType = DType::$vector;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const NEG_INFINITY: Self = $type::NEG_INFINITY;
            const COUNTING: [Self; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as _
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn from_low_bits(bits: u64) -> Self {
                Self::from_bits(bits as _)
            }
        }

        impl Float for $type {
            type Real = Self;

            #[inline(always)]
            fn widen(self) -> Self {
                self
            }

            #[inline(always)]
            fn narrow(value: Self) -> Self {
                value
            }

            #[inline(always)]
            fn load<S: Simd>(source: &[Self]) -> S::$vector {
                Vector::load(source)
            }

            #[inline(always)]
            fn store<S: Simd>(vector: S::$vector, target: &mut [Self]) {
                vector.store(target);
            }

            #[inline(always)]
            fn load_partial<S: Simd>(source: &[Self]) -> S::$vector {
                Vector::load_partial(source)
            }

            #[inline(always)]
            fn store_partial<S: Simd>(vector: S::$vector, target: &mut [Self]) {
                vector.store_partial(target);
            }
        }
    };
}

real!(f32, F32);
real!(f64, F64);

macro_rules! half {
    ($type:ident, $load:ident, |$vector:ident, $target:ident| $store:expr $(, { $($own:item)+ })?) => {
        impl Float for $type {
            type Real = f32;

            $($($own)+)?

            #[inline(always)]
            fn widen(self) -> f32 {
                self.to_f32()
            }

            #[inline(always)]
            fn narrow(value: f32) -> Self {
                Self::from_f32(value)
            }

            #[inline(always)]
            fn load<S: Simd>(source: &[Self]) -> S::F32 {
                Halves::$load(source)
            }

            #[inline(always)]
            fn store<S: Simd>($vector: S::F32, $target: &mut [Self]) {
                $store;
            }
        }
    };
}

half!(f16, load_f16, |vector, target| vector.store_f16(target));
half!(bf16, load_bf16, |vector, target| vector.round_to_bf16().store_truncated_bf16(target), {
    const SPACING: usize = 2;

    /// Each pair is read as an `f32`, whose first half is then moved to the top. Unlike widening, that takes no shuffle.
    #[inline(always)]
    fn load_spaced<S: Simd>(source: &[Self]) -> S::F32 {
        let mut lanes = [0.0; MAX_LANES];
        bytemuck::cast_slice_mut(&mut lanes[..S::F32::LANES]).copy_from_slice(&source[..2 * S::F32::LANES]);
        let pairs = S::F32::load(&lanes);
        if cfg!(target_endian = "little") { pairs.bits_shl(16) } else { pairs.bits_shr(16).bits_shl(16) }
    }
});
