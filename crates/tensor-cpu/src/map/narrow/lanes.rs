//! The loops of one instruction over a tile of narrow lanes, which the compiler turns into vector code.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tensor_core::DType;
use tensor_core::backend::BinaryOp::*;
use tensor_core::backend::Instruction::{self, Binary, RoundTo, Select, Unary};
use tensor_core::backend::UnaryOp;

use crate::simd::{Isa, dispatch};

/// The operands and the result of an instruction. One with fewer than three operands repeats its first.
pub(super) struct Runs<'a> {
    pub sources: [&'a [u8]; 3],
    pub target: &'a mut [u8],
}

impl Runs<'_> {
    #[inline(always)]
    fn each<T: Pod>(self, op: impl Fn(T, T, T) -> T) {
        let target = cast_slice_mut::<u8, T>(self.target);
        let [a, b, c] = self.sources;
        let [a, b, c] =
            [&cast_slice(a)[..target.len()], &cast_slice(b)[..target.len()], &cast_slice(c)[..target.len()]];
        for at in 0..target.len() {
            target[at] = op(a[at], b[at], c[at]);
        }
    }
}

macro_rules! loops {
    ($($name:ident: $Unsigned:ty, $Signed:ty;)+) => {$(
        #[inline(always)]
        fn $name(instruction: Instruction, is_signed: bool, runs: Runs<'_>) {
            type T = $Unsigned;
            const LAST_BIT: T = T::BITS as T - 1;
            // Flipping the top bit makes unsigned numbers compare as signed ones.
            let flip: T = if is_signed { 0 } else { 1 << LAST_BIT };
            let key = move |x: T| (x ^ flip) as $Signed;
            match instruction {
                Unary(UnaryOp::Neg, _) => runs.each::<T>(|x, _, _| x.wrapping_neg()),
                Unary(UnaryOp::BitNot, _) => runs.each::<T>(|x, _, _| !x),
                Unary(UnaryOp::Abs, _) => runs.each::<T>(|x, _, _| if key(x) < key(0) { x.wrapping_neg() } else { x }),
                Unary(UnaryOp::Sign, _) => runs.each::<T>(|x, _, _| if key(x) < key(0) { T::MAX } else { x.min(1) }),
                Binary(Add, ..) => runs.each::<T>(|a, b, _| a.wrapping_add(b)),
                Binary(Sub, ..) => runs.each::<T>(|a, b, _| a.wrapping_sub(b)),
                Binary(Mul, ..) => runs.each::<T>(|a, b, _| a.wrapping_mul(b)),
                Binary(BitAnd, ..) => runs.each::<T>(|a, b, _| a & b),
                Binary(BitOr, ..) => runs.each::<T>(|a, b, _| a | b),
                Binary(BitXor, ..) => runs.each::<T>(|a, b, _| a ^ b),
                Binary(Max, ..) => runs.each::<T>(|a, b, _| key(a).max(key(b)) as T ^ flip),
                Binary(Min, ..) => runs.each::<T>(|a, b, _| key(a).min(key(b)) as T ^ flip),
                Binary(Eq, ..) => runs.each::<T>(|a, b, _| T::from(a == b)),
                Binary(Ne, ..) => runs.each::<T>(|a, b, _| T::from(a != b)),
                Binary(Lt, ..) => runs.each::<T>(|a, b, _| T::from(key(a) < key(b))),
                Binary(Le, ..) => runs.each::<T>(|a, b, _| T::from(key(a) <= key(b))),
                Binary(Shl, ..) => runs.each::<T>(|a, b, _| a.unbounded_shl(b.min(LAST_BIT + 1) as _)),
                Binary(Shr, ..) if is_signed => runs.each::<T>(|a, b, _| (a as $Signed >> b.min(LAST_BIT)) as T),
                Binary(Shr, ..) => runs.each::<T>(|a, b, _| a.unbounded_shr(b.min(LAST_BIT + 1) as _)),
                Select(..) => runs.each::<T>(|condition, a, b| if condition != 0 { a } else { b }),
                RoundTo(DType::Bool, _) => runs.each::<T>(|x, _, _| x.min(1)),
                RoundTo(dtype, _) => {
                    let kept = T::MAX >> (8 * size_of::<T>().saturating_sub(dtype.size()));
                    let sign = if dtype.is_signed() { kept ^ (kept >> 1) } else { 0 };
                    runs.each::<T>(|x, _, _| ((x & kept) ^ sign).wrapping_sub(sign));
                }
                _ => unreachable!("{instruction:?} was not narrowed"),
            }
        }
    )+};
}

loops! {
    in_8_bits: u8, i8;
    in_16_bits: u16, i16;
    in_32_bits: u32, i32;
    in_64_bits: u64, i64;
}

#[inline(never)]
pub(super) fn run(isa: Isa, instruction: Instruction, lane: DType, runs: Runs<'_>) {
    dispatch!(isa, S => match lane.size() {
        1 => in_8_bits(instruction, lane.is_signed(), runs),
        2 => in_16_bits(instruction, lane.is_signed(), runs),
        4 => in_32_bits(instruction, lane.is_signed(), runs),
        _ => in_64_bits(instruction, lane.is_signed(), runs),
    });
}
