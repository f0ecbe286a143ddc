//! Compares the interpreter with an element-by-element reading of the program.

use tensor_core::backend::Instruction::{self, *};
use tensor_core::backend::{BinaryOp, Class, Elementwise, Generate, Layout, Memory, Program, UnaryOp};
use tensor_core::{DType, ErrorKind};

use crate::Cpu;
use crate::fixture::{Dice, Operand, backends};

const SHAPES: [&[usize]; 12] = [
    &[1, 1, 1],
    &[1, 2, 8],
    &[3, 1, 7],
    &[2, 5, 49],
    &[2, 3, 700],
    &[40, 3, 2],
    &[1, 130, 140],
    &[2, 9, 5, 6],
    &[1, 2, 9000],
    &[2, 17, 1001],
    &[9, 30, 49],
    &[50, 7, 3, 2],
];

fn program(class: Class, instructions: &[Instruction], constants: &[u64], results: &[u16]) -> Program {
    Program { class, instructions: instructions.into(), constants: constants.into(), results: results.into() }
}

/// Contiguous, strided in any order, or broadcast along some dimensions.
fn any_layout(dice: &mut Dice, dims: &[usize], may_repeat: bool) -> Layout {
    let distinct: Vec<_> = dims.iter().map(|&size| if may_repeat && dice.below(4) == 0 { 1 } else { size }).collect();
    let layout = if dice.below(2) == 0 { Layout::contiguous(&distinct) } else { dice.layout(&distinct, false) };
    layout.broadcast_to(dims).unwrap()
}

/// Holds small whole numbers, which every dtype and class has exactly.
fn any_operand(cpu: &Cpu, dice: &mut Dice, class: Class, dims: &[usize], may_repeat: bool) -> Operand {
    let dtype = if dice.below(2) == 0 { class.dtype() } else { dice.pick(DType::ALL) };
    let dtype = if dtype.is_float() && !class.is_float() { DType::I32 } else { dtype };
    let (least, count) = if dtype == DType::Bool { (0.0, 2) } else { (if dtype.is_signed() { -4.0 } else { 0.0 }, 9) };
    let values: Vec<_> = (0..dims.iter().product()).map(|_| least + dice.below(count) as f64).collect();
    Operand::new(cpu, dtype, any_layout(dice, dims, may_repeat), &values)
}

fn any_program(dice: &mut Dice, class: Class, inputs: usize, outputs: usize) -> Program {
    use BinaryOp::*;
    let mut instructions = Vec::new();
    for position in 0..dice.pick(&[1, 2, 3, 3, 8, 14, 40]) {
        let [a, b, c] = [(); 3].map(|()| dice.below(position.max(1)) as u16);
        instructions.push(match dice.below(if position == 0 { 3 } else { 9 }) {
            0 => Input(dice.below(inputs) as u16),
            1 => Previous(dice.below(outputs) as u16),
            2 => Constant(dice.below(2) as u16),
            3 => Unary(dice.pick(&[UnaryOp::Neg, UnaryOp::Abs, UnaryOp::Sign]), a),
            4 => dice.pick(&[Select(a, b, c), RoundTo(DType::Bool, a)]),
            _ => Binary(dice.pick(&[Add, Add, Sub, Sub, Max, Min, Eq, Ne, Lt, Le]), a, b),
        });
    }
    let constants = if class.is_float() { [3f64, -2.0].map(f64::to_bits) } else { [3, -2i64 as u64] };
    let mut results = vec![instructions.len() as u16 - 1];
    results.extend((1..outputs).map(|_| dice.below(instructions.len()) as u16));
    // Every instruction must contribute to a result.
    let mut live: Vec<_> = (0..instructions.len() as u16).map(|position| results.contains(&position)).collect();
    for position in (0..live.len()).rev() {
        instructions[position].operands().for_each(|operand| live[usize::from(operand)] |= live[position]);
    }
    let renamed = |register: u16| live[..register.into()].iter().filter(|&&live| live).count() as u16;
    let kept: Vec<_> =
        instructions.iter().zip(&live).filter(|pair| *pair.1).map(|pair| pair.0.with_operands(renamed)).collect();
    program(class, &kept, &constants, &results.into_iter().map(renamed).collect::<Vec<_>>())
}

fn read_literally(program: &Program, inputs: &[Vec<f64>], previous: &[Vec<f64>], at: usize) -> Vec<f64> {
    let mut values: Vec<f64> = Vec::new();
    for &instruction in &program.instructions {
        let mut operands = instruction.operands().map(|register| values[usize::from(register)]);
        let [a, b, c] = [(); 3].map(|()| operands.next().unwrap_or_default());
        drop(operands);
        values.push(match instruction {
            Input(index) => inputs[usize::from(index)][at],
            Previous(index) => previous[usize::from(index)][at],
            Constant(index) => [3.0, -2.0][usize::from(index)],
            Unary(UnaryOp::Neg, _) => -a,
            Unary(UnaryOp::Abs, _) => a.abs(),
            Unary(..) => a.clamp(-1.0, 1.0),
            Binary(BinaryOp::Add, ..) => a + b,
            Binary(BinaryOp::Sub, ..) => a - b,
            Binary(BinaryOp::Max, ..) => a.max(b),
            Binary(BinaryOp::Min, ..) => a.min(b),
            Binary(BinaryOp::Eq, ..) => f64::from(a == b),
            Binary(BinaryOp::Ne, ..) => f64::from(a != b),
            Binary(BinaryOp::Lt, ..) => f64::from(a < b),
            Binary(..) => f64::from(a <= b),
            Select(..) => [b, c][usize::from(a == 0.0)],
            RoundTo(..) => f64::from(a != 0.0),
        });
    }
    program.results.iter().map(|&result| values[usize::from(result)]).collect()
}

#[test]
fn random_programs_on_any_dtypes_and_layouts_mean_what_they_say() {
    let mut dice = Dice(0);
    for cpu in backends().iter().flatten() {
        for _ in 0..500 {
            let (class, dims) = (dice.pick(&[Class::F32, Class::F32, Class::F64, Class::I64]), dice.pick(&SHAPES));
            let inputs: Vec<_> = (0..=dice.below(3)).map(|_| any_operand(cpu, &mut dice, class, dims, true)).collect();
            let mut outputs: Vec<_> =
                (0..=dice.below(3)).map(|_| any_operand(cpu, &mut dice, class, dims, false)).collect();
            let program = any_program(&mut dice, class, inputs.len(), outputs.len());
            let [given, previous] =
                [&inputs, &outputs].map(|operands| operands.iter().map(Operand::values).collect::<Vec<_>>());
            let expected: Vec<_> =
                (0..previous[0].len()).map(|at| read_literally(&program, &given, &previous, at)).collect();

            let views: Vec<_> = inputs.iter().map(Operand::view).collect();
            cpu.map(&program, &views, &mut outputs.iter_mut().map(Operand::view_mut).collect::<Vec<_>>()).unwrap();
            for (index, output) in outputs.iter().enumerate() {
                let stored = expected.iter().map(|results| match output.dtype {
                    DType::Bool => f64::from(results[index] != 0.0),
                    DType::U64 if class.is_float() => results[index].max(0.0),
                    _ => results[index],
                });
                let wrapped = Operand::new(cpu, output.dtype, output.layout.clone(), &stored.collect::<Vec<_>>());
                output.assert_close(&wrapped.values(), &format!("output {index} of {program:?}"));
            }
        }
    }
}

#[test]
fn one_op_is_right_for_rows_and_channels_across_tasks() {
    use BinaryOp::{Add, Max, Min, Sub};
    // A row is no whole number of vectors, and a task or a long tile ends within one.
    let (mut dice, dims) = (Dice(0), [3, 5, 2777]);
    let shapes = [dims, [1, 5, 2777], [1, 1, 2777], [3, 5, 1], [1, 5, 1]];
    for cpu in backends().iter().flatten() {
        for _ in 0..60 {
            let dtype = dice.pick(&[DType::F16, DType::BF16, DType::F32, DType::F64]);
            let [left, right, mut output] = [dice.pick(&shapes), dice.pick(&shapes), dims].map(|distinct| {
                let values: Vec<_> = (0..dims.iter().product()).map(|_| dice.below(99) as f64 - 40.0).collect();
                Operand::new(cpu, dtype, Layout::contiguous(&distinct).broadcast_to(&dims).unwrap(), &values)
            });
            let first = dice.pick(&[Input(0), Input(0), Previous(0), Constant(0)]);
            let second = dice.pick(&[Input(1), Input(1), Previous(0), Constant(1)]);
            let mut instructions = vec![first, second, Binary(dice.pick(&[Add, Sub, Max, Min]), 0, 1)];
            // Longer programs take the interpreter's long tiles.
            instructions.extend([Binary(Sub, 2, 1), Binary(Add, 3, 0)].into_iter().take(dice.pick(&[0, 0, 2])));
            let (constants, result) = ([3f64, -2.0].map(f64::to_bits), instructions.len() as u16 - 1);
            let program = program(Class::of(dtype), &instructions, &constants, &[result]);
            let (given, previous) = ([left.values(), right.values()], [output.values()]);
            let expected: Vec<_> =
                (0..previous[0].len()).map(|at| read_literally(&program, &given, &previous, at)[0]).collect();
            cpu.map(&program, &[left.view(), right.view()], &mut [output.view_mut()]).unwrap();
            assert!(output.values() == expected, "{dtype} {program:?} {:?} {:?}", left.layout, right.layout);
        }
    }
}

#[test]
fn copies_keep_every_bit_between_any_layouts() {
    let mut dice = Dice(0);
    for cpu in backends().iter().flatten() {
        for _ in 0..150 {
            let dtype = dice.pick(&[DType::I8, DType::I16, DType::I32, DType::I64]);
            let dims =
                if dice.below(4) == 0 { dice.pick(&[&[1, 300, 70][..], &[2, 3, 9000]]) } else { dice.pick(&SHAPES) };
            let source = Operand::random(cpu, dtype, any_layout(&mut dice, dims, true), &mut dice);
            let mut target = Operand::new(cpu, dtype, any_layout(&mut dice, dims, false), &[]);
            cpu.copy(source.view(), target.view_mut()).unwrap();
            target.assert_close(&source.values(), &format!("{:?} to {:?}", source.layout, target.layout));
        }
    }
}

/// Runs one op on columns of values, in the class of `dtype`.
fn apply(cpu: &Cpu, dtype: DType, op: Instruction, columns: &[&[f64]]) -> tensor_core::Result<Vec<f64>> {
    let layout = Layout::contiguous(&[columns[0].len()]);
    let inputs: Vec<_> = columns.iter().map(|values| Operand::new(cpu, dtype, layout.clone(), values)).collect();
    let instructions: Vec<_> = (0..inputs.len() as u16).map(Input).chain([op]).collect();
    let mut output = Operand::new(cpu, dtype, layout, &[]);
    let program = program(Class::of(dtype), &instructions, &[], &[inputs.len() as u16]);
    let outcome = cpu.map(&program, &inputs.iter().map(Operand::view).collect::<Vec<_>>(), &mut [output.view_mut()]);
    assert!(outcome.is_ok() || output.bytes().iter().all(|&byte| byte == 0xFF), "a failed launch has written");
    outcome.map(|()| output.values())
}

#[test]
fn opcodes_give_pytorchs_values_at_the_edges() {
    use {BinaryOp::*, DType::*};
    const NAN: f64 = f64::NAN;
    const INF: f64 = f64::INFINITY;
    let least = i64::MIN as f64;
    let binary = |op| Binary(op, 0, 1);
    type Case<'a> = (&'a [DType], Instruction, &'a [&'a [f64]], &'a [f64]);
    #[rustfmt::skip]
    let cases: [Case<'_>; _] = [
        (&[F32, F64], binary(Max), &[&[NAN, 1.0, 2.0], &[1.0, NAN, 3.0]], &[NAN, NAN, 3.0]),
        (&[F32, F64], binary(Min), &[&[NAN, 1.0, 2.0], &[1.0, NAN, 3.0]], &[NAN, NAN, 2.0]),
        (&[F32, F64], binary(FloorDiv), &[&[1.0, -7.0, 1.0, -1.0], &[0.1, 2.0, 0.0, INF]], &[9.0, -4.0, INF, -1.0]),
        (&[F32, F64, I64], binary(Rem), &[&[-7.0, 7.0, 6.0], &[2.0, -2.0, 3.0]], &[1.0, -1.0, 0.0]),
        (&[F32, F64, I64], binary(Fmod), &[&[-7.0, 7.0], &[2.0, -2.0]], &[-1.0, 1.0]),
        (&[I64], binary(FloorDiv), &[&[-7.0, 7.0, least], &[2.0, -2.0, -1.0]], &[-4.0, -4.0, least]),
        (&[I64], binary(Pow), &[&[3.0, 2.0, -1.0, 2.0], &[4.0, -1.0, -3.0, 64.0]], &[81.0, 0.0, -1.0, 0.0]),
        (&[F32, F64], binary(Pow), &[&[-3.0, 0.5], &[3.0, 3.0]], &[-27.0, 0.125]),
        (&[F32, F64], binary(Pow), &[&[-INF, -0.0, NAN, -2.0], &[0.5, -0.5, 0.0, 5.0]], &[INF, INF, 1.0, -32.0]),
        (&[I16, I64], binary(BitAnd), &[&[12.0, -1.0], &[10.0, 5.0]], &[8.0, 5.0]),
        (&[I16, I64], binary(BitOr), &[&[12.0, -1.0], &[10.0, 5.0]], &[14.0, -1.0]),
        (&[I16, I64], binary(BitXor), &[&[12.0, -1.0], &[10.0, 5.0]], &[6.0, -6.0]),
        (&[I64], binary(Shl), &[&[1.0, 1.0, 1.0], &[3.0, 64.0, -1.0]], &[8.0, 0.0, 0.0]),
        (&[I64], binary(Shr), &[&[-8.0, -8.0, 8.0], &[1.0, 70.0, -1.0]], &[-4.0, -1.0, 0.0]),
        (&[U64], binary(Lt), &[&[-1.0, 1.0], &[1.0, -1.0]], &[0.0, 1.0]),
        (&[I8], binary(Mul), &[&[100.0, -3.0], &[3.0, 5.0]], &[44.0, -15.0]),
        (&[F32, F64], Unary(UnaryOp::Round, 0), &[&[0.5, 1.5, 2.5, -3.5]], &[0.0, 2.0, 2.0, -4.0]),
        (&[F32, F64], Unary(UnaryOp::Sign, 0), &[&[NAN, -0.0, -INF]], &[0.0, 0.0, -1.0]),
        (&[F32, F64], Unary(UnaryOp::Tanh, 0), &[&[44.0, 95.0, -95.0]], &[1.0, 1.0, -1.0]),
        (&[F32, F64], Select(0, 1, 2), &[&[NAN, -0.0], &[1.0, 1.0], &[2.0, 2.0]], &[1.0, 2.0]),
        (&[F32, F64], RoundTo(BF16, 0), &[&[257.0, 259.0, NAN]], &[256.0, 260.0, NAN]),
        (&[F32, F64], RoundTo(F16, 0), &[&[2049.0, 7e4]], &[2048.0, INF]),
        (&[I64, U64], RoundTo(I8, 0), &[&[200.0, -1.0]], &[-56.0, -1.0]),
        (&[I64, U64], RoundTo(U16, 0), &[&[65_537.0, -1.0]], &[1.0, 65_535.0]),
    ];
    for [cpu, _] in backends() {
        for (dtypes, op, columns, expected) in cases {
            for &dtype in dtypes {
                let actual = apply(&cpu, dtype, op, columns).unwrap();
                let same = |(a, b): (&f64, &f64)| a == b || (a.is_nan() && b.is_nan());
                assert!(actual.iter().zip(expected).all(same), "{op:?} of {dtype} {columns:?} gives {actual:?}");
            }
        }
    }
}

#[test]
fn an_integer_divisor_of_zero_is_found_before_anything_is_written() {
    let mut divisors = vec![3.0; 50_000];
    divisors[49_999] = 0.0;
    for cpu in backends().iter().flatten() {
        let error = apply(cpu, DType::I32, Binary(BinaryOp::Rem, 0, 1), &[&divisors, &divisors]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Arithmetic);
    }
}

#[test]
fn a_result_does_not_depend_on_its_position_or_its_neighbours() {
    use UnaryOp::*;
    let mut dice = Dice(0);
    let values: Vec<_> = (0..5003).map(|_| dice.value() * dice.pick(&[1.0, 10.0, 1e6])).collect();
    for [cpu, _] in backends() {
        for op in [Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf, Sigmoid] {
            let run = |values: &[f64]| apply(&cpu, DType::F32, Unary(op, 0), &[values]).unwrap();
            let (together, in_pieces) = (run(&values), values.chunks(7).flat_map(run));
            assert!(together.iter().zip(in_pieces).all(|(a, b)| a.to_bits() == b.to_bits()), "{op:?}");
        }
    }
}

#[test]
fn outputs_too_large_for_the_cache_are_written_in_full() {
    let ([_, cpu], length) = (backends().pop().unwrap(), 3_000_011);
    let mut input = Operand::new(&cpu, DType::I64, Layout::contiguous(&[length]), &[]);
    cpu.iota(input.view_mut()).unwrap();
    let [mut first, mut second] = [(); 2].map(|()| Operand::new(&cpu, DType::F32, input.layout.clone(), &[]));
    let program = program(Class::F32, &[Input(0), Unary(UnaryOp::Neg, 0)], &[], &[0, 1]);
    cpu.map(&program, &[input.view()], &mut [first.view_mut(), second.view_mut()]).unwrap();
    assert!(first.values().into_iter().eq((0..length).map(|at| at as f64)));
    assert!(second.values().into_iter().eq((0..length).map(|at| -(at as f64))));
}

/// An extra output of `f64` keeps a launch in its class, which is the reference.
#[test]
fn narrow_lanes_give_what_the_class_gives_over_whole_ranges() {
    use BinaryOp::*;
    use DType::*;
    let mut dice = Dice(0);
    for [cpu, _] in &backends() {
        for _ in 0..1500 {
            let (class, dims) = (dice.pick(&[Class::I64, Class::I64, Class::F32]), dice.pick(&SHAPES));
            let dtypes = &[Bool, U8, I8, U16, I16, U32, I32, I64][..dice.pick(&[2, 3, 5, 7, 8])];
            let mut operand = |may_repeat: bool| {
                let (dtype, layout) = (dice.pick(dtypes), any_layout(&mut dice, dims, may_repeat));
                // Counts of shifts, and the ends of every range.
                let around = [0i64, 0, 8, 32, 1 << 7, 1 << 8, 1 << 15, 1 << 16, 1 << 31, 0x1234_5678];
                let value = |_| {
                    if dtype == Bool { dice.below(2) as i64 } else { dice.pick(&around) + dice.below(5) as i64 - 2 }
                };
                let values: Vec<_> = (0..dims.iter().product()).map(value).map(|value| value as f64).collect();
                Operand::new(cpu, dtype, layout, &values)
            };
            let (inputs, mut narrow) = ([operand(true), operand(true)], operand(false));
            let mut wide = Operand::new(cpu, narrow.dtype, narrow.layout.clone(), &narrow.values());
            let mut program = any_program(&mut dice, class, 2, 1);
            for instruction in program.instructions.iter_mut().filter(|_| class == Class::I64) {
                *instruction = match *instruction {
                    Binary(op, a, b) => Binary(dice.pick(&[op, op, op, Mul, BitAnd, BitOr, BitXor, Shl, Shr]), a, b),
                    Unary(op, a) => dice.pick(&[Unary(op, a), Unary(UnaryOp::BitNot, a)]),
                    RoundTo(_, a) => RoundTo(dice.pick(&[Bool, U8, I8, U16, I16, U32, I32]), a),
                    other => other,
                };
            }
            let views = inputs.each_ref().map(Operand::view);
            cpu.map(&program, &views, &mut [narrow.view_mut()]).unwrap();
            program.results.push(program.results[0]);
            let mut extra = Operand::new(cpu, F64, Layout::contiguous(dims), &[]);
            cpu.map(&program, &views, &mut [wide.view_mut(), extra.view_mut()]).unwrap();
            let dtypes = [inputs[0].dtype, inputs[1].dtype, narrow.dtype];
            assert!(narrow.values() == wide.values(), "{program:?} on {dtypes:?}");
        }
    }
}

#[test]
fn logarithms_of_powers_of_their_base_are_whole() {
    for [cpu, _] in &backends() {
        for (op, base, exponents) in [(UnaryOp::Log2, 2f64, -149..=127), (UnaryOp::Log10, 10.0, 0..=10)] {
            let powers: Vec<_> = exponents.clone().map(|exponent| base.powi(exponent)).collect();
            assert_eq!(
                apply(cpu, DType::F32, Unary(op, 0), &[&powers]).unwrap(),
                Vec::from_iter(exponents.map(f64::from))
            );
        }
    }
}

#[test]
fn remainders_of_floats_are_those_of_the_system() {
    let mut dice = Dice(0);
    let divisors: Vec<f32> =
        (0..50_000).map(|_| (dice.below(2001) as f32 - 1000.5) * dice.pick(&[1e-3, 0.1, 1e-42])).collect();
    // Near multiples, where the quotient rounds to a whole number.
    let near = |&b: &f32| {
        let multiple = b * (dice.below(60_001) as f32 - 30_000.0);
        dice.pick(&[multiple, multiple.next_up(), multiple.next_down(), multiple / 7.3, b * 1e-9])
    };
    let [a, b] = [divisors.iter().map(near).collect(), divisors]
        .map(|values: Vec<f32>| Vec::from_iter(values.into_iter().map(f64::from)));
    for ([cpu, _], op) in backends().iter().flat_map(|pair| [(pair, BinaryOp::Fmod), (pair, BinaryOp::Rem)]) {
        let results = apply(cpu, DType::F32, Binary(op, 0, 1), &[&a, &b]).unwrap();
        for ((&a, &b), result) in a.iter().zip(&b).zip(results) {
            let wanted = super::numbers::float_operator(op)(a, b) as f32;
            assert_eq!((result as f32).to_bits(), wanted.to_bits(), "{op:?} of {a:e} and {b:e}");
        }
    }
}

#[test]
fn integer_division_is_exact_on_both_sides_of_what_a_double_holds() {
    let sizes = [1i64, 2, 3, 7, 255, (1 << 31) - 1, 1 << 31, (1 << 49) + 1, (1 << 50) - 1, 1 << 50, (1 << 53) - 1];
    for ([cpu, _], count) in backends().iter().flat_map(|pair| [9, sizes.len()].map(|count| (pair, count))) {
        let signed = || sizes[..count].iter().flat_map(|&size| [size, -size]);
        let pairs: Vec<_> = signed().chain([0]).flat_map(|a| signed().map(move |b| (a, b))).collect();
        let (a, b): (Vec<_>, Vec<_>) = pairs.iter().map(|&(a, b)| (a as f64, b as f64)).unzip();
        let floor = |a: i64, b: i64| (a * b.signum()).div_euclid(b.abs());
        for op in [BinaryOp::FloorDiv, BinaryOp::Rem, BinaryOp::Fmod] {
            let exact = |&(a, b): &(i64, i64)| match op {
                BinaryOp::FloorDiv => floor(a, b),
                BinaryOp::Rem => a - floor(a, b) * b,
                _ => a % b,
            } as f64;
            let results = apply(cpu, DType::I64, Binary(op, 0, 1), &[&a, &b]).unwrap();
            assert_eq!(results, Vec::from_iter(pairs.iter().map(exact)), "{op:?}");
        }
    }
}

#[test]
fn a_float_becomes_the_same_integer_whatever_its_neighbours() {
    let small = [0.9, -0.9, 255.5, 256.0, -129.0, 65_537.0, -2_147_483_520.0, 2_147_483_520.0];
    for ([cpu, _], from) in backends().iter().flat_map(|pair| [(pair, DType::F32), (pair, DType::F64)]) {
        for &to in DType::ALL.iter().filter(|dtype| dtype.is_integer()) {
            let cast = |last: f64| {
                let layout = Layout::contiguous(&[small.len() + 1]);
                let input = Operand::new(cpu, from, layout.clone(), &[&small[..], &[last]].concat());
                let mut output = Operand::new(cpu, to, layout, &[]);
                super::convert_view(cpu, input.view(), output.view_mut()).unwrap();
                output.values()
            };
            for last in [f64::NAN, 3e9, f64::NEG_INFINITY] {
                assert_eq!(cast(last)[..small.len()], cast(1.0)[..small.len()], "{from} to {to}");
            }
            assert!(to != DType::I64 || (cast(3e9)[small.len()], cast(1.0)[4]) == (3e9, -129.0));
        }
    }
}
