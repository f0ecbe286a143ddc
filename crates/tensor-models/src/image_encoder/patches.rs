//! Vision transformers: ViT, DINOv2 and CLIP's.

use serde::Deserialize;
use tensor_core::{InterpolateMode, Result, Tensor};
use tensor_nn::{Conv2d, Dropout, Init, Layer, Module, Param};

use crate::checkpoint::Config;
use crate::error::ensure;
use crate::named::Named;
use crate::transformer::{
    AttentionNames, Dropouts, Name, Norm, NormPlace, Projections, Sizes, Stack, StackDescription, StackNames,
    TABLE_FILL, Up,
};

#[derive(Clone)]
pub(crate) struct PatchDescription {
    pub channels: usize,
    /// Height and width.
    pub picture: [usize; 2],
    pub patch: [usize; 2],
    pub style: Style,
    /// Whether pictures of another size get resampled positions, rather than an error.
    pub takes_any_size: bool,
    /// What stood for hidden patches in pretraining. It is kept only so that the model can be saved again.
    pub mask_token: Option<Vec<usize>>,
    pub dropout: f64,
    pub stack: StackDescription,
}

/// How the embeddings are named and shaped.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Vit,
    /// Without leading dimensions of 1 and without a bias, and followed by a norm.
    Clip,
}

/// A height and a width, which may be given as one number.
fn extent(config: &Config, key: Name, default: usize) -> Result<[usize; 2]> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a size, or a height and a width")]
    enum Extent {
        Square(usize),
        Sides([usize; 2]),
    }
    let [height, width] = match config.or(key, Extent::Square(default))? {
        Extent::Square(side) => [side; 2],
        Extent::Sides(sides) => sides,
    };
    Ok([config.bounded(key, height)?, config.bounded(key, width)?])
}

impl PatchDescription {
    pub fn read(config: &Config, default_patch: usize, style: Style, stack: StackDescription) -> Result<Self> {
        let (picture, patch) = (extent(config, "image_size", 224)?, extent(config, "patch_size", default_patch)?);
        config.bounded("the number of patches", (picture[0] / patch[0]).saturating_mul(picture[1] / patch[1]))?;
        let (channels, dropout) = (config.size("num_channels", 3)?, stack.dropouts.feed_forward_output);
        Ok(PatchDescription {
            channels,
            picture,
            patch,
            style,
            takes_any_size: false,
            mask_token: None,
            dropout,
            stack,
        })
    }
}

const VIT: StackNames = StackNames {
    blocks: "encoder.layer",
    attention: AttentionNames {
        path: "attention",
        inputs: Projections::Separate(["attention.query", "attention.key", "attention.value"]),
        output: "output.dense",
        norm: "layernorm_before",
    },
    cross_attention: None,
    up: Up::Plain("intermediate.dense"),
    down: "output.dense",
    feed_forward_norm: "layernorm_after",
    last_norm: Some("layernorm"),
};

fn vit_stack(config: &Config, default_eps: f64) -> Result<StackDescription> {
    let mut sizes = Sizes::read(config, Sizes::KEYS, Sizes::BASE)?;
    sizes.head_size = config.size("head_dim", sizes.head_size)?;
    let (norm, bias) = (Norm::layer(config.non_negative("layer_norm_eps", default_eps)?), config.or("qkv_bias", true)?);
    let (weights, outputs) = ("attention_probs_dropout_prob", "hidden_dropout_prob");
    Ok(StackDescription {
        norm_place: NormPlace::Before,
        attention_biases: [bias, bias, bias, true],
        dropouts: Dropouts::new(config.probability(weights, 0.0)?, config.probability(outputs, 0.0)?),
        ..StackDescription::new(VIT, sizes, config.activation("hidden_act", "gelu")?, norm)
    })
}

pub(super) fn vit(config: &Config) -> Result<PatchDescription> {
    PatchDescription::read(config, 16, Style::Vit, vit_stack(config, 1e-12)?)
}

pub(super) fn dinov2(config: &Config) -> Result<PatchDescription> {
    let mut stack = vit_stack(config, 1e-6)?;
    let hidden = (stack.sizes.width as f64 * config.positive("mlp_ratio", 4.0)?) as usize;
    stack.sizes.feed_forward = config.bounded("hidden_size * mlp_ratio", hidden)?;
    let attention = AttentionNames { norm: "norm1", ..VIT.attention };
    stack.names =
        StackNames { attention, up: Up::Plain("mlp.fc1"), down: "mlp.fc2", feed_forward_norm: "norm2", ..VIT };
    if config.or("use_swiglu_ffn", false)? {
        // Two thirds keep the number of parameters.
        stack.sizes.feed_forward = (hidden * 2 / 3).next_multiple_of(8);
        (stack.names.up, stack.names.down) = (Up::PackedGated("mlp.weights_in"), "mlp.weights_out");
        stack.activation = |x| x.silu();
    }
    stack.layer_scale = Some(config.or("layerscale_value", 1.0)?);
    let mut description = PatchDescription::read(config, 14, Style::Vit, stack)?;
    description.takes_any_size = true;
    description.mask_token = config.or("use_mask_token", true)?.then(|| vec![1, description.stack.sizes.width]);
    let dropouts = &mut description.stack.dropouts;
    *dropouts =
        Dropouts { path: config.probability("drop_path_rate", 0.0)?, ..Dropouts::new(dropouts.attention_weights, 0.0) };
    Ok(description)
}

#[derive(Module)]
pub(crate) struct VisionTransformer {
    #[module(flatten)]
    class_token: Named<Param>,
    #[module(rename = "embeddings.mask_token")]
    mask_token: Option<Param>,
    #[module(flatten)]
    projection: Named<Conv2d>,
    #[module(flatten)]
    positions: Named<Param>,
    // So it is spelled in every CLIP.
    #[module(rename = "pre_layrnorm")]
    norm: Option<Box<dyn Layer>>,
    embedding_dropout: Dropout,
    #[module(flatten)]
    stack: Stack,
    #[module(skip)]
    description: PatchDescription,
}

impl VisionTransformer {
    pub fn new(description: &PatchDescription, init: &mut Init) -> Result<VisionTransformer> {
        let PatchDescription { channels, picture, patch, style, ref stack, .. } = *description;
        let (width, tokens) = (stack.sizes.width, 1 + (picture[0] / patch[0]) * (picture[1] / patch[1]));
        let projection = Conv2d::new(channels, width, patch, init)?.with_stride(patch);
        let mut param = |name, shape: &[usize]| init.param(shape, TABLE_FILL).map(|param| Named::new(name, param));
        let (class_token, projection, positions) = match style {
            Style::Vit => (
                param("embeddings.cls_token", &[1, 1, width])?,
                Named::new("embeddings.patch_embeddings.projection", projection),
                param("embeddings.position_embeddings", &[1, tokens, width])?,
            ),
            Style::Clip => (
                param("embeddings.class_embedding", &[width])?,
                Named::new("embeddings.patch_embedding", projection.without_bias()),
                param("embeddings.position_embedding.weight", &[tokens, width])?,
            ),
        };
        Ok(VisionTransformer {
            class_token,
            mask_token: description.mask_token.as_ref().map(|shape| init.param(shape, TABLE_FILL)).transpose()?,
            projection,
            positions,
            norm: (style == Style::Clip).then(|| stack.norm.build(width, init)).transpose()?,
            embedding_dropout: Dropout::new(description.dropout, init)?,
            stack: Stack::new(stack, init)?,
            description: description.clone(),
        })
    }

    /// The positions of the class token and of a grid of patches, `[tokens, width]`.
    fn positions(&self, grid: &[usize]) -> Result<Tensor> {
        let PatchDescription { picture, patch, .. } = self.description;
        let (table, own) = (self.positions.tensor()?.flatten(0, -2)?, [picture[0] / patch[0], picture[1] / patch[1]]);
        if grid == own {
            return Ok(table);
        }
        let planes = table.slice_dim(0, 1..)?.t()?.unflatten(1, own)?.unsqueeze(0)?;
        let resampled = planes.interpolate(grid, InterpolateMode::Cubic { align_corners: false })?;
        Tensor::cat(&[table.narrow(0, 0, 1)?, resampled.squeeze(0)?.flatten(1, 2)?.t()?], 0)
    }
}

/// From pictures `[batch, channels, height, width]` to `[batch, 1 + patches, width]`.
impl Layer for VisionTransformer {
    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let pixels = super::checked(pixels, self.projection.weight())?;
        let ([height, width], given) = (self.description.picture, &pixels.dims()[2..]);
        ensure!(
            self.description.takes_any_size || given == [height, width],
            Shape,
            "the model takes pictures of {height} x {width}, not {} x {}",
            given[0],
            given[1]
        );
        let planes = self.projection.forward(&pixels)?;
        let class_token = self.class_token.tensor()?.cast(planes.dtype())?;
        let class_tokens = class_token.expand([planes.dims()[0], 1, planes.dims()[1]])?;
        let tokens = Tensor::cat(&[class_tokens, planes.flatten(2, 3)?.transpose(1, 2)?], 1)?;
        let mut x = tokens.add(self.positions(&planes.dims()[2..])?)?;
        if let Some(norm) = &self.norm {
            x = norm.forward(&x)?;
        }
        self.stack.forward(self.embedding_dropout.forward(&x)?, None, None)
    }
}
