//! Eigenvalues of any real matrix: balancing, Hessenberg form, Francis' double-shift QR, and back-substitution.

use std::ops::Range;

use tensor_core::Result;
use tensor_core::backend::ensure;

use super::complex::Complex;
use super::lines::{self, dot, subtract_rows};
use super::matrix::Matrix;
use super::mirror::Mirror;
use super::operands::{Input, Output};
use super::reflection::NEGLIGIBLE;
use super::rotation::STEPS_PER_VALUE;
use crate::Cpu;
use crate::simd::Isa;

/// The real and the imaginary parts of the sorted eigenvalues; and those of the eigenvectors, if there are outputs.
pub(super) fn eig(cpu: &Cpu, input: Input<'_>, outputs: &mut [Output<'_>]) -> Result<()> {
    let (isa, n, vectors, mut a) = (cpu.isa, input.rows, outputs.len() > 2, input.read_all(cpu)?);
    let mut scale = a.normalize(isa)?;
    let weights = balance(&mut a);
    scale *= a.normalize(isa)?;
    let mut schur = Schur { isa, basis: Matrix::identity(cpu, n, 0..if vectors { n } else { 0 })?, t: a, active: 0..n };
    schur.reduce_to_hessenberg();
    schur.iterate()?;

    let values: Vec<Complex> = (0..n).map(|k| schur.eigenvalue(k)).collect();
    let mut order: Vec<usize> = (0..n).collect();
    order.sort_by(|&i, &j| values[i].re.total_cmp(&values[j].re).then(values[i].im.total_cmp(&values[j].im)));
    outputs[0].push(&Vec::from_iter(order.iter().map(|&k| values[k].re * scale)));
    outputs[1].push(&Vec::from_iter(order.iter().map(|&k| values[k].im * scale)));
    let [_, _, real, imaginary] = outputs else { return Ok(()) };
    let mut parts = [Matrix::zeros(cpu, n, n)?, Matrix::zeros(cpu, n, n)?];
    for (j, &k) in order.iter().enumerate() {
        for (i, element) in unit_vector(schur.eigenvector(k, values[k]), &weights).into_iter().enumerate() {
            (parts[0][(i, j)], parts[1][(i, j)]) = (element.re, element.im);
        }
    }
    real.push_slabs(cpu, n, &parts[..1])?;
    imaginary.push_slabs(cpu, n, &parts[1..])
}

/// Replaces `a` by `D^-1 a D` so that each row is about as long as its column, and returns the powers of two in `D`.
/// Counting the diagonal keeps nearly triangular matrices from being scaled at the cost of their eigenvectors.
fn balance(a: &mut Matrix) -> Vec<f64> {
    let n = a.rows;
    let mut weights = vec![1.0; n];
    let length = |values: &[f64]| values.iter().map(|value| value.abs()).sum::<f64>();
    let mut improving = true;
    while std::mem::take(&mut improving) {
        for (k, weight) in weights.iter_mut().enumerate() {
            let (row, column) = (length(a.row(k)), (0..n).map(|i| a[(i, k)].abs()).sum::<f64>());
            let factor = ((row.log2() - column.log2()) / 2.0).round().exp2();
            if column * factor + row / factor < 0.9 * (column + row) && (1e-150..1e150).contains(&(*weight * factor)) {
                (0..n)
                    .filter(|&i| i != k)
                    .for_each(|i| (a[(i, k)], a[(k, i)]) = (a[(i, k)] * factor, a[(k, i)] / factor));
                *weight *= factor;
                improving = true;
            }
        }
    }
    weights
}

/// Undoes the balancing, and scales to length 1 with the largest element real, as LAPACK does.
fn unit_vector(parts: [Vec<f64>; 2], weights: &[f64]) -> Vec<Complex> {
    let weighted = (0..weights.len()).map(|i| Complex { re: parts[0][i] * weights[i], im: parts[1][i] * weights[i] });
    let peak = weighted.clone().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(Complex::real(1.0));
    let length = weighted.clone().map(|value| (value / peak).abs().powi(2)).sum::<f64>().sqrt();
    weighted.map(|value| value / peak / Complex::real(length)).collect()
}

/// The matrix is `basis^T t basis`. In the end `t` is upper triangular but for a 2x2 block for each complex pair.
struct Schur {
    isa: Isa,
    t: Matrix,
    basis: Matrix,
    /// The rows and columns of the block that the iteration is working on.
    active: Range<usize>,
}

impl Schur {
    /// Applies a reflection on both sides, skipping the zeros left of `first_column` and from `row_end` down.
    fn transform(&mut self, reflection: &Mirror, first_column: usize, row_end: usize) {
        let (n, tracked) = (self.t.rows, self.basis.columns);
        // The eigenvalues alone depend on nothing outside the block that is being split.
        let changed = if tracked == 0 { self.active.clone() } else { 0..n };
        reflection.mix_rows(&mut self.t, first_column..changed.end);
        reflection.mix_columns(&mut self.t, changed.start..row_end);
        if tracked > 0 {
            reflection.mix_rows(&mut self.basis, 0..tracked);
        }
    }

    /// Makes column `k - 1` zero in the rows `k + 1..end`.
    fn clear_column(&mut self, k: usize, end: usize, row_end: usize) {
        let reflection = Mirror::new(self.isa, k, (k..end).map(|i| self.t[(i, k - 1)]).collect());
        self.transform(&reflection, k, row_end);
        (k..end).for_each(|i| self.t[(i, k - 1)] = if i == k { reflection.head } else { 0.0 });
    }

    fn reduce_to_hessenberg(&mut self) {
        let n = self.t.rows;
        (1..n).for_each(|k| self.clear_column(k, n, n));
    }

    fn iterate(&mut self) -> Result<()> {
        let (mut end, mut steps) = (self.t.rows, 0);
        while end > 0 {
            let t = &self.t;
            // A block that resists is split at the precision of the whole matrix, rather than of its neighbours.
            let floor = if steps < 30 { NEGLIGIBLE } else { f64::EPSILON };
            let negligible =
                |&k: &usize| t[(k, k - 1)].abs() <= floor + f64::EPSILON * (t[(k, k)].abs() + t[(k - 1, k - 1)].abs());
            let first = (1..end).rfind(negligible).unwrap_or(0);
            self.active = first..end;
            if first > 0 {
                self.t[(first, first - 1)] = 0.0;
            }
            if end - first > 2 {
                steps += 1;
                ensure!(
                    steps < STEPS_PER_VALUE * self.t.rows,
                    Arithmetic,
                    "could not be triangularised: the iteration does not converge"
                );
                self.francis_step(first, end, steps % 10 == 0);
                continue;
            }
            if end - first == 2 {
                self.split_if_real(first);
            }
            (end, steps) = (first, 0);
        }
        Ok(())
    }

    fn block(&self, k: usize) -> [f64; 4] {
        [(k, k), (k, k + 1), (k + 1, k), (k + 1, k + 1)].map(|at| self.t[at])
    }

    /// An `exceptional` shift breaks the cycles that matrices such as permutations fall into.
    fn francis_step(&mut self, first: usize, end: usize, exceptional: bool) {
        let t = &self.t;
        let [mut a, mut b, mut c, mut d] = self.block(end - 2);
        if exceptional {
            let size = c.abs() + t[(end - 2, end - 3)].abs();
            (a, b, c, d) = (d + 0.75 * size, -0.4375 * size, size, d + 0.75 * size);
        }
        // The first column of (t - s)(t - s'), where s and s' are the eigenvalues of [[a, b], [c, d]].
        let [p, q, r, s] = self.block(first);
        let column = [(p - a) * (p - d) - b * c + q * r, r * ((p - a) + (s - d)), r * t[(first + 2, first + 1)]];
        self.transform(&Mirror::new(self.isa, first, column[..].into()), first, end.min(first + 4));
        (first + 1..end - 1).for_each(|k| self.clear_column(k, end.min(k + 3), end.min(k + 4)));
    }

    /// The block's eigenvalues are the mean of its diagonal, plus or minus the root of this.
    fn discriminant(&self, k: usize) -> f64 {
        let [a, b, c, d] = self.block(k);
        (a - d) * (a - d) / 4.0 + b * c
    }

    fn split_if_real(&mut self, k: usize) {
        let ([a, _, c, d], discriminant) = (self.block(k), self.discriminant(k));
        if discriminant >= 0.0 {
            let eigenvector = [(a - d) / 2.0 + discriminant.sqrt().copysign(a - d), c];
            self.transform(&Mirror::new(self.isa, k, eigenvector[..].into()), k, k + 2);
            self.t[(k + 1, k)] = 0.0;
        }
    }

    /// Where the 2x2 block that holds row `k` starts, if there is one.
    fn pair_at(&self, k: usize) -> Option<usize> {
        (k.saturating_sub(1)..=k).find(|&i| i + 1 < self.t.rows && self.t[(i + 1, i)] != 0.0)
    }

    fn eigenvalue(&self, k: usize) -> Complex {
        // Adding 0 turns -0 into 0, which sorts with it.
        let Some(first) = self.pair_at(k) else { return Complex::real(self.t[(k, k)] + 0.0) };
        let ([a, _, _, d], im) = (self.block(first), (-self.discriminant(first)).sqrt());
        Complex { re: (a + d) / 2.0 + 0.0, im: if k == first { im } else { -im } }
    }

    /// The real and the imaginary part of an eigenvector for the eigenvalue in row `k`.
    fn eigenvector(&self, k: usize, value: Complex) -> [Vec<f64>; 2] {
        let (isa, n) = (self.isa, self.t.width());
        let mut x = [vec![0.0; n], vec![0.0; n]];
        let set = |x: &mut [Vec<f64>; 2], i: usize, value: Complex| (x[0][i], x[1][i]) = (value.re, value.im);
        let shifted =
            |i: usize, j: usize| Complex::real(self.t[(i, j)]) - if i == j { value } else { Complex::real(0.0) };
        // A repeated eigenvalue makes a pivot 0. Nudging it moves the matrix by no more than rounding has.
        let least = (f64::EPSILON * value.abs()).max(NEGLIGIBLE);
        let pivot = |pivot: Complex| if pivot.abs() < least { Complex::real(least) } else { pivot };

        let mut solved = self.pair_at(k).unwrap_or(k);
        if self.pair_at(k).is_some() {
            set(&mut x, solved, shifted(solved + 1, solved + 1));
            x[0][solved + 1] = -self.t[(solved + 1, solved)];
        } else {
            x[0][k] = 1.0;
        }
        loop {
            let peak = lines::largest(isa, &x[0]).max(lines::largest(isa, &x[1]));
            x.iter_mut().for_each(|part| lines::divide(isa, part, peak));
            let Some(last) = solved.checked_sub(1) else { break };
            let wanted =
                |i: usize| Complex { re: -dot(isa, self.t.row(i), &x[0]), im: -dot(isa, self.t.row(i), &x[1]) };
            solved = self.pair_at(last).unwrap_or(last);
            if solved == last {
                let element = wanted(last) / pivot(shifted(last, last));
                set(&mut x, last, element);
                continue;
            }
            let mut rows = [solved, last].map(|i| [shifted(i, solved), shifted(i, last), wanted(i)]);
            if rows[0][0].abs() < rows[1][0].abs() {
                rows.swap(0, 1);
            }
            let [[a, b, first], [c, d, second]] = rows;
            let factor = c / pivot(a);
            let lower = (second - factor * first) / pivot(d - factor * b);
            set(&mut x, last, lower);
            set(&mut x, solved, (first - b * lower) / pivot(a));
        }
        x.map(|coordinates| {
            let mut vector = vec![0.0; n];
            // The sign drops out when the vector is scaled.
            for (i, &factor) in coordinates[..self.t.rows].iter().enumerate() {
                subtract_rows(isa, &mut vector, &[factor], self.basis.row(i), 0);
            }
            vector
        })
    }
}
