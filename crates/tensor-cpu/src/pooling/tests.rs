//! Compares pooling with a loop over every tap of every window.

use tensor_core::DType;
use tensor_core::backend::{FusedKernels, Layout, Outcome, Window};

use super::geometry::grid;
use crate::Cpu;
use crate::fixture::{Dice, Operand, backends};

struct Case {
    window: Window,
    input: Operand,
    grad: Operand,
    /// For each output, the inputs that its window meets, and how many of its taps lie within the padding.
    windows: Vec<(Vec<usize>, usize)>,
    plane: usize,
}

fn any_case(cpu: &Cpu, dice: &mut Dice, dilations: &[usize], values: &[f64]) -> Case {
    let (planes, inputs) =
        dice.pick(&[(1, [1, 1, 5]), (3, [1, 7, 7]), (2, [4, 5, 6]), (2, [1, 3, 70]), (25, [1, 28, 28])]);
    let (mut window, mut outputs) =
        (Window { size: [1; 3], stride: [1; 3], dilation: [1; 3], padding: [[0; 2]; 3] }, [1; 3]);
    for dim in (0..3).filter(|&dim| inputs[dim] > 1) {
        let (size, stride, dilation) = (1 + dice.below(3), 1 + dice.below(3), dice.pick(dilations));
        let padding = dice.below(size / 2 + 1);
        // Rounding up lets the last window hang over the padding, as `ceil_mode` does.
        let steps =
            ((inputs[dim] + 2 * padding).saturating_sub((size - 1) * dilation + 1) + dice.below(stride)) / stride;
        outputs[dim] = (steps + 1).min((inputs[dim] + padding).div_ceil(stride));
        (window.size[dim], window.stride[dim], window.dilation[dim], window.padding[dim]) =
            (size, stride, dilation, [padding; 2]);
    }
    let (plane, mut windows) = (inputs.iter().product::<usize>(), Vec::new());
    for (first, output) in (0..planes).flat_map(|index| grid(outputs).map(move |output| (index * plane, output))) {
        let (mut met, mut padded) = (Vec::new(), 0);
        for tap in grid(window.size) {
            let at = [0, 1, 2].map(|d| {
                (output[d] * window.stride[d] + tap[d] * window.dilation[d]) as isize - window.padding[d][0] as isize
            });
            padded += usize::from((0..3).all(|d| at[d] < (inputs[d] + window.padding[d][1]) as isize));
            if (0..3).all(|d| (0..inputs[d] as isize).contains(&at[d])) {
                met.push(first + (at[0] as usize * inputs[1] + at[1] as usize) * inputs[2] + at[2] as usize);
            }
        }
        windows.push((met, padded));
    }
    let (dtype, layout) =
        (dice.pick(&[DType::F32, DType::F16]), |[d, h, w]: [usize; 3]| Layout::contiguous(&[planes, d, h, w]));
    let values: Vec<_> = (0..planes * plane).map(|_| dice.pick(values)).collect();
    let (input, grad) =
        (Operand::new(cpu, dtype, layout(inputs), &values), Operand::random(cpu, dtype, layout(outputs), dice));
    Case { window, input, grad, windows, plane }
}

fn blank(cpu: &Cpu, like: &Operand) -> Operand {
    Operand::new(cpu, like.dtype, like.layout.clone(), &[])
}

#[test]
fn max_pooling_picks_the_first_greatest_or_nan_and_never_the_padding() {
    let mut dice = Dice(0);
    for cpu in backends().iter().flatten() {
        for _ in 0..80 {
            let values =
                dice.pick(&[&[-3.0, -2.0, -1.0, 0.0, 4.0, 9.0][..], &[f64::NEG_INFINITY], &[1.0, 2.0, 3.0, f64::NAN]]);
            let Case { window, input, grad, windows, plane } = any_case(cpu, &mut dice, &[1, 1, 2, 4], values);
            let (x, case) = (input.values(), format!("{window:?} on {:?}", input.layout));
            let better = |best: usize, at: usize| {
                if x[at] > x[best] || (x[at].is_nan() && !x[best].is_nan()) { at } else { best }
            };
            let best: Vec<_> = windows.iter().map(|(met, _)| met.iter().copied().reduce(better)).collect();
            let mut winners = Operand::new(cpu, DType::I32, grad.layout.clone(), &[]);
            for winners in [None, Some(winners.view_mut())] {
                let mut output = blank(cpu, &grad);
                assert_eq!(cpu.max_pool(&window, input.view(), output.view_mut(), winners).unwrap(), Outcome::Done);
                output.assert_close(
                    &best.iter().map(|at| at.map_or(f64::NEG_INFINITY, |at| x[at])).collect::<Vec<_>>(),
                    &case,
                );
            }
            let positions: Vec<_> = best.iter().map(|at| at.unwrap_or(0) % plane).collect();
            winners.assert_close(&positions.iter().map(|&at| at as f64).collect::<Vec<_>>(), &case);

            let (mut result, mut expected, outputs) =
                (blank(cpu, &input), vec![0.0; x.len()], best.len() * plane / x.len());
            assert_eq!(
                cpu.max_pool_backward(&window, winners.view(), grad.view(), result.view_mut()).unwrap(),
                Outcome::Done
            );
            grad.values()
                .iter()
                .enumerate()
                .for_each(|(at, grad)| expected[at / outputs * plane + positions[at]] += grad);
            result.assert_close(&expected, &case);
        }
    }
}

#[test]
fn average_pooling_counts_the_padding_only_if_asked() {
    let mut dice = Dice(0);
    for cpu in backends().iter().flatten() {
        for counted in [false, true].repeat(40) {
            let Case { window, input, grad, windows, .. } = any_case(cpu, &mut dice, &[1], &[-3.0, 0.5, 1.0, 7.0]);
            let (x, case) = (input.values(), format!("{window:?} on {:?}", input.layout));
            let (mut averages, mut gradient) = (Vec::new(), vec![0.0; x.len()]);
            for ((met, padded), grad) in windows.iter().zip(grad.values()) {
                let divisor = if counted { *padded } else { met.len() } as f64;
                averages.push(met.iter().map(|&at| x[at]).sum::<f64>() / divisor);
                met.iter().for_each(|&at| gradient[at] += grad / divisor);
            }
            let (mut output, mut result) = (blank(cpu, &grad), blank(cpu, &input));
            assert_eq!(cpu.avg_pool(&window, counted, input.view(), output.view_mut()).unwrap(), Outcome::Done);
            output.assert_close(&averages, &case);
            assert_eq!(cpu.avg_pool_backward(&window, counted, grad.view(), result.view_mut()).unwrap(), Outcome::Done);
            result.assert_close(&gradient, &case);
        }
    }
}
