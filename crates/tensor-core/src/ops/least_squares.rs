//! Triangular systems, least squares, and the pseudoinverse.

use crate::autocast::without_autocast;
use crate::autograd::{Retention, record};
use crate::call::op;
use crate::error::{Result, ensure};
use crate::{DType, Keep, Tensor};

/// The part of a matrix that [`Tensor::solve_triangular`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Triangle {
    /// The diagonal and what is below it.
    Lower,
    /// The diagonal and what is above it.
    Upper,
    /// What is below the diagonal, which counts as ones.
    UnitLower,
    /// What is above it, likewise.
    UnitUpper,
}

impl Tensor {
    /// `x` with `self @ x = right`, for a triangle of these matrices. For `x @ self = right`, transpose all three.
    #[doc = example!(
        "let (a, b) = (Tensor::new([[2.0, 9.0], [1.0, 1.0]], &cpu)?, Tensor::new([[4.0], [5.0]], &cpu)?);",
        "assert_eq!(a.solve_triangular(&b, Triangle::Lower)?.to_vec::<f64>()?, [2.0, 3.0]);",
    )]
    #[track_caller]
    pub fn solve_triangular(&self, right: &Tensor, triangle: Triangle) -> Result<Tensor> {
        op("solve_triangular", (self, right), || {
            let (_, side) = self.square_matrices()?;
            self.check_same_kind(right).and(right.matrices())?;
            let (matrices, right) = (self.widened()?, right.widened()?);
            let with_ones = |part: Tensor| part.add(Tensor::eye(side, side, part.dtype(), part.device())?);
            // Pivoting leaves an upper triangle alone, so elimination is substitution. A lower one is an upper one
            // reversed.
            let reversed = |lower: Tensor| lower.flip([-2, -1])?.solved(&right.flip(-2)?)?.flip(-2);
            match triangle {
                Triangle::Upper => matrices.triu(0)?.solved(&right),
                Triangle::UnitUpper => with_ones(matrices.triu(1)?)?.solved(&right),
                Triangle::Lower => reversed(matrices.tril(0)?),
                Triangle::UnitLower => reversed(with_ones(matrices.tril(-1)?)?),
            }?
            .cast(self.dtype())
        })
    }

    /// `x` with `lower @ lower^T @ x = self`, where `lower` is what [`cholesky`](Tensor::cholesky) gave.
    #[doc = example!(
        "assert_eq!(Tensor::new([[8.0]], &cpu)?.cholesky_solve(&Tensor::new([[2.0]], &cpu)?)?.item::<f64>()?, 2.0);",
    )]
    #[track_caller]
    pub fn cholesky_solve(&self, lower: &Tensor) -> Result<Tensor> {
        op("cholesky_solve", (self, lower), || {
            self.check_same_kind(lower)?;
            let lower = lower.widened()?;
            let halfway = lower.solve_triangular(&self.widened()?, Triangle::Lower)?;
            lower.mt()?.solve_triangular(&halfway, Triangle::Upper)?.cast(self.dtype())
        })
    }

    /// The `x` for which `self @ x` is nearest to `right`, and of several the shortest. `right` holds vectors if its
    /// shape is this one's without the last dimension. Where the rank is not full, it is as [`pinv`](Tensor::pinv)
    /// says.
    #[doc = example!(
        "let fit = Tensor::new([[1.0], [1.0]], &cpu)?.lstsq(&Tensor::new([1.0, 3.0], &cpu)?)?;",
        "assert!(fit.allclose(2.0, Tolerance::default())?);",
    )]
    #[track_caller]
    pub fn lstsq(&self, right: &Tensor) -> Result<Tensor> {
        op("lstsq", (self, right), || {
            let (_, rows, _) = self.matrices()?;
            self.check_same_kind(right)?;
            let is_vector = right.rank() == 1 || right.dims() == &self.dims()[..self.rank() - 1];
            let sides = if is_vector { right.unsqueeze(-1)? } else { right.clone() };
            ensure!(sides.matrices()?.1 == rows, Shape, "the right side must have {rows} rows");
            let solution = without_autocast(|| self.widened()?.pinv(None, None)?.matmul(&sides.widened()?))?;
            if is_vector { solution.squeeze(-1)? } else { solution }.cast(self.dtype())
        })
    }

    /// The pseudoinverse. Singular values up to `atol`, or up to `rtol` times the greatest, count as 0. Without either,
    /// `rtol` is the dtype's epsilon times the longer side.
    #[doc = example!(
        "assert_eq!(Tensor::new([[2.0, 0.0], [0.0, 0.0]], &cpu)?.pinv(None, None)?.to_vec::<f64>()?, [0.5, 0.0, 0.0, 0.0]);",
    )]
    #[track_caller]
    pub fn pinv(&self, atol: Option<f64>, rtol: Option<f64>) -> Result<Tensor> {
        op("pinv", self, || {
            let input = self.widened()?;
            let (u, s, vh) = input.detach().svd()?;
            let inverted = self.counts_as_rank(&s, atol, rtol)?.where_cond(s.reciprocal()?, 0.0)?;
            let inverse = without_autocast(|| vh.mt()?.mul(inverted.unsqueeze(-2)?)?.matmul(&u.mt()?))?;
            // Unlike the factors, it has a derivative at equal singular values too.
            let (a, saved) = (input.clone(), inverse.clone());
            let recorded = record(inverse, &input, Retention::Free, move |step| {
                let (p, g) = (step.reattach(&saved), step.grad);
                let (pt, gt) = (p.mt()?, g.mt()?);
                let (left, right) = (gt.matmul(&p.matmul(&pt)?)?, pt.matmul(&p.matmul(&gt)?)?);
                let off_columns = left.sub(a.matmul(&p.matmul(&left)?)?)?;
                off_columns.add(right.sub(right.matmul(&p)?.matmul(&a)?)?)?.sub(pt.matmul(g)?.matmul(&pt)?)
            });
            recorded.cast(self.dtype())
        })
    }

    /// The number of singular values that [`pinv`](Tensor::pinv) keeps, as `i64`.
    #[doc = example!(
        "assert_eq!(Tensor::new([[1.0, 2.0], [2.0, 4.0]], &cpu)?.matrix_rank(None, None)?.item::<i64>()?, 1);",
    )]
    #[track_caller]
    pub fn matrix_rank(&self, atol: Option<f64>, rtol: Option<f64>) -> Result<Tensor> {
        op("matrix_rank", self, || self.counts_as_rank(&self.detach().widened()?.svdvals()?, atol, rtol)?.sum(-1))
    }

    fn counts_as_rank(&self, values: &Tensor, atol: Option<f64>, rtol: Option<f64>) -> Result<Tensor> {
        let ((_, rows, columns), atol) = (self.matrices()?, atol.unwrap_or(0.0));
        let usual = if atol > 0.0 { 0.0 } else { values.dtype().finfo()?.eps * rows.max(columns) as f64 };
        if values.numel() == 0 {
            return values.cast(DType::Bool);
        }
        values.gt(values.amax(Keep(-1))?.mul(rtol.unwrap_or(usual))?.clamp_min(atol)?)
    }
}
