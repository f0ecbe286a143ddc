//! The factorisations that take a fixed number of steps: LU, Cholesky and QR.

use tensor_core::Result;
use tensor_core::backend::ensure;

use super::matrix::{Matrix, Reflection, add_scaled, dot};

/// Gaussian elimination with partial pivoting. It leaves U in the upper triangle of `a`, does the same row operations
/// on `b`, and returns the sign of the permutation.
fn eliminate(a: &mut Matrix, b: &mut Matrix) -> f64 {
    let (n, mut sign) = (a.rows, 1.0);
    for k in 0..n {
        // The bits order magnitudes, with NaN on top so that it spreads. Reversing makes the first of equals win.
        let pivot = (k..n).rev().max_by_key(|&i| a[(i, k)].abs().to_bits()).unwrap_or(k);
        if pivot != k {
            for [upper, lower] in [a.two_rows(k, pivot), b.two_rows(k, pivot)] {
                upper.swap_with_slice(lower);
            }
            sign = -sign;
        }
        if a[(k, k)] == 0.0 {
            continue;
        }
        for i in k + 1..n {
            let factor = -a[(i, k)] / a[(k, k)];
            let [source, target] = a.two_rows(k, i);
            add_scaled(&mut target[k + 1..], factor, &source[k + 1..]);
            let [source, target] = b.two_rows(k, i);
            add_scaled(target, factor, source);
        }
    }
    sign
}

pub(super) fn solve(mut a: Matrix, mut b: Matrix) -> Result<Matrix> {
    eliminate(&mut a, &mut b);
    for k in (0..a.rows).rev() {
        ensure!(a[(k, k)] != 0.0, Arithmetic, "is singular");
        for j in k + 1..a.rows {
            let [target, solved] = b.two_rows(k, j);
            add_scaled(target, -a[(k, j)], solved);
        }
        b.row_mut(k).iter_mut().for_each(|value| *value /= a[(k, k)]);
    }
    Ok(b)
}

/// The determinant, its sign, and the log of its magnitude.
pub(super) fn determinant(mut a: Matrix) -> [f64; 3] {
    let mut nothing = Matrix::identity(a.rows, 0);
    let parity = eliminate(&mut a, &mut nothing);
    let pivots = || (0..a.rows).map(|k| a[(k, k)]);
    let sign = parity * pivots().map(|pivot| if pivot == 0.0 { 0.0 } else { pivot.signum() }).product::<f64>();
    let log: f64 = pivots().map(|pivot| pivot.abs().ln()).sum();
    let product = parity * pivots().product::<f64>();
    // The running product can leave the range although the whole lies within it. Adding 0 turns -0 into 0.
    [if product.is_normal() { product } else { sign * log.exp() } + 0.0, sign + 0.0, log]
}

pub(super) fn cholesky(mut a: Matrix) -> Result<Matrix> {
    for i in 0..a.rows {
        for j in 0..i {
            a[(i, j)] = (a[(i, j)] - dot(&a.row(i)[..j], a.row(j))) / a[(j, j)];
        }
        let square = a[(i, i)] - dot(&a.row(i)[..i], a.row(i));
        ensure!(
            square > 0.0 || square.is_nan(),
            Arithmetic,
            "is not positive definite, as its leading minor of order {} shows",
            i + 1
        );
        a[(i, i)] = square.sqrt();
        a.row_mut(i)[i + 1..].fill(0.0);
    }
    Ok(a)
}

pub(super) fn qr(mut a: Matrix) -> [Matrix; 2] {
    let (m, n) = (a.rows, a.columns);
    let mut reflections = Vec::new();
    for k in 0..m.min(n) {
        let reflection = Reflection::new(k, &a.column(k, k..m));
        reflection.mix_rows(&mut a, k + 1..n);
        a[(k, k)] = reflection.head;
        reflections.push(reflection);
    }
    let r = Matrix::from_fn(m.min(n), n, |i, j| if j < i { 0.0 } else { a[(i, j)] });
    [Reflection::product(&reflections, m, m.min(n)), r]
}
