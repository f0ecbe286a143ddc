//! Linear systems, determinants and triangular factorisations, for batches of float matrices.

use smallvec::smallvec;

use crate::autocast::promoted;
use crate::autograd::{Retention, record, record_joint};
use crate::backend::Factorization;
use crate::call::op;
use crate::error::{Result, ensure};
use crate::{Shape, Tensor};

impl Tensor {
    /// The `x` with `self @ x == right`. `right` holds vectors if it is 1-d or has this shape without its last
    /// dimension, and else matrices. A singular matrix is an error.
    #[doc = example!(
        "let a = Tensor::new([[2.0, 0.0], [1.0, 4.0]], &cpu)?;",
        "assert_eq!(a.solve(&Tensor::new([2.0, 9.0], &cpu)?)?.to_vec::<f64>()?, [1.0, 2.0]);",
    )]
    #[track_caller]
    pub fn solve(&self, right: &Tensor) -> Result<Tensor> {
        op("solve", (self, right), || {
            self.square_matrices()?;
            let [matrices, right] = promoted([self, right])?;
            matrices.check_same_kind(&right)?;
            let solution = if right.rank() == 1 || right.dims() == &self.dims()[..self.rank() - 1] {
                matrices.widened()?.solved(&right.widened()?.unsqueeze(-1)?)?.squeeze(-1)?
            } else {
                matrices.widened()?.solved(&right.widened()?)?
            };
            solution.cast(matrices.dtype())
        })
    }

    pub(super) fn solved(&self, right: &Tensor) -> Result<Tensor> {
        let ((batch, side), (right_batch, rows, columns)) = (self.square_matrices()?, right.matrices()?);
        ensure!(rows == side, Shape, "the right side has {rows} rows, not {side}");
        let batch = Shape::from(batch).broadcast(right_batch)?;
        let spread = |input: &Tensor, columns| input.detach().expanded(&[&batch[..], &[side, columns]].concat());
        let [solution] =
            spread(self, side)?.factors(Factorization::Solve, Some(&spread(right, columns)?), [&[side, columns]])?;
        let (matrices, saved) = (self.clone(), solution.detach());
        Ok(record_joint(solution, &[Some(self), Some(right)], Retention::Free, move |step| {
            let of_right = matrices.mt()?.solved(step.grad)?;
            Ok(smallvec![step.if_needed(0, || of_right.matmul(&step.reattach(&saved).mt()?)?.neg())?, Some(of_right)])
        }))
    }

    /// `self @ inverse(triangle)^T`
    fn over_transpose(&self, triangle: &Tensor) -> Result<Tensor> {
        triangle.solved(&self.mt()?)?.mt()
    }

    /// The inverse. A singular matrix is an error.
    #[doc = example!("assert_eq!(Tensor::new([[2.0, 0.0], [0.0, 4.0]], &cpu)?.inv()?.to_vec::<f64>()?, [0.5, 0.0, 0.0, 0.25]);")]
    #[doc(alias = "inverse")]
    #[track_caller]
    pub fn inv(&self) -> Result<Tensor> {
        op("inv", self, || {
            let (_, side) = self.square_matrices()?;
            self.widened()?.solved(&Tensor::eye(side, side, self.dtype().widened(), self.device())?)?.cast(self.dtype())
        })
    }

    /// The determinant, its sign, and the log of its magnitude.
    fn determinants(&self) -> Result<[Tensor; 3]> {
        let (_, side) = self.square_matrices()?;
        let [value, sign, log] = self.factors(Factorization::Determinant, None, [&[], &[], &[]])?;
        Ok(if side == 0 { [value.ones_like()?, sign.ones_like()?, log] } else { [value, sign, log] })
    }

    /// The determinant. Its gradient is right for singular matrices too; a second derivative there is an error.
    #[doc = example!("assert_eq!(Tensor::new([[2.0, 1.0], [0.0, 3.0]], &cpu)?.det()?.item::<f64>()?, 6.0);")]
    #[track_caller]
    pub fn det(&self) -> Result<Tensor> {
        op("det", self, || {
            let input = self.widened()?;
            let [value, ..] = input.determinants()?;
            let (matrices, saved) = (input.clone(), value.detach());
            let value = record(value, &input, Retention::Free, move |step| {
                let cofactors = match !step.higher_order && saved.eq(0)?.any(..)?.item()? {
                    true => matrices.singular_cofactors()?,
                    false => matrices.inv()?.mt()?.scaled_by(&step.reattach(&saved))?,
                };
                cofactors.scaled_by(step.grad)
            });
            value.cast(self.dtype())
        })
    }

    /// `det * inverse^T`, written in the singular values so that it needs no inverse.
    fn singular_cofactors(&self) -> Result<Tensor> {
        let (u, s, vh) = self.svd()?;
        u.mul(s.products_of_others(-1)?.unsqueeze(-2)?)?.matmul(&vh)?.scaled_by(&u.det()?.mul(vh.det()?)?)
    }

    /// Each matrix times its own number.
    fn scaled_by(&self, numbers: &Tensor) -> Result<Tensor> {
        self.mul(numbers.unsqueeze(-1)?.unsqueeze(-1)?)
    }

    /// The sign of the determinant and the log of its magnitude, which does not overflow.
    #[doc = example!(
        "let (sign, log) = Tensor::new([[0.0, 1.0], [1.0, 0.0]], &cpu)?.slogdet()?;",
        "assert_eq!((sign.item::<f64>()?, log.item::<f64>()?), (-1.0, 0.0));",
    )]
    #[track_caller]
    pub fn slogdet(&self) -> Result<(Tensor, Tensor)> {
        op("slogdet", self, || {
            let input = self.widened()?;
            let ([_, sign, log], matrices) = (input.determinants()?, input.clone());
            let log = record(log, &input, Retention::Free, move |step| matrices.inv()?.mt()?.scaled_by(step.grad));
            // The sign is tracked, as in PyTorch, but constant wherever it has a derivative.
            let sign = record_joint(sign, &[Some(&input)], Retention::Keep, |_| Ok(smallvec![None]));
            Ok((sign.cast(self.dtype())?, log.cast(self.dtype())?))
        })
    }

    /// The lower triangular `l` with `l @ l^T == self`, from the lower triangle. It is an error unless the matrix is
    /// positive definite. The gradient is symmetric.
    #[doc = example!("assert_eq!(Tensor::new([[4.0, 2.0], [2.0, 10.0]], &cpu)?.cholesky()?.to_vec::<f64>()?, [2.0, 0.0, 1.0, 3.0]);")]
    #[track_caller]
    pub fn cholesky(&self) -> Result<Tensor> {
        op("cholesky", self, || {
            let compute = |a: &Tensor| a.factors(Factorization::Cholesky, None, [&[a.square_matrices()?.1; 2]]);
            let [lower] = self.differentiable_factors(compute, |[lower], _, grad| {
                let inner = lower.mt()?.matmul(&grad.tril(0)?)?.tril(0)?;
                let (symmetric, upper) = (inner.add(inner.tril(-1)?.mt()?)?.mul(0.5)?, lower.mt()?);
                upper.solved(&symmetric)?.over_transpose(&upper)
            })?;
            Ok(lower)
        })
    }

    /// The upper triangular `u` with `u^T @ u == self`, from the upper triangle.
    #[doc = example!(
        "let a = Tensor::new([[4.0, 2.0], [2.0, 10.0]], &cpu)?;",
        "assert_eq!(a.cholesky_upper()?.to_vec::<f64>()?, [2.0, 1.0, 0.0, 3.0]);",
    )]
    #[track_caller]
    pub fn cholesky_upper(&self) -> Result<Tensor> {
        op("cholesky_upper", self, || self.mt()?.cholesky()?.mt())
    }

    /// The reduced factorisation `q @ r`: orthonormal columns, and an upper triangle. The gradient needs full rank.
    #[doc = example!(
        "let a = Tensor::new([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], &cpu)?;",
        "let (q, r) = a.qr()?;",
        "assert!(q.matmul(&r)?.allclose(&a, Tolerance::default())?);",
    )]
    #[track_caller]
    pub fn qr(&self) -> Result<(Tensor, Tensor)> {
        op("qr", self, || {
            let compute = |a: &Tensor| {
                let (_, m, n) = a.matrices()?;
                a.factors(Factorization::Qr, None, [&[m, m.min(n)], &[m.min(n), n]])
            };
            self.differentiable_factors(compute, qr_gradient).map(Into::into)
        })
    }
}

/// After Liao, Liu, Wang and Xiang, "Differentiable Programming Tensor Networks" (2019).
fn qr_gradient([q, r]: &[Tensor; 2], which: usize, grad: &Tensor) -> Result<Tensor> {
    let (of_q, of_r) = if which == 0 { (grad.clone(), r.zeros_like()?) } else { (q.zeros_like()?, grad.triu(0)?) };
    let mixed = of_r.matmul(&r.mt()?)?.sub(q.mt()?.matmul(&of_q)?)?;
    let (_, rank, columns) = r.matrices()?;
    if rank == columns {
        return q.matmul(&mixed.triu(0)?.add(mixed.triu(1)?.mt()?)?)?.add(of_q)?.over_transpose(r);
    }
    let square = q.matmul(&mixed.mt()?.sub(&mixed)?.tril(-1)?)?.over_transpose(&r.narrow(-1, 0, rank)?)?;
    square.pad([0, columns - rank], 0)?.add(q.matmul(&of_r)?)
}
