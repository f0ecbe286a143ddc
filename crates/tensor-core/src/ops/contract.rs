//! Products of tensors other than the matrix product.

use crate::args::{resolve_dims, result_type};
use crate::call::op;
use crate::error::{Result, ensure};
use crate::pointwise::pointwise;
use crate::shape::PerDim;
use crate::{Int, Ints, Shape, Tensor};

impl Tensor {
    /// Sums the products over each of `dims` and its partner in `other_dims`. The result has this tensor's remaining
    /// dimensions, and then the other's.
    #[doc = example!(
        "let (a, b) = (Tensor::ones([2, 3, 4], DType::F32, &cpu)?, Tensor::ones([4, 5, 3], DType::F32, &cpu)?);",
        "assert_eq!(a.tensordot(&b, [1, 2], [2, 0])?.dims(), [2, 5]);",
    )]
    #[track_caller]
    pub fn tensordot(&self, other: &Tensor, dims: impl Ints, other_dims: impl Ints) -> Result<Tensor> {
        op("tensordot", (self, other), || {
            let (own, others) =
                (resolve_dims(&dims.to_list(), self.rank())?, resolve_dims(&other_dims.to_list(), other.rank())?);
            let exist = own.len() <= self.rank() && others.len() <= other.rank();
            ensure!(exist && own.len() == others.len(), Shape, "dimensions {own:?} and {others:?} do not pair up");
            let sizes = |tensor: &Tensor, dims: &PerDim| dims.iter().map(|&dim| tensor.dims()[dim]).collect::<PerDim>();
            let inner = Shape::from(&sizes(self, &own)[..]).broadcast(&sizes(other, &others))?;
            let rows = |tensor: &Tensor, summed: &PerDim| -> Result<(Tensor, PerDim)> {
                let kept: PerDim = (0..tensor.rank()).filter(|dim| !summed.contains(dim)).collect();
                let (ordered, outer) =
                    (tensor.permuted(kept.iter().chain(summed).copied().collect()), sizes(tensor, &kept));
                Ok((
                    ordered
                        .expanded(&[&outer[..], &inner].concat())?
                        .reshaped(&[outer.iter().product(), inner.numel()])?,
                    outer,
                ))
            };
            let ((left, before), (right, after)) = (rows(self, &own)?, rows(other, &others)?);
            left.matmul(&right.t()?)?.reshaped(&[before, after].concat())
        })
    }

    /// The Kronecker product: a block for each element, which is that element times `other`.
    #[doc = example!(
        "assert_eq!(Tensor::new([1, 10], &cpu)?.kron(&Tensor::new([1, 2], &cpu)?)?.to_vec::<i32>()?, [1, 2, 10, 20]);",
    )]
    #[track_caller]
    pub fn kron(&self, other: &Tensor) -> Result<Tensor> {
        op("kron", (self, other), || {
            let rank = self.rank().max(other.rank());
            let [outer, inner] = [self, other].map(|tensor| [&vec![1; rank - tensor.rank()], tensor.dims()].concat());
            let left = self.reshaped(&outer.iter().flat_map(|&size| [size, 1]).collect::<PerDim>())?;
            let blocks = left.mul(other.reshaped(&inner.iter().flat_map(|&size| [1, size]).collect::<PerDim>())?)?;
            blocks.reshaped(&outer.iter().zip(inner).map(|(outer, inner)| outer * inner).collect::<PerDim>())
        })
    }

    /// The cross products of vectors of size 3 along `dim`. The other dimensions broadcast.
    #[doc = example!(
        "assert_eq!(Tensor::new([1, 0, 0], &cpu)?.cross(&Tensor::new([0, 1, 0], &cpu)?, -1)?.to_vec::<i32>()?, [0, 0, 1]);",
    )]
    #[track_caller]
    pub fn cross(&self, other: &Tensor, dim: impl Int) -> Result<Tensor> {
        op("cross", (self, other), || {
            ensure!(self.rank() == other.rank(), Shape, "the two must have as many dimensions");
            ensure!(self.size(dim)? == 3 && other.size(dim)? == 3, Shape, "the vectors must have size 3");
            let [a, b] =
                [self, other].map(|vectors| Ok::<_, crate::Error>([vectors.roll(-1, [dim])?, vectors.roll(1, [dim])?]));
            let ([a_next, a_last], [b_next, b_last]) = (a?, b?);
            let signature = super::unary::Domain::Number.signature(result_type(&[self.into(), other.into()])?)?;
            pointwise([&a_next, &b_last, &a_last, &b_next], signature, |[a, b, c, d]| a * b - c * d)
        })
    }
}
