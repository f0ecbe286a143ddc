//! Gaussian elimination with partial pivoting: linear systems and determinants.

use tensor_core::Result;
use tensor_core::backend::ensure;

use super::elimination::Elimination;
use super::lines::{LINE, divide, line_start, position_of_largest, subtract_rows};
use super::matrix::Matrix;
use super::operands::{Input, Output};
use super::slabs::{self, Triangle, substitute, subtract_product};
use super::tasks;
use crate::Cpu;
use crate::simd::prefetch_far;

pub(super) fn solve(cpu: &Cpu, a: Input<'_>, b: Input<'_>, solution: &mut Output<'_>) -> Result<()> {
    let (n, width) = (a.rows, slabs::width_for_elimination(a.rows));
    let mut slabs = a.read_slabs(cpu, 0..a.rows, width)?;
    let count = slabs.len();
    // The right side is eliminated along with the matrix, so no panel is needed again, nor are its rows swapped.
    slabs.extend(b.read_slabs(cpu, 0..n, width)?);
    if !is_upper_triangular(&slabs[..count], width) {
        Lu { cpu, width }.eliminate(cpu, &mut slabs, count)?;
    }
    let (upper, sides) = slabs.split_at_mut(count);
    ensure!(pivots(upper).all(|pivot| pivot != 0.0), Arithmetic, "is singular");
    let per_visit = slabs::panels_per_visit(n * width);
    for (round, panels) in upper.chunks(per_visit).enumerate().rev() {
        tasks::for_each(cpu, sides, panels.len() * n / 2 * width * width.min(n), &|_, side| {
            for (index, panel) in panels.iter().enumerate().rev() {
                let (start, stride) = ((round * per_visit + index) * width, side.stride);
                let (above, rows) = side.values.split_at_mut(start * stride);
                substitute(cpu.isa, panel.view().rows(start..start + panel.columns), Triangle::Upper, rows, stride);
                subtract_product(cpu.isa, above, panel.view().rows(0..start), rows, stride);
            }
            Ok(())
        })?;
    }
    solution.push_slabs(cpu, n, sides)
}

/// Triangular systems come here too, and need only the substitution. Any other matrix fails at once.
fn is_upper_triangular(slabs: &[Matrix], width: usize) -> bool {
    slabs.iter().zip((0..).step_by(width)).all(|(slab, start)| {
        (start..slab.rows).all(|row| slab.row(row)[..slab.columns.min(row - start)].iter().all(|&value| value == 0.0))
    })
}

pub(super) fn determinant(cpu: &Cpu, a: Input<'_>) -> Result<[f64; 3]> {
    let width = slabs::width_for_elimination(a.rows);
    let mut slabs = a.read_slabs(cpu, 0..a.rows, width)?;
    let steps = Lu { cpu, width }.eliminate(cpu, &mut slabs, a.rows.div_ceil(width))?;
    let swaps = steps.iter().flat_map(|step| &step.partners).enumerate().filter(|(row, partner)| row != *partner);
    Ok(determinant_from(if swaps.count() % 2 == 0 { 1.0 } else { -1.0 }, &Vec::from_iter(pivots(&slabs))))
}

/// The determinant, its sign, and the log of its magnitude, from the sign of the permutation and the diagonal of U.
pub(super) fn determinant_from(parity: f64, pivots: &[f64]) -> [f64; 3] {
    let sign = parity * pivots.iter().map(|&pivot| if pivot == 0.0 { 0.0 } else { pivot.signum() }).product::<f64>();
    let log: f64 = pivots.iter().map(|pivot| pivot.abs().ln()).sum();
    let product = parity * pivots.iter().product::<f64>();
    // The running product can leave the range although the whole lies within it. Adding 0 turns -0 into 0.
    [if product.is_normal() { product } else { sign * log.exp() } + 0.0, sign + 0.0, log]
}

fn pivots(slabs: &[Matrix]) -> impl Iterator<Item = f64> {
    let columns = slabs.iter().flat_map(|slab| (0..slab.columns).map(move |j| (slab, j)));
    columns.enumerate().map(|(i, (slab, j))| slab[(i, j)])
}

struct Lu<'a> {
    cpu: &'a Cpu,
    width: usize,
}

struct Swaps {
    start: usize,
    /// The row that each row from `start` on changes places with, in turn.
    partners: Vec<usize>,
}

fn swap_rows(slab: &mut Matrix, i: usize, j: usize) {
    if i != j {
        let [upper, lower] = slab.two_rows(i, j);
        upper.swap_with_slice(lower);
    }
}

impl Elimination for Lu<'_> {
    type Step = Swaps;

    /// Crout's order, which writes each element once: a column of L in a transposed copy, then a row of U in the slab.
    fn factor(&self, index: usize, slab: &mut Matrix) -> Result<Swaps> {
        let (isa, start, count) = (self.cpu.isa, index * self.width, slab.columns);
        let mut columns = Matrix::copy_of(self.cpu, slab.view().rows(start..slab.rows).transposed())?;
        let (height, stride, slab_stride) = (columns.columns, columns.stride, slab.stride);
        let (mut partners, mut factors) = (Vec::with_capacity(count), vec![0.0; count]);
        for j in 0..count {
            let (from, factors) = (line_start(j), &mut factors[..j]);
            factors.iter_mut().enumerate().for_each(|(k, factor)| *factor = slab[(start + k, j)]);
            let [earlier, column, _] = columns.around(j);
            subtract_rows(isa, &mut column[from..], factors, &earlier[from..], stride);
            column[from..j].fill(0.0);
            // The padding turns into NaN if a factor is infinite.
            let partner = (from + position_of_largest(isa, &column[from..])).clamp(j, height - 1);
            let pivot = column[partner];
            if pivot != 0.0 {
                divide(isa, &mut column[from..], pivot);
            }
            column[..j].copy_from_slice(factors);
            column[partner] = pivot;
            partners.push(start + partner);
            columns.values.chunks_exact_mut(stride).for_each(|column| column.swap(j, partner));
            swap_rows(slab, start + j, start + partner);

            factors.iter_mut().enumerate().for_each(|(k, factor)| *factor = columns[(k, j)]);
            let [above, row, _] = slab.around(start + j);
            subtract_rows(isa, &mut row[from..], factors, &above[start * slab_stride + from..], slab_stride);
        }
        slab.set_rows(isa, start, columns.view().transposed());
        Ok(Swaps { start, partners })
    }

    fn update(&self, swaps: &Swaps, panel: &Matrix, slab: &mut Matrix) -> Result<()> {
        let (start, end, stride) = (swaps.start, swaps.start + panel.columns, slab.stride);
        for row in (start..end).chain(swaps.partners.iter().copied()) {
            slab.row(row).chunks(LINE).for_each(|line| prefetch_far(line.as_ptr()));
        }
        (start..).zip(&swaps.partners).for_each(|(row, &partner)| swap_rows(slab, row, partner));
        let (rows, below) = slab.values[start * stride..].split_at_mut(panel.columns * stride);
        substitute(self.cpu.isa, panel.view().rows(start..end), Triangle::UnitLower, rows, stride);
        subtract_product(self.cpu.isa, below, panel.view().rows(end..panel.rows), rows, stride);
        Ok(())
    }
}
