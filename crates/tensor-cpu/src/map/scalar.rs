//! Loops for the instructions that the accumulator machine lacks: the rarer float functions, and most integer arithmetic.

use tensor_core::backend::Instruction::{self, Binary, RoundTo, Select, Unary};
use tensor_core::backend::{BinaryOp, Class, Register, UnaryOp};
use tensor_core::{DType, bf16, f16};

use super::execute::{BLOCK, Tile};
use super::numbers::integer_operator;
use super::wide;
use crate::math;
use crate::simd::{Isa, Real, Simd, Vector, dispatch, inlined};

/// Blocks that hold `count` elements of the class. The target is apart from the sources.
struct Operands {
    sources: [*const u8; 3],
    target: *mut u8,
    count: usize,
}

impl Operands {
    #[inline(always)]
    fn each<T: Copy, const N: usize>(&self, mut op: impl FnMut([T; N]) -> T) {
        self.each_at(inlined!(|_, values| op(values)));
    }

    #[inline(always)]
    fn each_at<T: Copy, const N: usize>(&self, mut op: impl FnMut(usize, [T; N]) -> T) {
        let (sources, target) = (self.sources, self.target.cast::<T>());
        for at in 0..self.count {
            // SAFETY: the promise of `call`, which alone makes `Operands`.
            unsafe { *target.add(at) = op(at, std::array::from_fn(|k| *sources[k].cast::<T>().add(at))) }
        }
    }

    fn source<T>(&self, index: usize) -> &[T] {
        assert!(!self.sources[index].is_null());
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts(self.sources[index].cast(), self.count) }
    }

    /// Whether it has computed the results, which for remainders it leaves to `f64` if a quotient is large.
    #[inline(always)]
    fn run_in_f32<V: Vector<Scalar = f32>>(&self, instruction: Instruction) -> bool {
        let Binary(op @ (BinaryOp::Atan2 | BinaryOp::Fmod | BinaryOp::Rem), ..) = instruction else { return false };
        let [a, b, target] = [self.sources[0], self.sources[1], self.target].map(|start| start.cast::<f32>());
        for at in (0..self.count).step_by(V::LANES) {
            // SAFETY: as above; a block is whole vectors.
            let (a, b) = unsafe { (V::read(a.add(at)), V::read(b.add(at))) };
            let result = if op == BinaryOp::Atan2 {
                Some(math::atan2(a, b))
            } else {
                math::remainder(a, b, op == BinaryOp::Rem)
            };
            let Some(result) = result else { return false };
            // SAFETY: as above.
            unsafe { result.write(target.add(at).cast_mut()) }
        }
        true
    }

    fn set_all<T: Real>(&self, isa: Isa, results: &wide::Block) {
        dispatch!(isa, S => self.each_at(inlined!(|at: usize, []: [T; 0]| T::from_f64(results[at % BLOCK]))));
    }

    fn widely<T: Real>(&self, isa: Isa, instruction: Instruction) -> wide::Block {
        let mut blocks = [[1.0; BLOCK]; 2];
        dispatch!(isa, S => for (index, block) in blocks.iter_mut().enumerate().take(instruction.operands().count()) {
            for (to, from) in block.iter_mut().zip(self.source::<T>(index)) {
                *to = from.to_f64();
            }
        });
        wide::compute(isa, instruction, size_of::<T>() == 4, &blocks, self.count)
    }
}

/// Runs the instruction at `position` on `count` elements, from `offset` bytes into the tile. Returns whether it met
/// an integer divisor of 0.
///
/// # Safety
///
/// Those elements, up to a whole vector, must be readable in the registers of its operands, and writable in its own.
#[inline(never)]
pub(super) unsafe fn call(tile: &Tile<'_>, position: Register, offset: usize, count: usize) -> bool {
    let Tile { isa, program, registers, .. } = *tile;
    let (instruction, place) =
        (program.instructions[usize::from(position)], |at: Register| registers[usize::from(at)].at(offset));
    let mut operands = Operands { sources: [std::ptr::null(); 3], target: place(position), count };
    operands.sources.iter_mut().zip(instruction.operands()).for_each(|(source, register)| *source = place(register));
    match program.class {
        Class::F32 if dispatch!(isa, S => S::FUSED && operands.run_in_f32::<<S as Simd>::F32>(instruction)) => {}
        Class::F32 => float::<f32>(isa, instruction, &operands),
        Class::F64 => float::<f64>(isa, instruction, &operands),
        class => return dispatch!(isa, S => integer(instruction, &operands, class == Class::I64)),
    }
    false
}

fn float<T: Real>(isa: Isa, instruction: Instruction, operands: &Operands) {
    let round = |function: fn(f64) -> f64| operands.each(|[x]: [T; 1]| T::from_f64(function(x.to_f64())));
    match instruction {
        Binary(BinaryOp::Pow, ..) => power::<T>(isa, instruction, operands),
        Unary(..) | Binary(..) => operands.set_all::<T>(isa, &operands.widely::<T>(isa, instruction)),
        RoundTo(DType::F16, _) => round(|x| f16::from_f32(x as f32).into()),
        RoundTo(DType::BF16, _) => round(|x| bf16::from_f32(x as f32).into()),
        RoundTo(DType::F32, _) => round(|x| (x as f32).into()),
        RoundTo(..) => round(|x| x),
        _ => unreachable!("{instruction:?} has a vector form"),
    }
}

/// The usual exponents need no logarithm. An element gets the same formula whether or not its block shares one.
fn power<T: Real>(isa: Isa, instruction: Instruction, operands: &Operands) {
    let root = |x: T| if x == T::NEG_INFINITY { -x } else { T::from_f64((x.to_f64() + 0.0).sqrt()) };
    let formula = inlined!(|x: T, exponent: f64, otherwise: f64| match exponent {
        1.0 => x,
        2.0 => x * x,
        3.0 => x * x * x,
        0.5 => root(x),
        -0.5 => T::ONE / root(x),
        -1.0 => T::ONE / x,
        _ => T::from_f64(otherwise),
    });
    let exponents = operands.source::<T>(1);
    let shared = exponents.iter().fold(true, |shared, &exponent| shared & (exponent == exponents[0]));
    // With the exponent a constant, these loops are vectorised.
    match exponents[0].to_f64() {
        1.0 if shared => operands.each(|[x]| formula(x, 1.0, 0.0)),
        2.0 if shared => operands.each(|[x]| formula(x, 2.0, 0.0)),
        3.0 if shared => operands.each(|[x]| formula(x, 3.0, 0.0)),
        0.5 if shared => operands.each(|[x]| formula(x, 0.5, 0.0)),
        -0.5 if shared => operands.each(|[x]| formula(x, -0.5, 0.0)),
        -1.0 if shared => operands.each(|[x]| formula(x, -1.0, 0.0)),
        _ => {
            let general = operands.widely::<T>(isa, instruction);
            let is_usual = |exponent: T| {
                [1.0, 2.0, 3.0, 0.5, -0.5, -1.0]
                    .map(T::from_f64)
                    .iter()
                    .fold(false, |is, &usual| is | (exponent == usual))
            };
            if exponents.iter().fold(false, |any, &exponent| any | is_usual(exponent)) {
                operands.each_at(|at, [x, exponent]: [T; 2]| formula(x, exponent.to_f64(), general[at]));
            } else {
                operands.set_all::<T>(isa, &general);
            }
        }
    }
}

#[inline(always)]
fn integer(instruction: Instruction, operands: &Operands, signed: bool) -> bool {
    // Flipping the top bit makes unsigned numbers compare as signed ones.
    let (flip, mut divided_by_zero) = (if signed { 0 } else { i64::MIN }, false);
    match instruction {
        Unary(UnaryOp::Neg, _) => operands.each(|[x]: [i64; 1]| x.wrapping_neg()),
        Unary(UnaryOp::Abs, _) => operands.each(|[x]: [i64; 1]| if signed { x.wrapping_abs() } else { x }),
        Unary(UnaryOp::Sign, _) => operands.each(|[x]: [i64; 1]| if signed { x.signum() } else { i64::from(x != 0) }),
        Unary(UnaryOp::BitNot, _) => operands.each(|[x]: [i64; 1]| !x),
        Binary(BinaryOp::Mul, ..) => operands.each(|[a, b]: [i64; 2]| a.wrapping_mul(b)),
        Binary(BinaryOp::Max, ..) => operands.each(|[a, b]: [i64; 2]| (a ^ flip).max(b ^ flip) ^ flip),
        Binary(BinaryOp::Min, ..) => operands.each(|[a, b]: [i64; 2]| (a ^ flip).min(b ^ flip) ^ flip),
        Binary(BinaryOp::Eq, ..) => operands.each(|[a, b]: [i64; 2]| i64::from(a == b)),
        Binary(BinaryOp::Ne, ..) => operands.each(|[a, b]: [i64; 2]| i64::from(a != b)),
        Binary(BinaryOp::Lt, ..) => operands.each(|[a, b]: [i64; 2]| i64::from(a ^ flip < b ^ flip)),
        Binary(BinaryOp::Le, ..) => operands.each(|[a, b]: [i64; 2]| i64::from(a ^ flip <= b ^ flip)),
        Binary(op, ..) if signed && op.divides() && fit_doubles(operands) => divide_as_doubles(op, operands),
        Binary(BinaryOp::Pow, ..) if operands.source::<i64>(1).iter().fold(true, |all, &by| all & (by == 2)) => {
            operands.each(|[x]: [i64; 1]| x.wrapping_mul(x));
        }
        Binary(op, ..) => {
            let function = integer_operator(op, signed);
            operands.each(|[a, b]: [u64; 2]| {
                divided_by_zero |= op.divides() && b == 0;
                function(a, b)
            });
        }
        Select(..) => operands.each(|[condition, a, b]: [i64; 3]| if condition != 0 { a } else { b }),
        RoundTo(DType::Bool, _) => operands.each(|[x]: [i64; 1]| i64::from(x != 0)),
        RoundTo(dtype, _) => {
            let spare = 64 - 8 * dtype.size();
            let kept = if dtype.is_signed() { -1 } else { (u64::MAX >> spare) as i64 };
            operands.each(|[x]: [i64; 1]| (x << spare >> spare) & kept);
        }
        _ => unreachable!("{instruction:?} has a vector form, or is not for integers"),
    }
    divided_by_zero
}

/// Whether all operands are within 2^50 of 0, and no divisor is 0.
#[inline(always)]
fn fit_doubles(operands: &Operands) -> bool {
    let pairs = operands.source::<u64>(0).iter().zip(operands.source::<u64>(1));
    pairs.fold(0, |bits, (&a, &b)| bits | (a.wrapping_add(1 << 50) | b.wrapping_add(1 << 50)) >> 51 | u64::from(b == 0))
        == 0
}

/// No processor divides vectors of integers. A quotient of such small ones cannot round to a whole number that it is not.
#[inline(always)]
fn divide_as_doubles(op: BinaryOp, operands: &Operands) {
    // Near this number the floats are the integers, so converting is an addition, which every instruction set has.
    const ORIGIN: f64 = 1.5 * (1u64 << 52) as f64;
    let float = inlined!(|x: u64| f64::from_bits(x.wrapping_add(ORIGIN.to_bits())) - ORIGIN);
    operands.each(inlined!(|[a, b]: [u64; 2]| {
        let (a, b) = (float(a), float(b));
        let quotient = if op == BinaryOp::Fmod { (a / b).trunc() } else { (a / b).floor() };
        let result = if op == BinaryOp::FloorDiv { quotient } else { a - quotient * b };
        (result + ORIGIN).to_bits().wrapping_sub(ORIGIN.to_bits())
    }));
}
