//! One loop over a tile for each opcode.

use tensor_core::DType;
use tensor_core::backend::Instruction::{self, Binary, RoundTo, Select, Unary};
use tensor_core::backend::{BinaryOp, Class, UnaryOp};

use super::scalar::{float_function, float_operator, integer_operator};
use crate::math;
use crate::simd::{Halves, Isa, MAX_LANES, Real, Simd, Vector, select_isa};

/// Loops go by chunks of this many elements, and may run on to the end of the last one.
pub(super) const CHUNK: usize = MAX_LANES;

/// Where a loop reads an operand.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub start: *const u8,
    /// The bytes from one chunk to the next: 0 for a value that is the same everywhere, which takes one chunk.
    pub step: usize,
}

impl Source {
    pub const UNUSED: Source = Source { start: std::ptr::null(), step: 0 };
}

/// Operands that are valid for a loop.
pub(super) struct Tile {
    sources: [Source; 3],
    target: *mut u8,
    length: usize,
}

/// Runs any instruction that has operands.
pub(super) type Loops = fn(Instruction, &Tile);

pub(super) fn loops_for(isa: Isa, class: Class) -> Loops {
    match class {
        Class::F32 => select_isa!(isa, S => single::<S>),
        Class::F64 => select_isa!(isa, S => double::<S>),
        Class::I64 => |instruction, tile| integer(instruction, tile, true),
        Class::U64 => |instruction, tile| integer(instruction, tile, false),
    }
}

impl Tile {
    /// # Safety
    ///
    /// While it lives, whole chunks that cover `length` elements of the loop's class must be readable in each source
    /// that the instruction uses, and writable at `target`. A source may be the target, but not overlap it otherwise.
    #[inline]
    pub unsafe fn new(sources: [Source; 3], target: *mut u8, length: usize) -> Tile {
        Tile { sources, target, length }
    }

    #[inline(always)]
    fn vectors<V: Vector, const N: usize>(&self, op: impl Fn([V; N]) -> V) {
        let (mut sources, mut target) = (self.sources, self.target.cast::<V::Scalar>());
        let end = target.wrapping_add(self.length);
        while target < end {
            for lane in 0..CHUNK / V::LANES {
                let mut operands = [V::zero(); N];
                // SAFETY: the promise of `new`.
                unsafe {
                    for index in 0..N {
                        operands[index] = V::read(sources[index].start.cast::<V::Scalar>().add(lane * V::LANES));
                    }
                    op(operands).write(target.add(lane * V::LANES));
                }
            }
            for source in &mut sources[..N] {
                source.start = source.start.wrapping_add(source.step);
            }
            target = target.wrapping_add(CHUNK);
        }
    }

    #[inline(never)]
    fn scalars<T: Copy, const N: usize>(&self, op: impl Fn([T; N]) -> T) {
        let (sources, target) = (self.sources, self.target.cast::<T>());
        let masks = sources.map(|source| if source.step == 0 { 0 } else { usize::MAX });
        for at in 0..self.length {
            // SAFETY: the promise of `new`.
            unsafe { *target.add(at) = op(std::array::from_fn(|k| *sources[k].start.cast::<T>().add(at & masks[k]))) }
        }
    }
}

/// A loop over vectors, whose body is inlined so that it keeps the instruction set.
macro_rules! each {
    ($tile:ident, $V:ty, |$($operand:ident),+| $body:expr) => {
        $tile.vectors::<$V, _>(#[inline(always)] |[$($operand),+]| $body)
    };
}

fn single<S: Simd>(instruction: Instruction, tile: &Tile) {
    S::vectorize(
        #[inline(always)]
        || match instruction {
            // Without vectors and a fused multiply-add, the system's functions are the better ones.
            Unary(UnaryOp::Exp, _) if S::FUSED => each!(tile, S::F32, |x| math::exp(x)),
            Unary(UnaryOp::Expm1, _) if S::FUSED => each!(tile, S::F32, |x| math::expm1(x)),
            Unary(UnaryOp::Log, _) if S::FUSED => each!(tile, S::F32, |x| math::log(x)),
            Unary(UnaryOp::Log1p, _) if S::FUSED => each!(tile, S::F32, |x| math::log1p(x)),
            Unary(UnaryOp::Sin, _) if S::FUSED => each!(tile, S::F32, |x| math::sin(x)),
            Unary(UnaryOp::Cos, _) if S::FUSED => each!(tile, S::F32, |x| math::cos(x)),
            Unary(UnaryOp::Tanh, _) if S::FUSED => each!(tile, S::F32, |x| math::tanh(x)),
            Unary(UnaryOp::Erf, _) if S::FUSED => each!(tile, S::F32, |x| math::erf(x)),
            Unary(UnaryOp::Sigmoid, _) if S::FUSED => each!(tile, S::F32, |x| math::sigmoid(x)),
            RoundTo(DType::F16, _) => each!(tile, S::F32, |x| x.round_to_f16()),
            RoundTo(DType::BF16, _) => each!(tile, S::F32, |x| x.round_to_bf16()),
            _ => float::<S::F32>(instruction, tile),
        },
    );
}

fn double<S: Simd>(instruction: Instruction, tile: &Tile) {
    S::vectorize(
        #[inline(always)]
        || match instruction {
            Unary(UnaryOp::Exp, _) if S::FUSED => each!(tile, S::F64, |x| math::exp(x)),
            _ => float::<S::F64>(instruction, tile),
        },
    );
}

#[inline(always)]
fn truth<V: Vector>(mask: V::Mask) -> V {
    V::select(mask, V::constant(1.0), V::zero())
}

#[inline(always)]
fn float<V: Vector>(instruction: Instruction, tile: &Tile) {
    match instruction {
        Unary(UnaryOp::Neg, _) => each!(tile, V, |x| -x),
        Unary(UnaryOp::Abs, _) => each!(tile, V, |x| x.abs()),
        Unary(UnaryOp::Sign, _) => each!(tile, V, |x| truth::<V>(x.gt(V::zero())) - truth(x.lt(V::zero()))),
        Unary(UnaryOp::Floor, _) => each!(tile, V, |x| x.floor()),
        Unary(UnaryOp::Ceil, _) => each!(tile, V, |x| x.ceil()),
        Unary(UnaryOp::Trunc, _) => each!(tile, V, |x| x.trunc()),
        Unary(UnaryOp::Round, _) => each!(tile, V, |x| x.round()),
        Unary(UnaryOp::Sqrt, _) => each!(tile, V, |x| x.sqrt()),
        Binary(BinaryOp::Add, ..) => each!(tile, V, |a, b| a + b),
        Binary(BinaryOp::Sub, ..) => each!(tile, V, |a, b| a - b),
        Binary(BinaryOp::Mul, ..) => each!(tile, V, |a, b| a * b),
        Binary(BinaryOp::Div, ..) => each!(tile, V, |a, b| a / b),
        Binary(BinaryOp::Max, ..) => each!(tile, V, |a, b| a.max(b)),
        Binary(BinaryOp::Min, ..) => each!(tile, V, |a, b| a.min(b)),
        Binary(BinaryOp::Eq, ..) => each!(tile, V, |a, b| truth(a.eq(b))),
        Binary(BinaryOp::Ne, ..) => each!(tile, V, |a, b| truth(a.ne(b))),
        Binary(BinaryOp::Lt, ..) => each!(tile, V, |a, b| truth(a.lt(b))),
        Binary(BinaryOp::Le, ..) => each!(tile, V, |a, b| truth(a.le(b))),
        Select(..) => each!(tile, V, |condition, a, b| V::select(condition.eq(V::zero()), b, a)),
        RoundTo(DType::Bool, _) => each!(tile, V, |x| truth(x.ne(V::zero()))),
        _ => float_scalars::<V::Scalar>(instruction, tile),
    }
}

#[inline(never)]
fn float_scalars<T: Real>(instruction: Instruction, tile: &Tile) {
    match instruction {
        Unary(op, _) => {
            let function = float_function(op);
            tile.scalars(|[x]: [T; 1]| T::from_f64(function(x.to_f64())));
        }
        Binary(op, ..) => {
            let function = float_operator(op);
            tile.scalars(|[a, b]: [T; 2]| T::from_f64(function(a.to_f64(), b.to_f64())));
        }
        RoundTo(dtype, _) => tile.scalars(|[x]: [T; 1]| {
            let single = x.to_f64() as f32;
            T::from_f64(match dtype {
                DType::F16 => half::f16::from_f32(single).into(),
                DType::BF16 => half::bf16::from_f32(single).into(),
                DType::F32 => single.into(),
                _ => x.to_f64(),
            })
        }),
        _ => unreachable!("{instruction:?} is not a loop"),
    }
}

fn integer(instruction: Instruction, tile: &Tile, signed: bool) {
    // Flipping the top bit makes unsigned numbers compare as signed ones.
    let flip = if signed { 0 } else { i64::MIN };
    match instruction {
        Unary(UnaryOp::Neg, _) => tile.scalars(|[x]: [i64; 1]| x.wrapping_neg()),
        Unary(UnaryOp::Abs, _) => tile.scalars(|[x]: [i64; 1]| if signed { x.wrapping_abs() } else { x }),
        Unary(UnaryOp::Sign, _) => tile.scalars(|[x]: [i64; 1]| if signed { x.signum() } else { i64::from(x != 0) }),
        Unary(UnaryOp::BitNot, _) => tile.scalars(|[x]: [i64; 1]| !x),
        Binary(BinaryOp::Add, ..) => tile.scalars(|[a, b]: [i64; 2]| a.wrapping_add(b)),
        Binary(BinaryOp::Sub, ..) => tile.scalars(|[a, b]: [i64; 2]| a.wrapping_sub(b)),
        Binary(BinaryOp::Mul, ..) => tile.scalars(|[a, b]: [i64; 2]| a.wrapping_mul(b)),
        Binary(BinaryOp::Max, ..) => tile.scalars(|[a, b]: [i64; 2]| (a ^ flip).max(b ^ flip) ^ flip),
        Binary(BinaryOp::Min, ..) => tile.scalars(|[a, b]: [i64; 2]| (a ^ flip).min(b ^ flip) ^ flip),
        Binary(BinaryOp::Eq, ..) => tile.scalars(|[a, b]: [i64; 2]| i64::from(a == b)),
        Binary(BinaryOp::Ne, ..) => tile.scalars(|[a, b]: [i64; 2]| i64::from(a != b)),
        Binary(BinaryOp::Lt, ..) => tile.scalars(|[a, b]: [i64; 2]| i64::from(a ^ flip < b ^ flip)),
        Binary(BinaryOp::Le, ..) => tile.scalars(|[a, b]: [i64; 2]| i64::from(a ^ flip <= b ^ flip)),
        Binary(BinaryOp::BitAnd, ..) => tile.scalars(|[a, b]: [i64; 2]| a & b),
        Binary(BinaryOp::BitOr, ..) => tile.scalars(|[a, b]: [i64; 2]| a | b),
        Binary(BinaryOp::BitXor, ..) => tile.scalars(|[a, b]: [i64; 2]| a ^ b),
        Binary(op, ..) => {
            let function = integer_operator(op, signed);
            tile.scalars(|[a, b]: [u64; 2]| function(a, b));
        }
        Select(..) => tile.scalars(|[condition, a, b]: [i64; 3]| if condition != 0 { a } else { b }),
        RoundTo(DType::Bool, _) => tile.scalars(|[x]: [i64; 1]| i64::from(x != 0)),
        RoundTo(dtype, _) => {
            let spare = 64 - 8 * dtype.size();
            let kept = if dtype.is_signed() { -1 } else { (u64::MAX >> spare) as i64 };
            tile.scalars(|[x]: [i64; 1]| (x << spare >> spare) & kept);
        }
        _ => unreachable!("{instruction:?} is not a loop for integers"),
    }
}
