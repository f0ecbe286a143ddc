//! Matrix products.

use smallvec::smallvec;

use super::attention::SavedOperand;
use crate::autocast::{lowered, matched, promoted};
use crate::autograd::{Retention, is_recording, record_joint};
use crate::backend::{Product, ViewMut};
use crate::call::{Call, op};
use crate::error::{Result, ensure};
use crate::value::Fresh;
use crate::{DType, Shape, Tensor, quantized};

/// `alpha * left @ right`, for matrices with batch dimensions that broadcast.
#[derive(Clone, Copy)]
struct Factors<'a> {
    left: &'a Tensor,
    right: &'a Tensor,
    alpha: f64,
}

impl<'a> Factors<'a> {
    fn new(left: &'a Tensor, right: &'a Tensor) -> Factors<'a> {
        Factors { left, right, alpha: 1.0 }
    }

    /// Checks the factors, and gives the product's shape.
    fn shape(self, beta: f64) -> Result<Shape> {
        let Factors { left, right, alpha } = self;
        left.check_same_kind(right).and(left.dtype().check_real())?;
        ensure!(left.dtype() != DType::Bool, DType, "not defined for bool");
        let whole = left.dtype().is_float() || (alpha.fract() == 0.0 && beta.fract() == 0.0);
        ensure!(whole, InvalidArgument, "integers need a whole alpha and beta, not {alpha} and {beta}");
        let (Some((left_batch, &[rows, depth])), Some((right_batch, &[other_depth, columns]))) =
            (left.dims().split_last_chunk(), right.dims().split_last_chunk())
        else {
            crate::error::bail!(Shape, "expected matrices")
        };
        ensure!(depth == other_depth, Shape, "inner dimensions differ");
        let mut shape = Shape::from(left_batch).broadcast(right_batch)?;
        shape.0.extend([rows, columns]);
        Ok(shape)
    }

    /// The factors must not be empty.
    fn launch(self, bias: Option<&Tensor>, beta: f64, output: ViewMut<'_>) -> Result<()> {
        let batch = &output.dims()[..output.dims().len() - 2];
        let batched = |matrix: &Tensor| {
            let mut dims = crate::shape::PerDim::from_slice(batch);
            dims.extend_from_slice(&matrix.dims()[matrix.rank() - 2..]);
            matrix.layout().broadcast_to(&dims)
        };
        let (left, right) = (batched(self.left)?, batched(self.right)?);
        let bias_layout = bias.map(|bias| bias.layout().broadcast_to(output.dims())).transpose()?;
        if [self.left, self.right].into_iter().chain(bias).any(|term| term.value().is_encoded()) {
            let bias = bias.zip(bias_layout).map(|(bias, layout)| bias.value().with_layout(layout));
            let factors = [self.left.value().with_layout(left), self.right.value().with_layout(right)];
            return quantized::multiply(factors, bias, [self.alpha, beta], output);
        }
        let product = Product {
            left: self.left.value().view_as(&left)?,
            right: self.right.value().view_as(&right)?,
            bias: bias.zip(bias_layout.as_ref()).map(|(bias, layout)| bias.value().view_as(layout)).transpose()?,
            alpha: self.alpha,
            beta,
        };
        self.left.device().launch("matmul", |backend| backend.matmul(product, output))
    }

    /// The product plus `beta * addend`. With a `beta` of 0 the addend's values are ignored, even NaN.
    fn plus(self, addend: Option<&Tensor>, beta: f64) -> Result<Tensor> {
        let (Factors { left, right, alpha }, shape) = (self, self.shape(beta)?);
        if let Some(addend) = addend {
            left.check_same_kind(addend)?;
            addend.layout().broadcast_to(&shape)?;
        }
        let mut output = Fresh::new(&shape, left.dtype(), left.device())?;
        let used_addend = addend.filter(|_| beta != 0.0);
        let output = if left.numel() == 0 || right.numel() == 0 {
            let zeros = output.filled(0)?;
            used_addend.map_or(Ok(zeros.clone()), |addend| zeros.add(scaled(&addend.detach(), beta)?))?
        } else {
            match used_addend {
                Some(addend) if beta != 1.0 => {
                    addend.write_into(output.view_mut())?;
                    self.launch(None, beta, output.view_mut())?;
                }
                bias => self.launch(bias, 0.0, output.view_mut())?,
            }
            output.finish()
        };
        if !is_recording([left, right].into_iter().chain(addend)) {
            return Ok(output);
        }
        // Each factor is needed only for the other's gradient.
        let save = |factor, other: &Tensor| other.is_tracked().then(|| SavedOperand::new(factor)).transpose();
        let (saved_left, saved_right) = (save(left, right)?, save(right, left)?);
        let by_columns =
            [left, right].map(|factor| factor.strides()[factor.rank() - 2] == 1 && !factor.is_contiguous());
        let summed = [left, right].map(|factor| factor.dims()[..factor.rank() - 2] != shape[..shape.len() - 2]);
        Ok(record_joint(output, &[Some(left), Some(right), addend], Retention::Free, move |step| {
            let gradient = |side: usize, left: &Tensor, right: &Tensor| {
                // A gradient that has yet to be summed over a batch is not rounded to a half first.
                let (left, right) =
                    if summed[side] { (left.widened()?, right.widened()?) } else { (left.clone(), right.clone()) };
                // In the factor's own order in memory, so that a transposed weight's gradient comes out contiguous.
                if by_columns[side] {
                    return Factors { left: &right.mt()?, right: &left.mt()?, alpha }.plus(None, 0.0)?.mt();
                }
                Factors { left: &left, right: &right, alpha }.plus(None, 0.0)
            };
            let of_left = saved_right
                .as_ref()
                .filter(|_| step.needs(0))
                .map(|right| gradient(0, step.grad, &right.restored().mt()?));
            let of_right = saved_left
                .as_ref()
                .filter(|_| step.needs(1))
                .map(|left| gradient(1, &left.restored().mt()?, step.grad));
            Ok(smallvec![of_left.transpose()?, of_right.transpose()?, step.if_needed(2, || scaled(step.grad, beta))?])
        }))
    }
}

fn scaled(tensor: &Tensor, factor: f64) -> Result<Tensor> {
    match factor {
        1.0 => Ok(tensor.clone()),
        _ => crate::pointwise::pointwise([tensor], tensor.dtype(), |[x]| x * factor),
    }
}

/// `matmul` with a bias along the last dimension.
fn multiply(left: &Tensor, right: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    ensure!(left.rank() > 0 && right.rank() > 0, Shape, "a 0-d tensor is no matrix; `mul` scales");
    if right.rank() == 1 {
        return multiply(left, &right.unsqueeze(1)?, bias)?.squeeze(-1);
    }
    if left.dtype().is_complex() && left.rank() > 1 {
        let product = super::complex::product(left, right)?;
        return bias.map_or(Ok(product.clone()), |bias| product.add(bias));
    }
    if right.rank() == 2 && left.rank() != 2 {
        // One tall product is faster than a batch of them, and gives the right factor's gradient without a sum.
        let (batch, depth) = left.dims().split_at(left.rank() - 1);
        let rows = left.reshaped(&[batch.iter().product(), depth[0]])?;
        return multiply(&rows, right, bias)?.reshaped(&[batch, &right.dims()[1..]].concat());
    }
    if left.rank() == 1 {
        return multiply(&left.unsqueeze(0)?, right, bias)?.squeeze(-2);
    }
    Factors::new(left, right).plus(bias, 1.0)
}

impl Tensor {
    /// The matrix product. Leading dimensions are a batch, and broadcast; a vector counts as a row on the left and as a
    /// column on the right. The dtypes must be equal.
    #[doc = example!(
        "let a = Tensor::new([[1, 2], [3, 4]], &cpu)?;",
        "assert_eq!(a.matmul(&a)?.to_vec::<i32>()?, [7, 10, 15, 22]);",
    )]
    #[doc(alias("mm", "mv"))]
    #[track_caller]
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        op("matmul", (self, other), || multiply(&lowered(self)?, &lowered(other)?, None))
    }

    /// The products of two batches of matrices, `[batch, m, k]` and `[batch, k, n]`, without broadcasting.
    #[doc = example!("let a = Tensor::ones([5, 2, 3], DType::F32, &cpu)?;", "assert_eq!(a.bmm(&a.mt()?)?.dims(), [5, 2, 2]);")]
    #[track_caller]
    pub fn bmm(&self, other: &Tensor) -> Result<Tensor> {
        op("bmm", (self, other), || {
            ensure!(self.dims3()?.0 == other.dims3()?.0, Shape, "the batch sizes differ");
            multiply(&lowered(self)?, &lowered(other)?, None)
        })
    }

    /// `self @ weight^T + bias`, for a weight of `[outputs, inputs]`.
    #[doc = example!(
        "let (x, weight) = (Tensor::new([1, 2], &cpu)?, Tensor::new([[10, 1]], &cpu)?);",
        "assert_eq!(x.linear(&weight, Some(&Tensor::new([100], &cpu)?))?.item::<i32>()?, 112);",
    )]
    #[track_caller]
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        op("linear", (self, weight, bias), || {
            let (x, weight, bias) = (lowered(self)?, lowered(weight)?.t()?, bias.map(lowered).transpose()?);
            match bias {
                Some(bias) if bias.rank() > 1 || weight.rank() == 1 => multiply(&x, &weight, None)?.add(bias),
                bias => multiply(&x, &weight, bias.as_ref()),
            }
        })
    }

    /// `beta * self + alpha * left @ right`, for matrices. With a `beta` of 0 this tensor's values are ignored.
    #[doc = example!(
        "let a = Tensor::new([[3.0]], &cpu)?;",
        "assert_eq!(a.addmm(&a, &a, 100.0, 2.0)?.item::<f64>()?, 318.0);",
    )]
    #[track_caller]
    pub fn addmm(&self, left: &Tensor, right: &Tensor, beta: f64, alpha: f64) -> Result<Tensor> {
        op("addmm", (self, left, right), || {
            left.dims2().and(right.dims2())?;
            Factors { left: &lowered(left)?, right: &lowered(right)?, alpha }.plus(Some(&lowered(self)?), beta)
        })
    }

    /// [`addmm`](Tensor::addmm) for two batches of matrices.
    #[doc = example!(
        "let a = Tensor::new([[[3.0]], [[4.0]]], &cpu)?;",
        "assert_eq!(a.baddbmm(&a, &a, 1.0, 1.0)?.to_vec::<f64>()?, [12.0, 20.0]);",
    )]
    #[track_caller]
    pub fn baddbmm(&self, left: &Tensor, right: &Tensor, beta: f64, alpha: f64) -> Result<Tensor> {
        op("baddbmm", (self, left, right), || {
            ensure!(left.dims3()?.0 == right.dims3()?.0, Shape, "the batch sizes differ");
            Factors { left: &lowered(left)?, right: &lowered(right)?, alpha }.plus(Some(&lowered(self)?), beta)
        })
    }

    /// `self = beta * self + alpha * left @ right` in place, for matrices or batches of them. A `beta` of 0 writes the
    /// product into this tensor.
    #[doc = example!(
        "let (mut out, a) = (Tensor::new([[f64::NAN]], &cpu)?, Tensor::new([[3.0]], &cpu)?);",
        "out.addmm_(&a, &a, 0.0, 1.0)?;",
        "assert_eq!(out.item::<f64>()?, 9.0);",
    )]
    #[doc(alias("baddbmm_", "matmul_into", "gemm"))]
    #[track_caller]
    pub fn addmm_(&mut self, left: &Tensor, right: &Tensor, beta: f64, alpha: f64) -> Result<()> {
        let call = Call::enter("addmm_");
        let result = self.accumulate_product(left, right, beta, alpha);
        call.finish(result, &(&*self, left, right))
    }

    fn accumulate_product(&mut self, left: &Tensor, right: &Tensor, beta: f64, alpha: f64) -> Result<()> {
        let (left, right) = (&matched(left, self)?, &matched(right, self)?);
        let factors = Factors { left, right, alpha };
        let shape = factors.shape(beta)?;
        ensure!(shape == *self.shape(), Shape, "the product has shape {shape}");
        self.check_same_kind(left)?;
        if is_recording([&*self, left, right]) || left.numel() == 0 || right.numel() == 0 {
            let sum = factors.plus(Some(self), beta)?;
            return self.copy_from(&sum);
        }
        factors.launch(None, beta, self.output()?)
    }

    /// The inner product of two vectors.
    #[doc = example!("let v = Tensor::new([3, 4], &cpu)?;", "assert_eq!(v.dot(&v)?.item::<i32>()?, 25);")]
    #[track_caller]
    pub fn dot(&self, other: &Tensor) -> Result<Tensor> {
        op("dot", (self, other), || {
            self.dims1().and(other.dims1())?;
            let [left, right] = promoted([self, other])?;
            multiply(&left, &right, None)
        })
    }

    /// The matrix of the products of two vectors' elements.
    #[doc = example!("let v = Tensor::new([1, 2], &cpu)?;", "assert_eq!(v.outer(&v)?.to_vec::<i32>()?, [1, 2, 2, 4]);")]
    #[track_caller]
    pub fn outer(&self, other: &Tensor) -> Result<Tensor> {
        op("outer", (self, other), || self.dims1().and(other.dims1()).and_then(|_| self.unsqueeze(1)?.mul(other)))
    }
}
