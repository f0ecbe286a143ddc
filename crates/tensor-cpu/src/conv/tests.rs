//! Each method and pass against the definition of a convolution, summed in `f64`.

use tensor_core::DType::{self, *};
use tensor_core::backend::inference::{Finish, InferenceKernels, Prepacked, Prepacking};
use tensor_core::backend::{Convolution, Layout, Outcome, View, Window};

use super::geometry::Geometry;
use super::{Pass, winograd};
use crate::Cpu;
use crate::fixture::{Dice, Operand, backends};

const PASSES: [Pass; 3] = [Pass::Forward, Pass::BackwardInput, Pass::BackwardWeight];

struct Case {
    convolution: Convolution,
    input: [usize; 5],
    weight: [usize; 5],
    output: [usize; 5],
}

impl Case {
    /// The channels are those of one group. `None` if the window does not fit.
    fn new([images, groups, inputs, outputs]: [usize; 4], size: [usize; 3], window: Window) -> Option<Case> {
        let fit = |dim: usize| {
            let span = (window.size[dim] - 1) * window.dilation[dim] + 1;
            Some(
                (size[dim] + window.padding[dim][0] + window.padding[dim][1]).checked_sub(span)? / window.stride[dim]
                    + 1,
            )
        };
        Some(Case {
            convolution: Convolution { window, groups },
            input: [images, groups * inputs, size[0], size[1], size[2]],
            weight: [groups * outputs, inputs, window.size[0], window.size[1], window.size[2]],
            output: [images, groups * outputs, fit(0)?, fit(1)?, fit(2)?],
        })
    }

    fn square(sizes: [usize; 4], [height, width]: [usize; 2], side: usize, stride: usize, padding: [usize; 2]) -> Case {
        let window = Window {
            size: [1, side, side],
            stride: [1, stride, stride],
            dilation: [1; 3],
            padding: [[0; 2], padding, padding],
        };
        Case::new(sizes, [1, height, width], window).unwrap()
    }

    fn geometry(&self) -> Geometry {
        Geometry::new(&self.convolution, &self.input, &self.output)
    }

    /// Calls `term` with the positions of an input, a weight and the output that their product is part of.
    fn for_each_term(&self, mut term: impl FnMut(usize, usize, usize)) {
        let (Window { size, stride, dilation, padding }, inputs) = (self.convolution.window, self.weight[1]);
        let volume = |dims: &[usize]| dims.iter().product::<usize>();
        let split =
            |index: usize, dims: &[usize]| [index / dims[2] / dims[1], index / dims[2] % dims[1], index % dims[2]];
        let (taps, positions, plane) = (volume(&size), volume(&self.output[2..]), volume(&self.input[2..]));
        for (position, tap) in (0..positions).flat_map(|position| (0..taps).map(move |tap| (position, tap))) {
            let (o, t) = (split(position, &self.output[2..]), split(tap, &size));
            let at = (0..3).try_fold(0, |at, dim| {
                let i = (o[dim] * stride[dim] + t[dim] * dilation[dim]).checked_sub(padding[dim][0])?;
                (i < self.input[2 + dim]).then(|| at * self.input[2 + dim] + i)
            });
            let Some(at) = at else { continue };
            for output in 0..self.output[0] * self.output[1] {
                let (filter, first) =
                    (output % self.output[1], output / (self.output[1] / self.convolution.groups) * inputs);
                for channel in 0..inputs {
                    term(
                        (first + channel) * plane + at,
                        (filter * inputs + channel) * taps + tap,
                        output * positions + position,
                    );
                }
            }
        }
    }

    /// With the channels first and last on both sides, and with a residual that doubles the output.
    fn check_prepacked(
        &self,
        backends: &[[Cpu; 2]],
        (x, weight, bias): (&[f64], &Operand, Option<&Operand>),
        y: &[f64],
    ) {
        let (rows, columns) = (self.weight[0], self.weight[1..].iter().product());
        let form = Prepacking { dtype: F32, rows, columns, convolution: Some(self.convolution) };
        let matrix = weight.layout.reshaped(&[rows, columns]).unwrap();
        let layout = |[n, c, d, h, w]: [usize; 5], is_last: bool| match is_last {
            true => Layout::contiguous(&[n, d, h, w, c]).permuted(&[0, 4, 1, 2, 3]),
            false => Layout::contiguous(&[n, c, d, h, w]),
        };
        let doubled: Vec<_> = y.iter().map(|y| 2.0 * y).collect();
        for (pair, [from_last, to_last]) in
            backends.iter().flat_map(|pair| [[false; 2], [false, true], [true; 2]].map(|sides| (pair, sides)))
        {
            let input = Operand::new(&pair[0], F32, layout(self.input, from_last), x);
            let residual = Operand::new(&pair[0], F32, layout(self.output, to_last), y);
            let finish = Finish { bias: bias.map(Operand::view), residual: Some(residual.view()), ..Finish::default() };
            let results = pair.each_ref().map(|cpu| {
                let buffer = cpu.prepack(&form, View { layout: &matrix, ..weight.view() }).unwrap()?;
                let (packed, mut output) =
                    (Prepacked { buffer: &*buffer, form: &form }, Operand::new(cpu, F32, residual.layout.clone(), &[]));
                let outcome =
                    cpu.prepacked_convolve(&self.convolution, input.view(), packed, finish, output.view_mut());
                (outcome.unwrap() == Outcome::Done).then_some(output)
            });
            let case = format!(
                "{:?} {:?}, {:?}, {:?}, {:?}",
                pair[0].isa,
                [from_last, to_last],
                self.input,
                self.weight,
                self.convolution
            );
            let [Some(alone), Some(together)] = results else {
                let Convolution { window, groups } = self.convolution;
                let is_ordinary = rows >= 8
                    && groups == 1
                    && self.input[2] == 1
                    && window.padding[0] == [0; 2]
                    && window.padding.as_flattened().iter().all(|&side| side < 9);
                return assert!(!is_ordinary, "{case} is declined");
            };
            alone.assert_close(&doubled, &case);
            assert!(alone.bytes() == together.bytes(), "{case}: the thread count changes the result");
        }
    }

    /// `spoil` may change the values of the input and of the output's gradient.
    fn check(&self, backends: &[[Cpu; 2]], dtype: DType, dice: &mut Dice, spoil: impl Fn(&mut [f64])) {
        let cpu = &backends[0][0];
        let layout = |dims: &[usize]| Layout::new(dims, Layout::contiguous(dims).strides(), 1);
        let [input, weight, grad, bias] = [&self.input[..], &self.weight, &self.output, &self.weight[..1]]
            .map(|dims| Operand::random(cpu, dtype, layout(dims), dice));
        let [input, grad] = [input, grad].map(|operand| {
            let mut values = operand.values();
            spoil(&mut values);
            Operand::new(cpu, dtype, operand.layout, &values)
        });
        let bias = (dice.below(2) == 0).then_some(bias);

        let (x, w, g) = (input.values(), weight.values(), grad.values());
        let (mut dx, mut dw, mut y) = (vec![0.0; x.len()], vec![0.0; w.len()], vec![0.0; g.len()]);
        for (plane, &bias) in y
            .chunks_mut(self.output[2..].iter().product())
            .zip(bias.iter().flat_map(Operand::values).collect::<Vec<_>>().iter().cycle())
        {
            plane.fill(bias);
        }
        self.for_each_term(|i, k, o| {
            y[o] += x[i] * w[k];
            dx[i] += g[o] * w[k];
            dw[k] += x[i] * g[o];
        });

        if dtype == F32 {
            self.check_prepacked(backends, (&x, &weight, bias.as_ref()), &y);
        }
        for pair in backends {
            let [alone, together] = pair.each_ref().map(|cpu| {
                let [mut y, mut dx, mut dw] =
                    [self.output, self.input, self.weight].map(|dims| Operand::new(cpu, dtype, layout(&dims), &[]));
                let (convolution, bias) = (&self.convolution, bias.as_ref().map(Operand::view));
                super::forward(cpu, convolution, input.view(), weight.view(), bias, y.view_mut()).unwrap();
                super::backward_input(cpu, convolution, grad.view(), weight.view(), dx.view_mut()).unwrap();
                super::backward_weight(cpu, convolution, input.view(), grad.view(), dw.view_mut()).unwrap();
                [y, dx, dw]
            });
            for (pass, expected) in [&y, &dx, &dw].into_iter().enumerate() {
                let case = format!(
                    "{:?} {dtype} pass {pass} of {:?}, {:?}, {:?}",
                    pair[0].isa, self.input, self.weight, self.convolution
                );
                alone[pass].assert_close(expected, &case);
                assert!(alone[pass].bytes() == together[pass].bytes(), "{case}: the thread count changes the result");
            }
        }
    }
}

#[test]
fn any_window_in_any_dimensions_is_right() {
    let (backends, dice) = (backends(), &mut Dice(0));
    for _ in 0..600 {
        let (rank, mut size) = (1 + dice.below(3), [1; 3]);
        let mut window = Window { size: [1; 3], stride: [1; 3], dilation: [1; 3], padding: [[0; 2]; 3] };
        for (dim, size) in size.iter_mut().enumerate().skip(3 - rank) {
            *size = 1 + dice.below(if dim == 2 { [300, 40, 9][rank - 1] } else { 7 });
            (window.size[dim], window.stride[dim]) = (1 + dice.below(4), dice.pick(&[1, 1, 2, 2, 3]));
            (window.dilation[dim], window.padding[dim]) =
                (dice.pick(&[1, 1, 2]), [dice.pick(&[0, 1, 2, 9]), dice.below(3)]);
        }
        let sizes = match dice.below(4) {
            0 => [1 + dice.below(2), 8 + dice.below(30), 1, 1],
            _ => [1 + dice.below(3), 1 + dice.below(2), 1 + dice.below(4), 1 + dice.below(9)],
        };
        if let Some(case) = Case::new(sizes, size, window) {
            case.check(&backends, dice.pick(&[F32, F32, F64, F16, BF16]), dice, |_| {});
        }
    }
}

#[test]
fn direct_convolutions_of_several_blocks_are_right() {
    let (backends, dice) = (backends(), &mut Dice(0));
    for case in [
        Case::square([1, 1, 3, 16], [70, 66], 7, 2, [3, 3]),
        Case::square([21, 1, 50, 20], [7, 8], 3, 2, [1, 1]),
        Case::square([1, 1, 400, 390], [5, 4], 1, 1, [0, 0]),
        Case::square([3, 2, 9, 14], [37, 41], 1, 1, [0, 0]),
        Case::square([9, 2, 5, 7], [3, 4], 1, 1, [0, 0]),
        Case::square([2, 2, 7, 3], [45, 31], 5, 1, [2, 2]),
        Case::square([7, 1, 3, 7], [6, 7], 3, 1, [1, 1]),
        Case::square([2, 1, 2, 3], [25, 25], 21, 1, [4, 4]),
        // Fewer positions than filters: in one block of joined images, in several, and in stretches of a plane.
        Case::square([3, 2, 45, 270], [5, 4], 3, 2, [1, 1]),
        Case::square([30, 1, 5, 500], [4, 4], 3, 1, [1, 1]),
        Case::square([1, 1, 3, 620], [25, 24], 2, 1, [0, 1]),
    ] {
        case.check(&backends, F32, dice, |_| {});
        case.check(&backends, F64, dice, |_| {});
    }
}

#[test]
fn filters_along_rows_and_images_of_one_pixel_are_right() {
    let (backends, dice) = (backends(), &mut Dice(0));
    for case in [
        Case::square([2, 3, 1, 1], [150, 41], 11, 1, [5, 5]),
        Case::square([1, 1, 1, 1], [9, 2100], 4, 1, [0, 7]),
        Case::square([2, 7, 1, 1], [5, 28], 7, 1, [9, 3]),
        Case::square([37, 1, 70, 19], [1, 1], 1, 1, [0, 0]),
        Case::square([5, 3, 4, 6], [1, 1], 1, 1, [0, 0]),
    ] {
        [F32, F64, BF16].into_iter().for_each(|dtype| case.check(&backends, dtype, dice, |_| {}));
    }
}

#[test]
fn prepacked_convolutions_of_several_bands_and_panels_are_right() {
    let (backends, dice) = (backends(), &mut Dice(0));
    let line = |size: usize, dilation: usize, padding: usize| Window {
        size: [1, 1, size],
        stride: [1; 3],
        dilation: [1, 1, dilation],
        padding: [[0; 2], [0; 2], [padding; 2]],
    };
    for case in [
        Case::new([3, 1, 6, 32], [1, 1, 1100], line(7, 12, 36)).unwrap(),
        Case::new([1, 1, 130, 70], [1, 1, 40], line(5, 1, 2)).unwrap(),
        Case::square([2, 1, 20, 130], [15, 14], 1, 2, [0, 0]),
        Case::square([2, 80, 1, 1], [15, 14], 3, 2, [0, 0]),
        // Winograd's method, with filters that are too large to keep at the points.
        Case::square([1, 1, 200, 150], [8, 7], 3, 1, [1, 1]),
    ] {
        case.check(&backends, F32, dice, |_| {});
    }
}

#[test]
fn depthwise_convolutions_of_several_bands_are_right() {
    let (backends, dice) = (backends(), &mut Dice(0));
    let along = |dim: usize| {
        let mut window = Window { size: [1; 3], stride: [1; 3], dilation: [1; 3], padding: [[0; 2]; 3] };
        (window.size[dim], window.dilation[dim], window.padding[dim]) = (3, 2, [4, 0]);
        window
    };
    for case in [
        Case::square([2, 19, 1, 1], [60, 50], 3, 1, [1, 1]),
        Case::square([1, 9, 1, 1], [120, 90], 5, 2, [2, 2]),
        Case::square([1, 8, 1, 1], [20, 20], 2, 1, [41, 30]),
        Case::square([1, 8, 1, 1], [3, 3], 1, 1 << 20, [25 << 20, 24 << 20]),
        Case::new([1, 8, 1, 1], [1, 1, 3000], along(2)).unwrap(),
        Case::new([1, 8, 1, 1], [40, 8, 9], along(0)).unwrap(),
    ] {
        case.check(&backends, F32, dice, |_| {});
    }
}

#[test]
fn winograd_is_right_for_any_padding_and_either_shared_operand() {
    let (backends, dice) = (backends(), &mut Dice(0));
    for case in [
        Case::square([1, 1, 70, 83], [13, 14], 3, 1, [1, 1]),
        Case::square([5, 1, 17, 19], [9, 14], 3, 1, [0, 0]),
        Case::square([1, 1, 16, 70], [10, 150], 3, 1, [2, 0]),
        Case::square([1, 1, 24, 16], [21, 30], 3, 1, [9, 3]),
        Case::square([11, 1, 16, 16], [60, 52], 3, 1, [1, 1]),
        Case::square([17, 1, 16, 16], [24, 28], 3, 1, [1, 1]),
    ] {
        let geometry = &case.geometry();
        assert!(PASSES.iter().all(|&pass| winograd::suits(geometry, pass)));
        case.check(&backends, F32, dice, |_| {});
        // Had it given up, the results above would have been the direct method's.
        let [x, w, y] = [case.input, case.weight, case.output]
            .map(|dims| (0..dims.iter().product()).map(|_| dice.value() as f32).collect::<Vec<_>>());
        for [cpu, _] in &backends {
            assert!(winograd::forward(cpu, geometry, [&x, &w], None, &mut y.clone()).unwrap());
            assert!(winograd::backward_weight(cpu, geometry, [&x, &y], &mut w.clone()).unwrap());
            assert!(winograd::backward_input(cpu, geometry, [&y, &w], &mut x.clone()).unwrap());
        }
    }
}

#[test]
fn an_infinity_or_nan_does_not_spread_over_its_tile() {
    let case = Case::square([1, 1, 16, 16], [20, 20], 3, 1, [1, 1]);
    assert!(PASSES.iter().all(|&pass| winograd::suits(&case.geometry(), pass)));
    for value in [f64::INFINITY, f64::NAN] {
        case.check(&backends(), F32, &mut Dice(0), |values| values[3 * 400 + 9 * 20 + 6] = value);
    }
}
