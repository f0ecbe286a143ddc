//! Weighted sums of rows, and their gradients, in `f32`.

use tensor_core::backend::{Blend, Outcome, View, ViewMut};

use crate::Cpu;
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::{Simd, Vector, dispatch};

/// Enough products to pay for a task.
const TASK_PRODUCTS: usize = 1 << 15;

/// The operands at one index of the first dimension.
struct Plane<'a> {
    input: &'a [f32],
    rows: &'a [i64],
    weights: &'a [f32],
    inner: usize,
    taps: usize,
}

impl<'a> Plane<'a> {
    fn at(Blend { input, rows, weights }: &Blend<'a>, outer: usize) -> Plane<'a> {
        fn part<'a, T: bytemuck::Pod>(view: &View<'a>, outer: usize) -> &'a [T] {
            let size = view.dims()[1] * view.dims()[2];
            &contiguous(view)[outer % view.dims()[0] * size..][..size]
        }
        let (inner, taps) = (input.dims()[2], rows.dims()[2]);
        Plane { input: part(input, outer), rows: part(rows, outer), weights: part(weights, outer), inner, taps }
    }

    /// The outputs from `first` on. Cast, a tap of -1 lies past every input.
    #[inline(always)]
    fn blend(&self, first: usize, outputs: &mut [f32]) {
        let (rows, weights) = (&self.rows[first * self.taps..], &self.weights[first * self.taps..]);
        let taps = rows.chunks_exact(self.taps).zip(weights.chunks_exact(self.taps));
        if self.inner == 1 {
            for (output, (rows, weights)) in outputs.iter_mut().zip(taps) {
                let terms = rows
                    .iter()
                    .zip(weights)
                    .map(|(&row, weight)| self.input.get(row as usize).map_or(0.0, |x| x * weight));
                *output = terms.fold(0.0, |sum, term| sum + term);
            }
            return;
        }
        for (output, (rows, weights)) in outputs.chunks_exact_mut(self.inner).zip(taps) {
            output.fill(0.0);
            for (&row, &weight) in rows.iter().zip(weights).filter(|(row, _)| **row >= 0) {
                add_scaled(output, &self.input[row as usize * self.inner..], weight);
            }
        }
    }

    #[inline(always)]
    fn gradients<V: Vector<Scalar = f32>>(&self, grad: &[f32], of_input: &mut [f32], of_weights: &mut [f32]) {
        of_input.fill(0.0);
        of_weights.fill(0.0);
        for (output, grad) in grad.chunks_exact(self.inner).enumerate() {
            for tap in (output * self.taps..(output + 1) * self.taps).filter(|&tap| self.rows[tap] >= 0) {
                let start = self.rows[tap] as usize * self.inner;
                add_scaled(&mut of_input[start..][..self.inner], grad, self.weights[tap]);
                if let Some(of_weight) = of_weights.get_mut(tap) {
                    let mut sums = V::zero();
                    for (grad, input) in grad.chunks(V::LANES).zip(self.input[start..][..self.inner].chunks(V::LANES)) {
                        sums = V::load_partial(grad).mul_add(V::load_partial(input), sums);
                    }
                    *of_weight = sums.reduce_sum();
                }
            }
        }
    }
}

#[inline(always)]
fn add_scaled(sums: &mut [f32], terms: &[f32], factor: f32) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term * factor;
    }
}

pub(crate) fn forward(cpu: &Cpu, blend: Blend<'_>, mut output: ViewMut<'_>) -> Outcome {
    let (count, inner) = (output.dims()[1], output.dims()[2]);
    let per_task = TASK_PRODUCTS.div_ceil(inner * blend.rows.dims()[2]);
    cpu.threads.for_each_chunk(contiguous_mut::<f32>(&mut output), per_task * inner, |task, mut outputs| {
        let mut next = task * per_task;
        while !outputs.is_empty() {
            let (plane, rows) = (Plane::at(&blend, next / count), (count - next % count).min(outputs.len() / inner));
            let (own, rest) = outputs.split_at_mut(rows * inner);
            dispatch!(cpu.isa, S => plane.blend(next % count, own));
            (outputs, next) = (rest, next + rows);
        }
    });
    Outcome::Done
}

pub(crate) fn backward(
    cpu: &Cpu,
    blend: Blend<'_>,
    grad: View<'_>,
    mut input: ViewMut<'_>,
    mut weights: Option<ViewMut<'_>>,
) -> Outcome {
    let outer = grad.dims()[0];
    if weights.is_some() && blend.rows.dims()[0] != outer {
        return Outcome::Declined;
    }
    let results = [contiguous_mut::<f32>(&mut input), weights.as_mut().map_or(&mut [], contiguous_mut)];
    let (grad, results) = (contiguous::<f32>(&grad), results.map(|result| (result.len() / outer, result)));
    cpu.threads.for_each_chunks(
        outer,
        results.map(|(size, result)| (result, size)),
        |index, [of_input, of_weights]| {
            let (plane, grad) = (Plane::at(&blend, index), &grad[index * (grad.len() / outer)..][..grad.len() / outer]);
            dispatch!(cpu.isa, S => plane.gradients::<<S as Simd>::F32>(grad, of_input, of_weights));
        },
    );
    Outcome::Done
}
