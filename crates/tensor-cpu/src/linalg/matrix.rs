//! A dense `f64` matrix, and the reflections and rotations that the factorisations are made of.

use std::ops::{Index, IndexMut, Range};

use smallvec::SmallVec;

/// Row-major.
#[derive(Clone, Debug)]
pub(super) struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub values: Vec<f64>,
}

impl Matrix {
    pub fn from_fn(rows: usize, columns: usize, element: impl Fn(usize, usize) -> f64) -> Matrix {
        Matrix { rows, columns, values: (0..rows * columns).map(|at| element(at / columns, at % columns)).collect() }
    }

    pub fn identity(rows: usize, columns: usize) -> Matrix {
        Matrix::from_fn(rows, columns, |i, j| f64::from(i == j))
    }

    pub fn transposed(&self) -> Matrix {
        Matrix::from_fn(self.columns, self.rows, |i, j| self[(j, i)])
    }

    pub fn with_rows(&self, order: &[usize]) -> Matrix {
        Matrix::from_fn(order.len(), self.columns, |i, j| self[(order[i], j)])
    }

    pub fn row(&self, i: usize) -> &[f64] {
        &self.values[i * self.columns..][..self.columns]
    }

    pub fn row_mut(&mut self, i: usize) -> &mut [f64] {
        &mut self.values[i * self.columns..][..self.columns]
    }

    pub fn two_rows(&mut self, i: usize, j: usize) -> [&mut [f64]; 2] {
        let rows = [i, j].map(|row| row * self.columns..(row + 1) * self.columns);
        self.values.get_disjoint_mut(rows).expect("two different rows")
    }

    pub fn column(&self, j: usize, rows: Range<usize>) -> Vec<f64> {
        rows.map(|i| self[(i, j)]).collect()
    }

    /// Divides by a power of two that brings the largest element near 1, so that squares stay in range. Returns it.
    pub fn normalize(&mut self) -> f64 {
        const EXPONENT: u64 = 0x7ff << 52;
        let scale = f64::from_bits(largest(&self.values).to_bits() & EXPONENT).max(f64::MIN_POSITIVE);
        self.values.iter_mut().for_each(|value| *value /= scale);
        scale
    }
}

impl Index<(usize, usize)> for Matrix {
    type Output = f64;

    fn index(&self, (i, j): (usize, usize)) -> &f64 {
        &self.values[i * self.columns + j]
    }
}

impl IndexMut<(usize, usize)> for Matrix {
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut f64 {
        &mut self.values[i * self.columns + j]
    }
}

/// The largest magnitude, or NaN if there is one.
pub(super) fn largest(values: &[f64]) -> f64 {
    f64::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0))
}

#[inline(never)]
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b[..a.len()].as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    a_rest.iter().zip(b_rest).fold(sums.iter().sum(), |sum, (a, b)| sum + a * b)
}

/// `target += factor * source`
#[inline(never)]
pub(super) fn add_scaled(target: &mut [f64], factor: f64, source: &[f64]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target += factor * source);
}

/// Householder's `I - tau v v^T`, acting on the coordinates from `start` on.
pub(super) struct Reflection {
    start: usize,
    v: SmallVec<[f64; 4]>,
    tau: f64,
    /// The one element that is left of the vector that it was made for.
    pub head: f64,
}

impl Reflection {
    /// Maps `x` to a multiple of its first axis, with LAPACK's choice of sign.
    pub fn new(start: usize, x: &[f64]) -> Reflection {
        if largest(&x[1..]) == 0.0 {
            return Reflection { start, v: SmallVec::new(), tau: 0.0, head: x[0] };
        }
        let scale = largest(x);
        let mut v: SmallVec<[f64; 4]> = x.iter().map(|value| value / scale).collect();
        let first = v[0];
        let head = -dot(&v, &v).sqrt().copysign(first);
        v.iter_mut().for_each(|value| *value /= first - head);
        v[0] = 1.0;
        Reflection { start, v, tau: (head - first) / head, head: head * scale }
    }

    /// Multiplies these columns of `a` from the left.
    pub fn mix_rows(&self, a: &mut Matrix, columns: Range<usize>) {
        let mut sums = vec![0.0; columns.len()];
        for (i, &v) in (self.start..).zip(&self.v) {
            add_scaled(&mut sums, v, &a.row(i)[columns.clone()]);
        }
        for (i, &v) in (self.start..).zip(&self.v) {
            add_scaled(&mut a.row_mut(i)[columns.clone()], -self.tau * v, &sums);
        }
    }

    /// Multiplies these rows of `a` from the right.
    pub fn mix_columns(&self, a: &mut Matrix, rows: Range<usize>) {
        for i in rows {
            let row = &mut a.row_mut(i)[self.start..];
            if let ([x, y, z, ..], &[_, v1, v2]) = (&mut *row, &self.v[..]) {
                // The QR iteration spends its time here.
                let sum = self.tau * (*x + v1 * *y + v2 * *z);
                (*x, *y, *z) = (*x - sum, *y - sum * v1, *z - sum * v2);
            } else {
                add_scaled(row, -self.tau * dot(&self.v, row), &self.v);
            }
        }
    }

    /// The first `columns` of the product of reflections whose starts ascend.
    pub fn product(reflections: &[Reflection], rows: usize, columns: usize) -> Matrix {
        let mut q = Matrix::identity(rows, columns);
        reflections.iter().rev().for_each(|reflection| reflection.mix_rows(&mut q, reflection.start..columns));
        q
    }
}

/// Givens' rotation in a plane.
#[derive(Clone, Copy)]
pub(super) struct Rotation {
    pub cos: f64,
    pub sin: f64,
}

impl Rotation {
    /// The rotation that maps `(x, y)` to `(r, 0)`, and `r`.
    pub fn new(x: f64, y: f64) -> (Rotation, f64) {
        if y == 0.0 {
            return (Rotation { cos: 1.0, sin: 0.0 }, x);
        }
        let scale = x.abs().max(y.abs());
        let (x, y) = (x / scale, y / scale);
        let length = (x * x + y * y).sqrt();
        (Rotation { cos: x / length, sin: y / length }, length * scale)
    }

    pub fn apply(self, x: f64, y: f64) -> (f64, f64) {
        (self.cos * x + self.sin * y, self.cos * y - self.sin * x)
    }

    #[inline(never)]
    pub fn mix_rows(self, a: &mut Matrix, i: usize, j: usize) {
        let [first, second] = a.two_rows(i, j);
        first.iter_mut().zip(second).for_each(|(x, y)| (*x, *y) = self.apply(*x, *y));
    }
}
