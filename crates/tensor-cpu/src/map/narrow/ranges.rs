//! Proves that a program gives the same results in narrow lanes as in its class.
//!
//! A register is exact if its value is sure to fit a lane. Otherwise a lane still holds its low bits, which is all that
//! sums, products, bit operations and a wrapping store need.

use smallvec::SmallVec;
use tensor_core::DType;
use tensor_core::backend::Instruction::{Binary, Constant, Input, Previous, RoundTo, Select, Unary};
use tensor_core::backend::{BinaryOp, Class, Program, Register, UnaryOp};

/// The least and the greatest value.
type Bounds = [i128; 2];

const LANES: [DType; 6] = [DType::U8, DType::I8, DType::U16, DType::I16, DType::I32, DType::U32];
const TRUTH: Bounds = [0, 1];

/// How a program runs in narrow lanes.
pub(super) struct Narrowing {
    pub lane: DType,
    /// For each register, the first that has the same lanes. Testing a bool against 0 changes nothing, say.
    pub originals: SmallVec<[Register; 8]>,
    /// Whether the last instruction gives only 0 or 1, and so is a bool as it is.
    pub ends_in_truth: bool,
}

/// The narrowest lanes that serve, if any do. The operands are integers or bools.
pub(super) fn narrowing(program: &Program, inputs: &[DType], outputs: &[DType]) -> Option<Narrowing> {
    let widest = inputs.iter().chain(outputs).map(|dtype| dtype.size()).max()?;
    // An `f32` holds any integer of 16 bits.
    let most = if program.class.is_float() { 2 } else { 4 };
    let narrow = LANES.into_iter().filter(|lane| (widest..=most).contains(&lane.size())).find_map(|lane| {
        let exact = exact_registers(program, inputs, outputs, lane)?;
        let is_stored =
            |(&result, &dtype): (&u16, &DType)| dtype != DType::Bool || exact[usize::from(result)].is_some();
        let ends_in_truth = exact.last()?.is_some_and(|bounds| contains(TRUTH, bounds));
        let is_served = program.results.iter().zip(outputs).all(is_stored);
        is_served.then(|| Narrowing { lane, originals: originals(program, &exact, lane), ends_in_truth })
    });
    narrow.or_else(|| in_own_class(program))
}

/// Lanes of 64 bits need no proof. They have every instruction but divisions and powers.
fn in_own_class(program: &Program) -> Option<Narrowing> {
    let lacks = |step: &_| matches!(*step, Binary(op, ..) if op.divides() || op == BinaryOp::Pow);
    (program.class == Class::I64 && !program.instructions.iter().any(lacks)).then(|| Narrowing {
        lane: DType::I64,
        originals: (0..program.instructions.len() as Register).collect(),
        ends_in_truth: false,
    })
}

fn originals(program: &Program, exact: &[Option<Bounds>], lane: DType) -> SmallVec<[Register; 8]> {
    let lies_in =
        |bounds: Bounds, register: Register| exact[usize::from(register)].is_some_and(|own| contains(bounds, own));
    let mut originals = SmallVec::<[Register; 8]>::new();
    for (register, &instruction) in (0..).zip(&program.instructions) {
        let copied = match instruction {
            Binary(BinaryOp::Ne, a, zero) if lies_in(TRUTH, a) && lies_in([0, 0], zero) => Some(a),
            RoundTo(dtype, a)
                if lies_in(bounds_of(dtype), a) || (dtype != DType::Bool && dtype.size() >= lane.size()) =>
            {
                Some(a)
            }
            _ => None,
        };
        originals.push(copied.map_or(register, |source| originals[usize::from(source)]));
    }
    originals
}

/// A constant of the program, if it is an integer.
pub(super) fn constant(program: &Program, index: u16) -> Option<i64> {
    let bits = program.constants[usize::from(index)];
    match f64::from_bits(bits) {
        _ if !program.class.is_float() => Some(bits as i64),
        value => (value.fract() == 0.0).then_some(value as i64),
    }
}

fn bounds_of(dtype: DType) -> Bounds {
    let count = 1i128 << (8 * dtype.size());
    match dtype {
        DType::Bool => TRUTH,
        _ if dtype.is_signed() => [-count / 2, count / 2 - 1],
        _ => [0, count - 1],
    }
}

fn contains(outer: Bounds, inner: Bounds) -> bool {
    outer[0] <= inner[0] && inner[1] <= outer[1]
}

fn hull<const N: usize>(values: [i128; N]) -> Bounds {
    values.iter().fold([values[0]; 2], |[least, most], &value| [least.min(value), most.max(value)])
}

/// The bounds of each register that is exact. `None` if an instruction needs more than the lanes have.
fn exact_registers(
    program: &Program,
    inputs: &[DType],
    outputs: &[DType],
    lane: DType,
) -> Option<SmallVec<[Option<Bounds>; 8]>> {
    use BinaryOp::*;
    let (room, mut exact) = (bounds_of(lane), SmallVec::<[Option<Bounds>; 8]>::new());
    for &instruction in &program.instructions {
        let of = |register: u16| exact[usize::from(register)];
        let bounds = match instruction {
            Input(index) => Some(bounds_of(inputs[usize::from(index)])),
            Previous(index) => Some(bounds_of(outputs[usize::from(index)])),
            Constant(index) => Some([constant(program, index)?.into(); 2]),
            Unary(UnaryOp::Neg, a) => of(a).map(|[least, most]| [-most, -least]),
            Unary(UnaryOp::BitNot, a) => of(a).map(|[least, most]| [!most, !least]),
            Unary(UnaryOp::Abs, a) => Some(of(a).map(|[least, most]| [0, most.max(-least)])?),
            Unary(UnaryOp::Sign, a) => Some(of(a)?.map(i128::signum)),
            Binary(Add, a, b) => of(a).zip(of(b)).map(|(a, b)| [a[0] + b[0], a[1] + b[1]]),
            Binary(Sub, a, b) => of(a).zip(of(b)).map(|(a, b)| [a[0] - b[1], a[1] - b[0]]),
            Binary(Mul, a, b) => {
                of(a).zip(of(b)).map(|(a, b)| hull([a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]]))
            }
            Binary(BitAnd | BitOr | BitXor, a, b) => of(a).and(of(b)).map(|_| room),
            Binary(Max | Min, a, b) => Some(of(a).zip(of(b)).map(|(a, b)| hull([a[0], a[1], b[0], b[1]]))?),
            Binary(Eq | Ne | Lt | Le, a, b) => Some(of(a).and(of(b)).map(|_| TRUTH)?),
            Binary(Shl, _, count) => of(count).map(|_| None)?,
            Binary(Shr, a, count) => Some(of(count).and(of(a)).map(|[least, most]| hull([least, most, 0]))?),
            Select(condition, a, b) => {
                of(condition).map(|_| of(a).zip(of(b)).map(|(a, b)| hull([a[0], a[1], b[0], b[1]])))?
            }
            RoundTo(DType::Bool, a) => Some(of(a).map(|_| TRUTH)?),
            RoundTo(dtype, a) if dtype.is_integer() => {
                of(a).filter(|&bounds| contains(bounds_of(dtype), bounds)).or(Some(bounds_of(dtype)))
            }
            Unary(..) | Binary(..) | RoundTo(..) => return None,
        };
        let bounds = bounds.filter(|&bounds| contains(room, bounds));
        // Floats round where integers wrap.
        if bounds.is_none() && program.class.is_float() {
            return None;
        }
        exact.push(bounds);
    }
    Some(exact)
}
