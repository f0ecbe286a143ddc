//! Tiled attention. It declines `f64`, heads wider than 128, and halves before Ampere; core then composes it.

use bytemuck::{Pod, Zeroable};
use tensor_core::backend::{Attention, AttentionDropout, AttentionGradients, Draw, Outcome, View, ViewMut};
use tensor_core::{DType, Result};

use super::Array;
use super::array::address_of;
use super::library::Ptx;
use crate::{Cuda, LaunchConfig};

const THREADS: usize = 128;
/// The rows of a block.
const OWNED: usize = 64;
/// Sums of two positions must fit in 32 bits.
const MAX_ROWS: usize = 1 << 29;
const QUERY_STATE_BYTES: usize = 16;
/// A bit for each weight of a block.
const DROPOUT_BYTES: usize = OWNED * OWNED / 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Heads {
    data: u64,
    /// Of a batch, a head and a row.
    strides: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RowNumbers {
    data: u64,
    stride: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Dropout {
    seed: u64,
    stream: u64,
    first_block: u64,
    threshold: u32,
    gain: f32,
}

enum MaskType {
    Own,
    Bool,
    F32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct AttentionArguments {
    query: Heads,
    key: Heads,
    value: Heads,
    output: Heads,
    mask: Heads,
    grad: Heads,
    query_grad: Heads,
    key_grad: Heads,
    value_grad: Heads,
    mask_column_stride: usize,
    statistics: u64,
    states: u64,
    lowest: i64,
    highest: i64,
    shifts: RowNumbers,
    key_lengths: RowNumbers,
    dropout: Dropout,
    heads: u32,
    key_heads: u32,
    queries: u32,
    keys: u32,
    width: u32,
    value_width: u32,
    mask_type: u32,
    soft_cap: f32,
    scale: f64,
}

fn heads(view: impl Into<Array>) -> Heads {
    let array = view.into();
    Heads { data: array.address(), strides: [0, 1, 2].map(|dim| array.layout.strides()[dim]) }
}

fn row_numbers(numbers: View<'_>) -> RowNumbers {
    RowNumbers { data: address_of(numbers), stride: numbers.layout.strides()[0] }
}

fn dropout(dropout: AttentionDropout) -> Dropout {
    let Draw { seed, stream, first_block } = dropout.draw;
    Dropout { seed, stream, first_block, threshold: dropout.threshold(), gain: dropout.gain() as f32 }
}

#[derive(Clone, Copy)]
enum Pass {
    Forward,
    BackwardQueries,
    BackwardKeys,
}

/// The kernels that fit a call, and the arguments that all passes share.
struct Plan {
    module: Ptx,
    dtype: DType,
    /// The width that the heads are padded to.
    width: usize,
    batch: usize,
    arguments: AttentionArguments,
}

impl Plan {
    fn new(cuda: &Cuda, attention: Attention<'_>, last_pass: Pass) -> Option<Plan> {
        let dtype = attention.query.dtype;
        let module = match dtype {
            DType::F32 => Ptx::AttentionF32,
            DType::F16 if cuda.gpu.is_ampere_or_later() => Ptx::AttentionF16,
            DType::BF16 if cuda.gpu.is_ampere_or_later() => Ptx::AttentionBf16,
            _ => return None,
        };
        let [batch, query_heads, queries, width] = Array::from(attention.query).shape();
        let [_, key_heads, keys, value_width] = Array::from(attention.value).shape();
        let padded = [64, 128].into_iter().find(|&padded| padded >= width.max(value_width))?;
        let arguments = AttentionArguments {
            query: heads(attention.query),
            key: heads(attention.key),
            value: heads(attention.value),
            mask: attention.mask.map_or(Heads::zeroed(), heads),
            mask_column_stride: attention.mask.map_or(0, |mask| mask.layout.strides()[3]),
            mask_type: match attention.mask.map(|mask| mask.dtype) {
                Some(DType::Bool) => MaskType::Bool,
                Some(DType::F32) => MaskType::F32,
                _ => MaskType::Own,
            } as u32,
            heads: query_heads as u32,
            key_heads: key_heads as u32,
            queries: queries as u32,
            keys: keys as u32,
            width: width as u32,
            value_width: value_width as u32,
            lowest: attention.band.lowest,
            highest: attention.band.highest,
            shifts: attention.shifts.map_or(RowNumbers::zeroed(), row_numbers),
            key_lengths: attention.key_lengths.map_or(RowNumbers::zeroed(), row_numbers),
            dropout: attention.dropout.map_or(Dropout::zeroed(), dropout),
            soft_cap: attention.soft_cap.unwrap_or(0.0) as f32,
            scale: attention.scale,
            ..Zeroable::zeroed()
        };
        let plan = Plan { module, dtype, width: padded, batch, arguments };
        let fits_shared = plan.shared_bytes(last_pass) <= cuda.properties().max_shared_bytes;
        (fits_shared && queries.max(keys).max(query_heads) <= MAX_ROWS).then_some(plan)
    }

    /// The tiles that `kernels/attention.cuh` takes.
    fn shared_bytes(&self, pass: Pass) -> usize {
        let streamed = if self.dtype != DType::F32 && self.width == 64 { 64 } else { 32 };
        let row_bytes = self.width * self.dtype.size() + 16;
        let tiles = match pass {
            Pass::Forward => (OWNED + 2 * streamed) * row_bytes,
            Pass::BackwardQueries => 2 * (OWNED + streamed) * row_bytes,
            Pass::BackwardKeys => 2 * (OWNED + streamed) * row_bytes + streamed * QUERY_STATE_BYTES,
        };
        tiles + if self.arguments.dropout.threshold > 0 { DROPOUT_BYTES } else { 0 }
    }

    fn launch(&self, cuda: &Cuda, pass: Pass) -> Result<()> {
        let AttentionArguments { heads, key_heads, queries, keys, .. } = self.arguments;
        let (stems, heads, rows) = match pass {
            Pass::Forward => (["attention_forward_64", "attention_forward_128"], heads, queries),
            Pass::BackwardQueries => {
                (["attention_backward_queries_64", "attention_backward_queries_128"], heads, queries)
            }
            Pass::BackwardKeys => (["attention_backward_keys_64", "attention_backward_keys_128"], key_heads, keys),
        };
        let blocks = self.batch * heads as usize * (rows as usize).div_ceil(OWNED);
        let config = LaunchConfig::new([blocks, 1, 1], [THREADS, 1, 1]).with_shared_bytes(self.shared_bytes(pass));
        cuda.launch(self.module.typed(stems[usize::from(self.width == 128)], self.dtype), config, &self.arguments)
    }
}

impl Cuda {
    pub(super) fn attend(
        &self,
        attention: Attention<'_>,
        output: ViewMut<'_>,
        statistics: Option<ViewMut<'_>>,
    ) -> Result<Outcome> {
        let Some(mut plan) = Plan::new(self, attention, Pass::Forward) else { return Ok(Outcome::Declined) };
        plan.arguments.output = heads(output);
        plan.arguments.statistics = statistics.map_or(0, address_of);
        plan.launch(self, Pass::Forward).map(|()| Outcome::Done)
    }

    pub(super) fn attend_backward(
        &self,
        attention: Attention<'_>,
        [output, statistics, grad]: [View<'_>; 3],
        gradients: AttentionGradients<'_>,
    ) -> Result<Outcome> {
        let Some(mut plan) = Plan::new(self, attention, Pass::BackwardKeys) else { return Ok(Outcome::Declined) };
        let states = self.scratch(DType::U8, &[&output.dims()[..3], &[QUERY_STATE_BYTES]].concat())?;
        plan.arguments = AttentionArguments {
            output: heads(output),
            grad: heads(grad),
            query_grad: heads(gradients.query),
            key_grad: heads(gradients.key),
            value_grad: heads(gradients.value),
            statistics: address_of(statistics),
            states: states.address(),
            ..plan.arguments
        };
        plan.launch(self, Pass::BackwardQueries)?;
        plan.launch(self, Pass::BackwardKeys).map(|()| Outcome::Done)
    }
}
