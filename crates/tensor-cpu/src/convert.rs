//! Converts runs of elements between a dtype and the class that they are computed in.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tensor_core::DType::{self, *};
use tensor_core::backend::Class;
use tensor_core::{bf16, f16};

use crate::copy::with_bits;
use crate::simd::{Float, Isa, Real, Simd, Vector, dispatch};

#[inline(never)]
fn each<A: Pod, B: Pod>(source: &[u8], target: &mut [u8], convert: impl Fn(A) -> B) {
    cast_slice_mut(target).iter_mut().zip(cast_slice(source)).for_each(|(to, &from)| *to = convert(from));
}

/// As [`each`], with a copy for each instruction set: for masks, images and indices.
#[inline(never)]
fn common<A: Pod, B: Pod>(isa: Isa, source: &[u8], target: &mut [u8], convert: impl Fn(A) -> B) {
    let (source, target) = (cast_slice::<_, A>(source), cast_slice_mut::<_, B>(target));
    dispatch!(isa, S => for (to, &from) in target.iter_mut().zip(source) {
        *to = convert(from);
    });
}

#[inline(never)]
fn vectors<A: Float<Real = f32>, B: Float<Real = f32>>(isa: Isa, source: &[u8], target: &mut [u8]) {
    let (source, target) = (cast_slice::<_, A>(source), cast_slice_mut::<_, B>(target));
    dispatch!(isa, S => {
        let (mut from, mut to) = (source.chunks_exact(<S as Simd>::F32::LANES), target.chunks_exact_mut(<S as Simd>::F32::LANES));
        for (from, to) in (&mut from).zip(&mut to) {
            B::store::<S>(A::load::<S>(from), to);
        }
        if !from.remainder().is_empty() {
            B::store_partial::<S>(A::load_partial::<S>(from.remainder()), to.into_remainder());
        }
    });
}

/// Reads elements of `dtype` and writes as many of `class`.
pub(crate) fn widen(isa: Isa, dtype: DType, source: &[u8], class: Class, target: &mut [u8]) {
    macro_rules! to {
        ($T:ty) => {
            match dtype {
                Bool | U8 => common(isa, source, target, |x: u8| x as $T),
                I8 => common(isa, source, target, |x: i8| x as $T),
                U16 => each(source, target, |x: u16| x as $T),
                I16 => common(isa, source, target, |x: i16| x as $T),
                U32 => each(source, target, |x: u32| x as $T),
                I32 => common(isa, source, target, |x: i32| x as $T),
                U64 => each(source, target, |x: u64| x as $T),
                I64 => common(isa, source, target, |x: i64| x as $T),
                _ => unreachable!("an integer class never loads a float"),
            }
        };
    }
    match (dtype, class) {
        _ if dtype == class.dtype() => target.copy_from_slice(source),
        (F16, Class::F32) => vectors::<f16, f32>(isa, source, target),
        (BF16, Class::F32) => vectors::<bf16, f32>(isa, source, target),
        (F64, Class::F32) => common(isa, source, target, |x: f64| x as f32),
        (F16, Class::F64) => each(source, target, f16::to_f64),
        (BF16, Class::F64) => each(source, target, |x: bf16| f64::from(x.to_f32())),
        (F32, Class::F64) => common(isa, source, target, |x: f32| f64::from(x)),
        (_, Class::F32) => to!(f32),
        (_, Class::F64) => to!(f64),
        (_, Class::I64 | Class::U64) => to!(i64),
    }
}

/// Reads elements of `class` and writes as many of `dtype`. Halves are reached by way of `f32`, as in PyTorch.
pub(crate) fn narrow(isa: Isa, class: Class, source: &[u8], dtype: DType, target: &mut [u8]) {
    macro_rules! from {
        ($T:ty) => {
            match dtype {
                Bool => common(isa, source, target, |x: $T| u8::from(x != 0 as $T)),
                U8 | I8 => common(isa, source, target, |x: $T| x as i64 as u8),
                U16 | I16 => common(isa, source, target, |x: $T| x as i64 as u16),
                U32 | I32 => common(isa, source, target, |x: $T| x as i64 as u32),
                U64 => each(source, target, |x: $T| x as u64),
                I64 => each(source, target, |x: $T| x as i64),
                F16 => each(source, target, |x: $T| f16::from_f32(x as f32)),
                BF16 => each(source, target, |x: $T| bf16::from_f32(x as f32)),
                F32 => common(isa, source, target, |x: $T| x as f32),
                _ => common(isa, source, target, |x: $T| x as f64),
            }
        };
    }
    match (class, dtype) {
        _ if dtype == class.dtype() => target.copy_from_slice(source),
        (Class::F32, F16) => vectors::<f32, f16>(isa, source, target),
        (Class::F32, BF16) => vectors::<f32, bf16>(isa, source, target),
        (Class::F32, _) if is_truncated(dtype) && fit_i32::<f32>(isa, source) => {
            truncate::<f32>(isa, source, dtype, target)
        }
        (Class::F64, _) if is_truncated(dtype) && fit_i32::<f64>(isa, source) => {
            truncate::<f64>(isa, source, dtype, target)
        }
        (Class::F32, _) => from!(f32),
        (Class::F64, _) => from!(f64),
        (Class::U64, F16 | BF16 | F32 | F64) => from!(u64),
        (Class::I64 | Class::U64, _) => from!(i64),
    }
}

/// A negative float saturates as a `u64`, and wraps as any other integer.
fn is_truncated(dtype: DType) -> bool {
    dtype.is_integer() && dtype != U64
}

fn fit_i32<T: Real>(isa: Isa, source: &[u8]) -> bool {
    let (values, limit) = (cast_slice::<_, T>(source), T::from_f64(f64::from(1 << 30) * 2.0));
    dispatch!(isa, S => values.iter().fold(0, |count, &x| count + u32::from((x < limit) & (x > -limit)))) as usize
        == values.len()
}

/// For floats that [`fit_i32`]. The saturating conversion is not vectorised.
#[allow(unsafe_code)]
fn truncate<T: Real>(isa: Isa, source: &[u8], dtype: DType, target: &mut [u8]) {
    // SAFETY: each is finite and in range.
    with_bits!(dtype.size(), Bits => common(isa, source, target, |x: T| unsafe { x.to_f64().to_int_unchecked::<i32>() } as Bits));
}

/// Between bools and integers. Integers wrap, and any that is not 0 is true.
pub(crate) fn resize_integers(isa: Isa, from: DType, source: &[u8], to: DType, target: &mut [u8]) {
    macro_rules! from {
        ($T:ty) => {
            match (to, to.size()) {
                (Bool, _) => common(isa, source, target, |x: $T| u8::from(x != 0)),
                (_, 1) => common(isa, source, target, |x: $T| x as u8),
                (_, 2) => common(isa, source, target, |x: $T| x as u16),
                _ => common(isa, source, target, |x: $T| x as u32),
            }
        };
    }
    match from {
        _ if from.size() == to.size() && to != Bool => target.copy_from_slice(source),
        _ if from.size() == 8 => narrow(isa, Class::I64, source, to, target),
        _ if to.size() == 8 => widen(isa, from, source, Class::I64, target),
        Bool | U8 => from!(u8),
        I8 => from!(i8),
        U16 => from!(u16),
        I16 => from!(i16),
        _ => from!(u32),
    }
}
