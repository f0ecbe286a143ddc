//! Every opcode and every conversion, on ordinary and on awkward values.

use smallvec::smallvec;
use tensor_core::DType;
use tensor_core::backend::Instruction::{Binary, Input, Unary};
use tensor_core::backend::{BinaryOp, Class, Draw, Instruction, Layout, Program, UnaryOp};

use super::fixture::{Data, devices, map, matches_cpu, run};

fn program(class: Class, step: Instruction) -> Program {
    let inputs = step.operands().count() as u16;
    let instructions = (0..inputs).map(Input).chain([step]).collect();
    Program { class, instructions, constants: smallvec![], results: smallvec![inputs] }
}

fn fractions(stream: u64) -> impl Iterator<Item = f64> {
    let words = (0..).flat_map(move |block| Draw { seed: 1, stream, first_block: 0 }.block(block));
    words.map(|word| f64::from(word) / f64::from(u32::MAX))
}

const SPECIAL: [f64; 16] =
    [0.0, 1e-20, 0.25, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 7.0, 21.0, 44.0, 95.0, 1e30, f64::INFINITY, f64::NAN];

/// All pairs of special values, then values near 0, 1, 10 and 100, then values of every size.
fn operands(dtype: DType, position: usize) -> Data {
    let special = |i: usize| SPECIAL[i % 16] * if i % 32 < 16 { 1.0 } else { -1.0 };
    let mut values: Vec<_> = (0..1024).map(|i| special(i >> (5 * position))).collect();
    let mut fractions = fractions(position as u64).map(|fraction| 2.0 * fraction - 1.0);
    for scale in [0.01, 1.0, 3.0, 10.0, 100.0] {
        values.extend(fractions.by_ref().take(2000).map(|fraction| scale * fraction));
    }
    let doublings = if dtype == DType::F64 { 1020.0 } else { 125.0 };
    values.extend(fractions.take(4000).zip([1.0, -1.0].iter().cycle()).map(|(x, sign)| sign * (doublings * x).exp2()));
    Data::of(DType::F64, &values).cast(dtype)
}

/// Compares with the CPU's result in `f64`. A GPU may flush what is subnormal, so that is as good as 0.
fn assert_within_ulps(step: Instruction, bound: f64) {
    let (cpu, mut worst) = (tensor_cpu::device(), Vec::new());
    let formats =
        [(DType::F32, f32::EPSILON.into(), f32::MIN_POSITIVE.into()), (DType::F64, f64::EPSILON, f64::MIN_POSITIVE)];
    for (dtype, epsilon, least) in formats {
        let Some(device) = devices().first().filter(|device| device.supports(dtype)) else { continue };
        let inputs: Vec<_> = (0..step.operands().count()).map(|position| operands(dtype, position)).collect();
        let result =
            |device, class| run(device, &inputs, &inputs[..1], &map(program(class, step))).unwrap()[0].values();
        let errors = result(device, Class::of(dtype)).into_iter().zip(result(&cpu, Class::F64)).map(|(got, want)| {
            let ulp: f64 = epsilon * want.abs().log2().floor().exp2();
            let is_same = got == want || (got.is_nan() && want.is_nan()) || (got - want).abs() <= least;
            (if is_same { 0.0 } else { ((got - want) / ulp).abs() }, got, want)
        });
        let (i, (ulps, got, want)) = errors.enumerate().max_by(|a, b| a.1.0.total_cmp(&b.1.0)).unwrap();
        let at: Vec<_> = inputs.iter().map(|input| input.values()[i]).collect();
        // In f64 the reference has an error of its own.
        let bound = if dtype == DType::F64 && bound > 0.0 { bound + 2.0 } else { bound };
        assert!(ulps <= bound, "{step:?} of {dtype} {at:?}: {got:e} is {ulps} ULP from {want:e}");
        worst.push(ulps);
    }
    println!("{step:?}: {worst:?} ULP");
}

#[test]
fn exact_float_opcodes_are_exact() {
    use {BinaryOp::*, UnaryOp::*};
    let unary = [Neg, Abs, Sign, Floor, Ceil, Trunc, Round].map(|op| Unary(op, 0));
    let binary = [Add, Sub, Mul, Rem, Fmod, Max, Min, Eq, Ne, Lt, Le].map(|op| Binary(op, 0, 1));
    unary.into_iter().chain(binary).for_each(|step| assert_within_ulps(step, 0.0));
}

#[test]
fn other_float_opcodes_are_within_a_few_ulps() {
    use {BinaryOp::*, UnaryOp::*};
    let unary = [
        Sqrt, Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Erf, Erfc,
        Sigmoid,
    ];
    let binary = [Div, FloorDiv, Pow, Atan2].map(|op| Binary(op, 0, 1));
    unary.map(|op| Unary(op, 0)).into_iter().chain(binary).for_each(|step| assert_within_ulps(step, 8.0));
}

#[test]
fn a_value_does_not_cancel_itself_unless_it_is_finite() {
    use BinaryOp::*;
    let steps = [Input(0), Unary(UnaryOp::Neg, 0), Binary(Add, 0, 1), Binary(Sub, 0, 0), Binary(Div, 0, 0)];
    let program = Program {
        instructions: steps.into_iter().collect(),
        results: smallvec![2, 3, 4],
        ..Program::identity(Class::F32)
    };
    let values = vec![Data::of(DType::F32, &[0.0, 3.0, f32::INFINITY, f32::NAN]); 3];
    matches_cpu("x + -x, x - x and x / x", &values[..1], &values, map(program));
}

/// Numbers around each power of two that a word or a dtype ends at, of both signs.
fn awkward_integers() -> Vec<i64> {
    let powers = [0, 1, 3, 5, 6, 7, 8, 15, 16, 24, 31, 32, 33, 53, 62, 63].map(|bits| 1i64 << bits);
    let near = powers
        .into_iter()
        .flat_map(|power| [power.wrapping_sub(1), power, power.wrapping_add(1), power ^ (power >> 1) | 3]);
    near.flat_map(|value| [value, value.wrapping_neg()]).collect()
}

#[test]
fn integer_opcodes_match_the_cpu() {
    use {BinaryOp::*, UnaryOp::*};
    let unary = [Neg, Abs, Sign, BitNot].map(|op| Unary(op, 0));
    let binary = [Add, Sub, Mul, FloorDiv, Rem, Fmod, Pow, Max, Min, Eq, Ne, Lt, Le, BitAnd, BitOr, BitXor, Shl, Shr];
    for class in [Class::I64, Class::U64] {
        for step in unary.into_iter().chain(binary.map(|op| Binary(op, 0, 1))) {
            let (left, mut right) = (awkward_integers(), awkward_integers());
            right.retain(|&value| value != 0 || !program(class, step).can_fail());
            let dims = [left.len(), right.len()];
            let inputs = [(left, [1, 0]), (right, [0, 1])].map(|(values, strides)| {
                Data::of(class.dtype(), &values).laid_out(|_| Layout::new(&dims, &strides, 0))
            });
            let (inputs, output) = (&inputs[..step.operands().count()], Data::small(class.dtype(), &dims));
            matches_cpu(&format!("{step:?} in {class:?}"), inputs, &[output], map(program(class, step)));
        }
    }
}

#[test]
fn conversions_round_and_wrap_like_the_cpu() {
    let halves: Vec<u16> = (0..=u16::MAX).collect();
    // Every way to fall near the midpoint of two halves. Subnormal f32s are left out, as a GPU may flush them.
    let tails = [0, 1, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001];
    let normal = (0..=0xffffu32).step_by(37).filter(|top| top & 0x7f80 != 0);
    let singles: Vec<u32> = normal.flat_map(|top| tails.map(|tail| top << 16 | tail)).collect();
    let integers = awkward_integers();
    let sources = [DType::I64, DType::U64].map(|dtype| Data::of(dtype, &integers));
    for source in sources.into_iter().chain([Data::of(DType::F16, &halves), Data::of(DType::F32, &singles)]) {
        let outputs: Vec<_> = DType::ALL.iter().map(|&dtype| Data::small(dtype, source.layout.dims())).collect();
        // f64 is last, and on its own so that an adapter without it runs the others.
        for outputs in outputs.chunks(6) {
            let program =
                Program { results: smallvec![0; outputs.len()], ..Program::identity(Class::of(source.dtype)) };
            matches_cpu(&format!("from {}", source.dtype), std::slice::from_ref(&source), outputs, map(program));
        }
    }
}
