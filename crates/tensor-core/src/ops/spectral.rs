//! Singular values and eigenvalues, with their vectors, for batches of float matrices.

use super::factorize::try_map;
use crate::autograd::is_recording;
use crate::backend::Factorization;
use crate::call::op;
use crate::{DType, Result, Tensor};

/// The result of [`Tensor::eig`]. The values ascend by real and then by imaginary part.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Eig {
    /// The real parts of the eigenvalues, `[.., n]`.
    pub values_re: Tensor,
    /// Their imaginary parts.
    pub values_im: Tensor,
    /// The real parts of the unit eigenvectors, as the columns of `[.., n, n]`.
    pub vectors_re: Tensor,
    /// Their imaginary parts.
    pub vectors_im: Tensor,
}

impl Tensor {
    /// The reduced factorisation `u @ diag(s) @ vh`, with `s` descending. The vectors have a gradient only where the
    /// singular values differ from each other.
    #[doc = example!(
        "let a = Tensor::new([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], &cpu)?;",
        "let (u, s, vh) = a.svd()?;",
        "assert!(u.mul(&s)?.matmul(&vh)?.allclose(&a, Tolerance::default())?);",
    )]
    #[track_caller]
    pub fn svd(&self) -> Result<(Tensor, Tensor, Tensor)> {
        op("svd", self, || {
            let compute = |a: &Tensor| {
                let (_, m, n) = a.matrices()?;
                a.factors(Factorization::Svd { vectors: true }, None, [&[m.min(n)], &[m, m.min(n)], &[m.min(n), n]])
            };
            let [s, u, vh] = self.differentiable_factors(compute, |[s, u, vh], which, grad| match which {
                0 => u.mul(grad.unsqueeze(-2)?)?.matmul(vh),
                1 => left_vectors_gradient(u, s, vh, grad),
                _ => left_vectors_gradient(&vh.mt()?, s, &u.mt()?, &grad.mt()?)?.mt(),
            })?;
            Ok((u, s, vh))
        })
    }

    /// The singular values, descending.
    #[doc = example!(
        "let values = Tensor::new([[0.0, 2.0], [-3.0, 0.0]], &cpu)?.svdvals()?;",
        "assert!(values.allclose(Tensor::new([3.0, 2.0], &cpu)?, Tolerance::default())?);",
    )]
    #[track_caller]
    pub fn svdvals(&self) -> Result<Tensor> {
        op("svdvals", self, || {
            if is_recording([self]) {
                return Ok(self.svd()?.1);
            }
            let (_, m, n) = self.matrices()?;
            self.factors(Factorization::Svd { vectors: false }, None, [&[m.min(n)]])?[0].cast(self.dtype())
        })
    }

    /// The ascending eigenvalues of a symmetric matrix, from its lower triangle, and its eigenvectors as columns. The
    /// gradient is symmetric; the vectors have one only where the eigenvalues differ from each other.
    #[doc = example!(
        "let a = Tensor::new([[2.0, 1.0], [1.0, 2.0]], &cpu)?;",
        "let (values, vectors) = a.eigh()?;",
        "assert!(a.matmul(&vectors)?.allclose(vectors.mul(&values)?, Tolerance::default())?);",
    )]
    #[track_caller]
    pub fn eigh(&self) -> Result<(Tensor, Tensor)> {
        op("eigh", self, || {
            let compute = |a: &Tensor| {
                let (_, n) = a.square_matrices()?;
                a.factors(Factorization::Eigh { vectors: true }, None, [&[n], &[n, n]])
            };
            let factors = self.differentiable_factors(compute, |[values, vectors], which, grad| {
                let left = match which {
                    0 => vectors.mul(grad.unsqueeze(-2)?)?,
                    _ => vectors.matmul(&skew_over_gaps(&vectors.mt()?.matmul(grad)?, values)?.mul(0.5)?)?,
                };
                left.matmul(&vectors.mt()?)
            });
            factors.map(Into::into)
        })
    }

    /// The eigenvalues of [`eigh`](Tensor::eigh) alone.
    #[doc = example!(
        "let values = Tensor::new([[2.0, 1.0], [1.0, 2.0]], &cpu)?.eigvalsh()?;",
        "assert!(values.allclose(Tensor::new([1.0, 3.0], &cpu)?, Tolerance::default())?);",
    )]
    #[track_caller]
    pub fn eigvalsh(&self) -> Result<Tensor> {
        op("eigvalsh", self, || {
            if is_recording([self]) {
                return Ok(self.eigh()?.0);
            }
            self.factors(Factorization::Eigh { vectors: false }, None, [&[self.square_matrices()?.1]])?[0]
                .cast(self.dtype())
        })
    }

    /// The eigenvalues and eigenvectors of any square matrix. A backward pass that reaches them is an error.
    #[doc = example!(
        "let rotation = Tensor::new([[0.0, -1.0], [1.0, 0.0]], &cpu)?;",
        "assert!(rotation.eig()?.values_im.allclose(Tensor::new([-1.0, 1.0], &cpu)?, Tolerance::default())?);",
    )]
    #[track_caller]
    pub fn eig(&self) -> Result<Eig> {
        op("eig", self, || {
            let (_, n) = self.square_matrices()?;
            let parts = self.factors(Factorization::Eig { vectors: true }, None, [&[n], &[n], &[n, n], &[n, n]])?;
            let [values_re, values_im, vectors_re, vectors_im] = self.underived(parts)?;
            Ok(Eig { values_re, values_im, vectors_re, vectors_im })
        })
    }

    /// The real and the imaginary parts of the eigenvalues of [`eig`](Tensor::eig) alone.
    #[doc = example!("assert_eq!(Tensor::new([[3.0, 9.0], [0.0, 1.0]], &cpu)?.eigvals()?.0.to_vec::<f64>()?, [1.0, 3.0]);")]
    #[track_caller]
    pub fn eigvals(&self) -> Result<(Tensor, Tensor)> {
        op("eigvals", self, || {
            let (_, n) = self.square_matrices()?;
            self.underived(self.factors(Factorization::Eig { vectors: false }, None, [&[n], &[n]])?).map(Into::into)
        })
    }

    /// [`eig`](Tensor::eig) as complex tensors: the eigenvalues, and the eigenvectors as columns.
    #[doc = example!(
        "let (values, _) = Tensor::new([[0.0, -1.0], [1.0, 0.0]], &cpu)?.eig_complex()?;",
        "assert_eq!(values.imag()?.abs()?.to_vec::<f64>()?, [1.0, 1.0]);",
    )]
    #[track_caller]
    pub fn eig_complex(&self) -> Result<(Tensor, Tensor)> {
        op("eig_complex", self, || {
            let Eig { values_re, values_im, vectors_re, vectors_im } = self.widened()?.eig()?;
            Ok((Tensor::complex(&values_re, &values_im)?, Tensor::complex(&vectors_re, &vectors_im)?))
        })
    }

    fn underived<const N: usize>(&self, parts: [Tensor; N]) -> Result<[Tensor; N]> {
        try_map(&parts, &|_, part| Ok(part.cast(self.dtype())?.without_derivative(self)))
    }
}

/// `(x[i][j] - x[j][i]) / (values[j] - values[i])`, with 0 on the diagonal.
fn skew_over_gaps(x: &Tensor, values: &Tensor) -> Result<Tensor> {
    let diagonal = Tensor::eye(values.size(-1)?, values.size(-1)?, DType::Bool, values.device())?;
    x.sub(x.mt()?)?.div(values.unsqueeze(-2)?.sub(values.unsqueeze(-1)?)?.masked_fill(&diagonal, 1)?)
}

/// After Townsend, "Differentiating the Singular Value Decomposition" (2016).
fn left_vectors_gradient(u: &Tensor, s: &Tensor, vh: &Tensor, grad: &Tensor) -> Result<Tensor> {
    let (projected, scales) = (u.mt()?.matmul(grad)?, s.unsqueeze(-2)?);
    let mut left = u.matmul(&skew_over_gaps(&projected, &s.square()?)?.mul(&scales)?)?;
    if u.size(-2)? > u.size(-1)? {
        left = left.add(grad.sub(u.matmul(&projected)?)?.div(&scales)?)?;
    }
    left.matmul(vh)
}
