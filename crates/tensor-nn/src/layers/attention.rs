//! Multi-head attention.

use tensor_core::internal::{ensure, op};
use tensor_core::{AttentionOptions, Result, RotaryOptions, Tensor};

use crate::module::optional;
use crate::{Dropout, Fill, Init, KvCache, Layer, Linear, Module, Param};

/// The shape of a [`MultiHeadAttention`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AttentionConfig {
    pub(super) width: usize,
    heads: usize,
    kv_heads: usize,
    pub(super) bias: bool,
    causal: bool,
    rotary: Option<RotaryOptions>,
    dropout: f64,
    separate: bool,
}

impl AttentionConfig {
    /// PyTorch's `MultiheadAttention(width, heads, batch_first=True)`: with biases, and every query sees every key.
    pub fn new(width: usize, heads: usize) -> Self {
        AttentionConfig {
            width,
            heads,
            kv_heads: heads,
            bias: true,
            causal: false,
            rotary: None,
            dropout: 0.0,
            separate: false,
        }
    }

    /// Grouped queries: this many key and value heads, each shared by a run of query heads.
    pub fn with_kv_heads(self, kv_heads: usize) -> Self {
        AttentionConfig { kv_heads, ..self }
    }

    /// Whether the projections have biases.
    pub fn with_bias(self, bias: bool) -> Self {
        AttentionConfig { bias, ..self }
    }

    /// Whether a position sees only itself and those before it.
    pub fn with_causal(self, causal: bool) -> Self {
        AttentionConfig { causal, ..self }
    }

    /// Turns queries and keys by their position, which the layer counts itself.
    pub fn with_rotary(self, rotary: RotaryOptions) -> Self {
        AttentionConfig { rotary: Some(rotary.with_offset(0)), ..self }
    }

    /// The probability of dropping each attention weight in training.
    pub fn with_dropout(self, dropout: f64) -> Self {
        AttentionConfig { dropout, ..self }
    }

    /// Whether the parameters are Hugging Face's `q_proj`, `k_proj`, `v_proj` and `o_proj`, rather than PyTorch's
    /// `in_proj_weight`, `in_proj_bias` and `out_proj`.
    pub fn with_separate_projections(self, separate: bool) -> Self {
        AttentionConfig { separate, ..self }
    }

    /// Of queries, keys and values.
    fn widths(&self) -> [usize; 3] {
        let shared = self.width / self.heads * self.kv_heads;
        [self.width, shared, shared]
    }
}

/// Attention over `[batch, positions, width]`, with its projections. As a [`Layer`], it is self-attention.
///
/// A mask broadcasts to `[batch, heads, queries, keys]`. It holds floats to add to the scores, or bools where true is
/// visible, as in [`Tensor::scaled_dot_product_attention`]. PyTorch's module has the bools the other way round.
#[doc = example!(
    "let config = AttentionConfig::new(32, 4).with_kv_heads(2).with_causal(true).with_rotary(RotaryOptions::new());",
    "let attention = MultiHeadAttention::new(config, init)?;",
    "",
    "let mut cache = KvCache::new();",
    "attention.forward_with(&Tensor::ones([1, 5, 32], DType::F32, &cpu)?, None, Some(&mut cache))?;",
    "let next = attention.forward_with(&Tensor::ones([1, 1, 32], DType::F32, &cpu)?, None, Some(&mut cache))?;",
    "assert_eq!((next.dims(), cache.len()), (&[1, 1, 32][..], 6));",
)]
#[derive(Debug, Module)]
pub struct MultiHeadAttention {
    #[module(flatten)]
    projections: Projections,
    dropout: Option<Dropout>,
    #[module(skip)]
    config: AttentionConfig,
}

#[derive(Debug, Module)]
enum Projections {
    Packed { in_proj_weight: Param, in_proj_bias: Option<Param>, out_proj: Linear },
    Separate { q_proj: Linear, k_proj: Linear, v_proj: Linear, o_proj: Linear },
}

impl Projections {
    fn new(config: &AttentionConfig, init: &mut Init) -> Result<Projections> {
        let (width, [_, shared, _]) = (config.width, config.widths());
        if config.separate {
            let mut linear = |outputs| Linear::with_optional_bias(width, outputs, config.bias, init);
            let (q_proj, k_proj, v_proj, o_proj) = (linear(width)?, linear(shared)?, linear(shared)?, linear(width)?);
            return Ok(Projections::Separate { q_proj, k_proj, v_proj, o_proj });
        }
        let packed = shared.saturating_mul(2).saturating_add(width);
        let in_proj_weight = init.param([packed, width], Fill::XavierUniform(1.0))?;
        let out_weight = init.param([width, width], Fill::for_fan_in(width))?;
        let mut bias = |size: usize| config.bias.then(|| init.param(size, Fill::Constant(0.0))).transpose();
        Ok(Projections::Packed {
            in_proj_weight,
            in_proj_bias: bias(packed)?,
            out_proj: Linear::from_params(out_weight, bias(width)?)?,
        })
    }

    /// Queries from `x`, and keys and values from `memory`, or else from `x` too.
    #[track_caller]
    fn inputs(&self, x: &Tensor, memory: Option<&Tensor>, widths: [usize; 3]) -> Result<Vec<Tensor>> {
        match self {
            Projections::Separate { q_proj, k_proj, v_proj, .. } => {
                let memory = memory.unwrap_or(x);
                Ok(vec![q_proj.forward(x)?, k_proj.forward(memory)?, v_proj.forward(memory)?])
            }
            Projections::Packed { in_proj_weight, in_proj_bias, .. } => {
                let (weight, bias) = (in_proj_weight.tensor()?, optional(in_proj_bias.as_ref())?);
                let Some(memory) = memory else {
                    return x.linear(&weight, bias.as_ref())?.split_with_sizes(widths, -1);
                };
                let sizes = [widths[0], widths[1] + widths[2]];
                let weights = weight.split_with_sizes(sizes, 0)?;
                let biases = bias.map(|bias| bias.split_with_sizes(sizes, 0)).transpose()?.unwrap_or_default();
                let mut inputs = memory.linear(&weights[1], biases.get(1))?.split_with_sizes(&widths[1..], -1)?;
                inputs.insert(0, x.linear(&weights[0], biases.first())?);
                Ok(inputs)
            }
        }
    }

    fn output(&self) -> &Linear {
        match self {
            Projections::Packed { out_proj: output, .. } | Projections::Separate { o_proj: output, .. } => output,
        }
    }
}

impl MultiHeadAttention {
    /// A layer of this shape.
    #[track_caller]
    pub fn new(config: AttentionConfig, init: &mut Init) -> Result<MultiHeadAttention> {
        op("MultiHeadAttention::new", (), || {
            let AttentionConfig { width, heads, kv_heads, .. } = config;
            ensure!(
                heads > 0 && width.is_multiple_of(heads),
                InvalidArgument,
                "{width} features do not form {heads} heads"
            );
            ensure!(heads.is_multiple_of(kv_heads), InvalidArgument, "{heads} heads cannot share {kv_heads} key heads");
            let (projections, dropout) =
                (Projections::new(&config, init)?, Dropout::unless_zero(config.dropout, init)?);
            Ok(MultiHeadAttention { projections, dropout, config })
        })
    }

    /// Self-attention. With a cache, `x` holds the positions that follow those in it, and is added to it.
    #[track_caller]
    pub fn forward_with(&self, x: &Tensor, mask: Option<&Tensor>, cache: Option<&mut KvCache>) -> Result<Tensor> {
        let Some(cache) = cache else { return self.attend(x, None, mask, None) };
        let past = cache.len();
        self.attend(x, None, mask, Some(cache)).inspect_err(|_| cache.truncate(past))
    }

    /// Cross-attention: `x` asks, and `memory`, which may have other positions, answers.
    #[track_caller]
    pub fn forward_cross(&self, x: &Tensor, memory: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        self.attend(x, Some(memory), mask, None)
    }

    #[track_caller]
    fn attend(
        &self,
        x: &Tensor,
        memory: Option<&Tensor>,
        mask: Option<&Tensor>,
        cache: Option<&mut KvCache>,
    ) -> Result<Tensor> {
        let (config, past) = (&self.config, cache.as_deref().map_or(0, KvCache::len));
        let inputs = self.projections.inputs(x, memory, config.widths())?;
        let mut queries = inputs[0].split_heads(config.heads)?;
        let (mut keys, mut values) = (inputs[1].split_heads(config.kv_heads)?, inputs[2].split_heads(config.kv_heads)?);
        if let Some(rotary) = config.rotary {
            (queries, keys) = (queries.rotary(rotary.with_offset(past))?, keys.rotary(rotary.with_offset(past))?);
        }
        if let Some(cache) = cache {
            (keys, values) = cache.append(&keys, &values)?;
        }

        let mut options = AttentionOptions::new().with_grouped_queries(true);
        if config.causal {
            options = options.with_causal_offset(past);
        }
        if let Some(mask) = mask {
            options = options.with_mask(mask);
        }
        if let Some(dropout) = &self.dropout {
            options = dropout.on_attention(options);
        }
        self.projections
            .output()
            .forward(&queries.scaled_dot_product_attention(&keys, &values, options)?.merge_heads()?)
    }
}

impl Layer for MultiHeadAttention {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.forward_with(x, None, None)
    }
}
