//! Compares reductions, scans and sorting with plain loops.

use tensor_core::DType;
use tensor_core::backend::ReduceOp::{self, *};
use tensor_core::backend::{BinaryOp, Class, Elementwise, Instruction, Layout, Program, Reductions};

use crate::Cpu;
use crate::fixture::{Dice, Operand, backends};

const SHAPES: [[usize; 3]; 11] = [
    [1, 1, 1],
    [3, 4, 5],
    [2, 70, 49],
    [9, 3, 200],
    [1, 70, 600],
    [2, 2, 4500],
    [1, 1, 70_000],
    [12_000, 1, 3],
    [70, 2, 1],
    [2, 600, 35],
    [3, 20, 900],
];

fn reduce(cpu: &Cpu, op: ReduceOp, program: &Program, input: &Operand, dims: u64) -> Operand {
    let kept = input.layout.dims().iter().enumerate().map(|(dim, &size)| if dims >> dim & 1 == 1 { 1 } else { size });
    let dtype = if matches!(op, ArgMax | ArgMin) { DType::I64 } else { input.dtype };
    let mut output = Operand::new(cpu, dtype, Layout::contiguous(&kept.collect::<Vec<_>>()), &[]);
    cpu.reduce(op, program, &[input.view()], dims, output.view_mut()).unwrap();
    output
}

/// The values that go into each output, in order.
fn groups(input: &Operand, output: &Operand) -> Vec<Vec<f64>> {
    let (dims, mut groups) = (input.layout.dims(), vec![Vec::new(); output.layout.numel()]);
    let spread = output.layout.broadcast_to(dims).unwrap();
    for (at, value) in input.values().into_iter().enumerate() {
        let index = [at / dims[2] / dims[1], at / dims[2] % dims[1], at % dims[2]];
        groups[index.iter().zip(spread.strides()).map(|(index, stride)| index * stride).sum::<usize>()].push(value);
    }
    groups
}

fn plainly(op: ReduceOp, values: &[f64]) -> f64 {
    let first_extreme = || {
        let extreme = values.iter().copied().reduce(if matches!(op, Max | ArgMax) { f64::max } else { f64::min });
        values
            .iter()
            .position(|value| value.is_nan())
            .or_else(|| values.iter().position(|&value| Some(value) == extreme))
            .unwrap()
    };
    match op {
        Sum => values.iter().sum(),
        Prod => values.iter().product(),
        Max | Min => values[first_extreme()],
        ArgMax | ArgMin => first_extreme() as f64,
    }
}

#[test]
fn every_op_along_any_dimensions_of_any_layout() {
    let mut dice = Dice(0);
    for cpu in &backends().pop().unwrap() {
        for _ in 0..700 {
            let (op, shape) = (dice.pick(&[Sum, Sum, Prod, Max, Min, ArgMax, ArgMin]), dice.pick(&SHAPES));
            let dtype = dice.pick(&[
                DType::F32,
                DType::F32,
                DType::F64,
                DType::F16,
                DType::I8,
                DType::U16,
                DType::I32,
                DType::I64,
            ]);
            // Their sums would wrap.
            let op = if dtype.is_integer() && dtype.size() < 4 && matches!(op, Sum | Prod) {
                dice.pick(&[Max, Min])
            } else {
                op
            };
            let dims = if matches!(op, ArgMax | ArgMin) { 1 << dice.below(3) } else { dice.below(8) as u64 };
            let numel = shape.iter().product();
            let value =
                |dice: &mut Dice| if op == Prod { dice.pick(&[1.0, -1.0]) } else { (dice.value() * 40.0).round() };
            let mut values: Vec<_> = (0..numel).map(|_| value(&mut dice)).collect();
            if !dtype.is_signed() {
                // On both sides of the top bit.
                values.iter_mut().for_each(|value| *value += 32768.0);
            }
            for _ in 0..if dtype.is_float() { dice.pick(&[0, 0, 3]) } else { 0 } {
                values[dice.below(numel)] = f64::NAN;
            }
            let layout = if dice.below(2) == 0 { Layout::contiguous(&shape) } else { dice.layout(&shape, false) };
            let input = Operand::new(cpu, dtype, layout, &values);
            let output = reduce(cpu, op, &Program::identity(Class::of(dtype)), &input, dims);
            // The fixture reads every integer as signed.
            let unsigned = |values: &[f64]| {
                let result = plainly(op, &Vec::from_iter(values.iter().map(|value| value.rem_euclid(65536.0))));
                if matches!(op, Max | Min) { f64::from(result as u16 as i16) } else { result }
            };
            let reduced = |values: &Vec<f64>| if dtype.is_signed() { plainly(op, values) } else { unsigned(values) };
            let expected: Vec<_> = groups(&input, &output).iter().map(reduced).collect();
            output.assert_close(&expected, &format!("{op:?} of {dtype} {:?} along {dims:b}", input.layout));
        }
    }
}

#[test]
fn neither_fusing_nor_the_thread_count_changes_a_bit_of_a_sum() {
    let mut square = Program::identity(Class::F32);
    square.instructions.push(Instruction::Binary(BinaryOp::Mul, 0, 0));
    square.results[0] = 1;
    let (mut dice, [one, several]) = (Dice(0), backends().pop().unwrap());
    for (shape, dims) in SHAPES.into_iter().flat_map(|shape| (1..8).map(move |dims| (shape, dims))) {
        for layout in [dice.layout(&shape, false), Layout::contiguous(&shape)] {
            let input = Operand::random(&one, DType::F32, layout, &mut dice);
            let mut squares = Operand::new(&one, DType::F32, Layout::contiguous(&shape), &[]);
            one.map(&square, &[input.view()], &mut [squares.view_mut()]).unwrap();
            let unfused = reduce(&one, Sum, &Program::identity(Class::F32), &squares, dims);
            assert_eq!(
                reduce(&several, Sum, &square, &input, dims).bytes(),
                unfused.bytes(),
                "{shape:?} along {dims:b}"
            );
        }
    }
}

#[test]
fn the_error_of_a_sum_does_not_grow_with_its_length() {
    let [_, cpu] = backends().pop().unwrap();
    let rows = 20_000_000;
    for (dims, strides, reduced) in [([rows, 2], [0, 1], 1), ([2, rows], [1, 0], 2)] {
        let mut input = Operand::new(&cpu, DType::F32, Layout::contiguous(&[2]), &[0.1, 1.0]);
        input.layout = Layout::new(&dims, &strides, 0);
        let sums = reduce(&cpu, Sum, &Program::identity(Class::F32), &input, reduced).values();
        assert!((sums[0] / 2e6 - 1.0).abs() < 2e-6 && sums[1] == 2e7, "{sums:?}");
    }
}

#[test]
fn scans_run_along_the_middle() {
    let (mut dice, [_, cpu]) = (Dice(0), backends().pop().unwrap());
    for shape @ [_, length, inner] in SHAPES {
        for (op, dtype) in [(Sum, DType::F32), (Sum, DType::I64), (Prod, DType::F64)] {
            let input = Operand::random(&cpu, dtype, Layout::contiguous(&shape), &mut dice);
            let (mut output, mut expected) = (Operand::new(&cpu, dtype, input.layout.clone(), &[]), input.values());
            cpu.scan(op, input.view(), output.view_mut()).unwrap();
            for at in (0..expected.len()).filter(|at| at / inner % length > 0) {
                expected[at] = plainly(op, &[expected[at - inner], expected[at]]);
            }
            output.assert_close(&expected, &format!("{op:?} of {shape:?}"));
        }
    }
}

#[test]
fn sorting_is_stable_both_ways_with_nan_last_and_one_zero() {
    let (mut dice, [_, cpu]) = (Dice(0), backends().pop().unwrap());
    let ways = [20, 700, 2500].into_iter().flat_map(|length| [(length, false), (length, true)]);
    for (&dtype, (length, descending)) in ways.flat_map(|way| DType::ALL.iter().map(move |dtype| (dtype, way))) {
        let choices: &[f64] = match dtype {
            DType::Bool => &[0.0, 1.0],
            _ if dtype.is_float() => {
                &[f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.5, -1.5, -2.0]
            }
            _ if dtype.is_signed() => &[-128.0, -1.0, 0.0, 5.0, 127.0],
            _ => &[0.0, 1.0, 200.0, 2f64.powi(8 * dtype.size().min(7) as i32) - 8.0],
        };
        let (layout, values) =
            (Layout::contiguous(&[7, length]), (0..7 * length).map(|_| dice.pick(choices)).collect::<Vec<_>>());
        let mut positions = Operand::new(&cpu, DType::I64, layout.clone(), &[]);
        let input = Operand::new(&cpu, dtype, layout, &values);
        cpu.argsort(input.view(), descending, positions.view_mut()).unwrap();
        let sorted = |row: &[f64]| {
            let ascending = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
            let mut order: Vec<_> = (0..row.len()).collect();
            order.sort_by(|&i, &j| if descending { ascending(row[j], row[i]) } else { ascending(row[i], row[j]) });
            order.into_iter().map(|position| position as f64)
        };
        positions.assert_close(&values.chunks(length).flat_map(sorted).collect::<Vec<_>>(), dtype.name());
        for (first, count) in [(0, 1), (2, 4), (0, 90), (3, 150), (349, 1), (650, 50)]
            .into_iter()
            .filter(|(first, count)| first + count <= length)
        {
            let mut some = Operand::new(&cpu, DType::I64, Layout::contiguous(&[7, count]), &[]);
            super::sort::select(&cpu, input.view(), descending, first, some.view_mut()).unwrap();
            let expected = values.chunks(length).flat_map(|row| sorted(row).skip(first).take(count));
            some.assert_close(&expected.collect::<Vec<_>>(), dtype.name());
        }
    }
}
