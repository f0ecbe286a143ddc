//! Layer norm and RMS norm.

use tensor_core::Result;
use tensor_core::backend::{
    Class, Layout, NormGradients, NormStatistics, Outcome, Program, ReduceOp, Reductions, RowNorm, View, ViewMut,
};

use super::rows_per_task;
use super::spans::{Moments, Span, for_each, sums};
use crate::Cpu;
use crate::as_real::Elements;
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::{Real, Vector, dispatch, inlined};

/// A row of parameters, or of the value that stands for none.
fn parameters<'a, R: Real>(cpu: &Cpu, view: Option<View<'a>>, length: usize, neutral: f64) -> Result<Elements<'a, R>> {
    let Some(view) = view else {
        let mut row = cpu.scratch(length)?;
        row.fill(R::from_f64(neutral));
        return Ok(Elements::Widened(row));
    };
    cpu.read_as::<R>(view)
}

pub(crate) fn forward<R: Real>(
    cpu: &Cpu,
    norm: RowNorm<'_>,
    bias: Option<View<'_>>,
    output: ViewMut<'_>,
    mut statistics: NormStatistics<ViewMut<'_>>,
) -> Result<Outcome> {
    let (rows, length) = (norm.input.dims()[0], norm.input.dims()[1]);
    let (weight, bias) =
        (&*parameters::<R>(cpu, norm.weight, length, 1.0)?, &*parameters::<R>(cpu, bias, length, -0.0)?);
    let (input, step) = (&*cpu.read_as::<R>(norm.input)?, rows_per_task(length));
    cpu.write_as::<R>(Some(output), &mut |output| {
        let (mean, scale) = (contiguous_mut(&mut statistics.mean), contiguous_mut(&mut statistics.inverse_deviation));
        let outputs = [(output, step * length), (mean, step), (scale, step)];
        cpu.threads.for_each_chunks(rows.div_ceil(step), outputs, |task, [output, mean, scale]| {
            let rows = input[task * step * length..].chunks(length).zip(output.chunks_mut(length));
            dispatch!(cpu.isa, S => for (row, (x, y)) in rows.enumerate() {
                (mean[row], scale[row]) = forward_row::<R::Vector<S>>(&norm, x, weight, bias, y);
            });
        });
    })
}

#[inline(always)]
fn forward_row<V: Vector>(
    norm: &RowNorm<'_>,
    x: &[V::Scalar],
    weight: &[V::Scalar],
    bias: &[V::Scalar],
    y: &mut [V::Scalar],
) -> (V::Scalar, V::Scalar) {
    let (weight, bias, y) = (&weight[..x.len()], &bias[..x.len()], &mut y[..x.len()]);
    let (mean, variance) = if norm.centred {
        let mut moments = Moments::default();
        moments.add::<V>(x);
        (moments.mean, moments.variance())
    } else {
        (0.0, sums(x.len(), inlined!(|at: Span| [at.load::<V>(x) * at.load(x)]))[0] / x.len() as f64)
    };
    let [mean, scale] = [mean, (variance + norm.eps).sqrt().recip()].map(V::Scalar::from_f64);
    for_each::<V>(
        x.len(),
        inlined!(|at: Span| {
            at.prefetch_next(x);
            let normal = (at.load::<V>(x) - V::splat(mean)) * V::splat(scale);
            at.store(y, normal.mul_add(at.load(weight), at.load(bias)));
        }),
    );
    (mean, scale)
}

pub(crate) fn backward<R: Real>(
    cpu: &Cpu,
    norm: RowNorm<'_>,
    statistics: NormStatistics<View<'_>>,
    grad: View<'_>,
    gradients: NormGradients<'_>,
) -> Result<Outcome> {
    let (rows, length) = (norm.input.dims()[0], norm.input.dims()[1]);
    let (input, grad) = (&*cpu.read_as::<R>(norm.input)?, &*cpu.read_as::<R>(grad)?);
    let weight = &*parameters::<R>(cpu, norm.weight, length, 1.0)?;
    let (mean, scale) = (contiguous::<R>(&statistics.mean), contiguous::<R>(&statistics.inverse_deviation));
    // Each task sums its own rows' share of the parameters' gradients.
    let step = rows_per_task(length).clamp(32, 256);
    let tasks = rows.div_ceil(step);
    let mut shares = [cpu.scratch::<R>(tasks * length)?, cpu.scratch(tasks * length)?];
    _ = cpu.write_as::<R>(gradients.input, &mut |result| {
        let [weight_shares, bias_shares] = &mut shares;
        let outputs = [(result, step * length), (weight_shares, length), (bias_shares, length)];
        cpu.threads.for_each_chunks(tasks, outputs, |task, [result, dw, db]| {
            dw.fill(R::ZERO);
            db.fill(R::ZERO);
            let mut results = result.chunks_mut(length);
            dispatch!(cpu.isa, S => for row in task * step..rows.min((task + 1) * step) {
                let (x, dy) = (&input[row * length..][..length], &grad[row * length..][..length]);
                let row = Row { x, dy, weight, mean: mean[row], scale: scale[row], centred: norm.centred };
                row.backward::<R::Vector<S>>(results.next(), dw, db);
            });
        });
    })?;
    let (all, total) = (Layout::contiguous(&[tasks, length]), Program::identity(Class::of(R::DTYPE)));
    for (shares, gradient) in shares.iter().zip([gradients.weight, gradients.bias]) {
        if let Some(gradient) = gradient {
            let layout = gradient.layout.inserted(0, 1, length);
            cpu.reduce(
                ReduceOp::Sum,
                &total,
                &[shares.view(R::DTYPE, &all)],
                1,
                ViewMut { layout: &layout, ..gradient },
            )?;
        }
    }
    Ok(Outcome::Done)
}

struct Row<'a, R> {
    x: &'a [R],
    dy: &'a [R],
    weight: &'a [R],
    mean: R,
    scale: R,
    centred: bool,
}

impl<R: Real> Row<'_, R> {
    /// Writes `dx`, and adds to the gradients of weight and bias.
    #[inline(always)]
    fn backward<V: Vector<Scalar = R>>(self, dx: Option<&mut [R]>, dw: &mut [R], db: &mut [R]) {
        let (x, length) = (self.x, self.x.len());
        let (dy, weight, dw, db) = (&self.dy[..length], &self.weight[..length], &mut dw[..length], &mut db[..length]);
        let (mean, scale) = (V::splat(self.mean), V::splat(self.scale));
        let [sum, along] = sums(
            length,
            inlined!(|at: Span| {
                let (normal, dy) = ((at.load::<V>(x) - mean) * scale, at.load::<V>(dy));
                at.store(dw, dy.mul_add(normal, at.load(dw)));
                at.store(db, dy + at.load(db));
                let weighted = dy * at.load(weight);
                [weighted, weighted * normal]
            }),
        );
        let Some(dx) = dx else { return };
        let shift = V::constant(if self.centred { sum / length as f64 } else { 0.0 });
        let (along, dx) = (V::constant(along / length as f64), &mut dx[..length]);
        for_each::<V>(
            length,
            inlined!(|at: Span| {
                at.prefetch_next(x);
                at.prefetch_next(dy);
                let (normal, weighted) = ((at.load::<V>(x) - mean) * scale, at.load::<V>(dy) * at.load(weight));
                at.store(dx, normal.neg_mul_add(along, weighted - shift) * scale);
            }),
        );
    }
}
