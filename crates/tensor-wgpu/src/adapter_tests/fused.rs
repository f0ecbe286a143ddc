//! The fused kernels against the CPU's, at sizes that reach every team and every kind of product.

use tensor_core::DType::*;
use tensor_core::Result;
use tensor_core::backend::{Convolution, NormGradients, NormStatistics, Outcome, RowNorm, ViewMut, Window};

use super::fixture::{Data, matches_cpu, near_cpu, run, several, single};

fn ran(outcome: Result<Outcome>) -> Result<()> {
    outcome.map(|outcome| assert_eq!(outcome, Outcome::Done))
}

fn each<'a, const N: usize>(outputs: &'a mut [ViewMut<'_>]) -> [ViewMut<'a>; N] {
    let mut outputs = outputs.iter_mut();
    std::array::from_fn(|_| outputs.next().unwrap().reborrow())
}

const LENGTHS: [usize; 3] = [7, 300, 5000];

#[test]
fn softmax_keeps_masked_and_undefined_rows() {
    for length in LENGTHS {
        let mut values: Vec<_> = Data::small(F32, &[5, length]).values().into_iter().map(|x| x as f32 * 1.7).collect();
        values[..2 * length - 1].fill(f32::NEG_INFINITY);
        values[2 * length + 5] = f32::NAN;
        values[3 * length + 2] = f32::INFINITY;
        let rows = Data { bytes: bytemuck::cast_slice(&values).to_vec(), ..Data::small(F32, &[5, length, 1]) };
        let (rows, grad) = ([rows], Data::small(F32, &[5, length, 1]));
        for log in [false, true] {
            let forward = single(|backend, inputs, output| ran(backend.softmax(inputs[0], log, output)));
            let output = run(&tensor_cpu::device(), &rows, &rows, &forward).unwrap().remove(0);
            near_cpu("softmax", 2e-6, &rows, &rows, forward);
            let backward =
                single(|backend, views, result| ran(backend.softmax_backward(views[0], views[1], log, result)));
            near_cpu("its gradient", 1e-5, &[output, grad.clone()], &rows, backward);
        }
    }
}

#[test]
fn row_norms_and_their_gradients_match() {
    for (length, centred) in LENGTHS.into_iter().zip([true, false, true]) {
        let (rows, row, column) =
            (Data::small(F32, &[40, length]), Data::small(F32, &[length]), Data::small(F32, &[40]));
        let forward = several(|backend, inputs, outputs| {
            let norm = RowNorm { input: inputs[0], weight: Some(inputs[1]), centred, eps: 1e-5 };
            let [output, mean, inverse_deviation] = each(outputs);
            ran(backend.row_norm(
                norm,
                centred.then_some(inputs[1]),
                output,
                NormStatistics { mean, inverse_deviation },
            ))
        });
        let (inputs, outputs) = ([rows.clone(), row.clone()], [rows.clone(), column.clone(), column]);
        let results = run(&tensor_cpu::device(), &inputs, &outputs, &forward).unwrap();
        near_cpu("the norm", 1e-5, &inputs, &outputs, forward);

        let backward = several(|backend, inputs, outputs| {
            let norm = RowNorm { input: inputs[0], weight: Some(inputs[1]), centred, eps: 1e-5 };
            let statistics = NormStatistics { mean: inputs[3], inverse_deviation: inputs[4] };
            let [input, weight, bias] = each(outputs).map(Some);
            ran(backend.row_norm_backward(norm, statistics, inputs[2], NormGradients { input, weight, bias }))
        });
        near_cpu("its gradients", 2e-5, &[&inputs[..], &results].concat(), &[rows, row.clone(), row], backward);
    }
}

fn output_sizes(window: &Window, input: [usize; 3]) -> [usize; 3] {
    [0, 1, 2].map(|axis| {
        let padded = input[axis] + window.padding[axis][0] + window.padding[axis][1];
        (padded - window.dilation[axis] * (window.size[axis] - 1) - 1) / window.stride[axis] + 1
    })
}

const PLAIN: Window = Window { size: [1, 3, 3], stride: [1; 3], dilation: [1; 3], padding: [[0, 0], [1, 1], [1, 1]] };
const UNEVEN: Window =
    Window { size: [2, 3, 2], stride: [1, 2, 3], dilation: [2, 1, 2], padding: [[1, 0], [0, 1], [1, 1]] };

#[test]
fn convolution_and_its_gradients_match() {
    let cases =
        [(PLAIN, 1, [3, 20, 70], [1, 17, 19]), (UNEVEN, 2, [2, 6, 9], [4, 11, 13]), (PLAIN, 5, [4, 1, 1], [1, 30, 30])];
    for (window, groups, [images, inputs, outputs], volume) in cases {
        let convolution = Convolution { window, groups };
        let tensor = |outer: [usize; 2], sizes: [usize; 3]| Data::small(F32, &[&outer[..], &sizes].concat());
        let (input, weight) =
            (tensor([images, groups * inputs], volume), tensor([groups * outputs, inputs], window.size));
        let output = tensor([images, groups * outputs], output_sizes(&window, volume));
        let all = [input, weight, output, Data::small(F32, &[groups * outputs])];
        let forward = single(|backend, v, output| ran(backend.convolve(&convolution, v[0], v[1], Some(v[3]), output)));
        let to_input =
            single(|backend, v, result| ran(backend.convolve_backward_input(&convolution, v[2], v[1], result)));
        let to_weight =
            single(|backend, v, result| ran(backend.convolve_backward_weight(&convolution, v[0], v[2], result)));
        // The sums are whole numbers, but the CPU may reach them by Winograd's method, which rounds.
        near_cpu(&format!("{convolution:?}"), 1e-3, &all, &all[2..3], forward);
        near_cpu(&format!("the input gradient of {convolution:?}"), 1e-3, &all, &all[..1], to_input);
        near_cpu(&format!("the weight gradient of {convolution:?}"), 1e-3, &all, &all[1..2], to_weight);
    }
}

#[test]
fn pooling_gives_ties_to_the_first_and_sums_overlaps() {
    for window in [PLAIN, UNEVEN] {
        let planes = |dtype, [depth, height, width]: [usize; 3]| Data::small(dtype, &[3, depth, height, width]);
        let (input, outputs) =
            ([planes(F32, [4, 11, 13])], [F32, I32].map(|dtype| planes(dtype, output_sizes(&window, [4, 11, 13]))));
        let maximum = several(|backend, inputs, outputs| {
            let [output, winners] = each(outputs);
            ran(backend.max_pool(&window, inputs[0], output, Some(winners)))
        });
        let pooled = run(&tensor_cpu::device(), &input, &outputs, &maximum).unwrap();
        matches_cpu("the maximum", &input, &outputs, maximum);
        let backward =
            single(|backend, views, result| ran(backend.max_pool_backward(&window, views[1], views[0], result)));
        matches_cpu("its gradient", &pooled, &input, backward);

        let window = Window { dilation: [1; 3], ..window };
        for padding in [false, true] {
            let average = single(|backend, views, output| ran(backend.avg_pool(&window, padding, views[0], output)));
            near_cpu("the average", 1e-6, &input, &outputs[..1], average);
            let backward =
                single(|backend, views, result| ran(backend.avg_pool_backward(&window, padding, views[0], result)));
            near_cpu("its gradient", 1e-6, &outputs[..1], &input, backward);
        }
    }
}
