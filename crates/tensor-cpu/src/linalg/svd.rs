//! The singular value decomposition, by Golub and Kahan's bidiagonalisation and implicit QR steps.

use tensor_core::Result;

use super::matrix::{Matrix, Reflection, Rotation, largest};
use super::symmetric::{iterate_until_diagonal, wilkinson_shift};

/// The descending singular values, `u` and `vh`. Without `vectors` the matrices are empty.
pub(super) fn svd(mut a: Matrix, vectors: bool) -> Result<(Vec<f64>, Matrix, Matrix)> {
    let (m, n) = (a.rows, a.columns);
    if m < n {
        let (values, u, vh) = svd(a.transposed(), vectors)?;
        return Ok((values, vh.transposed(), u.transposed()));
    }
    let scale = a.normalize();
    let (mut left, mut right) = (Vec::new(), Vec::new());
    for k in 0..n {
        left.push(Reflection::new(k, &a.column(k, k..m)));
        left[k].mix_rows(&mut a, k + 1..n);
        if k + 1 < n {
            right.push(Reflection::new(k + 1, &a.row(k)[k + 1..]));
            right[k].mix_columns(&mut a, k + 1..m);
        }
    }
    let heads = |reflections: &[Reflection]| reflections.iter().map(|reflection| reflection.head).collect::<Vec<_>>();
    let basis = |reflections: &[Reflection], length| {
        if vectors { Reflection::product(reflections, length, n).transposed() } else { Matrix::identity(n, 0) }
    };
    let (mut diagonal, mut bases) = (heads(&left), Bases { left: basis(&left, m), right: basis(&right, n) });
    iterate_until_diagonal(&mut diagonal, &mut heads(&right), |first, d, e| bases.step(first, d, e))?;

    for (k, value) in diagonal.iter_mut().enumerate() {
        bases.right.row_mut(k).iter_mut().for_each(|element| *element *= value.signum());
        *value = value.abs() * scale;
    }
    let mut order: Vec<usize> = (0..n).collect();
    order.sort_by(|&i, &j| diagonal[j].total_cmp(&diagonal[i]));
    let values = order.iter().map(|&k| diagonal[k]).collect();
    Ok((values, bases.left.with_rows(&order).transposed(), bases.right.with_rows(&order)))
}

/// The singular vectors so far, as rows.
struct Bases {
    left: Matrix,
    right: Matrix,
}

impl Bases {
    /// Works on the block from `first` on, with diagonal `d` and no zero in its superdiagonal `e`.
    fn step(&mut self, first: usize, d: &mut [f64], e: &mut [f64]) {
        let (last, size) = (e.len(), largest(d).max(largest(e)));
        if let Some(k) = d.iter().position(|value| value.abs() <= f64::EPSILON * size) {
            d[k] = 0.0;
            return self.split_at_zero(first, k, d, e);
        }
        let above = if last > 1 { e[last - 2] } else { 0.0 };
        let (p, q, r) = (d[last - 1], e[last - 1], d[last]);
        let shift = wilkinson_shift(p * p + above * above, p * q, r * r + q * q);
        let (mut kept, mut bulge) = (d[0] * d[0] - shift, d[0] * e[0]);
        for k in 0..last {
            let (rotation, length) = Rotation::new(kept, bulge);
            if k > 0 {
                e[k - 1] = length;
            }
            (kept, e[k]) = rotation.apply(d[k], e[k]);
            (bulge, d[k + 1]) = rotation.apply(0.0, d[k + 1]);
            rotation.mix_rows(&mut self.right, first + k, first + k + 1);

            let (rotation, length) = Rotation::new(kept, bulge);
            d[k] = length;
            (e[k], d[k + 1]) = rotation.apply(e[k], d[k + 1]);
            kept = e[k];
            if k + 1 < last {
                (bulge, e[k + 1]) = rotation.apply(0.0, e[k + 1]);
            }
            rotation.mix_rows(&mut self.left, first + k, first + k + 1);
        }
    }

    /// With `d[k]` zero, rotates the other element of its row, or of the last column, out of the block.
    fn split_at_zero(&mut self, first: usize, k: usize, d: &mut [f64], e: &mut [f64]) {
        let mut rotation;
        if k < e.len() {
            let mut stray = std::mem::take(&mut e[k]);
            for j in k + 1..d.len() {
                (rotation, d[j]) = Rotation::new(d[j], stray);
                if j < e.len() {
                    (e[j], stray) = rotation.apply(e[j], 0.0);
                }
                rotation.mix_rows(&mut self.left, first + j, first + k);
            }
        } else {
            let mut stray = std::mem::take(&mut e[k - 1]);
            for j in (0..k).rev() {
                (rotation, d[j]) = Rotation::new(d[j], stray);
                if j > 0 {
                    (e[j - 1], stray) = rotation.apply(e[j - 1], 0.0);
                }
                rotation.mix_rows(&mut self.right, first + j, first + k);
            }
        }
    }
}
