//! Weighted sums of rows, and their gradients, in `f32`.

use tensor_core::Result;
use tensor_core::backend::{Blend, Outcome, View, ViewMut};

use crate::Cpu;
use crate::gemm::{Matrix, MatrixMut, convert, copied, pieces};
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::{MAX_LANES, Pair, Simd, Vector, dispatch};

const TASK_PRODUCTS: usize = 1 << 15;
/// Planes of single elements that share their taps are turned into the lanes of vectors, so many at a time.
const TURNED_PLANES: usize = 2 * MAX_LANES;
/// Of a plane and its result together. Longer ones, turned, would leave the second-level cache.
const LONGEST_TURNED: usize = 1 << 12;

#[derive(Clone, Copy)]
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
    fn blend<V: Vector<Scalar = f32>>(&self, first: usize, outputs: &mut [f32]) {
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
            let (mut pairs, mut column) = (output.chunks_exact_mut(2 * V::LANES), 0);
            for pair in &mut pairs {
                self.sum::<Pair<V>>(rows, weights, column, pair);
                column += 2 * V::LANES;
            }
            for rest in pairs.into_remainder().chunks_mut(V::LANES) {
                self.sum::<V>(rows, weights, column, rest);
                column += V::LANES;
            }
        }
    }

    /// Up to a vector of one output.
    #[inline(always)]
    fn sum<V: Vector<Scalar = f32>>(&self, rows: &[i64], weights: &[f32], column: usize, output: &mut [f32]) {
        let mut sum = V::zero();
        for (&row, &weight) in rows.iter().zip(weights) {
            if row >= 0 {
                let terms = &self.input[row as usize * self.inner + column..][..output.len()];
                sum = sum + V::load_partial(terms) * V::splat(weight);
            }
        }
        sum.store_partial(output);
    }

    #[inline(always)]
    fn gradients<V: Vector<Scalar = f32>>(&self, grad: &[f32], of_input: &mut [f32], of_weights: &mut [f32]) {
        of_input.fill(0.0);
        of_weights.fill(0.0);
        for (output, grad) in grad.chunks_exact(self.inner).enumerate() {
            for tap in (output * self.taps..(output + 1) * self.taps).filter(|&tap| self.rows[tap] >= 0) {
                let start = self.rows[tap] as usize * self.inner;
                add_scaled::<V>(&mut of_input[start..][..self.inner], grad, self.weights[tap]);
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
fn add_scaled<V: Vector<Scalar = f32>>(sums: &mut [f32], terms: &[f32], factor: f32) {
    let (mut sums, mut terms) = (sums.chunks_exact_mut(V::LANES), terms.chunks_exact(V::LANES));
    for (sums, terms) in (&mut sums).zip(&mut terms) {
        (V::load(sums) + V::load(terms) * V::splat(factor)).store(sums);
    }
    for (sum, term) in sums.into_remainder().iter_mut().zip(terms.remainder()) {
        *sum += term * factor;
    }
}

fn pays_to_turn(Blend { input, rows, .. }: &Blend<'_>) -> bool {
    let is_short = input.dims()[1] + rows.dims()[1] <= LONGEST_TURNED;
    input.dims()[2] == 1 && rows.dims()[0] == 1 && input.dims()[0] >= MAX_LANES / 2 && is_short
}

/// Has `kernel` map groups of the planes of `source` to those of `target`, with a plane in each column of both.
fn turned(
    cpu: &Cpu,
    source: View<'_>,
    mut target: ViewMut<'_>,
    kernel: impl Fn(usize, &[f32], &mut [f32]) + Sync,
) -> Result<Outcome> {
    let (from, to, source) = (source.dims()[1], target.dims()[1], contiguous::<f32>(&source));
    let per_task = TASK_PRODUCTS.div_ceil(from + to).next_multiple_of(TURNED_PLANES);
    cpu.threads.try_for_each_chunk(contiguous_mut::<f32>(&mut target), per_task * to, |task, target| {
        let mut scratch = cpu.scratch::<f32>((from + to) * TURNED_PLANES)?;
        let (inputs, outputs) = scratch.split_at_mut(from * TURNED_PLANES);
        for planes in pieces(0..target.len() / to, TURNED_PLANES) {
            let (count, first) = (planes.len(), task * per_task + planes.start);
            let inputs = copied(
                cpu.isa,
                Matrix::row_major(&source[first * from..], [count, from], from).transposed(),
                inputs,
                count,
            );
            kernel(count, &inputs.data[..from * count], &mut outputs[..to * count]);
            let target = MatrixMut::row_major(&mut target[planes.start * to..], [count, to], to);
            convert(cpu.isa, Matrix::row_major(outputs, [to, count], count).transposed(), target);
        }
        Ok(())
    })?;
    Ok(Outcome::Done)
}

fn blend_plane(cpu: &Cpu, plane: Plane<'_>, first: usize, outputs: &mut [f32]) {
    dispatch!(cpu.isa, S => plane.blend::<<S as Simd>::F32>(first, outputs));
}

fn plane_gradients(cpu: &Cpu, plane: Plane<'_>, grad: &[f32], of_input: &mut [f32], of_weights: &mut [f32]) {
    dispatch!(cpu.isa, S => plane.gradients::<<S as Simd>::F32>(grad, of_input, of_weights));
}

pub(crate) fn forward(cpu: &Cpu, blend: Blend<'_>, mut output: ViewMut<'_>) -> Result<Outcome> {
    if pays_to_turn(&blend) {
        let taps = Plane::at(&blend, 0);
        return turned(cpu, blend.input, output, |inner, input, outputs| {
            blend_plane(cpu, Plane { input, inner, ..taps }, 0, outputs);
        });
    }
    let (count, inner) = (output.dims()[1], output.dims()[2]);
    let per_task = TASK_PRODUCTS.div_ceil(inner * blend.rows.dims()[2]);
    cpu.threads.for_each_chunk(contiguous_mut::<f32>(&mut output), per_task * inner, |task, mut outputs| {
        let mut next = task * per_task;
        while !outputs.is_empty() {
            let (plane, rows) = (Plane::at(&blend, next / count), (count - next % count).min(outputs.len() / inner));
            let (own, rest) = outputs.split_at_mut(rows * inner);
            blend_plane(cpu, plane, next % count, own);
            (outputs, next) = (rest, next + rows);
        }
    });
    Ok(Outcome::Done)
}

pub(crate) fn backward(
    cpu: &Cpu,
    blend: Blend<'_>,
    grad: View<'_>,
    mut input: ViewMut<'_>,
    mut weights: Option<ViewMut<'_>>,
) -> Result<Outcome> {
    let outer = grad.dims()[0];
    if weights.is_some() && blend.rows.dims()[0] != outer {
        return Ok(Outcome::Declined);
    }
    if pays_to_turn(&blend) {
        let taps = Plane::at(&blend, 0);
        return turned(cpu, grad, input, |inner, grad, of_input| {
            plane_gradients(cpu, Plane { inner, ..taps }, grad, of_input, &mut []);
        });
    }
    let results = [contiguous_mut::<f32>(&mut input), weights.as_mut().map_or(&mut [], contiguous_mut)];
    let (grad, results) = (contiguous::<f32>(&grad), results.map(|result| (result.len() / outer, result)));
    cpu.threads.for_each_chunks(
        outer,
        results.map(|(size, result)| (result, size)),
        |index, [of_input, of_weights]| {
            let (plane, grad) = (Plane::at(&blend, index), &grad[index * (grad.len() / outer)..][..grad.len() / outer]);
            plane_gradients(cpu, plane, grad, of_input, of_weights);
        },
    );
    Ok(Outcome::Done)
}
