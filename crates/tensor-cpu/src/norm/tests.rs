//! Compares softmax and the norms with their formulas in `f64`.

use tensor_core::DType::{self, BF16, F32};
use tensor_core::Result;
use tensor_core::backend::{FusedKernels, Layout, NormGradients, NormStatistics, Outcome, RowNorm};

use crate::Cpu;
use crate::fixture::{Dice, Operand, backends};

const ROWS: [[usize; 2]; 6] = [[1, 1], [3, 7], [300, 16], [70, 203], [3, 5000], [2, 24]];

fn each_case(check: impl Fn(&Cpu, DType, &mut Dice)) {
    for cpu in backends().iter().flatten() {
        [F32, BF16].into_iter().for_each(|dtype| check(cpu, dtype, &mut Dice(0)));
    }
}

fn blank(cpu: &Cpu, dtype: DType, dims: &[usize]) -> Operand {
    Operand::new(cpu, dtype, Layout::new(dims, Layout::contiguous(dims).strides(), 1), &[])
}

fn random(cpu: &Cpu, dtype: DType, dims: &[usize], dice: &mut Dice) -> Operand {
    Operand::random(cpu, dtype, blank(cpu, dtype, dims).layout, dice)
}

fn done(outcome: Result<Outcome>) {
    assert_eq!(outcome.unwrap(), Outcome::Done);
}

fn tabulate(count: usize, value: impl Fn(usize) -> f64) -> Vec<f64> {
    (0..count).map(value).collect()
}

/// The sum of `term` over the elements of each group.
fn group_sums(groups: usize, numel: usize, group: impl Fn(usize) -> usize, term: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut sums = vec![0.0; groups];
    (0..numel).for_each(|at| sums[group(at)] += term(at));
    sums
}

#[test]
fn softmax_its_log_their_gradients_and_statistics() {
    each_case(|cpu, dtype, dice| {
        for ([rows, length], log) in ROWS.into_iter().flat_map(|shape| [(shape, false), (shape, true)]) {
            let (dims, numel) = ([rows, length, 1], rows * length);
            let [mut input, grad] = [(); 2].map(|()| random(cpu, dtype, &dims, dice));
            let (x, dy) = (input.values(), grad.values());
            let row_sums = |term: &dyn Fn(usize) -> f64| group_sums(rows, numel, |at| at / length, term);
            let (sums, mut output) = (row_sums(&|at| x[at].exp()), blank(cpu, dtype, &dims));
            done(cpu.softmax(input.view(), log, output.view_mut()));
            let share = |at: usize| x[at].exp() / sums[at / length];
            output.assert_close(&tabulate(numel, |at| if log { share(at).ln() } else { share(at) }), "softmax");

            let (y, mut result) = (output.values(), blank(cpu, dtype, &dims));
            done(cpu.softmax_backward(output.view(), grad.view(), log, result.view_mut()));
            let totals = row_sums(&|at| if log { dy[at] } else { dy[at] * y[at] });
            let dx = |at: usize| {
                if log { dy[at] - y[at].exp() * totals[at / length] } else { y[at] * (dy[at] - totals[at / length]) }
            };
            result.assert_close(&tabulate(numel, dx), "its gradient");

            input.layout = input.layout.selected(2, 0);
            let [mut max, mut log_sum] = [(); 2].map(|()| blank(cpu, F32, &[rows]));
            done(cpu.softmax_statistics(input.view(), max.view_mut(), log_sum.view_mut()));
            let peaks: Vec<_> = x.chunks(length).map(|row| row.iter().copied().fold(f64::MIN, f64::max)).collect();
            max.assert_close(&peaks, "max");
            log_sum.assert_close(&tabulate(rows, |row| sums[row].ln() - peaks[row]), "log of the sum");
        }
    });
}

#[test]
fn softmax_of_very_negative_rows_and_of_nan() {
    const LOW: f64 = f64::NEG_INFINITY;
    const NAN: f64 = f64::NAN;
    each_case(|cpu, dtype, _| {
        let run = |values: &[f64], length, log| {
            let layout = Layout::contiguous(&[values.len() / length, length, 1]);
            let mut output = blank(cpu, dtype, layout.dims());
            done(cpu.softmax(Operand::new(cpu, dtype, layout, values).view(), log, output.view_mut()));
            output
        };
        let (values, expected) = ([LOW, LOW, LOW, 0.0, -3e4, -3e4, NAN, 1.0], [NAN, NAN, 0.0, 1.0, 0.5, 0.5, NAN, NAN]);
        run(&values, 2, false).assert_close(&expected, "softmax");
        run(&values, 2, true).assert_close(&expected.map(f64::ln), "its log");
        let masked = |last| tabulate(5000, |at| if at == 4999 { last } else { LOW });
        run(&masked(-500.0), 5000, true).assert_close(&masked(0.0), "whole blocks of -inf");
    });
}

/// A norm's values and gradients by the textbook, for any grouping of elements and parameters.
struct Reference {
    mean: Vec<f64>,
    variance: Vec<f64>,
    scale: Vec<f64>,
    normal: Vec<f64>,
    gradients: [Vec<f64>; 3],
}

fn reference(
    [input, grad, weight]: [&Operand; 3],
    centred: bool,
    groups: usize,
    group: &dyn Fn(usize) -> usize,
    parameter: &dyn Fn(usize) -> usize,
) -> Reference {
    let (x, dy, w) = (input.values(), grad.values(), weight.values());
    let count = (x.len() / groups) as f64;
    let means = |term: &dyn Fn(usize) -> f64| group_sums(groups, x.len(), group, |at| term(at) / count);
    let mean = means(&|at| f64::from(centred) * x[at]);
    let variance = means(&|at| (x[at] - mean[group(at)]).powi(2));
    let scale = tabulate(groups, |group| (variance[group] + 0.01).powf(-0.5));
    let normal = tabulate(x.len(), |at| (x[at] - mean[group(at)]) * scale[group(at)]);
    let weighted = |at: usize| dy[at] * w[parameter(at)];
    let (shift, along) = (means(&|at| f64::from(centred) * weighted(at)), means(&|at| weighted(at) * normal[at]));
    let gradients = [
        tabulate(x.len(), |at| (weighted(at) - shift[group(at)] - normal[at] * along[group(at)]) * scale[group(at)]),
        group_sums(w.len(), x.len(), parameter, |at| dy[at] * normal[at]),
        group_sums(w.len(), x.len(), parameter, |at| dy[at]),
    ];
    Reference { mean, variance, scale, normal, gradients }
}

impl Reference {
    fn check_gradients(&self, cpu: &Cpu, input: &Operand, backward: impl Fn(NormGradients<'_>) -> Result<Outcome>) {
        let parameters = [self.gradients[1].len()];
        for wanted in [[true; 3], [false, true, false], [true, false, false]] {
            let mut results = [
                blank(cpu, input.dtype, input.layout.dims()),
                blank(cpu, F32, &parameters),
                blank(cpu, F32, &parameters),
            ];
            let mut views = results.iter_mut().zip(wanted).map(|(result, wanted)| wanted.then(|| result.view_mut()));
            let [input, weight, bias] = [(); 3].map(|()| views.next().flatten());
            done(backward(NormGradients { input, weight, bias }));
            (0..3)
                .filter(|&k| wanted[k])
                .for_each(|k| results[k].assert_close(&self.gradients[k], &format!("gradient {k}")));
        }
    }
}

#[test]
fn layer_and_rms_norm_with_their_gradients() {
    each_case(|cpu, dtype, dice| {
        for (dims @ [rows, length], centred) in ROWS.into_iter().flat_map(|shape| [(shape, false), (shape, true)]) {
            let [input, grad, weight, bias] =
                [&dims[..], &dims, &[length], &[length]].map(|dims| random(cpu, dtype, dims, dice));
            let expected = reference([&input, &grad, &weight], centred, rows, &|at| at / length, &|at| at % length);
            let norm = RowNorm { input: input.view(), weight: Some(weight.view()), centred, eps: 0.01 };
            let (mut output, mut mean, mut scale) =
                (blank(cpu, dtype, &dims), blank(cpu, F32, &[rows]), blank(cpu, F32, &[rows]));
            let (w, b) = (weight.values(), bias.values());
            let affine = tabulate(rows * length, |at| expected.normal[at] * w[at % length] + b[at % length]);
            for (norm, bias, values) in
                [(RowNorm { weight: None, ..norm }, None, &expected.normal), (norm, Some(bias.view()), &affine)]
            {
                let statistics = NormStatistics { mean: mean.view_mut(), inverse_deviation: scale.view_mut() };
                done(cpu.row_norm(norm, bias, output.view_mut(), statistics));
                output.assert_close(values, "output");
            }
            let statistics = || NormStatistics { mean: mean.view(), inverse_deviation: scale.view() };
            expected.check_gradients(cpu, &input, |gradients| {
                cpu.row_norm_backward(norm, statistics(), grad.view(), gradients)
            });
        }
    });
}

#[test]
fn batch_norm_moments_and_gradients() {
    each_case(|cpu, dtype, dice| {
        for dims @ [_, channels, positions] in [[1, 1, 16], [5, 70, 49], [3, 2, 5000]] {
            let [input, grad] = [(); 2].map(|()| random(cpu, dtype, &dims, dice));
            let (weight, channel) = (random(cpu, F32, &[channels], dice), |at| at / positions % channels);
            let expected = reference([&input, &grad, &weight], true, channels, &channel, &channel);
            let [mut mean, mut variance] = [(); 2].map(|()| blank(cpu, F32, &[channels]));
            done(cpu.channel_moments(input.view(), mean.view_mut(), variance.view_mut()));
            mean.assert_close(&expected.mean, "mean");
            variance.assert_close(&expected.variance, "variance");
            let scale = Operand::new(cpu, F32, mean.layout.clone(), &expected.scale);
            let statistics = || NormStatistics { mean: mean.view(), inverse_deviation: scale.view() };
            expected.check_gradients(cpu, &input, |gradients| {
                cpu.batch_norm_backward(input.view(), Some(weight.view()), statistics(), grad.view(), gradients)
            });
        }
    });
}

#[test]
fn a_large_mean_does_not_cancel_the_variance() {
    for [cpu, _] in backends() {
        let input = Operand::new(
            &cpu,
            F32,
            Layout::contiguous(&[4, 1, 1 << 16]),
            &tabulate(1 << 18, |at| 1e6 + (at % 4) as f64),
        );
        let [mut mean, mut variance] = [(); 2].map(|()| blank(&cpu, F32, &[1]));
        done(cpu.channel_moments(input.view(), mean.view_mut(), variance.view_mut()));
        assert_eq!(mean.values(), [1e6 + 1.5]);
        variance.assert_close(&[1.25], "variance");
    }
}
