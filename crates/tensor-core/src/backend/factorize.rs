//! Matrix factorisations.

use super::{View, ViewMut};
use crate::{Device, Result};

/// Inputs and outputs are contiguous, all `f32` or all `f64`, and have one leading batch dimension, left out below.
/// `k` is the lesser of `m` and `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factorization {
    /// `a [n, n]`, `b [n, r]` to `x [n, r]`, by LU with partial pivoting. A pivot of 0 is an error.
    Solve,
    /// `[n, n]` to three numbers: the determinant, its sign, and the log of its absolute value.
    Determinant,
    /// The lower triangle of `[n, n]` to `l [n, n]`, with zeros above. An error unless it is positive definite.
    Cholesky,
    /// `[m, n]` to `q [m, k]`, `r [k, n]`.
    Qr,
    /// `[m, n]` to the descending `s [k]`; with `vectors`, then `u [m, k]` and `vh [k, n]`.
    Svd { vectors: bool },
    /// The lower triangle of `[n, n]` to the ascending `w [n]`; with `vectors`, then those as columns of `[n, n]`.
    Eigh { vectors: bool },
    /// `[n, n]` to the real and the imaginary parts `[n]` of the eigenvalues, ascending by one and then the other;
    /// with `vectors`, then the real and the imaginary parts `[n, n]` of unit eigenvectors, as columns.
    Eig { vectors: bool },
}

pub trait Factorize {
    /// Errors have the kind `Arithmetic`, and name the matrix of the batch. Values that are not finite are such an
    /// error for the iterative methods, and propagate through the others.
    fn factorize(&self, kind: Factorization, inputs: &[View<'_>], outputs: &mut [ViewMut<'_>]) -> Result<()>;
}

/// Who factorises a backend's matrices.
pub enum Factorizer<'a> {
    Own(&'a dyn Factorize),
    /// Core moves the inputs to this device, and the results back.
    Delegate(Device),
}
