//! Joining tensors.

use crate::autograd::{Retention, record_joint};
use crate::call::op;
use crate::error::{Result, bail, ensure};
use crate::shape::PerDim;
use crate::value::Fresh;
use crate::{Int, Tensor};

impl Tensor {
    /// Joins tensors end to end along `dim`, in their promoted dtype. As in PyTorch, one of shape `[0]` fits anywhere.
    #[doc = example!(
        "let (a, b) = (Tensor::new([[1], [2]], &cpu)?, Tensor::new([[3, 4], [5, 6]], &cpu)?);",
        "assert_eq!(Tensor::cat(&[&a, &b], 1)?.to_vec::<i32>()?, [1, 3, 4, 2, 5, 6]);",
    )]
    #[doc(alias("concat", "concatenate"))]
    #[track_caller]
    pub fn cat(tensors: &[impl AsRef<Tensor>], dim: impl Int) -> Result<Tensor> {
        let tensors: Vec<&Tensor> = tensors.iter().map(AsRef::as_ref).collect();
        op("cat", &tensors[..], || concatenate(&tensors, dim.to_i64()))
    }

    /// Joins tensors of one shape along a new dimension `dim`.
    #[doc = example!(
        "let (a, b) = (Tensor::new([1, 2], &cpu)?, Tensor::new([3, 4], &cpu)?);",
        "assert_eq!(Tensor::stack(&[a, b], 1)?.to_vec::<i32>()?, [1, 3, 2, 4]);",
    )]
    #[track_caller]
    pub fn stack(tensors: &[impl AsRef<Tensor>], dim: impl Int) -> Result<Tensor> {
        let tensors: Vec<&Tensor> = tensors.iter().map(AsRef::as_ref).collect();
        op("stack", &tensors[..], || {
            if let Some(odd) = tensors.iter().position(|tensor| tensor.dims() != tensors[0].dims()) {
                bail!(Shape, "tensor {odd} has shape {}, unlike the first", tensors[odd].shape());
            }
            Tensor::cat(&tensors.iter().map(|tensor| tensor.unsqueeze(dim)).collect::<Result<Vec<_>>>()?, dim)
        })
    }
}

fn concatenate(tensors: &[&Tensor], dim: i64) -> Result<Tensor> {
    let is_placeholder = |tensor: &Tensor| tensor.dims() == [0];
    let Some(&model) = tensors.iter().find(|tensor| !is_placeholder(tensor)).or(tensors.first()) else {
        bail!(InvalidArgument, "there are no tensors to join")
    };
    let dim = if is_placeholder(model) { 0 } else { model.existing_dim(dim)? };
    let (mut dims, mut dtype, mut spans) = (PerDim::from_slice(model.dims()), model.dtype(), Vec::new());
    dims[dim] = 0;
    for (position, tensor) in tensors.iter().enumerate() {
        model.check_same_device(tensor)?;
        dtype = dtype.promote(tensor.dtype())?;
        if is_placeholder(tensor) {
            spans.push(None);
            continue;
        }
        let fits = tensor.rank() == dims.len() && (0..dims.len()).all(|d| d == dim || tensor.dims()[d] == dims[d]);
        ensure!(fits, Shape, "tensor {position} has shape {}, but may differ only in dimension {dim}", tensor.shape());
        spans.push(Some((dims[dim], tensor.dims()[dim])));
        dims[dim] = dims[dim].saturating_add(tensor.dims()[dim]);
    }

    if dtype.is_complex() {
        let parts = tensors.iter().filter(|tensor| tensor.dims() == model.dims() || !is_placeholder(tensor));
        let parts = parts.map(|tensor| tensor.cast(dtype)?.view_as_real()).collect::<Result<Vec<_>>>()?;
        return Tensor::cat(&parts, dim)?.view_as_complex();
    }
    let mut joined = Fresh::new(&dims, dtype, model.device())?;
    for (tensor, span) in tensors.iter().zip(&spans) {
        if let Some((start, length)) = *span {
            let layout = joined.layout.sliced(dim, start, length, 1);
            tensor.write_into(joined.view_mut_as(&layout))?;
        }
    }
    let inputs: Vec<_> = tensors.iter().copied().map(Some).collect();
    Ok(record_joint(joined.finish(), &inputs, Retention::Keep, move |step| {
        let part = |span: Option<(usize, usize)>| match span {
            Some((start, length)) => step.grad.narrow(dim, start, length),
            None => step.grad.narrow(dim, 0, 0)?.reshaped(&[0]),
        };
        spans.iter().enumerate().map(|(position, &span)| step.if_needed(position, || part(span))).collect()
    }))
}
