//! The accumulator machine. Its accumulator is a block of several vectors, which spreads the cost of choosing each op.

use tensor_core::backend::{Class, Program, Register};

use super::code::{Function, Op};
use super::scalar;
use crate::math::{self, Vectorized};
use crate::simd::{CACHE_LINE, Halves, Isa, Pair, Simd, Vector, inlined, prefetch, select_isa};

/// The elements of the largest block. The machine may run on to the end of the last one.
pub(super) const BLOCK: usize = 128;
/// The vectors of a block at most: half of the registers that AVX2 has.
const VECTORS: usize = 8;

/// Where a register's elements are.
#[derive(Clone, Copy)]
pub(super) struct Location {
    pub start: *mut u8,
    /// All ones for a tile. 0 for one block that serves every position, as those of constants and temporaries do.
    pub mask: usize,
}

impl Location {
    pub fn tile(start: *mut u8) -> Location {
        Location { start, mask: usize::MAX }
    }

    pub fn block(start: *mut u8) -> Location {
        Location { start, mask: 0 }
    }

    /// The block that lies `offset` bytes into the tile.
    #[inline(always)]
    pub fn at<T>(self, offset: usize) -> *mut T {
        self.start.wrapping_add(offset & self.mask).cast()
    }
}

/// Memory that a later tile will need. Fetched beside the arithmetic, it takes no time of its own.
#[derive(Clone, Copy)]
pub(super) struct Upcoming {
    /// What to fetch at position 0.
    pub start: *const u8,
    /// The bytes of an element.
    pub size: usize,
}

pub(super) struct Tile<'a> {
    pub isa: Isa,
    pub program: &'a Program,
    pub code: &'a [Op],
    pub registers: &'a [Location],
    pub upcoming: &'a [Upcoming],
    /// That of the first element, in the launch.
    pub position: usize,
    pub length: usize,
}

impl Tile<'_> {
    #[inline(always)]
    fn fetch_ahead(&self, first: usize, count: usize) {
        for &Upcoming { start, size } in self.upcoming {
            let start = start.wrapping_add((self.position + first) * size);
            for line in 0..count / CACHE_LINE * size {
                prefetch(start.wrapping_add(line * CACHE_LINE));
            }
        }
    }
}

/// Runs the code, and returns whether it met an integer divisor of 0.
///
/// # Safety
///
/// Each register must be readable for a block, or for whole blocks that cover the tile; and writable, if the code
/// stores to it; and aligned to 64 bytes, if the code streams to it. Two registers coincide or do not overlap.
pub(super) type Execute = unsafe fn(&Tile<'_>) -> bool;

pub(super) fn for_class(isa: Isa, class: Class) -> (Execute, Vectorized) {
    // Integers are the bits of `f64` lanes.
    select_isa!(isa, S => (if class == Class::F32 { run_f32::<S> } else { run_f64::<S> }, Vectorized::of::<S>()))
}

/// Replaces each of `$values` by `$body`.
macro_rules! each {
    ($values:ident, |$x:ident| $body:expr) => {
        for value in $values {
            let $x = *value;
            *value = $body;
        }
    };
}

/// As `each!`, four vectors at a time: faster, but four times the code, so only for the functions that models use.
macro_rules! each_four {
    ($V:ty, $values:ident, |$x:ident| $body:expr) => {
        for four in $values.as_chunks_mut::<4>().0 {
            let lanes = four.as_mut_ptr().cast();
            // SAFETY: a vector is its lanes, so these are the lanes of four.
            let $x = unsafe { Pair::<Pair<$V>>::read(lanes) };
            let result = $body;
            // SAFETY: as above.
            unsafe { result.write(lanes) };
        }
    };
}

unsafe fn run_f32<S: Simd>(tile: &Tile<'_>) -> bool {
    let functions = inlined!(|function: Function, values: &mut [S::F32]| match function {
        Function::Expm1 if const { Vectorized::of::<S>().any() } => each!(values, |x| math::expm1(x)),
        Function::Log if const { Vectorized::of::<S>().any() } => each_four!(S::F32, values, |x| math::log(x)),
        Function::Log2 if S::FUSED => each!(values, |x| math::log2(x)),
        Function::Log10 if S::FUSED => each!(values, |x| math::log10(x)),
        Function::Log1p if const { Vectorized::of::<S>().any() } => each!(values, |x| math::log1p(x)),
        Function::Sin if S::FUSED => each!(values, |x| math::sin(x)),
        Function::Cos if S::FUSED => each!(values, |x| math::cos(x)),
        Function::Tanh if const { Vectorized::of::<S>().any() } => each_four!(S::F32, values, |x| math::tanh(x)),
        Function::Erf if const { Vectorized::of::<S>().any() } => each_four!(S::F32, values, |x| math::erf(x)),
        Function::Sigmoid if const { Vectorized::of::<S>().any() } => each_four!(S::F32, values, |x| math::sigmoid(x)),
        Function::RoundToF16 => each!(values, |x| x.round_to_f16()),
        Function::RoundToBf16 => each!(values, |x| x.round_to_bf16()),
        _ => any_width::<S, _>(function, values),
    });
    // SAFETY: the promise of `Execute`.
    S::vectorize(
        #[inline(always)]
        || unsafe { run(tile, functions) },
    )
}

unsafe fn run_f64<S: Simd>(tile: &Tile<'_>) -> bool {
    let functions = inlined!(|function: Function, values: &mut [S::F64]| match function {
        Function::Erf if S::FUSED => each!(values, |x| math::erf(x)),
        Function::Sigmoid if S::FUSED => each!(values, |x| math::sigmoid(x)),
        _ => any_width::<S, _>(function, values),
    });
    // SAFETY: the promise of `Execute`.
    S::vectorize(
        #[inline(always)]
        || unsafe { run(tile, functions) },
    )
}

#[inline(always)]
fn truth<V: Vector>(mask: V::Mask) -> V {
    V::select(mask, V::constant(1.0), V::zero())
}

#[inline(always)]
fn any_width<S: Simd, V: Vector>(function: Function, values: &mut [V]) {
    match function {
        Function::IsNonzero => each!(values, |x| truth(x.ne(V::zero()))),
        Function::Exp => each_four!(V, values, |x| math::exp(x)),
        Function::Exp2 if S::FUSED => each!(values, |x| math::exp2(x)),
        Function::Erfc if S::FUSED => each!(values, |x| math::erfc(x)),
        _ => unreachable!("the translation picks only functions that the class has"),
    }
}

/// A `match` on an op that hands the formula of each short one to `$update!`, and has these arms for the others.
macro_rules! arithmetic {
    ($op:expr, $update:ident, { $($others:tt)+ }) => {
        match $op {
            Op::Add(a) => $update!(|x, a| x + a),
            Op::Sub(a) => $update!(|x, a| x - a),
            Op::SubFrom(a) => $update!(|x, a| a - x),
            Op::Mul(a) => $update!(|x, a| x * a),
            Op::Div(a) => $update!(|x, a| x / a),
            Op::DivInto(a) => $update!(|x, a| a / x),
            Op::Max(a) => $update!(|x, a| x.max(a)),
            Op::Min(a) => $update!(|x, a| x.min(a)),
            Op::Eq(a) => $update!(|x, a| truth(x.eq(a))),
            Op::Ne(a) => $update!(|x, a| truth(x.ne(a))),
            Op::Lt(a) => $update!(|x, a| truth(x.lt(a))),
            Op::Le(a) => $update!(|x, a| truth(x.le(a))),
            Op::Gt(a) => $update!(|x, a| truth(x.gt(a))),
            Op::Ge(a) => $update!(|x, a| truth(x.ge(a))),
            Op::Select(a, b) => $update!(|x, a, b| V::select(x.eq(V::zero()), b, a)),
            Op::KeepIfEq(a, b, c) => $update!(|x, a, b, c| V::select(a.eq(b), x, c)),
            Op::KeepIfLt(a, b, c) => $update!(|x, a, b, c| V::select(a.lt(b), x, c)),
            Op::KeepIfLe(a, b, c) => $update!(|x, a, b, c| V::select(a.le(b), x, c)),
            Op::ReplaceIfEq(a, b, c) => $update!(|x, a, b, c| V::select(a.eq(b), c, x)),
            Op::ReplaceIfLt(a, b, c) => $update!(|x, a, b, c| V::select(a.lt(b), c, x)),
            Op::ReplaceIfLe(a, b, c) => $update!(|x, a, b, c| V::select(a.le(b), c, x)),
            Op::BitsAdd(a) => $update!(|x, a| x.bits_add(a)),
            Op::BitsSub(a) => $update!(|x, a| x.bits_sub(a)),
            Op::BitAnd(a) => $update!(|x, a| x.bit_and(a)),
            Op::BitOr(a) => $update!(|x, a| x.bit_or(a)),
            Op::BitXor(a) => $update!(|x, a| x.bit_xor(a)),
            Op::Neg => $update!(|x| -x),
            Op::Abs => $update!(|x| x.abs()),
            Op::Sqrt => $update!(|x| x.sqrt()),
            Op::Sign => $update!(|x| truth::<V>(x.gt(V::zero())) - truth(x.lt(V::zero()))),
            Op::Floor => $update!(|x| x.floor()),
            Op::Ceil => $update!(|x| x.ceil()),
            Op::Trunc => $update!(|x| x.trunc()),
            Op::Round => $update!(|x| x.round()),
            $($others)+
        }
    };
}

/// Runs code that is one short op between a load and a store, with the op chosen once for the tile and not for each
/// block. Returns whether the code was such.
#[inline(always)]
unsafe fn run_one_op<V: Vector>(&Tile { code, registers, length, .. }: &Tile<'_>) -> bool {
    let &[Op::Load(first), op, Op::Store(target)] = code else { return false };
    let (first, target) = (registers[usize::from(first)], registers[usize::from(target)]);
    macro_rules! update {
        (|$x:pat_param $(, $other:ident)*| $body:expr) => {{
            $(let $other = registers[usize::from($other)];)*
            for block in 0..length.div_ceil(BLOCK) {
                let offset = block * BLOCK * size_of::<V::Scalar>();
                for lane in (0..BLOCK).step_by(V::LANES) {
                    // SAFETY: the promise of `Execute`.
                    unsafe {
                        $(let $other = V::read($other.at::<V::Scalar>(offset).add(lane));)*
                        let $x = V::read(first.at::<V::Scalar>(offset).add(lane));
                        V::write($body, target.at::<V::Scalar>(offset).add(lane));
                    }
                }
            }
        }};
    }
    arithmetic!(op, update, { _ => return false });
    true
}

#[inline(always)]
unsafe fn run<V: Vector>(tile: &Tile<'_>, functions: impl Fn(Function, &mut [V])) -> bool {
    // SAFETY: the caller's promise.
    if unsafe { run_one_op::<V>(tile) } {
        return false;
    }
    let (vectors, size) = (VECTORS.min(BLOCK / V::LANES), size_of::<V::Scalar>());
    let &Tile { code, registers, length, .. } = tile;
    let mut divided_by_zero = false;
    for first in (0..length).step_by(vectors * V::LANES) {
        tile.fetch_ahead(first, vectors * V::LANES);
        let mut block = [V::zero(); VECTORS];
        let place = |register: Register| registers[usize::from(register)].at::<V::Scalar>(first * size);
        // Evaluates `$body` for each vector `$x` of the block, with the vectors of some registers beside it.
        macro_rules! update {
            (|$x:pat_param $(, $other:ident)*| $body:expr) => {{
                $(let $other = place($other);)*
                for index in 0..vectors {
                    $(
                        // SAFETY: the promise of `Execute`.
                        let $other = unsafe { V::read($other.add(index * V::LANES)) };
                    )*
                    let $x = block[index];
                    block[index] = $body;
                }
            }};
        }
        macro_rules! store {
            ($method:ident, $register:ident) => {{
                let target = place($register);
                for index in 0..vectors {
                    // SAFETY: the promise of `Execute`.
                    unsafe { block[index].$method(target.add(index * V::LANES)) };
                }
            }};
        }
        for op in code {
            arithmetic!(*op, update, {
                Op::Load(a) => update!(|_, a| a),
                Op::Store(a) => store!(write, a),
                Op::Stream(a) => store!(stream, a),
                Op::Function(function) => {
                    // A copy in memory, so that the function is compiled once and has all registers to itself.
                    let mut spilled = block;
                    functions(function, std::hint::black_box(&mut spilled[..vectors]));
                    block = spilled;
                }
                Op::Call(position) => {
                    let count = (length - first).min(vectors * V::LANES);
                    // SAFETY: the promise of `Execute`.
                    divided_by_zero |= unsafe { scalar::call(tile, position, first * size, count) };
                    block = [V::zero(); VECTORS];
                }
            });
        }
    }
    divided_by_zero
}
