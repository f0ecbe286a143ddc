//! Scaled dot-product attention, causal masks, and the moves between features and heads.

mod bias;
mod fused;
mod options;
mod scoring;
mod store;

pub use options::AttentionOptions;
use scoring::{Operands, masked};
use store::Reference;
pub(super) use store::SavedOperand;
pub use store::{AppendOnly, record_linear, stand_in};

use crate::autocast::{self, lowered, raised, without_autocast};
use crate::call::op;
use crate::error::{Result, bail, ensure};
use crate::shape::check_sizes;
use crate::{DType, Device, Shape, Tensor};

impl Tensor {
    /// `softmax(scale * self @ key^T + mask) @ value`, for queries `[.., queries, width]`, keys `[.., keys, width]` and
    /// values `[.., keys, value_width]`. The leading dimensions broadcast. A query that sees no key gives zeros.
    ///
    /// A device with a kernel for it stores no scores, in either pass. A tracked mask gets a gradient.
    #[doc = example!(
        "let (q, v) = (Tensor::zeros([2, 4], DType::F32, &cpu)?, Tensor::new([[2.0f32], [4.0]], &cpu)?);",
        "let y = q.scaled_dot_product_attention(&q, &v, AttentionOptions::new().with_causal(true))?;",
        "assert_eq!(y.to_vec::<f32>()?, [2.0, 3.0]);",
    )]
    #[track_caller]
    pub fn scaled_dot_product_attention(
        &self,
        key: &Tensor,
        value: &Tensor,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        let mask = options.mask.clone();
        op("scaled_dot_product_attention", (self, key, value, mask), || attend(self, key, value, options))
    }

    /// Attention of the last positions of a sequence to all of it: each query sees the keys up to its own position.
    /// This is the step of a model with a cache. Keys and values may have fewer heads than the queries.
    #[doc = example!(
        "let (k, v) = (Tensor::zeros([2, 4], DType::F32, &cpu)?, Tensor::new([[2.0f32], [4.0]], &cpu)?);",
        "let last = Tensor::zeros([1, 4], DType::F32, &cpu)?;",
        "assert_eq!(last.causal_attention(&k, &v)?.item::<f32>()?, 3.0);",
    )]
    #[track_caller]
    pub fn causal_attention(&self, key: &Tensor, value: &Tensor) -> Result<Tensor> {
        op("causal_attention", (self, key, value), || {
            let offset = prefix_length(Sizes::of(self)?.rows, Sizes::of(key)?.rows)?;
            attend(self, key, value, AttentionOptions::new().with_causal_offset(offset).with_grouped_queries(true))
        })
    }

    /// Bools `[queries, keys]` that are true where a key is visible, if the queries are the last of the positions.
    #[doc = example!(
        "let mask = Tensor::causal_mask(2, 3, &cpu)?;",
        "assert_eq!(mask.to_vec::<bool>()?, [true, true, false, true, true, true]);",
    )]
    #[track_caller]
    pub fn causal_mask(queries: usize, keys: usize, device: &Device) -> Result<Tensor> {
        op("causal_mask", (), || {
            check_sizes(&[queries, keys])?;
            Tensor::lower_triangle(queries, keys, prefix_length(queries, keys)? as i64, device)
        })
    }

    /// Softmax of scores `[.., queries, keys]` over the keys that [`causal_mask`](Tensor::causal_mask) shows.
    #[doc = example!(
        "let scores = Tensor::zeros([2, 2], DType::F32, &cpu)?;",
        "assert_eq!(scores.causal_softmax()?.to_vec::<f32>()?, [1.0, 0.0, 0.5, 0.5]);",
    )]
    #[track_caller]
    pub fn causal_softmax(&self) -> Result<Tensor> {
        op("causal_softmax", self, || {
            self.check_float()?;
            let Sizes { rows, width, .. } = Sizes::of(self)?;
            masked(&raised(self)?, &Tensor::causal_mask(rows, width, self.device())?)?.softmax(-1)
        })
    }

    /// A view of `[.., positions, heads * width]` as `[.., heads, positions, width]`.
    #[doc = example!("assert_eq!(Tensor::zeros([2, 5, 12], DType::F32, &cpu)?.split_heads(3)?.dims(), [2, 3, 5, 4]);")]
    #[track_caller]
    pub fn split_heads(&self, heads: usize) -> Result<Tensor> {
        op("split_heads", self, || {
            let features = Sizes::of(self)?.width;
            ensure!(heads > 0 && features % heads == 0, Shape, "{features} features do not form {heads} heads");
            self.unflatten(-1, [heads, features / heads])?.transpose(-3, -2)
        })
    }

    /// The inverse of [`split_heads`](Tensor::split_heads). It does not copy the result of fused attention.
    #[doc = example!("assert_eq!(Tensor::zeros([2, 3, 5, 4], DType::F32, &cpu)?.merge_heads()?.dims(), [2, 5, 12]);")]
    #[track_caller]
    pub fn merge_heads(&self) -> Result<Tensor> {
        op("merge_heads", self, || {
            ensure!(self.rank() >= 3, Shape, "expected shape [.., heads, positions, width]");
            self.transpose(-3, -2)?.flatten(-2, -1)
        })
    }
}

fn prefix_length(queries: usize, keys: usize) -> Result<usize> {
    ensure!(queries <= keys, Shape, "{queries} queries cannot be the last of {keys} positions");
    Ok(keys - queries)
}

/// An operand's shape as `[batch.., heads, rows, width]`. A matrix has one head.
#[derive(Clone, Copy)]
struct Sizes<'a> {
    batch: &'a [usize],
    heads: usize,
    rows: usize,
    width: usize,
}

impl Sizes<'_> {
    fn of(tensor: &Tensor) -> Result<Sizes<'_>> {
        match *tensor.dims() {
            [rows, width] => Ok(Sizes { batch: &[], heads: 1, rows, width }),
            [ref batch @ .., heads, rows, width] => Ok(Sizes { batch, heads, rows, width }),
            _ => bail!(Shape, "expected at least 2 dimensions, not shape {}", tensor.shape()),
        }
    }
}

/// `tensor` broadcast to `[batch.., last..]`, with the batch as one dimension.
fn batched(tensor: &Tensor, batch: &Shape, last: [usize; 3]) -> Result<Tensor> {
    let dims: Shape = batch.iter().copied().chain(last).collect();
    tensor.expanded(&dims)?.reshaped(&[batch.numel(), last[0], last[1], last[2]])
}

/// Repeats each head of a 4-d tensor in place, until there are `heads`.
fn with_heads(tensor: Tensor, heads: usize) -> Result<Tensor> {
    let (batch, own, rows, width) = tensor.dims4()?;
    if own == heads {
        return Ok(tensor);
    }
    tensor.unsqueeze(2)?.expanded(&[batch, own, heads / own, rows, width])?.reshaped(&[batch, heads, rows, width])
}

/// Keys or values in the query's dtype. Those in a cache are cast later, so that autocast saves no copy for each step.
fn like_query(operand: &Tensor, query: &Tensor) -> Result<Tensor> {
    let is_lowered = autocast::target() == Some(query.dtype()) && operand.dtype().widened() == DType::F32;
    if is_lowered && Reference::to(operand).is_some() {
        return query.check_same_device(operand).map(|()| operand.clone());
    }
    let operand = lowered(operand)?.dequantize()?;
    query.check_same_kind(&operand).map(|()| operand)
}

/// Checks the operands, and brings them to the four dimensions that the kernel and the composition work in.
fn attend(query: &Tensor, key: &Tensor, value: &Tensor, mut options: AttentionOptions) -> Result<Tensor> {
    let query = lowered(query)?.dequantize()?;
    query.check_float()?;
    let (key, value) = (like_query(key, &query)?, like_query(value, &query)?);
    let (q, k, v) = (Sizes::of(&query)?, Sizes::of(&key)?, Sizes::of(&value)?);
    let rank = query.rank().max(key.rank()).max(value.rank());
    if rank == 3 && options.varies_by_row() {
        // The first dimension would count as heads, but it holds the rows.
        let one_head = |x: &Tensor| if x.rank() >= 3 { x.unsqueeze(-3) } else { Ok(x.clone()) };
        options.mask = options.mask.as_ref().map(one_head).transpose()?;
        return attend(&one_head(&query)?, &one_head(&key)?, &one_head(&value)?, options)?.squeeze(1);
    }
    ensure!(q.width == k.width, Shape, "queries have width {}, but keys {}", q.width, k.width);
    ensure!(k.rows == v.rows, Shape, "there are {} keys, but {} values", k.rows, v.rows);
    let batch = Shape::from(q.batch).broadcast(k.batch)?.broadcast(v.batch)?;
    let heads = [q.heads, k.heads, v.heads].into_iter().find(|&heads| heads != 1).unwrap_or(1);
    for own in [k.heads, v.heads] {
        let shared = own == 1 || (options.grouped_queries && q.heads > 1 && own > 0 && heads % own == 0);
        ensure!(own == heads || shared, Shape, "{own} key or value heads cannot serve {heads} query heads");
    }

    let shape_with = |last: usize| -> Shape {
        batch.iter().copied().chain([heads, q.rows, last]).skip(usize::from(rank == 2)).collect()
    };
    let mask = options.mask.as_ref().map(|mask| {
        // Kernels read an `f32` mask as it is, and a cast would be as large as the scores.
        let mask = if mask.dtype() == DType::F32 { mask.dequantize()? } else { lowered(mask)?.dequantize()? };
        let dtype = query.dtype();
        query.check_same_device(&mask)?;
        let allowed = [DType::Bool, DType::F32, dtype].contains(&mask.dtype());
        ensure!(allowed, DType, "the mask must be bool or {dtype}, not {}", mask.dtype());
        let mask = if (mask.dtype(), dtype) == (DType::F32, DType::F64) { mask.cast(dtype)? } else { mask };
        let scores = shape_with(k.rows);
        let fits = mask.layout().broadcast_to(&scores).is_ok();
        ensure!(fits, Shape, "the mask's shape {} does not broadcast to the scores' {scores}", mask.shape());
        let from_end = |dim: usize| mask.dims().iter().rev().nth(dim).copied().unwrap_or(1);
        let last = [from_end(2), from_end(1), from_end(0)];
        // A bias that all rows share keeps its size, and so does its gradient.
        let is_shared = mask.dims().iter().rev().skip(3).all(|&size| size == 1);
        if is_shared { mask.reshaped(&[1, last[0], last[1], last[2]]) } else { batched(&mask, &batch, last) }
    });

    let key_heads = if k.heads == v.heads { k.heads } else { heads };
    let operands = Operands {
        query: batched(&query, &batch, [heads, q.rows, q.width])?,
        key: with_heads(batched(&key, &batch, [k.heads, k.rows, k.width])?, key_heads)?,
        value: with_heads(batched(&value, &batch, [v.heads, v.rows, v.width])?, key_heads)?,
    };
    let mask = mask.transpose()?;
    let scoring = options.scoring(&operands.query, k.rows, &batch, mask)?;
    without_autocast(|| scoring.attend(operands))?.reshaped(&shape_with(v.width))
}
