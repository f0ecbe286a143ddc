//! How alike vectors are: distances, cosines and covariances.

use crate::autocast::{raised, without_autocast};
use crate::autograd::{InputGradients, record_fused};
use crate::backend::Backend;
use crate::call::op;
use crate::error::{Result, ensure};
use crate::pointwise::pointwise;
use crate::value::Fresh;
use crate::{DType, Int, Keep, Shape, Tensor};

/// The distances of order `p` before their root is taken, in the widened dtype.
fn summed_powers(left: &Tensor, right: &Tensor, p: f64) -> Result<Tensor> {
    let terms = pointwise([&left.unsqueeze(-2)?, &right.unsqueeze(-3)?], left.dtype().widened(), |[a, b]| match p {
        0.0 => a.ne(b),
        1.0 | f64::INFINITY => (a - b).abs(),
        2.0 => (a - b).square(),
        _ => a.eq(b).select(0.0, (a - b).abs().pow(p)),
    })?;
    if p == f64::INFINITY && terms.numel() > 0 { terms.amax(-1) } else { terms.sum(-1) }
}

/// Those of order 2, if the backend has a kernel for them.
fn squared_distances(left: &Tensor, right: &Tensor) -> Result<Option<Tensor>> {
    let batch = Shape::from(&left.dims()[..left.rank() - 2]).broadcast(&right.dims()[..right.rank() - 2])?;
    if left.dtype().widened() != DType::F32 || left.numel() == 0 || right.numel() == 0 {
        return Ok(None);
    }
    let stacked = |points: &Tensor| {
        let matrix = &points.dims()[points.rank() - 2..];
        points.widened()?.expanded(&[&batch[..], matrix].concat())?.reshaped(&[batch.numel(), matrix[0], matrix[1]])
    };
    let (left, right, device) = (stacked(left)?, stacked(right)?, left.device());
    let (rows, columns, [m, n]) = (packed(&left)?, packed(&right.mt()?)?, [left.dims()[1], right.dims()[1]]);
    let mut output = Fresh::new(&[batch.numel(), m, n], DType::F32, device)?;
    let run = |backend: &dyn Backend| backend.squared_distances(rows.input()?, columns.input()?, output.view_mut());
    if !device.try_launch("squared_distances", run)? {
        return Ok(None);
    }
    let distances = record_fused(
        output.finish(),
        [Some(&left), Some(&right)],
        |step, operands| {
            let [Some(left), Some(right)] = operands else { return Ok(None) };
            let mut gradients = InputGradients::from_elem(None, 2);
            for (side, (own, others, grad)) in
                [(left, right, step.grad.clone()), (right, left, step.grad.mt()?)].into_iter().enumerate()
            {
                if !step.needs(side) {
                    continue;
                }
                let (rows, columns, grad) = (packed(own)?, packed(&others.mt()?)?, packed(&grad)?);
                let mut result = Fresh::like(&rows)?;
                if !own.device().try_launch("squared_distances_backward", |backend| {
                    backend.squared_distances_backward(
                        rows.input()?,
                        columns.input()?,
                        grad.input()?,
                        result.view_mut(),
                    )
                })? {
                    return Ok(None);
                }
                gradients[side] = Some(result.finish());
            }
            Ok(Some(gradients))
        },
        |operands| {
            let [left, right] = operands.each_ref().map(|operand| operand.as_ref().expect("both were given"));
            summed_powers(left, right, 2.0)
        },
    );
    distances.reshaped(&[&batch[..], &[m, n]].concat()).map(Some)
}

fn packed(tensor: &Tensor) -> Result<Tensor> {
    tensor.dequantize()?.packed_as(tensor.dims())
}

impl Tensor {
    /// The distance in the norm of order `p` from each row of `[.., m, width]` to each of `[.., n, width]`. It works
    /// from the differences, so near rows keep their precision; those are summed as they are made, and never stored.
    #[doc = example!(
        "assert_eq!(Tensor::new([[0.0, 0.0]], &cpu)?.cdist(&Tensor::new([[3.0, 4.0]], &cpu)?, 2.0)?.item::<f64>()?, 5.0);",
    )]
    #[track_caller]
    pub fn cdist(&self, other: &Tensor, p: f64) -> Result<Tensor> {
        op("cdist", (self, other), || {
            let (left, right) = (raised(self)?, raised(other)?);
            left.check_same_kind(&right)?;
            ensure!(left.matrices()?.2 == right.matrices()?.2, Shape, "the rows differ in width");
            ensure!(p >= 0.0, InvalidArgument, "the order {p} must be at least 0");
            let by_kernel = if p == 2.0 { squared_distances(&left, &right)? } else { None };
            let total = by_kernel.map_or_else(|| summed_powers(&left, &right, p), Ok)?;
            pointwise([&total], left.dtype(), |[total]| match p {
                0.0 | 1.0 | f64::INFINITY => total,
                _ => total.eq(0.0).select(0.0, if p == 2.0 { total.sqrt() } else { total.pow(1.0 / p) }),
            })
        })
    }

    /// The cosine of the angle between vectors along `dim`, after broadcasting. A norm counts as at least `eps`.
    #[doc = example!(
        "assert_eq!(Tensor::new([2.0, 0.0], &cpu)?.cosine_similarity(&Tensor::new([-5.0, 0.0], &cpu)?, 0, 1e-8)?.item::<f64>()?, -1.0);",
    )]
    #[track_caller]
    pub fn cosine_similarity(&self, other: &Tensor, dim: impl Int, eps: f64) -> Result<Tensor> {
        op("cosine_similarity", (self, other), || {
            let (shape, dtype) = (self.shape().broadcast(other.dims())?, raised(self)?.dtype().promote(other.dtype())?);
            ensure!(dtype.is_float(), DType, "expected a float dtype, not {dtype}");
            let unit = |vectors: &Tensor| -> Result<Tensor> {
                let vectors = vectors.cast(dtype.widened())?.expanded(&shape)?;
                // As in PyTorch, the gradient goes through a norm that was raised to `eps`.
                vectors.div(pointwise([&vectors.vector_norm(2.0, Keep([dim]))?], vectors.dtype(), |[norm]| {
                    norm.max(eps).with_gradient_of(norm)
                })?)
            };
            unit(self)?.mul(unit(other)?)?.sum([dim])?.cast(dtype)
        })
    }

    /// The covariances of the rows of `[variables, observations]`; of one variable it is 0-d. The usual `correction` is
    /// 1. `counts` say how often each observation was made, and `weights` how much it matters.
    #[doc = example!(
        "assert_eq!(Tensor::new([[0.0, 2.0], [2.0, 0.0]], &cpu)?.cov(1, None, None)?.to_vec::<f64>()?, [2.0, -2.0, -2.0, 2.0]);",
    )]
    #[track_caller]
    pub fn cov(&self, correction: usize, counts: Option<&Tensor>, weights: Option<&Tensor>) -> Result<Tensor> {
        op("cov", (self, counts, weights), || {
            ensure!(self.rank() <= 2, Shape, "expected at most 2 dimensions");
            ensure!(self.dtype() != DType::Bool, DType, "not defined for bool");
            ensure!(counts.is_none_or(|counts| counts.dtype().is_integer()), DType, "the counts must be integers");
            self.dtype().check_real()?;
            let (dtype, observations) = (self.dtype().floating(), self.dims().last().copied().unwrap_or(1));
            let x = self
                .cast(dtype.widened())?
                .reshaped(&[if self.rank() == 2 { self.dims()[0] } else { 1 }, observations])?;
            let factor = |given: Option<&Tensor>| {
                let Some(given) = given else { return Tensor::ones(observations, x.dtype(), x.device()) };
                ensure!(
                    given.rank() <= 1 && given.numel() == observations,
                    Shape,
                    "expected a weight for each observation"
                );
                given.ge(0)?.require("a weight must not be negative")?;
                given.cast(x.dtype())?.reshape(-1)
            };
            let importance = factor(weights)?;
            let each = factor(counts)?.mul(&importance)?;
            let total = each.sum(..)?;
            if counts.or(weights).is_some() {
                total.ne(0)?.require("the weights must not all be 0")?;
            }
            let centred = x.sub(x.mul(&each)?.sum(Keep(1))?.div(&total)?)?;
            let freedom = total.sub(each.mul(&importance)?.sum(..)?.div(&total)?.mul(correction)?)?.relu()?;
            without_autocast(|| centred.mul(&each)?.matmul(&centred.t()?))?.div(freedom)?.squeeze(..)?.cast(dtype)
        })
    }
}
