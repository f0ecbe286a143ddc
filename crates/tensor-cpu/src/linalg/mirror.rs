//! A single reflection that is applied at once, to any rows or columns: the step of the general eigensolver.

use std::ops::Range;

use smallvec::SmallVec;

use super::lines::{LINE, dot};
use super::matrix::Matrix;
use super::reflection::Reflection;
use crate::simd::{Isa, dispatch};

/// `I - tau v v^T`, acting on the coordinates from `start` on.
pub(super) struct Mirror {
    isa: Isa,
    start: usize,
    v: SmallVec<[f64; LINE]>,
    tau: f64,
    /// As [`Reflection::head`].
    pub head: f64,
}

impl Mirror {
    /// Maps `x` to a multiple of its first axis.
    pub fn new(isa: Isa, start: usize, mut x: SmallVec<[f64; LINE]>) -> Mirror {
        let length = x.len();
        x.resize(length.next_multiple_of(LINE), 0.0);
        let Reflection { tau, head } = Reflection::new(isa, &mut x, 0, 0.0);
        x.truncate(length);
        Mirror { isa, start, v: x, tau, head }
    }

    /// Multiplies these columns of `a` from the left.
    pub fn mix_rows(&self, a: &mut Matrix, columns: Range<usize>) {
        if let &[_, v1, v2] = &self.v[..] {
            let (above, length, tau) = (self.start * a.stride, columns.len(), self.tau);
            let [x, y, z] = a.around(self.start + 1);
            let (x, y, z) = (&mut x[above..][columns.clone()], &mut y[columns.clone()], &mut z[columns]);
            return dispatch!(self.isa, S => for j in 0..length {
                let sum = tau * (x[j] + v1 * y[j] + v2 * z[j]);
                (x[j], y[j], z[j]) = (x[j] - sum, y[j] - sum * v1, z[j] - sum * v2);
            });
        }
        let mut sums = vec![0.0; columns.len()];
        dispatch!(self.isa, S => {
            for (i, &v) in (self.start..).zip(&self.v) {
                add_scaled(&mut sums, v, &a.row(i)[columns.clone()]);
            }
            // The last rows are still in the cache.
            for (i, &v) in self.v.iter().enumerate().rev() {
                add_scaled(&mut a.row_mut(self.start + i)[columns.clone()], -self.tau * v, &sums);
            }
        });
    }

    /// Multiplies these rows of `a` from the right.
    pub fn mix_columns(&self, a: &mut Matrix, rows: Range<usize>) {
        let (v, whole) = (&self.v[..], self.v.len() / LINE * LINE);
        if let &[_, v1, v2] = v {
            // The QR iteration spends its time here.
            let (stride, start, tau) = (a.stride, self.start, self.tau);
            for row in a.values[rows.start * stride..rows.end * stride].chunks_exact_mut(stride) {
                let [x, y, z] = row[start..].first_chunk_mut().expect("the reflection lies within the matrix");
                let sum = tau * (*x + v1 * *y + v2 * *z);
                (*x, *y, *z) = (*x - sum, *y - sum * v1, *z - sum * v2);
            }
            return;
        }
        dispatch!(self.isa, S => for i in rows {
            let row = &mut a.row_mut(i)[self.start..];
            let rest: f64 = v[whole..].iter().zip(&row[whole..]).map(|(v, x)| v * x).sum();
            add_scaled(row, -self.tau * (dot(self.isa, &v[..whole], row) + rest), v);
        });
    }
}

/// `target += factor * source`
#[inline(always)]
fn add_scaled(target: &mut [f64], factor: f64, source: &[f64]) {
    for (target, source) in target.iter_mut().zip(source) {
        *target += factor * source;
    }
}
