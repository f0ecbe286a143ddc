//! Products of every layout, against `matrixmultiply` in `f64`.

use tensor_core::DType::{self, *};
use tensor_core::backend::{Layout, Product, Products};

use crate::Cpu;
use crate::fixture::{Dice, Operand, backends};

/// Each of `dims` before `kept`, by chance, repeats one element.
fn broadcast_operand(cpu: &Cpu, dtype: DType, dims: &[usize], kept: usize, dice: &mut Dice) -> Operand {
    let shrink = |(dim, &size): (usize, &usize)| if dim < kept && dice.below(2) == 0 { 1 } else { size };
    let stored: Vec<_> = dims.iter().enumerate().map(shrink).collect();
    let mut operand = Operand::random(cpu, dtype, dice.layout(&stored, false), dice);
    operand.layout = operand.layout.broadcast_to(dims).unwrap();
    operand
}

/// Draws the layouts, the values and the scaling.
fn check(backends: &[[Cpu; 2]], dtype: DType, batch: &[usize], [m, k, n]: [usize; 3], dice: &mut Dice) {
    let (cpu, dims) = (&backends[0][0], |last: [usize; 2]| [batch, &last].concat());
    let kept = batch.len() + dice.pick(&[0, 0, 0, 0, 0, 2]);
    let left = broadcast_operand(cpu, dtype, &dims([m, k]), kept, dice);
    let right = broadcast_operand(cpu, dtype, &dims([k, n]), kept, dice);
    let bias = (dice.below(2) == 0).then(|| broadcast_operand(cpu, dtype, &dims([m, n]), usize::MAX, dice));
    let previous = Operand::random(cpu, dtype, dice.layout(&dims([m, n]), false), dice);
    let (alpha, beta) = (dice.pick(&[1.0, 1.0, -3.0]), dice.pick(&[0.0, 0.0, 1.0, 2.0]));

    let (a, b, mut expected) = (left.values(), right.values(), previous.values());
    for ((a, b), c) in a.chunks(m * k).zip(b.chunks(k * n)).zip(expected.chunks_mut(m * n)) {
        let (a, b, c) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
        #[allow(unsafe_code)]
        // SAFETY: the three are contiguous matrices of these sizes.
        unsafe {
            matrixmultiply::dgemm(m, k, n, alpha, a, k as isize, 1, b, n as isize, 1, beta, c, n as isize, 1);
        }
    }
    expected.iter_mut().zip(bias.iter().flat_map(Operand::values)).for_each(|(sum, bias)| *sum += bias);
    if dtype.is_integer() {
        expected = Operand::new(cpu, dtype, Layout::contiguous(&[expected.len()]), &expected).values();
    }

    let product =
        Product { left: left.view(), right: right.view(), bias: bias.as_ref().map(Operand::view), alpha, beta };
    let start = if beta == 0.0 { Vec::new() } else { previous.values() };
    for pair in backends {
        let [alone, together] = pair.each_ref().map(|cpu| {
            let mut output = Operand::new(cpu, dtype, previous.layout.clone(), &start);
            cpu.matmul(product, output.view_mut()).unwrap();
            output
        });
        let case = format!("{:?} {dtype} {:?} @ {:?} to {:?}", pair[0].isa, left.layout, right.layout, previous.layout);
        alone.assert_close(&expected, &case);
        assert!(alone.bytes() == together.bytes(), "{case}: the thread count changes the result");
    }
}

#[test]
fn small_products_of_any_dtype_and_layout_are_right() {
    let (backends, dice) = (backends(), &mut Dice(0));
    for _ in 0..1500 {
        let dtype = dice.pick(&[F32, F32, F32, F32, F64, F64, F16, BF16, I8, I16, I32, I64]);
        let sizes = [(); 3].map(|()| {
            let limit = dice.pick(&[1, 5, 20, 70]);
            1 + dice.below(limit)
        });
        check(&backends, dtype, dice.pick(&[&[][..], &[], &[3], &[2, 1, 2]]), sizes, dice);
    }
}

#[test]
fn products_of_several_blocks_are_right() {
    let (backends, dice) = (backends(), &mut Dice(0));
    for sizes in [[130, 400, 190], [61, 801, 48], [9, 33, 1100], [700, 20, 130], [128, 64, 128], [7, 6500, 19]] {
        for dtype in [F32, F32, F32, F32, F64, BF16, I32] {
            check(&backends, dtype, &[], sizes, dice);
        }
    }
    check(&backends, F32, &[40, 7], [9, 17, 12], dice);
}

#[test]
fn bf16_products_are_right_whichever_way_their_terms_pair_up() {
    let (backends, dice) = (backends(), &mut Dice(0));
    for _ in 0..60 {
        let sizes = [32 + dice.below(90), dice.pick(&[32, 33, 64, 401, 778]), 32 + dice.below(90)];
        check(&backends, BF16, dice.pick(&[&[][..], &[2]]), sizes, dice);
    }
    check(&backends, BF16, &[], [40, 6501, 33], dice);
}

#[test]
fn thin_products_of_several_blocks_are_right() {
    let (backends, dice) = (backends(), &mut Dice(0));
    for sizes in [[1, 700, 300], [3, 4200, 35], [4, 40, 4200], [300, 700, 1]] {
        for dtype in [F32, F32, F32, F64, F16, BF16] {
            check(&backends, dtype, dice.pick(&[&[][..], &[2]]), sizes, dice);
        }
    }
    // Errors are measured against the largest result, and a lone sum may cancel to far less than its terms.
    for dtype in [F32, F32, F32, F64, F16, BF16] {
        check(&backends, dtype, &[3, 3], [1, 9000, 1], dice);
    }
}

#[test]
fn a_value_that_is_not_finite_reaches_only_its_own_row() {
    for [cpu, _] in backends() {
        for [m, k, n] in [[2, 21, 19], [7, 21, 19]] {
            let mut values = vec![1.0; m * k];
            (values[k - 1], values[m * k - 1]) = (f64::INFINITY, f64::NAN);
            let left = Operand::new(&cpu, F32, Layout::contiguous(&[m, k]), &values);
            for strides in [[n, 1], [1, k]] {
                let right = Operand::new(&cpu, F32, Layout::new(&[k, n], &strides, 0), &vec![1.0; k * n]);
                let mut output = Operand::new(&cpu, F32, Layout::contiguous(&[m, n]), &[]);
                let product = Product { left: left.view(), right: right.view(), bias: None, alpha: 1.0, beta: 0.0 };
                cpu.matmul(product, output.view_mut()).unwrap();
                let expected: Vec<f64> = values.chunks(k).flat_map(|row| vec![row.iter().sum(); n]).collect();
                output.assert_close(&expected, cpu.isa.name());
            }
        }
    }
}

#[test]
fn a_few_rows_times_a_weight_are_right_and_have_the_bits_that_each_has_alone() {
    let dice = &mut Dice(0);
    for (cpu, [m, k, n]) in backends().iter().flat_map(|[_, cpu]| {
        [[8, 16, 25], [7, 33, 5], [5, 64, 100], [32, 256, 50], [19, 4200, 14], [6, 576, 500]].map(|sizes| (cpu, sizes))
    }) {
        for dtype in [F32, F64, F16, BF16] {
            let mut left = Operand::random(cpu, dtype, Layout::contiguous(&[m, k]), dice);
            // NaN lies between the lines, and nothing after the last.
            let weight = Operand::random(cpu, dtype, Layout::new(&[k, n], &[1, k + dice.below(2)], 1), dice);
            let multiply = |left: &Operand| {
                let mut output = Operand::new(cpu, dtype, Layout::contiguous(&[left.layout.dims()[0], n]), &[]);
                let product = Product { left: left.view(), right: weight.view(), bias: None, alpha: 1.0, beta: 0.0 };
                cpu.matmul(product, output.view_mut()).map(|()| output).unwrap()
            };
            let (together, a, b) = (multiply(&left), left.values(), weight.values());
            let sum = |at: usize| (0..k).map(|term| a[at / n * k + term] * b[term * n + at % n]).sum();
            let case = format!("{:?} {dtype} {:?}", cpu.isa, [m, k, n]);
            together.assert_close(&(0..m * n).map(sum).collect::<Vec<_>>(), &case);
            for rows in [1, 2, 3].into_iter().filter(|rows| rows * k * n > 128) {
                left.layout = Layout::new(&[rows, k], &[k, 1], (m - rows) * k);
                assert_eq!(multiply(&left).values(), together.values()[(m - rows) * n..], "{case}");
            }
        }
    }
}

#[test]
fn a_product_that_fails_at_any_allocation_has_written_nothing() {
    let device = crate::Builder::new().with_threads(2).build().unwrap();
    let (cpu, dice) = (device.downcast_ref::<Cpu>().unwrap(), &mut Dice(0));
    for ([m, k, n], dtype) in
        [([200, 90, 600], BF16), ([8, 600, 900], F32), ([1, 40, 70_000], F32), ([200, 70, 600], I32)]
    {
        let left = Operand::random(cpu, dtype, Layout::contiguous(&[m, k]), dice);
        let strides = if m == 8 { [1, k] } else { [n, 1] };
        let right = Operand::random(cpu, dtype, Layout::new(&[k, n], &strides, 0), dice);
        let mut output = Operand::random(cpu, dtype, Layout::contiguous(&[m, n]), dice);
        let before = output.bytes().to_vec();
        let product = Product { left: left.view(), right: right.view(), bias: None, alpha: 1.0, beta: 1.0 };
        let mut allowed = 0;
        while crate::with_failing_allocation(&device, allowed, || cpu.matmul(product, output.view_mut())).0.is_err() {
            assert!(output.bytes() == before, "allocation {allowed} of {:?}", [m, k, n]);
            allowed += 1;
        }
        assert!(allowed > 1 && output.bytes() != before);
    }
}
