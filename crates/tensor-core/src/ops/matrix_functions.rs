//! Powers, exponentials and norms of matrices.

use crate::args::resolve_dims;
use crate::autocast::without_autocast;
use crate::call::op;
use crate::error::{Result, bail, ensure};
use crate::{DType, Dims, Keep, Tensor};

/// The orders of [`Tensor::matrix_norm`], with PyTorch's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatrixNorm {
    /// `fro`: the root of the sum of squares.
    Frobenius,
    /// `nuc`: the sum of the singular values.
    Nuclear,
    /// 2: the greatest singular value.
    Spectral,
    /// -2: the least one.
    LeastSingularValue,
    /// 1: the greatest absolute sum of a column.
    GreatestColumn,
    /// -1: the least one.
    LeastColumn,
    /// `inf`: the greatest absolute sum of a row.
    GreatestRow,
    /// `-inf`: the least one.
    LeastRow,
}

impl Tensor {
    /// The product of `exponent` copies of each matrix, or of its inverse if that is negative.
    #[doc = example!(
        "assert_eq!(Tensor::new([[1, 1], [1, 0]], &cpu)?.matrix_power(10)?.to_vec::<i32>()?, [89, 55, 55, 34]);",
    )]
    #[track_caller]
    pub fn matrix_power(&self, exponent: i64) -> Result<Tensor> {
        op("matrix_power", self, || {
            ensure!(self.rank() >= 2 && self.size(-1)? == self.size(-2)?, Shape, "expected square matrices");
            let (base, count) =
                (if exponent < 0 { self.widened()?.inv()? } else { self.widened()? }, exponent.unsigned_abs());
            let Some(highest) = count.checked_ilog2() else {
                // Through a choice, so that the matrices get a gradient of 0.
                let identity = Tensor::eye(self.size(-1)?, self.size(-1)?, self.dtype(), self.device())?;
                return Tensor::ones((), DType::Bool, self.device())?.where_cond(identity, self);
            };
            let step = |power: Tensor, bit: u32| {
                let square = power.matmul(&power)?;
                if count >> bit & 1 == 1 { square.matmul(&base) } else { Ok(square) }
            };
            without_autocast(|| (0..highest).rev().try_fold(base.clone(), step))?.cast(self.dtype())
        })
    }

    /// The exponential of each matrix: Taylor's series of it, halved until its norm is under 1, and then squared as
    /// often. A GPU waits for the greatest norm.
    #[doc = example!(
        "let rotation = Tensor::new([[0.0, -1.0], [1.0, 0.0]], &cpu)?.matrix_exp()?;",
        "assert!(rotation.get([0, 0])?.allclose(1f64.cos(), Tolerance::default())?);",
    )]
    #[track_caller]
    pub fn matrix_exp(&self) -> Result<Tensor> {
        op("matrix_exp", self, || {
            let ((_, side), matrices) = (self.square_matrices()?, self.widened()?);
            if self.numel() == 0 {
                return Ok(self.unchanged());
            }
            let norms = matrices.detach().matrix_norm(MatrixNorm::GreatestColumn, Keep([-2, -1]))?;
            let halvings = norms.log2()?.ceil()?.nan_to_num(0.0, Some(0.0), Some(0.0))?.clamp_min(0)?;
            let (small, identity) =
                (matrices.mul(halvings.neg()?.exp2()?)?, Tensor::eye(side, side, matrices.dtype(), self.device())?);
            // The first term that is left out is below the dtype's precision, for the derivative too.
            let terms = if matrices.dtype() == DType::F64 { 19 } else { 11 };
            let (squarings, horner) =
                (halvings.max()?.float_item()? as usize, |sum: Tensor, k| small.matmul(&sum)?.div(k)?.add(&identity));
            without_autocast(|| {
                let series = (1..=terms).rev().try_fold(identity.clone(), horner)?;
                (0..squarings).try_fold(series, |power, done| {
                    let is_due = halvings.gt(done)?;
                    let factor = is_due.where_cond(&power, &identity)?;
                    power.matmul(&factor)
                })
            })?
            .cast(self.dtype())
        })
    }

    /// A norm of the matrices in two dimensions, the rows' first.
    #[doc = example!(
        "assert_eq!(Tensor::new([[1.0, -2.0], [3.0, 4.0]], &cpu)?.matrix_norm(MatrixNorm::GreatestRow, [0, 1])?.item::<f64>()?, 7.0);",
    )]
    #[track_caller]
    pub fn matrix_norm(&self, order: MatrixNorm, dims: impl Dims) -> Result<Tensor> {
        op("matrix_norm", self, || {
            let dims = dims.to_dims();
            let [rows, columns] = resolve_dims(&dims.dims, self.rank())?[..] else {
                bail!(Shape, "expected two dimensions")
            };
            let matrices = self.movedim([rows, columns], [-2, -1])?.widened()?;
            let (sums, greatest) = (
                |dim: i64| matrices.vector_norm(1.0, dim),
                |values: Tensor| values.pad([0, i64::from(values.size(-1)? == 0)], 0)?.amax(-1),
            );
            let norms = match order {
                MatrixNorm::Frobenius => matrices.vector_norm(2.0, [-2, -1]),
                MatrixNorm::Nuclear => matrices.svdvals()?.sum(-1),
                MatrixNorm::Spectral => greatest(matrices.svdvals()?),
                MatrixNorm::LeastSingularValue => matrices.svdvals()?.amin(-1),
                MatrixNorm::GreatestColumn => greatest(sums(-2)?),
                MatrixNorm::LeastColumn => sums(-2)?.amin(-1),
                MatrixNorm::GreatestRow => greatest(sums(-1)?),
                MatrixNorm::LeastRow => sums(-1)?.amin(-1),
            }?;
            let norms =
                if dims.keep { norms.unsqueeze(rows.min(columns))?.unsqueeze(rows.max(columns))? } else { norms };
            norms.cast(self.dtype().real())
        })
    }
}
